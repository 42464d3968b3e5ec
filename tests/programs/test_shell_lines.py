"""After `%cuda_enable nvcc`, the commands of a shell line build and run checked programs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import cudamagic
from cudamagic.cli import nvcc_arguments

MAIN = """\
#include <cstdio>
#include <cstdlib>
#include "fill.h"
int main(int count, char** words) {
    int threads, found = 0, *d;
    if (scanf("%d", &threads) != 1) return 3;
    cudaMalloc(&d, sizeof(int));
    fill(d, threads);
    cudaMemcpy(&found, d, sizeof(int), cudaMemcpyDeviceToHost);
    printf("%d %s\\n", found, count > 1 ? words[1] : "");
}
"""
FILL = """\
__global__ void store(int* p) { *p = VALUE + threadIdx.x; }
void fill(int* p, int threads) { store<<<1, threads>>>(p); }
"""
MAKEFILE = """\
app: main.o fill.o
\tnvcc $^ -o $@
main.o: main.cpp
\tnvcc -O2 -D VALUE=7 -I include -include cuda_runtime.h -c $<
fill.o: fill.cu
\tnvcc -O2 -DVALUE=7 -arch=sm_75 -c $< -o $@
"""


def sh(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (made := tmp_path / "a b").mkdir()
    monkeypatch.chdir(made)
    yield made
    cudamagic.enable("nvcc", "off")


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_make_builds_a_checked_program_from_objects(folder, device, notebook):
    before = dict(os.environ)
    notebook.run_cell(f"%cuda_enable nvcc --device {device}").raise_error()
    (folder / "include").mkdir()
    files = {"main.cpp": MAIN, "fill.cu": FILL, "include/fill.h": "void fill(int*, int);", "Makefile": MAKEFILE}
    for name, text in files.items():
        Path(name).write_text(text)
    made = sh("make -s -j2")
    assert (made.returncode, made.stderr) == (0, "")
    assert Path("fill.o").read_bytes().startswith(b"\x7fELF")
    assert "release" in sh("nvcc --version").stdout

    Path("fill.cu").write_text("an executable does not change with its source")
    profiled = sh("echo 1 | nvprof --print-gpu-trace ./app '$x y'")
    assert (profiled.returncode, profiled.stdout) == (0, "7 $x y\n")
    assert "store<<<1, 1>>>" in profiled.stderr
    racy = sh("echo 64 | ./app")
    assert racy.returncode == 1
    assert "1 | __global__ void store" in racy.stderr
    assert "%cuda_enable nvcc --allow race" in racy.stderr

    notebook.run_cell("%cuda_enable nvcc off").raise_error()
    assert {**os.environ, "PYTEST_CURRENT_TEST": ""} == {**before, "PYTEST_CURRENT_TEST": ""}
    assert sh("./app").returncode == 3


def test_a_failed_build_leaves_no_program(folder, notebook, capfd):
    Path("a.cu").write_text("int main() { return missing; }")
    notebook.run_cell("%cuda_enable nvcc\nimport os\nos.environ['PATH'] = '/usr/bin:' + os.environ['PATH']")
    notebook.run_cell("!/nowhere/cuda/bin/nvcc a.cu -o a")
    assert "error[compiler-error]" in capfd.readouterr().out
    assert (notebook.user_ns["_exit_code"], os.listdir()) == (1, ["a.cu"])
    os.environ["PATH"] = os.environ["PATH"].replace("/usr/bin:", "", 1)


@pytest.mark.parametrize(
    ("line", "files", "output", "makes_a_program"),
    [
        ("-o x.o -Xcompiler -c -gencode arch=compute_75,code=sm_75 a.cu -l cublas", ("a.cu",), "x.o", True),
        ("a.cu b.o --output-file=app -std c++17 -O3", ("a.cu", "b.o"), "app", True),
        ("--ptx a.cu", ("a.cu",), None, False),
        ("-V", (), None, False),
    ],
)
def test_a_command_line_is_read_as_nvcc_reads_it(line, files, output, makes_a_program):
    command = nvcc_arguments.read(line.split())
    assert (command.files, command.output, command.makes_a_program) == (files, output, makes_a_program)


def test_an_object_stands_for_its_source_only_while_that_is_unchanged(folder):
    for name in ("a.cu", "a.o", "b.cu", "b.o"):
        Path(name).write_text(f"{folder}/{name}")
    for line in ("-c -DN=1 a.cu", "-c -DN=2 b.cu"):
        nvcc_arguments.remember_objects(nvcc_arguments.read(line.split()))
    assert nvcc_arguments.from_sources(nvcc_arguments.read(["a.o", "b.o"])) is None
    linked = nvcc_arguments.from_sources(nvcc_arguments.read(["a.o", "-lm"]))
    assert (linked.files, linked.compiler_options) == ((str(folder / "a.cu"),), ["-DN=1", "-lm"])
    Path("a.cu").write_text("edited")
    assert nvcc_arguments.from_sources(nvcc_arguments.read(["a.o"])).files == ("a.o",)


def test_with_no_gpu_a_plain_line_names_the_switch(folder, notebook, capsys):
    for cell, is_named in [("!true nvcc a.cu", True), ("!true nvcc --version", False), ("'nvcc a.cu'", False)]:
        notebook.run_cell(cell)
        has_gpu = cudamagic.run("").device.is_gpu
        assert ("%cuda_enable nvcc first" in capsys.readouterr().err) == (is_named and not has_gpu)

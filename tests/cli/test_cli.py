import os
import shutil
import subprocess
import sys

import pytest
from compilers import needs_nvcc

from cudamagic.cli import doctor, main
from cudamagic.compiler import toolkit

HELLO = '#include "size.h"\n// déjà 你好\n__global__ void hi() { printf("%d\\n", SIZE); }\nhi<<<1, THREADS>>>();\n'
PROGRAM = """\
#include <stdio.h>
#include <stdlib.h>
__global__ void nothing() {}
int main(int count, char** words) {
    int threads;
    if (scanf("%d", &threads) != 1) return 3;
    for (int i = 1; i < count; i++) puts(words[i]);
    nothing<<<1, threads>>>();
}
"""


@pytest.fixture
def folder(tmp_path):
    made = tmp_path / "é <b> $(date); &"
    made.mkdir()
    (made / "size.h").write_text("#define SIZE 5\n")
    return made


@pytest.mark.parametrize("saved", [{"encoding": "utf-8"}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_a_file_runs_with_the_header_beside_it(folder, capsys, saved, device):
    (folder / "a.cu").write_text(HELLO, **saved)
    assert main(["run", str(folder / "a.cu"), "-D", "THREADS=2", "--device", device]) == 0
    printed, report = capsys.readouterr()
    assert printed == "5\n5\n"
    assert "hi<<<1, 2>>>" in report


def test_an_error_is_reported_with_its_line_and_a_status(folder, capsys):
    (folder / "a.cu").write_text(HELLO, encoding="utf-8-sig", newline="\r\n")
    assert main(["run", "-DTHREADS=2048", str(folder / "a.cu")]) == 1
    assert "  4 | hi<<<1, THREADS>>>();\n    |         ^^^^^^^" in capsys.readouterr().err


def test_expressions_have_numpy(folder, capsys):
    (folder / "a.cu").write_text("__global__ void k(int* x) { x[threadIdx.x] = 7; }")
    assert main(["run", str(folder / "a.cu"), "k", "--grid", "1", "--block", "3", "--args", "np.zeros(3, 'i4')"]) == 0
    assert "[7, 7, 7]" in capsys.readouterr().err


@needs_nvcc
def test_a_program_gets_its_input_and_arguments_and_fails_on_a_refused_launch(folder):
    (folder / "a.cu").write_text(PROGRAM, encoding="utf-8-sig", newline="\r\n")
    command = [sys.executable, "-m", "cudamagic", "run", str(folder / "a.cu"), "--", "--map", "a b", "$HOME"]
    good, bad = (subprocess.run(command, input=each, capture_output=True, text=True) for each in ("32", "2048"))
    assert (good.returncode, good.stdout) == (0, "--map\na b\n$HOME\n"), good.stderr
    assert bad.returncode == 1
    assert "error[block-too-large]" in bad.stderr
    assert f"--> {folder / 'a.cu'}\n  8 |     nothing<<<1, threads>>>();" in bad.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Usage:"),
        (["fly"], "'fly' is not a command"),
        (["run"], "needs a file"),
        (["run", "absent\x1b[2J.cu"], "absent\\x1b[2J.cu cannot be read: No such file"),
        (["run", "."], "cannot be read: Is a directory"),
        (["run", "a.cu", "--devise", "t4"], "did you mean --device?"),
    ],
)
def test_a_misuse_is_explained(capsys, arguments, complaint):
    assert main(arguments) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "encoding", "complaint"), [("a.cu", "utf-16", "saved as UTF-8"), ("a.ipynb", "utf-8", "run ipython")]
)
def test_a_file_of_another_kind_is_named_as_such(folder, capsys, name, encoding, complaint):
    (folder / name).write_text(HELLO, encoding=encoding)
    assert main(["run", str(folder / name)]) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize("words", [["doctor"], ["--version"], ["run", "--help"], ["run", "a.cu", "-DTHREADS=2"]])
def test_a_reader_that_has_left_ends_the_command_quietly(folder, words):
    (folder / "a.cu").write_text(HELLO)
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        command = [sys.executable, "-m", "cudamagic", *words]
        done = subprocess.run(command, cwd=folder, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize("words", [["--version"], ["run", "a.cu", "-DTHREADS=2"]])
def test_output_to_a_full_disk(folder, words):
    (folder / "a.cu").write_text(HELLO)
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "cudamagic", *words]
        done = subprocess.run(command, cwd=folder, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "cudamagic: [Errno 28] No space left on device\n")


def test_in_one_pipe_what_was_printed_comes_before_the_report(folder):
    (folder / "a.cu").write_text(HELLO)
    command = [sys.executable, "-m", "cudamagic", "run", "a.cu", "-DTHREADS=2"]
    apart = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    together = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert apart.stdout
    assert together.stdout.startswith(apart.stdout + "hi<<<")


def test_help_lists_the_flags(capsys):
    assert main(["run", "--help"]) == 0
    assert "--check-only" in capsys.readouterr().out


def test_doctor_tries_each_engine(capsys, device):
    assert main(["doctor"]) == 0
    said = capsys.readouterr().out
    assert "NVRTC 1" in said
    assert ("the driver is for CUDA" if device == "gpu" else "a trial kernel ran on CPU engine") in said


@pytest.mark.parametrize(("platform", "remedy"), [("darwin", "Linux container or Colab"), ("linux", "pip install")])
def test_doctor_says_what_to_do_without_a_compiler(capsys, monkeypatch, platform, remedy):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(toolkit, "_installed", list)
    monkeypatch.setattr(doctor, "find_toolkit", toolkit.find_toolkit.__wrapped__)
    assert main(["doctor"]) == 1
    assert remedy in capsys.readouterr().out


def test_doctor_does_not_need_nvcc(capsys, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    assert main(["doctor"]) == 0
    assert "cudamagic[nvcc]" in capsys.readouterr().out

"""Files, flags and the cache. Where no kernel is needed the source is plain C++, which builds several times faster."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import cudamagic
from cudamagic.api import cells
from cudamagic.compiler import nvcc
from cudamagic.frontends.program import dependencies
from cudamagic.model.options import Options
from cudamagic.model.source import Source


def save(path, text):
    """As Notepad would."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


def test_a_project_as_people_save_it(tmp_path, monkeypatch):
    folder = tmp_path / "mes données, $HOME `id`"
    save(folder / "headers" / "scale.h", "#include <deeper.h>\n// 倍率\n#define SCALE \\\n  (DEEPER * 2)\n")
    save(folder / "headers" / "deeper.h", "#define DEEPER 5\n")
    save(folder / "beside.cuh", "template <class T> __global__ void put(T* x, T value) { *x = value; }\n")
    kernels = '#include "beside.cuh"\n#include "scale.h"\nvoid scale(int* x) {\n\tput<<<1, 1>>>(x, SCALE);\n}\n'
    save(folder / "mes noyaux.cu", kernels + "void too_wide(int* x) { put<<<1, 2048>>>(x, 0); }\n")
    main = """#include <cuda_runtime.h>
    #include <stdio.h>
    void scale(int*), too_wide(int*);
    int main() {
        int* x;
        cudaMallocManaged(&x, sizeof(int));
        scale(x);
        cudaDeviceSynchronize();
        printf("%d %s %d %d", *x, TEXT, ADD(N, 1), _OPENMP > 0);
        too_wide(x);
    }"""
    save(folder / "main.cpp", main)
    monkeypatch.chdir(folder)
    report = cudamagic.run(
        "",
        device="cpu",
        files=["main.cpp", "mes noyaux.cu"],
        include_dirs=["headers"],
        defines={"TEXT": '"a, $HOME `id`"', "ADD(a, b)": "a + b", "N": 2},
        compiler_options=["-Xcompiler -fopenmp", "-arch=sm_60", "-O2", "-o", "elsewhere"],
    )
    assert report.printed == "10 a, $HOME `id` 3 1", report
    assert [(found.code, found.file, found.line) for found in report.diagnostics] == [
        ("block-too-large", str(folder / "mes noyaux.cu"), 6)
    ]


class Project:
    """One file that prints ANSWER."""

    def __init__(self, folder, preamble, **flags):
        main = save(folder / "main.cpp", f'#include <stdio.h>\n{preamble}\nint main() {{ printf("%d", ANSWER); }}')
        self._options = Options(device="cpu", files=[str(main)], **flags)

    def run(self):
        """What it prints, and whether it had to be built."""
        self._activities = []
        report = cells.execute(Source(""), {}, self._options, listener=self)
        assert report.ok, report
        return report.printed, "Building with nvcc" in self._activities

    def printed(self, text):
        pass

    def progress(self, activity, *_):
        self._activities.append(activity)


def test_a_build_is_reused_until_anything_that_it_read_changes(tmp_path):
    def archive(value):
        save(tmp_path / "more.cpp", f"int more() {{ return {value}; }}")
        subprocess.run("g++ -fPIC -c more.cpp && ar rcs libmore.a more.o", shell=True, cwd=tmp_path, check=True)

    header = save(tmp_path / "system files" / "answer.h", "#define ANSWER 1 + more()")
    archive(10)
    flags = ["-isystem", str(header.parent), f"-L{tmp_path}", "-lmore"]
    project = Project(tmp_path, "#include <answer.h>\nint more();", compiler_options=flags)
    assert [project.run(), project.run()] == [("11", True), ("11", False)]
    before = header.stat()
    save(header, "#define ANSWER 2 + more()")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run() == ("12", True)
    archive(20)
    assert project.run() == ("22", True)


def test_a_header_that_is_saved_during_the_build_is_read_again(tmp_path, monkeypatch):
    header = save(tmp_path / "a$b" / "answer$.h", "#define ANSWER 1")
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", str(header.parent))
    project = Project(tmp_path, "#include <answer$.h>")
    with monkeypatch.context() as patch:
        headers_read = dependencies.headers_read
        patch.setattr(
            dependencies, "headers_read", lambda rule: save(header, "#define ANSWER 2") and headers_read(rule)
        )
        assert project.run() == ("1", True)
    assert project.run() == ("2", True)
    save(header, "#define ANSWER 3")
    assert project.run() == ("3", True)


def test_a_corrupt_or_unusable_cache_costs_only_a_rebuild(tmp_path, monkeypatch):
    project = Project(tmp_path, "", defines={"ANSWER": 7})
    monkeypatch.setenv("CUDAMAGIC_CACHE_DIR", str(tmp_path / "cache"))
    assert project.run() == ("7", True)
    entry = max((tmp_path / "cache" / "programs").iterdir(), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [project.run(), project.run()] == [("7", True), ("7", False)]
    monkeypatch.setenv("CUDAMAGIC_CACHE_DIR", str(tmp_path / "main.cpp"))
    assert project.run() == ("7", True)


@pytest.mark.parametrize(
    ("source", "code", "line", "words"),
    [
        ("__global__ void k(int* x) {\n *x = 1 }\nint main() {}", "compiler-error", 2, 'expected a ";"'),
        ("int main() {\n cout << 1; }", "compiler-error", 2, "add #include <iostream>, and write std::cout"),
        ('\n#include "../common/book.h"\nint main() {}', "compiler-error", 2, "-I DIR"),
        ("#include <cublas_v2.h>\nint main() { cublasStrsm(); }", "needs-gpu", 2, "cublasStrsm"),
    ],
)
def test_a_program_that_cannot_be_built(source, code, line, words):
    report = cudamagic.run(source, device="cpu")
    (found,) = report.diagnostics
    assert not report.ok and found.code == code and words in str(found) and line in (found.line, None)


def test_the_linkers_errors_have_lines(tmp_path):
    main = save(tmp_path / "main.cpp", "void promised(int);\nint main() {\n promised(1);\n}")
    (found,) = cudamagic.run("", device="cpu", files=[main]).diagnostics
    assert (found.message, found.file, found.line) == ("promised(int) is declared but never defined", str(main), 3)


def test_what_is_missing_is_named(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda tool, **how: None if tool in ("nvcc", "g++") else which(tool, **how))
    no_nvcc, no_compiler = cudamagic.run("int main() {}", device="cpu").diagnostics
    assert no_nvcc.code == no_compiler.code == "nvcc-unavailable"
    assert "cudamagic[nvcc]" in no_nvcc.help and "apt install g++" in no_compiler.help


def test_nvcc_from_nvidias_wheel(monkeypatch):
    wheels = [folder for folder in nvcc.in_wheels("cu[0-9]*/bin") if (folder / "nvcc").exists()]
    if not wheels or not (wheels[0].with_name("nvvm") / "bin" / "cicc").exists():
        pytest.skip("NVIDIA's nvcc wheel is not installed")
    monkeypatch.setenv("PATH", f"{wheels[0]}{os.pathsep}{os.environ['PATH']}")
    assert Path(nvcc.find_nvcc().command).parent == wheels[0]
    source = """#include <cuda_profiler_api.h>
    #include <stdio.h>
    template <class F> __global__ void call(F function) { function(); }
    int main() {
        auto greet = [] __device__() { printf("hi"); };
        cudaProfilerStart();
        call<<<1, 1>>>(greet);
        call<<<1LL << 32, 1>>>(greet);
    }"""
    report = cudamagic.run(source, device="cpu")
    assert report.printed == "hi" and "4294967296 blocks" in report.diagnostics[-1].message, report


@pytest.mark.gpu
def test_thrust_and_cublas():
    source = """#include <cublas_v2.h>
    #include <stdio.h>
    #include <thrust/device_vector.h>
    #include <thrust/sequence.h>
    int main() {
        thrust::device_vector<float> x(1000);
        thrust::sequence(x.begin(), x.end());
        float sum;
        cublasHandle_t handle;
        cublasCreate(&handle);
        cublasSasum(handle, 1000, x.data().get(), 1, &sum);
        printf("%g", sum);
    }"""
    if not nvcc.find_nvcc().find_library("cublas"):
        pytest.skip("cuBLAS is not installed")
    report = cudamagic.run(source, device="gpu", compiler_options=["-lcublas"])
    assert (report.printed, report.diagnostics) == ("499500", ())
    assert [launch.line for launch in report.launches] == [6, 7]


def test_thrust_in_place_and_by_key(device):
    """Kernels with shared memory that they never use, copies of pairs, and blocks that are ordered with no fence."""
    source = """#include <stdio.h>
    #include <thrust/device_vector.h>
    #include <thrust/unique.h>
    int main() {
        int thirds[6000];
        for (int i = 0; i < 6000; i++) thirds[i] = i / 3;
        thrust::device_vector<int> x(thirds, thirds + 6000), keys(6000), sums(6000);
        thrust::reduce_by_key(x.begin(), x.end(), x.begin(), keys.begin(), sums.begin());
        printf("%d %d", int(sums[1999]), int(thrust::unique(x.begin(), x.end()) - x.begin()));
    }"""
    report = cudamagic.run(source, device=device)
    assert (report.printed, report.diagnostics) == ("5997 2000", ())

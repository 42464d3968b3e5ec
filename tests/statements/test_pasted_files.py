"""Whole files, pasted with all that surrounds their kernels."""

import ml_dtypes
import numpy as np
from compilers import needs_nvcc

import cudamagic

HEADER = """#pragma once
#include <cudnn.h>
#include <sys/mman.h>
cudnnHandle_t handle;
inline void set_up() { cudnnCreate(&handle); }
namespace maths { __device__ inline float scale(float v) { return 2 * v; } }
struct Span {
    float* data;
    __device__ float& operator[](int i) const { return data[i]; }
public:
    int size() const { return 32; }
    void save(FILE* file) const { fwrite(data, 4, size(), file); }
    void load(const char* path);
    friend std::istream& operator>>(std::istream& in, Span& span) { return in >> std::ws; }
};
inline void Span::load(const char* path) { std::ifstream(path) >> *data; }
inline std::ostream& operator<<(std::ostream& out, const Span& span) { return out << std::quoted("span"); }
"""
FILE = """#include <fstream>
#include <opencv2/core.hpp>
#include "common.h"
using std::string;
std::vector<string> names(3);
struct Log { std::ofstream file; };
__global__ void twice(Span x) {
    using namespace maths;
    cudaGridDependencySynchronize();
    x[threadIdx.x] = scale(x[threadIdx.x]);
}
__global__ void ones(float* x) { x[threadIdx.x] = 1; }
void scale(Span x) { twice<<<1, x.size()>>>(x); }
int main() {
    set_up();
#ifdef VERBOSE
    Log log;
#endif
}
"""


def test_a_files_kernels_and_launchers_run_on_the_notebooks_arrays(cells, tmp_path):
    (tmp_path / "common.h").write_text(HEADER)
    flags, x = {"include_dirs": [tmp_path]}, np.zeros(32, "f4")
    cells.clean(FILE, {**flags, "kernel": "ones", "grid": 1, "block": 32}, x=x)
    cells.clean(FILE + "scale(Span{x});", flags)
    assert (x == 2).all()
    found = cells.run("set_up(); scale(Span{x});").diagnostics[0]
    assert (found.file, found.line) == (str(tmp_path / "common.h"), 4) and "whole program" in found.help


def test_unused_code_is_left_out_only_if_a_header_may_explain_its_error(planned):
    rest = "ADD\nvoid rest(int pause) { usleep(pause); }\nadd<<<4, 256>>>(x, n);"
    (note,) = planned.clean("#include <unistd.h>\n" + rest).diagnostics
    assert (note.code, note.line) == ("unused-code-left-out", 3) and "usleep" in note.message
    assert "usleep" in planned.complaint(rest).message
    assert (
        "did you mean pause"
        in planned.complaint("#include <unistd.h>\n" + rest.replace("usleep(pause)", "pauze++")).help
    )


def test_template_types_are_deduced_from_python_values(device):
    source = """template <int STEP, class T, class Count = int> __global__ void fill(T* x, T value, Count n) {
        if (threadIdx.x < n) x[threadIdx.x] = float(value) * std::integral_constant<int, STEP>();
    }
    int main() {}"""
    fill = cudamagic.compile(source, device=device)["fill<3>"]
    for dtype in (np.float32, ml_dtypes.bfloat16):
        x = np.zeros(4, dtype)
        fill[1, 32](x, 0.5, 4)
        assert (x == 1.5).all()


def test_statements_deduce_half_without_its_header(cells):
    x, y = np.ones(32, "f2"), np.zeros(32, "f2")
    copy = "template <class T> __global__ void copy(const T* x, T* y) { y[threadIdx.x] = x[threadIdx.x]; }"
    cells.clean(copy + "\ncopy<<<1, 32>>>(x, y);", x=x, y=y)
    assert y.all()


@needs_nvcc
def test_nvcc_compiles_the_kernels_that_nvrtc_cannot(cells):
    source = """#include <ratio>
    __device__ int numerator() { return std::ratio<6, 4>::num; }
    template <class T> __global__ void fill(T* x, int64_t n) { if (threadIdx.x < n) x[threadIdx.x] = numerator(); }
    fill<<<1, 32>>>(x, count);"""
    x = np.zeros(8, "f4")
    notes = [each for each in cells.clean(source, x=x, count=8).diagnostics if each.code == "compiled-by-nvcc"]
    assert (x == 3).all() and [each.line for each in notes] == [2] and "ratio" in notes[0].message
    found = cells.run(source, count=9).diagnostics
    assert ("out-of-bounds", 3) in [(each.code, each.line) for each in found]


def test_a_large_header_is_a_library_whose_edits_and_settings_count(planned, tmp_path):
    (tmp_path / "big").mkdir()
    (tmp_path / "big/all.h").write_text("#pragma once\n#include <big/value.h>\n" + "// padding\n" * 40_000)
    value = "#pragma once\n#ifdef TWICE\nconstexpr int factor = 2;\n#else\nconstexpr int factor = %d;\n#endif\n"
    source = "#include <big/all.h>\n__global__ void k(float* x) { *x = factor; }"
    flags = {"include_dirs": [tmp_path], "grid": 1, "block": 1}
    for factor, top, wanted in [(5, "", 5), (7, "", 7), (7, "#define TWICE\n", 2)]:
        (tmp_path / "big/value.h").write_text(value % factor)
        planned.clean(top + source, flags)
        assert planned.names["x"][0] == wanted

"""Kernels are remembered with their cell."""

import numpy as np
import pytest

ONE = "#define N 1\nstruct P { int a; };\n__global__ void one(float* x) { *x += N; }"
TWO = "#define N 1\nstruct P { int a; };\n__global__ void two(float* x) { *x += 10 * N * SCALE; }"


def test_later_statements_get_the_latest_kernels_with_their_macros_types_and_options(cells):
    cells.clean(ONE.replace("+= N", "= -1"))
    cells.clean(TWO, {"defines": {"SCALE": 3}})
    cells.clean(ONE)
    assert cells.shapes("P p{SCALE}; one<<<N, 1>>>(x); for (int i = 0; i < p.a; i++) two<<<1, 1>>>(x);") == [(1, 1)] * 4
    assert cells.names["x"][0] == 91


@pytest.mark.parametrize(
    "statements",
    [
        "void* arguments[] = {&x}; cudaLaunchKernel((void*)one, 1, 1, arguments);",
        "cudaLaunchConfig_t config = {dim3(1), dim3(1)}; cudaLaunchKernelEx(&config, one, x);",
        "int grid, block; cudaOccupancyMaxPotentialBlockSize(&grid, &block, one); two<<<1, block / block>>>(x);",
        "int most; cudaOccupancyMaxActiveBlocksPerMultiprocessor(&most, one, 32, 0); two<<<1, most / most>>>(x);",
        "cudaFuncAttributes facts; cudaFuncGetAttributes(&facts, one); two<<<1, facts.numRegs != 0>>>(x);",
    ],
)
def test_a_runtime_call_can_name_a_kernel_of_an_earlier_cell(cells, statements):
    cells.clean(ONE)
    cells.clean("__global__ void two(float* x) { *x += 1; }")
    cells.clean(statements)
    assert cells.names["x"][0] == 1


def test_a_helper_can_launch_by_a_runtime_call(cells):
    cells.clean(ONE)
    cells.clean("void go(float* x) { void* arguments[] = {&x}; cudaLaunchKernel((void*)one, 1, 1, arguments); }")
    cells.clean("go(x);")
    assert cells.names["x"][0] == 1


def test_an_earlier_cell_lends_its_helpers_and_device_variables_but_not_its_statements(cells):
    cells.clean("""__device__ int calls;
        template <int N> __global__ void count(float* x) { *x += N * ++calls; }
        void twice(float* x) { count<10><<<1, 1>>>(x); count<10><<<1, 1>>>(x); }
        count<1><<<1, 1>>>(x);""")
    cells.clean("twice(x);")
    assert cells.names["x"][0] == 1 + 20 + 30


@pytest.mark.parametrize(
    ("second", "flags", "subject"),
    [
        (TWO.replace("N 1", "N 2"), {}, "the macro N is 1 in In[1] and 2 in In[2]"),
        (TWO.replace("int a", "float a"), {}, "P is `struct P { int a; };` in In[1]"),
        (TWO, {"fast_math": True}, "--fast-math is off in In[1] and on in In[2]"),
    ],
)
def test_cells_that_disagree_clash(planned, second, flags, subject):
    planned.clean(ONE)
    planned.clean(second.replace("SCALE", "1"), flags)
    found = planned.complaint("one<<<1, 1>>>(x); two<<<1, 1>>>(x);")
    assert (found.code, subject in found.message) == ("cells-clash", True), found


def test_a_later_cell_cannot_change_a_kernels_macro(planned):
    planned.clean(ONE)
    assert "N is 1 in In[1] and 2 in this cell" in planned.complaint("#define N 2\none<<<1, N>>>(x);").message


def test_a_kernel_that_is_added_to_a_header_can_be_launched_at_once(planned, tmp_path):
    header = tmp_path / "mine.cuh"
    header.write_text(ONE)
    planned.clean(f'#include "{header}"')
    header.write_text(ONE + "__global__ void later(float* x) { *x = 7; }")
    planned.clean("later<<<1, 1>>>(x);")
    assert planned.names["x"][0] == 7


@pytest.mark.parametrize("flag", ["cooperative", "profile", "map"])
def test_a_flag_about_a_run_is_not_silently_ignored_where_nothing_is_launched(planned, flag):
    planned.clean(ONE)
    report = planned.run("", {"kernel": "one", flag: True})
    (found,) = report.diagnostics
    assert (report.ok, found.severity, f"--{flag} has no effect" in found.message) == (True, "warning", True)


def test_an_earlier_kernel_is_launched_through_a_pointer(planned):
    planned.clean(ONE)
    assert (
        planned.shapes("void (*table[])(float*) = {one, one}; for (auto each : table) each<<<1, 1>>>(x);")
        == [(1, 1)] * 2
    )


def test_a_cell_with_kernels_launches_only_its_own(planned):
    planned.clean(ONE)
    assert "launches only its own" in planned.complaint("ADD\none<<<1, 1>>>(x);").message
    assert "write one<<<1, 4>>>" in planned.complaint("one[1, 4](x)").help
    assert "did you mean one?" in planned.complaint("ones<<<1, 1>>>(x);").help


def test_a_broken_edit_is_not_covered_up_by_the_older_kernel(planned):
    planned.clean(ONE)
    planned.complaint(ONE.replace("+= N", "+= M"))
    found = planned.complaint("one<<<1, 1>>>(x);")
    assert (found.file, found.line) == ("In[2]", 3)


def test_the_line_magic_in_a_python_loop(notebook, device):
    notebook.run_cell("x = np.zeros(1, 'f4')\n").raise_error()
    notebook.run_cell("%%cuda_launch\n__global__ void grow(float* x, int by) { *x += by; }").raise_error()
    loop = f"i = 0\nwhile x[0] < 10:\n    i += 1\n    %cuda_launch --device {device} grow<<<1, 1>>>(x, i)"
    notebook.run_cell(loop).raise_error()
    assert (notebook.user_ns["i"], notebook.user_ns["x"][0]) == (4, 10)


@pytest.mark.parametrize(("own", "clashes"), [("double", True), ("int", False)])
def test_a_kernel_never_calls_another_cells_overload(cells, own, clashes):
    cells.clean("__device__ int g(float) { return 2; }\n__global__ void a(float* x) { x[0] = g(1.f); }")
    argument = "1.f" if clashes else "1"
    cells.clean(f"__device__ int g({own}) {{ return 1; }}\n__global__ void b(float* x) {{ x[1] = g({argument}); }}")
    report = cells.run("a<<<1, 1>>>(x); b<<<1, 1>>>(x);")
    assert [each.code for each in report.diagnostics if each.severity == "error"] == ["cells-clash"] * clashes
    assert list(cells.names["x"][:2]) == ([0, 0] if clashes else [2, 1])


def test_a_template_kernel_may_call_the_overload_for_another_cells_type(cells):
    cells.clean("""__device__ float twice(float v) { return 2 * v; }
    template <class T> __global__ void apply(T* x) { *x = twice(*x); }""")
    cells.clean("""struct V { float a, b; };
    __device__ V twice(V v) { return {2 * v.a, 2 * v.b}; }
    __global__ void start(V* x) { *x = {1, 2}; }""")
    cells.clean("start<<<1, 1>>>((V*)x); apply<<<1, 1>>>((V*)x);")
    assert list(cells.names["x"][:2]) == [2, 4]


def test_packing_and_ndebug_end_with_their_cell(cells):
    size = "struct NAME { char c; int i; };\n__global__ void NAME_size(float* x) { assert(!*x); *x = sizeof(NAME); }"
    cells.clean("#define NDEBUG\n#include <cassert>\n#pragma pack(1)\n" + size.replace("NAME", "packed"))
    cells.clean("#include <cassert>\n" + size.replace("NAME", "plain"))
    cells.clean("packed_size<<<1, 1>>>(x); packed_size<<<1, 1>>>(x); plain_size<<<1, 1>>>(x + 1);")
    assert list(cells.names["x"][:2]) == [5, 8]
    report = cells.run("packed_size<<<1, 1>>>(x); plain_size<<<1, 1>>>(x + 1);")
    assert [each.code for each in report.diagnostics if each.severity == "error"] == ["assertion-failed"]


def test_a_replaced_kernel_that_its_old_cell_launches_is_a_clash(cells):
    child = "__global__ void child(float* x) { *x += 1; }"
    cells.clean(child + "\n__global__ void parent(float* x) { child<<<1, 1>>>(x); }")
    cells.clean(child.replace("1", "10"))
    assert cells.complaint("parent<<<1, 1>>>(x); child<<<1, 1>>>(x);").code == "cells-clash"


def test_a_kept_texture_never_reads_a_later_cells_array(planned):
    cells = planned
    cells.clean("""__device__ cudaTextureObject_t kept;
    __global__ void keep(cudaTextureObject_t t) { kept = t; }
    __global__ void fetch(cudaTextureObject_t other, float* y) { *y = tex1Dfetch<float>(kept, 0); }""")
    cells.clean("keep<<<1, 1>>>(one); fetch<<<1, 1>>>(x, y);", one=np.ones(4, "f4"))
    (error,) = (each for each in cells.run("fetch<<<1, 1>>>(x, y);").diagnostics if each.severity == "error")
    assert (error.code, cells.names["y"][0], "last for one cell" in error.help) == ("bad-texture", 1, True)

"""A cell of functions, types, constants and macros serves the later cells that use them."""

import shutil

import pytest

SQUARED = "__device__ float squared(float v) { return v * v; }\n"
ONE = {"grid": 1, "block": 1}


def kernel(value, before=""):
    return f"{before}\n__global__ void k(float* x) {{ x[0] = {value}; }}\n"


def result(cells, value, before="", flags=None):
    cells.clean(kernel(value, before) + "k<<<1, 1>>>(x);", flags)
    return cells.names["x"][0]


def test_a_helper_serves_every_way_to_launch(cells):
    cells.clean(SQUARED + "#define THREE 3")
    launches = [(kernel("squared(THREE)"), ONE), ("k<<<1, THREE - 2>>>(x);", {}), ("", {"kernel": "k", **ONE})]
    for text, flags in [*launches, (kernel("squared(THREE)") + "k<<<1, 1>>>(x);", {})]:
        cells.names["x"][0] = 0
        cells.clean(text, flags)
        assert cells.names["x"][0] == 9


@pytest.mark.parametrize(
    ("helper", "before", "value"),
    [
        ("#define A 3\n#define SQ(v) ((v) * (v))\n#define NINE SQ(A)", "", "NINE"),
        (SQUARED + "#define SQ(v) squared(v)", "", "SQ(3)"),
        ("constexpr int a = 4, b = a + 5;", "", "b"),
        ("enum { eight = 8, nine };", "", "nine"),
        ("enum class E { nine = 9 };", "", "int(E::nine)"),
        ("typedef float real;", "", "real(9)"),
        ("template <class T> using Same = T;", "", "Same<int>(9.5)"),
        ("struct P { float a; __device__ float f(); };\n__device__ float P::f() { return a * a; }", "", "P{3}.f()"),
        ("struct P { float a; };\n__device__ P operator+(P p, P q) { return {p.a + q.a}; }", "", "(P{4} + P{5}).a"),
        ("__device__ float operator*(float2 p, float2 q) { return p.x * q.x; }", "", "float2{3} * float2{3}"),
        (
            "template <int K> __device__ int f() { return 1; }\ntemplate <> __device__ int f<2>() { return 9; }",
            "",
            "f<2>()",
        ),
        (
            "template <class T> struct S { enum { v = 1 }; };\ntemplate <> struct S<int> { enum { v = 9 }; };",
            "",
            "S<int>::v",
        ),
        ("__device__ int f(int) { return 9; }\n__device__ int f(float) { return 1; }", "", "f(1)"),
        (f"namespace util {{ {SQUARED} }}", "", "util::squared(3)"),
        (f"namespace util {{ {SQUARED} }}", "using namespace util;", "squared(3)"),
        (f"namespace util {{ {SQUARED} }}\nusing namespace util;", "", "squared(3)"),
        ("__constant__ float table[2] = {1, 9};", "", "table[1]"),
        ("#include <cuda_fp16.h>\n__device__ half h() { return 9; }", "", "__half2float(h())"),
        ("#define FAST", "#ifdef FAST\n#define V 9\n#else\n#define V 1\n#endif", "V"),
        ("#define LEVEL 2", "#define L LEVEL\n#if L > 1\n#define V 9\n#endif", "V"),
        ("#define FN(name, v) __device__ int name() { return v; }", "FN(nine, 9)", "nine()"),
        ("#define TWO __device__ int f() { return 9; } __device__ int g() { return 1; }\nTWO", "", "f()"),
        ("#define HD __host__ __device__", "HD int f() { return 9; }", "f()"),
        (SQUARED, "__device__ float squared(float);", "squared(3)"),
        ('float sq(float v) { return v * v; }\nprintf("%f", sq(2));', "", "sq(3)"),
    ],
)
def test_each_kind_of_definition(planned, helper, before, value):
    planned.clean(helper)
    assert result(planned, value, before) == 9
    planned.clean("k<<<1, 1>>>(y);")
    assert planned.names["y"][0] == 9


def test_a_macro_may_hide_the_kernel_or_the_launch(planned):
    planned.clean("#define KERNEL(name) __global__ void name(float* x)\n#define RUN(k) k<<<1, 1>>>(x)")
    planned.clean("KERNEL(bump) { x[0] += 1; }")
    planned.clean("RUN(bump);")
    planned.clean("bump<<<1, 1>>>(x);")
    assert planned.names["x"][0] == 2


def test_host_helpers_serve_statements(planned):
    planned.clean("ADD")
    planned.clean("""int blocks(int n, int threads) { return (n + threads - 1) / threads; }
        #define CHECK(call) if ((call) != cudaSuccess) printf("failed")
        const dim3 threads(128);""")
    planned.clean("void twice(float* v, int n) { for (int i : {0, 1}) add<<<blocks(n, 256), 256>>>(v, n); }")
    text = "add<<<blocks(n, threads.x), threads>>>(x, n); CHECK(cudaDeviceSynchronize());"
    assert planned.shapes(text) == [(8, 128)]
    assert planned.shapes("twice(x, n);") == [(4, 256)] * 2
    assert (planned.names["x"] == 3).all()


def test_helpers_use_helpers_and_an_edit_reaches_all_their_users(planned):
    planned.clean("#define BASE 2\n" + SQUARED)
    planned.clean("__device__ float fourth() { return squared(squared(BASE)); }")
    assert result(planned, "fourth()") == 16
    planned.clean("#define BASE 3\n" + SQUARED)
    planned.clean("k<<<1, 1>>>(x);")
    assert planned.names["x"][0] == 81
    planned.clean("__device__ int squared(int v) { return v + v; }")
    planned.clean("", {"kernel": "k", **ONE})
    assert planned.names["x"][0] == 12


@pytest.mark.parametrize(
    ("before", "value"),
    [
        ("#define N 9", "N"),
        ("#ifndef N\n#define N 9\n#endif", "N"),
        ("const int N = 9;", "N"),
        ("__device__ int f(int N) { return N; }", "f(9)"),
        ("template <int N> struct S { enum { v = N }; };", "S<9>::v"),
        ("template <class N> __device__ N f(N v) { return v; }", "f(9)"),
        ("struct P { int N; };", "P{9}.N"),
        ("const int M = 9;", "M"),
        ("__device__ float cube(float) { return 9; }", "cube(1)"),
    ],
)
def test_a_cells_own_name_wins(planned, before, value):
    planned.clean(
        "#define N 1\nconst int M = 2;\nstruct P { char c; };\n__device__ float cube(float) { return N; }" + SQUARED
    )
    assert result(planned, value, before) == 9
    assert result(planned, f"{value} + squared(1)", before) == 10


def test_a_kernels_cell_wins_in_its_launches(planned):
    planned.clean("#define N 1\n#define RELU(v) 0\nconst int M = 1;")
    planned.clean(kernel("RELU(N)", "const int N = 4;\n#define M 8\n__device__ int RELU(int v) { return v; }"))
    assert planned.shapes("k<<<N - 3, 1>>>(x); k<<<M - 7, 1>>>(x);") == [(1, 1)] * 2
    planned.clean("void run(float* v) { k<<<M - 7, N - 3>>>(v); }")
    assert planned.shapes("run(y);") == [(1, 1)]
    assert planned.names["y"][0] == 4


def test_a_header_may_be_included_again(planned, tmp_path):
    (tmp_path / "s.h").write_text("#pragma once\n#define H 3\n" + SQUARED)
    planned.clean(include := f'#include "{tmp_path}/s.h"')
    planned.clean("__device__ float f() { return squared(H); }")
    assert result(planned, "f() + squared(H)", include) == 18


def test_a_flag_wins_over_a_helper_cells_default(planned):
    planned.clean("#ifndef N\n#define N 1\n#endif\n__device__ int f() { return N; }")
    assert result(planned, "f() + N", flags={"defines": {"N": 4}}) == 8


def test_a_helper_cells_flags_and_headers_come_with_it(planned, tmp_path):
    header = tmp_path / "mine.cuh"
    header.write_text("#define H 2\n")
    planned.clean(
        '#include "mine.cuh"\n__device__ int f() { return D; }', {"include_dirs": [tmp_path], "defines": {"D": 5}}
    )
    assert result(planned, "f() * H") == 10
    header.write_text("#define H 3\n" + SQUARED)
    assert result(planned, "squared(H)") == 9


@pytest.mark.parametrize(
    ("helper", "own"),
    [
        ("#define N 1\n__device__ int f() { return N; }", "#define N 2"),
        ("#define N 1\n#define f() N", "#define N 2"),
        ("const int N = 1;\n__device__ int f() { return N; }", "const int N = 2;"),
    ],
)
def test_two_meanings_in_one_compile_clash(planned, helper, own):
    planned.clean(helper)
    found = planned.complaint(kernel("f() + N", own) + "k<<<1, 1>>>(x);")
    assert found.code == "cells-clash" and "In[1]" in found.message
    assert result(planned, "f() + N", own.replace("2", "1")) == 2


def test_a_replaced_helper_is_no_silent_overload(planned):
    planned.clean("__device__ int f(int) { return 1; }\n__device__ int g() { return f(0); }")
    planned.clean("__device__ int f(float) { return 2; }")
    assert (result(planned, "f(0)"), result(planned, "g()")) == (2, 1)
    assert planned.complaint(kernel("f(0) + g()")).code == "cells-clash"


def test_a_type_that_is_defined_anew_loses_its_old_operators(planned):
    planned.clean("struct P { int a; };\n__device__ int operator-(P p) { return p.a; }")
    planned.clean("struct P { int b; };")
    assert result(planned, "P{9}.b") == 9


@pytest.mark.parametrize("definition", ["const int n = 8;", "#define n 8", "#define n EIGHT", "enum { n = 8 };"])
def test_a_helpers_constant_does_not_silently_hide_a_variable(planned, definition):
    planned.clean("#define EIGHT 8")
    planned.clean(definition)
    planned.clean("template <int K> __global__ void put(float* x, int n) { x[0] = n + K; }")
    found = planned.complaint("put<0><<<1, 1>>>(x, n);")
    assert (found.code, found.related[0].file) == ("ambiguous-name", "In[2]")
    assert planned.complaint("", {"kernel": "put<n>", **ONE}).code == "ambiguous-name"
    planned.clean("put<0><<<1, 1>>>(x, n);", n=8)
    planned.clean("", {"kernel": "put<n>", **ONE})
    assert planned.names["x"][0] == 16


def test_a_helper_that_is_not_used_hides_no_variable(planned):
    planned.clean("__device__ float n(float v) { return v; }\n__constant__ float y[2];\n" + SQUARED)
    planned.clean("__global__ void put(float* x, int v) { x[0] = squared(v); }\nput<<<1, 1>>>(y, n);", n=3)
    assert planned.names["y"][0] == 9


@pytest.mark.parametrize(
    "edit",
    [
        "__device__ float squared(float v) { return v * w; }",
        "__device__ float squared(float v) { return v * v;",
        "__device__ float squared(float v { return v * v; }",
        "__device__ float other() { return 1;\n__device__ float squared(float v) { return v; }",
        "_device_ flaot squared(float v) { return v * v; }",
        "__device__ float squared(float v) return v * v; }",
        "/* new\n" + SQUARED,
    ],
)
def test_a_broken_edit_takes_the_older_helper_away(planned, edit):
    planned.clean(SQUARED)
    planned.clean(kernel("squared(3)"))
    assert not planned.run(edit).ok
    assert "latest edit of squared, in In[3]" in planned.complaint("k<<<1, 1>>>(x);").message
    planned.clean(SQUARED)
    planned.clean("k<<<1, 1>>>(x);")
    assert planned.names["x"][0] == 9


def test_a_broken_edit_does_not_flip_a_condition(planned):
    planned.clean("#define FAST")
    assert not planned.run("#define FAST\nint f( {").ok
    assert "latest edit of FAST" in planned.complaint(kernel(1, "#ifdef FAST\n#endif")).message


@pytest.mark.parametrize(
    "other",
    [
        "__device__ float other(float v) {\n    return 2 * squared(w);\n}",
        "__device__ float other(float v) {\n    int N = squared(v)\n}",
        kernel("nothing", "#define N 5\n" + SQUARED),
        "#define N 5\nnothing<<<1, N>>>();",
        "int N = 2;\nprintf(nothing);",
    ],
)
def test_another_cells_mistake_leaves_a_helper_alone(planned, other):
    planned.clean(SQUARED + "#define N 3")
    assert not planned.run(other).ok
    assert result(planned, "squared(N)") == 9


def test_cells_with_kernels_or_launches_keep_their_names(planned):
    planned.clean(kernel(1, SQUARED))
    planned.clean("const int size = 1;\nk<<<1, size>>>(x);")
    for name in ("squared(3)", "size"):
        assert "undefined" in planned.complaint(kernel(name)).message


def test_a_macro_can_be_undefined_by_a_later_cell(planned):
    planned.clean("#define FAST")
    planned.clean("#undef FAST")
    assert result(planned, "V", "#ifdef FAST\n#define V 1\n#else\n#define V 2\n#endif") == 2


def test_a_fault_in_a_helper_is_shown_in_its_cell(planned):
    planned.clean("// reads\n__device__ float at(const float* v, int i) { return v[i]; }")
    for report in (planned.run(kernel("at(x, 5000)"), ONE), planned.run("k<<<1, 1>>>(x);")):
        (found,) = report.diagnostics
        assert (found.code, found.file, found.line) == ("out-of-bounds", "In[1]", 2)
        assert "return v[i]" in str(report)


def test_a_kernel_cannot_call_a_helper_of_the_host(planned):
    planned.clean("__host__ float f() { return 1; }")
    assert planned.complaint(kernel("f()")).code == "bad-call"


def test_a_helper_cells_variable_is_shared_until_that_cell_runs_again(cells):
    cells.clean("__device__ float total;")
    cells.clean("cudaMemcpyToSymbol(total, x, 4);", x=cells.names["x"] + 5, total=1)
    cells.clean("__global__ void bump() { total += 1; }", ONE)
    assert result(cells, "total") == 6
    assert result(cells, "total", "__device__ float total;") == 0
    cells.clean("__device__ float total;")
    assert result(cells, "total + 1") == 1


@pytest.mark.parametrize("definition", ["#define STEP 1", "const int STEP = 1;"])
def test_a_helper_cells_constant_can_be_tuned(planned, definition):
    planned.clean(definition)
    planned.clean("__device__ int step() { return STEP; }")
    flags = {"tune": {"STEP": [2, 3]}, "expect": {"y": 3}}
    text = "__global__ void k(float* y) { y[threadIdx.x] = step(); }\nk<<<1, 1000>>>(y);"
    for each in (text, "k<<<1, 1000>>>(y);"):
        planned.names["y"][:] = 0
        assert {row.values["STEP"]: row.ok for row in planned.run(each, flags).tuning} == {2: False, 3: True}


def cell(notebook, text, cell_id=None):
    return notebook.run_cell(f"%%cuda_launch --device cpu\n{text}", cell_id=cell_id, store_history=True)


def test_a_name_that_an_edit_removes_is_gone(notebook):
    cell(notebook, "#define EDITED_FLAG\n__device__ int edited_one() { return 1; }", "edited").raise_error()
    assert not cell(notebook, "__device__ int edited_two() { return edited_one(); }", "edited").success
    assert "latest edit of edited_one" in str(cell(notebook, kernel("edited_one()")).error_in_exec)
    cell(notebook, "__device__ int edited_two() { return 2; }", "edited").raise_error()
    assert "undefined" in str(cell(notebook, kernel("edited_one()")).error_in_exec)
    cell(notebook, kernel("edited_two()", "#ifdef EDITED_FLAG\n#error stale\n#endif")).raise_error()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_a_whole_program_is_told_why_it_lacks_a_helper(planned):
    planned.clean(SQUARED)
    assert "helper cell In[1]" in planned.complaint("__global__ void k() { squared(1); }\nint main() {}").help

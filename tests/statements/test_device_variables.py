"""`__device__` and `__constant__` variables keep their values until the cell that defines them runs again."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudamagic

GET = "__constant__ float c = 1;\n__global__ void get(float* y) { y[0] = c; }\n"
COUNT = "__device__ int total = 10;\n__global__ void count(float* y) { y[0] = ++total; }\n"
POINTER = """__device__ float* p;
__global__ void aim(float* x) { p = x + 2; }
__global__ void add(int at) { p[at] += 1; }
"""


def result(cells, text, flags=None, **names):
    cells.clean(text, flags, **names)
    return cells.names["y"][0]


@pytest.mark.parametrize("flags", [{}, {"sanitize": True}, {"sanitize": False}, {"profile": True}])
def test_a_constant_lasts_until_its_cell_runs_again(cells, flags):
    assert result(cells, GET + "float v = 5; cudaMemcpyToSymbol(c, &v, 4); get<<<1, 1>>>(y);", flags) == 5
    assert result(cells, "get<<<2, 1>>>(y); ", {"sanitize": False}, y=np.zeros(1, "f4")) == 5
    assert result(cells, "", {"kernel": "get", "grid": 1, "block": 1, **flags}, y=np.zeros(1, "f4")) == 5
    cells.clean("cudaMemcpyToSymbol(c, x, sizeof(c));", x=np.full(1, 7, "f4"))
    assert result(cells, "get<<<1, 1>>>(y);", flags) == 7
    cells.clean("cudaMemcpyFromSymbol(x, c, 4, 0, cudaMemcpyDeviceToDevice);", x=np.zeros(1, "f4"))
    assert cells.names["x"][0] == 7
    cells.clean(GET)
    assert result(cells, "get<<<1, 1>>>(y);", flags) == 1


@pytest.mark.parametrize(
    ("declared", "used"),
    [
        ("__device__ int a = 10;", "a"),
        ("__device__ int st = 10, ret, mov;", "st"),
        ("__managed__ int a = 10;", "a"),
        ("static __device__ int a = 10;", "a"),
        ("namespace { __device__ int a = 10; }", "a"),
        ("namespace s { static __device__ int a[2][2] = {{0, 0}, {0, 10}}; }", "s::a[1][1]"),
        ("template <class T> __device__ T a = 10;", "a<int>"),
        ("struct S { char c; double d; }; __device__ S a = {1, 10};", "a.d"),
        ("union U { int i; double d; }; __device__ U a = {10};", "a.i"),
        ("__device__ int& a() { static int kept = 10; return kept; }", "a()"),
        ("__device__ int a = 10; __device__ int* to = &a;", "*to"),
    ],
)
def test_what_kernels_store_lasts(cells, declared, used):
    source = f"{declared}\n__global__ void count(float* y) {{ y[0] = ++{used}; }}\n"
    assert result(cells, source, {"grid": 1, "block": 1}) == 11
    assert [result(cells, "count<<<1, 1>>>(y);") for _ in range(2)] == [12, 13]
    assert result(cells, "", {"kernel": "count", "grid": 1, "block": 1}) == 14
    assert result(cells, source + "count<<<1, 1>>>(y);") == 11


@pytest.mark.parametrize(
    "setting",
    ["upload(x);", "UPLOAD(x);", "void* p; cudaGetSymbolAddress(&p, c); cudaMemcpy(p, x, 4, cudaMemcpyDefault);"],
)
def test_a_cell_that_launches_nothing_can_set_a_variable(cells, setting):
    cells.clean(
        GET
        + "#define UPLOAD(v) cudaMemcpyToSymbol(c, v, 4)\nvoid upload(const float* v) { cudaMemcpyToSymbol(c, v, 4); }"
    )
    cells.clean(setting, x=np.full(1, 7, "f4"))
    assert result(cells, "get<<<1, 1>>>(y);") == 7


def test_a_views_strides_are_recognised_in_a_variable_that_was_set_earlier(planned):
    left = np.zeros((8, 8), "f4")[:, :4]
    kernel = "__global__ void k(const float* x, float* y) { y[0] = x[steps[0] + steps[1]]; }"
    planned.clean(f"__constant__ int steps[2];\n{kernel}\ncudaMemcpyToSymbol(steps, s, 8);", s=np.array([8, 1], "i4"))
    assert planned.complaint("k<<<1, 1>>>(left, y);", left=left).code == "view-repacked"
    planned.clean("cudaMemcpyToSymbol(steps, s, 8); k<<<1, 1>>>(left, y);", s=np.array([4, 1], "i4"))


def test_a_failed_cell_changes_no_variable(cells):
    cells.clean(COUNT + "__global__ void fail(float* y) { total = 99; y[1 << 28] = 1; }\ncount<<<1, 1>>>(y);")
    assert not cells.run("count<<<1, 1>>>(y); fail<<<1, 1>>>(y);").ok
    assert not cells.run("count<<<1, 1>>>(y); fail<<<1, 1>>>(y);", {"sanitize": False}).ok
    cells.clean("count<<<1, 1>>>(y);", {"check_only": True})
    assert result(cells, "count<<<1, 1>>>(y);", {"device": "cpu:t4"}) == 12
    assert result(cells, "count<<<1, 1>>>(y);") == 13


def test_each_cell_has_its_own_variables(cells):
    cells.clean(COUNT + "count<<<1, 1>>>(y);")
    cells.clean(COUNT.replace("count", "other") + "other<<<1, 1>>>(y); other<<<1, 1>>>(y);")
    cells.clean("__global__ void third(float* y) { int total = 3; y[1] = total; }")
    assert result(cells, "count<<<1, 1>>>(y); third<<<1, 1>>>(y);") == 12
    assert result(cells, "other<<<1, 1>>>(y);") == 13
    cells.clean(COUNT)
    assert result(cells, "count<<<1, 1>>>(y); third<<<1, 1>>>(y);") == 11


def test_a_headers_variable_lasts_until_its_declaration_changes(cells, tmp_path):
    (tmp_path / "c.cuh").write_text(COUNT)
    cells.clean(f'#include "{tmp_path}/c.cuh"\ncount<<<1, 1>>>(y);')
    assert result(cells, "count<<<1, 1>>>(y);") == 12
    (tmp_path / "c.cuh").write_text(COUNT.replace("10", "200"))
    assert [each.code for each in cells.run("count<<<1, 1>>>(y);").diagnostics] == ["variable-reset"]
    assert result(cells, "count<<<1, 1>>>(y);") == 202


def test_a_table_that_nothing_changed_follows_the_flags(cells):
    source = "__device__ float t[2] = {0, V};\n__global__ void get(float* y, int i) { y[0] = t[i]; }\n"
    assert result(cells, source + "get<<<1, 1>>>(y, 1);", {"defines": {"V": 1}}) == 1
    assert result(cells, "get<<<1, 1>>>(y, 1);", {"defines": {"V": 2}}) == 2


def test_measuring_starts_from_the_values_and_changes_them_once(cells):
    cells.clean(COUNT + "count<<<1, 1>>>(y);", y=np.zeros(1, "f4"))
    assert result(cells, "count<<<1, 1>>>(y);", {"bench": True, "expect": {"y": 12}}) == 12
    report = cells.clean("count<<<1, 1, B>>>(y);", {"tune": {"B": [1, 2]}, "expect": {"y": 13}})
    assert all(row.ok for row in report.tuning)
    with ThreadPoolExecutor(1) as executor:
        flags = {"tune": {"B": [1, 2]}, "expect": {"y": 14}, "executor": executor}
        assert all(row.ok for row in cells.clean("count<<<1, 1, B>>>(y);", flags).tuning)
    cells.clean(COUNT + "count<<<1, 1, B>>>(y);", {"tune": {"B": [1, 2]}})
    assert result(cells, "count<<<1, 1>>>(y);") == 12


def test_the_checks_see_the_values(cells):
    cells.clean("__constant__ int step = 1;\n__global__ void k(float* y) { y[threadIdx.x * step] += 1; }")
    cells.clean("int zero = 0; cudaMemcpyToSymbol(step, &zero, 4);")
    assert [each.code for each in cells.run("k<<<1, 64>>>(y);").diagnostics] == ["race"]


def test_a_pointer_keeps_its_array_and_its_bounds(cells):
    x = np.zeros(4, "f4")
    cells.clean(POINTER + "aim<<<1, 1>>>(x);", x=x)
    cells.clean("add<<<1, 1>>>(1); add<<<1, 1>>>(-2);", x=np.zeros(4, "f4"))
    x[3] = 5
    cells.clean("add<<<1, 1>>>(1);")
    assert x.tolist() == [1, 0, 0, 6] and not cells.names["x"].any()
    assert "out-of-bounds" in [each.code for each in cells.run("add<<<1, 1>>>(2);").diagnostics]


def test_an_array_is_let_go_with_the_variable_that_pointed_to_it(planned):
    planned.clean(POINTER + "aim<<<1, 1>>>(x);")
    array = weakref.ref(planned.names.pop("x"))
    gc.collect()
    assert array() is not None
    planned.clean(POINTER)
    gc.collect()
    assert array() is None


@pytest.mark.parametrize(
    ("declared", "setting", "used"),
    [
        ("__device__ float t[4], *p;", "p = t + 1; t[1] = 7;", "*p"),
        ("__device__ const float* p[3];", "p[2] = x + 7;", "*p[2]"),
        ("__device__ float*& p() { static float* kept; return kept; }", "p() = x + 7;", "*p()"),
        ("struct N { N* next; float v; }; __device__ N n[2];", "n[0].next = n + 1; n[1].v = 7;", "n[0].next->v"),
        ("__device__ float* p;", "p = (float*)-1;", "6 - (long long)p"),
        ('struct S { const char* s; int i; }; __device__ S s = {"\\1\\7", 0};', "s.i = 1;", "s.s[s.i]"),
        (
            "typedef float (*F)(); __device__ float one() { return 1; } __device__ float seven() { return 7; }\n"
            "__device__ F both[2] = {one, seven}, chosen = one;",
            "chosen = both[(int)x[1]];",
            "chosen()",
        ),
    ],
)
def test_pointers_are_carried_over(cells, declared, setting, used):
    kernels = f"__global__ void set(float* x) {{ {setting} }}\n__global__ void get(float* y) {{ y[0] = {used}; }}"
    cells.clean(f"{declared}\n{kernels}\nset<<<1, 1>>>(x);", x=np.arange(8, dtype="f4"))
    assert result(cells, "get<<<1, 1>>>(y);") == 7


def test_a_constant_struct_keeps_its_arrays(cells):
    x = np.arange(4, dtype="f4")
    source = """struct P { const float* in; float* out; int at; };
        __constant__ P p;
        __global__ void k() { p.out[0] = p.in[p.at]; }
        P given = {x, y, 3};
        cudaMemcpyToSymbol(p, &given, sizeof(p));"""
    cells.clean(source, x=x)
    assert result(cells, "k<<<1, 1>>>();") == 3


def test_a_pointer_to_the_heap_faults_and_is_explained(cells):
    cells.clean(POINTER + "__global__ void make() { p = new float[4]; }\nmake<<<1, 1>>>();")
    (error,) = cells.run("add<<<1, 1>>>(0);").diagnostics
    assert error.severity == "error" and "left in p is no longer valid" in error.help
    cells.clean("aim<<<1, 1>>>(x); add<<<1, 1>>>(0);")
    assert cells.names["x"][2] == 1


def test_a_compiled_module_keeps_its_variables(device):
    y = np.zeros(1, "f4")
    for _ in range(2):
        module = cudamagic.compile(COUNT + "__global__ void reset() { total = 0; }", device=device)
        module.count[1, 1](y)
        assert y[0] == 11
        module.reset[1, 1]()
        module.count[1, 1](y)
        assert y[0] == 1

"""A name never means an older thing, or another thing, than the one that the user is looking at."""

from pathlib import Path

import numpy as np
import pytest

import cudamagic
from cudamagic.compiler.toolkit import find_toolkit

PUT = "__global__ void put(float* x, float v) { x[0] = v; }\n"
GET = "\n__global__ void get(float* x) { x[0] = V; }\n"


@pytest.mark.parametrize(
    "directive",
    [
        '/* settings */ #include "s.h"',
        '# /* a */ include /* b\n */ "s.h"',
        '#include \\\n"s.h"',
        '#inc\\\nlude "s.h"',
        '#include "s.\\\nh"',
        '%:include "s.h"',
        '\f#include"s.h"',
        '#define NAME "s.h"\n#include NAME',
        '#include "outer.h"',
        '#include "link/../s.h"',
    ],
)
def test_an_edited_header_is_read_again(planned, tmp_path, directive):
    folder = tmp_path / "a"
    (folder / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(folder / "deep")
    (folder / "outer.h").write_text('/**/#include/**/"s.h"')
    flags = {"include_dirs": [str(folder), str(tmp_path)]}
    (folder / "s.h").write_text("#define V 1\n")
    planned.clean(directive + GET + "get<<<1, 1>>>(x);", flags)
    assert planned.names["x"][0] == 1
    (folder / "s.h").write_text("#define V 2\n")
    planned.clean("get<<<1, 1>>>(x);")
    planned.clean(directive + GET + "get<<<1, 1>>>(y);", flags)
    assert planned.names["x"][0] == planned.names["y"][0] == 2


def test_statements_follow_a_header_that_a_macro_names(planned, tmp_path):
    for value in (1, 2):
        (tmp_path / "s.h").write_text(f"inline int size() {{ return {value}; }}\n")
        kernel = f"__global__ void k(float* x) {{ x[threadIdx.x] = {value}; }}"
        source = f'#define NAME "{tmp_path}/s.h"\n#include NAME\n{kernel}\nk<<<1, size()>>>(x);'
        assert planned.shapes(source) == [(1, value)]


def test_a_pre_included_header_is_not_frozen_into_a_precompiled_one(planned, tmp_path):
    for value in (1, 2):
        (tmp_path / "s.h").write_text(f"#define SETTING {value}\n")
        flags = {"compiler_options": [f"--pre-include={tmp_path}/s.h"]}
        planned.clean(f"#include <cuda/std/version>\n{PUT}put<<<1, 1>>>(x, SETTING);", flags)
        assert planned.names["x"][0] == value


def test_a_header_that_one_of_nvidias_includes_is_read_again(tmp_path):
    x = np.zeros(1, "f4")
    (tmp_path / "nv").mkdir()
    original = next(path for each in find_toolkit().include_dirs if (path := Path(each, "nv/target")).exists())
    for value in (1, 2):
        (tmp_path / "nv/target").write_text(f'#define V {value}\n#include "{original}"\n')
        source = "#include <cuda/std/version>" + GET + "get<<<1, 1>>>(x);"
        cudamagic.run(source, {"x": x}, device="cpu", include_dirs=[tmp_path]).raise_for_errors()
        assert x[0] == value


@pytest.mark.parametrize(
    "edit",
    [
        "_global_ void put(float* x, float v) { x[0] = 2; }",
        "__global__ put(float* x, float v) { x[0] = 2; }",
        "__global__ void put float* x, float v) { x[0] = 2; }",
        "__global__ void put(float* x, float v) x[0] = 2; }",
        "__global__ void put(float* x, float v); { x[0] = 2; }",
        "__global__ void put(float* x, float v",
        "__Global__ viod put(float* x, float v) { x[0] = 2; }",
        "put(float* x, float v) { x[0] = 2; }",
        "__global__ voidput(float* x, float v) { x[0] = 2; }",
        "__device__ void put(float* x, float v) { x[0] = 2; }",
        "void put(float* x, float v) { x[0] = 2; }",
        "/* new\n__global__ void put(float* x, float v) { x[0] = 2; }",
        "#if NEW\n__global__ void put(float* x, float v) { x[0] = 2; }",
        "namespace a {\n__global__ void put(float* x, float v) { x[0] = 2; }",
        "KERNEL void\nput(float* x, float v) { x[0] = 2; }",
    ],
)
def test_a_broken_edit_takes_the_older_kernel_away(planned, edit):
    planned.clean(PUT)
    planned.run(edit)
    for report in (planned.run("put<<<1, 1>>>(x, 1);"), planned.run("", {"kernel": "put", "grid": 1, "block": 1}, v=1)):
        assert not report.ok and any("In[2]" in f"{each.file} {each.message}" for each in report.diagnostics)
    assert planned.names["x"][0] == 0
    planned.clean(PUT)
    planned.clean("put<<<1, 1>>>(x, 1);")


@pytest.mark.parametrize(
    "other",
    [
        "put(x, 1);",
        "put<<<1>>>(x, 1);",
        "for (int i = 0; i < 2; i++) { put<<<1, 1>>>(x, nothing); }",
        "__global__ void put(float*, float);\nput<<<1, 1>>>(x, nothing);",
        "void put(float* x) { put<<<1, 1>>>(x, nothing); }\nput(x);",
        "// __global__ void put(float* x) {}\n__global__ void other() { nothing; }",
        "__device__ float put(float* x) { return nothing; }",
    ],
)
def test_another_cells_mistake_leaves_a_kernel_alone(planned, other):
    planned.clean(PUT)
    assert not planned.run(other).ok
    planned.clean("put<<<1, 1>>>(x, 1);")


@pytest.mark.parametrize(
    ("edit", "cell_id"),
    [(f"%%cuda_lanch\n{PUT}", None), (PUT, None), ('%%cuda_launch\n#include "put.cuh"', "first")],
)
def test_an_edit_that_breaks_more_than_the_kernel_takes_it_away(notebook, edit, cell_id):
    notebook.run_cell("x = np.zeros(1, 'f4')")
    notebook.run_cell(f"%%cuda_launch --device cpu\n{PUT}", cell_id=cell_id).raise_error()
    assert not notebook.run_cell(edit, cell_id=cell_id).success
    assert "latest edit of put" in str(notebook.run_cell("%cuda_launch --device cpu put<<<1, 1>>>(x, 1)").error_in_exec)


LINE = "get_ipython().run_line_magic('cuda_launch', '--device cpu put<<<1, 1>>>(x, v)')"
CELL = "get_ipython().run_cell_magic('cuda_launch', '--device cpu', 'put<<<1, 1>>>(x, v);')"
FLAGS = "get_ipython().run_line_magic('cuda_launch', 'put --device cpu --grid 1 --block 1')"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (f"def f(v):\n def g(): {LINE}\n g()\nf(7)", None),
        (f"def f(v):\n def g(): {FLAGS}\n return g\nf(7)()", None),
        (f"def f(v):\n def g():\n  return lambda: {LINE}\n return g\nf(7)()()", None),
        (f"def f(v):\n class C:\n  def g(self): {LINE}\n return C()\nf(7).g()", None),
        (f"def f():\n {LINE}\n v = 7\nf()", None),
        (f"def f(v): return list({LINE} for _ in [0])\nf(7)", None),
        (f"%%time\ndef f(v):\n def g(): {LINE}\n g()\nf(7)", None),
        (f"def f(v):\n def g():\n  nonlocal v\n  {LINE}\n g()\nf(7)", 7),
        (f"[{LINE} for v in [7]]", 7),
        (f"(lambda v: {CELL})(7)", 7),
        (f"def f(other):\n def g(): {LINE}\n g()\nf(7)", 1),
        (f"def g(): {LINE}\ndef f(v): g()\nf(7)", 1),
        (f"def f():\n [v for v in [7]]\n {LINE}\nf()", 1),
        (f"class C:\n v = 7\n def g(self): {LINE}\nC().g()", 1),
    ],
)
def test_a_functions_variable_is_never_taken_for_the_global(notebook, code, expected):
    notebook.run_cell("x, v = np.zeros(1, 'f4'), 1")
    notebook.run_cell(f"%%cuda_launch --device cpu\n{PUT}").raise_error()
    error = notebook.run_cell(code, store_history=True).error_in_exec
    assert notebook.user_ns["x"][0] == (expected or 0)
    assert error is None if expected else "v is a variable of f" in str(error)


@pytest.mark.parametrize(
    "definition",
    [
        "const int n = 8;",
        "constexpr int m = 2, n = 4 * m;",
        "enum { n = 8 };",
        "#define n (2 * 4)",
        "const float n = 8;",
        "namespace { const int n = 8; }",
        "namespace a::b { constexpr int n = 8; } using namespace a::b;",
        "namespace a { constexpr int n = 8; } using a::n;",
    ],
)
def test_an_earlier_cells_constant_does_not_silently_hide_a_variable(planned, definition):
    planned.clean(f"{definition}\n{PUT}#define V n{GET}")
    found = planned.complaint("put<<<1, 1>>>(x, n);", n=1000)
    assert (found.code, found.line, found.related[0].file) == ("ambiguous-name", 1, "In[1]")
    planned.clean("put<<<1, 1>>>(x, n);", n=8)
    planned.clean("put<<<1, 1>>>(x, 3);", n=1000)
    planned.clean("put<<<1, 1>>>(y, n);", n=np)
    assert (planned.names["x"][0], planned.names["y"][0]) == (3, 8)


def test_a_qualified_constant_is_not_ambiguous(planned):
    planned.clean(f"namespace a {{ const int n = 8; }}\n{PUT}#define V a::n{GET}")
    planned.clean("put<<<1, 1>>>(x, a::n);", n=1000)
    assert planned.names["x"][0] == 8


def test_a_constant_in_a_namespace_does_not_hide_a_variable(planned):
    planned.clean(f"namespace a {{ const int n = 8; }}\n{PUT}put<<<1, 1>>>(x, n + a::n);", n=1000)
    assert planned.names["x"][0] == 1008
    planned.clean("put<<<1, 1>>>(x, n - a::n);")
    assert planned.names["x"][0] == 992
    planned.clean(f"inline namespace a {{ const int n = 8; }}\n{PUT}put<<<1, 1>>>(x, n);")
    assert planned.names["x"][0] == 8


def test_an_earlier_cells_flag_does_not_silently_hide_a_variable(planned):
    planned.clean(PUT, {"defines": {"n": 8}}, n=8)
    planned.clean("put<<<1, 1>>>(x, n);")
    assert "-D n" in planned.complaint("put<<<1, 1>>>(x, n);", n=1000).message
    planned.clean("put<<<1, 1>>>(y, n);", {"defines": {"n": 3}})
    assert (planned.names["x"][0], planned.names["y"][0]) == (8, 3)


def test_only_a_name_that_the_launch_takes_from_both_is_ambiguous(planned, tmp_path):
    (tmp_path / "s.h").write_text("const int N = 4;\n#define M 4\n")
    head = f'#include "{tmp_path}/s.h"\nconst float a = 0.1f;\n#define TWICE (2 * N)\n__constant__ float c;\n'
    planned.clean(head + PUT + "template <int K> __global__ void set(float* x) { x[0] = K; }\n#define V a" + GET)
    planned.clean("int N = 2; put<<<1, 1>>>(x, N + a);", N=5, M=5, a=0.1, c=3)
    planned.clean("cudaMemcpyToSymbol(c, x, 4); put<<<1, 1>>>(x, TWICE);")
    for name in "NM":
        assert planned.complaint(f"set<{name}><<<1, 1>>>(x);").code == "ambiguous-name"
    assert planned.complaint("", {"kernel": "set<N>", "grid": 1, "block": 1}).code == "ambiguous-name"
    planned.clean(f"const int N = 4;\n{PUT}put<<<1, 1>>>(x, N);")
    assert planned.names["x"][0] == 4

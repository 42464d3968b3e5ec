"""A copy or a set in statements moves the numbers that were meant, or says why it would not."""

import collections
import dataclasses

import numpy as np
import pytest

Pair = collections.namedtuple("Pair", "a b")
Reversed = collections.namedtuple("Reversed", "b a")
Settings = dataclasses.make_dataclass("Settings", ["a", "b"])
f4, i4 = np.float32, np.int32
TYPES = """struct P { float a, b; }; struct Mixed { int a; double b; }; struct Nest { char tag; Mixed in; };
    struct View { const float* data; int n; };\n"""


def copying(declared, read, source, size="sizeof(c)"):
    return f"""{TYPES}__constant__ {declared};
        __global__ void get(float* x) {{ x[0] = {read}; }}
        cudaMemcpyToSymbol(c, {source}, {size});
        get<<<1, 1>>>(x);"""


RIGHT = {
    "a double": ("double c", "c", "&v", 2.5, 2.5),
    "an int": ("int c", "c", "&v", -3, -3),
    "an int as unsigned": ("unsigned c", "c", "&v", 3, 3),
    "a bool": ("bool c", "c", "&v", True, 1),
    "a NumPy float": ("float c", "c", "&v", f4(2.5), 2.5),
    "a NumPy size": ("size_t c", "c", "&v", np.uint64(7), 7),
    "a complex number": ("double2 c", "c.y", "&v", 1 + 2j, 2),
    "a dict": ("P c", "c.b", "&v", {"a": f4(1), "b": f4(2)}, 2),
    "a dataclass with padding": ("Mixed c", "c.b", "&v", Settings(1, 2.5), 2.5),
    "a named tuple": ("P c", "c.b", "&v", Pair(f4(1), f4(2)), 2),
    "a nested dict": ("Nest c", "c.in.b", "&v", {"tag": np.int8(1), "in": {"a": 1, "b": 4.0}}, 4),
    "one field": ("double c", "c", "&v.b", {"a": 1, "b": 2.5}, 2.5),
    "a dict with an array": ("View c", "c.data[c.n]", "&v", {"data": np.arange(4, dtype=f4), "n": 3}, 3),
    "an array's address": ("const float* c", "c[2]", "&v", np.arange(4, dtype=f4), 2),
    "a tuple of ints": ("int c[3]", "c[2]", "&v", (4, 5, 6), 6),
    "a tuple of doubles": ("double c[2]", "c[1]", "&v", (1.0, 2.0), 2),
    "rows": ("float c[2][2]", "c[1][0]", "v", np.arange(4, dtype=f4), 2),
    "vectors": ("float4 c[2]", "c[1].y", "v", np.arange(8, dtype=f4), 5),
    "records": ("P c[2]", "c[1].a", "v", np.array([(1, 2), (3, 4)], [("a", f4), ("b", f4)]), 3),
    "raw bytes": ("float c[2]", "c[1]", "v", f4([1, 2]).view("u1"), 2),
    "bits on purpose": ("float c[2]", "c[1]", "(const char*)v", f4([1, 2]).view(i4), 2),
}


@pytest.mark.parametrize(("declared", "read", "source", "value", "wanted"), RIGHT.values(), ids=RIGHT)
def test_a_copy_between_types_that_agree_arrives(cells, declared, read, source, value, wanted):
    cells.clean(copying(declared, read, source), v=value)
    assert cells.names["x"][0] == wanted


GARBLED = {
    "a double for a float": ("float c", "&v", 0.1, "float value = v;"),
    "an int for a float": ("float c", "&v", 3, "float value = v;"),
    "a cast of the address": ("float c", "(float*)&v", 0.1, "v holds double"),
    "an int for a size": ("size_t c", "&v", 3, "v holds int"),
    "a long for an int": ("int c", "&v", 2**40, "v holds long long"),
    "a float for a double": ("double c", "&v", f4(1), "v holds float"),
    "a complex number": ("float2 c", "&v", 1 + 2j, "float64"),
    "a dict": ("P c", "&v", {"a": 1.5, "b": 2.5}, "v.a holds double"),
    "a later field": ("Mixed c", "&v", Settings(1, np.int64(2)), "c.b"),
    "fields in another order": ("P c", "&v", Reversed(f4(1), f4(2)), "v.b"),
    "one field": ("float c", "&v.b", {"a": f4(1), "b": 2.5}, "v.b holds double"),
    "a tuple": ("float c[3]", "&v", (1, 2, 1), "which holds float"),
    "a pointer's type": ("View c", "&v", {"data": np.zeros(4), "n": 3}, "holds float64"),
    "an address for numbers": ("float c[2]", "&v", f4([1, 2]), "v holds a pointer"),
    "ints for floats": ("float c[3]", "v", i4([1, 2, 1]), "astype"),
    "floats for ints": ("int c[3]", "(void*)v", f4([1, 2, 1]), "astype"),
    "doubles behind a cast": ("float c[3]", "(float*)v", np.ones(3), "astype"),
    "doubles for vectors": ("float2 c[2]", "v", np.zeros(4), "float64"),
    "doubles for records": ("P c[2]", "v", np.zeros((2, 2)), "c.a"),
    "records in another order": ("P c[1]", "v", np.zeros(1, [("b", f4), ("a", f4)]), "v.b"),
}


@pytest.mark.parametrize(("declared", "source", "value", "words"), GARBLED.values(), ids=GARBLED)
def test_a_copy_that_would_garble_its_numbers_is_refused(planned, declared, source, value, words):
    found = planned.complaint(copying(declared, "0", source), v=value)
    assert (found.code, found.line) == ("copy-changes-type", 5)
    assert words in f"{found.message} {found.help}"


@pytest.mark.parametrize(
    ("statements", "value"),
    [
        ("cudaMemcpy(x + 3, &v, sizeof(float), cudaMemcpyHostToDevice);", 0.1),
        ("cudaMemcpyAsync(x, v, v.nbytes, cudaMemcpyDeviceToDevice, 0);", np.ones(1000, i4)),
        ("cudaMemcpy(x, v, v.nbytes, cudaMemcpyDeviceToDevice);", np.ones(1000, "u1")),
        ("void put(void* to, const void* from) { cudaMemcpy(to, from, 4, cudaMemcpyDefault); }\nput(x, &v);", 1),
        ("auto& same = v; cudaMemcpy(x, &same, sizeof(same), cudaMemcpyHostToDevice);", 0.1),
        ("__device__ int total;\ncudaMemcpyFromSymbol(x, total, 4, 0, cudaMemcpyDeviceToDevice);", None),
    ],
)
def test_every_form_of_copy_is_checked(planned, statements, value):
    assert planned.complaint(statements, v=value).code == "copy-changes-type"


@pytest.mark.parametrize("count", [2, 2000])
def test_a_copy_past_the_end_of_a_notebook_value_is_refused(planned, count):
    assert planned.complaint(copying(f"int c[{count}]", "0", "&v"), v=3).code == "copy-out-of-bounds"


def test_big_endian_numbers_are_not_copied(planned):
    assert not planned.run(copying("float c[3]", "c[1]", "v"), v=np.array([1, 2, 1], ">f4")).ok


def test_the_help_for_a_python_float_works(cells):
    cells.clean("float value = v; cudaMemcpy(x, &value, sizeof(value), cudaMemcpyHostToDevice);", v=0.1)
    assert cells.names["x"][0] == f4(0.1)


@pytest.mark.parametrize(
    "statements",
    [
        "cudaMemset(x, 0, x.size);",
        "cudaMemset(x, 0, n);",
        "cudaMemset(x, 0, 1000);",
        "cudaMemsetAsync(x, 0, len(x), 0);",
        "cudaMemset(x, 0, x.size / 2);",
        "cudaMemset(x + 200, 0, n - 200);",
        "int count = x.shape[0]; cudaMemset(x, 0, count);",
        "cudaMemset(m, 0, m.shape[0] * m.shape[1]);",
        "int rows = 250, columns = 4; cudaMemset(m, 0, rows * columns);",
        "cudaMemset(m, 0, 250 * 4);",
        "void clear(float* p, int count) { cudaMemset(p, 0, count); }\nclear(x, n);",
        "for (int i = 0; i < 3; i++) cudaMemset(x, 0, n);",
        "cudaMemcpy(y, x, x.size, cudaMemcpyDeviceToDevice);",
        "__constant__ float c[8];\ncudaMemcpyToSymbol(c, x, 8);",
    ],
)
def test_a_size_in_elements_is_noticed_once(planned, statements):
    report = planned.run(statements, m=np.ones((250, 4)))
    assert [each.code for each in report.diagnostics if each.severity != "note"] == ["size-in-elements"]


@pytest.mark.parametrize(
    ("statements", "cleared"),
    [
        ("cudaMemset(x, 0, x.nbytes);", 1000),
        ("cudaMemset(x, 0, n * 4);", 1000),
        ("cudaMemset(x, 0, 4000);", 1000),
        ("cudaMemset(x, 0, 4);", 1),
        ("cudaMemset(x, 0, 64);", 16),
        ("cudaMemset(x, 0, x.nbytes / 4);", 250),
        ("cudaMemset(x, 0, 250 * sizeof(float));", 250),
        ("cudaMemset(x, 0, 250 * 4);", 250),
        ("cudaMemset(x, 0, n / 4 * x.itemsize);", 250),
        ("size_t part = 250; part *= sizeof(float); cudaMemset(x, 0, part);", 250),
        ("const size_t PART = 250 * sizeof(float);\ncudaMemset(x, 0, PART);", 250),
        ("void clear(void* p, size_t size) { cudaMemset(p, 0, size); }\nclear(x, 250 * sizeof(float));", 250),
        ("cudaMemset(mask, 0, mask.size);", 0),
    ],
)
def test_a_size_in_bytes_gets_no_warning(planned, statements, cleared):
    planned.clean(statements, x=np.ones(1000, f4), mask=np.ones(1000, bool))
    assert np.count_nonzero(planned.names["x"] == 0) == cleared

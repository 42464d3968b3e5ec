"""Named tuples keep their fields, and a size belongs to the array that a name points to now."""

import collections

import numpy as np
import pytest

PUT = "__global__ void put(float* x, double v) { x[0] = v; }\n"


def named(**fields):
    return collections.namedtuple("Named", fields)(**fields)


@pytest.mark.parametrize(
    ("value", "expression", "wanted"),
    [
        (named(y=4.0, x=1.0), "p.x - p.y", -3),
        (named(x=1, y=4), "p.x - p.y", -3),
        (named(x=1.0, y=4.0), "p.x / p.y", 0.25),
        (named(z=7), "p.z", 7),
        (named(x=np.float32(1), y=2), "10 * sizeof(p.x) + p.x / p.y", 40.5),
        (named(y=4, x=1), "10 * p[0] + p[-1] + len(p)", 43),
        (named(rows=2, columns=3), "p.rows - p[n / 1000]", -1),
        (named(count=5, index=8), "p[n / 1000]", 8),
        (named(x=1, y=2, z=3, w=4), "p.w - p.x", 3),
        (named(low=named(y=2, x=5), high=named(y=1, x=1)), "p.high.x - p.low.x", -4),
        ({"at": named(y=2, x=5)}, "p.at.y - p.at.x", -3),
        ((1.0, 4.0), "p[0] / p[1] + p.x / p.y", 0.5),
    ],
)
def test_fields_have_their_names_and_types(cells, value, expression, wanted):
    cells.clean(f"{PUT}put<<<1, 1>>>(x, {expression});", p=value)
    assert cells.names["x"][0] == wanted


@pytest.mark.parametrize("parameter", ["Point", "int2", "dim3"])
def test_a_named_tuple_is_passed_by_its_names(cells, parameter):
    kernel = f"struct Point {{ float x, y; }};\n__global__ void get(float* x, {parameter} p) {{ *x = 10 * p.x + p.y; }}"
    cells.clean(f"{kernel}\nget<<<1, 1>>>(x, p);", p=named(y=4, x=1))
    assert cells.names["x"][0] == 14


@pytest.mark.parametrize(
    ("launch", "flags"),
    [
        ("k<<<1, p>>>();", {}),
        ("dim3 block = p; k<<<1, block>>>();", {}),
        ("dim3 block(p); k<<<1, block>>>();", {}),
        ("std::swap(p, q); k<<<1, q>>>();", {}),
        ("", {"grid": 1, "block": named(y=2, x=32)}),
    ],
)
def test_a_named_tuple_of_axes_is_a_size_by_its_names(planned, launch, flags):
    report = planned.clean(f"__global__ void k() {{}}\n{launch}", flags, p=named(y=2, x=32), q=named(y=1, x=1))
    assert tuple(report.launches[0].block) == (32, 2, 1)


def test_a_tuple_of_whole_floats_is_still_a_size(planned):
    text = "__global__ void k(float* x, dim3 d) { if (!threadIdx.x && !threadIdx.y) *x = d.y; }\nk<<<1, t>>>(x, t);"
    assert planned.shapes(text, t=(32.0, 2.0)) == [(1, 64)]
    assert planned.names["x"][0] == 2


@pytest.mark.parametrize(("value", "index"), [(named(a=3, b=4), 2), ((3, 4), -1), ((0.5, 1, 2), 3)])
def test_an_index_outside_a_tuple_is_refused(planned, value, index):
    found = planned.complaint(f"{PUT}put<<<1, 1>>>(x, p[i]);", p=value, i=index)
    assert (found.code, f"index {index} " in found.message) == ("statements-failed", True)


SWAPS = {
    "std::swap": "std::swap(a, b);",
    "a temporary": "float* t = a; a = b; b = t;",
    "a loop": "for (int i = 0; i < 3; i++) std::swap(a, b);",
    "a condition": "a = n > 0 ? b : a;",
    "a reference": "float*& now = a; now = b;",
    "a helper": "void flip(float*& p, float*& q) { float* t = p; p = q; q = t; }\nflip(a, b);",
    "a pointer": "void point(float** p, float* q) { *p = q; }\npoint(&a, b);",
    "a lambda": "auto flip = [&] { a = b; }; flip();",
    "a macro": "#define FLIP(p, q) { auto t = p; p = q; q = t; }\nFLIP(a, b);",
    "brackets": "(a) = b;",
    "a chosen target": "(n > 0 ? a : b) = b;",
    "a reference in a struct": "struct Slot { float*& p; };\nSlot slot{a}; slot.p = b;",
}


@pytest.mark.parametrize("swap", SWAPS.values(), ids=SWAPS)
def test_sizes_follow_the_pointer(planned, swap):
    show = 'printf("%d %d %d %d %d %d\\n", a.size, (int)a.nbytes, a.ndim, a.shape[-1], len(a), a.numel());'
    report = planned.clean(f"{show}\n{swap}\n{show}", a=np.zeros(2, "f4"), b=np.zeros((3, 5), "f4"))
    assert report.printed.splitlines() == ["2 8 1 2 2 2", "15 60 2 5 3 15"]


def test_a_kernel_covers_the_array_that_was_swapped_in(cells):
    buffer = np.zeros(8, "f4")
    cells.clean("ADD\nstd::swap(a, b); add<<<1, 32>>>(a, a.size);", a=buffer[:2], b=buffer[:5])
    assert buffer.tolist() == [1] * 5 + [0] * 3


def test_the_items_of_tuples_follow_a_swap(planned):
    assert planned.clean('std::swap(s, t); printf("%d %d", s[0], s[-1]);', s=(1, 2), t=(3, 4)).printed == "3 4"


def test_a_tuple_is_still_packed_beside_a_swap(cells):
    text = "__global__ void k(float* x, int2 t, int n) { *x = t.y + n; }\nstd::swap(x, y);\n"
    cells.clean(text + "int area = t.x * t.y + len(t) + s[-1]; k<<<1, 1>>>(x, t, area);", t=(2, 3), s=(1, 1, 5))
    assert cells.names["y"][0] == 16


def test_a_message_does_not_quote_the_size_from_before_a_swap(planned):
    found = planned.complaint(
        "ADD\nstd::swap(a, b); add<<<1, a.size>>>(a, 1);", a=np.zeros(7, "f4"), b=np.zeros(2000, "f4")
    )
    assert (found.code, "2000" in found.message, "= 7" in found.message) == ("block-too-large", True, False)


def test_a_pointer_moved_off_its_start_has_no_size(planned):
    found = planned.complaint("ADD\nx += 10;\nadd<<<4, 256>>>(x, x.size);")
    assert (found.code, found.line, "size of x" in found.message) == ("statements-failed", 3, True)

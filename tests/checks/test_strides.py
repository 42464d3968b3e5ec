"""A view with gaps is packed for the kernel, which must then not step by the view's own strides."""

import numpy as np
import pytest

import cudamagic

WIDE = np.arange(64, dtype="f4").reshape(8, 8)
HEADS = np.arange(768, dtype="f4").reshape(2, 4, 3, 32).transpose(0, 2, 1, 3)
CUBE = np.arange(128, dtype="f4").reshape(4, 4, 8).transpose(1, 0, 2)
IMAGE = np.arange(192, dtype="f4").reshape(8, 8, 3)
HEAD = "struct View { int rows, ld; };\nstruct Steps { int strides[3]; };\n__constant__ int table[2];\n"


def run(x, parameters, body, arguments, before="", **names):
    """Thread t of 4 puts the value of `body` in y[t]."""
    source = f"{HEAD}__global__ void k(const float* x, float* y, {parameters}) {{ int t = threadIdx.x; {body} }}\n"
    y = np.zeros(4, "f4")
    report = cudamagic.run(f"{source}{before}k<<<1, 4>>>(x, y, {arguments});", {"x": x, "y": y, **names}, device="cpu")
    return [each for each in report.diagnostics if each.severity == "error"], y


@pytest.mark.parametrize(
    ("x", "parameters", "body", "arguments"),
    [
        (HEADS, "int stride", "y[t] = x[t * stride];", "96"),
        (HEADS, "long long a, long long b", "y[t] = x[t / 2 * a + t % 2 * b];", "32, 96"),
        (WIDE[:, :4], "int rows, int cols, int w", "if (t < rows) y[t] = x[t / cols * w + t % cols];", "8, 4, 8"),
        (WIDE[:, :4], "size_t p", "y[t] = *(const float*)((const char*)x + t * p);", "32"),
        (WIDE[:, :4], "View v", "y[t] = x[t * v.ld];", "View{8, 8}"),
        (WIDE[:, 1], "int s", "y[t] = x[t / 4 * s];", "8"),
        (WIDE[:, :4], "int n, int s", "x += t; for (int i = 0; i < n; i++, x += s) y[t] += *x;", "3, 8"),
        (WIDE[::-1], "int s", "y[t] = x[(t - 3) * s];", "-8"),
        (WIDE.T, "int a, int b", "y[t] = x[t / 2 * a + t % 2 * b];", "1, 8"),
        (CUBE, "int a, int b", "y[t] = x[t / 2 * a + t % 2 * b];", "8, 32"),
        (CUBE, "Steps s, int n", "int at = 0; while (n--) at += s.strides[n]; y[t] = x[at];", "Steps{8, 32, 1}, 3"),
        (WIDE[:, :4], "const int* s", "y[t] = x[t * s[0]];", "steps"),
        (np.broadcast_to(WIDE[0, :, None], (8, 4)), "int a, int b", "y[t] = x[t * a + t / 2 * b];", "1, 0"),
    ],
)
def test_real_strides_are_refused(x, parameters, body, arguments):
    errors, y = run(x, parameters, body, arguments, steps=np.array([8, 1], "i4"))
    assert [each.code for each in errors] == ["view-repacked"] and "stride" in errors[0].message
    assert not y.any()


def test_strides_in_constant_memory_are_refused():
    before = "cudaMemcpyToSymbol(table, steps, sizeof(table));"
    errors, _ = run(WIDE[:, :4], "int", "y[t] = x[t * table[0]];", "0", before, steps=np.array([8, 1], "i4"))
    assert [each.code for each in errors] == ["view-repacked"]


def test_an_overrun_of_a_packed_view_mentions_its_strides():
    (error,), _ = run(WIDE[:, 1], "int", "y[t] = x[t * 8];", "0")
    assert error.code == "out-of-bounds" and "strides (8)" in error.help


@pytest.mark.parametrize(
    ("x", "parameters", "body", "arguments", "expected"),
    [
        (HEADS, "int stride", "y[t] = x[t * stride];", "32", HEADS[0, 0, :, 0]),
        (HEADS, "int n, int d", "y[t] = x[(t % 3 * n + 1) * d];", "4, 32", HEADS[0, [0, 1, 2, 0], 1, 0]),
        (CUBE, "int a, int b", "y[t] = x[t * a + t * b];", "32, 8", CUBE[range(4), range(4), 0]),
        (WIDE[:, :4], "int rows, int cols", "if (t < rows) y[t] = x[t * cols];", "8, 4", WIDE[:4, 0]),
        (WIDE[:, :4], "int n", "for (int i = 0; i < n; i++) y[t] += x[i * 4 + t];", "8", WIDE[:, :4].sum(0)),
        (WIDE[0, ::2], "int scale", "y[t] = x[t] * scale;", "2", WIDE[0, ::2] * 2),
        (WIDE.ravel()[::2], "int shift", "y[t] = x[t + shift];", "2", [4, 6, 8, 10]),
        (WIDE.ravel()[::2], "int cols", "y[t] = x[t * cols];", "8", [0, 16, 32, 48]),
        (WIDE.ravel()[::2], "int taps", "for (int i = 0; i < taps; i++) y[t] += x[t + i];", "2", [2, 6, 10, 14]),
        (WIDE.ravel()[::2], "int out_stride", "y[t * out_stride / 2] = x[t];", "2", [0, 2, 4, 6]),
        (WIDE[::2, ::2], "int w, int stride", "y[t] = x[t / 2 * stride * w + t % 2 * stride];", "4, 2", [0, 4, 32, 36]),
        (IMAGE[:, :, 0], "int w, int k", "y[t] = x[t * w + t / 2 * k];", "8, 3", [0, 24, 57, 81]),
        (WIDE.T, "int n", "y[t] = x[t * n];", "8", WIDE[0, :4]),
        (WIDE[::-1, 0], "int sign", "y[t] = sign * x[t];", "-8", WIDE[:3:-1, 0] * -8),
    ],
)
def test_a_view_may_be_indexed_as_packed(x, parameters, body, arguments, expected):
    errors, y = run(x, parameters, body, arguments)
    assert errors == [] and y.tolist() == list(expected)

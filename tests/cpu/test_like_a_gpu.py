"""Where a user could tell the engine from a GPU: the order of lanes, the clock, and the last bits of floats."""

import numpy as np
import pytest

import cudamagic


def run(source, device="cpu", **settings):
    names = {name: settings.pop(name) for name in ("x", "y") if name in settings}
    return cudamagic.run(source, names, device=device, **{"grid": 1, "block": 32, **settings})


def test_printf_comes_out_statement_by_statement(device):
    source = r"""__global__ void k() {
        printf("a%d ", threadIdx.x);
        if (threadIdx.x % 2) printf("b%d ", threadIdx.x);
        __syncwarp();
        printf("c%d ", threadIdx.x);
    }"""
    assert run(source, device, block=4).printed == "a0 a1 a2 a3 b1 b3 c0 c1 c2 c3 "


@pytest.mark.parametrize("settings", [{"allow": "race"}, {"sanitize": False}])
def test_an_unreported_race_on_a_counter_loses_updates(device, settings):
    x = np.zeros(1, np.int32)
    run("__global__ void k(int* x) { *x += 1; }", device, x=x, **settings).raise_for_errors()
    assert x[0] == 1


def test_lanes_that_take_turns_at_a_printf_still_race():
    source = r"""__global__ void k(int* x, int* y) {
        int v = x[0];
        printf(".");
        if (threadIdx.x == WRITER) x[0] = v + 1;
        y[threadIdx.x] = v;
    }"""
    for writer in (0, 1, 31):
        report = run(f"#define WRITER {writer}\n{source}", x=np.zeros(1, np.int32), y=np.zeros(32, np.int32))
        assert [each.code for each in report.diagnostics if each.severity == "error"] == ["race"]


def test_the_clock_differs_between_launches():
    x = np.zeros(2, np.int64)
    cudamagic.run(
        "__global__ void k(long long* x) { *x = clock(); }\nk<<<1, 1>>>(x); k<<<1, 1>>>(x + 1);", {"x": x}, device="cpu"
    )
    assert x[0] != x[1]


def test_products_and_sums_are_fused_where_a_gpu_fuses_them(device):
    source = """__device__ float product(float a, float b) { return a * b; }
    __global__ void k(const float* x, float* y) {
        int t = threadIdx.x;
        float a = x[t], b = x[32 + t], c = x[64 + t], d = x[96 + t];
        y[t] = a * b + c * d;
        y[32 + t] = a * c - b * d;
        y[64 + t] = d - a * a;
        y[96 + t] = product(c, c) + d;
        float kept = b * b;
        y[128 + t] = kept + c;
        y[160 + t] = kept;
        y[192 + t] = __fmul_rn(a, d) + b;
    }"""
    x, y = np.random.default_rng(0).standard_normal((4, 32), np.float32), np.zeros((7, 32), np.float32)
    run(source, device, x=x, y=y).raise_for_errors()
    (a, b, c, d), (wide_a, _, wide_c, _) = x, x.astype(np.float64)
    expected = [wide_a * b + c * d, wide_a * c - b * d, d - wide_a * a, wide_c * c + d, b * b + c, b * b, a * d + b]
    np.testing.assert_array_equal(y, np.array(expected, np.float32))

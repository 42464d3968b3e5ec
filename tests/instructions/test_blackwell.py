"""The arithmetic of compute capability 10.0 and up, held to NumPy and to the headers' own software for older cards."""

import ml_dtypes
import numpy as np
import pytest

import cudamagic

EDGES = [0, -0.0, 0.25, 0.75, 1.25, 2.5, -3.5, 5, 7, 28, 30, 1e-39, 2.0**-127, 6e-39, 3e38, np.inf, -np.inf, np.nan]
X = np.concatenate([EDGES, np.random.default_rng(0).normal(size=256 - len(EDGES)) * 4]).astype("f4")


def results(body, device="cpu:sm_100a", headers="", columns=1, dtype="f4"):
    """`body` has the thread's operands `a`, `b` and `c`, and fills its row `y`."""
    source = f"""{headers}
    __global__ void k(const float* x, {"float" if dtype == "f4" else "int"}* rows) {{
        int i = threadIdx.x;
        float a = x[i], b = x[(i + 1) % 256], c = x[(i + 2) % 256];
        auto* y = rows + i * {columns};
        {body}
    }}"""
    rows = np.zeros((X.size, columns), dtype)
    cudamagic.run(source, {"x": X, "rows": rows}, grid=1, block=X.size, device=device).raise_for_errors()
    return rows.T


A, B, C = (np.roll(X, -shift) for shift in range(3))


@np.errstate(all="ignore")
def test_pairs_of_floats():
    body = """float2 p{a, b}, q{b, c}, *out = (float2*)y;
    out[0] = __fadd2_rn(p, q), out[1] = __fmul2_rn(p, q), out[2] = __ffma2_rz(p, q, float2{c, a});
    y[6] = __fmaf_rz(a, b, c), y[7] = __fmaf_rz(b, c, a);"""
    got = results(body, "cpu:b200", columns=8)
    np.testing.assert_array_equal(got[:6], [A + B, B + C, A * B, B * C, *got[6:]])


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
@np.errstate(all="ignore")
def test_halves_that_accumulate_into_a_float(name, dtype):
    body = f"""short p, q;
    asm("cvt.rn.{name}.f32 %0, %2; cvt.rn.{name}.f32 %1, %3;" : "=h"(p), "=h"(q) : "f"(a), "f"(b));
    asm("sub.f32.{name} %0, %1, %2;" : "=f"(y[0]) : "h"(p), "f"(c));
    asm("fma.rn.f32.{name} %0, %1, %2, %3;" : "=f"(y[1]) : "h"(p), "h"(q), "f"(c));"""
    p, q = (each.astype(dtype).astype("f8") for each in (A, B))
    np.testing.assert_array_equal(results(body, columns=2), np.float32([p - C, p * q + C]))


def test_extremes_of_three_floats_and_of_a_warp():
    forms = {"min": np.fmin, "max": np.fmax, "min.NaN": np.minimum, "max.NaN": np.maximum}
    body = "".join(
        f"""asm("{form}.f32 %0, %1, %2, %3;" : "=f"(*y++) : "f"(a), "f"(b), "f"(c));
        asm volatile("redux.sync.{form}.f32 %0, %1, -1;" : "=f"(*y++) : "f"(a));
        asm volatile("redux.sync.{form[:3]}.abs{form[3:]}.f32 %0, %1, -1;" : "=f"(*y++) : "f"(a));"""
        for form in forms
    )
    warps = X.reshape(-1, 32)
    want = [
        row
        for extreme in forms.values()
        for row in (extreme.reduce([A, B, C]), *(extreme.reduce(each, 1).repeat(32) for each in (warps, abs(warps))))
    ]
    np.testing.assert_array_equal(results(body, columns=12), want)


def test_fp4_fp6_and_their_scales_convert_as_the_headers_software_does():
    """Only for an `a` or `f` target do the headers use the instructions."""
    body = "float2 pair{a, b};"
    for size, kind in ((4, "E2M1"), (6, "E2M3"), (6, "E3M2")):
        body += f"""*y++ = __nv_cvt_float2_to_fp{size}x2(pair, __NV_{kind}, cudaRoundNearest);
        *y++ = __nv_cvt_fp{size}x2_to_halfraw2(i * 259, __NV_{kind}).x;
        *y++ = __nv_cvt_fp{size}x2_to_halfraw2(i * 259, __NV_{kind}).y;"""
    for how in (f"{limit}, cudaRound{way}" for limit in ("__NV_NOSAT", "__NV_SATFINITE") for way in ("Zero", "PosInf")):
        body += f"""*y++ = __nv_cvt_float2_to_e8m0x2(pair, {how});
        *y++ = __nv_cvt_bfloat162raw_to_e8m0x2(__float22bfloat162_rn(pair), {how});"""
    body += "*y++ = __nv_cvt_e8m0x2_to_bf162raw(i).x, *y++ = __nv_cvt_e8m0x2_to_bf162raw(i << 8).y;"
    ours, software = (results(body, each, "#include <cuda_fp4.h>", 19, "i4") for each in ("cpu:sm_100a", "cpu:h100"))
    np.testing.assert_array_equal(ours, software)
    assert ours[0, 5] == 0xE4  # 2.5 and -3.5 become 2 and -4

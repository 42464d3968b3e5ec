"""A copy needs a vector's alignment only where a GPU would make it in one piece."""

import numpy as np
import pytest
from cpu.launching import compiled, launch, only_fault

import cudamagic

PAIRS = """struct Pair { int a, b; };
struct __align__(8) Aligned { Pair pair; };
extern __shared__ char pool[];
__device__ void put(Pair* to, Pair value) { *to = value; }
__global__ void aligned(int* x) { put(&((Aligned*)x)->pair, {x[4], x[5]}); put((Pair*)pool, {x[6], x[7]}); }
"""


def test_a_copy_that_is_wide_in_another_kernel():
    x = np.arange(8, dtype="i4")
    assert not launch(PAIRS + "__global__ void k(int* x) { put((Pair*)(x + 1), {x[4], x[5]}); }", x).diagnostics
    assert x[1:3].tolist() == [4, 5]


def test_a_wide_copy_of_a_local_array():
    source = """__global__ void k(float* x) { float odd[3], held[12]; odd[int(x[0])] = 0;
        for (int i = 0; i < 12; i += 4) *(float4*)(held + i) = *(float4*)(x + i);
        *(float4*)(x + 12) = *(float4*)(held + int(x[START] + odd[0])); }"""
    x = np.arange(16, dtype="f4")
    assert not launch(source.replace("START", "4"), x).diagnostics
    assert x[12:].tolist() == [4, 5, 6, 7]
    assert only_fault(launch(source.replace("START", "1"), x)).code == "misaligned-access"


def test_a_wide_copy_in_a_function_that_is_called_through_a_pointer():
    source = """__device__ void put(float* to) {
        *(float4*)to = make_float4(1, 2, 3, 4); }
    template <class F> __device__ void apply(F f, float* x) { f(x + 1); }
    __global__ void k(float* x) { apply(put, x); }"""
    assert only_fault(launch(source, np.zeros(8, "f4"))).code == "misaligned-access"


def test_a_wide_copy_in_a_function_of_two_types():
    built = compiled("""template <class T> __device__ void move(T* to, const T* from) { *to = *from; }
    __global__ void narrow(float* x) { move(x + 1, x + 8); }
    __global__ void wide(float* x) { move((float4*)(x + 1), (float4*)(x + 8)); }""")
    assert not launch(built, np.zeros(12, "f4"), kernel="narrow").diagnostics
    assert only_fault(launch(built, np.zeros(12, "f4"), kernel="wide")).code == "misaligned-access"


HELPERS = """#include <cuda_fp16.h>
#define AS(Type, value) (*reinterpret_cast<Type*>(&(value)))
#define COPY_OUT(count) _Pragma("unroll") for (int i = 0; i < count; i++) y[i] = r[i];
struct __align__(16) Quad { float a, b, c, d; };
struct Tile { float scale, r[4]; };
__device__ void move(float* to, const float* from) { *(float4*)to = *(const float4*)from; }
__device__ __noinline__ void move_apart(float* to, const float* from) { *(float4*)to = *(const float4*)from; }
__global__ void k(float* x, float* y, int one) {
    char odd[3] = {};
    odd[one] = 1;
    y[7] = odd[one + 1];
"""
# Each leaves 0, 1, 2 and 3 in y.
ALIGNED_ON_A_GPU = {
    "float4": "float r[4]; AS(float4, r) = AS(float4, *x); COPY_OUT(4)",
    "at an odd index": "float s[5], *r = s + 1; AS(float4, *r) = AS(float4, *x); COPY_OUT(4)",
    "a constant odd index": "float r[6]; AS(float4, r[1]) = AS(float4, *x); AS(float4, *y) = AS(float4, r[1]);",
    "uint2": "float s[5], *r = s + 1; AS(uint2, *r) = AS(uint2, *x); AS(uint2, r[2]) = AS(uint2, x[2]); COPY_OUT(4)",
    "double": "float r[4] = {0, 0, 0, 3}; AS(double, r[1]) = AS(double, x[2]); r[2] = r[1]; r[1] = 1; COPY_OUT(4)",
    "half2": "half s[5], *r = s + 1; AS(half2, *r) = half2(*x, x[1]); AS(half2, r[2]) = half2(x[2], x[3]); COPY_OUT(4)",
    "bytes": "char r[4]; AS(int, r) = 0x03020100 * one; COPY_OUT(4)",
    "a struct": "float r[4]; AS(Quad, r) = AS(Quad, *x); COPY_OUT(4)",
    "a member": "Tile tile; auto& r = tile.r; AS(int4, r) = AS(int4, *x); COPY_OUT(4)",
    "rows": "float rows[2][5], *r = rows[1]; move(r, x); move(y, r);",
    "in memory, moved by the optimiser": "float r[8]; AS(float4, r[4 * one]) = AS(float4, *x); move(y, r + 4 * one);",
    "in memory, passed on": "__align__(16) float r[8]; move_apart(r + 4 * one, x); move_apart(y, r + 4 * one);",
}
MISALIGNED_ON_A_GPU = {
    "a computed index": "float r[8] = {}; AS(float4, r[one]) = AS(float4, *x); *y = r[2 * one];",
    "a constant index": "float r[8]; AS(float4, r[1]) = AS(float4, *x); *y = r[one];",
    "a load": "float r[8] = {1, 2, 3}; AS(float4, *y) = AS(float4, r[one]);",
    "made in place": "float r[8] = {}; AS(float4, r[one]) = make_float4(*x, x[2], 3, 4); *y = r[2 * one];",
    "half2": "half r[8] = {}; AS(half2, r[one]) = half2(*x, x[2]); *y = r[2 * one];",
    "passed on": "float r[8] = {}; move_apart(r + one, x); *y = r[2];",
    "global, from registers": "float r[4] = {*x, 1, 2, 3}; AS(float4, y[one]) = AS(float4, r);",
    "global, made in place": "AS(float2, y[one]) = make_float2(*x, x[2]);",
    "shared, to registers": "__shared__ float s[8]; float r[4]; s[one] = 1; move(r, s + one); COPY_OUT(4)",
}


def run_statements(body, device):
    x, y = np.arange(8, dtype="f4"), np.zeros(8, "f4")
    source = HELPERS + body.replace("; ", ";\n") + "}"
    return cudamagic.run(source, {"x": x, "y": y, "one": 1}, grid=1, block=1, device=device), y


@pytest.mark.parametrize("case", ALIGNED_ON_A_GPU)
def test_a_local_array_needs_only_the_alignment_that_a_gpu_asks(case, device):
    report, y = run_statements(ALIGNED_ON_A_GPU[case], device)
    assert report.ok, report.diagnostics
    assert y[:4].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("model", ["cpu:h100", "cpu:b200"])
@pytest.mark.parametrize("case", MISALIGNED_ON_A_GPU)
def test_a_misaligned_vector_in_memory_is_caught(case, model):
    report, _ = run_statements(MISALIGNED_ON_A_GPU[case], model)
    assert [each.code for each in report.diagnostics if each.severity == "error"] == ["misaligned-access"]


def test_a_local_array_that_the_optimiser_leaves_misaligned():
    report, _ = run_statements("float r[9]; AS(float4, r[one - 1]) = AS(float4, *x); *y = r[one];", "cpu:h100")
    (error,) = (each for each in report.diagnostics if each.severity == "error")
    assert "r itself does not start at a multiple of 16" in error.message
    assert "__align__(16)" in error.help

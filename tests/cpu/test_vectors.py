"""A copy needs a vector's alignment only where a GPU would make it in one piece."""

import numpy as np
from cpu.launching import compiled, launch, only_fault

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

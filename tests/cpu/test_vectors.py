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
    source = """__device__ void move(float* to, const float* from) { *(float4*)to = *(const float4*)from; }
    __global__ void k(float* x) { float held[5]; move(held + 1, x); move(x + 4, held + 1); }"""
    x = np.arange(8, dtype="f4")
    faults = launch(source, x).diagnostics
    assert (faults, x.tolist()) == ((), [0, 1, 2, 3] * 2)


def test_a_wide_copy_in_a_function_of_two_types():
    built = compiled("""template <class T> __device__ void move(T* to, const T* from) { *to = *from; }
    __global__ void narrow(float* x) { move(x + 1, x + 8); }
    __global__ void wide(float* x) { move((float4*)(x + 1), (float4*)(x + 8)); }""")
    assert not launch(built, np.zeros(12, "f4"), kernel="narrow").diagnostics
    assert only_fault(launch(built, np.zeros(12, "f4"), kernel="wide")).code == "misaligned-access"

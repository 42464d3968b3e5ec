"""CUDA's headers do a narrow atomic on the word around it. The element must be in bounds, and the word need not."""

import numpy as np
import pytest

import cudamagic

TYPES = {"unsigned char": "u1", "unsigned short": "u2"}


def run(device, element, body, x, threads):
    source = f"""#include <cuda/atomic>
    using T = {element};
    using Atomic = cuda::atomic_ref<T, cuda::thread_scope_device>;
    __global__ void k(T* x) {{ int t = threadIdx.x; {body} }}
    k<<<1, threads>>>(x);"""
    report = cudamagic.run(source, {"x": x, "threads": threads}, device=device)
    return [each for each in report.diagnostics if each.severity == "error"]


@pytest.mark.parametrize("element", TYPES)
def test_the_first_and_last_elements_may_share_their_words(device, element):
    body = """Atomic(x[t]).store(1); Atomic(x[t]).fetch_add(2); T seen = Atomic(x[t]).load();
    Atomic(x[t]).compare_exchange_strong(seen, seen + 1);"""
    for start in (0, 1):
        whole = np.zeros(8, TYPES[element])
        assert not run(device, element, body, whole[start : start + 5], 5)
        assert whole.tolist() == [0] * start + [4] * 5 + [0] * (3 - start)


@pytest.mark.parametrize("element", TYPES)
def test_the_last_element_of_a_shared_array_may_too(device, element):
    body = """__shared__ T s[5];
    s[t] = 1; __syncthreads(); Atomic(s[4]).fetch_add(1); __syncthreads(); x[t] = s[t];"""
    x = np.zeros(5, TYPES[element])
    assert not run(device, element, body, x, 5)
    assert x.tolist() == [1, 1, 1, 1, 6]


@pytest.mark.parametrize("element", TYPES)
def test_the_element_after_the_last_is_named_although_it_is_in_the_same_word(device, element):
    (error,) = run(device, element, "Atomic(x[t]).fetch_add(1);", np.zeros(5, TYPES[element]), 6)
    assert error.code == "out-of-bounds" and "writes x[5]" in error.message


@pytest.mark.parametrize(
    "word",
    [
        "atomicAdd((unsigned*)x + 1, 1);",
        "atomicCAS((unsigned*)((size_t)(x + 4 + t) & ~3), 0, 1);",
        "cuda::atomic_ref<unsigned, cuda::thread_scope_device>(((unsigned*)x)[1]).fetch_add(1);",
    ],
)
def test_the_users_own_word_must_fit(device, word):
    (error,) = run(device, "unsigned char", f"Atomic(x[4]).fetch_add(1); {word}", np.zeros(5, "u1"), 1)
    assert error.code == "out-of-bounds"


def test_the_map_and_the_profile_take_a_word_that_overhangs():
    source = """#include <cuda/atomic>
    __global__ void k(unsigned char* x) { cuda::atomic_ref<unsigned char>(x[threadIdx.x]).fetch_add(1); }
    k<<<1, 5>>>(x);"""
    x = np.zeros(8, "u1")[1:6]
    assert cudamagic.run(source, {"x": x}, device="cpu", map=True, profile=True).ok
    assert (x == 1).all()

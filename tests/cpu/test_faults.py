"""What the reports say, and that wild code is contained."""

from dataclasses import replace

import numpy as np
import pytest
from cpu.launching import compiled, launch, only_fault

from cudamagic.backends.cpu import preparation
from cudamagic.backends.cpu.codegen.depots import text_with_notes
from cudamagic.ptx import parse


def test_an_overrun_names_the_element_the_thread_and_the_others():
    source = """__global__ void restock(int* stock) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        stock[i] += 5;
    }"""
    fault = only_fault(launch(source, np.zeros(300, np.int32), grid=3, block=128))
    assert fault.message == (
        "line 3 writes stock[300], but stock (here x) has 300 elements: "
        "thread (44, 0, 0) of block (2, 0, 0), and 83 more threads"
    )
    assert "if (i < n)" in fault.help and fault.line == 3


def test_an_overrun_that_lands_in_another_array_is_caught():
    both = np.zeros(16, np.int32)
    fault = only_fault(launch("__global__ void k(int* a, int* b) { a[10] = 1; b[0] = 2; }", both[:8], both[8:]))
    assert "a[10]" in fault.message and not both.any()


def test_overlapping_arrays_race_with_each_other():
    x = np.arange(65, dtype=np.int32)
    source = "__global__ void k(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x] * 2; }"
    assert only_fault(launch(source, x[:64], x[1:], block=64)).code == "race"
    assert not launch(source, x[:64], x[:64], block=64).diagnostics


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("__shared__ int tile[4][5]; tile[*x][1] = 1;", "writes tile[4][1], but tile has 4 x 5 elements"),
        ("short near[4], far[4]; far[0] = 1; near[*x] = far[*x / 4];", "writes near[4], but near has 4 elements"),
        ("int a[4] = {}, b[2] = {1, 2}; *x = a[*x] + b[1];", "reads a[4], but a has 4 elements"),
        ("int a[4] = {}, b[2] = {1, 2}; *x = a[3] + b[2];", "reads b[2], but b has 2 elements"),
        ("int a[4] = {}, b[2] = {1, 2}; a[-1] = b[0];", "writes a[-1], but indices start at 0"),
        ("int a[2][3] = {}; a[50000000][0] = 1; *x = a[0][0];", "writes a[50000000][0], but a has 2 x 3"),
        ("int a = 1, *p = &a; double b[2] = {}; *x = p[*x / 4] + b[*x & 1];", "reads a[1], but a has 1 element"),
        ("*x = __shfl_sync(1, *x, 0, *x - 1);", "__shfl_sync on line 1 is given a width of 3"),
        ("assert(*x < 4);", "assert(*x < 4) failed on line 1"),
        ("*x = 7 % (*x - 4);", "divides an integer by zero"),
        ("((void (*)())(long)*x)();", "calls address 0x4"),
        ("free(x);", "did not come from malloc"),
    ],
)
def test_a_fault_is_told_in_the_kernels_own_names(body, words):
    assert words in only_fault(launch(f"__global__ void k(int* x) {{ {body} }}", np.array([4], np.int32))).message


def test_an_array_of_an_inlined_function_ends_before_its_padding():
    source = """__device__ __forceinline__ int pick(int i) { int a[3] = {}; double b[2] = {}; return a[i] + b[i & 1]; }
    __global__ void k(int* x) { *x = pick(*x); }"""
    assert not launch(source, np.array([2], np.int32)).diagnostics
    assert "reads a[3], but a has 3 elements" in only_fault(launch(source, np.array([3], np.int32))).message


def test_notes_stand_in_for_debugging_entries():
    source = "__global__ void k(int* x) { short a[3][1] = {}; double b[2] = {}; *x = a[*x][0] + b[*x & 1]; }"
    built = compiled(source)
    module = parse(built.debug_ptx)
    kernel = module.functions[built.kernels[0].symbol]
    text = f'{module.text[: kernel.start]}{text_with_notes(module, kernel)}\n.file 1 "{module.files[1]}"\n'
    fault = only_fault(launch(replace(built, debug_ptx=text), np.array([3], np.int32)))
    assert "reads a[3][0], but a has 3 x 1 elements" in fault.message


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ("p[3][1]", "a pointer to own of thread (3, 0, 0), but a thread can reach only its own"),
        ("p[t][t / 3 * 2]", "reads own[2], but own has 2 elements: thread (3, 0, 0)"),
        ("p[t][-t / 3]", "reads own[-1], but indices start at 0"),
    ],
)
def test_another_threads_local_array_is_told_from_an_overrun(index, words):
    source = f"""__global__ void k(int* x) {{
        __shared__ int* p[4];
        int t = threadIdx.x, own[2] = {{t, t}};
        p[t] = own;
        __syncthreads();
        x[t] = {index};
    }}"""
    assert words in only_fault(launch(source, np.zeros(4, np.int32), block=4)).message


def test_a_shuffle_of_halves_has_its_width_checked_and_cubs_do_not():
    source = """#include <cuda_fp16.h>
    #include <cub/warp/warp_reduce.cuh>
    __global__ void k(int* x, long width) {
        __shared__ cub::WarpReduce<int, 8>::TempStorage room[4];
        int t = threadIdx.x, sum = cub::WarpReduce<int, 8>(room[t / 8]).Sum(t, 5);
        x[t] = sum + (int)__shfl_down_sync(~0u, __half(t), 1, width);
    }"""
    assert not launch(source, np.zeros(32, np.int32), 16, block=32).diagnostics
    assert "a width of 12" in only_fault(launch(source, np.zeros(32, np.int32), 12, block=32)).message


def test_a_constant_index_past_a_parameter_is_caught():
    source = "struct S { long v[1]; }; __global__ void k(long* x, S s) { *x = s.v[400000000]; }"
    assert only_fault(launch(source, np.zeros(1, np.int64), 0)).code == "out-of-bounds"


def test_a_missing_second_barrier_is_told_from_a_missing_first():
    source = """__global__ void k(int* x) {{
        __shared__ int s[64];
        for (int round = 0; round < 2; round++) {{
            s[threadIdx.x] = round + 1; {}
            x[threadIdx.x] += s[63 - threadIdx.x]; {}
        }}
    }}"""
    first, second = (
        only_fault(launch(source.format(*barriers), np.zeros(64, np.int32), block=64))
        for barriers in (("", "__syncthreads();"), ("__syncthreads();", ""))
    )
    assert "between line 4 and line 5" in first.help
    assert "after line 5" in second.help
    assert {first.line, first.related[0].line} == {4, 5}


def test_without_the_sanitizer_only_bounds_are_checked():
    source = "__global__ void k(int* x, long i) { __shared__ int s; x[i] += s / *x + INT_MIN / (*x - 1); }"
    assert not launch(source, np.zeros(1, np.int32), 0, block=64, sanitize=False).diagnostics
    assert only_fault(launch(source, np.zeros(1, np.int32), 1, sanitize=False)).code == "out-of-bounds"


WILD = """
__device__ __noinline__ int deep(int* p, long i, int n) { int own[2] = {n}; return n ? deep(own, i, n - 1) : p[i]++; }
__global__ void k(int* x, long way, long i) {
    __shared__ int s[4];
    int local[4] = {};
    int* volatile any[] = {x, s, local};
    switch (way) {
        case 0: x[i]++; break;
        case 1: s[0] = 0; s[i]++; break;
        case 2: local[i]++; break;
        case 3: case 4: case 5: any[way - 3][i] = 1; break;
        case 6: *(int*)i = 1; break;
        case 7: atomicAdd(x + i, 1); break;
        case 8: deep(x, i, 3); break;
        case 9: printf((char*)i, i); printf("%s", (char*)i); break;
        case 10: free((void*)i); *(char*)malloc(i) = 1; break;
        case 11: ((int (*)(int*, long, int))i)(x, 0, 0); break;
        case 12: deep(x, 0, i); break;
    }
}"""


@pytest.mark.parametrize("sanitize", [False, True])
def test_no_index_or_pointer_reaches_outside(sanitize):
    built, random = compiled(WILD), np.random.default_rng(0)
    memory = np.zeros(3000, np.int32)
    powers = [sign * 2**bits + step for bits in range(2, 63, 3) for sign in (1, -1) for step in (0, 1)]
    numbered = [number << 48 | 1 << 40 | low for number in (1, 2, 256, 257, 4094, 4095, 4096) for low in (0, 1 << 41)]
    values = [*powers, *numbered, memory.ctypes.data, *map(int, random.integers(-(2**63), 2**63 - 1, 10))]
    for way in range(13):
        executions = [launch(built, memory[1500:1504], way, value % 2**64, sanitize=sanitize) for value in values]
        assert way == 9 or any(execution.diagnostics for execution in executions)
    assert not memory[:1500].any() and not memory[1504:].any()


@pytest.mark.parametrize(
    "update",
    [
        "x[t % 2] += t + 1;",
        "x[t % 2] = x[t % 2] + 1;",
        "int old = *x;\n*x = old + 1;",
        "if (t + 1 > *x)\n*x = t + 1;",
        "if (t == 0) ++*x;",
        "*(volatile int*)x += 1;",
    ],
)
def test_a_lost_update_is_told_to_use_an_atomic(update):
    source = f"__global__ void k(int* x) {{ int t = threadIdx.x; {update} }}"
    fault = only_fault(launch(source, np.zeros(2, np.int32), grid=2, block=64))
    assert fault.code == "race" and "updates get lost: use atomicAdd(&x[" in fault.help


def test_an_array_too_large_to_watch_is_named(monkeypatch):
    monkeypatch.setattr(preparation, "MOST_SHADOW_BYTES", 1000)
    source = "__global__ void k(int* small, int* large) { small[0] += threadIdx.x; large[0] += threadIdx.x; }"
    race, note = launch(source, np.zeros(4, np.int32), np.zeros(100, np.int32), block=4).diagnostics
    assert "small[0]" in race.message and (note.code, note.severity) == ("races-not-checked", "note")

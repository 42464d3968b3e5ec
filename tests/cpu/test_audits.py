"""What the audits say, on both engines, and that they cost a plain kernel no replay. `textbook/` has more mistakes."""

import numpy as np
import pytest
from compilers import HAS_NVCC, NO_NVCC
from cpu.launching import launch

import cudamagic
from cudamagic.backends.cpu.machine import Machine

KERNEL = """#include <cuda_fp16.h>
__global__ void k(float* x) {
    int t = threadIdx.x;
    %s
    %s
}
k<<<2, 32>>>(x);"""
MISTAKES = {
    "a sum that is stored after a long loop": (
        "float sums[2];",
        "for (int i = 0; i < 20000; i++) sums[i % 2] += 1; x[t] = sums[0];",
        ("unset-value", 4, "an element of sums, declared on line 4", "line 5 stores"),
    ),
    "a variable that the compiler folds away": (
        "float v;",
        "v += 1; x[t] = v;",
        ("unset-value", 4, "v, declared on line 4", "line 5 reads"),
    ),
    "memory from malloc": (
        "int* p = (int*)malloc(16);",
        "x[32 * blockIdx.x + t] = p[1]; free(p);",
        ("unset-memory", 5, "element 1 of an allocation from malloc"),
    ),
    "a half that overflows, and is divided by": (
        "__half energy = 60000.0f; energy += __half(x[t] + 10000);",
        "x[32 * blockIdx.x + t + 64] = rsqrtf(energy);",
        ("not-finite", 4, "60000 + 10000 gives infinity", "sets energy", "line 5 stores in x", "accumulate in float"),
    ),
    "a zero in a variable, on the line of a loop": (
        "float zero = 0;",
        "for (int i = 0; i < 2; i++) x[64 * blockIdx.x + 2 * t + i] = 1 / zero;",
        ("not-finite", 5, "1 / 0 gives infinity on line 5, in thread"),
    ),
    "the remainder of a negative index": (
        "int n = 32;",
        "x[64 + 32 * blockIdx.x + t] = x[(t - 1) % n];",
        ("out-of-bounds", 5, "(i - 1 + n) % n"),
    ),
    "a fence of one block": (
        "if (t) return; x[1 + blockIdx.x] = 1; __threadfence_block();",
        "if (atomicAdd(x, 1) == 1) x[3] = x[1] + x[2];",
        ("race", 4, "only within its own block", "use __threadfence()"),
    ),
    "the middle index of three": (
        "int cube[2][3][4] = {};",
        "cube[blockIdx.x][t % 4 * !blockIdx.x][t % 4] = 1;",
        ("index-past-row", 5, "cube[...][3][...]", "cube[2][3][4]"),
    ),
}


def loud(report):
    return [each for each in report.diagnostics if each.severity != "note" and each.code != "compiler-warning"]


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(device, name):
    first, second, (code, line, *words) = MISTAKES[name]
    (found,) = loud(cudamagic.run(KERNEL % (first, second), {"x": np.zeros(128, "f4")}, device=device))
    assert (found.code, found.line) == (code, line)
    assert [each for each in words if each not in str(found)] == [], found


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("float f(float v) { if (v < 40) return v; }", "f, defined on line 1, ends without returning a value"),
        ("float f(float v) { if (v < 40) return 2 * v; }", "f, defined on line 1, ends without"),
        ("bool f(float v) { if (v < 40) return true; }", "f, defined on line 1, ends without"),
        ("float f(float v) { v += 1; }", "f, defined on line 1, ends without"),
        ("float f(float v) { float r; if (v < 40) r = v; return r; }", "r, declared on line 1"),
        ("float f(float v) { float r; return r; }", "r, declared on line 1"),
        ("__forceinline__ float f(int v) { float a[2]; a[0] = v; return a[v & 1]; }", "an element of a, declared"),
        ("float f(float v) { if (v < 40) return v; if (v >= 40) return 0; }", None),
        ("float f(float v) { if (v < 64) return v; }", None),
    ],
)
def test_an_unset_result_is_blamed_on_its_cause(function, words):
    cell = f"""__device__ {function}
    __global__ void k(float* x) {{
        for (int i = 0; i < 3; i++) {{
            float v = f(32 * i + threadIdx.x);
            if (i < 2) x[32 * i + threadIdx.x] = v;
        }}
    }}
    k<<<1, 32>>>(x);"""
    report = cudamagic.run(cell, {"x": np.zeros(64, "f4")}, device="cpu")
    found = [each.message for each in report.diagnostics if each.code != "compiler-warning"]
    assert [words in each for each in found] == [True] * bool(words), found


@pytest.mark.parametrize(
    ("element", "draw", "advice"),
    [
        ("curandState", "x[0] = curand_uniform(s);", "curand_init"),
        ("curandStatePhilox4_32_10_t", "T own = *s; x[0] = curand_uniform(&own);", "curand_init"),
        ("struct { float at; curandState state; }", "x[0] = curand_uniform(&s[1].state);", "curand_init"),
        ("struct { float at; curandState state; }", "x[0] = s[1].at;", "cudaMemcpy"),
    ],
)
def test_unset_random_states_are_to_be_seeded_not_cleared(element, draw, advice):
    cell = f"""#include <curand_kernel.h>
    typedef {element} T;
    __global__ void k(T* s, float* x) {{ {draw} }}
    T* s;
    cudaMalloc(&s, 2 * sizeof(T));
    k<<<1, 1>>>(s, x);"""
    (found,) = loud(cudamagic.run(cell, {"x": np.zeros(1, "f4")}, device="cpu"))
    assert found.code == "unset-memory" and advice in found.help


def test_code_that_only_resembles_a_mistake_gets_no_finding(device):
    cell = """#include <cuda_fp16.h>
    struct Fields { unsigned low : 4, high : 28; };
    __device__ float left(float (*rows)[34], int y, int x) { return rows[y][x - 1]; }
    __global__ void k(float* x) {
        __shared__ float tile[3][34];
        int t = threadIdx.x;
        for (int i = t; i < 102; i += 32) tile[i / 34][i % 34] = i;
        __syncthreads();
        x[t] = left((float (*)[34])&tile[1][1], t % 2, t);
        Fields fields;
        fields.low = t;
        x[32 + t] = fields.low;
        x[64 + t] = t % 2 ? -1.0f / 0.0f : logf(0.0f);
        x[96 + t] = __float2half(-1e9f);
    }
    k<<<1, 32>>>(x);"""
    x = np.zeros(128, "f4")
    assert not loud(cudamagic.run(cell, {"x": x}, device=device))
    assert (x[0], x[33]) == (34, 1) and np.isneginf(x[64:]).all()


def test_a_loop_that_starts_in_an_inlined_function_keeps_the_variables_from_before_it(device):
    source = """__device__ __forceinline__ int step(int* own, int i) { if (own[i & 1] > 5) return 0; return own[1]; }
    __global__ void k(int* x, int n) {
        int own[2] = {x[0], n};
        int i = 0;
        do { x[1] += step(own, i); } while (++i < n);
    }
    k<<<1, 1>>>(x, 3);"""
    x = np.zeros(2, np.int32)
    report = cudamagic.run(source, {"x": x}, device=device)
    assert ([each.code for each in report.diagnostics if each.severity != "note"], x[1]) == ([], 9)


def test_a_constant_index_past_a_member_gets_the_compilers_warning(device):
    cell = "struct P { float v[3], w; };\n__global__ void k(P* p) { p->v[2] = 1;\np->v[3] = 1; }\nk<<<1, 1>>>((P*)x);"
    (found,) = (
        each for each in cudamagic.run(cell, {"x": np.zeros(4, "f4")}, device=device).diagnostics if each.line != 4
    )
    assert (found.code, found.line) == ("compiler-warning", 3)


def test_a_tail_may_be_left_to_a_copy(device):
    cell = """__global__ void k(const float* x, float* y, int n) {
        if (threadIdx.x < n / 4) ((float4*)y)[threadIdx.x] = ((const float4*)x)[threadIdx.x];
    }
    k<<<1, 32>>>(x, y, 11);
    cudaMemcpy(y + 8, x + 8, 3 * sizeof(float), cudaMemcpyDeviceToDevice);"""
    names = {"x": np.ones(11, "f4"), "y": np.zeros(11, "f4")}
    assert not loud(cudamagic.run(cell, names, device=device)) and names["y"].all()


def test_one_result_for_each_group_leaves_no_tail(device):
    cell = """__global__ void k(float* y, int n, int width) { if (threadIdx.x < n / width) y[threadIdx.x] = 1; }
    k<<<1, 32>>>(y, 100, 7);"""
    assert not loud(cudamagic.run(cell, {"y": np.zeros(100, "f4")}, device=device))


def test_a_nan_is_found_in_any_block_of_a_large_launch_and_the_results_are_kept():
    x = np.full(1 << 20, 4, "f4")
    x[777_777] = -2
    cell = "__global__ void k(float* x) { x += blockIdx.x * 256 + threadIdx.x; *x = sqrtf(*x); }\nk<<<4096, 256>>>(x);"
    (found,) = loud(cudamagic.run(cell, {"x": x}, device="cpu"))
    assert "sqrtf(-2) gives NaN" in found.message and "thread (49, 0, 0) of block (3038, 0, 0)" in found.message
    assert np.flatnonzero(x != 2).tolist() == [777_777]


@pytest.mark.gpu
def test_a_warning_comes_again_when_the_cell_is_run_again():
    cell = KERNEL % ("t += 32 * blockIdx.x;", "x[t] = sqrtf(x[t] - 1);")
    for _ in range(2):
        assert [each.code for each in loud(cudamagic.run(cell, {"x": np.zeros(64, "f4")}, device="gpu"))] == [
            "not-finite"
        ]


def test_an_unset_value_can_be_waived_where_it_is_declared():
    cell = KERNEL % ("int any;  // cudamagic: allow unset-value", "if (t) any = 1; x[32 * blockIdx.x + t] = any;")
    report = cudamagic.run(cell, {"x": np.zeros(64, "f4")}, device="cpu")
    assert report.ok and not loud(report)


def test_statements_that_only_time_their_kernels_need_not_fill_their_arrays(device):
    cell = "__global__ void k(float* x) { x[threadIdx.x] += 1; }\nfloat* x; cudaMalloc(&x, 128); k<<<1, 32>>>(x);"
    assert not loud(cudamagic.run(cell, {}, device=device))


@pytest.mark.skipif(not HAS_NVCC, reason=NO_NVCC)
def test_a_program_that_uses_unset_memory_of_the_host_is_warned(device):
    program = """#include <cstdlib>
    __global__ void add(int* sums) { sums[threadIdx.x] += 1; }
    int main(int, char** argv) {
        int *host = (int*)(*argv[1] == 'c' ? calloc(32, 4) : malloc(128)), *sums;
        if (*argv[1] == 'p') cudaMallocHost(&host, 128);
        for (int i = 0; i < 32 && *argv[1] == 's'; i++) host[i] = 0;
        *argv[1] == 'u' ? cudaMallocManaged(&sums, 128) : cudaMalloc(&sums, 128);
        if (*argv[1] != 'u') cudaMemcpy(sums, host, argv[2] ? 25 * sizeof(int) : 128, cudaMemcpyHostToDevice);
        if (*argv[1] != 'i') add<<<1, 32>>>(sums);
        cudaMemcpy(host, sums, (argv[2] ? atoi(argv[2]) : 32) * sizeof(int), cudaMemcpyDeviceToHost);
    }"""
    ways = "malloc", "pinned", "unified", "set 26", "set 25", "calloc", "set", "idle"
    reports = {how: cudamagic.run(program, device=device, args=how) for how in ways}
    found = {how: loud(report) for how, report in reports.items()}
    assert [len(each) for each in found.values()] == [1, 1, 1, 1, 0, 0, 0, 0], found
    assert [how for how, each in reports.items() if "unset-elements" in str(each)] == ["idle"]
    assert found["malloc"][0].code == "unset-memory" and "line 8 copies it from host" in found["malloc"][0].help


def test_a_tiled_kernel_with_a_halving_loop_is_not_replayed(monkeypatch):
    monkeypatch.setattr(Machine, "replay", lambda *_: pytest.fail("it was replayed"))
    source = """__global__ void k(float* x) {
        __shared__ float tile[2][32], sums[32];
        int t = threadIdx.x;
        float sum = 0;
        for (int row = 0; row < 2; row++) sums[t] = tile[row][t] = expf(x[t]);
        for (int s = blockDim.x / 2; s > 0; s /= 2) { __syncthreads(); if (t < s) sums[t] += sums[t + s]; }
        __syncthreads();
        for (int row = 0; row < 2; row++) for (int k = 0; k < 32; k++) sum += tile[row][k];
        x[t] = sum + sums[0];
    }"""
    x = np.zeros(32, "f4")
    assert not launch(source, x, block=32).diagnostics and (x > 64).all()

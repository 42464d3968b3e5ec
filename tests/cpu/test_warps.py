"""Code for whole warps gives what single threads give, or gives up and leaves the launch to them."""

import os
import struct
from dataclasses import replace

import numpy as np
import pytest
from cpu.launching import DEVICE, compiled, described
from differential.random_kernels import GRID, random_kernel

from cudamagic.backends.cpu import runner
from cudamagic.backends.cpu.codegen.program import routines_of
from cudamagic.backends.cpu.machine import Machine
from cudamagic.backends.cpu.warps import tier
from cudamagic.devices.models import model
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.model.textures import ChannelKind, Format, Sampling, Texels, Texture
from cudamagic.ptx import parse

SEEDS = range(*map(int, os.environ.get("CUDAMAGIC_TEST_SEEDS", "0 4").split()))


@pytest.fixture
def endings(monkeypatch):
    """Whether each run of warps so far went on to its end."""
    found, run = [], runner.Runner._run_warps

    def record(*arguments):
        found.append((execution := run(*arguments)) is not None)
        return execution

    monkeypatch.setattr(runner.Runner, "_run_warps", record)
    return found


@pytest.fixture
def launch(monkeypatch):
    """Runs a kernel on copies of the arguments. Returns its diagnostics and the arrays' bytes."""

    def run(built, arguments, *, seconds_to_compile, grid=1, block=(32,), shared=0, kernel=-1, budget=None, **options):
        monkeypatch.setattr(tier, "_SECONDS_TO_COMPILE", seconds_to_compile)
        tier.warp_tier.cache_clear()
        machine = Machine(built, DEVICE, **options)
        copies = {id(each): aligned(each) for each in arguments if isinstance(each, np.ndarray)}
        pointers = {key: machine.attach(each.ctypes.data, described(each)) for key, each in copies.items()}
        parameters = struct.pack(f"{len(arguments)}Q", *(pointers.get(id(each), each) for each in arguments))
        configuration = Configuration(built.kernels[kernel], Dim3(grid), Dim3(*block), shared)
        execution = machine.launch(configuration, parameters, budget=budget)
        return execution.diagnostics, execution.stopped, [each.tobytes() for each in copies.values()]

    return run


@pytest.fixture
def both_ways(launch, endings):
    """Asserts that warps and single threads agree. Returns the codes found, and whether the warps got to the end."""

    def run(built, *arguments, **options):
        endings.clear()
        single = launch(built, arguments, seconds_to_compile=1e9, **options)
        assert not endings
        assert launch(built, arguments, seconds_to_compile=0, **options) == single
        return [each.code for each in single[0] if each.severity == "error"], endings == [True]

    return run


def aligned(values):
    room = np.empty(values.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: values.nbytes].view(values.dtype)
    copy[:] = values.ravel()
    return copy


def numbers(count, dtype=np.int32):
    return np.random.default_rng(0).integers(-100, 1000, count).astype(dtype)


def run_random(both_ways, kernel, **options):
    shape = {"grid": GRID, "block": kernel.block, "shared": kernel.shared_bytes}
    return both_ways(compiled(kernel.source), *kernel.arguments().values(), cores=1, **shape, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_divergent_kernels_give_the_same_results(both_ways, seed):
    kernel = random_kernel(seed)
    codes, ended = run_random(both_ways, kernel, sanitize=seed % 4 > 0)
    assert not codes and (ended or not kernel.suits_warps)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_mistakes_get_the_same_reports(both_ways, seed):
    codes, ended = run_random(both_ways, random_kernel(1000 + seed, careless=True))
    assert not (codes and ended)


START = "__shared__ int s[128]; int t = threadIdx.x, g = blockIdx.x * 64 + t;"
MISTAKES = {
    "x[g + 1] = t;": "out-of-bounds",
    "int own[4] = {}; own[t / 15] = 1; x[g] = own[0];": "out-of-bounds",
    "((int2*)(x + 1))[t] = make_int2(1, 2);": "misaligned-access",
    "x[t] += 1;": "race",
    "x[g] = x[g / 2 * 2] + 1;": "race",
    "y[g] = x[(g + 1) % 128];": "race",
    "s[t] = t; x[g] = s[63 - t];": "race",
    "s[t] = t; __syncwarp(); x[g] = s[t % 32];": "race",
    "s[t] = t; if (t % 32 < 16) { __syncwarp(0xffff); x[g] = s[t + 16]; }": "race",
    "s[t] = t; __syncthreads(); x[g] = s[5]; if (t == 5) s[5] = 9;": "race",
    "if (g == 0) x[0] = 1; __syncthreads(); atomicAdd(x, 1);": "race",
    "volatile int* v = s; v[t] = t; x[g] = v[63 - t];": "race",
    "volatile int* v = s; v[t] = t; x[g] = s[t ^ 1];": "race",
    "s[t] = t; __syncthreads(); x[g] = s[t + 1];": "unwritten-shared",
    "atomicAdd(&s[t % 8], 1); __syncthreads(); x[g] = s[t % 8];": "unwritten-shared",
    "if (t < 32) { __syncthreads(); x[g] = 1; } else __syncthreads();": "divergent-barrier",
    "for (int i = 0; i < 2; i++) if (i || t < 40) __syncthreads();": "divergent-barrier",
    "if (t < 20) x[g] = __shfl_down_sync(~0u, t, 16);": "bad-warp-mask",
    "if (t < 20) { int v = __shfl_down_sync(0xfffff, t, 8); x[g] = t + v; }": "bad-warp-mask",
    "if (t < 20) x[g] = max(t, __shfl_down_sync(__activemask(), t, 8));": "bad-warp-mask",
    "if (t < 20) { int v = __shfl_sync(0xfffff, t, 25); x[g] = t; }": "bad-warp-mask",
    "if (t > 19) return; int v = __shfl_down_sync(~0u, t, 8); v = __shfl_down_sync(~0u, v, 8); if (t < 5) x[g] = v;": (
        "bad-warp-mask"
    ),
    "int v = 1; if (t < 20) v = __shfl_down_sync(0xfffff, t, 8); __syncthreads(); x[g] = v;": "bad-warp-mask",
    "int v = 1; if (t < 20) v = __shfl_down_sync(0xfffff, t, 8); if (t < 5) v = 0; x[g] = v;": "bad-warp-mask",
    "int n = 0; for (unsigned i = t; i != 64; i += 2) n++; x[g - 1] = n;": "out-of-bounds",
    "int n = 0; if (t) { while (x[0] != -7) n++; x[g] = n; } else x[0] = -7;": "race",
    "x[g] = __shfl_down_sync(~0u, t, 1, 24);": "bad-warp-mask",
    "x[g] = __shfl_xor_sync(~0u, 1.0 * t, 1, blockDim.x);": "bad-warp-mask",
    "x[g] = __shfl_sync(~0u, t, 0, t == 40 ? 0 : 8);": "bad-warp-mask",
    "x[g] = __shfl_up_sync(~0u, t, 1, -32);": "bad-warp-mask",
    "__shared__ int* p; int own[2] = {t, g}; if (t == 5) p = own; __syncthreads(); x[g] = p[t & 1];": "bad-pointer",
    "int own = t; x[g] = *(int*)__shfl_xor_sync(~0u, (long)&own, 1);": "bad-pointer",
    "x[g] = 100 / (t - 45);": "division-by-zero",
    "while (atomicAdd(x, 0) != 12345) {}": "deadlock",
}
CORRECT = [
    "y[g] = x[g] * 2;",
    "float own[9] = {}; *(float4*)(own + 1) = make_float4(t, 1, 2, 3); x[g] = own[1] + own[4];",
    "volatile int* v = s; s[t] = t; __syncthreads(); if (t < 32) { v[t] += v[t + 32]; v[t] += v[t + 1]; x[g] = s[t]; }",
    "if (x[g] > 5) s[0] = 7; if (t == 0) s[0] = 7; __syncthreads(); x[g] = s[0];",
    "s[t] = x[g]; __syncwarp(); x[g] = s[t ^ 31]; __syncwarp(); s[t] = 0;",
    "int old = *x, seen; do { seen = old; old = atomicCAS(x, seen, seen + t); } while (old != seen);",
    "int* p = t & 1 ? s : x + blockIdx.x * 64; p[t] = t; __syncthreads(); x[g] = p[t ^ 2 * (t & 1)];",
    "x[g] = __float_as_int(sinf(x[g] * 1e6f) + sinf(t) * sinf(g) + powf(t, 0.3f)) + (int)log(x[g] + 200.0);",
    "int c, i = 0; do { c = 5; i++; } while (i < t); x[g] = c + i;",
    "if (t >= 16) x[g] = (t - 16) / 16 + (t - 16) % 8;",
    "int v = x[g]; do v /= 2; while (__syncthreads_or(v > 9)); x[g] = v + 100 * __syncthreads_count(v > 4);",
    "if (t > 49) return; x[g] = __syncthreads_and(t < 50) + 2 * __syncthreads_and(t != 40);",
    "if (t < 50) { int v = t; for (int d = 16; d; d /= 2) v += __shfl_down_sync(__activemask(), v, d); x[g] = v; }",
    "if (t < 8) { int v = t; for (int d = 4; d; d /= 2) v += __shfl_down_sync(0xff, v, d); if (!t) x[g] = v; }",
    "if (t > 40) return; int v = __shfl_down_sync(~0u, t, 4); x[g] = t < 37 ? v : 1;",
    "s[t] = t; __syncwarp(~0u << t / 64 % (t + 1)); x[g] = s[t ^ 1];",
    "for (int w = 1; w <= warpSize; w *= 2) x[g] += __shfl_up_sync(~0u, t, 1, w) + __shfl_sync(~0u, 1L * t, 0, w);",
    'asm("shfl.sync.down.b32 %0, %1, 1, 0x0a17, -1;" : "=r"(x[g]) : "r"(t));',
    "int a[2] = {t, 1}, b[2] = {2, g}, *both[] = {a, b}; x[g] = both[t & 1][t / 2 & 1];",
    "if (t % 7) x[g] = __match_any_sync(__activemask(), x[g] % 5);",
    "int same, lanes = __match_all_sync(~0u, t / 40LL, &same); x[g] = lanes + 5 * same;",
    'if (x[g] == 5000) printf("never"); x[g] /= t + 1;',
]
LEFT_TO_THREADS = [
    "x[g] = s[t] * 0;",
    "__shared__ int* p[64]; int own[2] = {t, g}; p[t] = own; __syncthreads(); x[g] = p[t][t & 1] + (p[t] == own);",
    "while (atomicExch(x + 1, -7) == -7) {} atomicAdd(x + 2, 1); atomicExch(x + 1, 0);",
    "if (t == 0 && blockIdx.x == 0) while (atomicAdd(x, 0) != -5) {} if (g == 127) atomicExch(x, -5);",
]


@pytest.fixture(scope="module")
def small_kernels():
    bodies = [*MISTAKES, *CORRECT, *LEFT_TO_THREADS]
    built = compiled(
        "\n".join(f"__global__ void k{n}(int* x, int* y) {{ {START} {each} }}" for n, each in enumerate(bodies))
    )
    places = {kernel.name: index for index, kernel in enumerate(built.kernels)}
    return built, {body: places[f"k{n}"] for n, body in enumerate(bodies)}


@pytest.mark.parametrize("body", [*MISTAKES, *CORRECT, *LEFT_TO_THREADS])
def test_warps_give_up_on_every_kind_of_mistake_and_not_on_ordinary_code(both_ways, small_kernels, body):
    (built, places), x = small_kernels, numbers(128)
    found = both_ways(built, x, x, grid=2, block=(64,), kernel=places[body], cores=1)
    assert found == ([MISTAKES[body]] if body in MISTAKES else [], body in CORRECT)


def test_a_grid_stride_loop_may_add_up_lanes_past_the_end_of_its_block(both_ways):
    built = compiled("""#include <cooperative_groups.h>
    __global__ void k(int* x, int* total) {
        auto grid = cooperative_groups::this_grid();
        int sum = 0;
        for (int i = grid.thread_rank(); i < 500; i += grid.size()) sum += x[i];
        for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
        if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
    }""")
    assert both_ways(built, numbers(500), np.zeros(1, np.int32), grid=2, block=(50,)) == ([], True)


def test_stores_that_miss_elements_and_repeat_others_are_noticed(launch, endings):
    built = compiled("""__global__ void k(int* x) {
        for (int row = 0; row < 8; row++) x[row * 16 + threadIdx.x] = 1;
    }""")
    single, warps = (launch(built, [np.zeros(256, np.int32)], seconds_to_compile=each) for each in (1e9, 0))
    assert [each.code for each in warps[0]] == ["elements-never-written"]
    assert warps == single and endings == [True]


def test_a_product_from_an_earlier_round_is_not_fused_with_the_latest_factors(launch):
    built = compiled("""__global__ void k(float* x, float* y) {
        float before;
        for (int i = 0; i < 4; i++) {
            float product = x[i] * x[4];
            if (i) y[i] = before + x[5];
            before = product;
        }
    }""")
    arrays = np.array([1, 2, 3, 4, 10, 0.5], np.float32), np.zeros(4, np.float32)
    *_, (_, y) = launch(built, arrays, seconds_to_compile=1e9, block=(1,))
    assert np.frombuffer(y, np.float32).tolist() == [0, 10.5, 20.5, 30.5]


def test_a_tensor_core_product_has_the_same_bits(both_ways):
    source = r"""#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(const half* x, float* y) {
        __shared__ __align__(32) half tile[256];
        fragment<matrix_a, 16, 16, 16, half, row_major> a;
        fragment<matrix_b, 16, 16, 16, half, row_major> b;
        fragment<accumulator, 16, 16, 16, float> c;
        for (int i = threadIdx.x; i < 256; i += 32) tile[i] = x[256 + i];
        __syncthreads();
        fill_fragment(c, 0.5f);
        load_matrix_sync(a, x, 32);
        load_matrix_sync(b, tile, 16);
        mma_sync(c, a, b, c);
        store_matrix_sync(y, c, 16, mem_col_major);
        unsigned r[2], row = __cvta_generic_to_shared(tile + 8 * threadIdx.x);
        asm("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(r[0]), "=r"(r[1]) : "r"(row));
        y[256 + threadIdx.x] = r[0] - r[1];
    }"""
    halves = np.random.default_rng(0).standard_normal(512).astype(np.float16)
    assert both_ways(compiled(source, model("t4")), halves, np.zeros(288, np.float32)) == ([], True)


@pytest.mark.parametrize(("written", "expected"), [(256, ([], True)), (255, (["unwritten-shared"], False))])
def test_a_fragment_is_loaded_only_from_written_memory(both_ways, written, expected):
    built = compiled("""#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(float* y, long written) {
        __shared__ __align__(32) float tile[256];
        fragment<accumulator, 16, 16, 16, float> c;
        for (int i = threadIdx.x; i < written; i += 32) tile[i] = i;
        __syncthreads();
        load_matrix_sync(c, tile, 16, mem_row_major);
        store_matrix_sync(y, c, 16, mem_col_major);
    }""")
    assert both_ways(built, np.zeros(256, np.float32), written) == expected


def test_a_long_launch_starts_again_as_warps_with_its_memory_as_it_was(launch, endings, monkeypatch):
    monkeypatch.setattr(tier.WarpTier, "is_due_for", lambda self, blocks: False)
    monkeypatch.setattr(tier.WarpTier, "is_outgrown", lambda self, seconds, share: share > 0)
    built = compiled("""__global__ void k(unsigned* x) {
        unsigned *own = x + blockIdx.x * 32 + threadIdx.x, v = *own;
        for (int i = 0; i < 20000; i++) v += 3;
        *own = v;
    }""")
    x = np.arange(1 << 16, dtype=np.uint32) * (np.arange(1 << 16) > 5000)
    for sanitize in (False, True):
        found = launch(built, [x.astype(np.uint32)], seconds_to_compile=0, grid=1 << 11, sanitize=sanitize)
        assert found == ((), False, [(x + 60000).astype(np.uint32).tobytes()])
    assert endings == [True, True]


def test_a_launch_that_warps_give_up_on_is_right_whether_or_not_it_reads_what_it_writes(both_ways):
    built = compiled("""__global__ void k(const int* x, int* y) {
        int g = blockIdx.x * 32 + threadIdx.x;
        y[g] = x[g] + 1;
        if (g == 100) printf("late");
    }""")
    x = numbers(128)
    for y in (x, numbers(128)):
        assert both_ways(built, x, y, grid=4, sanitize=False, cores=1) == ([], False)


def test_warps_can_be_stopped(launch, endings):
    built = compiled("__global__ void k(unsigned* x) { for (unsigned v = 1; v; v += 2) x[threadIdx.x] = v; }")
    assert launch(built, [numbers(32)], seconds_to_compile=0, budget=0.05)[:2] == ((), True)
    assert endings == [True]


def test_fetches_from_a_texture(both_ways, monkeypatch):
    built = compiled("""__global__ void k(cudaTextureObject_t image, const float* at, float2* out) {
        int i = threadIdx.x;
        if (i % 5) out[i] = tex2D<float2>(image, at[i] / 100, at[i + 1] / 100);
        else out[i].y = tex2Dgather<float4>(image, i / 8.0f, 2, 1).z;
    }""")
    image, attach = numbers(128, np.float32), Machine.attach
    texture = Texture("", Texels(Format(ChannelKind.FLOAT, 32, 2), 8, 8), Sampling(filters=True))

    def attach_image_as_texture(machine, address, array):
        described = replace(array, texture=texture if array.nbytes == image.nbytes else None)
        return machine.argument_for(attach(machine, address, array), described)

    monkeypatch.setattr(Machine, "attach", attach_image_as_texture)
    others = numbers(49, np.float32), np.zeros(96, np.float32)
    assert both_ways(built, image, *others, block=(48,)) == ([], True)
    assert both_ways(built, 7, *others, block=(48,)) == (["bad-texture"], False)


COPYING = r"""
__device__ void copy(int* to, int* from, int bytes = 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from), "r"(bytes) : "memory");
}
__device__ int fragment(int* row) {
    int word;
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(word) : "r"((unsigned)__cvta_generic_to_shared(row)));
    return word;
}
#define COMMIT asm volatile("cp.async.commit_group;" ::: "memory")
#define WAIT(groups) asm volatile("cp.async.wait_group " #groups ";" ::: "memory")
#define KERNEL(name, ...) __global__ void name(int* x, int* y) { \
    __shared__ __align__(16) int s[512]; int t = threadIdx.x, g = blockIdx.x * 64 + t; \
    copy(s + 4 * t, x + 4 * t); __VA_ARGS__ }
"""
COPIES = {
    """COMMIT; for (int i = 0; i < 3; i++) {
        copy(s + (~i & 1) * 256 + 4 * t, x + 256 * i + 4 * t); COMMIT; WAIT(1); __syncthreads();
        y[g] += s[(i & 1) * 256 + 255 - t]; __syncthreads(); }""": [],
    "copy(s + 256 + 4 * t, x + 1000 + 4 * t, t < 6 ? 16 : 0); COMMIT; WAIT(0); y[g] = s[259 + 4 * t];": [],
    "COMMIT; __syncthreads(); WAIT(0); y[g] = s[255 - t];": ["race"],
    "WAIT(0); __syncthreads(); y[g] = s[t];": ["race"],
    "COMMIT; WAIT(1); __syncthreads(); y[g] = s[t * t % 256];": ["race"],
    "COMMIT; __syncthreads(); s[t] = -500; WAIT(0);": ["race"],
    "COMMIT; if (t > 40) return; WAIT(0); __syncthreads(); y[g] = s[255 - t];": ["race"],
    # These read less at once than was copied, through a pointer that only the run can trace to its array.
    "COMMIT; WAIT(0); __syncthreads(); y[g] = fragment(s + 252 - 4 * t);": [],
    "COMMIT; WAIT(1); __syncthreads(); y[g] = fragment(s + 252 - 4 * t);": ["race"],
    "COMMIT; WAIT(0); y[g] = fragment(s + 4 * (t % 32));": ["race"],
    "COMMIT; WAIT(0); __syncthreads(); y[g] = fragment(s + 256);": ["unwritten-shared"],
    """COMMIT; WAIT(0); __syncthreads(); y[g] = (t < 99 ? s : x)[255 - 4 * t];
        if (t >= 32) copy(s + 4 * t, x + 256 + 4 * t);""": ["race"],
}


def test_asynchronous_copies_must_be_waited_for(both_ways):
    built = compiled("\n".join([COPYING, *(f"KERNEL(k{n}, {each})" for n, each in enumerate(COPIES))]), model("a100"))
    for number, codes in enumerate(COPIES.values()):
        kernel = [each.name for each in built.kernels].index(f"k{number}")
        found = both_ways(built, numbers(1024), numbers(128), grid=2, block=(64,), kernel=kernel, cores=1)
        assert found == (codes, not codes), number


def test_library_code_that_constants_rule_out_is_not_translated():
    built = compiled(
        """#include <cuda_pipeline_primitives.h>
        __global__ void k(int* x) { __shared__ int s; __pipeline_memcpy_async(&s, x, 4); }""",
        model("a100"),
    )
    module = parse(built.debug_ptx)
    (routine,) = routines_of(module, module.functions[built.kernels[0].symbol]).routines
    assert [each.operands[2].value for each in routine.instructions if each.opcode == "cp"] == [4]

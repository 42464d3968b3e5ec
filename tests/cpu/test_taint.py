"""An unset or racing read is reported when its value matters, and only then."""

import numpy as np
import pytest
from cpu.launching import launch, only_fault

import cudamagic
from cudamagic.backends.cpu.codegen import program

KERNEL = """struct Pair { int a, b; };
__device__ __noinline__ int twice(int v) { return 2 * v; }
__device__ __noinline__ int first(Pair p) { return p.a; }
__global__ void k(int* x) {
    __shared__ int s[64], other[64];
    int t = threadIdx.x;
    %s
    %s
}"""
READ_LINE, USE_LINE = 7, 8

# Each leaves `v` at 1 in threads 0 to 15, and bad in thread 20.
READS = {
    "unset": ("unwritten-shared", "if (t < 16) s[t] = 1; __syncthreads(); int v = s[t];"),
    "after a racing write": (
        "race",
        "s[t] = 1; __syncthreads(); if (t == 0) s[20] = 2; int v = s[t];",
    ),
    "before a racing write": (
        "race",
        "s[t] = 1; __syncthreads(); int v = s[t]; if (t == 31) s[20] = 2;",
    ),
}
DROPPED = {
    "not stored": "if (t < 16) x[t] = v;",
    "overwritten": "if (t >= 16) v = 1; x[t] = v;",
    "parked in shared memory": "other[t] = v; __syncthreads(); x[t] = other[t % 16];",
    "in a local array": "int a[2] = {v, 1}; x[t] = a[t >= 16];",
    "shuffled": "v *= __shfl_up_sync(~0u, v, 1); if (t < 16) x[t] = v;",
    "passed to a function": "v = twice(v) / 2; if (t < 16) x[t] = v;",
    "beside a clean field": "x[t] = first(Pair{1, v});",
    "beside a clean element": "alignas(8) int a[2]; *(int2*)a = make_int2(1, v); x[t] = ((int2*)a)->x;",
    "masked": "x[t] = v * (t < 16) + (t >= 16);",
    "a divisor": "v = 1 / v; if (t < 16) x[t] = v;",
    "in the math library": "v = 1 + (int)logf(powf(v, 3)); if (t < 16) x[t] = v;",
}
USED = {
    "stored": ("x[t] = v + 1;", "stored"),
    "a branch": ("if (v > 5) x[t] = 1;", "branch"),
    "an address": ("x[t] = x[32 + (v & 1)];", "address"),
    "printed": ('if (t == 20) printf("%d", v);', "printed"),
    "an atomic's operand": ("atomicAdd(x, v);", "stored"),
    "through shared memory": ("other[t] = v; __syncthreads(); if (t == 0) *x = other[20];", "stored"),
    "through a shared atomic": (
        "other[t] = 0; __syncthreads(); atomicAdd(other, v); __syncthreads(); x[t] = *other;",
        "stored",
    ),
    "through a local array": ("int a[2] = {v, 1}; x[t] = a[t < 16];", "stored"),
    "through a shuffle": ("v = __shfl_down_sync(~0u, v, 20); if (t == 0) *x = v;", "stored"),
    "through a vote": ("v = __any_sync(~0u, v); if (t == 0) *x = v;", "stored"),
    "through a call": ("x[t] = twice(v);", "stored"),
    "through the math library": ("x[t] = powf(v, 3);", "stored"),
    "times a float's zero": ("x[t] = __int_as_float(v) * (float)x[32];", "stored"),
}


@pytest.mark.parametrize("use", DROPPED.values(), ids=DROPPED)
@pytest.mark.parametrize("read", READS)
def test_a_value_that_is_dropped_is_no_finding(read, use):
    x = np.zeros(64, np.int32)
    assert not launch(KERNEL % (READS[read][1], use), x, block=32).diagnostics
    assert (x[:16] == 1).all()


@pytest.mark.parametrize(("use", "word"), USED.values(), ids=USED)
@pytest.mark.parametrize("read", READS)
def test_a_value_that_matters_is_reported_with_its_read_and_its_use(read, use, word):
    code, statements = READS[read]
    fault = only_fault(launch(KERNEL % (statements, use), np.zeros(64, np.int32), block=32))
    assert (fault.code, fault.line) == (code, READ_LINE)
    assert [(at.line, word in at.label) for at in fault.related] == [(USE_LINE, True)]


@pytest.mark.parametrize("read", READS)
def test_optimised_code_judges_alike(monkeypatch, read):
    monkeypatch.setattr(program, "_SECONDS_TO_OPTIMISE", 0)
    program.program_for.cache_clear()
    code, statements = READS[read]
    x = np.zeros(64, np.int32)
    assert not launch(KERNEL % (statements, "if (t < 15) x[t] = v;"), x, block=32).diagnostics
    assert only_fault(launch(KERNEL % (statements, "x[t] = v;"), x, block=32)).code == code


def test_a_second_reader_counts_although_the_first_drops_the_value():
    read = "s[t] = 1; __syncthreads(); int v = s[20]; if (t == 31) s[20] = 2;"
    fault = only_fault(launch(KERNEL % (read, "if (t == 7) *x = v;"), np.zeros(64, np.int32), block=32))
    assert fault.code == "race" and "thread (7, 0, 0)" in fault.message


@pytest.mark.parametrize("barrier", ["__syncthreads", "__syncwarp"])
def test_a_read_that_a_barrier_orders_is_clean_beside_one_that_races(barrier):
    read = f"s[t] = 1; __syncthreads(); int v = s[20]; {barrier}(); int w = s[20]; if (t == 31) s[20] = 2;"
    assert not launch(KERNEL % (read, "x[t] = t < 99 ? v : w;"), np.zeros(64, np.int32), block=32).diagnostics


@pytest.mark.parametrize("offset", [-64, 64])
def test_races_between_blocks_are_judged_alike(offset):
    source = """__global__ void k(int* x, long keep) {
        int i = 64 + blockIdx.x * 64 + threadIdx.x, v = x[i + %d];
        x[i] += keep ? v : 1;
    }"""
    x = np.ones(64 * 2002, np.int32)
    assert not launch(source % offset, x, 0, grid=2000, block=64).diagnostics
    assert (x[64:-64] == 2).all()
    assert only_fault(launch(source % offset, x, 1, grid=2000, block=64)).code == "race"


@pytest.mark.parametrize("cores", [1, 2])
def test_a_launch_that_is_run_again_takes_effect_once(cores):
    source = """__device__ int launches;
    __global__ void k(int* x, int* y) {
        __shared__ int s[64];
        int i = blockIdx.x * 64 + threadIdx.x, v = blockIdx.x == 900 ? s[threadIdx.x] : 0;
        int* both[] = {x, y};
        both[i % 2][i] += 1;
        if (i == 0) x[1] = ++launches;
        if (i % 6400 == 0) printf("%d,", i < 0 ? v : i / 6400);
    }"""
    x, y, printed = np.zeros(64_000, np.int32), np.zeros(64_000, np.int32), []
    assert not launch(source, x, y, grid=1000, block=64, printed=printed.append, cores=cores).diagnostics
    assert x[1] == 1 and (x[::2] == 1).all() and (y[1::2] == 1).all()
    assert sorted("".join(printed).split(",")[:-1]) == list("0123456789")


def test_a_kernel_that_allocates_is_judged_in_one_run():
    read = READS["unset"][1] + " int* p = (int*)malloc(4); *p = 1;"
    x = np.zeros(64, np.int32)
    assert not launch(KERNEL % (read, "x[t] += *p; if (t < 16) x[t] += v; free(p);"), x, block=32).diagnostics
    assert x[:32].tolist() == [2] * 16 + [1] * 16
    assert only_fault(launch(KERNEL % (read, "*p = v;"), x, block=32)).code == "unwritten-shared"


def test_labels_do_not_run_out():
    read = "int v = 0; for (int i = 0; i < 2000; i++) v = s[t];"
    fault = only_fault(launch(KERNEL % (read, "if (t == 31) *x = v;"), np.zeros(1, np.int32), block=32))
    assert "reads s[31]" in fault.message


def test_a_tile_with_unset_edges_runs_and_is_profiled(device):
    source = """__global__ void transpose(const float* a, float* b, int n) {
        __shared__ float tile[8][8];
        int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * 8, top = blockIdx.y * 8;
        if (top + y < n && left + x < n) tile[y][x] = a[(top + y) * n + left + x];
        __syncthreads();
        float v = tile[x][y];
        if (left + y < n && top + x < n) b[(left + y) * n + top + x] = v;
    }
    transpose<<<dim3(3, 3), dim3(8, 8)>>>(a, b, 20);"""
    a, b = np.arange(400, dtype="f4").reshape(20, 20), np.zeros((20, 20), "f4")
    report = cudamagic.run(source, {"a": a, "b": b}, device=device, profile=True)
    assert report.ok and len(report.profiles) == 1
    assert np.array_equal(b, a.T)


def test_a_racing_value_is_not_lost_on_its_way_to_another_block_of_the_cluster():
    source = """#include <cooperative_groups.h>
    __global__ void k(int* x) {
        __shared__ int s[32], mine[32];
        auto cluster = cooperative_groups::this_cluster();
        int t = threadIdx.x;
        s[t] = t + 1;
        mine[t] = s[t / 2];
        cluster.sync();
        x[blockIdx.x * 32 + t] = cluster.map_shared_rank(mine, 1 - blockIdx.x)[t];
        cluster.sync();
    }"""
    report = cudamagic.run(source, {"x": np.zeros(64, "i4")}, device="cpu:h100", grid=2, block=32, cluster=2)
    assert [each.code for each in report.diagnostics if each.severity == "error"] == ["race"]


EDGE_TILE = r"""__global__ void k(float* out, int rows, int columns, int stored_rows, int stored_columns) {
    __shared__ int4 a[16][2], b[8][2];
    int t = threadIdx.x, ones = 0x3c003c00;
    if (t / 2 < rows) a[t / 2][t % 2] = make_int4(ones, ones, ones, ones);
    if (t / 2 < columns) b[t / 2][t % 2] = make_int4(ones, ones, ones, ones);
    __syncthreads();
    unsigned x[4], y[2];
    float c[4] = {};
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"((unsigned)__cvta_generic_to_shared(&a[t % 16][t / 16])));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
        : "=r"(y[0]), "=r"(y[1]) : "r"((unsigned)__cvta_generic_to_shared(&b[t % 8][t / 8 % 2])));
    for (int twice = 0; twice < 2; twice++)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
    for (int i = 0; i < 4; i++) {
        int row = t / 4 + i / 2 * 8, column = t % 4 * 2 + i % 2;
        if (row < stored_rows && column < stored_columns) out[8 * row + column] = c[i];
    }
}"""


@pytest.mark.parametrize(("rows", "columns"), [(3, 5), (11, 2)])
def test_unset_rows_and_columns_of_a_product_spoil_only_their_own_results(rows, columns):
    def codes(*stored):
        report = cudamagic.run(EDGE_TILE, grid=1, block=32, args=(out, rows, columns, *stored), device="a100")
        return [each.code for each in report.diagnostics if each.severity != "note"]

    out = np.zeros((16, 8), np.float32)
    assert codes(rows, columns) == []
    assert (out[:rows, :columns] == 32).all()
    assert codes(rows + 1, columns) == codes(rows, columns + 1) == ["unwritten-shared"]

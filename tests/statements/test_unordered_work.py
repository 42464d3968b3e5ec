"""Work that runs beside the host or beside another grid: what is wrong, and the nearest code that is right."""

import numpy as np
import pytest

COPIES = """__global__ void fill(int* x, int at) { x[at + threadIdx.x] = 7; }
int *h, *d, *m; cudaStream_t a, b; cudaStreamCreate(&a); cudaStreamCreate(&b);
cudaMallocHost(&h, 96 * sizeof(int)); cudaMalloc(&d, 96 * sizeof(int)); cudaMallocManaged(&m, 64 * sizeof(int));
for (int i = 0; i < 96; ++i) h[i] = 1;
fill<<<1, 96>>>(d, 0); fill<<<1, 32, 0, a>>>(m, 0); fill<<<1, 32, 0, b>>>(m, 32);
cudaMemcpyAsync(h + 32, d + 32, 32 * sizeof(int), cudaMemcpyDeviceToHost, b);
if (whole) cudaMemcpyAsync(h, d, 32 * sizeof(int), cudaMemcpyDeviceToHost, a);
if (whole) cudaMemcpyAsync(h + 64, d + 64, 32 * sizeof(int), cudaMemcpyDeviceToHost, a);
cudaStreamSynchronize(a);
printf("%d ", managed ? m[at] : h[at]);
cudaStreamSynchronize(b);
printf("%d %d", h[32], m[32]);"""


@pytest.mark.parametrize(("whole", "managed", "writer"), [(0, 0, "cudaMemcpy"), (1, 0, "cudaMemcpy"), (0, 1, "fill")])
def test_only_the_part_that_has_not_been_waited_for_is_kept_from_the_host(cells, whole, managed, writer):
    for at in (31, 64 * (not managed)):
        assert cells.clean(COPIES, whole=whole, managed=managed, at=at).printed == f"{7 if whole or managed else 1} 7 7"
    for at in (32, 63):
        (error,) = cells.run(COPIES, at=at).diagnostics
        assert (error.code, error.line, writer in error.message) == ("missing-synchronize", 10, True), error


SPINNING = """__global__ void await(volatile int* flag, float* x) { while (!*flag) {} x[threadIdx.x] = 1; }
__global__ void release(volatile int* flag) { *flag = 1; }
int* flag; cudaStream_t a, b; cudaStreamCreate(&a); cudaStreamCreate(&b);
if (setter == 1) cudaMallocManaged(&flag, sizeof *flag); else cudaMallocHost(&flag, sizeof *flag);
*flag = setter == 0;
await<<<1, 32, 0, a>>>(flag, x);
release<<<1, 1, 0, setter == 2 ? b : a>>>(flag);
if (setter == 1) *(volatile int*)flag = 1;
if (setter == 4) while (*(volatile int*)flag != 2) {}
cudaStreamSynchronize(a);"""


def test_what_sets_the_flag_of_a_spinning_kernel_decides(cells):
    for setter, code, words in (
        (1, "unsupported-call", "host code, which changes flag"),
        (2, "unsupported-call", "another stream"),
        (4, "unsupported-call", "has not waited"),
        (3, "deadlock", "can never finish"),
    ):
        report = cells.run(SPINNING, {"timeout": 20}, setter=setter)
        (error,) = (each for each in report.diagnostics if each.severity == "error")
        assert (error.code, error.line, words in error.message) == (code, 1, True), error
    assert not cells.names["x"].any()
    assert cells.run(SPINNING, setter=0).ok and cells.names["x"].sum() == 32


FAMILY = """__global__ void add(int* x, int k) { x[threadIdx.x] += k; }
__global__ void copy(int* x) { x[64] = x[0]; }
__global__ void parent(int* x, int way) {
    if (way == 0) { add<<<1, 32>>>(x, 1); x[64] = x[0]; }
    if (way == 1) { x[0] = 2; add<<<1, 32>>>(x, 1); x[65] = x[32]; copy<<<1, 1, 0, cudaStreamTailLaunch>>>(x); }
    if (way == 2) for (int i = 0; i < 3 + way; ++i) { add<<<1, 32>>>(x, 1); x[64 + i] = x[3]; }
    if (way == 3) for (int i = 0; i < way; ++i) { x[32 * i] = 1; add<<<1, 32>>>(x + 32 * i, 1); }
    if (way == 4) { add<<<1, 32, 0, cudaStreamFireAndForget>>>(x, 1); copy<<<1, 1>>>(x); }
    if (way == 5) { add<<<1, 32>>>(x, 1); copy<<<1, 1>>>(x); }
    if (way == 6) add<<<1, 32>>>(x, 1);
    if (way == 7) add<<<1, 32>>>(x + 32 * blockIdx.x, 1);
    if (way == 8) { if (x[95] == 0) add<<<1, 32>>>(x, 1); x[64] = x[5]; }
}
__global__ void unsynchronised(int* x) { x[threadIdx.x] = 1; if (!threadIdx.x) add<<<1, 32>>>(x, 1); }
__global__ void synchronised(int* x) { x[threadIdx.x] = 1; __syncthreads(); if (!threadIdx.x) add<<<1, 32>>>(x, 1); }
if (way < 9) parent<<<way == 6 || way == 7 ? 2 : 1, 1>>>(x, way);
if (way == 9) unsynchronised<<<1, 32>>>(x);
if (way == 10) synchronised<<<1, 32>>>(x);"""
RACES = {
    0: (4, "parent reads x[0], while its child add, which writes it"),
    2: (6, "parent reads x[3]"),
    4: (8, "copy reads x[0], while add"),
    6: (10, "different blocks"),
    8: (12, "parent reads x[5]"),
    9: (14, "unsynchronised writes x[1]"),
}


@pytest.mark.parametrize("way", range(11))
def test_grids_that_nothing_orders_race(cells, way):
    report = cells.run(FAMILY, x=np.zeros(96, np.int32), way=way)
    found = [each for each in report.diagnostics if each.severity != "note"]
    if way not in RACES:
        assert report.ok and not found, report
        return
    (error,), (line, words) = found, RACES[way]
    assert (error.code, error.line, words in error.message) == ("race", line, True), error
    assert cells.run(FAMILY, {"allow": ["race"]}).ok

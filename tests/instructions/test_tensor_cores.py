"""Matrix products as users write them, with every check on."""

import numpy as np
import pytest

import cudamagic

PRODUCT = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void product(const half* a, const half* b, float* c, int n) {
    __shared__ __align__(32) half tile[16][24];
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> total;
    fill_fragment(total, 0);
    for (int k = 0; k < n; k += 16) {
        for (int i = threadIdx.x; i < 256; i += blockDim.x)
            tile[i / 16][i % 16] = a[(blockIdx.y * 16 + i / 16) * n + k + i % 16];
        __syncthreads();
        load_matrix_sync(left, &tile[0][0], 24);
        load_matrix_sync(right, b + k * n + threadIdx.x / 32 * 16, n);
        mma_sync(total, left, right, total);
        __syncthreads();
    }
    for (int i = 0; i < total.num_elements; ++i) total.x[i] *= 2;
    store_matrix_sync(c + blockIdx.y * 16 * n + threadIdx.x / 32 * 16, total, n, mem_row_major);
}
"""


def errors(report):
    return [(each.code, each.line) for each in report.diagnostics if each.severity == "error"]


def multiply(device, rows=48, source=PRODUCT):
    a, b = np.random.default_rng(0).integers(-9, 10, (2, 48, 48)).astype("f2")
    values = {"a": a, "b": b, "c": np.zeros((rows, 48), "f4"), "n": 48}
    return cudamagic.run(source, values, grid=(1, 3), block=96, device=device), values


@pytest.mark.parametrize("device", ["cpu", "cpu:t4", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_wmma_multiplies(device):
    report, values = multiply(device)
    assert report.ok
    assert not [each for each in report.diagnostics if each.severity != "note"]
    assert np.array_equal(values["c"], 2 * values["a"].astype("f4") @ values["b"].astype("f4"))


def test_a_tile_that_overhangs_its_array_is_reported_on_the_users_line():
    report, _ = multiply("cpu", rows=40)
    assert errors(report) == [("out-of-bounds", 19)]


def test_a_tile_padded_by_less_than_16_bytes_is_misaligned():
    report, _ = multiply("cpu", source=PRODUCT.replace("24", "20"))
    assert errors(report) == [("misaligned-access", 13)]


@pytest.mark.parametrize(("stride", "expected"), [(4, []), (5, [("misaligned-access", 5)])])
def test_ldmatrix_needs_aligned_rows_from_the_lanes_that_count(stride, expected):
    source = """__global__ void k(int* x, int stride) {
        __shared__ __align__(16) int tile[64];
        tile[threadIdx.x] = tile[threadIdx.x + 32] = 1;
        unsigned row = __cvta_generic_to_shared(tile + (threadIdx.x < 8 ? threadIdx.x * stride : 999));
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(x[threadIdx.x]) : "r"(row));
    }"""
    report = cudamagic.run(source, {"x": np.zeros(32, "i4"), "stride": stride}, grid=1, block=32, device="cpu")
    assert errors(report) == expected


def test_an_instruction_that_the_engine_lacks_is_named():
    source = '__global__ void k(int* x) {\n asm("vmad.s32.s32.s32 %0, %0, %0, %0;" : "+r"(x[0]));\n}'
    report = cudamagic.run(source, {"x": np.ones(1, "i4")}, grid=1, block=1, device="cpu")
    (error,) = (each for each in report.diagnostics if each.severity == "error")
    assert (error.code, error.line) == ("unsupported-instruction", 2)
    assert "vmad" in error.message


PADDED = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void product(float* y, int rows, int columns, int depth) {
    __shared__ __align__(32) IN a[M][16], b[16][32];
    __shared__ __align__(32) OUT c[M][N];
    for (int k = 0; k < 16; k++) {
        if (threadIdx.x < M - 3 && k < depth) a[threadIdx.x][k] = 1;
        if (threadIdx.x < N - 2) b[k][threadIdx.x] = k < depth;
    }
    __syncthreads();
    fragment<matrix_a, M, N, 16, IN, row_major> left;
    fragment<matrix_b, M, N, 16, IN, row_major> right;
    fragment<accumulator, M, N, 16, OUT> total;
    fill_fragment(total, 0);
    load_matrix_sync(left, &a[0][0], 16);
    load_matrix_sync(right, &b[0][0], 32);
    mma_sync(total, left, right, total);
    store_matrix_sync(&c[0][0], total, N, mem_row_major);
    __syncthreads();
    for (int i = threadIdx.x; i < M * N; i += 32)
        if (i / N < rows && i % N < columns) y[i] = c[i / N][i % N];
}
product<<<1, 32>>>(y, rows, columns, depth);"""


@pytest.mark.parametrize(("m", "n"), [(16, 16), (32, 8), (8, 32)])
def test_unwritten_rows_and_columns_of_a_tile_matter_only_if_their_products_are_kept(m, n):
    def errors(rows, columns, depth):
        names = {"y": np.zeros(256, "f4"), "rows": rows, "columns": columns, "depth": depth}
        report = cudamagic.run(PADDED, names, device="cpu", defines={"M": m, "N": n, "IN": "half", "OUT": "float"})
        return [each.code for each in report.diagnostics if each.severity != "note"]

    assert errors(m - 3, n - 2, 16) == []
    assert errors(m - 2, n - 2, 16) == errors(m - 3, n - 1, 16) == errors(1, 1, 15) == ["unwritten-shared"]


def test_an_odd_number_of_columns_of_halves_may_be_kept():
    names = {"y": np.zeros(256, "f4"), "rows": 13, "columns": 13, "depth": 16}
    source, defines = PADDED.replace("N - 2", "N - 3"), {"M": 16, "N": 16, "IN": "half", "OUT": "half"}
    assert cudamagic.run(source, names, device="cpu", defines=defines).ok and names["y"][12] == 16


def test_zeros_in_one_integer_factor_drop_what_is_unwritten_in_the_other():
    names = {"y": np.zeros(256, "f4"), "rows": 13, "columns": 14, "depth": 8}
    report = cudamagic.run(PADDED, names, device="cpu", defines={"M": 16, "N": 16, "IN": "signed char", "OUT": "int"})
    assert report.ok and names["y"][0] == 8

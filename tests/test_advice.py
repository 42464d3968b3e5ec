"""Help that is code is pasted into the cell that got it, which must then give the right answer."""

import re
from typing import NamedTuple

import numpy as np
import pytest

import cudamagic
from cudamagic.diagnostics import Diagnostic
from cudamagic.frontends.numba.python_wording import in_python

COUNTED = np.arange(4096)


class Case(NamedTuple):
    cell: str  # leaves 0, 1, 2 and so on in `out`, once it is mended
    edits: dict[str, str]  # text of the cell, and a pattern whose group finds its replacement in the help
    never: str = "atomic"


INDEX = r"use (blockIdx\.x \* blockDim\.x \+ threadIdx\.x)"
LAUNCH = r"write (k<<<.*?>>>)"
CASES = {
    "an index without the block": Case(
        "__global__ void k(int* out) { int i = threadIdx.x + 0; out[i] += i + blockIdx.y; }\nk<<<16, 256>>>(out);",
        {"threadIdx.x + 0": INDEX},
    ),
    "a block stride that is too small": Case(
        """__global__ void k(int* out) { int i = blockIdx.x * 200 + threadIdx.x; out[i] += i; }
        k<<<16, 256>>>(out);""",
        {"blockIdx.x * 200 + threadIdx.x": INDEX},
    ),
    "a loop that steps by one block": Case(
        """__global__ void k(int* out, int n) {
            for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += (blockDim.x)) out[i] += i;
        }
        k<<<4, 256>>>(out, 4096);""",
        {"(blockDim.x)": r"step by (gridDim.*)"},
    ),
    "a pitch taken for elements": Case(
        """__global__ void k(int* x, size_t pitch) {
            x[threadIdx.x + blockIdx.x * pitch ] = blockIdx.x * 64 + threadIdx.x;
        }
        int* d; size_t p;
        cudaMallocPitch(&d, &p, 256, 64);
        k<<<64, 64>>>(d, p);
        cudaMemcpy2D(out, 256, d, p, 256, 64, cudaMemcpyDeviceToHost);""",
        {"pitch ": r"write (.*)"},
    ),
    "exchanged axes of a tile": Case(
        """__global__ void k(int* out) {
            __shared__ int tile[128][32];
            for (int x = 0; x < 128; x++) tile[threadIdx.x][x] = threadIdx.x * 128 + x;
            __syncthreads();
            for (int y = 0; y < 32; y++) for (int x = threadIdx.x; x < 128; x += 32) out[y * 128 + x] = tile[y][x];
        }
        k<<<1, 32>>>(out);""",
        {"tile[128][32]": r"(tile\[32\]\[128\])"},
    ),
    "a scan built for a flat block": Case(
        """#include <cub/block/block_scan.cuh>
        __global__ void k(int* out) {
            using Scan = cub::BlockScan<int, 256>;
            __shared__ Scan::TempStorage scratch;
            int before, own = threadIdx.y * 16 + threadIdx.x;
            Scan(scratch).ExclusiveSum(1, before);
            out[blockIdx.x * 256 + own] = blockIdx.x * 256 + before;
        }
        k<<<16, dim3(16, 16)>>>(out);""",
        {"cub::BlockScan<int, 256>": r"write (cub::.*>)"},
    ),
    "an allocation sized in elements": Case(
        """__global__ void k(int* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = i; }
        int n = 4096, *d;
        cudaMalloc(&d, (n));
        k<<<16, 256>>>(d, n);
        cudaMemcpy(out, d, (n), cudaMemcpyDeviceToHost);""",
        {"(n)": r"give them (.*)"},
        never="guard",
    ),
    "a guard that is one too wide": Case(
        """__global__ void k(int* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i <= n) x[i] = i; }
        k<<<17, 256>>>(out, 4096);""",
        {"<= n": r"write (.*)"},
    ),
    "a literal side in the kernel": Case(
        """__global__ void k(int* out, int w) {
            int x = blockIdx.x * 64 + threadIdx.x, y = blockIdx.y * 64 + threadIdx.y;
            out[y * w + x] = y * w + x;
        }
        k<<<1, dim3(64, 64)>>>(out, 8 * 8);""",
        {"k<<<1, dim3(64, 64)>>>": LAUNCH, "64": r"write (32) where 64 is the block's size, on line 2"},
    ),
    "a named side in the kernel": Case(
        """#define SIDE 2048
        __global__ void k(int* out) { int i = blockIdx.x * SIDE + threadIdx.x; out[i] = i; }
        k<<<2, 2048>>>(out);""",
        {"k<<<2, 2048>>>": LAUNCH, "2048": r"set SIDE to (\d+)"},
    ),
    "a block for each row": Case(
        """__global__ void k(int* out, int w) { int i = threadIdx.x; out[blockIdx.x * w + i] = blockIdx.x * w + i; }
        k<<<2, 2048 >>>(out, 2048);""",
        {"2048 ": r"use (\d+) threads", "int i = threadIdx.x;": r"(for \(.*\))"},
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_following_the_help_gives_the_right_answer(case):
    out = np.zeros(4096, np.int32)
    report = cudamagic.run(case.cell, {"out": out}, device="cpu")
    help, mended = next(each.help for each in report.diagnostics if each.severity == "error"), case.cell
    assert case.never not in help
    for old, pattern in case.edits.items():
        advised = re.search(pattern, help)
        assert advised, help
        mended = mended.replace(old, advised[1])
    report = cudamagic.run(mended, {"out": out}, device="cpu")
    assert report.ok and np.array_equal(out, COUNTED), report


def helps(cell, code, device="cpu", **names):
    report = cudamagic.run(cell, names, device=device)
    return [each.help for each in report.diagnostics if each.code == code]


def test_only_a_real_sum_is_told_to_use_an_atomic():
    cell = """__global__ void k(int* out, int h) { out[threadIdx.y * h + threadIdx.x] += 1; }
    k<<<1, dim3(32, 8)>>>(out, h);"""
    (wrong_stride,) = helps(cell, "race", out=np.zeros(256, np.int32), h=8)
    (column_sums,) = helps(cell, "race", out=np.zeros(32, np.int32), h=0)
    assert "row * width + column" in wrong_stride and "atomic" not in wrong_stride
    assert "atomicAdd" in column_sums


def test_an_index_that_overflowed_is_not_told_to_guard_the_edge():
    cell = "__global__ void k(int* out, int row, int w) { out[row * w - 1] = 1; }\nk<<<1, 1>>>(out, row, 100000);"
    (overflowed,), (edge,) = (helps(cell, "out-of-bounds", out=np.zeros(8, np.int32), row=row) for row in (22000, 0))
    assert "(size_t)row" in overflowed and "i > 0" not in overflowed
    assert "i > 0" in edge


def test_the_last_warp_is_not_told_to_wait_for_the_block():
    cell = """__global__ void k(int* out) {
        __shared__ int cell[64];
        int t = threadIdx.x;
        cell[t] = t;
        __syncthreads();
        if (t < 32) for (int gap = 32; gap > 0; gap /= 2) if (t < gap) cell[t] += cell[t + gap];
        if (t == 0) *out = cell[0];
    }
    k<<<1, 64>>>(out);"""
    (help,) = helps(cell, "race", out=np.zeros(1, np.int32))
    assert "__syncwarp()" in help and "__syncthreads" not in help


def test_a_texture_reference_becomes_a_pointer():
    cell = """texture<int, 1> table;
    __global__ void k(int* out) { int i = threadIdx.x; out[i] = tex1Dfetch(table, i); }
    k<<<1, 32>>>(out);"""
    names = {"out": np.zeros(32, np.int32), "table": np.arange(32, dtype=np.int32)}
    (help,) = helps(cell, "compiler-error", **names)
    parameter, new, old = re.search(r"a parameter (.*?), and write (.*) for (.*):", help).groups()
    mended = cell.partition("\n")[2].replace(old, new).replace("int* out", f"int* out, {parameter}")
    assert cudamagic.run(mended.replace("(out)", "(out, table)"), names, device="cpu").ok
    assert np.array_equal(names["out"], names["table"])


def test_restricted_pointers_may_share_an_array_only_if_they_keep_apart(device):
    cell = """__global__ void k(const int* __restrict__ a, const int* __restrict__ b, int* __restrict__ c) {
        c[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x];
    }
    k<<<1, 32>>>(x, x, y);"""
    x = np.ones(64, np.int32)
    assert helps(cell, "restrict-overlap", device, x=x, y=x[32:]) == []
    assert "remove __restrict__ from a and c" in helps(cell, "restrict-overlap", device, x=x, y=x[:32])[0]


def test_a_numba_launch_in_the_help_has_the_stream_third():
    found = Diagnostic("shared-too-small", "error", "", "write k[(2, 2), 64, 64 * 4], and check threadIdx.x")
    (respelt,) = in_python([found], {})
    assert respelt.help == "write k[(2, 2), 64, 0, 64 * 4], and check cuda.threadIdx.x"

"""Faults on a real card are found, and named by line and array."""

import numpy as np
import pytest

import cudamagic
from cudamagic.runtime.process import fault_location

pytestmark = pytest.mark.gpu

FAULTS = {
    "just past the end": ("stock[i] += 5;", "out-of-bounds", "stock[300]"),
    "before the start": ("if (i < 300) stock[i - 1] = 5;", "out-of-bounds", "stock[-1]"),
    "far away": ("stock[i + 50000000] = 5;", "out-of-bounds", "stock[50"),
    "a read far away": ("other[0] = stock[i + 50000000];", "out-of-bounds", "stock[50"),
    "atomic": ("atomicAdd(stock + i, 1);", "out-of-bounds", "stock[300]"),
    "misaligned": ("if (!i) *(int4*)(stock + 1) = int4{};", "misaligned-access", "stock"),
    "shared": (
        "__shared__ int t[8]; t[i + 100000] = 1; other[0] = t[1];",
        "out-of-bounds",
        "t[100000]",
    ),
    "null": ("if (!i) *none = 1;", "bad-pointer", "null"),
}


BLOCKS = 1 << 20
"""The CPU engine's sample leaves out the middle of so large a grid, so only the GPU can find a fault there."""


def restock(statement, stock, grid=BLOCKS, **flags):
    source = f"""__global__ void restock(int* stock, int* other, int* none) {{
        int i = (blockIdx.x - {grid // 2 * (grid == BLOCKS)}) * blockDim.x + threadIdx.x; if (i < 0 || i >= 384) return;
        {statement}
    }}"""
    values = {"stock": stock, "other": np.zeros(300, "i4"), "none": None}
    return cudamagic.run(source, values, grid=grid, block=128, device="gpu", timeout=30, **flags)


def the_error(report):
    (error,) = (each for each in report.diagnostics if each.severity == "error")
    return error


@pytest.mark.parametrize("sanitize", [None, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_gpu_finds_line_and_array(fault, sanitize):
    statement, code, words = FAULTS[fault]
    stock = np.zeros(300, "i4")
    error = the_error(restock(statement, stock, 3 if sanitize is False else BLOCKS, sanitize=sanitize))
    assert (error.code, error.line) == (code, 3), error
    assert words in error.message
    assert not stock.any()


def test_both_engines_word_a_fault_alike():
    by_cpu, by_gpu = (the_error(restock("stock[i] += 5;", np.zeros(300, "i4"), grid)).message for grid in (3, BLOCKS))
    assert by_gpu == by_cpu.replace("block (2,", f"block ({BLOCKS // 2 + 2},")


@pytest.mark.parametrize("statement", ["int local[4] = {}; other[0] = local[i % 5];", "other[0] = stock[i];"])
def test_reads_that_do_not_fault_are_found(statement):
    error = the_error(restock(statement, np.zeros(383, "i4")))
    assert (error.code, error.line) == ("out-of-bounds", 3)


def test_an_access_inside_a_library_is_blamed_on_the_users_call():
    source = """#include <cuda_fp16.h>
    __global__ void k(__half* x) {
        if (blockIdx.x == gridDim.x / 2) x[threadIdx.x] = 1.f;
    }"""
    report = cudamagic.run(source, {"x": np.zeros(31, "f2")}, grid=BLOCKS, block=32, device="gpu")
    assert (the_error(report).code, the_error(report).line) == ("out-of-bounds", 3)


def test_a_guard_zone_alone_names_the_array(monkeypatch):
    monkeypatch.setattr(fault_location, "_located", lambda outcome: [])
    error = the_error(restock("if (i == 301) stock[i] = 5;", np.zeros(300, "i4"), 3, sanitize=False))
    assert error.code == "stray-write"
    assert "stock[301], but stock has 300 elements" in error.message


def test_sanitize_leaves_a_device_array_as_it_was(cupy):
    stock, neighbour = cupy.zeros((2, 300), "i4")
    assert "stock[300]" in the_error(restock("stock[i] += 5;", stock, sanitize=True)).message
    assert not stock.any() and not neighbour.any()


def test_a_failed_check_ends_a_kernel_that_waits_for_that_thread():
    waits = "if (i == 40) { stock[300] = 1; atomicExch(other, 1); } else while (!atomicAdd(other, 0)) {}"
    assert the_error(restock(waits, np.zeros(300, "i4"))).code == "out-of-bounds"


def test_a_race_is_found_before_the_gpu_runs():
    report = restock("stock[0] += i;", np.zeros(300, "i4"), 3)
    assert the_error(report).code == "race"
    assert not report.launches[0].ran


def test_profile_and_map():
    stock = np.zeros(300, "i4")
    report = restock("if (i < 300) stock[i] += 5;", stock, 3, profile=True, map=True)
    assert (stock == 5).all(), report
    assert sum(line.sectors for line in report.profiles[0].lines) == 2 * 38
    assert report.owners[0].blocks[[0, 128, 299]].tolist() == [0, 1, 2]


def test_a_trap_and_a_stack_overflow_are_reported():
    assert not restock("__trap();", np.zeros(300, "i4"), 3).ok
    source = """__device__ int down(int n) { volatile int a[64]; a[n % 64] = n; return n ? down(n - 1) + a[3] : 0; }
    __global__ void k(int* x) { *x = down(*x); }"""
    assert not cudamagic.run(source, {"x": np.array([100_000], "i4")}, grid=1, block=1, device="gpu").ok

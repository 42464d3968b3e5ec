"""What every job promises, on either engine."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudamagic

ADD = """__global__ void add(int* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += i;
}"""


def add(x, device):
    report = cudamagic.run(ADD, {"x": x, "n": x.size}, size=x.size, device=device, sanitize=False)
    assert report.ok, report
    return report


@pytest.mark.parametrize("n", [1, 1000, 5_000_001])
@pytest.mark.parametrize("step", [1, -2])
def test_arrays_of_any_size_come_back(device, n, step):
    whole = np.ones(n, "i4")
    wanted = whole.copy()
    wanted[::step] += np.arange(len(wanted[::step]), dtype="i4")
    add(whole[::step], device)
    assert np.array_equal(whole, wanted)


def test_the_report_tells_changed_from_unchanged(device):
    whole = np.zeros(8, "i4")
    values = {"a": whole[:5], "b": whole[3:], "c": np.zeros(3, "i4")}
    source = "__global__ void k(int* a, int* b, int* c) { b[4] = 1; c[0] = 0; }"
    report = cudamagic.run(source, values, grid=1, block=1, device=device)
    assert {each.name: each.state for each in report.arrays} == {"a": "unchanged", "b": "changed", "c": "unchanged"}


def test_calls_from_several_threads(device):
    arrays = [np.full(1000 + index, index, "i4") for index in range(12)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda x: add(x, device), arrays))
    for index, x in enumerate(arrays):
        assert np.array_equal(x, np.arange(x.size) + index)


def test_endless_printing_is_cut_short(device):
    blocks = 4000 if device == "gpu" else 120
    x = np.zeros(1, "i4")
    source = '__global__ void k(int* x) { printf("%40d\\n", blockIdx.x); atomicAdd(x, 1); }'
    report = cudamagic.run(source, {"x": x}, grid=blocks, block=250, device=device, timeout=60)
    assert [each.code for each in report.diagnostics if each.severity != "note"] == ["output-truncated"]
    assert 500_000 < len(report.printed) <= 1_000_000
    assert x[0] == blocks * 250


def test_statements_run_in_order(device):
    x, y = np.ones((2, 32), "i4")
    statements = """
    __global__ void say(const int* x) { printf("%d\\n", x[1]); }
    cudaMemset(x, 0, 32 * sizeof(int));
    for (int i = 0; i < 300; ++i) add<<<1, 32>>>(x, 32);
    printf("before\\n");
    say<<<1, 1>>>(x);
    printf("after\\n");
    cudaMemcpy(y, x, 32 * sizeof(int), cudaMemcpyDeviceToDevice);"""
    report = cudamagic.run(ADD + statements, {"x": x, "y": y}, device=device)
    assert report.printed == "before\n300\nafter\n", report
    assert y.tolist() == list(range(0, 9600, 300))

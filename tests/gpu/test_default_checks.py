"""With no flags, a kernel's bug is named and ruins nothing else, and a correct kernel keeps its bits."""

import functools
import re
import time
from pathlib import Path

import numpy as np
import pytest
from in_worker import use_plain_slots

import cudamagic
from cudamagic.backends.gpu import device_arrays, ipc
from cudamagic.runtime.process import devices, pool
from cudamagic.runtime.process.messages import Request

pytestmark = pytest.mark.gpu

KERNELS = Path(__file__).with_name("kernels.cu").read_text()
FILL = "__global__ void k(float* a) { a[blockIdx.x * blockDim.x + threadIdx.x] = 7; }\n"
SCATTERS = {
    "store": "a[where[threadIdx.x]] = 7;",
    "atomic": "atomicAdd(a + where[threadIdx.x], 7);",
    "called": "put(a + where[threadIdx.x]);",
    "chosen": "(where[0] % 2 ? spare : a)[where[threadIdx.x]] = 7;",
    "walked": "for (float* p = a + where[threadIdx.x]; p < a + where[threadIdx.x] + 64; p += 32) *p = 7;",
    "between a product and its sum": "float p = spare[0] * spare[1]; a[where[threadIdx.x]] = 7; "
    "spare[2 + threadIdx.x] = p + where[1];",
}


def run(source, values, **flags):
    return cudamagic.run(source, values, device="gpu", timeout=30, **flags)


def codes(report):
    return [each.code for each in report.diagnostics if each.severity != "note" and each.code != "compiler-warning"]


def test_an_overrun_spares_the_next_tensor(torch):
    a, b = torch.zeros(2, 1000, device="cuda")
    report = run(FILL + "k<<<8, 256>>>(a);", {"a": a})
    assert codes(report) == ["out-of-bounds"]
    assert not b.any()


@pytest.mark.parametrize("way", SCATTERS)
def test_an_overrun_that_only_new_data_causes_spares_it_too(torch, way):
    a, b, spare = torch.zeros(3, 1024, device="cuda")
    where = torch.arange(32, dtype=torch.int32, device="cuda")
    source = f"""__device__ __noinline__ void put(float* to) {{ *to = 7; }}
    __global__ void k(float* a, float* spare, const int* where) {{ {SCATTERS[way]} }}
    k<<<1, 32>>>(a, spare, where);"""
    values = {"a": a, "spare": spare, "where": where}
    for _ in range(3):
        assert not codes(report := run(source, values)), report
    assert "earlier run" in report.checked[0]
    where += 1024
    assert codes(report := run(source, values)) == ["out-of-bounds"], report
    assert "has 1,024 elements" in str(report)
    assert not b.any()


def test_a_late_launch_of_a_loop_is_tested(cupy):
    a, b = cupy.zeros((2, 5000), "f4")
    source = "__global__ void k(float* a, int at) { a[at] = 1; }\nfor (int i = 0; i < 6000; i++) k<<<1, 1>>>(a, i);"
    report = run(source, {"a": a})
    assert "a[5000]" in str(report)
    assert not b.any()


@pytest.mark.parametrize("blocks", [256, 1 << 19])
def test_a_missing_barrier_is_named_however_large_the_arrays(cupy, blocks):
    source = """__global__ void add_up(const float* x, float* sums) {
        __shared__ float part[1024];
        int t = threadIdx.x;
        part[t] = x[blockIdx.x * 1024 + t];
        for (int step = 512; step; step /= 2) if (t < step) part[t] += part[t + step];
        if (!t) sums[blockIdx.x] = part[0];
    }"""
    values = {"x": cupy.ones(blocks * 1024, "f4"), "sums": cupy.zeros(blocks, "f4")}
    report = run(source, values, grid=blocks, block=1024)
    assert codes(report) == ["race"]
    assert [each.state for each in report.arrays] == ["unchanged"] * 2


def test_new_sizes_are_checked_in_full_and_new_data_is_not():
    source = f"""__global__ void k(const float* x, float* y, float scale, int n) {{  // {time.time()}
        if (blockIdx.x == gridDim.x / 2 && threadIdx.x < n) y[threadIdx.x] = scale * x[threadIdx.x + 1];
    }}"""
    values = {"x": np.ones(32, "f4"), "y": np.zeros(32, "f4"), "scale": 2.0, "n": 31}
    first, again = (run(source, values | {"scale": scale}, grid=1 << 21, block=32) for scale in (2.0, 3.0))
    assert re.search(r"every write and every read .* in [\d,]+ of 2,097,152 blocks", *first.checked)
    assert "earlier run" in again.checked[0] and "with checks" in str(again)
    assert codes(run(source, values | {"n": 32}, grid=1 << 21, block=32)) == ["out-of-bounds"]
    assert "with checks" not in str(run(source, values, grid=1 << 21, block=32, sanitize=False))


def test_a_failed_cell_is_checked_in_full_again():
    source = "__global__ void k(int* x) { x[0] = threadIdx.x; }\nk<<<1, 64>>>(x);"
    for _ in range(2):
        assert codes(run(source, {"x": np.zeros(1, "i4")})) == ["race"]


def assert_same_bits(source, x, **launch):
    results = []
    for sanitize in (False, None, None, True):
        y = np.zeros_like(x)
        report = run(source, {"x": x, "y": y, "n": x.size}, sanitize=sanitize, **launch)
        assert not codes(report), report
        assert " as " not in report.checked[0], report.checked
        results.append(y.tobytes())
    assert any(results[0]) and len(set(results)) == 1


@pytest.mark.parametrize("kernel", re.findall(r"(?m)^KERNEL\((\w+)\)", KERNELS))
def test_checks_leave_a_correct_kernel_its_bits(kernel):
    x = np.random.default_rng(1).random(2048, "f4")
    assert_same_bits(f"{KERNELS}\n{kernel}<<<8, 256, 1024>>>(x, y, n);", x)


@pytest.mark.parametrize("obstacle", ["refused handle", "WSL"])
def test_device_arrays_are_copied_where_they_cannot_be_shared(torch, monkeypatch, obstacle):
    monkeypatch.setattr(device_arrays, "_located", functools.lru_cache(device_arrays._located.__wrapped__))
    if obstacle == "WSL":
        monkeypatch.setattr(ipc, "IS_RELIABLE", False)
        monkeypatch.delattr(device_arrays, "share")
    else:  # the driver itself refuses this one
        monkeypatch.setattr(device_arrays, "share", lambda *_: ipc.Shared(bytes(ipc.HANDLE_BYTES), 0))
    a, b = torch.zeros(2, 64, device="cuda")
    assert not codes(report := run(FILL + "k<<<2, 32>>>(a);", {"a": a})), report
    assert (a == 7).all() and not b.any()


def test_plain_allocations_serve_a_driver_that_cannot_map_memory():
    devices._ask(Request(use_plain_slots))
    try:
        a = np.zeros(64, "f4")
        assert run(FILL + "k<<<2, 32>>>(a);", {"a": a}).ok and (a == 7).all()
        for sanitize in (None, False):
            assert codes(run(FILL + "k<<<3, 32>>>(a);", {"a": a}, sanitize=sanitize)) == ["out-of-bounds"]
    finally:
        pool.GPU.close()


@pytest.mark.parametrize(("first", "wanted"), [(0, []), (1, ["out-of-bounds"])])
def test_ldmatrix_is_held_to_its_array_in_the_lanes_that_give_a_row(first, wanted):
    source = """__global__ void k(const int* first, unsigned* x) {
        __shared__ alignas(16) unsigned tile[8][4];
        tile[threadIdx.x / 4][threadIdx.x % 4] = threadIdx.x;
        __syncwarp();
        unsigned row = __cvta_generic_to_shared(tile[first[blockIdx.x] + threadIdx.x]), word;
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(word) : "r"(row) : "memory");
        x[blockIdx.x * 32 + threadIdx.x] = word;
    }
    k<<<first.size, 32>>>(first, x);"""
    firsts = np.zeros(100_000, "i4")
    firsts[54_321] = first
    assert codes(run(source, {"first": firsts, "x": np.zeros(32 * firsts.size, "u4")})) == wanted

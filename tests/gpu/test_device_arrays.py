"""Arrays that live on the card, from each library and in each layout."""

import numpy as np
import pytest

import cudamagic

pytestmark = pytest.mark.gpu

NUMBER = """__global__ void number(int* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = x[i] * 1000 + i;
}"""
COPY = "__global__ void copy(int* y, const int* x) { y[threadIdx.x] = x[threadIdx.x]; }"
VIEWS = {
    "whole": lambda a: a,
    "offset": lambda a: a[3:],
    "columns": lambda a: a[:, 2:7],
    "steps": lambda a: a[::2, ::3],
    "reversed": lambda a: a[::-1, ::-1],
    "transposed": lambda a: a.T,
    "one element": lambda a: a[1, 1:2],
}
MODES = [{"device": "gpu"}, {"device": "gpu", "sanitize": True}, {"device": "cpu:t4"}]


def run(source, values, block=32, grid=1, device="gpu", **flags):
    report = cudamagic.run(source, values, grid=grid, block=block, device=device, timeout=30, **flags)
    assert report.ok, report
    return report


def check_numbered(array, view, to_host, **flags):
    wanted = to_host(array).copy()
    part = view(wanted)
    part[...] = part * 1000 + np.arange(part.size).reshape(part.shape)
    run(NUMBER, {"x": view(array), "n": part.size}, grid=-(-part.size // 32), **flags)
    assert np.array_equal(to_host(array), wanted)


@pytest.mark.parametrize("flags", MODES, ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_cupy_views(cupy, view, flags):
    check_numbered(cupy.arange(110, dtype="i4").reshape(10, 11), VIEWS[view], cupy.asnumpy, **flags)


@pytest.mark.parametrize("view", sorted(VIEWS.keys() - {"reversed"}))
def test_torch_views(torch, view):
    tensor = torch.arange(110, dtype=torch.int32, device="cuda").reshape(10, 11)
    check_numbered(tensor, VIEWS[view], lambda t: t.cpu().numpy())


@pytest.mark.parametrize("flags", MODES, ids=str)
@pytest.mark.parametrize("view", ["offset", "steps"])
@pytest.mark.parametrize("allocator", ["malloc_async", "malloc_managed"])
def test_memory_that_processes_cannot_share(cupy, allocator, view, flags):
    with cupy.cuda.using_allocator(getattr(cupy.cuda, allocator)):
        array = cupy.arange(110, dtype="i4").reshape(10, 11)
    check_numbered(array, VIEWS[view], cupy.asnumpy, **flags)


def test_numba_mapped_and_managed_arrays():
    cuda = pytest.importorskip("numba.cuda")
    for array in (cuda.mapped_array(32, "i4"), cuda.managed_array(32, "i4"), cuda.pinned_array(32, "i4")):
        array[:] = 1
        check_numbered(array, VIEWS["whole"], np.array)


def test_pinned_tensor(torch):
    check_numbered(torch.ones(32, dtype=torch.int32).pin_memory(), VIEWS["whole"], lambda t: t.numpy())


@pytest.mark.parametrize("flags", MODES, ids=str)
def test_overlapping_arrays_stay_overlapping(cupy, flags):
    whole = cupy.zeros(64, "i4")
    source = "__global__ void k(volatile int* a, volatile int* b) { a[10] = 7; b[1] = b[0] + 1; }"
    run(source, {"a": whole[:40], "b": whole[10:]}, block=1, **flags)
    assert whole[9:13].tolist() == [0, 7, 8, 0]


def test_two_arrays_of_one_allocation(torch):
    x, y = torch.arange(64, dtype=torch.int32, device="cuda").chunk(2)
    run(COPY, {"x": x, "y": y})
    assert y.tolist() == list(range(32))


def test_jax_arrays_are_read_only():
    x = pytest.importorskip("jax.numpy").arange(32, dtype="int32") * 2
    y = np.zeros(32, "i4")
    run(COPY, {"x": x, "y": y})
    assert y.tolist() == list(range(0, 64, 2))
    refused = cudamagic.run(COPY, {"x": y, "y": x}, grid=1, block=32, device="gpu")
    assert [each.code for each in refused.diagnostics] == ["read-only-array"]


@pytest.mark.parametrize("flags", MODES, ids=str)
def test_empty_arrays(cupy, torch, flags):
    for empty in (np.zeros(0, "i4"), cupy.zeros((0, 3), "i4"), torch.zeros(0, dtype=torch.int32, device="cuda")):
        assert run(NUMBER, {"x": empty, "n": 0}, **flags).launches[0].ran


def test_bfloat16_tensor_that_autograd_tracks(torch):
    x = torch.ones(32, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    source = "#include <cuda_bf16.h>\n__global__ void k(__nv_bfloat16* x) { x[threadIdx.x] = 3.f; }"
    run(source, {"x": x})
    assert x.tolist() == [3] * 32


def test_struct_by_value_with_arrays_of_both_kinds(cupy):
    x, y = cupy.arange(32, dtype="i4"), np.zeros(32, "i4")
    source = """struct Task { const int* x; int* y; int* none; int step; };
    __global__ void k(Task t) { t.y[threadIdx.x] = t.x[threadIdx.x] * t.step + (t.none != nullptr); }"""
    run(source, {"t": {"x": x, "y": y, "none": None, "step": 3}})
    assert y.tolist() == list(range(0, 96, 3))


def test_memory_that_was_freed_and_allocated_again(cupy):
    for value in range(4):
        x, y = cupy.full(1 << 20, value, "i4"), np.zeros(32, "i4")
        run(COPY, {"x": x, "y": y})
        assert (y == value).all()
        del x
        cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize(("sanitize", "state"), [(None, "damaged"), (True, "unchanged")])
def test_the_report_names_what_a_fault_may_have_damaged(cupy, sanitize, state):
    x, y = cupy.zeros(32, "i4"), cupy.zeros(32, "i4")
    source = "__global__ void k(const int* x, int* y, int* z) { if (blockIdx.x == 1 << 21) y[0] = x[0] + 1, *z = 1; }"
    report = cudamagic.run(source, {"x": x, "y": y, "z": None}, grid=1 << 22, block=32, device="gpu", sanitize=sanitize)
    assert not report.ok
    assert {each.name: each.state for each in report.arrays} == {"x": "unchanged", "y": state}
    assert state == "damaged" or not y.any()


def test_show_fetches_a_device_array(cupy):
    report = run(NUMBER, {"x": cupy.zeros(64, "i4")[::2], "n": 32}, show=["x"])
    assert report.arrays[0].values.tolist() == list(range(32))


def test_each_device_array_is_shown_from_its_own_memory(cupy):
    x, y = cupy.arange(40, dtype="i4"), cupy.full(64, 7, "i4")
    report = run(COPY, {"x": x, "y": y}, show=["x", "y"])
    assert {each.name: each.values.tolist() for each in report.arrays} == {"x": x.tolist(), "y": y.tolist()}


@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_over_four_gibibytes(library):
    n = (1 << 32) + 1000
    x = pytest.importorskip(library).zeros(n, "u1")
    source = "__global__ void k(unsigned char* x, long long n) { x[n - 1 - threadIdx.x] += 1 + threadIdx.x; }"
    run(source, {"x": x, "n": n}, quiet=True)
    assert x[-33:].tolist() == [0, *range(32, 0, -1)]
    assert not x[:2000].any()

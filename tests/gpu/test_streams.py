"""Kernels run after what each array's library has queued, and before what it queues next."""

import numpy as np
import pytest

import cudamagic

pytestmark = pytest.mark.gpu

COPY = "__global__ void copy(int* y, const int* x) { y[threadIdx.x] = x[threadIdx.x]; }"
LATE = """extern "C" __global__ void late(int* y, const int* x) {
    for (long long began = clock64(); clock64() - began < 400000000;) {}
    y[threadIdx.x] = x[threadIdx.x];
}"""


@pytest.fixture
def late_fives(cupy):
    """Queues a kernel that fills an array, a good while later."""
    kernel, fives = cupy.RawKernel(LATE, "late"), cupy.full(32, 5, "i4")
    kernel.compile()
    cupy.cuda.runtime.deviceSynchronize()
    return lambda pointer, stream: kernel((1,), (32,), (np.uint64(pointer), fives), stream=stream)


def pointer_of(array):
    return array.__cuda_array_interface__["data"][0]


def copied(x, device="gpu"):
    y = np.zeros(32, "i4")
    report = cudamagic.run(COPY, {"x": x, "y": y}, grid=1, block=32, device=device, timeout=30)
    assert report.ok, report
    return y.tolist()


class OnlyDLPack:
    def __init__(self, data):
        self.__dlpack_device__, self.data = data.__dlpack_device__, data

    def __dlpack__(self, **keywords):
        return self.data.__dlpack__(**keywords)


@pytest.mark.parametrize("export", [lambda x: x, OnlyDLPack], ids=["interface", "dlpack"])
@pytest.mark.parametrize("stream", ["default", "blocking", "non-blocking", "per-thread"])
def test_a_cupy_stream(cupy, late_fives, stream, export):
    x = cupy.zeros(32, "i4")
    copied(x)
    streams = {"default": cupy.cuda.Stream.null, "per-thread": cupy.cuda.Stream.ptds}
    with streams.get(stream) or cupy.cuda.Stream(non_blocking=stream == "non-blocking") as current:
        late_fives(x.data.ptr, current)
        assert copied(export(x)) == [5] * 32


def test_a_torch_stream(torch, device):
    x = torch.zeros(32, dtype=torch.int32, device="cuda").add_(0)
    copied(x, device)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        x.add_(5)
        assert copied(x, device) == [5] * 32


@pytest.mark.parametrize("kind", ["device_array", "managed_array", "mapped_array"])
def test_a_numba_stream(cupy, late_fives, kind):
    cuda = pytest.importorskip("numba.cuda")
    side = cupy.cuda.Stream(non_blocking=True)
    x = getattr(cuda, kind)(32, "i4", stream=cuda.external_stream(side.ptr))
    cupy.cuda.runtime.memset(pointer_of(x), 0, x.nbytes)  # `x[:] = 0` would need a Numba that can compile
    cupy.cuda.runtime.deviceSynchronize()
    assert copied(x) == [0] * 32
    late_fives(pointer_of(x), side)
    assert copied(x) == [5] * 32


def test_work_that_jax_has_dispatched(cupy):
    jax = pytest.importorskip("jax")

    @jax.jit
    def count(x, ones):
        """A few long kernels, so that the call returns well before they end."""
        for _ in range(20):
            ones = jax.numpy.matmul(ones, ones, precision="highest") / len(ones)
        return x + ones.min().astype("int32")

    x, y, ones = jax.numpy.full(32, 100, "int32"), cupy.zeros(32, "i4"), jax.numpy.ones((4096, 4096))
    launch = cudamagic.compile(COPY, device="gpu", isolate=False).copy[1, 32]
    x = count(x, ones)
    assert copied(x) == [101] * 32
    for total in range(102, 106):  # the first is checked in full, and the others are repeats
        x = count(x, ones)
        launch(y, x)
        assert y.tolist() == [total] * 32


def test_two_libraries_on_two_streams_in_this_process(cupy, torch, late_fives):
    module = cudamagic.compile(COPY + LATE, device="gpu", isolate=False)
    x, y = cupy.zeros(32, "i4"), torch.zeros(32, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side, torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):  # the first is checked in full, and the others are repeats
            x.fill(0)
            late_fives(x.data.ptr, side)
            module.copy[1, 32](y, x)
            assert y.tolist() == [5] * 32
            x.fill(7)
            module.late[1, 32](y, x)
            x.fill(9)
            assert y.tolist() == [7] * 32


def test_an_array_in_a_struct_brings_its_stream(cupy, late_fives):
    source = "struct Task { int* x; };\n__global__ void twice(Task t) { t.x[threadIdx.x] *= 2; }"
    launch, x = cudamagic.compile(source, device="gpu", isolate=False).twice[1, 32], cupy.zeros(32, "i4")
    launch({"x": x})
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        late_fives(x.data.ptr, side)
        launch({"x": x})
        assert x.tolist() == [10] * 32


def test_a_launch_that_is_checked_in_full_can_be_captured(torch):
    source = "__global__ void add(int* x, int n) { x[threadIdx.x] += n; }"
    launch = cudamagic.compile(source, device="gpu", isolate=False).add[1, 32]
    x, graph = torch.zeros(32, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    launch(x, 1)
    with torch.cuda.graph(graph):
        launch(x, 10)
    graph.replay()
    graph.replay()
    assert x.tolist() == [21] * 32

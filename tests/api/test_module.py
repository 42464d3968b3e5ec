import os
import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import cudamagic
from cudamagic import CudaMagicError
from cudamagic.runtime.process import pool

SOURCE = """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
namespace maths { template <typename T> __global__ void twice(T* x) { x[threadIdx.x] *= 2; } }
"""


def refusal(launch, *arguments):
    with pytest.raises(CudaMagicError) as caught:
        launch(*arguments)
    return next(found.code for found in caught.value.diagnostics if found.severity == "error")


@pytest.mark.parametrize("isolate", [True, False])
def test_kernels_launch_on_numpy_arrays_and_are_checked(device, isolate):
    module = cudamagic.compile(SOURCE, device=device, isolate=isolate)
    x, y = np.ones(100, "f4"), np.zeros(100, "f4")
    report = module.saxpy[1, 128](2.0, x, y, 100)
    assert (report is None) != isolate
    module["maths::twice<float>"][[1], (100, 1)](y)
    assert (y == 4).all()
    assert refusal(module.saxpy[1, (33, 33)], 2.0, x, y, 100) == "block-too-large"
    assert refusal(module.saxpy[1, 128], 2.0, x.astype("f8"), y, 100) == "wrong-element-type"
    with pytest.warns(UserWarning, match="grid-too-small"):
        module.saxpy[1, 64](0.0, x, y, 100)
    assert (y == 4).all()


def test_keywords_about_a_run_wait_for_the_launch():
    x = np.ones(100, "f4")
    module = cudamagic.compile(SOURCE, device="cpu", cooperative=True, profile=True, map=True)
    report = module.saxpy[1, 128](2.0, x, x, 100)
    assert report.profiles and report.owners and (x == 3).all()


def test_misuse_says_what_to_write():
    module = cudamagic.compile(SOURCE, device="cpu")
    with pytest.raises(AttributeError, match="there is saxpy"):
        module.saxpi  # noqa: B018
    with pytest.raises(TypeError, match=r"saxpy\[grid, block\]"):
        module.saxpy(1.0)
    with pytest.raises(TypeError, match="not iterable"):
        list(module)
    with pytest.raises(CudaMagicError, match="kernel is 0, where a name"):
        module[0]
    with pytest.raises(CudaMagicError, match="file's name"):
        cudamagic.compile("my kernels/saxpy.cu")
    with pytest.raises(CudaMagicError, match="timeout needs the worker"):
        cudamagic.compile(SOURCE, isolate=False, timeout=1)
    with pytest.raises(CudaMagicError, match="compiler-error") as caught:
        cudamagic.compile("__global__ void k() { oops; }", device="cpu")
    assert pickle.loads(pickle.dumps(caught.value)).diagnostics == caught.value.diagnostics


def test_threads_may_launch_at_once(device):
    module = cudamagic.compile(SOURCE, device=device)
    x, ys = np.ones(100, "f4"), np.zeros((8, 100), "f4")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: module.saxpy[1, 128](row, x, ys[row], 100), range(8)))
    assert (ys == np.arange(8)[:, None]).all()


@pytest.fixture(params=["cupy", "torch"])
def ones(request):
    library = pytest.importorskip(request.param)
    where = {"device": "cuda"} if request.param == "torch" else {}
    return lambda n, dtype="float32": library.ones(n, dtype=getattr(library, dtype), **where)


@pytest.mark.gpu
def test_a_hot_loop_sees_new_values_and_is_still_checked(ones):
    launch = cudamagic.compile(SOURCE, device="gpu", isolate=False).saxpy[1, 128]
    x, y, z = ones(100), ones(100), ones(100)
    for step in range(50):
        launch(float(step), x, y if step % 2 else z, 100)
    assert (y == 626).all() and (z == 601).all()
    for arguments, code in (
        ((1.0, ones(100, "float64"), y, 100), "wrong-element-type"),
        ((1e60, x, y, 100), "scalar-does-not-fit"),
        ((1e-60, x, y, 100), "scalar-does-not-fit"),
        ((1.0, x, y, 2**31), "scalar-does-not-fit"),
        ((1.0, x, y), "wrong-argument-count"),
    ):
        assert refusal(launch, *arguments) == code
    thread = threading.Thread(target=launch, args=(1.0, x, y, 100))
    thread.start()
    thread.join()
    launch(1.0, x, y[::2], 50)
    assert y[:2].tolist() == [628, 627]


@pytest.mark.gpu
def test_check_only_launches_nothing_in_this_process(ones):
    x = ones(100)
    cudamagic.compile(SOURCE, device="gpu", isolate=False, check_only=True).saxpy[1, 128](1.0, x, x, 100)
    assert (x == 1).all()


@pytest.mark.gpu
def test_a_repeat_refuses_what_is_no_bool(ones):
    source = "__global__ void put(float* x, bool on, int i) { *x = on + i; }"
    launch, x = cudamagic.compile(source, device="gpu", isolate=False).put[1, 1], ones(1)
    for step in range(20):
        launch(x, 1, step)
    assert refusal(launch, x, 5, 0) == "scalar-does-not-fit" and x[0] == 20


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_launches_join_the_callers_stream(library):
    """Only work on the capturing stream enters a graph."""
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    x = cupy.ones(32, "f4") if library == "cupy" else torch.ones(32, device="cuda")
    launch = cudamagic.compile(SOURCE, device="gpu", isolate=False)["maths::twice<float>"][1, 32]
    launch(x)
    torch.cuda.synchronize()
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        stream.begin_capture()
        launch(x)
        graph = stream.end_capture()
    assert (x == 2).all()
    graph.launch(stream)
    stream.synchronize()
    assert (x == 4).all()


GROUPS = """#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__global__ void ranks(float* x) { x[blockIdx.x] += cg::this_cluster().block_rank(); }
__global__ void rotate(float* x) {
    float next = x[(blockIdx.x + 1) % gridDim.x];
    cg::this_grid().sync();
    x[blockIdx.x] = next;
}"""


@pytest.mark.gpu
def test_clusters_in_this_process(ones):
    if cudamagic.run("", device="gpu").device.capability < (9, 0):
        pytest.skip("this card has no clusters")
    kernel, x = cudamagic.compile(GROUPS, device="gpu", isolate=False, cluster=4).ranks, ones(8)
    for _ in range(3):
        kernel[8, 1](x)
    assert x.tolist() == [1, 4, 7, 10] * 2
    assert "cluster" in refusal(kernel[6, 1], x)


@pytest.mark.gpu
def test_cooperative_launches_in_this_process(ones):
    source = GROUPS.replace("cg::this_cluster().block_rank()", "0")  # which older cards lack
    kernel, x = cudamagic.compile(source, device="gpu", isolate=False, cooperative=True).rotate, ones(8).cumsum(0)
    for _ in range(3):
        kernel[8, 1](x)
    assert x.tolist() == [4, 5, 6, 7, 8, 1, 2, 3]
    assert "cooperative" in refusal(kernel[100_000, 1], ones(100_000))


@pytest.mark.gpu
def test_a_repeat_takes_a_null_pointer_but_no_pending_conjugation():
    torch = pytest.importorskip("torch")
    source = "__global__ void get(float* y, const float2* x, const float* scale) { *y += x->y * (scale ? *scale : 1); }"
    launch = cudamagic.compile(source, device="gpu", isolate=False).get[1, 1]
    y, x = torch.zeros(1, device="cuda"), torch.full((1,), 2j, device="cuda")
    for scale in (None, None, torch.ones(1, device="cuda") * 10, None):
        launch(y, x, scale)
    assert refusal(launch, y, x.conj(), None) == "unusable-array" and y.item() == 26
    assert len(launch._repeats) == 2


@pytest.mark.gpu
def test_a_refusal_of_the_driver_is_a_diagnostic_in_this_process():
    interface = {"shape": (32,), "typestr": "<f4", "data": (4096, False), "version": 3}
    launch = cudamagic.compile(SOURCE, device="gpu", isolate=False)["maths::twice<float>"][1, 32]
    with pytest.raises(CudaMagicError, match="driver-error") as caught:
        launch(SimpleNamespace(__cuda_array_interface__=interface))
    assert not isinstance(caught.value.__context__.__context__, KeyError)


def test_a_repeated_launch_is_checked_for_whatever_has_changed(device):
    twice = "template <class T> __global__ void twice(T* x) { x[threadIdx.x] *= 2; }"
    module = cudamagic.compile(SOURCE + twice, device=device)
    saxpy, x, y = module.saxpy[1, 128], np.ones(100, "f4"), np.zeros(100, "f4")
    for a in (1.0, 2.0, 3.0, 4.0):
        assert [each.state for each in saxpy(a, x, y, 100).arrays] == ["unchanged", "changed"]
    other = np.zeros(100, "f4")
    saxpy(5.0, y, other, 100)
    assert (y == 10).all() and (other == 50).all()
    gone = weakref.ref(other)
    del other
    assert gone() is None

    assert refusal(saxpy, 1e60, x, y, 100) == "scalar-does-not-fit"
    assert refusal(saxpy, 1.0, x, y, 128) == "out-of-bounds"
    assert refusal(saxpy, 1.0, x, np.broadcast_to(y, 100), 100) == "read-only-array"
    for _ in range(3):
        with pytest.warns(UserWarning, match="grid-too-small"):
            saxpy(0.0, np.ones(200, "f4"), np.ones(200, "f4"), 200)
    every_other = np.zeros(200, "f4")
    saxpy(1.0, x, every_other[::2], 100)
    assert every_other.tolist() == [1, 0] * 100
    for dtype in ("f4", "f4", "f4", "i4", "f8", "f4"):
        values = np.full(4, 3, dtype)
        module.twice[1, 4](values)
        assert values.tolist() == [6] * 4


SCATTER = "__global__ void scatter(float a, const int* at, float* y) { y[at[threadIdx.x]] += a; }"


@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_repeats_keep_their_own_arrays_and_outlast_a_fault_and_a_worker(device, library):
    xp = pytest.importorskip(library)
    scatter, at = cudamagic.compile(SCATTER, device=device).scatter[1, 4], xp.arange(4, dtype="i4")
    short, long, other = xp.zeros(4, "f4"), xp.zeros(8, "f4"), xp.zeros(4, "f4")
    for a in range(5):  # one engine serves them in turn, each with its own bounds
        for y, places in ((short, at), (long, at + 4), (other, at), (long, at + 4), (short, at)):
            report = scatter(float(a), places, y)
    assert [each.tolist() for each in (short, long, other)] == [[20] * 4, [0] * 4 + [20] * 4, [10] * 4]
    assert report.arrays[1].values.tolist() == [20] * 4 and report.launches[0].seconds > 0
    assert refusal(scatter, 0.0, at + 4, short) == "out-of-bounds"
    scatter(1.0, at, short)
    for _ in range(3):
        scatter(0.0, at, short)
    os.kill((pool.GPU if device == "gpu" else pool.CPU).process.pid, signal.SIGKILL)  # while it waits for the next
    for _ in range(3):
        scatter(1.0, at, short)
    assert short.tolist() == [24] * 4


@pytest.mark.gpu
def test_a_repeat_on_the_same_tensors_follows_their_stream_and_tells_autograd():
    torch = pytest.importorskip("torch")
    saxpy = cudamagic.compile(SOURCE, device="gpu").saxpy[1, 4]
    x, y = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    for a in (1.0, 2.0, np.float32(3), 4.0):
        saxpy(a, x, y, 4)
    assert (y.tolist(), y._version) == ([10] * 4, 4)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(5)
        saxpy(1.0, x, y, 4)
    assert y.tolist() == [15] * 4
    gone = weakref.ref(x)
    x = x.clone()
    assert gone() is None
    for _ in range(2):
        saxpy(0.0, x, y, 4)
    assert refusal(saxpy, 1e-60, x, y, 4) == "scalar-does-not-fit"


@pytest.mark.gpu
def test_a_repeat_reaches_new_memory_at_the_address_of_some_that_was_freed():
    cupy = pytest.importorskip("cupy")
    scatter, at = cudamagic.compile(SCATTER, device="gpu").scatter[1, 4], cupy.arange(4, dtype="i4")
    with cupy.cuda.using_allocator(None):  # each array is freed as soon as it is dropped
        for a in range(40):
            y = cupy.zeros(1 << 20, "f4")
            for _ in range(2):
                scatter(float(a), at, y)
            assert y[:5].get().tolist() == [2 * a] * 4 + [0]
            del y

"""Kernels that launch kernels, in cells with statements or flags."""

import numpy as np
import pytest

import cudamagic
from cudamagic.backends.gpu.checked_build import READS_AND_WRITES
from cudamagic.backends.gpu.child_launch_log import LOG_VARIABLE
from cudamagic.compiler.builder import build
from cudamagic.devices.models import model
from cudamagic.frontends.statements.headers import shipped
from cudamagic.model.job import Job
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.runtime.process.gpu_builds import gpu_build

KERNELS = """template <class T> __global__ void fill(T* x, T value) { x[threadIdx.x] = value + threadIdx.x; }
__global__ void total(int* x, int n) { for (int i = 1; i < n; i++) x[0] += x[i]; }
__global__ void parent(int* x, int n) {
    total<<<1, 1, 0, cudaStreamTailLaunch>>>(x, n);
    fill<<<1, n>>>(x, 10);
}
"""


def test_statements_and_flags(cells):
    x = np.zeros(4, np.int32)
    report = cells.clean(KERNELS + "parent<<<1, 1>>>(x, n);", x=x, n=4)
    assert x.tolist() == [46, 11, 12, 13]
    assert len(report.launches) == 1
    assert "Kernels launched 2 grids" in str(report)
    cells.clean("parent<<<1, 1>>>(x, n); parent<<<1, 1>>>(x + 2, n);", n=2)
    assert x.tolist() == [21, 11, 21, 11]
    report = cells.clean(KERNELS, {"grid": 1, "block": 1, "why": "x[1]"}, n=3)
    assert x.tolist() == [33, 11, 12, 11]
    assert "that kernel launches others" in report.why.note


def test_a_parents_own_traffic_is_not_given_as_the_total(cells):
    report = cells.clean(KERNELS, {"grid": 1, "block": 1, "profile": True}, x=np.zeros(4, np.int32), n=3)
    assert report.profiles[0].totals is None and "its child launches are not counted" in str(report)


@pytest.mark.parametrize(("n", "code"), [(5, "out-of-bounds"), (2000, "block-too-large")])
def test_an_error_names_the_parent(cells, n, code):
    report = cells.run(KERNELS + "parent<<<1, 1>>>(x, n);", x=np.zeros(4, np.int32), n=n)
    (error,) = (each for each in report.diagnostics if each.severity == "error")
    assert error.code == code
    assert "thread 0 of block 0 of the kernel parent" in error.message
    assert 5 in [span.line for span in (error.span, *error.related)]


def test_the_runtime_in_kernels_and_in_statements(cells):
    x = np.zeros(4, np.int32)
    report = cells.clean(
        """__device__ int rounds;
        __global__ void count(int* to, int left) {
            to[left] = ++rounds;
            if (left) count<<<1, 1, 0, cudaStreamFireAndForget>>>(to, left - 1);
        }
        __global__ void release(int* scratch) { cudaFree(scratch); }
        __global__ void parent(int* out) {
            cudaStream_t stream;
            int* scratch;
            cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
            if (cudaMalloc(&scratch, 16) != cudaSuccess) return;
            count<<<1, 1, 0, stream>>>(scratch, 3);
            cudaMemcpyAsync(out, scratch, 16, cudaMemcpyDeviceToDevice, stream);
            release<<<1, 1, 0, stream>>>(scratch);
            cudaStreamDestroy(stream);
        }
        int* out;
        cudaMallocManaged(&out, 16);
        parent<<<1, 1>>>(out);
        cudaDeviceSynchronize();
        printf("%d", out[0]);
        cudaMemcpy(x, out, 16, cudaMemcpyDefault);
        cudaFree(out);""",
        x=x,
    )
    assert (report.printed, x.tolist()) == ("4", [4, 3, 2, 1])


def test_a_kernel_whose_only_launch_is_of_itself(cells):
    x = np.zeros(1, np.int32)
    cells.clean(
        """__global__ void again(int* x, int left) {
            if (left) again<<<1, 1, 0, cudaStreamTailLaunch>>>(x, left - 1);
            *x += cudaGetLastError() == cudaSuccess;
        }
        again<<<1, 1>>>(x, 99);""",
        x=x,
    )
    assert x[0] == 100


LATE_PARENT = """__global__ void fill(int* x) { x[threadIdx.x] = 1; }
__global__ void parent(int* x, int n, int every) {
    if (blockIdx.x % every == 30001 % every && threadIdx.x == 7)
        fill<<<1, n>>>(x);
}
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("n", "sanitize", "code"),
    [(5, None, "out-of-bounds"), (2000, None, "block-too-large"), (0, False, "size-not-positive")],
)
def test_a_gpu_names_a_parent_that_the_cpu_engine_did_not_sample(n, sanitize, code):
    names = {"x": np.zeros(4, np.int32), "n": n, "every": 40000}
    report = cudamagic.run(LATE_PARENT, names, grid=40000, block=64, device="gpu", sanitize=sanitize)
    (error,) = (each for each in report.diagnostics if each.severity == "error")
    assert error.code == code and "thread 7 of block 30001 of the kernel parent" in error.message, report
    assert 4 in [span.line for span in (error.span, *error.related)] and not names["x"].any()


@pytest.mark.gpu
def test_a_gpu_holds_more_pending_launches_than_its_default_and_times_them():
    names = {"x": np.zeros(4, np.int32), "n": 4, "every": 1}
    report = cudamagic.run(LATE_PARENT, names, grid=5000, block=32, device="gpu", bench=True)
    assert report.ok and names["x"].all() and "Kernels launched 5,000 grids" in str(report), report


def test_the_build_for_a_gpu_links_with_the_device_runtime():
    device, prelude = model("h100"), "#define CUDAMAGIC_KERNELS_LAUNCH\n"
    prelude += "".join(map(shipped, ("statements.cuh", "runtime.cuh", "children.cuh")))
    recursive = "__global__ void again(int left) { if (left) again<<<1, 1>>>(left - 1); }"
    built = build(Source(KERNELS + recursive), device, Options(), before=[Source(prelude, "<statements>")])
    for variant in (None, READS_AND_WRITES):
        cubin = gpu_build(Job(built, device, (), (), is_open=True), variant).image()
        assert b"__cudaCDP2LaunchDeviceV2" in cubin and LOG_VARIABLE.encode() in cubin

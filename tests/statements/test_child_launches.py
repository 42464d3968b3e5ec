"""Kernels that launch kernels, in cells with statements or flags."""

import numpy as np
import pytest

import cudamagic

KERNELS = """template <class T> __global__ void fill(T* x, T value) { x[threadIdx.x] = value + threadIdx.x; }
__global__ void total(int* x, int n) { for (int i = 1; i < n; i++) x[0] += x[i]; }
__global__ void parent(int* x, int n) {
    total<<<1, 1, 0, cudaStreamTailLaunch>>>(x, n);
    fill<<<1, n>>>(x, 10);
}
"""


def test_statements_and_flags(planned):
    x = np.zeros(4, np.int32)
    report = planned.clean(KERNELS + "parent<<<1, 1>>>(x, n);", x=x, n=4)
    assert x.tolist() == [46, 11, 12, 13]
    assert len(report.launches) == 1
    assert "Kernels launched 2 grids" in str(report)
    planned.clean("parent<<<1, 1>>>(x, n); parent<<<1, 1>>>(x + 2, n);", n=2)
    assert x.tolist() == [21, 11, 21, 11]
    planned.clean(KERNELS, {"grid": 1, "block": 1}, n=3)
    assert x.tolist() == [33, 11, 12, 11]


@pytest.mark.parametrize(("n", "code"), [(5, "out-of-bounds"), (2000, "block-too-large")])
def test_an_error_names_the_parent(planned, n, code):
    report = planned.run(KERNELS + "parent<<<1, 1>>>(x, n);", x=np.zeros(4, np.int32), n=n)
    (error,) = (each for each in report.diagnostics if each.severity == "error")
    assert error.code == code
    assert "thread 0 of block 0 of the kernel parent" in error.message
    assert 5 in [span.line for span in (error.span, *error.related)]


def test_the_runtime_in_kernels_and_in_statements(planned):
    x = np.zeros(4, np.int32)
    report = planned.clean(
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


def test_a_kernel_whose_only_launch_is_of_itself(planned):
    x = np.zeros(1, np.int32)
    planned.clean(
        """__global__ void again(int* x, int left) {
            if (left) again<<<1, 1, 0, cudaStreamTailLaunch>>>(x, left - 1);
            *x += cudaGetLastError() == cudaSuccess;
        }
        again<<<1, 1>>>(x, 99);""",
        x=x,
    )
    assert x[0] == 100


@pytest.mark.gpu
def test_a_gpu_refuses_before_anything_runs():
    report = cudamagic.run(KERNELS, device="gpu")
    assert [each.code for each in report.diagnostics] == ["launch-in-kernel"]

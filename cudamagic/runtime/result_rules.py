"""Programs that run to their end, with wrong results."""

from collections.abc import Iterator
from dataclasses import replace

from cudamagic.diagnostics import Finding, Span, rule
from cudamagic.runtime.allocations import Allocation


@rule("missing-synchronize")
def not_waited_for(allocation: Allocation, writer: str, started: Span | None, span: Span | None) -> Iterator[Finding]:
    """A launch, or an asynchronous copy, returns before its work is done. Host code must wait for the result.

    On a GPU the program would see old values, or some old and some new. In a whole program, only the CPU engine
    finds this.

    Wrong:
        %%cuda_launch --device cpu
        __global__ void answer(int* x) { *x = 42; }
        int main() { int* x; cudaMallocManaged(&x, 4); answer<<<1, 1>>>(x); return *x - 42; }

    Right:
        %%cuda_launch --device cpu
        __global__ void answer(int* x) { *x = 42; }
        int main() { int* x; cudaMallocManaged(&x, 4); answer<<<1, 1>>>(x); cudaDeviceSynchronize(); return *x - 42; }
    """
    yield Finding(
        f"host code uses {allocation} without waiting for {writer}, which on a GPU may not have written it yet",
        "call cudaDeviceSynchronize() between the two",
        span or started,
        (replace(started, label="this returns before its work is done"),) if span and started else (),
    )


@rule("unset-memory", "warning")
def left_unset(allocation: Allocation, kernel: str, span: Span | None) -> Iterator[Finding]:
    """A kernel's results come from device memory that the program never filled. `cudaMalloc` does not clear it.

    The usual cause is a missing copy. Only the CPU engine finds this.

    Wrong:
        %%cuda_launch --device cpu
        __global__ void twice(const int* x, int* y) { *y = 2 * *x; }
        int main() {
            int h = 21, *x, *y; cudaMalloc(&x, 4); cudaMalloc(&y, 4);
            twice<<<1, 1>>>(x, y); cudaMemcpy(&h, y, 4, cudaMemcpyDeviceToHost);
        }

    Right:
        %%cuda_launch --device cpu
        __global__ void twice(const int* x, int* y) { *y = 2 * *x; }
        int main() {
            int h = 21, *x, *y; cudaMalloc(&x, 4); cudaMalloc(&y, 4);
            cudaMemcpy(x, &h, 4, cudaMemcpyHostToDevice);
            twice<<<1, 1>>>(x, y); cudaMemcpy(&h, y, 4, cudaMemcpyDeviceToHost);
        }
    """
    yield Finding(
        f"{kernel} reads {allocation}, which nothing has filled since it was allocated",
        "copy the data there with cudaMemcpy before the launch, or clear it with cudaMemset",
        span,
        (replace(allocation.span, label="allocated here"),) if allocation.span else (),
    )

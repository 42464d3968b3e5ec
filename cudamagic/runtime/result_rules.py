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

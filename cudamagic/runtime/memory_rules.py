"""Host code that takes one kind of memory for another, or uses what it does not have."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cudamagic.diagnostics import Diagnostic, Finding, Span, also, labelled, on_line, rule
from cudamagic.model.copy_rules import copy_out_of_bounds
from cudamagic.model.launch import Written
from cudamagic.runtime.allocations import Allocation

COPY_KINDS = (
    "cudaMemcpyHostToHost",
    "cudaMemcpyHostToDevice",
    "cudaMemcpyDeviceToHost",
    "cudaMemcpyDeviceToDevice",
    "cudaMemcpyDefault",
)


def history(allocation: Allocation) -> tuple[Span, ...]:
    """Where it was allocated and where it was freed, as a diagnostic's related places."""
    return labelled(allocation.span, "allocated here") + labelled(allocation.freed_at, "freed here")


@rule("host-pointer-to-kernel")
def host_pointer(
    kernel: str, span: Span | None, parameter: str = "", given: str = "", variable: str = ""
) -> Iterator[Finding]:
    """A kernel cannot reach the host's ordinary memory: a local or global array, `malloc`, `new` or a `std::vector`.

    Give it memory from `cudaMalloc` or `cudaMallocManaged`. A whole program may pass any pointer if its GPU reports
    `pageableMemoryAccess`, as some do; the CPU engine models those that do not.

    Wrong:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        int main() { int h[32]; fill<<<1, 32>>>(h); }

    Right:
        %%cuda_launch
        __global__ void fill(int* x) { x[threadIdx.x] = 1; }
        int main() { int* d; cudaMalloc(&d, 32 * sizeof(int)); fill<<<1, 32>>>(d); }
    """
    if not parameter:
        help = "a pointer inside a struct or an array needs its own cudaMalloc too: cudaMemcpy copies only its address"
        yield Finding(f"{kernel} follows a pointer to host memory, which kernels cannot reach", help, span)
        return
    what = f"{given}, a pointer to host memory," if given else "a pointer to host memory"
    help = "pass a pointer from cudaMalloc, and copy the data there with cudaMemcpy; or use cudaMallocManaged"
    if variable:
        help = (
            f"in host code {variable} is only a placeholder for the device's variable: use it by name in the kernel, "
            f"or pass the pointer from cudaGetSymbolAddress(&pointer, {variable})"
        )
    yield Finding(f"{kernel} is given {what} for {parameter}; kernels cannot reach it", help, span)


@rule("device-pointer-on-host")
def device_pointer(allocation: Allocation, offset: int, span: Span | None) -> Iterator[Finding]:
    """Host code cannot read or write memory from `cudaMalloc`. Only kernels and the runtime's copies can.

    Wrong:
        %%cuda_launch
        int main() { int* d; cudaMalloc(&d, sizeof(int)); *d = 1; }

    Right:
        %%cuda_launch
        int main() { int *d, h = 1; cudaMalloc(&d, sizeof(int)); cudaMemcpy(d, &h, sizeof h, cudaMemcpyHostToDevice); }
    """
    yield Finding(
        f"host code reads or writes {allocation}, which is device memory (at byte {offset:,} of {allocation.nbytes:,})",
        "copy between it and a host array with cudaMemcpy, or allocate it with cudaMallocManaged",
        span,
        history(allocation),
    )


@rule("use-after-free")
def used_after_free(user: str, allocation: Allocation, span: Span | None) -> Iterator[Finding]:
    """Host code used a pointer, or passed it to a kernel, after `cudaFree`, `cudaFreeHost` or `cudaDeviceReset`.

    Wrong:
        %%cuda_launch
        int main() { int* d; cudaMalloc(&d, 4); cudaFree(d); cudaMemset(d, 0, 4); }

    Right:
        %%cuda_launch
        int main() { int* d; cudaMalloc(&d, 4); cudaMemset(d, 0, 4); cudaFree(d); }
    """
    yield Finding(
        f"{user} uses {allocation} after it was freed by {allocation.freed_by}{on_line(allocation.freed_at)}",
        f"move {allocation.freed_by} after the last use",
        span,
        history(allocation),
    )


@rule("wrong-free")
def wrong_free(allocation: Allocation, span: Span | None) -> Iterator[Finding]:
    """Memory from CUDA goes back to CUDA. `free` and `delete` crash on it, even if it is managed or pinned.

    Wrong:
        %%cuda_launch
        int main() { int* d; cudaMalloc(&d, 4); cudaMemset(d, 0, 4); free(d); }

    Right:
        %%cuda_launch
        int main() { int* d; cudaMalloc(&d, 4); cudaMemset(d, 0, 4); cudaFree(d); }
    """
    message = f"free or delete is given {allocation}, which is {allocation.kind} memory from CUDA"
    yield Finding(message, f"use {allocation.freed_with}", span, history(allocation))


@also("out-of-bounds")
def written_past_end(allocation: Allocation) -> Iterator[Finding]:
    yield Finding(
        f"host code writes past the end of {allocation}, which has {allocation.nbytes:,} bytes",
        "the size that is allocated here is in bytes, so check its sizeof; and look for a loop with <= in place of <",
        allocation.span,
    )


def overrun(
    call: str, verb: str, allocation: Allocation, offset: int, nbytes: int, span: Span | None
) -> list[Diagnostic]:
    name, size = str(allocation), allocation.nbytes
    return copy_out_of_bounds(f"{call} {verb}", span, name, offset, nbytes, size, history(allocation))


def _misdirection(call: str, kind: int, ends: tuple[Written, Written], on_device: tuple[bool, bool]) -> tuple[str, str]:
    """`ends` and `on_device` are for the destination, then the source."""
    destination, source = (
        f"{end.text} (the {role})" if end.text else f"the {role}"
        for role, end in zip(("destination", "source"), ends, strict=True)
    )
    to, start = ("device" if there else "host" for there in on_device)
    truth = f"{destination} is {to} memory and {source} is {start} memory"
    if to == start:
        truth = f"both {destination} and {source} are {to} memory"
    actual = 2 * on_device[1] + on_device[0]
    help = f"write {COPY_KINDS[actual]}"
    if {kind, actual} == {1, 2}:
        help += ", or exchange the first two arguments: the destination comes first"
    elif actual == 0:
        help = "one of the two should be a pointer from cudaMalloc"
        if re.fullmatch(r"&\s*\w+", meant := ends[kind == 2].text):
            help = f"if {meant[1:].strip()} is a pointer from cudaMalloc, remove the & before it"
    return f"{call} is told {COPY_KINDS[kind]}, but {truth}", help


@rule("wrong-copy-direction")
def wrong_direction(
    call: str, kind: int, ends: tuple[Written, Written], on_device: tuple[bool, bool], span: Span | None
) -> Iterator[Finding]:
    """A copy's last argument says that one end is on the device, where it is ordinary host memory. Nothing is copied.

    Wrong:
        %%cuda_launch
        int main() { int h, *d; cudaMalloc(&d, 4); cudaMemcpy(&h, d, 4, cudaMemcpyHostToDevice); }

    Right:
        %%cuda_launch
        int main() { int h, *d; cudaMalloc(&d, 4); cudaMemcpy(&h, d, 4, cudaMemcpyDeviceToHost); }
    """
    yield Finding(*_misdirection(call, kind, ends, on_device), span)


@rule("doubtful-copy-direction", "warning")
def doubtful_direction(
    call: str, kind: int, ends: tuple[Written, Written], on_device: tuple[bool, bool], span: Span | None
) -> Iterator[Finding]:
    """A copy's last argument says that one end is on the host, where it is device memory.

    CUDA leaves the result undefined. Today's drivers go by the pointers and make the copy, and so does the CPU engine.

    Wrong:
        %%cuda_launch
        int main() { int *a, *b; cudaMalloc(&a, 4); cudaMalloc(&b, 4); cudaMemcpy(a, b, 4, cudaMemcpyHostToDevice); }

    Right:
        %%cuda_launch
        int main() { int *a, *b; cudaMalloc(&a, 4); cudaMalloc(&b, 4); cudaMemcpy(a, b, 4, cudaMemcpyDeviceToDevice); }
    """
    yield Finding(*_misdirection(call, kind, ends, on_device), span)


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

"""The rules about an array's memory: whether it can be reached, written, and written back."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cudamagic.arguments.layouts import is_native
from cudamagic.arguments.views import View
from cudamagic.diagnostics import Diagnostic, Finding, Span, rule


class Use(NamedTuple):
    name: str
    view: View
    writes: bool  # whether some pointer to it is not const
    span: Span | None
    is_tensor: bool  # PyTorch has its own words for copying


@rule("unusable-array")
def unusable_array(name: str, reason: str, remedy: str = "") -> Iterator[Finding]:
    """A kernel needs plain memory on the host or on a CUDA device: no Python objects, sparse or lazy arrays.

    It gets nothing but the bytes, so an array is also refused if they do not mean what it shows: if elements are
    masked, if the byte order is not the machine's, or if a tensor is quantized or has a pending conjugation.

    Setup:
        x = np.array([1, 2.5, 3], dtype=object)
    Wrong:
        %%cuda_launch --grid 1 --block 3
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    Right:
        x = x.astype(np.float32)
        %%cuda_launch --grid 1 --block 3
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    """
    yield Finding(f"{name} cannot be passed to a kernel: {reason}", remedy or "make it a dense array of numbers")


def foreign_byte_order(use: Use) -> list[Diagnostic]:
    if is_native(use.view.data.dtype):
        return []
    remedy = f"convert it: {use.name}.astype({use.name}.dtype.newbyteorder('='))"
    return unusable_array(use.name, "its byte order is big-endian, and a GPU's is little-endian", remedy)


@rule("read-only-array")
def read_only(use: Use) -> Iterator[Finding]:
    """A read-only or immutable array, such as a JAX array or a broadcast, suits only a `const` pointer.

    Setup:
        ones = np.broadcast_to(np.float32(1), 32)
        y = np.zeros(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void copy(float* ones, float* y) { y[threadIdx.x] = ones[threadIdx.x]; }
    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void copy(const float* ones, float* y) { y[threadIdx.x] = ones[threadIdx.x]; }
    """
    if use.writes and not use.view.data.flags.writeable:
        copy = f"{use.name}.clone()" if use.is_tensor else f"np.array({use.name})"
        yield Finding(
            f"{use.name} is read-only, but it is passed as a pointer that is not const",
            f"declare the pointer const if it only reads, or pass a writable copy: {copy}",
            use.span,
        )


@rule("column-major", "warning")
def column_major(use: Use) -> Iterator[Finding]:
    """A pointer carries no strides, so a kernel receives every array row by row, as `x[row * columns + column]`.

    A column-major array, such as a transpose, is repacked that way and written back. A kernel that expects
    the array's own memory order, column by column, would then read the wrong elements.

    Setup:
        x = np.arange(6, dtype=np.float32).reshape(2, 3).T
    Wrong:
        %%cuda_launch --grid 1 --block 6
        __global__ void number(float* x) { x[threadIdx.x] = threadIdx.x; }
    Right:
        x = x.copy(order="C")
        %%cuda_launch --grid 1 --block 6
        __global__ void number(float* x) { x[threadIdx.x] = threadIdx.x; }
    """
    data, name = use.view.data, use.name
    strides = [abs(stride) for stride, length in zip(data.strides, data.shape, strict=True) if length > 1]
    if data.size and len(strides) > 1 and all(0 < a < b for a, b in itertools.pairwise(strides)):
        by_rows = "contiguous()" if use.is_tensor else "copy(order='C')"
        yield Finding(
            f"{name} is stored column by column, but the kernel receives it repacked row by row",
            f"if the kernel indexes it by rows, make it row-major: {name} = {name}.{by_rows}\n"
            f"if it indexes by columns, pass the memory's own order: {name}.T",
            use.span,
        )


@rule("overlapping-views")
def overlapping_views(first: Use, second: Use) -> Iterator[Finding]:
    """A view with gaps reaches the kernel as a packed copy, so writes would not show where it overlaps.

    Views without gaps may overlap freely, and so may any that are only read, through `const` pointers.

    Setup:
        x = np.arange(32, dtype=np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32 --args (x, x[::-1])
        __global__ void copy(float* to, const float* from) { to[threadIdx.x] = from[threadIdx.x]; }
    Right:
        %%cuda_launch --grid 1 --block 32 --args (x, x[::-1].copy())
        __global__ void copy(float* to, const float* from) { to[threadIdx.x] = from[threadIdx.x]; }
    """
    if not (first.writes or second.writes):
        return
    strided, other = (second, first) if first.view.data.flags.c_contiguous else (first, second)
    copy = "clone()" if strided.is_tensor else "copy()"
    yield Finding(
        f"{strided.name} is a strided view that overlaps {'itself' if first is second else other.name}, "
        f"and the kernel may write to {'it' if first is second else 'one of them'}",
        f"pass a copy, {strided.name}.{copy}, or declare the pointers const if they only read",
        strided.span,
    )


def overlap_is_lost(first: View, second: View) -> bool:
    """Whether packing would part elements that share memory. For a view and itself: whether two of its own do."""
    if first.on_device != second.on_device or (first.data.flags.c_contiguous and second.data.flags.c_contiguous):
        return False
    return _overlaps_itself(first.data) if first is second else bool(np.shares_memory(first.data, second.data))


def _overlaps_itself(data: np.ndarray[Any, Any]) -> bool:
    """Two elements differ first on some axis; by symmetry, one of them can be taken to have index 0 there."""
    for axis in range(data.ndim):
        rest = data[(slice(0, 1),) * axis]
        head, tail = np.split(rest, [1], axis)
        if np.shares_memory(head, tail):
            return True
    return False

"""The arrays that a library call is given, and their checks against the allocations."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cudamagic.diagnostics import Diagnostic, Finding, Span, also, rule
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.poison import POISON, WORD_BYTES
from cudamagic.phrases import count
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.memory_rules import history
from cudamagic.runtime.ordering.operations import Memory, Operation, memory_of

Numbers = np.ndarray[Any, Any]


@dataclass
class Operand:
    name: str  # of the parameter
    pointer: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements; none is negative
    reads: bool = True
    writes: bool = False
    on_host: bool = False  # whether the library reaches it from host code
    may_be_unset: bool = False  # whether its factor is 0, or is not known yet
    layout: str = ""  # what the call takes it for, in words
    advice: str = ""  # for when it does not fit
    allocation: Allocation | None = None  # once it has been checked; None for ordinary host memory

    @functools.cached_property
    def nbytes(self) -> int:
        """From its first byte to its last."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize if all(self.shape) else 0

    @functools.cached_property
    def has_gaps(self) -> bool:
        return math.prod(self.shape) * self.dtype.itemsize != self.nbytes

    def view(self, memory: Any) -> Numbers:
        """`memory` is a buffer of its `nbytes`."""
        return np.ndarray(self.shape, self.dtype, memory, 0, self._byte_strides)

    @functools.cached_property
    def _byte_strides(self) -> list[int]:
        return [each * self.dtype.itemsize for each in self.strides]

    def is_unfilled(self, memory: Any) -> bool:
        """Whether its first and last words hold the pattern of fresh memory. `memory` is a buffer of its `nbytes`."""
        words = np.frombuffer(memory, np.uint32, self.nbytes // WORD_BYTES)
        return bool(len(words) and words[0] == words[-1] == POISON)

    def runs(self) -> tuple[Numbers, int]:
        """The offsets in its allocation of its stretches without gaps, and the bytes in each."""
        assert self.allocation
        starts, length = np.array([self.pointer - self.allocation.address]), 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if stride == length:
                length *= size
            else:
                starts = np.add.outer(np.arange(size) * stride * self.dtype.itemsize, starts).ravel()
        return starts, length * self.dtype.itemsize


class LibraryRun(Operation):
    """A library call's work, for the order of streams."""

    def __init__(self, name: str, span: Span | None, operands: Sequence[Operand]) -> None:
        self._operands = [(memory_of(each.allocation), each) for each in operands if each.allocation]
        written = {memory for memory, each in self._operands if each.writes}
        super().__init__(name, span, {memory: memory in written for memory, _ in self._operands})
        self.unset_reads: list[Diagnostic] = []

    def bytes_of(self, memory: Memory, *, writes: bool | None = None, strong: bool | None = None) -> ByteRanges:
        runs = [
            each.runs()
            for own, each in self._operands
            if own == memory and not strong and (writes is None or (each.writes if writes else each.reads))
        ]
        return ByteRanges.of([starts for starts, _ in runs], [length for _, length in runs])


@also("unset-memory", "warning")
def reads_unset_memory(call: str, operand: Operand, span: Span | None) -> Iterator[Finding]:
    array = operand.allocation
    assert array
    advice = f"copy the data to {array} with cudaMemcpy first, or clear it with cudaMemset"
    yield Finding(
        f"{call} reads {array} (its operand {operand.name}), which nothing has filled since it was allocated",
        f"{advice}; with a beta of 0 it is not read" if operand.writes and "gem" in call.lower() else advice,
        span,
        history(array),
    )


@also("wrong-element-type")
def operand_of_another_type(call: str, operand: Operand, span: Span | None) -> Iterator[Finding]:
    """For a notebook's array of floats. A call that takes `void*` is told their type, which no compiler checks."""
    array = operand.allocation.array if operand.allocation and operand.allocation.kind == "notebook" else None
    if array and array.dtype.kind == operand.dtype.kind == "f" and array.dtype != operand.dtype:
        yield Finding(
            f"{array.name} holds {array.dtype}, but {call} takes it for {operand.dtype} as its {operand.name}",
            f"convert it first: {array.name} = {array.name}.astype(np.{operand.dtype}); or name its type in the call",
            span,
        )


@rule("library-out-of-bounds")
def library_out_of_bounds(call: str, operand: Operand, array: Allocation, span: Span | None) -> Iterator[Finding]:
    """The sizes in a call of cuBLAS, cuFFT or cuRAND reach past the end of an array.

    The libraries count elements, not bytes, and cannot see where an array ends. cuBLAS stores a matrix column by
    column, so a leading dimension is the distance from one column to the next. C and NumPy store row by row.

    Setup:
        a, b, c = np.ones((2, 8), np.float32), np.ones((8, 4), np.float32), np.zeros((2, 4), np.float32)
    Wrong:
        %%cuda_launch
        cublasHandle_t handle;
        cublasCreate(&handle);
        float one = 1, zero = 0;
        cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 4, 8, &one, a, 8, b, 8, &zero, c, 4);
    Right:
        %%cuda_launch
        cublasHandle_t handle;
        cublasCreate(&handle);
        float one = 1, zero = 0;
        cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 2, 8, &one, b, 4, a, 8, &zero, c, 4);
    """
    size, offset = operand.dtype.itemsize, operand.pointer - array.address
    start = f" from element {offset // size:,}" if offset else ""
    yield Finding(
        f"{call} {'writes' if operand.writes else 'reads'} {operand.name} as {operand.layout or 'one number'}, which "
        f"spans {count(operand.nbytes // size, 'element')} of {size} bytes{start}, "
        f"but {array} has {array.nbytes // size:,}",
        operand.advice or "sizes are counts of elements, not of bytes; check them against the allocation",
        span,
        history(array),
    )

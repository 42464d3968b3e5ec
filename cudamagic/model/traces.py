"""What `--trace` and `--why` ask for, and what they find."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cudamagic.diagnostics import Span
from cudamagic.model.launch import Dim3


class ThreadChoice(NamedTuple):
    """A thread as the user gave it. Each index is a linear one, or a tuple of x, y and z."""

    block: int | tuple[int, ...]
    thread: int | tuple[int, ...]
    span: Span | None = None

    def within(self, grid: Dim3, block: Dim3) -> tuple[int, int] | None:
        """The linear indices of its block and of itself, if a launch of this shape has it."""
        numbers = linear_index(self.block, grid), linear_index(self.thread, block)
        return None if numbers[0] is None or numbers[1] is None else (numbers[0], numbers[1])


def linear_index(index: int | tuple[int, ...], sizes: Dim3) -> int | None:
    """None if it lies outside `sizes`."""
    if isinstance(index, int):
        return index if 0 <= index < sizes.size else None
    x, y, z = (*index, 0, 0)[:3]
    is_inside = all(0 <= each < size for each, size in zip((x, y, z), sizes, strict=True))
    return x + sizes.x * (y + sizes.y * z) if is_inside else None


@dataclass(frozen=True, slots=True)
class Access:
    """One number that was read or written."""

    element: str  # as the kernel would name it: "a[17]", "tile[2][3]", "points[4].x"
    array: str
    index: tuple[int, ...]
    value: Any


@dataclass
class TraceStep:
    """What a thread did on one line, up to a branch."""

    line: int
    file: str | None
    function: str
    depth: int  # of calls; 0 in the kernel itself
    lanes: tuple[int, ...]  # those of its warp that took the step with it
    values: dict[str, Any] = field(default_factory=dict)  # of the variables that it assigned
    reads: list[Access] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)
    condition: bool | None = None  # of the `if` or the loop that ends the step
    barrier: bool = False  # whether it ends at a barrier of the block


class SharedArray(NamedTuple):
    """A block's stores to one `__shared__` variable, as a traced thread could see them."""

    name: str
    shape: tuple[int, ...]
    stores: tuple[tuple[int, int, Any], ...]  # the step from which on it is there, a flat index, and the value


@dataclass(frozen=True, eq=False)
class Trace:
    kernel: str
    block: Dim3
    thread: Dim3
    lane: int
    warp_size: int  # the lanes that its warp has, which are fewer than 32 at the end of some blocks
    steps: tuple[TraceStep, ...] = field(repr=False)
    note: str = ""  # what was cut, or why the thread did not reach its end
    # For the stepper: each variable's value in each lane, by the index of the step that assigns it.
    lane_values: Mapping[int, Mapping[str, Mapping[int, Any]]] = field(default_factory=dict, repr=False)
    shared: tuple[SharedArray, ...] = field(default=(), repr=False)
    # With `--map`: for each array that its block read, `BY_THREAD`, `BY_WARP`, `BY_BLOCK` or 0 for each element.
    footprints: Mapping[str, np.ndarray[Any, Any]] = field(default_factory=dict, repr=False)

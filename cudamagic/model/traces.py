"""What `--trace` and `--why` ask for, and what they find."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np

from cudamagic.diagnostics import Span
from cudamagic.model.launch import Dim3

STEPPED = 300
"""For so many of a trace's first steps, it also has the other lanes' values and shared memory."""
_ROUNDING = 1e-5
EXAMPLES = 8
"""So many of the values on the way to an element are kept for each line, and of each input."""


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


class Store(NamedTuple):
    """A store of one number to shared memory."""

    step: int  # the index of the traced thread's step from which on it is there
    element: str
    place: tuple[int, ...]
    value: Any


class SharedArray(NamedTuple):
    """A block's stores to one `__shared__` variable, as a traced thread could see them."""

    name: str
    shape: tuple[int, ...]
    stores: tuple[Store, ...]


@dataclass(frozen=True, eq=False)
class Trace:
    kernel: str
    block: Dim3
    thread: Dim3
    lane: int
    warp_size: int  # the lanes that its warp has, which are fewer than 32 at the end of some blocks
    steps: tuple[TraceStep, ...] = field(repr=False)
    note: str = ""  # what was cut, or why the thread did not reach its end
    # For the stepper: by a step's index, what the warp assigned since the step before, by variable and lane.
    lane_values: Mapping[int, Mapping[str, Mapping[int, Any]]] = field(default_factory=dict, repr=False)
    shared: tuple[SharedArray, ...] = field(default=(), repr=False)
    # With `--map`: for each array that its block read, `BY_THREAD`, `BY_WARP`, `BY_BLOCK` or 0 for each element.
    footprints: Mapping[str, np.ndarray[Any, Any]] = field(default_factory=dict, repr=False)


class ElementChoice(NamedTuple):
    """The element that `--why` is to explain."""

    array: int  # an index into the job's arrays
    place: tuple[int, ...]
    seconds: float  # that its replays may take together
    may_race: bool  # whether several blocks may have written it with plain stores


@dataclass(frozen=True)
class Stage:
    """What one line did with the values that flowed into an element."""

    kernel: str  # empty for a call of the runtime
    line: int | None
    file: str | None
    action: str  # "read", "wrote", "updated", "computed", "copied", "set", or a warp function's name
    count: int = 0  # of its accesses
    threads: int = 0  # that made them
    examples: tuple[Access, ...] = ()
    launch: int | None = None  # an index into the report's launches


@dataclass(frozen=True, eq=False)
class Indices(Sequence[tuple[int, ...]]):
    """Some elements of an array, in row-major order. There may be millions, so each tuple is made when asked for."""

    mask: np.ndarray[Any, Any]  # in the array's shape
    examples: tuple[Access, ...]  # the first few, with the values that they had before the cell
    sample: np.ndarray[Any, Any]  # every so manieth element along each axis, for a picture

    @cached_property
    def _flat(self) -> np.ndarray[Any, Any]:
        return np.flatnonzero(self.mask)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.mask))

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return map(tuple, np.argwhere(self.mask).tolist())

    @overload
    def __getitem__(self, at: int) -> tuple[int, ...]: ...
    @overload
    def __getitem__(self, at: slice) -> list[tuple[int, ...]]: ...
    def __getitem__(self, at: int | slice) -> tuple[int, ...] | list[tuple[int, ...]]:
        if isinstance(at, slice):
            return [self[each] for each in range(len(self))[at]]
        return tuple(map(int, np.unravel_index(self._flat[at], self.mask.shape)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"[{', '.join(map(str, self[:EXAMPLES]))}{', ...' * (len(self) > EXAMPLES)}]"


@dataclass(frozen=True, eq=False)
class Why:
    """Where an element's value came from. The fields of the last writer are None if no thread wrote it."""

    array: str
    index: tuple[int, ...]
    value: Any = None
    launch: int | None = None  # an index into the report's launches
    kernel: str | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    line: int | None = None
    file: str | None = None
    inputs: Mapping[str, Indices] = field(default_factory=dict)  # as they were before the cell
    stages: tuple[Stage, ...] = field(default=(), repr=False)  # the latest first
    note: str = ""  # where and why the search ended early
    replayed: bytes = field(default=b"", repr=False)  # what the last writer's replay left in the element

    @property
    def other_value(self) -> Any:
        """What the replay gave, if that is not the `value`, even allowing for a GPU's rounding; else None."""
        value = np.asarray(self.value)
        if len(self.replayed) != value.nbytes or value.dtype.kind not in "biufc":
            return None
        other = np.frombuffer(self.replayed, value.dtype)[0]
        is_same = (
            np.allclose(other, value, _ROUNDING, 0, equal_nan=True) if value.dtype.kind in "fc" else other == value
        )
        return None if is_same else other

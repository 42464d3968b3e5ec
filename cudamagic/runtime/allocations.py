"""The memory that the runtime has handed out, and what any pointer points into."""

import bisect
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cudamagic.diagnostics import Span
from cudamagic.model.ctype import CType, Pointer
from cudamagic.model.job import Array
from cudamagic.model.textures import Texels
from cudamagic.system import mappings_between

Kind = Literal["device", "managed", "pinned", "registered", "notebook"]
"""An array of the notebook suits either side of a copy, as managed memory does."""

_FREED_REMEMBERED = 10_000


@dataclass(eq=False)
class Allocation:
    address: int
    nbytes: int
    kind: Kind
    name: str = ""  # of the pointer that first held it, or of the variable that it is
    span: Span | None = None
    is_variable: bool = False
    outlives_reset: bool = False  # as memory from a pool does
    has_slack: bool = False  # whether unused bytes follow it on a GPU, so that a pointer just outside is in no other
    array: Array | None = None  # its elements, if they are known
    texels: Texels | None = None  # if it is a CUDA array
    size_text: str = ""  # its size, as the user wrote that
    is_held_by_graph: bool = False  # a graph allocates or frees it, so it keeps its address while it is freed
    freed_by: str = ""  # the call
    freed_at: Span | None = None
    born: float = field(default_factory=time.perf_counter)

    @property
    def end(self) -> int:
        return self.address + self.nbytes

    @property
    def on_host(self) -> bool:
        return self.kind in ("pinned", "registered")

    @property
    def device_bytes(self) -> int:
        return self.nbytes if self.kind == "device" and not self.is_variable else 0

    def as_array(self, pointer: CType | None = None) -> Array:
        """An array of the elements that a `pointer` of this type sees in it; else of its own elements, or of bytes."""
        if self.array and not pointer:
            return self.array
        size = max(pointer.target.size if isinstance(pointer, Pointer) and pointer.target else 1, 1)
        return Array(str(self), np.dtype(f"V{size}" if size > 1 else "uint8"), (self.nbytes // size,), self.nbytes)

    @property
    def freed_with(self) -> str:
        if self.texels:
            return "cudaFreeArray"
        return {"pinned": "cudaFreeHost", "registered": "cudaHostUnregister"}.get(self.kind, "cudaFree")

    def __str__(self) -> str:
        return self.name or f"the allocation{f' of line {self.span.line}' if self.span else ''}"


class _ByAddress:
    def __init__(self) -> None:
        self.known: dict[int, Allocation] = {}  # the oldest first
        self._starts: list[int] = []

    def add(self, allocation: Allocation) -> None:
        if allocation.address not in self.known:
            bisect.insort(self._starts, allocation.address)
        self.known[allocation.address] = allocation

    def remove(self, address: int) -> None:
        if self.known.pop(address, None):
            del self._starts[bisect.bisect_left(self._starts, address)]

    def before(self, pointer: int) -> Allocation | None:
        """The last that starts at or before `pointer`."""
        index = bisect.bisect_right(self._starts, pointer)
        return self.known[self._starts[index - 1]] if index else None


class Allocations:
    """`discover` finds memory that host code got from elsewhere, such as a library.

    `is_hosts` says whether an address that is in no allocation is one of host memory.
    """

    def __init__(self, discover: Callable[[int], Allocation | None], is_hosts: Callable[[int], bool]) -> None:
        self.reserved = range(0)  # addresses that are never the host's, though it may be able to read them
        self.kernels_reach_host = False  # whether they can use ordinary memory of the host
        self.version = 0  # grows whenever the live allocations change
        self.device_bytes = 0  # in the live ones that host code has allocated on the device
        self._discover, self._is_hosts = discover, is_hosts
        self._live, self._freed = _ByAddress(), _ByAddress()

    def add(self, allocation: Allocation) -> None:
        self.version += 1
        self.device_bytes += allocation.device_bytes
        self._live.add(allocation)

    def discard(self, allocation: Allocation) -> None:
        """Undoes `add`, without remembering it as freed."""
        self.version += 1
        self.device_bytes -= allocation.device_bytes
        self._live.remove(allocation.address)

    def remove(self, allocation: Allocation, call: str, span: Span | None) -> None:
        self.discard(allocation)
        if allocation.kind != "registered" and not allocation.is_variable:
            allocation.freed_by, allocation.freed_at = call, span
            self._freed.add(allocation)
            if len(self._freed.known) > _FREED_REMEMBERED:
                self._freed.remove(next(iter(self._freed.known)))

    def restore(self, allocation: Allocation) -> None:
        """The call that was to free it has failed, or a graph has allocated it again."""
        self._freed.remove(allocation.address)
        allocation.freed_by, allocation.freed_at = "", None
        self.add(allocation)

    def live(self) -> list[Allocation]:
        return list(self._live.known.values())

    def find(self, pointer: int) -> Allocation | None:
        """The allocation that `pointer` is in, or just past the end of."""
        found = self._live.before(pointer)
        # What follows registered memory is the host's own.
        if found and pointer < found.end + (found.kind != "registered"):
            return found
        return self._discover(pointer) if pointer else None

    def overlapping(self, pointer: int, nbytes: int) -> Allocation | None:
        found = self._live.before(pointer + nbytes - 1)
        return found if found and pointer < found.end else None

    def latest_at(self, pointer: int) -> Allocation | None:
        """The last that the program made there, freed or not."""
        nearest = filter(None, (self._live.before(pointer), self._freed.before(pointer)))
        return next((each for each in nearest if pointer < each.end), None)

    def find_freed(self, pointer: int) -> Allocation | None:
        """For a pointer that `find` does not know. The host's allocator may have taken its address since."""
        found = self._freed.before(pointer)
        return found if found and pointer < found.end and not self.is_host_memory(pointer) else None

    def is_host_memory(self, pointer: int) -> bool:
        return pointer not in self.reserved and self._is_hosts(pointer)


def is_readable(pointer: int) -> bool:
    return any(permissions.startswith("r") for permissions in mappings_between(pointer, pointer + 1))

"""A launch, a copy or a set, with the memory that it uses."""

import functools
import re
import struct
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cudamagic.checks.coverage.accesses import parameter_fields
from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.model.build import Build, Kernel, Variable
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.ctype import Pointer
from cudamagic.model.launch import Launch
from cudamagic.ptx.analysis.footprint import Footprint, footprint
from cudamagic.ptx.analysis.pointers import ESCAPES, WRITES, pointer_uses
from cudamagic.ptx.editing import entry_text
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import Box, Extent
from cudamagic.runtime.ordering.happens_before import Position

Memory = Allocation | str
"""A `__device__` or `__constant__` variable goes by its name, since kernels reach it with no pointer."""

_NO_BYTES = ByteRanges.of([], [])
_DEFAULT_KIND = 4  # cudaMemcpyDefault


class Operation:
    position: Position  # once it is in a stream
    unset_reads: Sequence[Diagnostic] = ()  # of a library, once its work is done

    def __init__(self, name: str, span: Span | None, may_write: Mapping[Memory, bool]) -> None:
        """`may_write` has all the memory that it may use."""
        self.name, self.span, self.may_write = name, span, may_write

    def bytes_of(self, memory: Memory, *, writes: bool | None = None, strong: bool | None = None) -> ByteRanges:
        """Those that it is certain to use. See `Footprint.bytes_of`."""
        return _NO_BYTES

    def uses_indirectly(self, memory: Memory, *, writes: bool | None = None, strong: bool | None = None) -> bool:
        """Whether it is certain to use some bytes there, which loaded data chooses."""
        return False

    def is_exempt_from(self, other: "Operation") -> bool:
        """Whether the two may meet in memory with no harm, in whatever order they run."""
        return False


class End(NamedTuple):
    """What a copy reads or writes, or a set writes."""

    allocation: Allocation | None  # None for ordinary host memory
    box: Box
    text: str = ""  # as the user wrote it

    @property
    def memory(self) -> Memory | None:
        return self.allocation and memory_of(self.allocation)


def memory_of(allocation: Allocation) -> Memory:
    return allocation.name if allocation.is_variable else allocation


class Transfer(Operation):
    """A copy or, without a `source`, a set or a release."""

    def __init__(self, name: str, span: Span | None, destination: End, source: End | None, extent: Extent) -> None:
        ends = ((source, False), (destination, True))
        super().__init__(name, span, {end.memory: writes for end, writes in ends if end and end.memory})
        self.destination, self.source, self.extent = destination, source, extent

    def bytes_of(self, memory: Memory, *, writes: bool | None = None, strong: bool | None = None) -> ByteRanges:
        ends = ((self.source, False), (self.destination, True))
        chosen = [end for end, written in ends if end and end.memory == memory and writes in (None, written)]
        rows = [] if strong else [self._rows(end) for end in chosen]
        return ByteRanges.of(rows, [self.extent.width] * len(rows))

    def is_exempt_from(self, other: Operation) -> bool:
        """The same copy twice leaves the same bytes, as when each stream uploads a table that all of them use."""
        return isinstance(other, Transfer) and self.source is not None and self._ends() == other._ends()

    def stretch(self, end: End | None) -> range:
        """The offsets in its allocation from the first byte of one of its ends to the last, gaps included."""
        start = end.box.address - end.allocation.address if end and end.allocation else 0
        return range(start, start + end.box.reach(self.extent) if end else 0)

    def _ends(self) -> object:
        return self.destination.box, self.source and self.source.box, self.extent

    def _rows(self, end: End) -> np.ndarray:
        assert end.allocation
        box, (_, height, depth) = end.box, self.extent
        rows = np.add.outer(np.arange(depth) * box.slice_pitch, np.arange(height) * box.pitch)
        return rows + (box.address - end.allocation.address)


class KernelFacts:
    """What does not change from one launch of a kernel to the next."""

    def __init__(self, build: Build, kernel: Kernel) -> None:
        self.ptx, self._kernel = build.ptx, kernel
        text = entry_text(build.ptx, kernel.symbol)
        fields = parameter_fields(kernel).items()
        self.pointers = {at: each.type for at, each in fields if isinstance(each.type, Pointer)}
        self.variables: Sequence[Variable] = [
            each for each in build.variables if each.space != "shared" and each.symbol in text
        ]
        # With a system-wide fence or atomic, or a volatile access, it may talk to the host while it runs.
        self.signals_host = bool(re.search(r"\.sys\b|\b(ld|st)\.volatile\.(?!shared)", text))
        self.has_fence = bool(re.search(r"\b(membar|fence)\b|\.(acquire|release|acq_rel)\b", text))
        self.fetches = bool(re.search(r"\b(tex|tld4|suld)\.", text))  # from memory that it has no pointer to
        self.makes_calls = bool(re.search(r"\bcall\b", text))  # as printf and assert are

    @functools.cached_property
    def written(self) -> frozenset[int]:
        """The offsets of the pointers that its code may write through."""
        uses = pointer_uses(self.ptx, self._kernel)
        return frozenset(at for at in self.pointers if uses[at] & {WRITES, ESCAPES})


class KernelRun(Operation):
    def __init__(self, launch: Launch, facts: KernelFacts, allocations: Allocations) -> None:
        self.launch, self.facts = launch, facts
        self.pointers: dict[int, tuple[Memory, int]] = {}
        may_write: dict[Memory, bool] = {each.name: each.space != "const" for each in facts.variables}
        for at, pointer in facts.pointers.items():
            (address,) = struct.unpack_from("Q", launch.parameters, at)
            if address and (allocation := allocations.find(address)):
                memory = memory_of(allocation)
                self.pointers[at] = memory, address - allocation.address
                may_write[memory] = may_write.get(memory) or not pointer.const
        super().__init__(launch.configuration.kernel.name, launch.configuration.site.span, may_write)
        self._bytes: dict[object, ByteRanges] = {}

    @property
    def outputs(self) -> set[Memory]:
        """What its code may write through its arguments."""
        return {memory for at, (memory, _) in self.pointers.items() if at in self.facts.written}

    def bytes_of(self, memory: Memory, *, writes: bool | None = None, strong: bool | None = None) -> ByteRanges:
        key = memory, writes, strong
        if key not in self._bytes:
            self._bytes[key] = self._footprint.bytes_of(self._key(memory), writes=writes, strong=strong)
        return self._bytes[key]

    def uses_indirectly(self, memory: Memory, *, writes: bool | None = None, strong: bool | None = None) -> bool:
        return any(each.matches(self._key(memory), writes, strong) for each in self._footprint.indirect)

    def is_exempt_from(self, other: Operation) -> bool:
        """Kernels with fences may order their own accesses. Equal launches that only fill their outputs agree."""
        if not isinstance(other, KernelRun):
            return False
        one, two = self.launch.configuration, other.launch.configuration
        if (one.kernel, one.grid, one.block, self.launch.parameters) == (
            (two.kernel, two.grid, two.block, other.launch.parameters)
        ):
            return not any(
                self.bytes_of(each, writes=False) and self.bytes_of(each, writes=True) for each in self.may_write
            )
        return self.facts.has_fence and other.facts.has_fence

    def _key(self, memory: Memory) -> Hashable:
        return next((each.symbol for each in self.facts.variables if each.name == memory), memory)

    @functools.cached_property
    def _footprint(self) -> Footprint:
        pointers = {at: (self._key(memory), offset) for at, (memory, offset) in self.pointers.items()}
        return footprint(self.facts.ptx, self.launch.configuration, self.launch.parameters, pointers)


def copy_waits(call: str, kind: int, destination: Allocation | None, source: Allocation | None) -> bool:
    """Whether a copy of that `cudaMemcpyKind` returns only once it is done. None is ordinary host memory.

    A plain copy from ordinary memory may return a moment before its bytes arrive, but too much code counts on it.
    """
    is_asynchronous = call.endswith("Async")

    def is_on_device(end: Allocation | None, bit: int) -> bool:
        if end and end.kind == "notebook":
            return is_asynchronous if kind == _DEFAULT_KIND else bool(kind & bit)
        return end is not None and end.kind == "device"

    to_device, from_device = is_on_device(destination, 1), is_on_device(source, 2)
    if not is_asynchronous:
        return not (to_device and from_device)
    return not to_device and not (from_device and destination is not None and destination.kind != "notebook")

"""Host code that changes pinned or managed memory while a copy or a kernel may still be reading it.

The bytes are noted when the work is given, and compared when the host waits for it. That needs no protected pages,
so it works on a GPU too, and a write of the value that was there already does not count.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cudamagic.diagnostics import Diagnostic, Finding, also
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.ordering.happens_before import wait_for
from cudamagic.runtime.ordering.operations import KernelRun, Operation, Transfer

Read = Callable[[int, int], bytes | None]
"""The host's bytes at an address; None while they are not the host's to read."""

_TIMES_WATCHED = 8  # for each line, so that a loop does not pay in every round
_PIECES = 16
_MOST_WRITERS = 128


class _Watched(NamedTuple):
    operation: Operation
    allocation: Allocation
    pieces: list[tuple[int, bytes]]  # each with its offset


class RewrittenInputs:
    """Of the memory of these `kinds`, at most `most_bytes` are noted for an operation, spread evenly."""

    def __init__(self, read: Read, kinds: Collection[str], most_bytes: int) -> None:
        self._read, self._kinds, self._most_bytes = read, kinds, most_bytes
        self._watched: list[_Watched] = []
        self._writers: dict[Allocation, list[Operation]] = {}  # that may still be changing it themselves
        self._times: Counter[object] = Counter()

    def issued(self, operation: Operation, *, watch: bool) -> list[Diagnostic]:
        """Comes before the operation is carried out. One that the host waits for at once needs no `watch`."""
        shared = [each for each in operation.may_write if isinstance(each, Allocation) and each.kind in self._kinds]
        if not (shared or self._watched):
            return []
        found = self.settle(lambda watched: _may_change(operation, watched.operation, watched.allocation))
        for allocation in shared:
            writers = [each for each in self._writers.get(allocation, ()) if not each.position.is_awaited]
            if allocation in operation.outputs if isinstance(operation, KernelRun) else operation.may_write[allocation]:
                self._writers[allocation] = [*writers[-_MOST_WRITERS:], operation]
            elif watch and self._times[operation.span] < _TIMES_WATCHED:
                self._times[operation.span] += 1
                if not any(_may_change(each, operation, allocation) for each in writers):
                    self._watch(operation, allocation)
        return found

    def settle(self, is_due: Callable[[_Watched], bool]) -> list[Diagnostic]:
        """Compares the bytes of the watches that are due, and ends those."""
        due = [each for each in self._watched if is_due(each)]
        self._watched = [each for each in self._watched if not any(each is other for other in due)]
        return [found for each in due if self._has_changed(each) for found in _rewritten(*each[:2])]

    def forget(self) -> None:
        self._watched.clear()

    def _watch(self, operation: Operation, allocation: Allocation) -> None:
        start, end = 0, allocation.nbytes
        if isinstance(operation, Transfer):
            read = operation.stretch(operation.source)
            start, end = read.start, read.stop
        count = 1 if end - start <= self._most_bytes else _PIECES
        size = min(end - start, self._most_bytes // count)
        offsets = [start + (end - start - size) * index // max(count - 1, 1) for index in range(count)]
        pieces = [(at, data) for at in offsets if (data := self._read(allocation.address + at, size))]
        self._watched.append(_Watched(operation, allocation, pieces))

    def _has_changed(self, watched: _Watched) -> bool:
        operation, allocation, pieces = watched
        for at, before in pieces:
            now = self._read(allocation.address + at, len(before))
            if now and now != before:
                changed = at + np.flatnonzero(np.frombuffer(now, np.uint8) != np.frombuffer(before, np.uint8))
                read = operation.bytes_of(allocation, writes=False)
                if ByteRanges.of([changed], [1]).first_in_common(read) is not None:
                    return True
        return False


def _may_change(writer: Operation, reader: Operation, allocation: Allocation) -> bool:
    """A kernel may reach managed memory through pointers that it loads."""
    if isinstance(writer, KernelRun):
        return allocation.kind == "managed" or (allocation in writer.may_write and allocation in writer.outputs)
    if not (writer.may_write.get(allocation) and isinstance(writer, Transfer) and isinstance(reader, Transfer)):
        return bool(writer.may_write.get(allocation))
    written, read = writer.stretch(writer.destination), reader.stretch(reader.source)
    return written.start < read.stop and read.start < written.stop


@also("missing-synchronize")
def _rewritten(operation: Operation, allocation: Allocation) -> Iterator[Finding]:
    yield Finding(
        f"host code changes {allocation} without waiting for {operation.name}, which on a GPU may not have read it yet",
        f"call {wait_for(operation.position.stream)} before {allocation} is written again, or fill a second buffer",
        operation.span and replace(operation.span, label="this returns before its work is done"),
    )

"""Finds host code that uses a result before it has waited for it.

Here all work is finished when its call returns, so such a program would be right here and wrong on a GPU. Until the
`Order` says that the host has waited, the managed and pinned memory that the work wrote is unreadable.
"""

import ctypes
import itertools
import math
import mmap
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.frontends.program.host.on_cpu.pages import set_readable
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.memory_rules import not_waited_for
from cudamagic.runtime.ordering.operations import KernelRun, Operation
from cudamagic.runtime.ordering.order import Order

# These touch no array, and come often.
_IDLE = re.compile(r".*(LastError|GetError\w+|GetKernel|EventRecord|PrefetchAsync|Probe\w+|Clock)")
SHARED_WITH_HOST = ("managed", "pinned")
_MOST_BYTES = 256 << 20  # that are copied for one launch
# For each line, so that a long loop does not pay for a copy in every round.
_TIMES_ALWAYS_WATCHED, _MOST_TIMES_WATCHED, _MOST_BYTES_LATER = 4, 1024, 16 << 20
_MOST_WATCHED = 64
_MOST_INNOCENT_FAULTS = 256
_PAGE = mmap.PAGESIZE


@dataclass(eq=False)
class _Watched:
    operation: Operation
    allocation: Allocation
    written: ByteRanges


class Unawaited:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._watched: list[_Watched] = []
        self._partly_ready: set[Allocation] = set()  # other work on them has been waited for
        self._hidden: list[tuple[int, int]] = []
        self._times: Counter[object] = Counter()
        self._innocent_faults = 0
        order.observers.append(self._hide)

    def prepare(self, call: str) -> None:
        while self._hidden and not _IDLE.fullmatch(call):
            set_readable(*self._hidden.pop(), True)

    def copied(self, target: Allocation | None) -> None:
        """The latest operation is a copy, a set or a library's, which has written to `target`."""
        operation = self._order.latest
        if target and not isinstance(operation, KernelRun) and self._may_watch(target):
            self._watch(operation, target, operation.bytes_of(target, writes=True))

    @contextmanager
    def launching(self, targets: Iterable[Allocation], element_sizes: Mapping[Allocation, int]) -> Iterator[None]:
        """Around the latest operation, a kernel that may write `targets`. Elements of unknown size count as words."""
        operation = self._order.latest
        sizes = {each: element_sizes.get(each, math.gcd(each.nbytes, 4)) for each in self._worth_copying(targets)}
        before = {each: _elements(each, size).copy() for each, size in sizes.items()}
        yield
        for allocation, size in sizes.items():
            changed = _elements(allocation, size) != before[allocation]
            # A result often equals what was there, as 0 + 0 does; its neighbours then tell.
            if len(changed) > 2:
                changed[0] |= changed[1:16].all()
            edges = np.flatnonzero(np.diff(changed, prepend=False, append=False)) * size
            self._watch(operation, allocation, ByteRanges(edges[::2], edges[1::2]))

    def touched(self, allocation: Allocation, address: int, span: Span | None) -> list[Diagnostic]:
        """Host code has faulted at `address`, and may go on. It may rightly use a part that the work left alone."""
        byte = ByteRanges.of([address - allocation.address], [1])
        own = [each for each in self._watched if each.allocation is allocation]
        writers = [each.operation for each in own if each.written.first_in_common(byte) is not None]
        self._innocent_faults += not writers
        if writers or self._innocent_faults > _MOST_INNOCENT_FAULTS:
            self._watched = [each for each in self._watched if each not in own]
            set_readable(allocation.address, allocation.nbytes, True)
        else:
            set_readable(address // _PAGE * _PAGE, _PAGE, True)
        return not_waited_for(allocation, writers[-1].name, writers[-1].span, span) if writers else []

    def _worth_copying(self, targets: Iterable[Allocation]) -> list[Allocation]:
        """The smallest come first. A line whose earlier launch is still watched gains little from another."""
        line, room = self._order.latest.span, _MOST_BYTES
        self._times[line] += 1
        if (times := self._times[line]) > _TIMES_ALWAYS_WATCHED:
            if times > _MOST_TIMES_WATCHED or any(each.operation.span == line for each in self._watched):
                return []
            room = _MOST_BYTES_LATER // times
        chosen = sorted(filter(self._may_watch, targets), key=lambda each: each.nbytes)[:_MOST_WATCHED]
        totals = itertools.accumulate(each.nbytes for each in chosen)
        return [each for each, total in zip(chosen, totals, strict=True) if total <= room]

    def _may_watch(self, allocation: Allocation) -> bool:
        is_running = not self._order.latest.position.is_awaited
        return is_running and allocation.kind in SHARED_WITH_HOST

    def _watch(self, operation: Operation, allocation: Allocation, written: ByteRanges) -> None:
        if written and len(self._watched) < _MOST_WATCHED:
            self._watched.append(_Watched(operation, allocation, written))

    def _hide(self) -> None:
        """A system call fails on a hidden page, so a page that may also hold a finished result stays readable."""
        if not self._watched or self._hidden:
            return
        self._partly_ready.update(each.allocation for each in self._watched if each.operation.position.is_awaited)
        self._watched = [each for each in self._watched if not each.operation.position.is_awaited]
        self._partly_ready.intersection_update(each.allocation for each in self._watched)
        for each in self._watched:
            start, end = int(each.written.starts[0]), int(each.written.ends[-1])
            if each.allocation in self._partly_ready and each.allocation.nbytes > _PAGE:
                start, end = start + _PAGE - 1, end if end == each.allocation.nbytes else end // _PAGE * _PAGE
            start = start // _PAGE * _PAGE
            if start < end and not each.allocation.freed_by:
                self._hidden.append((each.allocation.address + start, end - start))
                set_readable(*self._hidden[-1], False)


def _elements(allocation: Allocation, size: int) -> np.ndarray:
    memory = memoryview((ctypes.c_uint8 * allocation.nbytes).from_address(allocation.address))
    return np.frombuffer(memory, f"u{size}" if size in (1, 2, 4, 8) else f"V{size}", allocation.nbytes // size)

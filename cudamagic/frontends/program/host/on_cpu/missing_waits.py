"""Finds host code that uses a result before it has waited for it.

Here all work is finished when its call returns, so such a program would be right here and wrong on a GPU. Until it
waits, the managed and pinned memory that the work was given is unreadable, and the first fault in each is judged.
"""

import ctypes
import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.frontends.program.host.on_cpu.pages import set_readable
from cudamagic.ptx.editing import entry_text
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.result_rules import not_waited_for

# Any other call counts as a wait for everything, which can only hide a mistake.
_QUEUES = re.compile(r".*Launch\w*Kernel\w*|cudaMemcpy\w*Async")
_IDLE = re.compile(r".*(LastError|GetError\w+|GetKernel|EventRecord|PrefetchAsync|Probe\w+|Clock)")
_MOST_BYTES = 256 << 20
_TIMES_WATCHED = 3  # for each writer, so that a loop does not pay for a copy in every turn
_NEIGHBOURS = 16


@functools.cache
def may_signal_host(ptx: str, symbol: str) -> bool:
    """Whether a kernel has a system-wide fence or atomic, or a volatile store, which the host may poll for."""
    return bool(re.search(r"\.sys\b|st\.volatile\.(?!shared)", entry_text(ptx, symbol)))


class Writer(NamedTuple):
    name: str
    span: Span | None


class _Watched(NamedTuple):
    before: bytes
    element: int
    writer: Writer


class Unawaited:
    def __init__(self) -> None:
        self._watched: dict[Allocation, _Watched] = {}
        self._times: dict[Writer, int] = {}
        self._queueing = False

    def prepare(self, call: str) -> None:
        if not _IDLE.fullmatch(call):
            self._queueing = bool(_QUEUES.fullmatch(call))
            self._set_readable(True)
            if not self._queueing:
                self._watched.clear()

    def give_up(self) -> None:
        """For a call that turns out to wait, or for work that the host may watch."""
        self._queueing = False
        self._watched.clear()

    @contextmanager
    def written_by(self, writer: Writer, targets: Iterable[tuple[Allocation, int]]) -> Iterator[None]:
        """Each target comes with the size of its elements."""
        fresh = {
            allocation: element
            for allocation, element in targets
            if allocation.kind in ("managed", "pinned") and not allocation.is_variable
            if allocation.nbytes <= _MOST_BYTES and allocation not in self._watched
        }
        if not fresh or not self._queueing or self._times.get(writer, 0) >= _TIMES_WATCHED:
            fresh = {}
        self._times[writer] = self._times.get(writer, 0) + bool(fresh)
        before = {each: ctypes.string_at(each.address, each.nbytes) for each in fresh}
        yield
        for allocation, element in fresh.items():
            if _differences(allocation, before[allocation], 0, allocation.nbytes).any():
                self._watched[allocation] = _Watched(before[allocation], element, writer)
        self._set_readable(False)

    def touched(self, allocation: Allocation, address: int, span: Span | None) -> list[Diagnostic]:
        """Host code has faulted at `address`, and may go on. It may rightly use a part that the work left alone."""
        watched = self._watched.pop(allocation, None)
        set_readable(allocation.address, allocation.nbytes, True)
        if watched is None:
            return []
        size = watched.element
        index = (address - allocation.address) // size
        end = min((index + _NEIGHBOURS) * size, allocation.nbytes // size * size)
        if index * size >= end:
            return []
        by_element = _differences(allocation, watched.before, index * size, end).reshape(-1, size)
        changed = np.logical_or.reduce(by_element, axis=1)
        # A result often equals what was there, as 0 + 0 does; its neighbours then tell.
        if changed[0] or changed.mean() > 0.9:
            return not_waited_for(allocation, *watched.writer, span)
        return []

    def _set_readable(self, readable: bool) -> None:
        for allocation in list(self._watched):
            set_readable(allocation.address, allocation.nbytes, readable)


def _differences(allocation: Allocation, before: bytes, start: int, end: int) -> NDArray[np.bool_]:
    now = memoryview((ctypes.c_uint8 * allocation.nbytes).from_address(allocation.address))
    return np.not_equal(np.frombuffer(now, np.uint8)[start:end], np.frombuffer(before, np.uint8)[start:end])

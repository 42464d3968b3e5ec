"""The accesses of a few blocks, in the order in which they are made."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from cudamagic.backends.cpu.codegen.layout import Site
from cudamagic.backends.cpu.faults.naming import Thread
from cudamagic.backends.cpu.instrumentation.events import Events
from cudamagic.backends.cpu.instrumentation.recorders import AccessRecorder
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.runtime.records import WRITES

_MOST_EVENTS = 1 << 15


class Event(NamedTuple):
    site: Site
    block: int
    thread: int
    allocation: int
    offset: int

    @property
    def writes(self) -> bool:
        return bool(self.site.how & WRITES)


class History(AccessRecorder):
    """Keeps those of the sites that are `wanted`, to `allocations` if any are given. Too many stop the replay."""

    def __init__(self, wanted: Callable[[Site], object] = bool, allocations: Collection[int] = ()) -> None:
        super().__init__(self._add, stride=1)
        self._wanted, self._allocations = wanted, list(allocations)
        self._rows: list[tuple[int, ...]] = []

    def start(self, prepared: Preparation) -> None:
        super().start(prepared)
        self._is_kept = np.array([site.kind == "access" and bool(self._wanted(site)) for site in self.layout.sites])

    @property
    def is_whole(self) -> bool:
        return len(self._rows) < _MOST_EVENTS

    def __iter__(self) -> Iterator[Event]:
        return (Event(self.layout.sites[site], *rest) for site, *rest, _ in self._rows)

    def thread_of(self, event: Event) -> Thread:
        return Thread.numbered(self.prepared.configuration, event.thread, event.block)

    def _add(self, events: Events) -> None:
        if self._allocations:
            events = events[np.isin(events["allocation"], self._allocations)]
        self._rows += events[self._is_kept[events["site"]]][: _MOST_EVENTS - len(self._rows)].tolist()
        self.prepared.launch.stop |= not self.is_whole

"""Finds results that rest on memory which was never filled.

A program may fill an array piece by piece, or read it only in later turns of a loop, so a later copy or write takes the
warning back. One that never fetches its results is only timing its kernels, and gets none.
"""

from collections.abc import Collection, Iterable

from cudamagic.diagnostics import Diagnostic
from cudamagic.frontends.program.host.on_cpu.pages import Pages
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.messages import Suspected
from cudamagic.model.launch import Launch
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.result_rules import left_unset


class Unset:
    def __init__(self, pages: Pages, outbox: Outbox) -> None:
        self._pages = pages
        self._outbox = outbox
        self._unfilled: set[Allocation] = set()
        self._spoilt: dict[Allocation, dict[Allocation, list[Diagnostic]]] = {}  # outputs, by their unset inputs
        self._told: set[Allocation] = set()

    @property
    def has_doubts(self) -> bool:
        return bool(self._unfilled)

    def allocated(self, allocation: Allocation) -> None:
        if allocation.kind == "device":
            self._unfilled.add(allocation)

    def freed(self, allocation: Allocation) -> None:
        self._unfilled.discard(allocation)
        self._spoilt.pop(allocation, None)

    def filled(self, allocation: Allocation | None) -> None:
        if allocation in self._unfilled:
            self._unfilled.remove(allocation)
            if allocation in self._told:
                self._told.remove(allocation)
                self._outbox.send(Suspected(allocation.address, []))

    def launched(
        self, launch: Launch, given: Iterable[Allocation], read: Collection[int], written: Collection[int]
    ) -> None:
        """`read` and `written` are the addresses of the allocations that it may have used so."""
        for allocation in [each for each in self._unfilled if each.address in written]:
            self.filled(allocation)
            self._spoilt[allocation] = {}
        kernel, span = launch.configuration.kernel.name, launch.configuration.site.span
        for allocation in given:
            if allocation.address in read and allocation in self._unfilled and self._pages.was_touched(allocation):
                for output, causes in self._spoilt.items():
                    if output.address in written:
                        causes.setdefault(allocation, left_unset(allocation, kernel, span))

    def fetched(self, allocation: Allocation | None) -> None:
        for cause, found in self._spoilt[allocation].items() if allocation in self._spoilt else ():
            if cause in self._unfilled and cause not in self._told:
                self._told.add(cause)
                self._outbox.send(Suspected(cause.address, found))

"""Finds results that rest on memory which was never filled, or that a copy with the wrong size left behind.

A program may fill or fetch an array piece by piece, or read it only in later turns of a loop, so a later copy or write
takes the warning back. One that never fetches its results is only timing its kernels, and gets none.
"""

import re
from collections.abc import Collection, Iterable

from cudamagic.diagnostics import Diagnostic
from cudamagic.model.launch import Launch
from cudamagic.programs.messages import Suspected
from cudamagic.programs.runtime.bridge import NativeCall
from cudamagic.programs.runtime.on_cpu.pages import Pages
from cudamagic.programs.runtime.outbox import Outbox
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.result_rules import Part, left_unset

_MEANT = re.compile("sizeof|byte|/", re.IGNORECASE)
_POINTER_BYTES = 8


class Unset:
    def __init__(self, pages: Pages, outbox: Outbox) -> None:
        self._pages = pages
        self._outbox = outbox
        self._filled: dict[Allocation, Part | None] = {}  # those in doubt
        self._spoilt: dict[Allocation, dict[Allocation, list[Diagnostic]]] = {}  # outputs, by their unset inputs
        self._unfetched: dict[Allocation, int] = {}  # outputs, and the size of their elements
        self._told: set[Allocation] = set()

    @property
    def has_doubts(self) -> bool:
        return bool(self._filled)

    def allocated(self, allocation: Allocation) -> None:
        if allocation.kind == "device":
            self._filled[allocation] = None

    def freed(self, allocation: Allocation) -> None:
        for known in (self._filled, self._spoilt, self._unfetched):
            known.pop(allocation, None)

    def filled(self, call: NativeCall, allocation: Allocation | None, nbytes: int) -> None:
        if allocation is None or allocation not in self._filled:
            return
        if self._filled[allocation] is None and (part := _doubtful_part(call, allocation, nbytes)):
            self._filled[allocation] = part
        else:
            self._trust(allocation)

    def launched(
        self, launch: Launch, given: Iterable[tuple[Allocation, int]], read: Collection[int], written: Collection[int]
    ) -> None:
        """Each of `given` comes with the size of its elements. The others are addresses of what it may have used."""
        elements = dict(given)
        for allocation in [each for each in self._filled if each.address in written]:
            self._trust(allocation)
            self._spoilt[allocation] = {}
            self._unfetched[allocation] = elements.get(allocation, 1)
        kernel, span = launch.configuration.kernel.name, launch.configuration.site.span
        for allocation, element in elements.items():
            if allocation.address not in read or allocation not in self._filled:
                continue
            part = self._filled[allocation]
            if _is_mistaken(part, allocation, element) if part else self._pages.was_touched(allocation):
                for output, causes in self._spoilt.items():
                    if output.address in written:
                        causes.setdefault(allocation, left_unset(allocation, part, kernel, span))

    def fetched(self, call: NativeCall, allocation: Allocation | None, nbytes: int) -> None:
        if allocation not in self._spoilt:
            return
        for cause, found in self._spoilt[allocation].items():
            if cause in self._filled and cause not in self._told:
                self._tell(cause, found)
        element = self._unfetched.pop(allocation, 0)
        if element and (part := _doubtful_part(call, allocation, nbytes)) and _is_mistaken(part, allocation, element):
            self._tell(allocation, left_unset(allocation, part))
        else:
            self._take_back(allocation)

    def _trust(self, allocation: Allocation) -> None:
        del self._filled[allocation]
        self._take_back(allocation)

    def _tell(self, allocation: Allocation, found: list[Diagnostic]) -> None:
        self._told.add(allocation)
        self._outbox.send(Suspected(allocation.address, found))

    def _take_back(self, allocation: Allocation) -> None:
        if allocation in self._told:
            self._told.remove(allocation)
            self._outbox.send(Suspected(allocation.address, []))


def _doubtful_part(call: NativeCall, allocation: Allocation, nbytes: int) -> Part | None:
    if nbytes >= allocation.nbytes or call.name not in ("cudaMemcpy", "cudaMemset"):
        return None
    to, source, size = map(call.text.argument, range(3))
    pointers = (f"sizeof{to.text}", f"sizeof{source.text}")
    if nbytes == _POINTER_BYTES and re.sub(r"[\s()]", "", size.text) in pointers:
        return Part(nbytes, size, of_pointer=True)
    return Part(nbytes, size) if size.text and not _MEANT.search(size.text) else None


def _is_mistaken(part: Part, allocation: Allocation, element: int) -> bool:
    return part.of_pointer or (part.nbytes > element > 1 and part.nbytes * element == allocation.nbytes)

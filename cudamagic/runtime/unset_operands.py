"""Holds back the warning of a library that reads unfilled memory, until host code gets something that came of it.

Host code that never does is only timing the library. If it first replaces the result, it was only warming up.
"""

from typing import NamedTuple

from cudamagic.diagnostics import Diagnostic
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.ordering.operations import Memory, Operation


class _Spoiled(NamedTuple):
    offsets: ByteRanges
    warnings: set[Diagnostic]


class UnsetOperands:
    def __init__(self) -> None:
        self._latest: Operation | None = None  # what it finds is known only once its work is done
        self._spoiled: dict[Memory, _Spoiled] = {}
        self._fetched: set[Diagnostic] = set()

    def issued(self, operation: Operation) -> None:
        self._follow_latest()
        self._latest = operation

    def forget(self) -> None:
        """Work that was not followed may have replaced any result."""
        self._follow_latest()
        self._spoiled.clear()

    def findings(self) -> list[Diagnostic]:
        """Host code has ended. It sees what is left in any memory but the device's."""
        self._follow_latest()
        seen = (each for at, each in self._spoiled.items() if isinstance(at, Allocation) and at.kind != "device")
        found = self._fetched.union(*(each.warnings for each in seen))
        return sorted(found, key=lambda each: (each.line or 0, each.message))

    def _follow_latest(self) -> None:
        operation, self._latest = self._latest, None
        if operation is None or not (operation.unset_reads or self._spoiled):
            return
        carried = set(operation.unset_reads)
        for memory in self._spoiled.keys() & operation.may_write:
            offsets, warnings = self._spoiled[memory]
            if offsets.first_in_common(operation.bytes_of(memory, writes=False)) is not None:
                carried |= warnings
        outputs = [each for each, is_written in operation.may_write.items() if is_written]
        if not outputs:  # its result goes to ordinary host memory
            self._fetched |= carried
        for memory in outputs:
            self._spoiled.pop(memory, None)
            if carried:
                self._spoiled[memory] = _Spoiled(operation.bytes_of(memory, writes=True), carried)

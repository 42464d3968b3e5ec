"""Holds back the warning of a library that reads unfilled memory, until host code gets something that came of it.

Host code that never does is only timing the library. If it first replaces the result, it was only warming up.
"""

from cudamagic.diagnostics import Diagnostic
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.ordering.operations import KernelRun, Memory, Operation


class UnsetOperands:
    def __init__(self) -> None:
        self._latest: Operation | None = None  # what it finds is known only once its work is done
        self._spoiled: dict[Memory, set[Diagnostic]] = {}
        self._fetched: set[Diagnostic] = set()

    def issued(self, operation: Operation) -> None:
        self._follow_latest()
        self._latest = operation

    def findings(self) -> list[Diagnostic]:
        self._follow_latest()
        return sorted(self._fetched, key=lambda each: (each.line or 0, each.message))

    def _follow_latest(self) -> None:
        operation, self._latest = self._latest, None
        if operation is None or not (operation.unset_reads or self._spoiled):
            return
        is_kernel = isinstance(operation, KernelRun)
        inputs = (each for each in self._spoiled.keys() & operation.may_write if operation.bytes_of(each, writes=False))
        carried = set(operation.unset_reads).union(*(self._spoiled[each] for each in inputs))
        outputs = [each for each, is_written in operation.may_write.items() if is_written]
        stays = [each for each in outputs if not isinstance(each, Allocation) or each.kind == "device"]
        if len(stays) < len(outputs) or not outputs:
            self._fetched |= carried
        for each in stays:
            if carried:
                self._spoiled[each] = carried
            elif not is_kernel or operation.bytes_of(each, writes=True):
                self._spoiled.pop(each, None)

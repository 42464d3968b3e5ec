"""Skips the launches of a timing loop that can only do again what changed nothing the last time."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, replace

from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.preparation import Preparation

_COMPARED_A_SECOND = 2e9  # bytes; a launch must be slower than this over its arrays, or skipping it would gain little
_COPIED_A_SECOND = 2.5e8  # bytes for each second that the launches so far have taken
_FEWEST_SECONDS = 0.001
_MOST_BYTES = 512 << 20  # in all the copies
_MOST_LAUNCHES = 64


@dataclass
class _History:
    """Of the launches with one configuration and the same arguments."""

    latest: Execution
    count: int = 1
    copies: dict[int, bytes] | None = None  # by host address: its memory, if the latest launch left that as it was


class Repeats:
    """Memory is copied before the 2nd, 4th, 8th... launch, so a loop whose launches do change it pays little."""

    def __init__(self) -> None:
        self._histories: dict[tuple[Preparation, bytes], _History] = {}

    def around(self, run: Callable[[], Execution], prepared: Preparation, parameters: bytes) -> Execution:
        """A launch that is skipped has the time of the latest one that ran, so that no measurement gains by it."""
        layout = prepared.program.layout
        if not layout.uses.isdisjoint(("clock", "heap")) or prepared.sample is not None:
            return run()
        history = self._histories.get((prepared, parameters))
        if history and history.copies is not None and _is_unchanged(history.copies):
            return replace(history.latest, was_skipped=True)
        if history:
            history.count, history.copies = history.count + 1, None
        before = self._copies(prepared, history) if history and history.count.bit_count() == 1 else None
        execution = run()
        has_findings = any(each.severity != "note" for each in execution.diagnostics)
        is_quiet = not (has_findings or execution.stopped or execution.has_printed)
        if history:
            history.latest = execution
            history.copies = before if is_quiet and before is not None and _is_unchanged(before) else None
        elif execution.seconds >= _FEWEST_SECONDS:
            if len(self._histories) >= _MOST_LAUNCHES:
                self._histories.clear()
            self._histories[prepared, parameters] = _History(execution)
        return execution

    def _copies(self, prepared: Preparation, history: _History) -> dict[int, bytes] | None:
        allocations = prepared.reachable()
        nbytes = sum(each.size for each in allocations)
        kept = sum(len(data) for each in self._histories.values() for data in (each.copies or {}).values())
        rate = min(_COMPARED_A_SECOND, _COPIED_A_SECOND * history.count)
        if nbytes > history.latest.seconds * rate or nbytes + kept > _MOST_BYTES:
            return None
        return {
            each.host: ctypes.string_at(each.host, each.size)
            for each in sorted(allocations, key=lambda each: each.size)
        }


def _is_unchanged(copies: dict[int, bytes]) -> bool:
    """`startswith` compares with memory where it lies, which `==` cannot."""
    return all(data.startswith((ctypes.c_char * len(data)).from_address(host)) for host, data in copies.items())

"""Decides which launches are audited, and weighs what the audits find against what the launch itself does."""

import collections
import weakref
from collections.abc import Callable
from dataclasses import replace

from cudamagic.backends.cpu.audits import aliases, non_finite, reductions, repeated_writes, rows, unset
from cudamagic.backends.cpu.audits.audited_launch import Subject
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.model.waivers import is_fatal

_AFTER_UNSET = (rows.audit, aliases.audit_dynamic_shared, aliases.audit_cached_loads, reductions.audit)
_LAUNCHES_OF_A_KERNEL = 8
_REPLAYS_FOR_FLAGS = 3


class Auditor:
    """Of a kernel's launches, it takes the first few that differ in their shape or their arrays.

    With `keep_going`, a launch runs even if it is found to use an unset value.
    """

    def __init__(self, *, keep_going: bool) -> None:
        self._keep_going = keep_going
        self._seen: weakref.WeakSet[Preparation] = weakref.WeakSet()
        self._audited: collections.Counter[str] = collections.Counter()  # by the kernel's symbol, as is the next
        self._flagged: collections.Counter[str] = collections.Counter()

    def around(self, run: Callable[[], Execution], subject: Subject) -> Execution:
        """`run` makes the launch. Its undo log must stay valid until this returns."""
        prepared, kernel = subject.prepared, subject.layout.kernel.name
        if subject.layout.is_a_librarys:
            return run()
        is_new = self._audited[kernel] < _LAUNCHES_OF_A_KERNEL and prepared not in self._seen
        found: list[Diagnostic] = []
        unfilled: list[str] = []
        if is_new:
            self._seen.add(prepared)
            self._audited[kernel] += 1
            found += unset.audit(subject, poisoned := unset.poisoned_arrays(subject))
            unfilled = [prepared.memory.arrays[number].name for number in poisoned]
            if errors(found) and not self._keep_going:  # it could lead the launch anywhere
                return Execution(diagnostics=tuple(found))
            found += (each for audit in _AFTER_UNSET for each in audit(subject))
        execution = run()
        can_be_undone = prepared.can_be_undone and not prepared.launch.rerun_blocks  # else another preparation has run
        if can_be_undone and not (found or errors(execution.diagnostics)):
            if is_new and prepared.launch.repeating_site:
                found += repeated_writes.audit(subject, execution.seconds)
            if (is_new or prepared.launch.flagged_block) and not found:
                found += self._explain_non_finite(subject, execution, searches=is_new)
        if not found:
            return execution
        return replace(execution, diagnostics=_without_consequences(found, execution.diagnostics), unfilled=unfilled)

    def _explain_non_finite(self, subject: Subject, execution: Execution, *, searches: bool) -> list[Diagnostic]:
        kernel = subject.layout.kernel.name
        block = (
            non_finite.suspect_block(subject, searches=searches) if self._flagged[kernel] < _REPLAYS_FOR_FLAGS else None
        )
        if block is None:
            return []
        found = non_finite.audit(subject, block, execution.seconds)
        self._flagged[kernel] += _REPLAYS_FOR_FLAGS if found else 1
        return found


def _without_consequences(audited: list[Diagnostic], own: tuple[Diagnostic, ...]) -> tuple[Diagnostic, ...]:
    """An access outside the whole array says more than one outside its row, which says more than the race it causes."""
    if is_fatal(own):
        return *(each for each in audited if each.code != rows.PAST_THE_ROW), *own
    return *audited, *(each for each in own if not (errors(audited) and each.severity == "error"))

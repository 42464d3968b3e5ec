"""Decides which launches are audited, and weighs what the audits find against what the launch itself does."""

import collections
import weakref
from collections.abc import Callable
from dataclasses import replace

from cudamagic.backends.cpu.audits import aliases, non_finite, reductions, repeated_writes, rows, unset
from cudamagic.backends.cpu.audits.audited_launch import Allowance, Replay, Subject
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.model.build import Build
from cudamagic.model.poison import ContainedRead
from cudamagic.model.waivers import is_fatal

_OF_NEW_LAUNCHES = (aliases.audit_dynamic_shared, aliases.audit_cached_loads, reductions.audit)
_LAUNCHES_OF_A_KERNEL = 8
_REPLAYS_FOR_FLAGS = 3


class Auditor:
    """Of a kernel's launches, it takes the first few that differ in their shape or their arrays.

    Later ones are searched for the mistakes that depend on the data, while the kernel's `Allowance` lasts.

    With `keep_going`, a launch runs even if it is found to use an unset value.
    """

    def __init__(self, build: Build, *, keep_going: bool) -> None:
        self._build, self._keep_going = build, keep_going
        self._seen: weakref.WeakSet[Preparation] = weakref.WeakSet()
        self._audited: collections.Counter[str] = collections.Counter()  # by the kernel's symbol, as are the next
        self._flagged: collections.Counter[str] = collections.Counter()
        self._allowances: dict[str, Allowance] = collections.defaultdict(Allowance)

    def around(
        self, run: Callable[[], Execution], prepared: Preparation, with_taint: Callable[[], Preparation], replay: Replay
    ) -> Execution:
        """`run` makes the launch, and after a bad read repeats it `with_taint`. Its undo log must outlast this call."""
        kernel = prepared.program.layout.kernel.name
        if prepared.program.layout.is_a_librarys:
            return run()
        is_new = self._audited[kernel] < _LAUNCHES_OF_A_KERNEL and prepared not in self._seen
        subject = Subject(self._build, prepared, replay, is_new, self._allowances[kernel])
        if is_new:
            self._seen.add(prepared)
            self._audited[kernel] += 1
        poisoned = unset.poisoned_arrays(subject) if is_new else {}
        found = unset.audit(subject, poisoned)
        if errors(found) and not self._keep_going:  # it could lead the launch anywhere
            return Execution(diagnostics=tuple(found))
        # Arithmetic on padding may turn out to be harmless, so it must not keep the other audits from running.
        contained = [each for each in found if isinstance(each, ContainedRead)]
        found = [each for each in found if each not in contained] + rows.audit(subject)
        if is_new:
            found += (each for audit in _OF_NEW_LAUNCHES for each in audit(subject))
            found += () if found or prepared.can_be_undone else non_finite.audit_beforehand(subject)
        execution = run()
        if prepared.can_be_undone and not (found or errors(execution.diagnostics)):
            if prepared.launch.rerun_blocks:
                subject = replace(subject, prepared=with_taint())
            elif is_new and prepared.launch.repeating_site:
                found += repeated_writes.audit(subject, execution.seconds)
            if (is_new or subject.prepared.launch.flagged_block) and not found:
                found += self._explain_non_finite(subject, execution)
        if found:
            subject.allowance.seconds = 0  # a loop would get the same finding in every round
        if not (found := contained + found):
            return execution
        unfilled = [prepared.memory.arrays[number].name for number in poisoned]
        return replace(execution, diagnostics=_without_consequences(found, execution.diagnostics), unfilled=unfilled)

    def _explain_non_finite(self, subject: Subject, execution: Execution) -> list[Diagnostic]:
        kernel, found = subject.layout.kernel.name, []
        if self._flagged[kernel] < _REPLAYS_FOR_FLAGS and (block := non_finite.suspect_block(subject)) is not None:
            found = non_finite.audit(subject, block, execution.seconds)
            self._flagged[kernel] += 1
        if not found and subject.prepared.launch.flagged_block and subject.can_be_searched:
            found = non_finite.audit_results(subject, execution.seconds)
        self._flagged[kernel] += _REPLAYS_FOR_FLAGS * bool(found)
        return found


def _without_consequences(audited: list[Diagnostic], own: tuple[Diagnostic, ...]) -> tuple[Diagnostic, ...]:
    """An access outside the whole array says more than one outside its row, which says more than the race it causes."""
    if is_fatal(own):
        return *(each for each in audited if each.code != rows.PAST_THE_ROW), *own
    return *audited, *(each for each in own if not (errors(audited) and each.severity == "error"))

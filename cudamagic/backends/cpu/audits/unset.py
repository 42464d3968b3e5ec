"""Follows unset variables and unfilled memory to a result, a branch or an address."""

import collections
import ctypes
import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cudamagic.backends.cpu.audits.audited_launch import PATIENT_SECONDS, Subject
from cudamagic.backends.cpu.codegen.program import Program
from cudamagic.backends.cpu.codegen.unset_variables import stack_parts, unset_registers
from cudamagic.backends.cpu.codegen.variables import variables_of
from cudamagic.backends.cpu.faults.naming import line_of
from cudamagic.backends.cpu.faults.unset_rules import NEVER_SET, UNSET_MEMORY, unset_value
from cudamagic.backends.cpu.instrumentation.recorders import Recorder
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.runtime import native, unset
from cudamagic.backends.cpu.runtime.records import FIRST_GLOBAL, NUMBERS, READS, Allocation
from cudamagic.diagnostics import Diagnostic, labelled
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.poison import WORD_BYTES, ContainedRead, find_poison, probe

_MOST_REACHABLE = 32
_SECONDS_TO_SPREAD = 0.5
_MOST_THREADS_ON_A_MIRROR = 1 << 20  # all that they touch has to be fetched from the GPU


class _Watcher(Recorder):
    kind, tracks_taint = "unset", True

    def __init__(self, poisoned: dict[int, int], uses_heap: bool) -> None:
        self._poisoned, self._uses_heap = poisoned, uses_heap
        self._table = np.zeros(NUMBERS, np.uint32)
        self.watch = unset.Watch(poisoned=self._table.ctypes.data)

    def start(self, prepared: Preparation) -> None:
        super().start(prepared)
        if self._uses_heap:  # any number that is not taken yet may become that of a block from `malloc`
            self._table[FIRST_GLOBAL:] = unset.SOME
            self._table[list(prepared.memory.arrays.keys() - prepared.memory.heap)] = unset.NONE
        self._table[list(self._poisoned)] = list(self._poisoned.values())
        prepared.launch.recording = ctypes.addressof(self.watch)


class _Spreader(_Watcher):
    """Poisons each result that comes from poisoned memory, and notes where the poison lies in the end."""

    def __init__(self, poisoned: dict[int, int]) -> None:
        super().__init__(poisoned, uses_heap=False)
        self.watch.spreads = 1
        self.spoiled: dict[str, ByteRanges] = {}

    def start(self, prepared: Preparation) -> None:
        super().start(prepared)
        self._table[list(prepared.written)] = unset.SOME

    def flush(self) -> None:
        memory, runs = self.prepared.memory, self.prepared.rollback.written()
        found = [find_poison(start - start % WORD_BYTES, end - start + start % WORD_BYTES) for start, end in runs]
        offsets: dict[str, list[ArrayLike]] = collections.defaultdict(list)
        for number in self.prepared.written:
            allocation = memory.table[number]
            within = (each - allocation.host for each in found)
            offsets[memory.arrays[number].name] += (each[(each >= 0) & (each < allocation.size)] for each in within)
        ranges = {name: ByteRanges.of(each, [WORD_BYTES] * len(each)) for name, each in offsets.items()}
        self.spoiled = {name: each for name, each in ranges.items() if each}


def poisoned_arrays(subject: Subject) -> dict[int, int]:
    """How much of each array that the launch may read is unfilled, by its number; only for those where some is."""
    table = subject.prepared.memory.table
    return {number: share for number in _read_arrays(subject) if (share := _poison_in(table[number]))}


def audit(subject: Subject, poisoned: dict[int, int]) -> list[Diagnostic]:
    """A sum may be stored only at the end of a long loop, so a replay that has begun one is given time to finish."""
    program, uses_heap = subject.prepared.program, "heap" in subject.layout.uses
    is_suspect = bool(poisoned) or _has_unset_registers(program)
    if is_suspect or (subject.is_new and (uses_heap or _has_stack_variables(program))):
        watcher = _Watcher(poisoned, uses_heap)
        for execution in subject.replays(watcher, depends_on_data=is_suspect):
            diagnostics = execution.diagnostics
            if subject.is_new and watcher.watch.has_computed and not (execution.blocks_run or diagnostics):
                diagnostics = subject.replay(watcher, subject.sample[:1], PATIENT_SECONDS).diagnostics
            if found := [each for each in diagnostics if each.code in ("unset-value", UNSET_MEMORY)]:
                return [_contained(subject, each, poisoned) for each in found]
    return list(_folded_away(subject))[:1] if subject.is_new else []


def _contained(subject: Subject, found: Diagnostic, poisoned: dict[int, int]) -> Diagnostic:
    """As a `ContainedRead` if it is one. An array of which nothing is filled has no padding."""
    prepared, grid = subject.prepared, subject.prepared.configuration.grid
    if found.code != UNSET_MEMORY or set(poisoned.values()) != {unset.SOME} or not prepared.can_be_undone:
        return found
    if prepared.sample is not None and grid.size * prepared.launch.threads > _MOST_THREADS_ON_A_MIRROR:
        return found
    spreader = _Spreader(poisoned)
    execution = subject.replay(spreader, None, _SECONDS_TO_SPREAD)
    if execution.diagnostics or execution.blocks_run < grid.size:
        return found
    return ContainedRead(**vars(found), kernel=subject.layout.kernel.name, spoiled=spreader.spoiled)


@functools.lru_cache(maxsize=64)
def _has_unset_registers(program: Program) -> bool:
    return any(unset_registers(program.layout.module, each) for each in program.routines)


@functools.lru_cache(maxsize=64)
def _has_stack_variables(program: Program) -> bool:
    return any(any(stack_parts(program.layout.module, each)) for each in program.routines)


def _read_arrays(subject: Subject) -> set[int]:
    numbers = {subject.allocation_of(site) for site in subject.accesses if site.how & READS}
    if any(not site.origin and site.how & READS for site in subject.accesses):
        arrays, pointers = subject.prepared.memory.arrays, subject.prepared.pointers
        numbers.update(arrays if len(arrays) <= _MOST_REACHABLE else (each.number for each in pointers.values()))
    return {number for number in numbers if number is not None}


def _poison_in(allocation: Allocation) -> int:
    """Native code does the counting, since touching a GPU's mirror runs a signal handler."""
    found, searched = probe(allocation.host, allocation.size, native.entry_point(unset.count_poison))
    return unset.NONE if not found else unset.ALL if found == searched else unset.SOME


def _folded_away(subject: Subject) -> Iterator[Diagnostic]:
    """The compiler leaves no trace of a number that no path sets before its use, but it warns of it."""
    layout, waivers = subject.layout, subject.layout.variant.waivers
    for warning in subject.build.diagnostics:
        if not ((named := NEVER_SET.match(warning.message)) and warning.span):
            continue
        steps = (step for routine in subject.prepared.program.routines for step in routine.instructions)
        place = warning.span.file, warning.span.line
        step = next((each for each in steps if (at := layout.span_of(each)) and (at.file, at.line) == place), None)
        if step and (variable := variables_of(layout.module).scalar_named(step, named[1])):
            use = f"{line_of(warning.span)} reads it"
            (found,) = unset_value(variable, variable.span(layout.module), use, has_barrier=False)
            found = replace(found, related=labelled(warning.span, "it is read here"))
            if not waivers.cover(found):
                yield found

"""Judges a run by `--expect`. An array passes if it is near its reference, and if this run is what made it so.

Where the contents cannot tell whether the kernels wrote an element, the job is run again on copies that start
differently. A fresh output array that the kernels fill needs no such run.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cudamagic.diagnostics import Diagnostic
from cudamagic.measure import earlier_contents, expect, reruns, tolerance, traffic, whole_numbers
from cudamagic.measure.expect import Reference, Target
from cudamagic.measure.host_arrays import contents
from cudamagic.measure.tolerance import Differences, Values, same_bits
from cudamagic.model.job import Job, Outcome
from cudamagic.model.measurements import Match
from cudamagic.model.traces import Why
from cudamagic.pipeline.state import CellState
from cudamagic.ptx.analysis.pointers import READS, WRITES

Contents = Mapping[int, Values]
"""By the array's index in the cell."""

_ROUNDING_STEPS = 4
"""A reference may be so many units in the last place away from a value that it was meant to keep."""


class _Field(NamedTuple):
    """An array of numbers that has a reference, or one field of an array of structs."""

    index_of_array: int
    path: tuple[str, ...]
    reference: Reference

    def of(self, arrays: Contents) -> Values:
        """Only the first elements, if the reference has no more."""
        part = self.reference.within(arrays[self.index_of_array])
        whole = functools.reduce(lambda values, name: values[name], self.path, part)
        want = self.reference.values
        return whole if whole.shape == want.shape else whole.reshape(-1)[: want.size].reshape(want.shape)


class _Rerun(NamedTuple):
    start: Contents
    end: Contents | None  # None if it faulted or hung
    is_guess: bool  # whether it started from zeros, and not from what the arrays held before an earlier run


class Verification:
    """Made before the run, since it keeps what the arrays hold then."""

    def __init__(self, state: CellState, job: Job, targets: list[Target]) -> None:
        self._state, self.job, self._targets = state, job, targets
        self._tolerances = state.options.rtol, state.options.atol
        self._goals = frozenset(reference.digest for _, reference in targets)
        self.expected = list(dict.fromkeys(index for index, _ in targets))
        written = (index for index in job.outputs if targets and (job.is_open or WRITES in self._uses.get(index, ())))
        self._before = {index: np.array(contents(state.memory, index)) for index in {*self.expected, *written}}
        self._leftovers = dict(self._recall())
        self._worst: tuple[int, int] | None = None  # the first array that is wrong, and the flat index of its worst

    def judge(self, outcome: Outcome, results: Contents) -> tuple[list[Match], list[Diagnostic]]:
        """`results` has the `expected` arrays after the run."""
        replay = functools.cache(lambda: self._replay(outcome))
        matches, diagnostics = [], []
        for index, reference in self._targets:
            fields = list(_fields(index, reference))
            compared = [self._compare(field, results) for field in fields]
            rerun = None
            if not any(found.wrong.any() for found in compared):
                is_repeat = any(reference.digest in each.goals for each in self._leftovers.values())
                rerun = replay() if is_repeat else None
                if index not in self._leftovers:
                    rerun = self._from_zeros(fields, outcome, results) or rerun
            stale = rerun and self._stale(fields, results, rerun)
            for field, found in zip(fields, compared, strict=True):
                got, unwritten = field.of(results), None
                if not (stale or found.wrong.any()):
                    unwritten = self._unwritten(field, outcome, results, rerun)
                if unwritten is not None:
                    found = tolerance.only(unwritten, got.reshape(-1), field.reference.values.reshape(-1))
                # A wrong kernel that is run again changes nothing, but it is still what wrote the array.
                is_rerun = found.wrong.any() and same_bits(got, field.of(self._before)).all()
                start = field.of(self._starts if unwritten is not None or is_rerun else self._before)
                failed = expect.wrong_result(got, field.reference, found, start, unwritten=unwritten is not None)
                diagnostics += failed or expect.expected_nan(field.reference, found.matched_nans)
                if failed and found.wrong.any() and not self._worst:
                    places = reference.within(np.arange(results[index].size).reshape(results[index].shape))
                    per_item = math.prod(got.shape[places.ndim :] if field.path else ())
                    self._worst = index, int(places.flat[found.worst // per_item])
                if not (failed or stale):
                    worst = expect.element(field.reference.name, got.shape, found.worst) if found.largest else ""
                    matches.append(Match(field.reference.name, got.size, found.largest, worst))
            diagnostics += stale or []
        return matches, diagnostics

    def explain_worst(self, outcome: Outcome, results: Contents) -> Why | None:
        """Where the worst element that `judge` found came from."""
        if not self._worst:
            return None
        index, flat = self._worst
        place = tuple(map(int, np.unravel_index(flat, results[index].shape)))
        why = reruns.explain(self._state, self.job, outcome, self._before, index, place)
        return why and replace(why, value=results[index][place].copy())

    def remember(self, results: Contents) -> None:
        """After a run on the notebook's own arrays: the next run must not take credit for what this one wrote."""
        memory = self._state.memory
        for index, origin in self._starts.items():
            after = results[index] if index in results else contents(memory, index)
            if not same_bits(after, origin).all():
                earlier_contents.remember(memory.values[index], origin, after, self._goals)

    @functools.cached_property
    def _uses(self) -> dict[int, set[str]]:
        """An open `job` is replaced by its recording before this is needed."""
        return traffic.array_uses(self.job)

    @property
    def _starts(self) -> Contents:
        """What the arrays held before this run, and before any earlier runs that had the same reference."""
        return {**self._before, **{index: each.origin for index, each in self._leftovers.items()}}

    def _recall(self) -> Iterator[tuple[int, earlier_contents.Leftover]]:
        for index, before in self._before.items():
            own = [reference for at, reference in self._targets if at == index]
            goals = frozenset(reference.digest for reference in own) or self._goals
            sent = next((reference.leftover for reference in own if reference.leftover), None)
            if found := sent or earlier_contents.recall(self._state.memory.values[index], before, goals):
                yield index, found

    def _compare(self, field: _Field, results: Contents) -> Differences:
        got, want = field.of(results).reshape(-1), field.reference.values.reshape(-1)
        found = tolerance.differences(got, want, *self._tolerances)
        if found.largest < 1 or found.wrong.any() or self._tolerances != (None, None):
            return found
        indices = whole_numbers.different(got, want, self._terms_are_whole)
        return tolerance.only(indices, got, want) if indices.size else found

    def _terms_are_whole(self) -> bool:
        read = (index for index, ways in self._uses.items() if READS in ways)
        inputs = (self._before[i] if i in self._before else contents(self._state.memory, i) for i in read)
        return not whole_numbers.may_make_fractions(self.job) and all(map(whole_numbers.is_whole, inputs))

    def _rerun(self, outcome: Outcome, start: Contents) -> Contents | None:
        return reruns.rerun(self._state, self.job, outcome, (self._before, start), self.expected)

    def _replay(self, outcome: Outcome) -> _Rerun:
        origins = {index: each.origin for index, each in self._leftovers.items()}
        return _Rerun(self._starts, self._rerun(outcome, origins), is_guess=False)

    def _from_zeros(self, fields: list[_Field], outcome: Outcome, results: Contents) -> _Rerun | None:
        """For an array that matched its reference before the run, with no record of how it came to."""
        index = fields[0].index_of_array
        before = self._before[index]
        if self._uses.get(index) == {READS} and any(WRITES in self._uses.get(at, ()) for at in self.expected):
            return None  # an input, which is expected to stay as it is
        if not all(map(self._matched_before, fields)) or earlier_contents.is_blank(before):
            return None
        if not same_bits(before, results[index]).any():
            return None
        start = {index: np.zeros_like(before)}
        return _Rerun(start, self._rerun(outcome, start), is_guess=True)

    def _matched_before(self, field: _Field) -> bool:
        before, want = field.of(self._before).reshape(-1), field.reference.values.reshape(-1)
        return tolerance.agree(before, want, *self._tolerances)

    def _is_updated(self, field: _Field) -> bool:
        """Whether the job both reads and writes the array, so that its old contents may rightly matter."""
        return self._uses.get(field.index_of_array) == {READS, WRITES}

    def _stale(self, fields: list[_Field], results: Contents, rerun: _Rerun) -> list[Diagnostic]:
        """The warning about elements that are right after the run, but wrong after the rerun."""
        index = fields[0].index_of_array
        may_depend = rerun.is_guess and self._is_updated(fields[0])
        if rerun.end is None:
            return [] if may_depend else expect.stale_result(fields[0].reference, None)
        if may_depend and earlier_contents.is_blank(rerun.end[index]):
            return []
        found = []
        for field in fields:
            got, end, want = field.of(results), field.of(rerun.end), field.reference.values
            untouched = same_bits(end, field.of(rerun.start))
            wrong = self._compare(field, rerun.end).wrong.reshape(got.shape)
            if self._tolerances[1] is None:  # large neighbours excuse rounding, but not a missing write
                lost = untouched & ~same_bits(got, end)
                wrong[lost] |= tolerance.off_alone(end[lost], want[lost], self._tolerances[0])
            if rerun.is_guess and (wrong & ~untouched).any():
                return []  # the kernels compute from the old contents, so zeros were no fair start
            if wrong.any() and not (rerun.is_guess and _is_filled_border(got, wrong)):
                sources = [self.job.arrays[at].name for at in self._leftovers if not rerun.is_guess]
                found += expect.stale_result(field.reference, wrong, sources)
        return found[:1]

    def _unwritten(self, field: _Field, outcome: Outcome, results: Contents, rerun: _Rerun | None) -> Values | None:
        """The flat indices of elements that no thread wrote, and that only the allowance for rounding lets pass."""
        rtol, atol = self._tolerances
        got, want, index = field.of(results), field.reference.values, field.index_of_array
        if atol is not None or tolerance.fraction_bits(got.dtype) is None:
            return None
        kept = same_bits(got, field.of(self._before))
        if rtol is None and self._is_updated(field) and not kept.all() and self._matched_before(field):
            rtol = _ROUNDING_STEPS * tolerance.epsilon(got.dtype, want.dtype)  # the whole update is that small
        if rerun and rerun.end:
            kept &= same_bits(field.of(rerun.end), field.of(rerun.start))
        kept[kept] = tolerance.off_alone(got[kept], want[kept], 0)
        off = np.zeros_like(kept)
        off[kept] = tolerance.off_alone(got[kept], want[kept], rtol)
        if not off.any() or _are_rounded_zeros(want, off):
            return None
        start = {index: self._before[index].copy()}
        field.of(start)[kept] = tolerance.signalling_nan(got.dtype)
        if (end := self._rerun(outcome, start)) is None:
            return None
        kept &= same_bits(field.of(end), field.of(start))
        # If most of them are near their references, an earlier launch computed them, and the rest is its rounding.
        return np.flatnonzero(off & kept) if 2 * (off & kept).sum() > kept.sum() else None


def _fields(index: int, reference: Reference, path: tuple[str, ...] = ()) -> Iterator[_Field]:
    if not (names := reference.values.dtype.names):
        yield _Field(index, path, reference)
    for name in names or ():
        inner = reference._replace(name=f"{reference.name}[{name!r}]", values=reference.values[name])
        yield from _fields(index, inner, (*path, name))


def _are_rounded_zeros(reference: Values, chosen: Values) -> bool:
    """Whether these few elements are what double precision makes of 0, as it makes 1.2e-16 of sin(pi) on a border."""
    sizes = np.nan_to_num(np.abs(reference), posinf=0)
    noise = _ROUNDING_STEPS * np.finfo(np.float64).eps * float(sizes.max())
    return bool(2 * chosen.sum() < chosen.size and np.abs(reference[chosen]).max() <= noise)


def _is_filled_border(values: Values, unwritten: Values) -> bool:
    """Whether they are at both ends, and hold a value of their own, as `np.full` and a kernel's guard leave them."""
    has_the_value = same_bits(values, np.broadcast_to(values.flat[0], values.shape))
    return bool(unwritten.flat[-1] and not unwritten.all() and np.array_equal(has_the_value, unwritten))

"""Folds the long loops of a trace, and keeps the passes that went another way than those before them."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from cudamagic.model.traces import TraceStep

_DEEPEST = 16  # loops within loops


class Fold(NamedTuple):
    """Steps that are left out."""

    steps: range
    passes: int = 0  # of a loop; 0 if the steps were only cut for room


class _Kept(NamedTuple):
    """Numbers of a loop's passes."""

    whole: int  # a loop of no more is not folded
    first: int
    unusual: int


_TIGHTER = (_Kept(16, 3, 4), _Kept(8, 2, 3), _Kept(4, 2, 2), _Kept(3, 1, 2), _Kept(2, 1, 0))


def fold(steps: Sequence[TraceStep], room: int) -> list[int | Fold]:
    """At most `room` rows, each the index of a step or a fold. A loop's last pass is always shown."""
    rows: list[int | Fold] = list(range(len(steps)))
    loops = _Loops(steps)
    for kept in _TIGHTER:
        if len(rows) <= room:
            return rows
        rows = list(loops.folded(range(len(steps)), kept))
    if len(rows) <= room:
        return rows
    head, tail = rows[: room * 2 // 3], rows[room * 2 // 3 + 1 - room :]
    return [*head, Fold(range(_start(rows[len(head)]), _start(tail[0]))), *tail]


def _start(row: int | Fold) -> int:
    return row.steps.start if isinstance(row, Fold) else row


class _Loops:
    """A loop shows as a line that comes again before its function returns."""

    def __init__(self, steps: Sequence[TraceStep]) -> None:
        self._paths = [(step.file, step.line, step.condition) for step in steps]
        self._lanes = [len(step.lanes) for step in steps]
        self._places = [(step.file, step.line, step.depth, step.condition is None) for step in steps]
        self._visits: dict[object, list[int]] = defaultdict(list)
        self._returns = [len(steps)] * len(steps)  # for each step, the first after its function's return
        running: list[int] = []
        for index, step in enumerate(steps):
            self._visits[self._places[index]].append(index)
            while running and steps[running[-1]].depth > step.depth:
                self._returns[running.pop()] = index
            running.append(index)

    def folded(self, part: range, kept: _Kept, depth: int = 0) -> Iterator[int | Fold]:
        at = part.start
        while at < part.stop:
            visits, end = self._visits[self._places[at]], min(part.stop, self._returns[at])
            visits = visits[bisect.bisect_left(visits, at) : bisect.bisect_left(visits, end)]
            if depth < _DEEPEST and len(visits) > 1:
                yield from self._loop([range(*ends) for ends in pairwise(visits)], kept, depth)
                at = visits[-1]
            yield at
            at += 1

    def _loop(self, passes: list[range], kept: _Kept, depth: int) -> Iterator[int | Fold]:
        shown = set(range(len(passes)))
        if len(passes) > kept.whole:
            news = (number for paths in (self._paths, self._lanes) for number in _first_of_each_kind(passes, paths))
            unusual = [number for number in dict.fromkeys(news) if number >= kept.first]
            shown = {*range(kept.first), *unusual[: kept.unusual], len(passes) - 1}
        for before, number in pairwise([-1, *sorted(shown)]):
            if number > before + 1:
                yield Fold(range(passes[before + 1].start, passes[number].start), number - before - 1)
            yield from self.folded(passes[number], kept, depth + 1)


def _first_of_each_kind(passes: list[range], facts: Sequence[object]) -> list[int]:
    """The numbers of the passes whose steps' `facts` no earlier pass had."""
    firsts: dict[object, int] = {}
    for number, each in enumerate(passes):
        firsts.setdefault(frozenset(facts[each.start : each.stop]), number)
    return list(firsts.values())

"""The race filter of `runtime/race_filter.py`, for a whole run of lanes at once."""

import functools
import operator
from typing import NamedTuple

from cudamagic.backends.cpu.instructions.values import Value, outlined, select
from cudamagic.backends.cpu.runtime.race_filter import CELL_BYTES, READERS, UNFINISHED
from cudamagic.backends.cpu.runtime.records import Scope
from cudamagic.backends.cpu.warps.vectors import constants, load, load_strided, store, to_bits, to_flags


class Tests(NamedTuple):
    """What an access needs of the filter."""

    is_set: bool = False  # that its granules have been written
    is_finished: bool = False  # that no asynchronous copy is under way to them
    writers: bool = False  # that no other thread has written them
    readers: bool = False  # that no other thread has read them; for a read, that it leaves its tag

    def __str__(self) -> str:
        return " ".join(name for name, is_wanted in self._asdict().items() if is_wanted)


def _field(scope: Value, name: str) -> Value:
    return load(scope + getattr(Scope, name).offset, "i64")


@outlined
def run_is_ready(scope: Value, cells: Value, active: Value, step: int, count: int, tests: Tests) -> Value:
    """Applies `is_set` and `is_finished`. Each active lane has `count` granules, `step` after the lane before."""
    lanes = active.width if step else 1
    lowest = _field(scope, "set_from").resize(32) * int(tests.is_set)

    def is_wrong(tags: Value) -> Value:
        return tags - lowest.repeated(tags.lanes) >= (UNFINISHED - lowest).repeated(tags.lanes)

    if step in (0, count):
        wrong = is_wrong(load(cells, "i32", lanes * count))
        return _for_none(wrong, active, count) if step else to_bits(wrong).equals(0) | active.equals(0)
    strided = (load_strided(cells + CELL_BYTES * each, "i32", lanes, CELL_BYTES * step) for each in range(count))
    return _for_none(functools.reduce(operator.or_, map(is_wrong, strided)), active, 1)


def _spread(active: Value, count: int) -> Value:
    return to_flags(active).pick(index // count for index in range(active.width * count))


def _for_none(flags: Value, active: Value, count: int) -> Value:
    return (to_bits(flags) & active if count == 1 else to_bits(flags & _spread(active, count))).equals(0)


@outlined
def run_passes(scope: Value, cells: Value, active: Value, first: Value, count: int, tests: Tests, way: str) -> Value:
    """Tests and tags `count` granules for each lane of the run that starts at lane `first`.

    `way` is "write", "read" or, if all lanes read the same granules, "broadcast". A write that fails leaves no tags.
    """
    size = count if way == "broadcast" else active.width * count
    floor, ordered, now, span = (
        _field(scope, each).resize(32).repeated(size) for each in ("floor", "ordered", "now", "span")
    )
    if way == "broadcast":
        own, takes_part = now + READERS, (active > 0).repeated(size)
    else:
        own = (_field(scope, "own").resize(32) + first * 2).repeated(size)
        own += constants(scope.writer, 32, (index // count * 2 for index in range(size)))
        takes_part = _spread(active, count)

    def is_unordered(tags: Value) -> Value:
        return (tags.with_sign() >= floor) & ~tags.equals(own) & (tags - ordered >= now - ordered)

    reader_cells = cells + _field(scope, "readers")
    writers = load(cells, "i32", size)
    suspect = is_unordered(writers)
    if way == "write":
        suspect = suspect | is_unordered(load(reader_cells, "i32", size)) if tests.readers else suspect
        passed = to_bits(suspect & takes_part).equals(0)
        store(cells, select(takes_part & passed.repeated(size), own, writers))
        return passed
    readers = load(reader_cells, "i32", size)
    several = select(readers - now < span, now, floor) + READERS
    store(reader_cells, select(takes_part, select(is_unordered(readers), several, own), readers))
    return to_bits(suspect & takes_part).equals(0)

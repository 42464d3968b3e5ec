"""Remembers what arrays held before earlier runs with `--expect` wrote them, for as long as the arrays live."""

import weakref
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cudamagic.measure.tolerance import Values

Digest = tuple[object, ...]


class Leftover(NamedTuple):
    """An array that holds the output of one or more runs, all of which were to produce the same reference."""

    origin: Values  # what it held before the first of those runs
    left: Digest  # of what the last of them left
    goals: frozenset[Digest]  # of the last one's references


_known: dict[int, tuple[weakref.ref[object], Leftover]] = {}


def digest(values: Values) -> Digest:
    return values.shape, values.dtype, *(zlib.crc32(each.data) for each in _bytes(values))


def is_blank(values: Values) -> bool:
    """Whether every byte is zero."""
    return not any(each.any() for each in _bytes(values))


def recall(array: object, contents: Values, goals: frozenset[Digest]) -> Leftover | None:
    """None unless `array` still holds what a run with one of these references left in it."""
    _, found = _known.get(id(array), (None, None))
    if found and found.goals & goals and found.left == digest(contents) and not is_blank(contents):
        return found
    return None


def remember(array: object, origin: Values, contents: Values, goals: frozenset[Digest]) -> None:
    key, known = id(array), _known
    if is_blank(origin):  # as most are, and then it need take no memory
        origin = np.broadcast_to(np.zeros((), origin.dtype), origin.shape)
    with suppress(TypeError):  # some buffers cannot be weakly referenced, and are treated as new each time
        known[key] = weakref.ref(array, lambda _: known.pop(key, None)), Leftover(origin, digest(contents), goals)


def _bytes(values: Values) -> Iterator[Values]:
    """Those of each field in turn, since a struct's padding is not copied with it."""
    for name in values.dtype.names or ():
        yield from _bytes(values[name])
    if not values.dtype.names:
        yield np.ascontiguousarray(values).reshape(-1).view(np.uint8)

"""The table in which a kernel looks up the bounds of a pointer that it loaded from memory.

It divides all addresses into ranges, each with the bounds that a pointer into it is held to. An array's range also
takes in the nearer part of the unused addresses around it, so a pointer just outside an array still belongs to it.
Any other address is unbounded: it may be on the heap or a stack, in shared memory, or in a library's allocation.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SEARCH_STEPS = 16
_ROW_BYTES = 32  # the range's first address; in the first row, half the table's size; the bounds
_MOST_ARRAYS = (1 << SEARCH_STEPS) // 3 - 1


class Bounds(NamedTuple):
    start: int
    end: int


UNBOUNDED = Bounds(1 << 24, 1 << 62)
"""All but the neighbourhood of the null pointer."""


class Extent(NamedTuple):
    """An array, and the addresses around it in which nothing lies but other arrays of the map."""

    array: Bounds
    surroundings: Bounds


def address_map(extents: Iterable[Extent]) -> bytes:
    """Its rows are as many as a power of two. Arrays must not overlap."""
    rows = {0: UNBOUNDED}
    previous = Extent(Bounds(0, 0), Bounds(0, 0))
    for extent in sorted(sorted(extents, key=lambda each: each.array.start - each.array.end)[:_MOST_ARRAYS]):
        array, around = extent
        if previous.array.end == array.start:  # one pointer is both the end of that array and the start of this
            rows |= {array.start: Bounds(previous.array.start, array.end), array.start + 1: array}
        elif previous.surroundings.end >= around.start:
            rows[(previous.array.end + array.start) // 2 + 1] = array
        else:
            rows |= {previous.surroundings.end + 1: UNBOUNDED, around.start: array}
        previous = extent
    rows[previous.surroundings.end + 1] = UNBOUNDED
    table = np.full((1 << (len(rows) - 1).bit_length(), _ROW_BYTES // 8), 2**64 - 1, np.uint64)
    table[: len(rows)] = [(first, table.nbytes // 2, *bounds) for first, bounds in rows.items()]
    table[len(rows) :, 2:] = UNBOUNDED
    return table.tobytes()

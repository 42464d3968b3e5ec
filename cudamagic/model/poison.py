"""The pattern that fresh device memory is filled with, by which a read of an unset element is recognised.

It is a real value in real memory, so copies carry it along and any write removes it, even a library's on a GPU.
As a float, a double or a half it is next to zero.
"""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cudamagic.diagnostics import Diagnostic
from cudamagic.model.byte_ranges import ByteRanges

POISON = 0x007180A3
WORD_BYTES = 4
_HEAD_BYTES, _TAIL_BYTES = 8 << 20, 1 << 20
_WINDOWS, _WINDOW_WORDS = 4, 1 << 14
"""What is searched of each poisoned range. On a GPU, every window has to be fetched."""
_FEW_WORDS = 1024
"""Among more, a single word may equal the pattern by chance. It counts only as the first or the last."""


@dataclass(frozen=True)
class ContainedRead(Diagnostic):
    """The warning for a read of unset memory that decides nothing, and only spoils some elements of the results.

    Arithmetic on padding is such. The warning holds only if those elements are used later.
    """

    kernel: str = ""  # its symbol
    spoiled: Mapping[str, ByteRanges] = field(default_factory=dict, compare=False)  # by the array's name

    def spoils(self, array: str, offsets: ByteRanges) -> bool:
        return array in self.spoiled and self.spoiled[array].first_in_common(offsets) is not None


def poisoned_ranges(nbytes: int) -> list[range]:
    """The offsets of the words that get the pattern. A large array has it at its ends, to leave most pages unused."""
    end = nbytes - nbytes % WORD_BYTES
    bounds = [(0, min(end, _HEAD_BYTES)), (max(end - _TAIL_BYTES, _HEAD_BYTES), end)]
    return [range(start, stop, WORD_BYTES) for start, stop in bounds if start < stop]


def poison(address: int, nbytes: int) -> None:
    """Fills a fresh allocation that lies in host memory."""
    for words in poisoned_ranges(nbytes):
        _words(address + words.start, len(words)).fill(POISON)


def _words(address: int, count: int) -> np.ndarray[Any, Any]:
    return np.asarray((ctypes.c_uint32 * count).from_address(address))


def find_poison(address: int, nbytes: int) -> np.ndarray[Any, Any]:
    """The addresses of the words that hold the pattern."""
    return address + WORD_BYTES * np.flatnonzero(_words(address, nbytes // WORD_BYTES) == POISON)


def _count(address: int, count: int) -> int:
    return int(np.count_nonzero(_words(address, count) == POISON))


def probe(address: int, nbytes: int, count_poison: Callable[[int, int], int] = _count) -> tuple[int, int]:
    """How many words of some host memory hold the pattern, and how many were searched: all of a small array."""
    searched = found = 0
    for words in poisoned_ranges(0 if address % WORD_BYTES else nbytes):
        count = min(len(words), _WINDOW_WORDS)
        gaps = min(-(-len(words) // count), _WINDOWS) - 1
        for window in range(gaps + 1):
            found += count_poison(address + words[(len(words) - count) * window // max(gaps, 1)], count)
            searched += count
    if found == 1 and searched > _FEW_WORDS:
        ends = address, address + nbytes - nbytes % WORD_BYTES - WORD_BYTES
        found = sum(count_poison(each, 1) for each in ends)
    return found, searched

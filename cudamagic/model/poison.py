"""The pattern that fresh device memory is filled with, by which a read of an unset element is recognised.

It is a real value in real memory, so copies carry it along and any write removes it, even a library's on a GPU.
As a float, a double or a half it is next to zero.
"""

import ctypes

import numpy as np

POISON = 0x007180A3
WORD_BYTES = 4
_HEAD_BYTES, _TAIL_BYTES = 8 << 20, 1 << 20


def poisoned_ranges(nbytes: int) -> list[range]:
    """The offsets of the words that get the pattern. A large array has it at its ends, to leave most pages unused."""
    end = nbytes - nbytes % WORD_BYTES
    bounds = [(0, min(end, _HEAD_BYTES)), (max(end - _TAIL_BYTES, _HEAD_BYTES), end)]
    return [range(start, stop, WORD_BYTES) for start, stop in bounds if start < stop]


def poison(address: int, nbytes: int) -> None:
    """Fills a fresh allocation that lies in host memory."""
    for words in poisoned_ranges(nbytes):
        np.asarray((ctypes.c_uint32 * len(words)).from_address(address + words.start)).fill(POISON)

"""The memory behind a program's allocations."""

import ctypes
import mmap

from cudamagic.system import libc, map_memory

_SPAN = 1 << 43
"""All that a program may allocate in its life. No address is used twice, so that a stale pointer stays invalid."""
_GAP = 1 << 16
_WATCHED_BYTES = 256
_PROT_NONE = 0


class Pages:
    """A reserved range in two halves. The program's pointers are into the first.

    Device memory is unreadable there, so that host code faults on it; its bytes are at the same place in the second.
    """

    def __init__(self) -> None:
        self._base = 0
        self._used = 0

    @property
    def addresses(self) -> range:
        return range(self._base, self._base and self._base + _SPAN)

    def take(self, nbytes: int, *, hidden: bool) -> int | None:
        self._base = self._base or map_memory(0, 2 * _SPAN, _PROT_NONE) or 0
        length = _padded(nbytes)
        if not self._base or self._used + length + _GAP > _SPAN:
            return None
        address = self._base + self._used + _GAP
        self._used += length
        readable = map_memory(address + _SPAN * hidden, length, mmap.PROT_READ | mmap.PROT_WRITE)
        return address if readable else None

    def give_back(self, address: int, nbytes: int, *, hidden: bool) -> None:
        map_memory(address + _SPAN * hidden, _padded(nbytes), _PROT_NONE)

    def bytes_at(self, address: int) -> int:
        """Where the bytes of hidden memory are."""
        return address + _SPAN


def set_readable(address: int, nbytes: int, readable: bool) -> None:
    libc().mprotect(address, nbytes, mmap.PROT_READ | mmap.PROT_WRITE if readable else _PROT_NONE)


def is_written_after(end: int) -> bool:
    """Whether the bytes just after an allocation that is not hidden are no longer zeros."""
    return any(ctypes.string_at(end, _WATCHED_BYTES))


def _padded(nbytes: int) -> int:
    """The gap is mapped too: neighbours then merge into one mapping, of which a process may have only 65,530."""
    return (nbytes // _GAP + 2) * _GAP

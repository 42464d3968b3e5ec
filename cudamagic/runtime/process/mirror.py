"""A copy of device memory on the host, each piece of which is fetched when it is first touched.

So the CPU engine can run a few blocks of a launch whose arrays would take seconds to copy, or would not fit.
"""

import bisect
import ctypes
import mmap
import signal
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from cudamagic.model.job import ALIGNMENT
from cudamagic.rounding import round_up
from cudamagic.system import libc, map_memory

PIECE_BYTES = 1 << 16
_SA_SIGINFO = 4  # Linux's, on x86-64 and Arm alike
_ADDRESS_AT = 16  # in a siginfo_t

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class _SignalAction(ctypes.Structure):
    _fields_ = (("handler", _Handler), ("mask", ctypes.c_byte * 128), ("flags", ctypes.c_int), ("_", ctypes.c_void_p))


class _Range(NamedTuple):
    address: int  # on the device
    nbytes: int
    offset: int  # in the mirror


class Mirror:
    """Of `ranges`, each an address and a size, none of which overlap. `fetch` takes a destination, a source and a size.

    Until `fetch_all` has been called, only one thread at a time may touch it. Nothing is ever copied back.
    """

    def __init__(self, ranges: Iterable[tuple[int, int]], fetch: Callable[[int, int, int], None]) -> None:
        self.failure: Exception | None = None
        """Why some piece holds zeros in place of the device's bytes."""
        self._fetch = fetch
        self._ranges: list[_Range] = []
        self._size = PIECE_BYTES
        for address, nbytes in sorted(ranges):
            self._ranges.append(_Range(address, nbytes, self._size + address % ALIGNMENT))
            self._size = round_up(self._ranges[-1].offset + nbytes + 1, PIECE_BYTES)
        self._ours, self._theirs = _SignalAction(_Handler(self._on_fault), flags=_SA_SIGINFO), _SignalAction()

    def __enter__(self) -> Self:
        self._start = map_memory(0, self._size, 0) or 0
        if not self._start:
            raise MemoryError
        libc().sigaction(signal.SIGSEGV, ctypes.byref(self._ours), ctypes.byref(self._theirs))
        return self

    def __exit__(self, *_: object) -> None:
        self._restore_handler()
        libc().munmap(self._start, self._size)

    def place(self, address: int) -> int:
        """Where a device address that lies in one of the ranges is mirrored."""
        holder = self._ranges[bisect.bisect(self._ranges, address, key=lambda each: each.address) - 1]
        return int(self._start + holder.offset + address - holder.address)

    def fetch_all(self) -> None:
        self._open(0, self._size)
        for each in self._ranges:
            self._fill(each, 0, self._size)

    def _on_fault(self, number: int, information: int, context: int) -> None:
        """The faulting thread runs this. It was in a kernel's code, so it holds none of Python's or C's locks."""
        offset = (ctypes.c_size_t.from_address(information + _ADDRESS_AT).value - self._start) & -PIECE_BYTES
        if not 0 <= offset < self._size:
            self._restore_handler()  # the instruction faults again, and is treated as if we were not here
            return
        self._open(offset, PIECE_BYTES)
        if index := bisect.bisect_left(self._ranges, offset + PIECE_BYTES, key=lambda each: each.offset):
            self._fill(self._ranges[index - 1], offset, offset + PIECE_BYTES)

    def _open(self, offset: int, nbytes: int) -> None:
        if libc().mprotect(self._start + offset, nbytes, mmap.PROT_READ | mmap.PROT_WRITE):
            self.failure = MemoryError("the process has too many memory mappings")
            libc().mprotect(self._start, self._size, mmap.PROT_READ | mmap.PROT_WRITE)  # which makes them one

    def _fill(self, held: _Range, start: int, end: int) -> None:
        start, end = max(start, held.offset), min(end, held.offset + held.nbytes)
        try:
            if start < end:
                self._fetch(self._start + start, held.address + start - held.offset, end - start)
        except Exception as error:  # noqa: BLE001 - nothing can be raised through a signal's handler
            self.failure = error

    def _restore_handler(self) -> None:
        libc().sigaction(signal.SIGSEGV, ctypes.byref(self._theirs), None)

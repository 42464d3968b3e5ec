"""The host memory that the notebook and a worker share.

It is a memfd: that has no name to leak, ends with the last process that holds it, and is not limited by /dev/shm.
"""

import array
import mmap
import os
from typing import Any

import numpy as np

from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.interruptions import Pace
from cudamagic.runtime.process.failures import allocation_failed
from cudamagic.runtime.process.mailbox import MAILBOX_BYTES, Mailbox
from cudamagic.system import available_memory, memory_file

HEADER_BYTES = mmap.PAGESIZE + 2 * MAILBOX_BYTES
RESTING_BYTES = 8 << 20
"""The size while no large arrays are about."""


class Arena:
    """Only the notebook calls `resize`, and only between requests; the worker then calls `follow`."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.bytes: np.ndarray[Any, Any] = np.empty(0, np.uint8)
        self.follow()
        self._map_header(memoryview(mmap.mmap(descriptor, HEADER_BYTES)))

    def _map_header(self, memory: memoryview) -> None:
        self.to_worker = Mailbox(memory[mmap.PAGESIZE :][:MAILBOX_BYTES])
        self.to_notebook = Mailbox(memory[-MAILBOX_BYTES:])
        header = memory.cast("q")
        self.launches_started = header[:1]
        """A counter that the worker advances, which can still be read after it was killed."""
        self.compiling = header[1:2]
        """Set by the worker while it compiles, which a timeout leaves out."""
        self._pace = header[2:5]
        self.heard = header[5:6]
        """Cleared by the notebook before a request, and set by the worker when it begins on that."""

    @property
    def pace(self) -> Pace | None:
        """Set by the worker during a long launch on the CPU engine."""
        return Pace(*self._pace) if any(self._pace) else None

    def note_pace(self, pace: Pace | None) -> None:
        self._pace[:] = array.array("q", pace or (0, 0, 0))

    @classmethod
    def create(cls) -> "Arena":
        descriptor = memory_file()
        os.ftruncate(descriptor, RESTING_BYTES)
        arena = cls(descriptor)
        arena.to_worker.create()
        arena.to_notebook.create()
        return arena

    @property
    def address(self) -> int:
        return int(self.bytes.ctypes.data)

    @property
    def resized(self) -> bool:
        return os.fstat(self.descriptor).st_size != self.bytes.size

    def resize(self, size: int) -> None:
        # Past the limit the system would not refuse, but kill a process: likely the notebook.
        growth = size - self.bytes.size
        if growth > RESTING_BYTES and growth > (available := available_memory()):
            raise CudaMagicError(allocation_failed("host", growth, available))
        try:
            os.ftruncate(self.descriptor, size)
            # One call allocates the pages far sooner than faults do, from however many threads.
            os.posix_fallocate(self.descriptor, 0, size)
            self.follow()
        except OSError as error:
            os.ftruncate(self.descriptor, self.bytes.size)
            raise CudaMagicError(allocation_failed("host", growth)) from error

    def follow(self) -> None:
        if self.resized:
            self.bytes = np.frombuffer(mmap.mmap(self.descriptor, 0), np.uint8)

    def close(self) -> None:
        os.close(self.descriptor)
        self.bytes = np.empty(0, np.uint8)
        self._map_header(memoryview(bytearray(HEADER_BYTES)))  # unmaps the shared one

"""Carries a short message between the notebook and a worker through shared memory, with no system call.

A loop of reads in statements, or of launches in Python, exchanges two messages a round, and to wake a process that
sleeps on a socket takes several times as long as a small kernel. So the receiver first spins for a moment.

It offers to do so by raising a semaphore. The sender writes its message, and then lowers the semaphore; the receiver
lowers it itself to give up. Only one of them can, so each message comes either this way or through the socket.
The sender then advances a counter, which the receiver can watch without a call.
"""

import ctypes
import platform
import time

from cudamagic.children import CORES
from cudamagic.system import libc

MAILBOX_BYTES = 64 << 10
_SEMAPHORE_BYTES, _TEXT_START = 64, 128
_SPIN_SECONDS = 0.001
_MOST_SKIPPED = 32
# Other processors may make the lowered semaphore visible before the message.
_IS_USABLE = CORES > 1 and platform.machine() == "x86_64"


class Mailbox:
    """One direction. `memory` is `MAILBOX_BYTES` that both processes map."""

    def __init__(self, memory: memoryview) -> None:
        words, self._text = memory[_SEMAPHORE_BYTES:_TEXT_START].cast("q"), memory[_TEXT_START:]
        self._length, self._delivered, self._taken = words[:1], words[1:2], 0
        self._semaphore = ctypes.byref(ctypes.c_char.from_buffer(memory))
        self._raise, self._lower = libc().sem_post, libc().sem_trywait
        self._is_open = False
        self._to_skip = self._skipped = 0

    def create(self) -> None:
        """Once, before the other process starts."""
        libc().sem_init(self._semaphore, 1, 0)

    def open(self) -> None:
        """For the receiver, once it has asked for a message. After waits in vain, it offers less and less often."""
        self._to_skip -= 1
        self._is_open = _IS_USABLE and self._to_skip < 0
        if self._is_open:
            self._raise(self._semaphore)

    def take(self) -> bytes:
        """For the receiver, after `open`. Empty if the message is to come through the socket."""
        if not self._is_open:
            return b""
        self._is_open, deadline = False, time.perf_counter() + _SPIN_SECONDS
        delivered, taken = self._delivered, self._taken
        while delivered[0] <= taken:
            if time.perf_counter() > deadline:
                if self._lower(self._semaphore):  # the sender has, and is about to count it
                    break
                self._to_skip, self._skipped = self._skipped, min(2 * self._skipped + 1, _MOST_SKIPPED)
                return b""
        self._skipped, self._taken = 0, taken + 1
        return self._text[: self._length[0]].tobytes()

    def put(self, message: bytes) -> bool:
        """For the sender: whether the receiver has it. An empty or a long message only ends the receiver's spinning."""
        length = self._length[0] = len(message) if len(message) <= len(self._text) else 0
        self._text[:length] = message[:length]
        if self._lower(self._semaphore):
            return False
        self._delivered[0] += 1
        return length > 0

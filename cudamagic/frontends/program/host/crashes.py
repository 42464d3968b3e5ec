"""Explains a crash of the program's host code, from a thread that was waiting for one."""

import ctypes
import os
import resource
import signal
import socket
import struct
import threading
from collections.abc import Callable

from cudamagic.diagnostics import Span
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.host.source_lines import Places
from cudamagic.frontends.program.messages import Crashed
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocations

Crash = struct.Struct("iiQQ64Q")
"""See process.cpp: the signal, the number of frames, the address that faulted, the one being freed, and the frames."""
_HANDLERS_FRAMES = 2
_LARGEST_FRAME = 1 << 34

Forgive = Callable[[int, Span | None], bool]
"""Whether host code that faulted at an address may try again. It is called from another thread, with no lock."""


def watch_for_crash(forgive: Forgive, allocations: Allocations, places: Places, outbox: Outbox) -> int:
    """Returns the descriptor that the signal handler writes to. A byte in reply lets the program go on."""
    ours, theirs = (end.detach() for end in socket.socketpair())
    threading.Thread(target=_explain, args=(ours, forgive, allocations, places, outbox), daemon=True).start()
    return theirs


def _explain(handler: int, forgive: Forgive, allocations: Allocations, places: Places, outbox: Outbox) -> None:
    while True:
        number, depth, address, being_freed, *frames = Crash.unpack(os.read(handler, Crash.size))
        # The first frame is the faulting instruction itself, where the others are the instruction after a call.
        faulting, *callers = frames[_HANDLERS_FRAMES:depth] or [0]
        span = places.innermost([faulting + 1, *callers])
        if number != signal.SIGSEGV or being_freed or address == faulting or not forgive(address, span):
            break
        os.write(handler, b"!")
    if (allocation := allocations.find(being_freed)) and allocation.kind != "registered":
        outbox.halt(memory_rules.wrong_free(allocation, span))
    if number in (signal.SIGSEGV, signal.SIGBUS):
        allocation = allocations.find(address)
        if allocation and allocation.kind == "device":
            outbox.halt(memory_rules.device_pointer(allocation, address - allocation.address, span))
        if not allocation and (freed := allocations.find_freed(address)):
            outbox.halt(memory_rules.used_after_free("host code", freed, span))
    outbox.send(Crashed(number, address, number == signal.SIGSEGV and _is_below_stack(address), span))
    outbox.halt()


def _is_below_stack(address: int) -> bool:
    top = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "__libc_stack_end").value or 0
    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return limit // 2 < top - address < _LARGEST_FRAME

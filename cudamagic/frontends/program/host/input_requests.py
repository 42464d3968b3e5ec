"""Notices that the program waits for standard input, and asks the notebook for a line."""

import contextlib
import os
import platform
import select
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

from cudamagic.frontends.program.host import c_streams
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.messages import WantsInput

_LOOKING_SECONDS = 0.03
_READS = {"x86_64": ("0", "19"), "aarch64": ("63", "65")}.get(platform.machine(), ())  # `read` and `readv`


def ask_when_read(connection: Connection, outbox: Outbox) -> None:
    """Makes standard input a pipe, which a thread fills each time that the program has emptied it and waits."""
    reader, writer = os.pipe()
    os.dup2(reader, 0)
    threading.Thread(target=_serve, args=(connection, outbox, reader, writer), daemon=True).start()


def _serve(connection: Connection, outbox: Outbox, reader: int, writer: int) -> None:
    with contextlib.suppress(EOFError, OSError), open(writer, "wb", buffering=0) as pipe:  # the notebook may hang up
        while True:
            _await_a_reader(reader)
            c_streams.flush_unless_busy()  # the program's prompt
            outbox.send(WantsInput())
            if (line := connection.recv()) is None:
                return
            pipe.write(line)


def _await_a_reader(reader: int) -> None:
    """It must be seen twice running, since a thread that has just taken a line has yet to return."""
    seen = 0
    while seen < 2:
        time.sleep(_LOOKING_SECONDS)
        seen = seen + 1 if _is_reading() and not select.select([reader], [], [], 0)[0] else 0


def _is_reading() -> bool:
    calls = []
    for path in Path("/proc/self/task").glob("*/syscall") if _READS else ():
        with contextlib.suppress(OSError):  # the thread has ended
            calls.append(path.read_text().split()[:2])
    if calls:
        return any([number, "0x0"] in calls for number in _READS)
    # Some sandboxes do not show a thread's system call. `scanf` and `std::cin` hold the stream's lock as they wait.
    return c_streams.input_is_locked()

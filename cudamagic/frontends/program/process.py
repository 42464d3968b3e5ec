"""The notebook's side of a program's process."""

import atexit
import contextlib
import os
import select
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe

from cudamagic import children
from cudamagic.diagnostics import CudaMagicError
from cudamagic.frontends.program.messages import Message, Request, WantsInput
from cudamagic.model.job import streams_of
from cudamagic.runtime.process.failures import worker_died
from cudamagic.runtime.process.process import PIPE_BYTES
from cudamagic.runtime.process.watch import TICK_SECONDS, Watch

_KEPT_OUTPUT_BYTES = 1 << 14


class _Server:
    """See server.py. It ends when its socket closes, so with the notebook at the latest."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        atexit.register(self.stop)

    def start(self) -> socket.socket:
        with self._lock:
            if self._running is None or self._running[0].poll() is not None:
                self.stop()
                ours, theirs = socket.socketpair()
                with theirs:
                    process = children.start(
                        "cudamagic.frontends.program.server",
                        theirs.fileno(),
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        pass_fds=[theirs.fileno()],
                    )
                self._running = process, ours
            return self._running[1]

    def fork(self, descriptors: Sequence[int]) -> None:
        with self._lock, contextlib.suppress(ConnectionError):  # the lifeline tells of a server that has just died
            socket.send_fds(self.start(), [b"!"], descriptors)

    def stop(self) -> None:
        with self._lock:
            if self._running:
                process, connection = self._running
                self._running = None
                connection.close()
                process.kill()
                process.wait()


_server = _Server()


def warm_up() -> None:
    """Returns at once."""
    _server.start()


def run(
    request: Request, stdin: int | None, watch: Watch, hear: Callable[[Message], None], ask: Callable[[], bytes | None]
) -> str:
    """Run a program to its end, and return the last of its standard error. Stop and a timeout raise `CudaMagicError`.

    Standard output and standard error share a pipe, which keeps their order, unless the listener takes them apart.
    """

    def answer(message: Message) -> None:
        hear(message)
        if isinstance(message, WantsInput):
            messages.send(ask())

    streams = streams_of(watch.listener)
    takers = [watch.hear, streams.error] if streams and streams.error else [watch.hear]
    with contextlib.ExitStack() as ours:
        with contextlib.ExitStack() as theirs:
            (lifeline, keepers), (messages, programs) = Pipe(), Pipe()
            readers, writers = zip(*(os.pipe() for _ in takers), strict=True)
            for reader, writer in zip(readers, writers, strict=True):
                ours.callback(os.close, reader)
                theirs.callback(os.close, writer)
            ours.enter_context(lifeline), ours.enter_context(messages)
            theirs.enter_context(keepers), theirs.enter_context(programs)
            nothing = theirs.enter_context(open(os.devnull, "rb"))
            standard = nothing.fileno() if stdin is None else stdin, writers[0], writers[-1]
            _server.fork([keepers.fileno(), programs.fileno(), *standard])
        with contextlib.suppress(ConnectionError):  # the lifeline tells of that
            messages.send(request)
        try:
            return _listen(lifeline, messages, dict(zip(readers, takers, strict=True)), watch, answer)
        finally:
            watch.flush()


def _listen(
    lifeline: Connection,
    messages: Connection,
    pipes: Mapping[int, Callable[[bytes], None]],
    watch: Watch,
    hear: Callable[[Message], None],
) -> str:
    """`pipes` says who takes the bytes of each. The last is standard error's."""
    *_, stderr = pipes
    poller = select.poll()
    for source in (lifeline.fileno(), messages.fileno(), *pipes):
        poller.register(source, select.POLLIN)
    tail, ended = b"", False
    watch.begin()
    while (ready := dict(poller.poll(0 if ended else TICK_SECONDS * 1000))) or not ended:
        for pipe in filter(ready.get, pipes):
            if printed := os.read(pipe, PIPE_BYTES):
                pipes[pipe](printed)
                if not tail:
                    watch.flush()
                if pipe == stderr:
                    tail = (tail + printed)[-_KEPT_OUTPUT_BYTES:]
            else:
                poller.unregister(pipe)
        if messages.fileno() in ready:
            try:
                for message in messages.recv():
                    hear(message)
            except (EOFError, OSError):
                poller.unregister(messages)
        if lifeline.fileno() in ready:
            poller.unregister(lifeline)
            ended = True
            try:
                hear(lifeline.recv())
            except (EOFError, OSError):
                raise CudaMagicError(worker_died(-signal.SIGKILL, "")) from None
        watch.tick()
    return tail.decode(errors="replace")

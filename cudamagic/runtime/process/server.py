"""The worker's main loop. The notebook starts it as `python -m cudamagic.runtime.process PARENT SOCKET ARENA`."""

import os
import pickle
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from multiprocessing.connection import Connection
from types import TracebackType

from cudamagic import phrases
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.job import Exchange, Job, Print, Round
from cudamagic.runtime.process import garbage
from cudamagic.runtime.process.arena import Arena
from cudamagic.runtime.process.failures import allocation_failed
from cudamagic.runtime.process.messages import PLAIN, ROUND_NAME_BYTES, BatchReader, Reply, Request, WriteBack
from cudamagic.system import libc

LINGER_SECONDS = 0.05

Shortcut = Callable[[Round], Callable[[bytes], bytes] | None]
"""An engine's quick way from a round's data to the bytes that it reads; None while its steps must be played."""


class Server:
    """What a requested function is given."""

    def __init__(self, connection: Connection, arena: Arena) -> None:
        self._connection = connection
        self.arena = arena
        self.spent = False
        """Set this when the process is unfit for another job."""
        self.pin: Callable[[Arena], AbstractContextManager[None]] = lambda _: nullcontext()
        """How the engine prepares the arena's mapping, for as long as that lasts."""
        self.lingering: set[Callable[[], None]] = set()
        """These release what is kept for the next request, and are called if none comes within `LINGER_SECONDS`."""
        self._pinned: ExitStack | None = None
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def serve(self) -> None:
        message = self._connection.recv_bytes()
        while True:
            self.arena.heard[0] = True
            request: Request = pickle.loads(message)
            is_brief = request.is_brief
            with garbage.postponed():  # collecting would take a tenth of the time of a large kernel's translation
                self._send(pickle.dumps(self._answer(request)), by_mailbox=is_brief, spins=is_brief)
            del request, message  # only now, since a job of many steps takes a while to free
            message = self._receive()

    def _send(self, data: bytes, *, by_mailbox: bool, spins: bool) -> None:
        """`spins` says whether the next message is likely to come at once."""
        is_delivered = self.arena.to_notebook.put(data if by_mailbox else b"")
        if spins:
            self.arena.to_worker.open()
        if not is_delivered:
            self._connection.send_bytes(data)

    def _receive(self) -> bytes:
        if data := self.arena.to_worker.take():
            return data
        if self.lingering and not self._poller.poll(LINGER_SECONDS * 1000):
            self.release_lingering()
        return self._connection.recv_bytes()

    def release_lingering(self) -> None:
        while self.lingering:
            self.lingering.pop()()

    def follow_arena(self) -> None:
        if self._pinned and not self.arena.resized:
            return
        if self._pinned:
            self._pinned.close()
        self.arena.follow()
        self._pinned = ExitStack()
        self._pinned.enter_context(self.pin(self.arena))

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """For work that a cell's timeout leaves out."""
        before, self.arena.compiling[0] = self.arena.compiling[0], True
        try:
            yield
        finally:
            self.arena.compiling[0] = before

    def carry_out(self, job: Job, play: Exchange, shortcut: Shortcut = lambda _: None) -> None:
        """Give `play` all of a job's steps. Those of an open job come from the notebook, in answer to its results."""
        if not job.is_open:
            play(job.steps)
            return
        reader, is_last, answer = BatchReader(), False, PLAIN
        kernels_print = may_have_printed = "vprintf" in job.build.ptx
        rounds: dict[bytes, Round] = {}
        shortcuts: dict[bytes, Callable[[bytes], bytes] | None] = {}
        while not is_last:
            if may_have_printed:  # the notebook looks at its pipes only when it waits on the socket
                libc().fflush(None)
            self._send(answer, by_mailbox=not may_have_printed, spins=True)
            if (message := self._receive())[0]:
                if len(content := pickle.loads(message)) != 3:  # a `Batch`, and no `Repetition`
                    _, _, is_last, failure = content
                    if failure:
                        raise CudaMagicError(failure)
                    steps = reader.steps(content)
                    answer, may_have_printed = pickle.dumps(play(steps)[:]), kernels_print or Print in map(type, steps)
                    continue
                message, batch, numbers = content
                rounds[message[:ROUND_NAME_BYTES]] = Round(tuple(reader.steps(batch)), numbers)
            name, data = message[:ROUND_NAME_BYTES], message[ROUND_NAME_BYTES:]
            if not (quickly := shortcuts.get(name)):
                quickly = shortcuts[name] = shortcut(rounds[name])
            answer = PLAIN + (quickly(data) if quickly else play(rounds[name].with_numbers(data)).data)
            may_have_printed = kernels_print

    def await_write_back(self) -> None:
        self._send(pickle.dumps(WriteBack()), by_mailbox=False, spins=False)
        self._connection.recv()

    def _answer(self, request: Request) -> Reply:
        try:
            value = request.function(self, *request.arguments)
        except CudaMagicError as error:
            return Reply(diagnostics=error.diagnostics, spent=self.spent)
        except MemoryError:
            return Reply(diagnostics=tuple(allocation_failed("host")), spent=True)
        finally:
            self.arena.compiling[0] = 0
            libc().fflush(None)
        return Reply(value, spent=self.spent)


def print_text(text: str) -> None:
    """Send `text` down the pipe that the driver prints to, after what it has printed so far."""
    libc().fflush(None)
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()


def main(parent: int, socket: int, arena: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.excepthook = _say_last_words
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    try:
        Server(Connection(socket), Arena(arena)).serve()
    except (EOFError, ConnectionError):
        os._exit(0)


def _say_last_words(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """One line, which the notebook quotes, with enough in it for a bug report."""
    print(f"{kind.__name__}: {' '.join(str(error).split())} (at {phrases.whence(error)})", file=sys.stderr, flush=True)
    os._exit(1)


def _end_with(parent: int) -> None:
    # PR_SET_PDEATHSIG would fire when the thread that started us ends, and forked children keep a pipe open.
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)

"""The notebook's handle on one worker process."""

import os
import pickle
import select
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from cudamagic import children
from cudamagic.diagnostics import CudaMagicError, Diagnostic, refuse
from cudamagic.model.job import Answer, Host, JobEndedError, Outcome, Repeat, Round, Step
from cudamagic.model.stop import Stop
from cudamagic.runtime.process import tasks
from cudamagic.runtime.process.arena import Arena
from cudamagic.runtime.process.failures import worker_died
from cudamagic.runtime.process.gpu_faults import failed_assertion
from cudamagic.runtime.process.messages import (
    Awaiting,
    BatchWriter,
    Reply,
    Request,
    WriteBack,
    dumps,
    from_worker,
)
from cudamagic.runtime.process.watch import TICK_SECONDS, Watch

PIPE_BYTES = 1 << 16
KEPT_COMPLAINT_BYTES = 1 << 16


class UnheardError(CudaMagicError):
    """The worker died before it began on a request, so another can be given the same."""


class _EndedError(JobEndedError):
    """The worker has ended an open job before its statements did."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.value.diagnostics if isinstance(reply.value, Outcome) else reply.diagnostics)
        self._reply = reply

    @property
    def reply(self) -> Reply:
        if isinstance(self._reply.value, Outcome):
            return self._reply._replace(value=replace(self._reply.value, diagnostics=self.diagnostics))
        return self._reply._replace(diagnostics=self.diagnostics)


class Process:
    """Starts at once and works on `warm_up` unattended. One thread may use it at a time."""

    def __init__(self, warm_up: Request) -> None:
        self.visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._complaints = b""  # the end of its standard error: failed assertions, or last words
        ours, theirs = socket.socketpair()
        with ours, theirs, ExitStack() as on_failure:
            self.arena = Arena.create()
            on_failure.callback(self.arena.close)
            descriptors = (theirs.fileno(), self.arena.descriptor)
            self._child = children.start(
                "cudamagic.runtime.process",
                os.getpid(),
                *descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=descriptors,
            )
            on_failure.pop_all()
            self._connection = Connection(ours.detach())
        assert self._child.stdout and self._child.stderr
        self._pipes = (self._child.stdout, self._child.stderr)
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)
        for pipe in self._pipes:
            os.set_blocking(pipe.fileno(), False)
            self._poller.register(pipe, select.POLLIN)
        self.is_retired = False
        self._unattended = False  # whether a reply is due that nobody waits for
        self.is_warm = False  # whether it is known to have finished `warm_up`
        self._post(warm_up)

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def usable(self) -> bool:
        same_cards = self.visible_devices == os.environ.get("CUDA_VISIBLE_DEVICES")
        return not self.is_retired and same_cards and self._child.poll() is None

    def resize_arena(self, size: int, stop: Stop) -> None:
        """The worker maps and pins it while the notebook fills it."""
        self.ready(Watch(stop))
        self.arena.resize(size)
        self._post(Request(tasks.follow_arena))

    def offer(self, request: Request) -> None:
        """Has it work on `request` unattended, if it has nothing else to do."""
        if not self._unattended:
            self._post(request)

    def ready(self, watch: Watch) -> None:
        """Wait for what it was doing unattended. Stop ends the wait, but not the process."""
        if self._unattended:
            watch.begin()
            self._await_reply(watch)
            self._unattended, self.is_warm = False, True

    def call(self, request: Request, watch: Watch, host: Host | None = None) -> Any:
        """The value of the request. Its diagnostics, Stop, a timeout and the worker's death raise `CudaMagicError`.

        `host` makes the steps, if the request is about an open job.
        """
        if self._unattended:
            self.ready(Watch(watch.stop))
        self._complaints = b""
        self.arena.launches_started[0] = 0
        watch.stop.check()
        try:
            self._request(request)
            watch.begin()
            reply = self._await_brief_reply(watch)
            if not isinstance(reply, Reply):
                assert host
                reply = self._converse(host, watch)
        except BaseException:
            self._kill()
            self._read_pipes(watch)
            raise
        finally:
            watch.flush()
        if reply.spent:
            self._kill()
            refuse(failed_assertion(self._complaints))
        if reply.diagnostics:
            raise CudaMagicError(reply.diagnostics)
        return reply.value

    def wait_if_ending(self) -> None:
        """Until a killed worker has gone, its kernel may still write to the notebook's device arrays."""
        if self.is_retired:
            self._child.wait()

    def close(self) -> None:
        self._kill()
        self._child.wait()
        self.abandon()

    def abandon(self) -> None:
        """Let go of the process without ending it, as a forked child of the notebook must."""
        self._connection.close()
        self.arena.close()
        for pipe in self._pipes:
            pipe.close()

    def _converse(self, host: Host, watch: Watch) -> Reply:
        writer, is_idle = BatchWriter(), True
        inbox, started = self.arena.to_notebook, self.arena.launches_started
        watch.answered()

        def answer() -> Awaiting:
            nonlocal is_idle
            message: Reply | Awaiting = from_worker(data) if (data := inbox.take()) else self._await_reply(watch)
            if isinstance(message, Reply):
                raise _EndedError(message)
            is_idle, watch.launches_started, watch.compiling = True, started[0], False
            watch.answered()
            return message

        def exchange(steps: Sequence[Step]) -> Answer:
            nonlocal is_idle
            message, is_idle = pickle.dumps(writer.batch(steps, is_last=False)), False
            self._send(message, spins=True)
            return Answer(*answer())

        def start(work: Round, data: bytes) -> None:
            nonlocal is_idle
            is_idle = False
            self._send(writer.repetition(work, data), spins=True)

        try:
            rest = host.run(exchange, Repeat(start, answer), watch.tick)
            self._send(pickle.dumps(writer.batch(rest, is_last=True)))
        except _EndedError as ended:
            return ended.reply
        except CudaMagicError as error:
            if not is_idle:
                raise
            self._send(pickle.dumps(([], [], True, error.diagnostics)))
            watch = replace(watch, stop=Stop(), timeout=None)  # it ends at once, and can be kept
        reply = self._await_reply(watch)
        assert isinstance(reply, Reply)
        return reply

    def _kill(self) -> None:
        self.is_retired = True
        self._child.kill()

    def _post(self, request: Request) -> None:
        self._unattended = True
        self._request(request)

    def _request(self, request: Request) -> None:
        self.arena.heard[0] = False
        self._send(dumps(request), spins=request.is_brief)

    def _send(self, data: bytes, *, spins: bool = False) -> None:
        """`spins` says whether the answer is likely to come at once."""
        is_delivered = self.arena.to_worker.put(data)
        if spins:
            self.arena.to_notebook.open()
        if not is_delivered:
            with suppress(ConnectionError):  # it has died, which the wait for its reply finds out
                self._connection.send_bytes(data)

    def _await_brief_reply(self, watch: Watch) -> Reply | Awaiting:
        """As `_await_reply`, for one that may come through the mailbox."""
        if not (data := self.arena.to_notebook.take()):
            return self._await_reply(watch)
        watch.launches_started = self.arena.launches_started[0]
        if self._poller.poll(0):
            self._read_pipes(watch)
        reply: Reply = pickle.loads(data)
        return reply

    def _await_reply(self, watch: Watch) -> Reply | Awaiting:
        while True:
            readable = dict(self._poller.poll(TICK_SECONDS * 1000))
            has_message = readable.pop(self._connection.fileno(), None)
            if readable:
                self._read_pipes(watch, to_the_end=bool(has_message))
            watch.launches_started, watch.compiling = self.arena.launches_started[0], bool(self.arena.compiling[0])
            watch.pace = self.arena.pace
            if not has_message:
                watch.tick()
                continue
            try:
                message: Reply | Awaiting | WriteBack = from_worker(self._connection.recv_bytes())
            except (EOFError, OSError):
                kind = UnheardError if self._unattended or not self.arena.heard[0] else CudaMagicError
                raise kind(self._death(watch)) from None
            if not isinstance(message, WriteBack):
                return message
            watch.stop.check()
            watch.writing_back = True
            self._send(pickle.dumps(message))

    def _read_pipes(self, watch: Watch, *, to_the_end: bool = True) -> None:
        while True:
            printed, complaints = (_read(pipe.fileno()) for pipe in self._pipes)
            watch.hear(printed)
            self._complaints = (self._complaints + complaints)[-KEPT_COMPLAINT_BYTES:]
            if not (to_the_end and (printed or complaints)):
                return

    def _death(self, watch: Watch) -> list[Diagnostic]:
        self.is_retired = True
        status = self._child.wait()
        self._read_pipes(watch)
        return worker_died(status, self._complaints.decode(errors="replace").strip().rpartition("\n")[2])


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, PIPE_BYTES)
    except BlockingIOError:
        return b""

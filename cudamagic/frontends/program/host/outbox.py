"""Messages on their way to the notebook."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NoReturn

from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.frontends.program.exit_rules import read_input
from cudamagic.frontends.program.host import c_streams
from cudamagic.frontends.program.messages import Asked, Message, Waiting
from cudamagic.model.interruptions import Pace
from cudamagic.model.launch import Launch
from cudamagic.runtime.calls import RefusedError
from cudamagic.runtime.process.watch import suspects

_BATCH = 1000
_SENDING_SECONDS = 0.1
_MOST_HELD_BYTES = 1 << 12


class Outbox:
    """Launches wait here until the program itself waits, so that sending them does not add to what it times."""

    def __init__(self, connection: Connection, has_input: bool) -> None:
        self.pace: Pace | None = None  # of the launch that is awaited
        self._has_input = has_input
        self._connection = connection
        self._waiting: list[Message] = []
        self._said: set[object] = set()
        self.launches = 0
        self._held = bytearray()
        self._awaited: list[Iterable[Launch]] | None = None
        self._lock = threading.RLock()
        threading.Thread(target=self._send_now_and_then, daemon=True).start()

    @contextmanager
    def waiting_for(self, launches: Iterable[Launch]) -> Iterator[None]:
        self._awaited = [launches]  # a new object for each wait
        try:
            yield
        finally:
            self._awaited = self.pace = None

    def hold(self, printed: str) -> None:
        """As on a GPU, what kernels print appears once the program waits for them."""
        self._held += printed.encode(errors="surrogateescape")
        if len(self._held) > _MOST_HELD_BYTES:
            self.release()

    def release(self) -> None:
        """The program waits for its kernels."""
        self.send()
        if self._held:
            held, self._held = bytes(self._held), bytearray()
            c_streams.write(held)

    def add(self, message: Message) -> None:
        with self._lock:
            self._waiting.append(message)
            if len(self._waiting) >= _BATCH:
                self.send()

    def launched(self, configuration: int) -> int:
        """Returns the launch's place among all of the program's."""
        self.repeated([configuration])
        return self.launches - 1

    def repeated(self, configurations: list[int]) -> None:
        self.add(Asked(configurations))
        self.launches += len(configurations)

    def send(self, *messages: Message) -> None:
        with self._lock:
            batch, self._waiting = [*self._waiting, *messages], []
            if batch:
                self._connection.send(batch)

    def report(self, diagnostics: Iterable[Diagnostic]) -> bool:
        """Each once for a line, however often a loop repeats it. Returns whether any was new."""
        before = len(self._said)
        for diagnostic in diagnostics:
            if (key := (diagnostic.code, diagnostic.span)) not in self._said:
                self._said.add(key)
                self.send(diagnostic)
        return len(self._said) > before

    def note_pace(self, pace: Pace | None) -> None:
        self.pace = pace

    def flush(self) -> None:
        self.send()
        if not self._has_input and c_streams.input_has_ended():
            self.report(read_input())

    def _send_now_and_then(self) -> None:
        """So that the notebook knows how far the program had come, if it is stopped."""
        told, before = Waiting(), None
        while True:
            time.sleep(_SENDING_SECONDS)
            awaited = self._awaited
            state = Waiting(*suspects(list(awaited[0]), Waiting().what)) if awaited and awaited is before else Waiting()
            state = state._replace(pace=self.pace)
            self.send(*([state] if state != told else []))
            told, before = state, awaited
            self.flush()
            c_streams.flush_unless_busy()

    def refuse(self, diagnostics: list[Diagnostic]) -> None:
        """Report them and, if one is an error, make the call fail."""
        self.report(diagnostics)
        if errors(diagnostics):
            raise RefusedError

    def halt(self, diagnostics: Iterable[Diagnostic] = ()) -> NoReturn:
        """End the program here, keeping what it has printed."""
        try:
            self.report(diagnostics)
            self.flush()
            c_streams.flush_without_lock()
            os.write(1, self._held)
        finally:
            os._exit(1)

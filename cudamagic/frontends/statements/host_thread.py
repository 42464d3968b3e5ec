"""Runs the statements as one thread of the CPU engine, which logs what they ask for and pauses at each call."""

import ctypes
import mmap
import struct
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic
from cudamagic.frontends.statements import instrumentation, log
from cudamagic.frontends.statements.translation import ENTRY, STATE
from cudamagic.model.build import Build, Kernel
from cudamagic.model.ctype import CType
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.ptx import parse
from cudamagic.rounding import round_up

if TYPE_CHECKING:
    from cudamagic.backends.cpu.services import Locate

MAX_STEPS = 1_000_000
MAX_PRINTS = 100_000
MAX_LOG_BYTES = 512 << 20
MAX_HEAP_BYTES = 4 << 30
MAX_SECONDS = 5.0
_SPARE_BYTES = 64 << 10  # past the log's end: a launch's header, and a parameter's worth of zeros
_MOST_REPLAYED_BYTES = 256 << 20
_ONE_THREAD = Configuration(Kernel("the statements", ENTRY, parameter_bytes=8), Dim3(1), Dim3(1))


class HostCode(NamedTuple):
    build: Build
    device: Device
    program: instrumentation.Instrumented
    literals: bytes
    inputs: bytes  # the values of the notebook's variables
    slots: int  # for the extremes of launches' arguments


class End(NamedTuple):
    ending: log.Ending
    status: int  # of an EXIT
    faults: tuple[Diagnostic, ...]
    fault_address: int | None
    element: int  # and the vector's size, for OUTSIDE_VECTOR; a count and the bytes of each, for VECTOR_TOO_LARGE
    size: int


class Replay(NamedTuple):
    entries: list[log.Entry]
    has_failed: bool  # by its status, an assertion, a fault or a lack of time


_Place = tuple[int | None, int]
"""An allocation's number and an offset, as a pointer differs from run to run. On the stack, None and the pointer."""
_Destination = tuple[Any, _Place]
"""The bytes there, as an array of ctypes, and their place."""


class _ReplayEndedError(Exception):
    """The thread has made every call for which there is an answer."""


class HostThread:
    """One run. `disturbed` is the number of a watched instruction, from 1, whose wrapped results are changed."""

    def __init__(self, code: HostCode, disturbed: int = 0) -> None:
        self.code = code
        self.entries: list[log.Entry] = []  # all that `catch_up` has read
        self._disturbed = disturbed
        self._printed: list[str] = []
        self._answers: list[list[tuple[_Place, bytes]]] = []  # what each pause stored
        self._answered_bytes = 0
        self._has_ended = False
        self._extremes = slice(len(code.inputs), len(code.inputs) + code.slots * log.EXTREMES.size)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        from cudamagic.backends.cpu.machine import Machine  # LLVM is slow to import, and not every cell needs it

        code, first = self.code, round_up(self._extremes.stop, log.ALIGNMENT)
        size = first + MAX_LOG_BYTES + _SPARE_BYTES
        self._log = self._cleanup.enter_context(mmap.mmap(-1, size))  # pages that are never touched cost nothing
        self._log[: len(code.inputs)] = code.inputs
        machine = self.machine = Machine(
            code.build,
            code.device,
            sanitize=False,
            printed=self._printed.append,
            most_printed=MAX_LOG_BYTES,
            ptx=code.program.module,
        )
        self._cleanup.enter_context(closing(machine))
        machine.limit_heap(MAX_HEAP_BYTES)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._log))
        base = self._base = machine.attach(address, Array("the log", np.dtype(np.uint8), (size,), size))
        start = (base + first, base + first + MAX_LOG_BYTES, base + self._extremes.start, 0, MAX_STEPS, MAX_PRINTS)
        machine.write(machine.symbol(STATE), log.STATE.pack(*start, 0, 0, 0, 0))
        machine.write(machine.symbol(instrumentation.TABLE), struct.pack("<I", self._disturbed))
        machine.write(machine.symbol(instrumentation.LITERALS), code.literals)
        self._cursor = ctypes.c_uint64.from_address(machine.locate(machine.symbol(STATE)))
        watched = machine.locate(machine.symbol(instrumentation.TABLE)) + instrumentation.ROW
        self._watched = (ctypes.c_char * (instrumentation.ROW * len(code.program.watched))).from_address(watched)
        self._reader = log.Reader(self._log, first, lambda at: ctypes.string_at(machine.locate(at)).decode())
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, paused: Callable[[], None], seconds: float | None, meanwhile: Callable[[], None]) -> End:
        """`paused` may be called in another thread, and `meanwhile` is called in this one. Either may raise."""

        def pause(locate: "Locate") -> None:
            self._locate = locate
            self._answers.append([])
            paused()

        machine, parameters = self.machine, struct.pack("<Q", self._base)
        execution = machine.launch(_ONE_THREAD, parameters, budget=seconds, paused=pause, meanwhile=meanwhile)
        self._has_ended = True
        *_, ending, status, index, size = log.STATE.unpack(machine.read(machine.symbol(STATE), log.STATE.size))
        ending = log.Ending.OUT_OF_TIME if execution.stopped else log.Ending(ending)
        return End(ending, status, execution.diagnostics, execution.address, index, size)

    def catch_up(self) -> list[log.Entry]:
        """What it has logged since this was last called."""
        entries = self._reader.read(self._cursor.value - self._base)
        self.entries += entries
        return entries

    def unread(self) -> bytes:
        """The records that `catch_up` would read, as `log.Reader.unread` gives them. Empty if it has printed too."""
        return b"" if self._printed else self._reader.unread(self._cursor.value - self._base)

    def skip(self, nbytes: int, entries: list[log.Entry]) -> None:
        """In place of `catch_up`, for a caller that knows which `entries` the `unread` bytes hold."""
        self._reader.skip(nbytes)
        self.entries += entries

    def forget(self) -> None:
        """Drops what is kept for `replayed`."""
        self.entries.clear()
        self._answers.clear()

    def take_printed(self) -> str:
        text = "".join(self._printed)
        self._printed.clear()
        return text

    @property
    def extremes(self) -> bytes:
        """A `log.EXTREMES` for each slot."""
        return self._log[self._extremes]

    @property
    def operands(self) -> bytes:
        """Two words for each watched instruction; zeros if it never went wrong."""
        return self._watched.raw

    def room_at(self, pointer: int) -> int:
        """This, `read` and `write` are for while it is paused. The last two raise `LookupError` for a bad pointer."""
        return self._locate(pointer)[1]

    def variable_at(self, pointer: int) -> tuple[str, CType] | None:
        """The name and the type of the local variable that starts there. Only the whole build describes them."""
        from cudamagic.backends.cpu.codegen.depots import stack_variables

        function, _, offset = self.machine.local_at(pointer).partition("+")
        variables = stack_variables(parse(self.code.build.debug_ptx), function) if function else ()
        return next(((each.name, each.type) for each in variables if str(each.start) == offset), None)

    def read(self, pointer: int, nbytes: int) -> bytes:
        address, room = self._locate(pointer)
        if nbytes > room:
            raise LookupError(pointer)
        return ctypes.string_at(address, nbytes)

    def write(self, pointer: int, data: bytes) -> None:
        if not (destination := self.destination(pointer, len(data))):
            raise LookupError(pointer)
        self.store(destination, data)

    def destination(self, pointer: int, nbytes: int) -> _Destination | None:
        """The first half of `write`, for `store`. None for a bad pointer."""
        address, room = self._locate(pointer)
        if nbytes > room:
            return None
        return (ctypes.c_char * nbytes).from_address(address), self.machine.place_of(pointer) or (None, pointer)

    def store(self, destination: _Destination, data: bytes) -> None:
        destination[0].raw = data
        self._answered_bytes += len(data)
        if self._answered_bytes <= _MOST_REPLAYED_BYTES:
            self._answers[-1].append((destination[1], data))

    def replayed(self, disturbed: int) -> Replay:
        """Another run as far as this one came, in which each call gets the answer that it got here."""
        if self._answered_bytes > _MOST_REPLAYED_BYTES:
            return Replay(self.entries, has_failed=False)
        answers = iter(self._answers if self._has_ended else self._answers[:-1])

        def answer() -> None:
            if (stored := next(answers, None)) is None:
                raise _ReplayEndedError
            for (number, offset), data in stored:
                other.write(offset if number is None else other.machine.pointer_to(number) + offset, data)

        with HostThread(self.code, disturbed) as other:
            has_failed = False
            with suppress(_ReplayEndedError, LookupError):
                end = other.run(answer, MAX_SECONDS, lambda: None)
                has_failed = bool(end.status or end.faults) or end.ending == log.Ending.OUT_OF_TIME
            return Replay(other.catch_up(), has_failed)

"""One call of a library: its arguments by name, its errors, and the work that it gives to a stream."""

import itertools
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.calls import Call, CallFailedError, DerivedCall, Refuse, RefusedError, Status
from cudamagic.runtime.graphs.graph import Work
from cudamagic.runtime.libraries.declarations import REAL_WORDS, WORDS, constants, functions
from cudamagic.runtime.libraries.operands import LibraryRun, Operand, library_out_of_bounds
from cudamagic.runtime.ordering.operations import Operation

T = TypeVar("T")
Access = Callable[[Any, int, int, bool, bool], AbstractContextManager[Any]]
"""Lends a buffer of an allocation's bytes. It is given the call, a pointer, their number, and whether what they hold
is needed and whether they will be changed."""

_FORMATS = {
    "float": "f",
    "double": "d",
    "long long": "q",
    "size_t": "Q",
    "unsigned long long": "Q",
    "unsigned int": "I",
}
_OPAQUE_POINTERS = ("cublasHandle_t", "curandGenerator_t", "cudaStream_t")


class LibraryError(CallFailedError):
    """`name` is that of the library's own status, which `cudaGetLastError` knows nothing of."""

    def __init__(self, name: str, reason: str, help: str) -> None:
        super().__init__(constants(name)[name], reason, help or "correct that argument, and test what the call returns")
        self.name = name


@dataclass(frozen=True)
class Services:
    """What the session does for the libraries."""

    allocations: Allocations
    access: Access
    refuse: Refuse
    submit: Callable[[Operation, int, Work, bool], None]  # the last says whether the call waits for the work
    copy: Callable[..., None]  # takes a call, and then the arguments of cudaMemcpy2D


class LibraryCall:
    """`call["lda"]` is an argument. `statuses` starts the names of the library's, as "CUBLAS_STATUS_" does."""

    def __init__(self, call: Call, services: Services, statuses: str) -> None:
        self.name, self.services, self._statuses = call.name, services, statuses
        self.host = DerivedCall(call, call.read(call.word(0), 8 * (WORDS + REAL_WORDS)), (), call.stream(0))
        self._text, self._default_stream = call.text, call.stream(0)
        self.arguments: dict[str, Any] = {}
        integers, reals = itertools.count(), itertools.count(WORDS)
        for name, kind in functions()[call.name].parameters.items():
            layout = "Q" if "*" in kind or kind in _OPAQUE_POINTERS else _FORMATS.get(kind, "i")
            at = 8 * next(reals if layout in "fd" else integers)
            (self.arguments[name],) = struct.unpack_from(layout, self.host.words, at)

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def fail(self, status: str, reason: str, help: str = "") -> NoReturn:
        raise LibraryError(self._statuses + status, reason, help)

    def check(self, operand: Operand) -> None:
        """Finds its allocation. Raises if it is not where the library needs it, or does not fit."""
        allocations, refuse, span = self.services.allocations, self.services.refuse, self._text.span
        if not operand.pointer:
            raise CallFailedError(
                Status.INVALID_VALUE, f"its {operand.name} is a null pointer", "allocate the memory first"
            )
        array = operand.allocation = allocations.find(operand.pointer)
        given = self._text.argument(list(self.arguments).index(operand.name.partition("[")[0])).text
        if array is None:
            if freed := allocations.find_freed(operand.pointer):
                refuse(memory_rules.used_after_free(self.name, freed, span))
            if not operand.on_host:
                refuse(memory_rules.host_pointer(self.name, span, f"its parameter {operand.name}", given))
            if 0 < (room := self.host.room_at(operand.pointer)) < operand.nbytes:
                array = Allocation(operand.pointer, room, "registered", given or "the host array")
        elif operand.on_host and array.kind == "device":
            reason = f"its {operand.name} points into {array}, which is device memory, and it needs host memory there"
            raise CallFailedError(Status.INVALID_VALUE, reason, operand.advice)
        if array and not array.address <= operand.pointer <= array.end - operand.nbytes:
            refuse(library_out_of_bounds(self.name, operand, array, span))

    def read(self, operand: Operand) -> Any:
        """Its elements as they are now."""
        self.check(operand)
        with ExitStack() as lent:
            return self._open(operand, lent).copy()

    def run(self, stream: int, operands: Sequence[Operand], compute: Callable[..., object]) -> None:
        """Checks the operands, and gives the stream the work of calling `compute` with an array for each."""
        used = [each for each in operands if each.nbytes]
        for operand in used:
            self.check(operand)

        def work() -> None:
            with ExitStack() as lent, np.errstate(all="ignore"):
                compute(*(self._open(each, lent) for each in operands))

        operation = LibraryRun(self.name, self._text.span, used)
        if all(each.on_host for each in used):
            work()
        else:
            self.services.submit(operation, stream or self._default_stream, work, any(each.on_host for each in used))

    def _open(self, operand: Operand, lent: ExitStack) -> Any:
        pointer, nbytes, reads = operand.pointer, operand.nbytes, operand.reads or operand.has_gaps
        if not nbytes:
            return np.zeros(operand.shape, operand.dtype)
        if operand.allocation:
            return operand.view(
                lent.enter_context(self.services.access(self.host, pointer, nbytes, reads, operand.writes))
            )
        data = bytearray(self.host.read(pointer, nbytes) if reads else nbytes)
        if operand.writes:
            lent.callback(lambda: self.host.write(pointer, bytes(data)))
        return operand.view(data)


class Library(Generic[T]):
    """Keeps the state, of type `T`, behind each handle that it has given out."""

    statuses: str  # how the names of its statuses start
    bad_pointer: str  # the status for a mistake that the library could not see, or that the runtime would report
    bad_handle: tuple[str, str]  # the status, and the call that gives a handle

    def __init__(self, services: Services) -> None:
        self._services = services
        self._states: dict[int, T] = {}
        self._handles = itertools.count(0x5900_0000, 16)

    def __call__(self, given: Call) -> int | None:
        call = LibraryCall(given, self._services, self.statuses)
        try:
            return self.answer(call)
        except LibraryError:
            raise
        except CallFailedError as error:
            call.fail(self.bad_pointer, error.reason or "the CUDA runtime refuses its work", error.help)
        except RefusedError:
            name = self.statuses + self.bad_pointer
            raise RefusedError(constants(name)[name]) from None

    def answer(self, call: LibraryCall) -> int | None:
        raise NotImplementedError

    def _create(self, call: LibraryCall, state: T, layout: str = "Q") -> None:
        handle = next(self._handles)
        call.host.store(call["result"], layout, handle)
        self._states[handle] = state

    def _state(self, call: LibraryCall) -> T:
        """For the call's first argument."""
        name, handle = next(iter(call.arguments.items()))
        if handle not in self._states:
            status, creator = self.bad_handle
            call.fail(status, f"its {name} was never created, or has been destroyed", f"call {creator} first")
        return self._states[handle]

    def _destroy(self, call: LibraryCall) -> None:
        self._state(call)
        del self._states[next(iter(call.arguments.values()))]

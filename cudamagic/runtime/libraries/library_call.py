"""One call of a library: its arguments by name, its errors, and the work that it gives to a stream."""

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from cudamagic.diagnostics import Diagnostic
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.copy_rules import number_type
from cudamagic.model.ctype import Kind, Scalar
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.calls import Call, CallFailedError, DerivedCall, Refuse, RefusedError, Status
from cudamagic.runtime.graphs.graph import Work
from cudamagic.runtime.libraries.declarations import REAL_WORDS, WORDS, constants, functions
from cudamagic.runtime.libraries.operands import (
    LibraryRun,
    Operand,
    library_out_of_bounds,
    operand_of_another_type,
    reads_unset_memory,
)
from cudamagic.runtime.ordering.operations import Operation
from cudamagic.runtime.overlaps import output_overlaps_input
from cudamagic.runtime.untyped_numbers import number_is_of_another_type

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
_KINDS: dict[str, Kind] = {"f": "float", "i": "int"}
_HALF = Scalar("half", "float", 2)
_MOST_REPEATS = 256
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


class _Repeat(NamedTuple):
    """A call that passed its checks, and did nothing but give work to a stream."""

    inputs: Sequence[tuple[int, bytes]]  # what it read from host memory for that, such as alpha, by address
    submit: Callable[[], None]


class LibraryCall:
    """`call["lda"]` is an argument. `statuses` starts the names of the library's, as "CUBLAS_STATUS_" does."""

    def __init__(self, call: Call, words: bytes, services: Services, statuses: str) -> None:
        self.name, self.services, self._statuses = call.name, services, statuses
        self._text, self._default_stream = call.text, call.stream(0)
        self.host = DerivedCall(call, words, (), self._default_stream)
        layout, names = _layout(call.name)
        self.arguments: dict[str, Any] = dict.fromkeys(functions()[call.name].parameters)
        self.arguments.update(zip(names, layout.unpack_from(words), strict=True))
        self.repeat: _Repeat | None = None  # set by `run`, if the same arguments and inputs would give the same work
        self._inputs: list[tuple[int, bytes]] | None = []  # None once it has read memory that a kernel can write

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
        refuse(operand_of_another_type(self.name, operand, span))
        if not (operand.allocation or operand.shape) and operand.dtype.kind in "fi":
            wanted = _HALF if operand.dtype == np.float16 else number_type(_KINDS[operand.dtype.kind], operand.nbytes)
            refuse(number_is_of_another_type(self.host, operand.pointer, f"its {operand.name}", wanted))
        if array and not array.address <= operand.pointer <= array.end - operand.nbytes:
            refuse(library_out_of_bounds(self.name, operand, array, span))

    def check_apart(self, outputs: Sequence[Operand], inputs: Sequence[Operand]) -> None:
        """Warns unless each byte that the checked `outputs` write is theirs alone."""
        for array in dict.fromkeys(each.allocation for each in outputs if each.allocation):
            runs = [each.runs() for each in outputs if each.allocation is array]
            written, problem = ByteRanges.of(*zip(*runs, strict=True)), ""
            if (written.ends - written.starts).sum() < sum(len(starts) * length for starts, length in runs):
                problem = f"writes several results of its batch to the same elements of {array}"
            for each in (each for each in inputs if each.allocation is array):
                starts, length = each.runs()
                if written.first_in_common(ByteRanges.of([starts], [length])) is not None:
                    problem = f"writes its result to elements of {array} that it also reads as {each.name}"
            if problem:
                self.services.refuse(output_overlaps_input(self.name, problem, self._text.span))

    def read(self, operand: Operand) -> Any:
        """Its elements as they are now."""
        self.check(operand)
        with ExitStack() as lent:
            values = self._open(operand, lent, []).copy()
        if operand.allocation or operand.has_gaps:
            self._inputs = None
        elif self._inputs is not None:
            self._inputs.append((operand.pointer, values.tobytes()))
        return values

    def run(self, stream: int, operands: Sequence[Operand], compute: Callable[..., object]) -> None:
        """Checks the operands, and gives the stream the work of calling `compute` with an array for each."""
        used = [each for each in operands if each.nbytes]
        for operand in used:
            self.check(operand)

        def work() -> None:
            operation.unset_reads.clear()
            with ExitStack() as lent, np.errstate(all="ignore"):
                compute(*[self._open(each, lent, operation.unset_reads) for each in operands])

        operation = LibraryRun(self.name, self._text.span, used)
        if all(each.on_host for each in used):
            work()
            return
        waits = any(each.on_host for each in used)
        submit = functools.partial(self.services.submit, operation, stream or self._default_stream, work, waits)
        submit()
        if self._inputs is not None and not waits:
            self.repeat = _Repeat(self._inputs, submit)

    def _open(self, operand: Operand, lent: ExitStack, unset_reads: list[Diagnostic]) -> Any:
        pointer, nbytes, reads = operand.pointer, operand.nbytes, operand.reads or operand.has_gaps
        if not nbytes:
            return np.zeros(operand.shape, operand.dtype)
        if operand.allocation:
            memory = lent.enter_context(self.services.access(self.host, pointer, nbytes, reads, operand.writes))
            if operand.reads and not operand.may_be_unset and operand.is_unfilled(memory):
                unset_reads += reads_unset_memory(self.name, operand, self._text.span)
            return operand.view(memory)
        data = bytearray(self.host.read(pointer, nbytes) if reads else nbytes)
        if operand.writes:
            lent.callback(lambda: self.host.write(pointer, bytes(data)))
        return operand.view(data)


@functools.cache
def _layout(function: str) -> tuple[struct.Struct, list[str]]:
    """How its arguments lie among a call's words, and their names in that order."""
    kinds = functions()[function].parameters
    codes = {
        name: "Q" if "*" in kind or kind in _OPAQUE_POINTERS else _FORMATS.get(kind, "i")
        for name, kind in kinds.items()
    }
    integers, reals = ([name for name in codes if (codes[name] in "fd") == is_real] for is_real in (False, True))
    first, second = (
        "".join(f"{codes[name]}{8 - struct.calcsize(codes[name])}x" for name in names) for names in (integers, reals)
    )
    return struct.Struct(f"{first}{8 * (WORDS - len(integers))}x{second}"), integers + reals


class Library(Generic[T]):
    """Keeps the state, of type `T`, behind each handle that it has given out."""

    statuses: str  # how the names of its statuses start
    bad_pointer: str  # the status for a mistake that the library could not see, or that the runtime would report
    bad_handle: tuple[str, str]  # the status, and the call that gives a handle
    has_pure_routines = False  # whether a call that gives work leaves the state as it is, and so can be repeated

    def __init__(self, services: Services) -> None:
        self._services = services
        self._states: dict[int, T] = {}
        self._handles = itertools.count(0x5900_0000, 16)
        self._repeats: dict[object, _Repeat] = {}

    def __call__(self, given: Call) -> int | None:
        words = given.read(given.word(0), 8 * (WORDS + REAL_WORDS))
        key = given.name, given.text.span, given.stream(0), _layout(given.name)[0].unpack_from(words)
        repeat = self._repeats.get((key, self._services.allocations.version))
        try:
            if repeat and all(given.read(address, len(data)) == data for address, data in repeat.inputs):
                return repeat.submit()
            call = LibraryCall(given, words, self._services, self.statuses)
            result = self.answer(call)
            if not call.repeat or len(self._repeats) >= _MOST_REPEATS:  # it may have changed a handle
                self._repeats.clear()
            if call.repeat and self.has_pure_routines:
                self._repeats[key, self._services.allocations.version] = call.repeat
            return result
        except LibraryError:
            raise
        except CallFailedError as error:
            reason = error.reason or "the CUDA runtime refuses its work"
            raise LibraryError(self.statuses + self.bad_pointer, reason, error.help) from None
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

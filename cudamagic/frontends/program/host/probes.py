"""Applies the rules to what the probes in a program's host code report. An error ends the program."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cudamagic.arguments.argument_rules import scalar_does_not_fit
from cudamagic.cell.byte_counts import size_in_elements, sizeof_pointer
from cudamagic.diagnostics import Diagnostic, refuse
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.messages import Suspected
from cudamagic.frontends.program.probes.table import Argument, Operation, Probe, Size, Transfer
from cudamagic.model.copy_rules import End, check_pointer_types, number_type
from cudamagic.model.ctype import FixedArray, Kind, Scalar
from cudamagic.model.overflow import integer_overflow
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.calls import Call, handles

_KINDS: dict[int, Kind] = {1: "int", 2: "uint", 3: "float"}  # see `code` in cudamagic_probes.h
_POINTER_BYTES = 8
_UNKNOWN_BYTES = 1 << 62


class _End(NamedTuple):
    """`End` in cudamagic_probes.h."""

    address: int  # 0 for a symbol, or if it is not known
    element: int
    nbytes: int  # 0 for a pointer


class ProbeCalls:
    def __init__(self, probes: Sequence[Probe], allocations: Allocations, outbox: Outbox) -> None:
        self._probes = probes
        self._allocations = allocations
        self._outbox = outbox
        self._pieces: dict[tuple[int, Allocation], int | None] = {}  # where a probe's call began; None if that varied

    @handles("cudamagicProbeOverflow")
    def overflow(self, call: Call, use: int, origin: int, is_signed: int, is_cut: int, a: int, b: int, to: int) -> None:
        size, operation = self._probes[use], self._probes[origin]
        assert isinstance(size, Size) and isinstance(operation, Operation)
        text, span, mark = operation.written.text, operation.written.span, operation.operator.removesuffix("=")
        a, b, to = map(_signed, (a, b, to))
        if is_cut:
            problem = f"{text} is {a}, which is cut to 32 bits and becomes {to}"
            remedy = "keep it in a size_t or a long long"
        elif not is_signed and min(a, b, a - b if mark == "-" else 0) < 0:
            problem = f"{text} is {a} {mark} {b}, which is computed as unsigned, so it overflows and becomes {to}"
            remedy = "if the input can be empty, skip the call; else look for a subtraction the wrong way round"
        else:
            exact = {"*": a * b, "+": a + b, "-": a - b}.get(mark) or a << min(b % 2**32, 64)
            type_ = "int" if is_signed else "unsigned"
            problem = f"{text} is {a} {mark} {b} = {exact}, which overflows {type_} and becomes {to}"
            remedy = f"compute in 64 bits: (long long){text}" if mark == operation.operator else "use a long long"
        (found,) = integer_overflow(f"{problem}; {size.what} is computed from it", span, remedy)
        if size.span and span and (size.span.file, size.span.line) != (span.file, span.line):
            found = replace(found, related=(replace(size.span, label=size.what),))
        refuse([found])

    @handles("cudamagicProbeArgument")
    def argument(self, call: Call, number: int, code: int, bits: int) -> None:
        argument = self._probes[number]
        assert isinstance(argument, Argument)
        layout = {"int": "q", "uint": "Q", "float": "d"}[_scalar(code).kind]
        (value,) = struct.unpack(layout, struct.pack("Q", bits))
        refuse(scalar_does_not_fit(argument.passing, value, argument.type))

    @handles("cudamagicProbeTransfer")
    def transfer(self, call: Call, number: int, first: int, nbytes: int) -> None:
        transfer, words = self._probes[number], call.load(first, "6Q")
        assert isinstance(transfer, Transfer)
        given = [_End(*words[:3]), _End(*words[3:])][: len(transfer.ends)]
        if not nbytes or not all(each.element for each in given):
            return
        ends = [self._end(call, name, each) for name, each in zip(transfer.ends, given, strict=True)]
        if len(ends) == 2:
            refuse(
                check_pointer_types(transfer.call, transfer.span, ends[0], ends[1], nbytes, is_cast=transfer.is_cast)
            )
        found = _miscounted(transfer, given, ends, nbytes)
        if self._is_one_of_several_pieces(number, given):
            self._outbox.send(Suspected(transfer.span, []))
        elif found:
            self._outbox.send(Suspected(transfer.span, found))

    def _end(self, call: Call, name: str, given: _End) -> End:
        element = _scalar(given.element)
        if allocation := self._allocations.find(given.address):
            nbytes, offset = allocation.nbytes, given.address - allocation.address
        else:
            nbytes, offset = given.nbytes or call.room_at(given.address) or _UNKNOWN_BYTES, 0
        return End(name, FixedArray("", element, nbytes // element.size), offset)

    def _is_one_of_several_pieces(self, number: int, given: Sequence[_End]) -> bool:
        """A loop may fill an array by quarters, each with as many bytes as the array has elements."""
        varies = False
        for end in given:
            allocation = self._allocations.find(end.address)
            if allocation and self._pieces.setdefault((number, allocation), end.address) != end.address:
                self._pieces[number, allocation], varies = None, True
        return varies


def _miscounted(transfer: Transfer, given: Sequence[_End], ends: Sequence[End], nbytes: int) -> list[Diagnostic]:
    if not transfer.sized_pointer:
        return size_in_elements(transfer.call, transfer.size, nbytes, ends)
    is_pointer = not given[transfer.ends.index(transfer.sized_pointer)].nbytes
    if not is_pointer or not _POINTER_BYTES < min(end.remaining for end in ends) < _UNKNOWN_BYTES // 2:
        return []
    remedy = f"write the number of elements times sizeof(*{transfer.sized_pointer})"
    return sizeof_pointer(transfer.sized_pointer, remedy, transfer.size.span)


def _scalar(code: int) -> Scalar:
    return number_type(_KINDS[code // 16], code % 16)


def _signed(word: int) -> int:
    return word - (1 << 64) * (word >> 63)

"""How a family of instructions turns PTX into LLVM IR text: the opcode table and the emitter that it writes to.

The IR uses typed pointers, which every supported llvmlite parses. It must never produce poison or trap:
a shift is clamped, a divisor is checked, a float is converted with saturation.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from cudamagic.ptx.syntax import BITS, Instruction, Operand, Register

LLVM_TYPES = {name: f"i{bits}" for name, bits in BITS.items()} | {"f32": "float", "f64": "double"}
"""How values of each PTX type are held. Half, bfloat and packed types are their bit patterns."""

CARRY = Register("%carry", "pred")
"""The condition code that `add.cc` writes and `addc` reads."""

MAX_EXCHANGED_WORDS = 32


class Unsupported(Exception):
    """Raised by a handler for a form that it lacks. A thread that reaches the instruction then faults."""


class Emitter(Protocol):
    """Appends straight-line IR for one instruction; its guard predicate is already dealt with.

    Values are the text of LLVM operands, without their type: "%v12", "7".
    """

    lanes: int
    """How many lanes the instruction is computed for at once. If several, its values are vectors."""

    def read(self, operand: Operand, type_: str) -> str:
        """A register, constant or `!p` as a value of `LLVM_TYPES[type_]`. A wider register is truncated."""

    def write(self, operand: Operand, type_: str, value: str) -> None:
        """Sets a register, or discards into `_`. A wider register is extended, with the sign for `s` types."""

    def value(self, expression: str) -> str:
        """Appends `%new = expression` and returns `%new`."""

    def do(self, statement: str) -> None:
        """Appends an instruction that has no result."""

    def call(self, result_type: str, function: str, *arguments: str) -> str:
        """Calls an intrinsic, declaring it, or a helper given to `define`. Arguments are typed: "i32 %v3"."""

    def define(self, function: str, text: str) -> None:
        """Adds `text`, the whole `define internal ... @function(...) {...}` or a `declare`, to the module once."""

    def check_divisor(self, is_zero: str) -> None:
        """The sanitizer reports a division by zero if this i1 holds. Execution goes on."""

    def address(self, operand: Operand, space: str | None) -> str:
        """The generic i64 pointer that `[base+offset]` in a state space means."""

    def load(self, pointer: str, llvm_type: str) -> str:
        """A checked read through a generic pointer, aligned to its size."""

    def store(self, pointer: str, llvm_type: str, value: str) -> None:
        """A checked write through a generic pointer, aligned to its size."""

    def lane(self) -> str:
        """The thread's place in its warp, an i32."""

    def exchange(self, words: Sequence[str], mask: str = "-1") -> str:
        """Waits for the lanes in `mask`, each of which offers these i32 `words`.

        Returns an `i32*`, valid until the next exchange, to what they offered: word `w` of lane `l` is at
        index `w * WARP_SIZE + l`. The thread is suspended meanwhile, so values from before the call are
        void after it: `read` the operands again.
        """


Handler = Callable[[Emitter, Instruction], None]


@dataclass(frozen=True)
class _Row:
    handler: Handler
    types: Collection[str] | None
    modifiers: frozenset[str] | None
    lanewise: bool


_TABLE: dict[str, list[_Row]] = {}


def instruction(
    opcodes: str, *, types: Collection[str] | None = None, modifiers: str | None = "", lanewise: bool = True
) -> Callable[[Handler], Handler]:
    """Registers a handler for the space-separated `opcodes`.

    It gets the instructions whose types are all among `types` and whose other modifiers are all among the
    space-separated `modifiers`, so that one it has never heard of cannot be ignored. None accepts any.
    A `lanewise` handler computes results from a thread's own operands alone, and does so for any `Emitter.lanes`.
    """

    def register(handler: Handler) -> Handler:
        row = _Row(handler, types, None if modifiers is None else frozenset(modifiers.split()), lanewise)
        for opcode in opcodes.split():
            _TABLE.setdefault(opcode, []).append(row)
        return handler

    return register


def handler_for(operation: Instruction) -> Handler:
    return _row_for(operation).handler


def is_lanewise(operation: Instruction) -> bool:
    try:
        return _row_for(operation).lanewise
    except Unsupported:
        return False


def _row_for(operation: Instruction) -> _Row:
    types = operation.types
    others = set(operation.modifiers).difference(types)
    for row in _TABLE.get(operation.opcode, ()):
        suits_types = row.types is None or all(each in row.types for each in types)
        if suits_types and (row.modifiers is None or others <= row.modifiers):
            return row
    raise Unsupported

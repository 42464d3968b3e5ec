"""Which array each address of a function must have been derived from.

The order of instructions is ignored: a register's provenance is what all the instructions that set it agree on.
Where arithmetic leaves any doubt, there is none, so that correct code is never held to the wrong array.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum
from typing import Any, Generic, NamedTuple, TypeVar

from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.syntax import (
    BITS,
    Instruction,
    Integer,
    Memory,
    Operand,
    Register,
    Symbol,
    Vector,
)
from cudamagic.ptx.uses import items, registers, results

Root = TypeVar("Root")


class Number(IntEnum):
    """A value that has no provenance. Each member includes those before it."""

    CONSTANT = 0
    INTEGER = 1  # certainly no pointer
    AMBIGUOUS = 2  # made from loaded words, any of which may be a pointer
    ANYTHING = 3  # made from known pointers too, as the difference between two arrays is


class Dynamic(Enum):
    """A root that is known only when the code runs."""

    LOADED = "a word from memory, a call or an untyped parameter"
    SEVERAL = "one of several roots"


@dataclass(frozen=True)
class Argument:
    """The pointer at `offset` in a kernel's parameter bytes."""

    offset: int


@dataclass(frozen=True)
class Derived(Generic[Root]):
    """`root` plus an offset. Unless it is `certain`, the root may be an integer after all."""

    root: Root | Argument | Dynamic
    certain: bool = True


@dataclass(frozen=True)
class _ParameterAddress:
    offset: int


_Value = Number | Derived[Any] | _ParameterAddress
_LOADED: Derived[Any] = Derived(Dynamic.LOADED, certain=False)
_FEWEST_SOURCES = {"add": 2, "sub": 2, "and": 2, "or": 2, "xor": 2, "mad": 3}
_SCALES = frozenset({"shr", "div", "rem", "bfe", "popc", "clz", "brev", "bfind"})
_MAY_KEEP_A_POINTER = frozenset({"mul", "shl", "neg", "not", "abs", "min", "max"})


class Definition(NamedTuple):
    """An instruction that sets a register, and the operands that hand their bounds on: two for a `selp`."""

    instruction: Instruction
    carriers: tuple[Operand, ...]


class Provenance(Generic[Root]):
    """What `addresses`, and all they are computed from, point into. `root_of` gives the array behind a symbol.

    `starts` are the offsets of a kernel's parameters by name, and `pointers` those of the pointers in them.
    """

    def __init__(
        self,
        flow: DefUse,
        root_of: Callable[[Symbol], Root | None],
        addresses: Iterable[Operand | None],
        starts: Mapping[str, int] | None = None,
        pointers: Collection[int] = (),
    ) -> None:
        self._flow, self._root_of, self._starts, self._pointers = flow, root_of, starts or {}, pointers
        self._values: dict[Register, _Value] = {}
        self._setters = flow.definitions
        self._solve(self._slice(addresses))

    def of(self, operand: Operand | None) -> Derived[Root] | None:
        value = self._value(operand) if operand else None
        return value if isinstance(value, Derived) else None

    def definitions(self, register: Register) -> list[Definition]:
        return [Definition(each, self._result(each, register)[1]) for each in self._setters[register]]

    def _slice(self, addresses: Iterable[Operand | None]) -> list[tuple[Instruction, Register]]:
        pending = list(dict.fromkeys(registers(*addresses)))
        seen = set(pending)
        for register in pending:
            for instruction in self._setters[register]:
                if instruction.opcode != "ld" or instruction.space == "param":
                    sources = {each for each in registers(*instruction.operands[1:]) if each.type != "pred"} - seen
                    seen |= sources
                    pending += sources
        return [(each, register) for each in self._flow.instructions for register in results(each) if register in seen]

    def _solve(self, definitions: list[tuple[Instruction, Register]]) -> None:
        settled = False
        while not settled:
            settled = True
            for instruction, register in definitions:
                before = self._values.get(register)
                after = _join(before, self._result(instruction, register)[0])
                if after is not None and after != before:
                    self._values[register], settled = after, False

    def _value(self, operand: Operand) -> _Value | None:
        """None until an instruction that sets it has been seen."""
        if isinstance(operand, Register):
            if self._setters[operand]:
                return self._values.get(operand)
            return Number.ANYTHING
        if not isinstance(operand, Symbol):
            return Number.CONSTANT
        if operand.name in self._starts:
            return _ParameterAddress(self._starts[operand.name] + operand.offset)
        if root := self._root_of(operand):
            return Derived(root)
        return Number.INTEGER if operand.name.startswith("%") else Number.ANYTHING

    def _result(self, instruction: Instruction, register: Register) -> tuple[_Value | None, tuple[Operand, ...]]:
        opcode, (target, *sources) = instruction.opcode, instruction.operands
        is_wide = BITS[register.type] == 64
        if len(sources) < _FEWEST_SOURCES.get(opcode, 1):  # malformed, which is for whoever runs it to report
            return Number.ANYTHING, ()
        if opcode in ("ld", "ldu", "atom") or isinstance(target, Vector) or any(isinstance(s, Vector) for s in sources):
            return self._loaded(instruction, register) if is_wide else Number.INTEGER, ()
        sources = [each for each in sources if not (isinstance(each, Register) and each.type == "pred")]
        values = [value for each in sources if (value := self._value(each)) is not None]
        if opcode == "selp":
            return _join(*values) if len(values) == 2 else next(iter(values), None), tuple(sources)
        if len(values) < len(sources) or not values:
            return None if sources else Number.ANYTHING, ()
        if opcode == "mov":
            return values[0], (sources[0],)
        value = _computed(instruction, values, is_wide)
        if opcode == "cvta":
            return value, (sources[0],)
        return value, tuple(source for source, each in zip(sources, values, strict=True) if each is value)[-1:]

    def _loaded(self, instruction: Instruction, register: Register) -> _Value | None:
        if instruction.opcode != "mov" and not any(BITS[each] >= 64 for each in instruction.types):
            return Number.INTEGER
        target, place = instruction.operands[:2]
        if instruction.space == "param" and isinstance(place, Memory) and place.base:
            base = self._value(place.base)
            if base is None:
                return None
            if isinstance(base, _ParameterAddress):
                offset = base.offset + place.offset + 8 * items(target).index(register)
                return Derived(Argument(offset)) if offset in self._pointers else _LOADED
        return _LOADED


def _computed(instruction: Instruction, values: Sequence[_Value], is_wide: bool) -> _Value:
    """A result that keeps the provenance of an operand is that very object."""
    opcode, first = instruction.opcode, values[0]
    doubt = max(map(_as_number, values))
    if opcode == "cvta":
        return replace(first, certain=True) if isinstance(first, Derived) else Number.ANYTHING
    if opcode == "cvt":
        return first if doubt == Number.ANYTHING and not isinstance(first, _ParameterAddress) else Number.INTEGER
    if opcode == "add":
        return _sum(first, values[1])
    if opcode == "mad":
        scaled = max(map(_as_number, values[:2]))
        return Number.ANYTHING if scaled == Number.ANYTHING else _sum(Number.INTEGER, values[2])
    if opcode == "sub":
        if _as_number(values[1]) <= Number.INTEGER:
            return _sum(first, Number.INTEGER)
        is_fixed = isinstance(first, Derived) and not isinstance(first.root, Dynamic)
        return Number.INTEGER if is_fixed and first == values[1] else doubt
    if opcode in ("and", "or", "xor"):
        mask = instruction.operands[2]
        if opcode == "and" and isinstance(mask, Integer) and 0 <= mask.value < 1 << 31:
            return Number.INTEGER
        keeps = isinstance(mask, Integer) or (opcode != "and" and not is_wide)
        pointer = _sum(first, values[1])
        return pointer if keeps and isinstance(pointer, Derived) and pointer.certain else max(doubt, Number.INTEGER)
    if opcode in _MAY_KEEP_A_POINTER:
        is_scaled = opcode in ("mul", "shl") and not any(isinstance(each, Derived) and each.certain for each in values)
        return Number.INTEGER if is_scaled else max(doubt, Number.INTEGER)
    return Number.INTEGER if opcode in _SCALES or not (is_wide or opcode == "mapa") else Number.ANYTHING


def _as_number(value: _Value) -> Number:
    if isinstance(value, Number):
        return value
    return Number.AMBIGUOUS if isinstance(value, Derived) and not value.certain else Number.ANYTHING


def _sum(first: _Value, second: _Value) -> _Value:
    for pointer, offset in ((first, second), (second, first)):
        if isinstance(pointer, Derived) and _as_number(offset) < _as_number(pointer):
            return pointer
    return max(_as_number(first), _as_number(second), Number.INTEGER)


def _join(first: _Value | None, second: _Value | None) -> _Value | None:
    if first is None or second is None or first == second:
        return second if first is None else first
    pointers = [each for each in (first, second) if isinstance(each, Derived)]
    if len(pointers) == 2 or (pointers and Number.CONSTANT in (first, second)):
        is_loaded = all(each.root is Dynamic.LOADED for each in pointers)
        return Derived(Dynamic.LOADED if is_loaded else Dynamic.SEVERAL, any(each.certain for each in pointers))
    return max(_as_number(first), _as_number(second))

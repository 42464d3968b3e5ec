"""Each use that a kernel makes of global and dynamic shared memory, with the conditions under which it is made."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cudamagic import ptx
from cudamagic.checks.coverage.flow import Block, Fact, blocks_of, guard_facts
from cudamagic.checks.coverage.polynomials import INDICES, ONE, UNKNOWN, Atom, Numbers, Polynomial, Sources
from cudamagic.checks.coverage.registers import Registers, is_integer
from cudamagic.diagnostics import Span
from cudamagic.model.build import Kernel
from cudamagic.model.ctype import CType, FixedArray, Pointer, Scalar, Struct
from cudamagic.ptx.analysis.inlining import Flattener
from cudamagic.ptx.analysis.pointers import parameter_starts
from cudamagic.ptx.analysis.promotion import promote
from cudamagic.ptx.parser import parse_kernel
from cudamagic.ptx.syntax import Function, Instruction, Label, Location, Memory, PtxError, Register, Symbol

ATOMICS = ("atom", "red")
STORES = ("st", *ATOMICS)
UNSIGNED_RELATIONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
OPPOSITES = {"lt": "ge", "ge": "lt", "le": "gt", "gt": "le", "eq": "ne", "ne": "eq"}
LONGEST_ARRAY_FIELD = 16


class Condition(NamedTuple):
    """`value` stands in this `relation` to 0."""

    value: Polynomial
    relation: Literal["<", "==", "!="]
    span: Span | None = None

    def holds(self, numbers: Numbers) -> bool:
        value = numbers.of(self.value)
        return {"<": value < 0, "==": value == 0, "!=": value != 0}[self.relation]


class Field(NamedTuple):
    """A parameter, or a part of one."""

    name: str  # "c.rows"
    type: CType


@dataclass(frozen=True)
class Access:
    array: str | int  # a global variable's symbol, or the offset of a pointer argument; "" if it came from memory
    stores: bool
    address: Polynomial
    width: int | None  # in bytes, if that is known
    conditions: tuple[Condition, ...]
    looping: Sources  # the indices that decide how often it is repeated
    is_atomic: bool = False
    span: Span | None = dataclasses.field(default=None, compare=False)


class SharedAccess(NamedTuple):
    """A use of `extern __shared__` memory that every thread which meets the conditions is certain to make."""

    end: Polynomial  # the offset just after its last byte
    conditions: tuple[Condition, ...]
    span: Span | None


@dataclass(frozen=True, eq=False)
class Analysis:
    accesses: tuple[Access, ...]
    shared: tuple[SharedAccess, ...]
    fields: dict[int, Field]  # by offset in the parameter bytes
    # For each place that may touch shared memory, its conditions that the launch's shape and arguments alone decide.
    gates_to_shared: tuple[tuple[Condition, ...], ...] = ((),)

    def element_bytes(self, array: str | int) -> int:
        """The size of what a pointer argument points to; 1 for anything else."""
        pointer = self.fields[array].type if isinstance(array, int) else None
        return max(pointer.target.size, 1) if isinstance(pointer, Pointer) and pointer.target else 1

    @property
    def numbers(self) -> Sources:
        """The offsets of the arguments that are no pointers."""
        return frozenset(at for at, field in self.fields.items() if not isinstance(field.type, Pointer))

    @functools.cached_property
    def deciding_bytes(self) -> list[slice]:
        """The parts of the parameter bytes on which a condition, or a place in shared memory, depends."""
        values = {condition.value for access in self.accesses for condition in access.conditions}
        for access in self.shared:
            values |= {access.end, *(condition.value for condition in access.conditions)}
        values |= {condition.value for gate in self.gates_to_shared for condition in gate}
        sources = frozenset().union(*(value.sources for value in values))
        return [slice(at, at + field.type.size) for at, field in self.fields.items() if at in sources]


@functools.lru_cache(maxsize=64)
def analyse(optimised_ptx: str, kernel: Kernel) -> Analysis:
    fields = parameter_fields(kernel)
    try:
        module, function = ptx.parse(optimised_ptx), parse_kernel(optimised_ptx, kernel)
        blocks = blocks_of(_inlined(module, function))
    except PtxError:  # inline assembly can hold anything that the assembler accepts
        return Analysis((), (), fields)
    literals = {name for name in module.variables if name.startswith(("$str", "__unnamed"))}
    variables = frozenset(name for name, variable in module.variables.items() if variable.space == "global") - literals
    pointers = {offset for offset, field in fields.items() if isinstance(field.type, Pointer)}
    narrow = {offset for offset, field in fields.items() if _is_narrow_unsigned(field.type)}
    registers = Registers(blocks, parameter_starts(function, kernel), variables, narrow)
    reader = _Reader(module, registers, variables | pointers)
    dynamic = [name for name, variable in module.variables.items() if variable.space == "shared" and variable.extern]
    accesses = dict.fromkeys(access for block in blocks for access in reader.accesses(block))
    shared = dict.fromkeys(access for name in dynamic for block in blocks for access in reader.shared(name, block))
    gates = dict.fromkeys(gate for block in blocks for gate in reader.gates_to_shared(block)) if dynamic else [()]
    return Analysis(tuple(accesses), tuple(shared), fields, tuple(gates))


def _inlined(module: ptx.Module, kernel: Function) -> list[Instruction | Label]:
    """Each instruction has a `start` of its own, which is no longer a place in the text."""
    routine = Flattener(module, kernel).routines[0]
    promote(routine, keeps_parameters=True)
    statements = enumerate(routine.statements)
    return [each._replace(start=index) if isinstance(each, Instruction) else each for index, each in statements]


def parameter_fields(kernel: Kernel) -> dict[int, Field]:
    """The numbers and pointers in a kernel's parameters, by their offsets in the parameter bytes."""
    return dict(pair for each in kernel.parameters for pair in _fields(each.name, each.type, each.offset))


def _is_narrow_unsigned(kind: CType) -> bool:
    return isinstance(kind, Scalar) and kind.kind == "uint" and kind.size < 4


def _fields(name: str, kind: CType, offset: int) -> Iterator[tuple[int, Field]]:
    if isinstance(kind, Struct):
        for member in kind.fields:
            yield from _fields(f"{name}.{member.name}", member.type, offset + member.offset)
    elif isinstance(kind, FixedArray):
        for index in range(min(kind.count, LONGEST_ARRAY_FIELD)):
            yield from _fields(f"{name}[{index}]", kind.element, offset + index * kind.element.size)
    else:
        yield offset, Field(name, kind)


class _Reader:
    def __init__(self, module: ptx.Module, registers: Registers, arrays: Sources) -> None:
        self._module, self._registers, self._arrays = module, registers, arrays
        self._meanings: dict[Fact, list[Condition]] = {}

    def accesses(self, block: Block) -> Iterator[Access]:
        for instruction in block.instructions:
            if instruction.space == "param":
                yield from self._passed_on(instruction)
            elif instruction.space in ("global", None) or "global" in instruction.modifiers:
                yield from self._direct(instruction, block)

    def _direct(self, instruction: Instruction, block: Block) -> Iterator[Access]:
        addresses = [operand for operand in instruction.operands if isinstance(operand, Memory)]
        if not addresses:
            return
        address = self._registers.value(addresses[-1], instruction)
        conditions = self._conditions_at(instruction, block)
        # A search that breaks out of its loop stores after the loop, at a place that the loop chose.
        loop_tests = block.looping | block.left if address.roams else block.looping
        looping = frozenset().union(*map(self._registers.sources, loop_tests)) & INDICES
        stores = instruction.opcode in STORES or "store" in instruction.modifiers
        for array in address.sources & self._arrays or [""]:
            is_atomic, span = instruction.opcode in ATOMICS, self._span(self._module.users_place(instruction))
            yield Access(array, stores, address, _width(instruction), conditions, looping, is_atomic, span)

    def shared(self, symbol: str, block: Block) -> Iterator[SharedAccess]:
        if block.left or not block.certain:
            return
        for instruction in block.instructions:
            if instruction.space == "shared" and (width := _width(instruction)):
                address = next(operand for operand in instruction.operands if isinstance(operand, Memory))
                start = self._registers.value(Symbol(symbol), instruction)
                end = self._registers.value(address, instruction) - start + Polynomial.of(width)
                conditions = self._conditions_at(instruction, block)
                if end.known and all(condition.value.known for condition in conditions):
                    yield SharedAccess(end, conditions, self._span(instruction.location))

    def gates_to_shared(self, block: Block) -> Iterator[tuple[Condition, ...]]:
        for instruction in block.instructions:
            if instruction.space == "shared" or instruction.opcode == "call":
                yield tuple(each for each in self._conditions_at(instruction, block) if each.value.uniform)

    def _conditions_at(self, instruction: Instruction, block: Block) -> tuple[Condition, ...]:
        facts = sorted(block.facts | guard_facts(instruction))
        return tuple(
            condition for fact in facts if fact.predicate not in block.left for condition in self._meaning(fact)
        )

    def _span(self, where: Location | None) -> Span | None:
        return Span.compiled(self._module.files[where.file], where.line) if where and where.line else None

    def _passed_on(self, instruction: Instruction) -> Iterator[Access]:
        """A function that is called, and not inlined, may do anything with a pointer that it is given."""
        if instruction.opcode == "st":
            given = self._registers.sources(instruction.operands[1])
            for array in given & self._arrays:
                yield Access(array, True, Polynomial.of(Atom(UNKNOWN, INDICES)), None, (), INDICES)

    def _meaning(self, fact: Fact) -> list[Condition]:
        if fact not in self._meanings:
            self._meanings[fact] = list(self._conditions(fact))
        return self._meanings[fact]

    def _conditions(self, fact: Fact) -> Iterator[Condition]:
        waiting, seen = [fact], set()
        while waiting:
            predicate, holds = fact = waiting.pop()
            if fact in seen:
                continue
            seen.add(fact)
            test = self._registers.definition(predicate)
            inputs = [each for each in test.operands[1:] if isinstance(each, Register)] if test else []
            if test and test.opcode == ("and" if holds else "or"):
                waiting += (Fact(each, holds) for each in inputs)
            elif test and test.opcode in ("not", "mov") and inputs:
                waiting.append(Fact(inputs[0], holds == (test.opcode == "mov")))
            elif test and test.opcode == "setp" and is_integer(test) and test.operands[:-2] == (predicate,):
                yield from self._comparison(test, holds=holds)
            else:
                yield Condition(Polynomial.of(Atom(UNKNOWN, self._registers.sources(predicate))), "!=")

    def _comparison(self, test: Instruction, *, holds: bool) -> Iterator[Condition]:
        relation = UNSIGNED_RELATIONS.get(test.modifiers[0], test.modifiers[0])
        relation = relation if holds else OPPOSITES[relation]
        left, right = (self._registers.value(operand, test) for operand in test.operands[1:])
        span = self._span(test.location)
        if relation in ("eq", "ne"):
            yield Condition(left - right, "==" if relation == "eq" else "!=", span)
            return
        lesser, greater = (left, right) if relation in ("lt", "le") else (right, left)
        if test.types[0].startswith("u") and lesser.atoms:  # the compiler's way to test both ends of a range at once
            yield Condition(-lesser - ONE, "<", span)
        value = lesser - greater
        for part in _unfolded(value if relation in ("lt", "gt") else value - ONE):
            yield Condition(part, "<", span)


def _width(instruction: Instruction) -> int | None:
    if instruction.opcode not in (*STORES, "ld") or not instruction.types:
        return None
    return instruction.nbytes


def _unfolded(value: Polynomial) -> Iterator[Polynomial]:
    """Plainer values that are all negative exactly when `value` is.

    The compiler folds `x < n && y < n` into `max(x, y) < n`, and `x >= 0 && y >= 0` into `(x | y) >= 0`.
    """
    varying = [(product, sign) for product, sign in value.terms if not all(atom.uniform for atom in product)]
    if len(varying) != 1 or len(varying[0][0]) != 1:
        yield value
        return
    (atom,), sign = varying[0]
    rest = value - Polynomial.of(atom) * Polynomial.of(sign)
    match atom.name, sign, atom.operands:
        case ("max", 1, parts) | ("min", -1, parts):
            for part in parts:
                yield from _unfolded(part * Polynomial.of(sign) + rest)
        case "or", -1, parts if rest == -ONE:
            for part in parts:
                yield from _unfolded(rest - part)
        case "div", 1, (dividend, divisor) if divisor.uniform:
            yield from _unfolded(dividend + rest * divisor)
        case "shr", 1, (dividend, shift) if not shift.atoms and 0 <= shift.constant < 32:
            yield from _unfolded(dividend + rest * Polynomial.of(1 << shift.constant))
        case _:
            yield value

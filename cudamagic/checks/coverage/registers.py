"""What each register of a kernel holds, as a polynomial of its indices and arguments."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from cudamagic.checks.coverage.flow import Block
from cudamagic.checks.coverage.polynomials import (
    ARGUMENT,
    EXTENTS,
    INDICES,
    ONE,
    OPERATIONS,
    UNKNOWN,
    Atom,
    Polynomial,
    Sources,
)
from cudamagic.ptx.analysis.definitions import DefUse, spread
from cudamagic.ptx.syntax import BITS, Instruction, Integer, Memory, Operand, Register, Symbol
from cudamagic.ptx.uses import leaves, results

# An index is a short expression. A hash function is not, and would take long to expand.
MOST_TERMS = 24
MOST_FACTORS = 6
MOST_DEPTH = 12

LOADS = ("ld", "ldu", "atom")

Values = dict[Register, Polynomial]


def is_integer(instruction: Instruction) -> bool:
    kinds = instruction.types
    return bool(kinds) and all(kind[0] in "bsu" and kind[1:].isdigit() for kind in kinds)


class Registers:
    """A register is unknown if its value depends on the path taken, or changes in a loop.

    Sums and products are taken not to overflow.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        offsets: Mapping[str, int],
        arrays: frozenset[str],
        narrow_unsigned: Container[int],
    ) -> None:
        """`offsets` are the parameters', by symbol. PTX does not say which are signed, hence `narrow_unsigned`."""
        self._offsets, self._arrays, self._narrow_unsigned = offsets, arrays, narrow_unsigned
        self._definitions = DefUse([each for block in blocks for each in block.instructions]).definitions
        self._sources: dict[Operand | None, set[str | int]] = defaultdict(set)
        self._trace_sources()
        self._atoms: dict[object, Polynomial] = {}
        self._values: Values = {}  # of the registers that are set once
        self._before: dict[int, Values] = {}  # of the others, by the `start` of an instruction
        after: dict[Block, Values] = {}
        for block in blocks:
            first, *others = [after[source] for source, _ in block.entries if source in after] or [{}]
            changing = {found for inner in block.loop for each in inner.instructions for found in results(each)}
            agreed = {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}
            after[block] = self._walk(block, {key: value for key, value in agreed.items() if key not in changing})

    def definition(self, register: Register) -> Instruction | None:
        found = self._definitions.get(register, ())
        return found[0] if len(found) == 1 and not found[0].guard else None

    def sources(self, operand: Operand) -> Sources:
        found: Sources = frozenset()
        for leaf in leaves(operand):
            if isinstance(leaf, Register):
                found |= self._sources[leaf]
            elif leaf.name in INDICES or leaf.name in self._arrays:
                found |= {leaf.name}
        return found

    def value(self, operand: Operand, at: Instruction) -> Polynomial:
        if isinstance(operand, Integer):
            return Polynomial.of(operand.value)
        if isinstance(operand, Memory) and operand.base:
            return self.value(operand.base, at) + Polynomial.of(operand.offset)
        if isinstance(operand, Register) and (value := self._values.get(operand, self._before[at.start].get(operand))):
            return value
        if isinstance(operand, Symbol) and operand.offset:
            return self.value(operand._replace(offset=0), at) + Polynomial.of(operand.offset)
        if isinstance(operand, Symbol) and operand.name in INDICES | EXTENTS:
            return self._atom(operand, Atom(operand.name, self.sources(operand), uniform=operand.name in EXTENTS))
        return self._atom(operand, Atom(UNKNOWN, self.sources(operand)))

    def _walk(self, block: Block, known: Values) -> Values:
        for instruction in block.instructions:
            self._before[instruction.start] = known
            for register in results(instruction):
                value = self._computed(instruction, register)
                found = {register: value} if value and _is_short(value) else {}
                if len(self._definitions[register]) == 1:
                    self._values |= found
                elif found or register in known:
                    known = {key: old for key, old in known.items() if key != register} | found
        return known

    def _atom(self, key: object, atom: Atom) -> Polynomial:
        return self._atoms.setdefault(key, Polynomial.of(atom))

    def _trace_sources(self) -> None:
        """Follows values through every operation and round loops, but not through memory."""
        steps = []
        for register, instructions in self._definitions.items():
            for instruction in instructions:
                if instruction.opcode not in LOADS:
                    self._sources[register].update(*map(self.sources, instruction.operands[1:]))
                    steps.append(instruction)
                elif (offset := self._argument_offset(instruction, register)) is not None:
                    self._sources[register].add(offset)
        spread(self._sources, steps)

    def _argument_offset(self, load: Instruction, register: Register) -> int | None:
        """Where in the parameter bytes `load` takes `register` from, if it does."""
        address = load.operands[1]
        if load.space != "param" or not isinstance(address, Memory):
            return None
        base: Operand | None = address.base
        if isinstance(base, Register) and (move := self.definition(base)) and move.opcode == "mov":
            base = move.operands[1]
        if not isinstance(base, Symbol) or base.name not in self._offsets:
            return None
        lane = list(leaves(load.operands[0])).index(register)
        return self._offsets[base.name] + base.offset + address.offset + lane * BITS[load.types[0]] // 8

    def _computed(self, instruction: Instruction, register: Register) -> Polynomial | None:
        if instruction.guard or not is_integer(instruction):
            return None
        if instruction.opcode in LOADS:
            if (offset := self._argument_offset(instruction, register)) is None:
                return None
            kind = f"{'u' if offset in self._narrow_unsigned else 's'}{BITS[instruction.types[0]]}"
            return self._atom((offset, kind), Atom(ARGUMENT, frozenset({offset}), kind, offset=offset, uniform=True))
        if instruction.operands[0] != register or {"sat", "cc"} & set(instruction.modifiers):
            return None
        return self._arithmetic(instruction, [self.value(operand, instruction) for operand in instruction.operands[1:]])

    def _arithmetic(self, instruction: Instruction, inputs: list[Polynomial]) -> Polynomial | None:
        name = instruction.opcode + (".hi" if "hi" in instruction.modifiers else "")
        match name, inputs:
            case "cvt", [a] if a.uniform and BITS[instruction.types[0]] < BITS[instruction.types[1]]:
                return self._operation(name, instruction.types[0], inputs)
            case (("mov" | "cvt" | "cvta"), [a]):
                return a
            case "add", [a, b]:
                return a + b
            case "sub", [a, b]:
                return a - b
            case "neg", [a]:
                return -a
            case "not", [a]:
                return -a - ONE
            case (("mul" | "mul24"), [a, b]):
                return a * b
            case (("mad" | "mad24"), [a, b, c]):
                return a * b + c
            case "shl", [a, b] if not b.atoms and 0 <= b.constant < 64:
                return a * Polynomial.of(1 << b.constant)
            case "shr", [a, b] if b == Polynomial.of(BITS[instruction.types[0]] - 1) and _is_never_negative(a):
                return Polynomial.of(0)  # the sign, with which the compiler corrects a division by a power of two
            case "shr", [a, _] if not a.terms:
                return a
            case "and", [a, b] if not a.terms or not b.terms:
                return Polynomial.of(0)  # Numba adds an array's length to a negative index, masked by the index's sign
            case "and", [a, b] if not a.uniform and b == Polynomial.of(0xFFFFFFFF):
                return a
            case "or", [a, b] if not b.atoms and _has_room_for(a, b.constant):
                return a + b
        return self._operation(name, instruction.types[0], inputs) if name in OPERATIONS else None

    def _operation(self, name: str, kind: str, inputs: list[Polynomial]) -> Polynomial | None:
        depth = 1 + max((atom.depth for each in inputs for atom in each.atoms), default=0)
        if depth > MOST_DEPTH:
            return None
        sources = frozenset().union(*(each.sources for each in inputs))
        uniform = all(each.uniform for each in inputs)
        return self._atom((name, kind, *inputs), Atom(name, sources, kind, tuple(inputs), uniform=uniform, depth=depth))


def _is_short(value: Polynomial) -> bool:
    return len(value.terms) <= MOST_TERMS and all(len(product) <= MOST_FACTORS for product, _ in value.terms)


def _is_never_negative(value: Polynomial) -> bool:
    return all(atom.name in INDICES | EXTENTS for atom in value.atoms) and all(term[1] > 0 for term in value.terms)


def _has_room_for(value: Polynomial, bits: int) -> bool:
    """Whether `value | bits` is `value + bits`, which is how the compiler writes `2 * i + 1`."""
    return bits >= 0 and all(coefficient % (1 << bits.bit_length()) == 0 for _, coefficient in value.terms)

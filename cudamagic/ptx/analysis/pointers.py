"""What a kernel may do through each of its pointers. The order of instructions is ignored."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cudamagic.model.build import Kernel
from cudamagic.ptx.analysis.definitions import spread
from cudamagic.ptx.analysis.promotion import PARAMETER
from cudamagic.ptx.parser import parse_kernel
from cudamagic.ptx.syntax import Function, Instruction, Memory, Operand, PtxError, Symbol
from cudamagic.ptx.uses import items, leaves, registers

READS, WRITES = "reads", "writes"
ESCAPES = "escapes"  # it is stored, or passed to a function, so anything may be done through it
_DIRECTIONS = {"ld": {READS}, "ldu": {READS}, "cp": {READS}, "st": {WRITES}, "atom": {READS, WRITES}}
_DIRECTIONS |= {"red": {READS, WRITES}, "wmma.load": {READS}, "wmma.store": {WRITES}}
_ONLY_READ = frozenset({"ld", "ldu", "prefetch", "prefetchu"})

_Derived = dict[Operand | None, set[int]]
"""For each register, the offsets of the parameters that its value came from."""


@functools.lru_cache(maxsize=64)
def pointer_uses(ptx: str, kernel: Kernel) -> dict[int, set[str]]:
    """By the pointer's offset in the parameter bytes. If the PTX cannot be read, every pointer escapes."""
    try:
        function = parse_kernel(ptx, kernel)
        derived = _derivations(function, kernel)
    except PtxError:  # inline assembly can hold anything that the assembler accepts
        return defaultdict(lambda: {ESCAPES})
    uses: dict[int, set[str]] = defaultdict(set)
    for instruction in function.instructions:
        opcode = ".".join(("wmma", *instruction.modifiers[:1])) if instruction.opcode == "wmma" else instruction.opcode
        for place in _places(instruction):
            for offset in _inputs(instruction, derived):
                uses[offset].add(ESCAPES)
            for offset in derived[place.base] if instruction.space != "param" else ():
                uses[offset] |= _DIRECTIONS.get(opcode, set())
    return uses


class Stores(NamedTuple):
    """Offsets in the parameter bytes. Nothing is written through a pointer that has no byte among them."""

    addresses: frozenset[frozenset[int]]  # for each instruction that may write, what its address was computed from
    escaped: frozenset[int]  # stored or passed on, so that other code may write through them


@functools.lru_cache(maxsize=64)
def stores(ptx: str, kernel: Kernel) -> Stores | None:
    """None if the PTX cannot be read. An instruction that is not known to only read counts as a store."""
    try:
        function = parse_kernel(ptx, kernel)
        derived = _derivations(function, kernel)
    except PtxError:
        return None
    starts = parameter_starts(function, kernel)
    extents = {each.name: range(starts[each.name], starts[each.name] + each.size) for each in function.parameters}
    addresses: set[frozenset[int]] = set()
    escaped: set[int] = set()
    for instruction in function.instructions:
        places = _places(instruction)
        if places or instruction.opcode == "call":
            escaped |= _inputs(instruction, derived)
        for operand in instruction.operands:
            if not isinstance(operand, Memory):  # with a parameter's address, any part of it can be fetched unseen
                escaped.update(*(extents.get(leaf.name, ()) for leaf in leaves(operand)))
        if (
            instruction.space != "param"
            and instruction.opcode not in _ONLY_READ
            and "load" not in instruction.modifiers
        ):
            written = places[:1] if instruction.opcode == "cp" else places  # a copy names its destination first
            addresses.update(frozenset(derived[place.base]) for place in written)
    return Stores(frozenset(addresses), frozenset(escaped))


def loaded_parameters(instructions: Iterable[Instruction], starts: Mapping[str, int]) -> _Derived:
    """The registers that parameters are loaded into. `starts` are the offsets of the parameters, by name."""
    derived: _Derived = defaultdict(set)
    for instruction in instructions:
        match instruction.operands:
            case loaded, Memory(Symbol(name), offset) if name in starts:
                for index, part in enumerate(parts := items(loaded)):
                    derived[part].add(starts[name] + offset + index * instruction.nbytes // len(parts))
            case loaded, Symbol(name, _, offset) if name == PARAMETER:
                derived[loaded].add(offset)
    return derived


def parameter_starts(function: Function, kernel: Kernel) -> dict[str, int]:
    """The offset of each of the kernel's parameters, by the name that it has in the PTX."""
    return {named.name: given.offset for named, given in zip(function.parameters, kernel.parameters, strict=True)}


def _derivations(function: Function, kernel: Kernel) -> _Derived:
    derived = loaded_parameters(function.instructions, parameter_starts(function, kernel))
    spread(derived, (each for each in function.instructions if not _places(each) and each.opcode != "setp"))
    return derived


def _places(instruction: Instruction) -> list[Memory]:
    return [operand for operand in instruction.operands if isinstance(operand, Memory)]


def _inputs(instruction: Instruction, derived: _Derived) -> set[int]:
    """The parameters that went into its operands, addresses aside."""
    values = (operand for operand in instruction.operands[1:] if not isinstance(operand, Memory))
    return {offset for register in registers(*values) for offset in derived[register]}

"""Turns the parts of frame variables that nothing points to into registers, and a kernel's parameters into values.

Inlined calls then cost nothing, and a pointer's origin can be followed through arguments and small structs.
"""

import collections
from collections.abc import Iterator, Mapping

from cudamagic.ptx.analysis.inlining import MOST_COPIED, Flattener, PartStarts, Routine
from cudamagic.ptx.syntax import BITS, Function, Instruction, Label, Memory, Module, Operand, Register, Symbol
from cudamagic.ptx.uses import items, leaves
from cudamagic.rounding import round_up

PARAMETER = "%parameter"
"""A special register: the kernel's parameter bytes at the symbol's offset."""

Slot = tuple[Symbol, int, int]
"""A variable, an offset into it, and a size."""


def parameter_offsets(kernel: Function) -> tuple[dict[Symbol, int], int]:
    """Where each of a kernel's parameters lies, and the size of them all."""
    offsets, end = {}, 0
    for parameter in kernel.parameters:
        start = offsets[Symbol(parameter.name)] = round_up(end, parameter.align)
        end = start + parameter.size
    return offsets, end


def flattened(
    module: Module, kernel: Function, part_starts: PartStarts | None = None, most_copied: int = MOST_COPIED
) -> Flattener:
    """The kernel with its calls inlined and its variables promoted. Its own routine comes first."""
    flat = Flattener(module, kernel, part_starts, most_copied)
    for routine in flat.routines:
        promote(routine)
    return flat


def promote(routine: Routine, *, keeps_parameters: bool = False) -> None:
    function = routine.function
    parameters = parameter_offsets(function)[0] if function.is_kernel and not keeps_parameters else {}
    in_memory = {Symbol(each.name) for each in function.parameters + function.results}
    sizes = {symbol: each.size for symbol, each in routine.frame_variables.items()}
    sizes |= {Symbol(each.name): each.size for each in function.parameters}
    slots: set[Slot] = set()
    for instruction in routine.instructions:
        elements = _elements(instruction)
        slots.update(slot for slot, _ in elements)
        if not elements:
            named = (leaf for operand in instruction.operands for leaf in leaves(operand))
            in_memory.update(Symbol(leaf.name, leaf.scope) for leaf in named if isinstance(leaf, Symbol))
    users = collections.Counter((symbol, byte) for symbol, start, size in slots for byte in range(start, start + size))

    def is_promoted(slot: Slot) -> bool:
        """A constant index past its variable stays an access, which then faults."""
        symbol, start, size = slot
        if not 0 <= start <= sizes.get(symbol, 0) - size:
            return False
        is_alone = symbol not in in_memory and all(users[symbol, byte] == 1 for byte in range(start, start + size))
        return is_alone or symbol in parameters

    # A vector access is rewritten whole or not at all, so one slot left in memory keeps its neighbours there.
    promoted = set(filter(is_promoted, slots))
    vectors = [{slot for slot, _ in each} for each in map(_elements, routine.instructions) if len(each) > 1]
    while mixed := [vector for vector in vectors if vector & promoted and vector - promoted]:
        promoted.difference_update(*mixed)

    routine.statements = [new for each in routine.statements for new in _rewrite(each, promoted, parameters)]
    in_memory.update(symbol for symbol, _, _ in slots - promoted)
    routine.frame_variables = {symbol: each for symbol, each in routine.frame_variables.items() if symbol in in_memory}


def _elements(instruction: Instruction) -> list[tuple[Slot, Operand]]:
    """The slots that a load or store names directly, each with the operand that it is loaded into or stored from."""
    if instruction.opcode not in ("ld", "st") or len(instruction.operands) != 2:
        return []
    value, place = instruction.operands if instruction.opcode == "ld" else reversed(instruction.operands)
    if not (isinstance(place, Memory) and isinstance(place.base, Symbol) and instruction.types):
        return []
    size = BITS[instruction.types[0]] // 8
    return [((place.base, place.offset + index * size, size), each) for index, each in enumerate(items(value))]


def _rewrite(
    statement: Instruction | Label, promoted: set[Slot], parameters: Mapping[Symbol, int]
) -> Iterator[Instruction | Label]:
    elements = _elements(statement) if isinstance(statement, Instruction) else []
    if not elements or elements[0][0] not in promoted:
        yield statement
        return
    assert isinstance(statement, Instruction)
    for (symbol, offset, size), value in elements:
        slot: Operand = Register(f"{symbol.name}@{offset}", f"b{size * 8}", symbol.scope)
        if symbol in parameters:
            slot = Symbol(PARAMETER, offset=parameters[symbol] + offset)
        operands = (value, slot) if statement.opcode == "ld" else (slot, value)
        yield statement._replace(opcode="mov", modifiers=statement.types[:1], operands=operands)

"""The compiler puts all of a function's stack variables in one depot. This finds where each lies in it."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.compiler.debug_types import Types
from cudamagic.compiler.dwarf import Attribute, Entry, Tag, read_entries, stack_offset
from cudamagic.model.ctype import CType, FixedArray, Struct
from cudamagic.ptx.syntax import Function, Memory, Module, Symbol
from cudamagic.ptx.uses import DEPOT, is_stack_pointer, offset_taken


class StackVariable(NamedTuple):
    name: str
    type: CType
    start: int
    declared: tuple[int, int]  # see `Entry.declared`


def part_starts(module: Module, function: Function, size: int) -> list[int] | None:
    """Where to cut a depot of `size` bytes; None if it is used in a way that does not allow that.

    A constant index is folded into its access's offset. If that lies outside the depot, it starts a part of no bytes.
    """
    taken: set[int] = set()
    outside: set[int] = set()
    for instruction in function.instructions:
        operands = instruction.operands
        if (offset := offset_taken(instruction)) is not None:
            taken.add(offset)
        elif operands and not is_stack_pointer(operands[0]):
            bases = (each.base if isinstance(each, Memory) else each for each in operands)
            names_depot = any(isinstance(each, Symbol) and each.name.startswith(DEPOT) for each in bases)
            if names_depot or any(map(is_stack_pointer, operands)):
                return None
        places = (each for each in operands if isinstance(each, Memory) and is_stack_pointer(each.base))
        outside.update(place.offset for place in places if not 0 <= place.offset < size)
    is_users = any(each.location and each.location.file in module.user_files for each in function.instructions)
    named = stack_variables(module, function.name) if taken and is_users else []  # slow to read for a library
    ends = {
        each.start + each.type.size
        for each in named
        if each.start in taken and isinstance(each.type, FixedArray | Struct)
    }
    return sorted({0, size, *taken, *outside, *ends})


def stack_variables(module: Module, function: str) -> list[StackVariable]:
    """Those that the debugging entries name."""
    types, functions = described(module)
    entries = (each for each in _descendants(functions[function]) if each.name) if function in functions else ()
    placed = ((each, stack_offset(each)) for each in entries)
    return [StackVariable(each.name, types.of(each), at, each.declared) for each, at in placed if at is not None]


def is_one_variable(module: Module, part: str, size: int | None) -> bool:
    """Whether the part named "function+offset" is exactly one variable, so that offsets count from that one's start."""
    function, _, offset = part.partition("+")
    return any(str(each.start) == offset and each.type.size == size for each in stack_variables(module, function))


@functools.lru_cache(maxsize=4)
def described(module: Module) -> tuple[Types, dict[object, Entry]]:
    """The module's types, and the debugging entry of each function, by its symbol."""
    entries = read_entries(module.text)
    functions = (each for each in entries.values() if each.tag == Tag.FUNCTION)
    return Types(entries), {each.attributes.get(Attribute.SYMBOL): each for each in functions}


def _descendants(entry: Entry) -> Iterator[Entry]:
    """Not those of a function within it, which has a depot of its own."""
    for child in entry.children:
        if child.tag != Tag.FUNCTION:
            yield child
            yield from _descendants(child)

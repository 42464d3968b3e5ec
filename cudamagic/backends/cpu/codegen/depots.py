"""The compiler puts all of a function's stack variables in one depot. This finds where each lies in it."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.compiler.debug_types import Types
from cudamagic.compiler.dwarf import Attribute, Entry, Tag, declaration_of, read_entries, stack_offset
from cudamagic.model.ctype import CType, FixedArray, Struct, element_of, shape_of
from cudamagic.ptx.syntax import Function, Memory, Module, Symbol
from cudamagic.ptx.uses import DEPOT, is_stack_pointer, offset_taken

_NOTE = re.compile(r'\.pragma "stack_variable \.(\S+) ([\d ]+)";')
"""A variable's name, start, element size and axes. The dot keeps the name from being taken for a symbol."""


class StackVariable(NamedTuple):
    name: str
    type: CType
    start: int
    declared: tuple[int, int]  # see `Entry.declared`
    is_inlined: bool = False  # by the compiler, as those of a `__forceinline__` function are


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
    named = stack_variables(module, function.name) if taken and is_users(module, function) else []
    extents = [range(each.start, each.start + each.type.size) for each in named]
    ends = {each.stop for each in extents if each.start in taken and each.stop < size}
    ends -= {end for end in ends for each in extents if each.start < end < each.stop}
    return sorted({0, size, *taken, *outside, *ends})


def is_users(module: Module, function: Function) -> bool:
    """Whether the function has a line of the user's. A library's debugging entries are slow to read."""
    return any(each.location and each.location.file in module.user_files for each in function.instructions)


def stack_variables(module: Module, function: str) -> list[StackVariable]:
    """Those that the debugging entries name, or else the notes of `text_with_notes`.

    Of the variables that the compiler has inlined into the function, only the user's are included.
    """
    types, functions = described(module)
    if function not in functions:
        return list(_noted(module, module.functions[function])) if function in module.functions else []
    found = []
    for entry in _descendants(functions[function]):
        own, start = declaration_of(entry, _entries(module)), stack_offset(entry)
        if own.name and start is not None and (own is entry or own.declared[0] in module.user_files):
            found.append(StackVariable(own.name, types.of(own), start, own.declared, own is not entry))
    return found


def text_with_notes(module: Module, function: Function) -> str:
    """The function's PTX, with a note of each stack variable, for a module that will have no debugging entries."""
    head, body = module.text[function.start : function.body_start], module.text[function.body_start : function.end]
    for each in stack_variables(module, function.name) if DEPOT in body and is_users(module, function) else ():
        numbers = each.start, element_of(each.type).size, *shape_of(each.type)
        head += f'\n.pragma "stack_variable .{each.name} {" ".join(map(str, numbers))}";'
    return head + body


def _noted(module: Module, function: Function) -> Iterator[StackVariable]:
    for name, numbers in _NOTE.findall(module.text, function.body_start, function.end):
        start, size, *axes = map(int, numbers.split())
        ctype: CType = Struct("", size, ())
        for count in reversed(axes):
            ctype = FixedArray("", ctype, count)
        yield StackVariable(name, ctype, start, (0, 0))


def is_one_variable(module: Module, part: str, size: int | None) -> bool:
    """Whether the part named "function+offset" is exactly one variable, so that offsets count from that one's start."""
    function, _, offset = part.partition("+")
    return any(str(each.start) == offset and each.type.size == size for each in stack_variables(module, function))


@functools.lru_cache(maxsize=4)
def described(module: Module) -> tuple[Types, dict[object, Entry]]:
    """The module's types, and the debugging entry of each function, by its symbol."""
    entries = _entries(module)
    functions = (each for each in entries.values() if each.tag == Tag.FUNCTION)
    return Types(entries), {each.attributes.get(Attribute.SYMBOL): each for each in functions}


@functools.lru_cache(maxsize=4)
def _entries(module: Module) -> dict[int, Entry]:
    return read_entries(module.text)


def _descendants(entry: Entry) -> Iterator[Entry]:
    """Not those of a function within it, which has a depot of its own."""
    for child in entry.children:
        if child.tag != Tag.FUNCTION:
            yield child
            yield from _descendants(child)

"""Tells which row or member array an index goes into, from the declared type of what its address starts from.

`-G` code computes `&s[i].v[j]` in three additions: of `i * sizeof *s`, of the offset of `v`, and of `j * sizeof *v`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudamagic.backends.cpu.codegen.row_checks import scaled
from cudamagic.backends.cpu.codegen.variables import Part, variables_of
from cudamagic.model.build import Build, Kernel
from cudamagic.model.ctype import CType, FixedArray, Pointer, Scalar, Struct
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.analysis.promotion import PARAMETER
from cudamagic.ptx.syntax import Instruction, Integer, Module, Operand, Register, Symbol


class InnerArray(NamedTuple):
    """One axis of an array."""

    owner: str  # the struct that has it as a member, as in "s[...]." or "p->"; else empty
    name: str
    counts: tuple[int, ...]  # of all its axes; 0 for the first of a pointer
    axis: int
    is_first_row: bool  # by a constant index, as in `tile[0][i]`


class _Start(NamedTuple):
    """A variable or a pointer, and what is added to it on the way to an index."""

    variable: Part  # whose offset is the sum of the constants
    strides: tuple[int, ...]  # of the other indices
    is_pointer: bool


class InnerArrays:
    def __init__(self, build: Build, kernel: Kernel, module: Module, routine: Routine, flow: DefUse) -> None:
        self._kernel, self._module, self._routine, self._flow = kernel, module, routine, flow
        self._variables = {each.symbol: each for each in (*build.variables, *kernel.shared_variables)}

    def indexed_by(self, addition: Instruction, stride: int) -> InnerArray | None:
        """None if the address is not that of the start of such an array, as after a cast or a step past a halo."""
        for (name, type_, offset, *_), strides, is_pointer in self._starts(addition):
            whole = FixedArray("", type_, 0) if is_pointer else type_
            if found := _find(whole, offset, strides, stride, name):
                return found
        return None

    def _starts(self, addition: Instruction) -> Iterator[_Start]:
        """The nearest comes first. A pointer to numbers or to rows hides what it points into, until it is indexed.

        Its own type tells nothing, since it may start inside a row.
        """
        reader: Instruction | None = addition
        offset, strides, seen = 0, tuple[int, ...](), set[Operand]()
        while reader and (pointer := reader.operands[1]) not in seen:
            seen.add(pointer)
            if isinstance(pointer, Symbol):
                yield from self._named(pointer, offset, strides)
            holders = variables_of(self._module).holders(reader, pointer) if isinstance(pointer, Register) else []
            targets = [(each.name, each.type.target) for each in holders if isinstance(each.type, Pointer)]
            if not strides and any(isinstance(target, Scalar | FixedArray) for _, target in targets):
                return
            structs = ((name, target) for name, target in targets if isinstance(target, Struct))
            yield from (_Start(Part(name, target, offset), strides, True) for name, target in structs)
            reader = self._flow.only_definition(pointer)
            if reader and reader.opcode == "add" and isinstance(constant := reader.operands[2], Integer):
                offset += constant.value
            elif reader and reader.opcode == "add":
                strides = (scaled(self._flow, reader.operands[2])[1], *strides)
            elif reader and reader.opcode not in ("mov", "cvta", "cvt"):
                return

    def _named(self, symbol: Symbol, offset: int, strides: tuple[int, ...]) -> Iterator[_Start]:
        if symbol.name == PARAMETER:
            for each in self._kernel.parameters:
                if each.offset == symbol.offset and isinstance(each.type, Pointer) and each.type.target:
                    yield _Start(Part(each.name, each.type.target, offset), strides, True)
        elif variable := self._variables.get(symbol.name):
            yield _Start(Part(variable.name, variable.type, symbol.offset + offset), strides, False)
        elif (local := self._routine.frame_variables.get(symbol._replace(offset=0))) and (
            part := variables_of(self._module).in_frame(local.name, symbol.offset + offset)
        ):
            yield _Start(part, strides, False)


def _find(type_: CType, offset: int, strides: Sequence[int], stride: int, name: str) -> InnerArray | None:
    """The array with elements of `stride` bytes that starts at `offset`, within elements of all those `strides`."""
    owner, indices, counts, is_first = "", "", _counts(type_), True
    while isinstance(type_, FixedArray | Struct):
        if isinstance(type_, Struct):
            field = next((each for each in type_.fields if 0 <= offset - each.offset < each.type.size), None)
            if field is None:
                return None
            is_pointed_to = counts == (0,) and is_first and not owner
            owner += f"{name}->" if is_pointed_to else f"{name}{indices}."
            name, type_, offset = field.name, field.type, offset - field.offset
            indices, counts, is_first = "", _counts(type_), True
            continue
        size = type_.element.size
        if not size:
            return None
        if size == stride and not (offset or strides):
            # A last member of one element stands for any number of them.
            is_inner = (owner or indices) and type_.count > 1
            axis = indices.count("[")
            return InnerArray(owner, name, counts, axis, is_first and axis > 0) if is_inner else None
        is_first = offset < size and size not in strides
        type_, offset, indices = type_.element, offset % size, indices + "[...]"
        strides = [each for each in strides if each != size]
    return None


def _counts(type_: CType) -> tuple[int, ...]:
    return (type_.count, *_counts(type_.element)) if isinstance(type_, FixedArray) else ()

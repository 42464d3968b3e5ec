"""The memory accesses of an optimised PTX function, and how far each reaches."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from cudamagic.ptx.syntax import BITS, SPACES, Function, Instruction, Integer, Memory, Operand, Register
from cudamagic.ptx.uses import is_strong, items, registers, results, rounds_down_in_library

_WRITES = {"ld": False, "ldu": False, "st": True, "atom": True, "red": True}
_ROW_BYTES = 16  # that `ldmatrix` and `stmatrix` move at each address
_MATRIX_BITS = BITS | {"s4": 4, "u4": 4, "b1": 1}


class Stretch(NamedTuple):
    """An access's last element lies `length * scale + bias` bytes after its first."""

    length: Operand
    scale: int
    bias: int


class Access(NamedTuple):
    instruction: Instruction
    operand: int  # which of the instruction's addresses
    space: str | None  # None for a generic address
    width: int  # in bytes; of one element, if there is a `stretch`
    writes: bool
    alignment: int = 1
    stretch: Stretch | None = None
    element: Register | None = None  # points to the narrow atomic for which it takes the whole aligned word
    lanes: int | None = None  # how many of a warp's first lanes give an address, if not all do

    @property
    def place(self) -> Memory:
        """The address that is tested."""
        if self.element:
            return Memory(self.element)
        return [each for each in self.instruction.operands if isinstance(each, Memory)][self.operand]


def accesses(function: Function, user_files: Container[int]) -> list[Access]:
    """Parameters, the shared memory of other blocks, and what the hardware bounds by a descriptor are left out."""
    instructions = function.instructions
    found = [access for each in instructions if each.space != "param" for access in _of(each)]
    roundings = {each.operands[0]: each for each in instructions if rounds_down_in_library(each, user_files)}
    found = [_narrowed(access, roundings.get(access.place.base or access.place), instructions) for access in found]
    if not any(_is_vector_load(access) for access in found):
        return found
    used = {
        register
        for each in instructions
        for register in registers(*each.operands[each.opcode in ("ld", "ldu") :])  # all but a load's results
    }
    return [_as_far_as_used(access, used) if _is_vector_load(access) else access for access in found]


def _narrowed(access: Access, rounding: Instruction | None, instructions: Sequence[Instruction]) -> Access:
    """CUDA's headers do a narrow atomic on the aligned word around it, and leave the word's other bytes as they are."""
    step = access.instruction
    if (
        not rounding
        or not is_strong(step)
        or access.width > 4
        or access.place.offset
        or access.space not in (None, "global")
    ):
        return access
    _, element, mask = rounding.operands
    if mask != Integer(-access.width) or not isinstance(element, Register):
        return access
    between = (each for each in instructions if rounding.start <= each.start < step.start)
    is_kept = rounding.start < step.start and not any(element in results(each) for each in between)
    return access._replace(width=1, alignment=1, element=element if is_kept else None)


def _is_vector_load(access: Access) -> bool:
    return access.instruction.opcode in ("ld", "ldu") and len(items(access.instruction.operands[0])) > 1


def _as_far_as_used(access: Access, used: set[Register]) -> Access:
    """The optimiser widens an aligned load, even past the end of its array, and ignores what it gained."""
    elements = items(access.instruction.operands[0])
    count = max((number for number, each in enumerate(elements, 1) if each in used), default=1)
    return access._replace(width=access.width // len(elements) * count)


def _of(instruction: Instruction) -> Iterator[Access]:
    opcode, modifiers, operands = instruction.opcode, instruction.modifiers, instruction.operands
    if not any(isinstance(operand, Memory) for operand in operands):
        return
    name, space = instruction.name, instruction.space
    if opcode in _WRITES:
        if instruction.types and "async" not in modifiers and "::cluster" not in name:
            yield Access(instruction, 0, space, instruction.nbytes, _WRITES[opcode], instruction.nbytes)
    elif name.startswith(("wmma.load", "wmma.store")):
        yield _matrix(instruction)
    elif opcode in ("ldmatrix", "stmatrix") and "m8n8" in modifiers and space == "shared":
        rows = next(8 * int(each[1:]) for each in modifiers if each in ("x1", "x2", "x4"))
        yield Access(instruction, 0, space, _ROW_BYTES, opcode == "stmatrix", _ROW_BYTES, lanes=rows)
    elif name.startswith(("cp.async.ca", "cp.async.cg")) and isinstance(size := operands[2], Integer):
        yield Access(instruction, 0, "shared", size.value, True, size.value)
        if all(operand == size for operand in operands[3:]):  # else less may be read, or nothing
            yield Access(instruction, 1, "global", size.value, False, size.value)
    elif opcode == "cp" and "bulk" in modifiers and not {"tensor", "prefetch"} & set(modifiers):
        ends = [each for each in modifiers if each.partition("::")[0] in SPACES]
        for operand, end in enumerate(ends):
            if end != "shared::cluster":
                space = end.partition("::")[0]
                yield Access(instruction, operand, space, 1, not operand, stretch=Stretch(operands[2], 1, -1))


def _matrix(instruction: Instruction) -> Access:
    """https://docs.nvidia.com/cuda/parallel-thread-execution/#warp-level-matrix-storage"""
    modifiers = instruction.modifiers
    shape = next(found for each in modifiers if (found := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", each)))
    m, n, k = map(int, shape.groups())
    rows, columns = {"a": (m, k), "b": (k, n)}.get(modifiers[1], (m, n))
    lines, length = (rows, columns) if "row" in modifiers else (columns, rows)
    bits = _MATRIX_BITS[modifiers[-1]]
    stride = instruction.operands[2] if len(instruction.operands) > 2 else Integer(length)
    width = max(bits // 8, 1)
    stretch = Stretch(stride, (lines - 1) * bits // 8, length * bits // 8 - width)
    return Access(instruction, 0, instruction.space, width, modifiers[0] == "store", width, stretch)

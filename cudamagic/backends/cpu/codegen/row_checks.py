"""Finds the column indices of arrays with several axes, and tests them against their rows.

`-G` code computes `&tile[y][x]` in two additions on one line: it adds `y * row_bytes`, then `x * element_bytes`.
"""

from typing import NamedTuple

from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.runtime import rows
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.syntax import Instruction, Integer, Memory, Operand, Register
from cudamagic.ptx.uses import is_stack_pointer, results


class Subscript(NamedTuple):
    """The addition of `column` times `stride` bytes, within a row of `row_bytes`."""

    column: Operand
    stride: int
    row_bytes: int


def column_subscript(flow: DefUse, step: Instruction) -> Subscript | None:
    """What a user's instruction adds to the address of a row, if it does."""
    if step.name != "add.s64" or step.in_library or not (row := flow.only_definition(step.operands[1])):
        return None
    if row.name != "add.s64" or row.in_library or row.location != step.location:
        return None
    (index, stride), (_, row_bytes) = _scaled(flow, step.operands[2]), _scaled(flow, row.operands[2])
    if not isinstance(index, Register) or row_bytes <= stride or _is_within_row(flow, row.operands[1], row_bytes):
        return None
    return Subscript(index, stride, row_bytes)


def _is_within_row(flow: DefUse, pointer: Operand, row_bytes: int) -> bool:
    """Whether a pointer to rows has been moved by part of a row, as `&tile[1][1]` is to skip a halo."""
    seen = set()
    while pointer not in seen and (step := flow.only_definition(pointer)) and step.opcode in ("mov", "cvta", "add"):
        seen.add(pointer)
        if step.opcode == "add" and not is_stack_pointer(step.operands[1]):
            offset = step.operands[2]
            if (offset.value if isinstance(offset, Integer) else _scaled(flow, offset)[1]) % row_bytes:
                return True
        pointer = step.operands[1]
    return False


def _scaled(flow: DefUse, offset: Operand) -> tuple[Operand, int]:
    step = flow.only_definition(offset)
    if step and step.opcode in ("shl", "mul") and isinstance(factor := step.operands[2], Integer):
        return step.operands[1], 1 << factor.value if step.opcode == "shl" else factor.value
    return offset, 1


def accesses_through(flow: DefUse, pointer: Instruction) -> list[Instruction]:
    """Those at or after the address that an instruction computes. It may be passed on, as to `atomicAdd`."""
    found, reached = [], results(pointer)
    for register in reached:
        for user in flow.readers[register]:
            if any(isinstance(each, Memory) and each.base == register for each in user.operands):
                found.append(user)
            elif user.opcode in ("mov", "cvta", "add"):
                reached += [each for each in results(user) if each not in reached]
    return found


class RowChecks(Hooks):
    def assignment(self, register: Register) -> None:
        e = self._writer
        if subscript := column_subscript(e.flow, e.instruction):
            number, _ = e.site("arithmetic")
            length = subscript.row_bytes // subscript.stride
            e.runtime(rows.check_column, "%block", "%thread", number, e.read(subscript.column, "b64"), length)

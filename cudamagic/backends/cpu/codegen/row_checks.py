"""Shows each index to `runtime/rows.py`, which tests those that go into a row or a member array."""

from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.runtime import rows
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.syntax import Instruction, Integer, Operand, Register


def subscript(flow: DefUse, step: Instruction) -> tuple[Register, int] | None:
    """The index that a user's instruction adds to an address, if it may do so, and the bytes of an element."""
    if step.name != "add.s64" or step.in_library:
        return None
    index, stride = scaled(flow, step.operands[2])
    return (index, stride) if isinstance(index, Register) else None


def scaled(flow: DefUse, offset: Operand) -> tuple[Operand, int]:
    """An offset as an index and a constant factor."""
    step = flow.only_definition(offset)
    if step and step.opcode in ("shl", "mul") and isinstance(factor := step.operands[2], Integer):
        return step.operands[1], 1 << factor.value if step.opcode == "shl" else factor.value
    return offset, 1


class RowChecks(Hooks):
    def assignment(self, register: Register) -> None:
        e = self._writer
        if found := subscript(e.flow, e.instruction):
            number, _ = e.site("arithmetic")
            e.runtime(rows.check_index, "%block", "%thread", number, e.read(found[0], "b64"))

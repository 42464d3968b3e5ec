"""The largest value of an integer, where a glance at the code tells. It only serves to skip replays."""

from collections.abc import Callable

from cudamagic.model.launch import Dim3
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.syntax import Instruction, Integer, Operand, Register, Symbol

_DEEPEST = 16
_OF_BOTH: dict[str, Callable[[int, int], int]] = {"add": int.__add__, "mul": int.__mul__}
_BY_A_CONSTANT: dict[str, Callable[[int, int], int]] = {
    "shl": int.__lshift__,
    "shr": int.__rshift__,
    "div": int.__floordiv__,
}


def largest(flow: DefUse, operand: Operand, block: Dim3, depth: int = 0) -> int | None:
    """None if it is not known, or may be negative. A variable is taken to stay below what it is compared with."""
    if isinstance(operand, Integer):
        return operand.value if operand.value >= 0 else None
    if isinstance(operand, Symbol):
        name, _, axis = operand.name.partition(".")
        return block["xyz".index(axis)] - (name == "%tid") if name in ("%tid", "%ntid") else None
    if depth > _DEEPEST or not isinstance(operand, Register):
        return None
    step = flow.only_definition(operand)
    computed = _result(flow, step, block, depth + 1) if step else None
    tests = (each for each in flow.readers[operand] if each.name.startswith("setp.lt") and each.operands[1] == operand)
    limits = (largest(flow, each.operands[2], block, depth + 1) for each in tests)
    return computed if computed is not None else max((each - 1 for each in limits if each), default=None)


def _result(flow: DefUse, step: Instruction, block: Dim3, depth: int) -> int | None:
    if step.opcode in ("mov", "cvt"):
        return largest(flow, step.operands[1], block, depth)
    if step.opcode not in (*_OF_BOTH, *_BY_A_CONSTANT, "rem", "and"):
        return None
    first, second = (largest(flow, each, block, depth) for each in step.operands[1:])
    if second is not None and step.opcode in ("rem", "and"):
        return second - (step.opcode == "rem")
    if first is None or second is None:
        return None
    if step.opcode in _OF_BOTH:
        return _OF_BOTH[step.opcode](first, second)
    return _BY_A_CONSTANT[step.opcode](first, second) if second and isinstance(step.operands[2], Integer) else None

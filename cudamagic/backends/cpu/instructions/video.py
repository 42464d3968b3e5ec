"""The video instructions, behind `__vadd4` and its kin, on whole registers: selectors such as `.b0` are unsupported.

https://docs.nvidia.com/cuda/parallel-thread-execution/#video-instructions
"""

import operator
from collections.abc import Callable

from cudamagic.backends.cpu.emitter import Emitter, Unsupported, instruction
from cudamagic.backends.cpu.instructions.bits import limit_count
from cudamagic.backends.cpu.instructions.values import RELATIONS, WORDS, Value, chosen, join, put, select, sources
from cudamagic.ptx.syntax import Instruction, Integer, Register


def _average(a: Value, b: Value) -> Value:
    total = a + b
    return select(total < 0, total, total + 1) >> 1


_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vavrg": _average,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": Value.min,
    "vmax": Value.max,
    "vshl": operator.lshift,
    "vshr": operator.rshift,
}


def _operands(emitter: Emitter, operation: Instruction, *types: str) -> list[Value]:
    if not all(isinstance(operand, Register | Integer) for operand in operation.operands):
        raise Unsupported
    return sources(emitter, operation, *types)


def _compute(operation: Instruction, a: Value, b: Value) -> Value:
    """On one element, in 64 bits so that nothing overflows before `.sat` sees it."""
    width = a.width
    a, b = a.resize(64).with_sign(), b.resize(64).with_sign()
    if relation := chosen(operation, RELATIONS):
        return a.order(relation, b).resize(64)
    result = _OPERATIONS[operation.opcode.rstrip("24")](a, b)
    if "sat" in operation.modifiers:
        return result.saturate(width, operation.types[0] == "s32").resize(64).with_sign()
    return result


@instruction("vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2", types=WORDS, modifiers="sat add")
@instruction("vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4", types=WORDS, modifiers="sat add")
@instruction("vset2 vset4", types=WORDS, modifiers="eq ne lt le gt ge add")
def packed(emitter: Emitter, operation: Instruction) -> None:
    a, b, c = _operands(emitter, operation, *operation.types[-2:], "b32")
    width = 32 // int(operation.opcode[-1])
    results = [_compute(operation, x, y) for x, y in zip(a.split(width), b.split(width), strict=True)]
    if "add" in operation.modifiers:
        put(emitter, operation, sum((each.resize(32) for each in results), c))
    else:
        put(emitter, operation, join([each.resize(width) for each in results]))


@instruction("vadd vsub vabsdiff vmin vmax", types=WORDS, modifiers="add")
@instruction("vshl vshr", types=WORDS, modifiers="clamp wrap add")
def scalar(emitter: Emitter, operation: Instruction) -> None:
    a, b, *addend = _operands(emitter, operation, *operation.types[1:], *["b32"] * ("add" in operation.modifiers))
    if operation.opcode in ("vshl", "vshr"):
        b = limit_count(operation, b)
    put(emitter, operation, sum(addend, _compute(operation, a, b).resize(32)))

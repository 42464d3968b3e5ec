"""Integer arithmetic. https://docs.nvidia.com/cuda/parallel-thread-execution/#integer-arithmetic-instructions"""

import operator

from cudamagic.backends.cpu.emitter import CARRY, Emitter, instruction
from cudamagic.backends.cpu.instructions.values import (
    INTEGERS,
    LONG_WORDS,
    WORDS,
    Value,
    join,
    put,
    read,
    select,
    sources,
)
from cudamagic.ptx.syntax import BITS, Instruction, Integer

PAIRS = ("s16x2", "u16x2")
_BINARY = {"add": operator.add, "sub": operator.sub, "min": Value.min, "max": Value.max}


@instruction("add sub", types=INTEGERS + PAIRS)
@instruction("min max", types=INTEGERS + PAIRS, modifiers="relu")
def binary(emitter: Emitter, operation: Instruction) -> None:
    def compute(a: Value, b: Value) -> Value:
        result: Value = _BINARY[operation.opcode](a, b)
        return result.max(0) if "relu" in operation.modifiers else result

    type_ = operation.types[0]
    a, b = sources(emitter, operation, type_, type_)
    put(emitter, operation, join(list(map(compute, a.split(16), b.split(16)))) if type_ in PAIRS else compute(a, b))


@instruction("add sub", types=["s32"], modifiers="sat")
def saturating(emitter: Emitter, operation: Instruction) -> None:
    a, b = sources(emitter, operation, "s32", "s32")
    put(emitter, operation, a.intrinsic(f"s{operation.opcode}.sat", b))


def _add_carrying(emitter: Emitter, operation: Instruction, a: Value, b: Value) -> None:
    """As in the hardware, a subtraction adds the complement, and so leaves a carry when it does not borrow."""
    subtracts = operation.opcode.startswith("sub")
    wide = 2 * a.width
    total = a.bits().resize(wide) + (~b if subtracts else b).bits().resize(wide)
    total += read(emitter, CARRY, "pred").resize(wide) if operation.opcode.endswith("c") else int(subtracts)
    put(emitter, operation, total.resize(a.width))
    if "cc" in operation.modifiers:
        emitter.write(CARRY, "pred", (total >> a.width).resize(1).text)


@instruction("add sub addc subc", types=LONG_WORDS, modifiers="cc")
def carrying(emitter: Emitter, operation: Instruction) -> None:
    _add_carrying(emitter, operation, *sources(emitter, operation, *operation.types * 2))


def _product(operation: Instruction, a: Value, b: Value) -> Value:
    if operation.opcode.endswith("24"):
        whole = a.resize(24).resize(64) * b.resize(24).resize(64)
        return (whole >> 16 if "hi" in operation.modifiers else whole).resize(32)
    if "lo" in operation.modifiers:
        return a * b
    whole = a.resize(2 * a.width) * b.resize(2 * a.width)
    return (whole >> a.width).resize(a.width) if "hi" in operation.modifiers else whole


def _product_type(operation: Instruction) -> str:
    type_ = operation.types[0]
    return f"{type_[0]}{2 * BITS[type_]}" if "wide" in operation.modifiers else type_


@instruction("mul", types=INTEGERS, modifiers="lo hi wide")
@instruction("mul24", types=WORDS, modifiers="lo hi")
def multiply(emitter: Emitter, operation: Instruction) -> None:
    a, b = sources(emitter, operation, *operation.types * 2)
    put(emitter, operation, _product(operation, a, b), _product_type(operation))


@instruction("mad", types=INTEGERS, modifiers="lo hi wide sat")
@instruction("mad24", types=WORDS, modifiers="lo hi sat")
def multiply_add(emitter: Emitter, operation: Instruction) -> None:
    type_ = _product_type(operation)
    a, b, c = sources(emitter, operation, *operation.types * 2, type_)
    product = _product(operation, a, b)
    put(emitter, operation, product.intrinsic("sadd.sat", c) if "sat" in operation.modifiers else product + c, type_)


@instruction("mad madc", types=LONG_WORDS, modifiers="lo hi cc")
def multiply_add_carrying(emitter: Emitter, operation: Instruction) -> None:
    a, b, c = sources(emitter, operation, *operation.types * 3)
    _add_carrying(emitter, operation, _product(operation, a, b), c)


@instruction("div rem", types=INTEGERS)
def divide(emitter: Emitter, operation: Instruction) -> None:
    """The host traps on x / 0 and on INT_MIN / -1. A GPU gives all ones for the first and wraps the second."""
    a, b = sources(emitter, operation, *operation.types * 2)
    by_zero = b.equals(0)
    emitter.check_divisor(by_zero.text)
    traps = by_zero | (a.equals(1 << (a.width - 1)) & b.equals(-1)) if a.signed else by_zero
    b = select(traps, 1, b)
    if a.lanes > 1 and a.width <= 32 and not isinstance(operation.operands[2], Integer):
        # No host divides vectors of integers. Doubles give the quotient of two words exactly.
        quotient = (a.to_float(64) / b.to_float(64)).cast("fptosi" if a.signed else "fptoui", a.type)
        result = quotient if operation.opcode == "div" else a - quotient * b
    else:
        result = a.apply(("s" if a.signed else "u") + operation.opcode, b)
    put(emitter, operation, select(by_zero, -1, result))


@instruction("abs neg", types=["s16", "s32", "s64"])
def change_sign(emitter: Emitter, operation: Instruction) -> None:
    (a,) = sources(emitter, operation, *operation.types)
    put(emitter, operation, abs(a) if operation.opcode == "abs" else -a)


@instruction("sad", types=INTEGERS)
def sum_of_absolute_difference(emitter: Emitter, operation: Instruction) -> None:
    a, b, c = sources(emitter, operation, *operation.types * 3)
    put(emitter, operation, c + (a.max(b) - a.min(b)))


@instruction("dp4a", types=WORDS)
@instruction("dp2a", types=WORDS, modifiers="lo hi")
def dot_product(emitter: Emitter, operation: Instruction) -> None:
    a, b, total = sources(emitter, operation, *operation.types, "b32")
    left = a.split(8 if operation.opcode == "dp4a" else 16)
    right = b.split(8)[2 if "hi" in operation.modifiers else 0 :]
    for x, y in zip(left, right, strict=False):
        total += x.resize(32) * y.resize(32)
    put(emitter, operation, total)

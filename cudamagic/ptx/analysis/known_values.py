"""PTX's integer arithmetic for many threads at once, on values that only some of them may know.

https://docs.nvidia.com/cuda/parallel-thread-execution/#integer-arithmetic-instructions
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cudamagic.ptx.syntax import BITS, Instruction


class Value(NamedTuple):
    """Each field is an array with an element for each thread, or one NumPy scalar for all."""

    bits: Any  # int64; only as many of the low bits count as the register has
    is_known: Any


UNKNOWN = Value(np.int64(0), np.False_)

_INTEGERS = frozenset({"pred", *(f"{kind}{bits}" for kind in "bsu" for bits in (8, 16, 32, 64))})
_NOT_MODELLED = frozenset({"sat", "cc", "relu", "pack"})
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_RELATIONS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
# By opcode and number of inputs.
_OPERATIONS: dict[tuple[str, int], Callable[..., Any]] = {
    **{(name, 1): operator.pos for name in ("mov", "cvt", "cvta")},
    ("neg", 1): operator.neg,
    ("not", 1): operator.invert,
    ("abs", 1): operator.abs,
    ("add", 2): operator.add,
    ("sub", 2): operator.sub,
    ("and", 2): operator.and_,
    ("or", 2): operator.or_,
    ("xor", 2): operator.xor,
    ("min", 2): np.minimum,
    ("max", 2): np.maximum,
    ("shl", 2): np.left_shift,
    ("shr", 2): np.right_shift,
    ("rem", 2): np.fmod,
    ("div", 2): lambda a, b: (a - np.fmod(a, b)) // b,
    ("selp", 3): lambda a, b, choice: np.where(choice & 1, a, b),
    ("bfi", 4): lambda field, into, at, length: into & ~((1 << length) - 1 << at) | (field & (1 << length) - 1) << at,
}


def known(number: Any) -> Value:
    return Value(np.int64(number), np.True_)


def compute(instruction: Instruction, inputs: Sequence[Value]) -> Value:
    """`UNKNOWN` for any instruction that is not plain integer arithmetic."""
    opcode, modifiers, types = instruction.opcode, instruction.modifiers, instruction.types
    if not types or not _INTEGERS.issuperset(types) or not _NOT_MODELLED.isdisjoint(modifiers):
        return UNKNOWN
    source = types[-1]
    numbers = [_read(each.bits, source) for each in inputs]
    if opcode == "setp" and len(inputs) == 2:
        bits = _RELATIONS[modifiers[0]](*numbers)
    elif opcode in ("mul", "mad", "mul24", "mad24") and not (
        "hi" in modifiers and f"{opcode}{BITS[source]}" != "mul32"
    ):
        product = numbers[0] * numbers[1]
        bits = _read(product >> 32 if "hi" in modifiers else product, "s64") + sum(each.bits for each in inputs[2:])
    elif operation := _OPERATIONS.get((opcode, len(inputs))):
        bits = operation(*numbers)
    else:
        return UNKNOWN
    bits = _read(bits, "s64")
    if opcode == "cvt" or source == "pred":
        bits = _read(_read(bits, types[0]), "s64")
    return Value(bits, functools.reduce(operator.and_, (each.is_known for each in inputs)))


def _read(bits: Any, ptx_type: str) -> Any:
    """The number that `bits` mean in that type, as an int64 unless it needs a uint64."""
    width, is_signed = BITS[ptx_type], ptx_type[0] == "s"
    if width == 64:
        return bits.astype(np.int64 if is_signed else np.uint64)
    return bits << 64 - width >> 64 - width if is_signed else bits & (1 << width) - 1

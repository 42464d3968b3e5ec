"""Comparison and selection. https://docs.nvidia.com/cuda/parallel-thread-execution/#comparison-and-selection-instructions"""

import math

from cudamagic.backends.cpu.emitter import Emitter, Unsupported, instruction
from cudamagic.backends.cpu.instructions.floating import numbers
from cudamagic.backends.cpu.instructions.formats import HALVES, NATIVE, format_of
from cudamagic.backends.cpu.instructions.values import (
    INTEGERS,
    RELATIONS,
    UNTYPED,
    Value,
    chosen,
    join,
    put,
    read,
    select,
    sources,
)
from cudamagic.ptx.syntax import BITS, Instruction, Pair

_RELATIONS = RELATIONS | {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_WITH_NAN = {f"{name}u": f"u{name}" for name in RELATIONS} | {"num": "ord", "nan": "uno"}
_COMBINERS = {name: name for name in ("and", "or", "xor")}
_MODIFIERS = " ".join([*_RELATIONS, *_WITH_NAN, *_COMBINERS, "ftz"])
_FLOATS = NATIVE + HALVES


def _compare(emitter: Emitter, operation: Instruction) -> list[Value]:
    """One truth value, or two for packed operands."""
    type_ = operation.types[-1]
    operands = [read(emitter, operand, type_) for operand in operation.operands[1:3]]
    left, right = (numbers(operation, each, type_) if type_ in _FLOATS else [each] for each in operands)
    if relation := chosen(operation, _RELATIONS):
        return [a.order(relation, b) for a, b in zip(left, right, strict=True)]
    if condition := chosen(operation, _WITH_NAN):
        return [a.compare(condition, b) for a, b in zip(left, right, strict=True)]
    raise Unsupported


def _combine(emitter: Emitter, operation: Instruction, truths: list[Value]) -> list[Value]:
    if combiner := chosen(operation, _COMBINERS):
        other = read(emitter, operation.operands[3], "pred")
        return [truth.apply(combiner, other) for truth in truths]
    return truths


@instruction("setp", types=UNTYPED + INTEGERS + _FLOATS, modifiers=_MODIFIERS)
def set_predicate(emitter: Emitter, operation: Instruction) -> None:
    truths = _compare(emitter, operation)
    target = operation.operands[0]
    targets = [target.first, target.second] if isinstance(target, Pair) else [target]
    if len(targets) > len(truths):
        truths.append(~truths[0])
    for each, truth in zip(targets, _combine(emitter, operation, truths), strict=False):
        emitter.write(each, "pred", truth.text)


@instruction("set", types=UNTYPED + INTEGERS + _FLOATS, modifiers=_MODIFIERS)
def set_register(emitter: Emitter, operation: Instruction) -> None:
    """True is 1.0 in a floating type and all ones in an integer."""
    type_ = operation.types[0]
    truths = _combine(emitter, operation, _compare(emitter, operation))
    width = BITS[type_] // len(truths)
    true = format_of(type_).bias << format_of(type_).fraction_bits if type_ in _FLOATS else -1
    put(emitter, operation, join([truth.with_sign().resize(width) & true for truth in truths]), f"b{BITS[type_]}")


@instruction("selp", types=UNTYPED + INTEGERS + NATIVE)
def select_by_predicate(emitter: Emitter, operation: Instruction) -> None:
    a, b, condition = sources(emitter, operation, *operation.types * 2, "pred")
    put(emitter, operation, select(condition, a, b))


@instruction("slct", types=UNTYPED + INTEGERS + NATIVE, modifiers="ftz")
def select_by_sign(emitter: Emitter, operation: Instruction) -> None:
    a, b, c = sources(emitter, operation, operation.types[0], *operation.types)
    if c.is_float:
        (c,) = numbers(operation, c, "f32")
    put(emitter, operation, select(c >= 0, a, b))


@instruction("testp", types=NATIVE, modifiers="finite infinite number notanumber normal subnormal")
def classify(emitter: Emitter, operation: Instruction) -> None:
    size = abs(*sources(emitter, operation, *operation.types))
    tiny = format_of(operation.types[0]).smallest_normal
    tests = {
        "finite": lambda: size < math.inf,
        "infinite": lambda: size.equals(math.inf),
        "number": lambda: ~size.is_nan(),
        "notanumber": lambda: size.is_nan(),
        "normal": lambda: size.equals(0) | ((size >= tiny) & (size < math.inf)),  # PTX counts zero as normal
        "subnormal": lambda: (size > 0) & (size < tiny),
    }
    if not (test := chosen(operation, tests)):
        raise Unsupported
    put(emitter, operation, test(), "pred")

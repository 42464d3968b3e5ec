"""The floating-point operations of a routine as its author sees them: a call of `expf` is one, not twenty."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.backends.cpu.codegen.variables import variables_of
from cudamagic.ptx.analysis.calls import Call
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.syntax import BITS, Float, Instruction, Module, Operand, Register, Symbol
from cudamagic.ptx.uses import leaves

FLOAT_TYPES = ("f16", "bf16", "f16x2", "bf16x2", "f32", "f64")
_ARITHMETIC = re.compile("add|sub|mul|fma|mad|div|rcp|r?sqrt|lg2|ex2|sin|cos|tanh|min|max|cvt")
_FUNCTION = re.compile(
    r"(?:__nv_(?:fast_)?|__|(?P<half>h2?))?"
    r"(?:exp(?:2|10|m1)?|log(?:2|10|1p)?|pow|r?sqrt|r?cbrt|a?(?:sin|cos|tan)h?|[tl]gamma|erfc?(?:inv)?|fmod|fdivide)f?"
)


class Operation(NamedTuple):
    name: str  # an opcode, or a function of the math library
    operands: tuple[Operand, ...]
    operand_type: str
    result_type: str


def float_operations(module: Module, routine: Routine) -> dict[int, Operation]:
    """By the `id` of the instruction that gives each its result."""
    if _function_called(routine.function.name) or routine.function.name.startswith("__internal"):
        return {}
    steps, found, index = routine.instructions, {}, 0
    while index < len(steps):
        step = steps[index]
        if call := _math_call(module, steps, index):
            index, found[id(steps[call[0]])] = call
        elif _ARITHMETIC.fullmatch(step.opcode) and step.types and all(each in FLOAT_TYPES for each in step.types):
            found[id(step)] = Operation(step.opcode, step.operands[1:], step.types[-1], step.types[0])
        index += 1
    flow = DefUse(steps)
    return {
        key: operation
        for key, operation in found.items()
        if not all(_is_literal(module, flow, each) for each in operation.operands)
    }


def _is_literal(module: Module, flow: DefUse, operand: Operand) -> bool:
    """An operation on literals alone, such as `-1.0f / 0.0f`, is a way to write a constant."""
    seen = set()
    while isinstance(operand, Register) and operand not in seen and (step := flow.only_definition(operand)):
        if step.opcode not in ("mov", "neg", "cvt") or variables_of(module).assigned(step, operand):
            return False
        seen.add(operand)
        operand = step.operands[1]
    return isinstance(operand, Float)


def _math_call(module: Module, steps: list[Instruction], index: int) -> tuple[int, Operation] | None:
    """If the user's call of a math function starts here: the index of the step that takes its result, and the call."""
    step, before = steps[index], steps[max(index - 1, 0)]
    if before.in_library or not _passes(before, 0, "param"):
        return None
    if step.opcode == "call" and isinstance(target := Call.of(step).target, Symbol):
        symbol = target.name
    else:
        symbol = variables_of(module).function_of(step).name if step.in_library else ""
    end = next((at for at in range(index + 1, len(steps)) if not steps[at].in_library), index) if symbol else index
    if not ((named := _function_called(symbol)) and _passes(steps[end], 1, "retval")):
        return None
    type_ = steps[end].types[0]
    if named["half"]:
        type_ = "b" * ("bfloat" in symbol) + "f16" + "x2" * (named["half"] == "h2")
    passing = itertools.takewhile(lambda each: _passes(each, 0, "param"), reversed(steps[max(index - 3, 0) : index]))
    arguments = [each.operands[1] for each in passing if named["half"] or each.types[0] == type_]
    if type_ not in FLOAT_TYPES or BITS[type_] != BITS[steps[end].types[0]] or not arguments:
        return None
    return end, Operation(re.sub("^__nv_(fast_)?", "", named[0]), tuple(reversed(arguments)), type_, type_)


def _passes(step: Instruction, position: int, prefix: str) -> bool:
    """Whether it moves one value to a call's parameter, or from its result."""
    if step.opcode not in ("mov", "ld", "st") or (not isinstance(step.operands[0], Register) and step.opcode != "st"):
        return False
    return any(leaf.name.startswith(prefix) for leaf in leaves(step.operands[position]))


def _function_called(symbol: str) -> re.Match[str] | None:
    return next(filter(None, map(_FUNCTION.fullmatch, _names_in(symbol))), None)


def _names_in(symbol: str) -> Iterator[str]:
    yield symbol
    for length in re.finditer(r"\d+", symbol if symbol.startswith("_Z") else ""):
        yield symbol[length.end() : length.end() + int(length[0])]

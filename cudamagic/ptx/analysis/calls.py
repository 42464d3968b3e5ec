"""The call graph of a module."""

import re
from typing import NamedTuple

from cudamagic.ptx.syntax import Function, Instruction, Module, Operand, Vector

_TARGET = re.compile(r"\bcall(?:\.uni)?\s+(?:\([^)]*\),\s*)?([%\w$]+)")
_OPERAND_NAME = re.compile(r"[=,{]\s*([A-Za-z_$][\w$]*)")


class Call(NamedTuple):
    results: tuple[Operand, ...]
    target: Operand
    arguments: tuple[Operand, ...]

    @classmethod
    def of(cls, call: Instruction) -> "Call":
        first, *rest = call.operands
        results, (target, *lists) = (first.items, rest) if isinstance(first, Vector) else ((), call.operands)
        return cls(results, target, lists[0].items if lists and isinstance(lists[0], Vector) else ())


def callees(module: Module, function: Function) -> list[Function]:
    """What each of its calls may reach, declared functions included. The function's body is not parsed."""
    names = _TARGET.findall(module.text, function.body_start, function.end)
    known = module.functions
    return [callee for name in names for callee in ([known[name]] if name in known else module.pointed_to)]


def addressed_kernels(module: Module) -> list[str]:
    """The kernels whose addresses it takes, as it must for another kernel to launch them."""
    named = set(_OPERAND_NAME.findall(module.text))
    return [each.name for each in module.functions.values() if each.is_kernel and each.name in named]


def reached(module: Module, *callers: Function) -> list[Function]:
    """`callers`, then all that they may call, nearest first."""
    found = list(dict.fromkeys(callers))
    seen = set(found)
    for function in found:
        found += [each for each in dict.fromkeys(callees(module, function)) if each not in seen]
        seen.update(found[len(seen) :])
    return found

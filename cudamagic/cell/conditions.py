"""Evaluates the expression of an `#if`, once its macros are expanded."""

import operator
from collections.abc import Callable

from cudamagic.cell.tokens import Tokens, integer
from cudamagic.rounding import quotient

_UNARY: dict[str, Callable[[int], int]] = {"!": operator.not_, "~": operator.invert, "-": operator.neg, "+": int}
_LOOSEST_FIRST: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": lambda a, b: b and quotient(a, b), "%": lambda a, b: b and a - b * quotient(a, b)},
]
_BINARY = {mark: (level, apply) for level, row in enumerate(_LOOSEST_FIRST) for mark, apply in row.items()}


def evaluate(tokens: Tokens) -> int | None:
    """Names count as 0. None means that it is malformed, which the compiler will report."""
    pending = [token.text for token in reversed(tokens)]
    try:
        value = _conditional(pending)
    except (IndexError, RecursionError):
        return None
    return None if pending else int(value)


def _conditional(pending: list[str]) -> int:
    value = _binary(pending, 0)
    if pending[-1:] != ["?"]:
        return value
    pending.pop()
    if_true = _conditional(pending)
    pending.pop()
    if_false = _conditional(pending)
    return if_true if value else if_false


def _binary(pending: list[str], loosest: int) -> int:
    value = _operand(pending)
    while pending and pending[-1] in _BINARY and _BINARY[pending[-1]][0] >= loosest:
        level, apply = _BINARY[pending.pop()]
        value = apply(value, _binary(pending, level + 1))
    return value


def _operand(pending: list[str]) -> int:
    text = pending.pop()
    if text in _UNARY:
        return _UNARY[text](_operand(pending))
    if text == "(":
        value = _conditional(pending)
        pending.pop()
        return value
    return integer(text) or int(text == "true")

"""Literals and constant expressions. https://docs.nvidia.com/cuda/parallel-thread-execution/#constants"""

import ast
import operator
import re
import struct
from collections.abc import Callable

from cudamagic.ptx.syntax import Float, Integer, PtxError

_HEX_FLOAT = re.compile(r"(-?)0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))")
_DECIMAL_FLOAT = re.compile(r"-?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?")
_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,19}")

# Those that have the same precedence in Python, and whose low 64 bits do not depend on signedness.
_OPERATORS: dict[type[ast.AST], Callable[..., int]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda value, count: value << min(count, 64),
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.BitOr: operator.or_,
}


def number(text: str) -> Integer | Float:
    if match := _HEX_FLOAT.fullmatch(text):
        width = 32 if match[2] else 64
        return Float(int(match[2] or match[3], 16) ^ (bool(match[1]) << (width - 1)), width)
    if _DECIMAL_FLOAT.fullmatch(text):
        return Float(int.from_bytes(struct.pack("<d", float(text)), "little"), 64)
    return Integer(integer(text))


def integer(text: str) -> int:
    if _DECIMAL.fullmatch(text):  # nearly all that a compiler writes
        return int(text)
    try:
        return _evaluate(ast.parse(" ".join(re.sub(r"\w+", _in_decimal, text).split()), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two are for deep nesting
        raise PtxError(f"cannot read the PTX constant `{text}`") from None


def _in_decimal(literal: re.Match[str]) -> str:
    digits = literal[0].removesuffix("U").replace("WARP_SZ", "32")
    return str(int(digits, 8 if digits.startswith("0") and digits.isdigit() else 0))


def _evaluate(node: ast.AST) -> int:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(left), _evaluate(right))
    raise ValueError

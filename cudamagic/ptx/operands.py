"""An instruction's operands, and the nested scopes in which their names are looked up."""

import contextlib
import re

from cudamagic.ptx.constants import integer, number
from cudamagic.ptx.syntax import Integer, Memory, Negated, Operand, Pair, PtxError, Register, Symbol, Vector

NAME = r"[A-Za-z_$%][\w$]*+"

_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])++")
_NAME_AND_OFFSET = re.compile(rf"(?!WARP_SZ\b)({NAME}(?:\.\w+)?)\s*(?:\+\s*(.+)|(-.+)|\[\s*0\s*\])?", re.DOTALL)
_PAIR = re.compile(rf"({NAME})\s*\|\s*({NAME})")
_NEGATED = re.compile(rf"!\s*({NAME})")
_LIST = re.compile(r"\{[^{}]*\}|\[[^][]*\]|\([\w$%\s,]*\)")


class Scope:
    """The names that one `{ }` block declares."""

    def __init__(self, number: int = 0, parent: "Scope | None" = None) -> None:
        self.number = number
        self.parent = parent
        self.parsed: dict[str, Operand] = {}
        self._names: dict[str, Register | Symbol] = {}
        self._ranges: dict[str, tuple[str, int]] = {}

    def declare_symbol(self, name: str) -> None:
        self._names[name] = Symbol(name, self.number)

    def declare_registers(self, name: str, type_: str, count: int | None) -> None:
        if count is None:
            self._names[name] = Register(name, type_, self.number)
        else:
            self._ranges[name] = (type_, count)

    def find(self, name: str) -> Register | Symbol:
        stem = name.rstrip("0123456789")
        index = name[len(stem) :]
        scope: Scope | None = self
        while scope:
            if name in scope._names:
                return scope._names[name]
            if stem in scope._ranges and 0 < len(index) < 10 and int(index) < scope._ranges[stem][1]:
                return Register(name, scope._ranges[stem][0], scope.number)
            scope = scope.parent
        return Symbol(name)


def parse_operands(text: str, scope: Scope) -> tuple[Operand, ...]:
    operands = []
    for piece in _OPERAND.findall(text.strip()):
        if piece not in scope.parsed:
            scope.parsed[piece] = _operand(piece.strip(), scope)
        operands.append(scope.parsed[piece])
    return tuple(operands)


def _operand(text: str, scope: Scope) -> Operand:
    """Inline assembly can hold more than is read here. That becomes an unknown symbol, which spoils one instruction."""
    if match := _NAME_AND_OFFSET.fullmatch(text):
        found, offset = scope.find(match[1]), match[2] or match[3]
        with contextlib.suppress(PtxError):
            return _moved(found, integer(offset)) if offset else found
    elif _LIST.fullmatch(text):
        items = parse_operands(text[1:-1], scope)
        return _memory(items[0]) if text[0] == "[" and len(items) == 1 else Vector(items)
    elif match := _NEGATED.fullmatch(text):
        return Negated(scope.find(match[1]))
    elif match := _PAIR.fullmatch(text):
        return Pair(scope.find(match[1]), scope.find(match[2]))
    with contextlib.suppress(PtxError):
        return number(text)
    return Symbol(text)


def _moved(base: Register | Symbol, offset: int) -> Operand:
    return base._replace(offset=offset) if isinstance(base, Symbol) else Memory(base, offset)


def _memory(inside: Operand) -> Operand:
    if isinstance(inside, Symbol) and re.fullmatch(NAME, inside.name):
        return Memory(inside._replace(offset=0), inside.offset)
    if isinstance(inside, Integer):
        return Memory(None, inside.value)
    return Memory(inside) if isinstance(inside, Register) else inside

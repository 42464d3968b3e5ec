"""Reads from the debugging entries of `-G` PTX which registers hold each variable.

A variable's location is the expression `DW_OP_regx name`, or the offset of a list of such expressions in `.debug_loc`.
The formats are in https://dwarfstd.org/doc/dwarf-2.0.0.pdf, sections 2.4.2 and 2.4.6.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.compiler.debug_types import Types
from cudamagic.compiler.dwarf import UNIT_SPACING, Attribute, Entry, Tag, declaration_of, read_entries, units_of
from cudamagic.model.ctype import CType

_REGISTER = 0x90
_LISTS = re.compile(r"\.section\s+\.debug_loc\s*{([^}]*)")
_LIST_ENTRY = re.compile(r"\.b64 \S+\s+\.b64 \S+((?:\s+\.b8 [\d, ]+)*)")
_ADDRESSES_BYTES, _LENGTH_BYTES = 16, 2


class RegisterVariable(NamedTuple):
    name: str
    type: CType
    registers: frozenset[str]  # none if it is on the stack, or is never set
    declared: tuple[int, int]  # see `Entry.declared`


class RegisterVariables:
    def __init__(self, ptx: str) -> None:
        self._entries = read_entries(ptx.replace(".debug_loc+", ""))
        self._types = Types(self._entries)
        functions = (each for each in self._entries.values() if each.tag == Tag.FUNCTION)
        self._functions = {each.attributes.get(Attribute.SYMBOL): each for each in functions}
        self._lists: dict[int, list[bytes]] = {}
        for position, unit in enumerate(units_of(ptx)):
            self._read_lists(unit, position * UNIT_SPACING)

    def _read_lists(self, unit: str, start: int) -> None:
        section, offset = _LISTS.search(unit), start
        for numbers in _LIST_ENTRY.findall(section[1] if section else ""):
            data = bytes(map(int, re.findall(r"\b\d+", numbers)))
            self._lists.setdefault(start, []).append(data[_LENGTH_BYTES:])
            offset += _ADDRESSES_BYTES + len(data)
            start = start if data else offset  # an entry without an expression ends its list

    def of(self, symbol: str) -> Iterator[RegisterVariable]:
        """Those of a function, and of what the compiler has inlined into it."""
        pending: list[Entry] = list(self._functions[symbol].children) if symbol in self._functions else []
        for entry in pending:
            pending += entry.children if entry.tag != Tag.FUNCTION else []
            location = entry.attributes.get(Attribute.LOCATION)
            expressions = self._lists.get(location, []) if isinstance(location, int) else [location or b""]
            declared = declaration_of(entry, self._entries)
            if declared.name and entry.tag in (Tag.VARIABLE, Tag.PARAMETER):
                registers = frozenset(filter(None, map(_register, expressions)))
                yield RegisterVariable(declared.name, self._types.of(declared), registers, declared.declared)


def _register(expression: bytes) -> str:
    """A register's number is its name in ASCII, as one LEB128 number."""
    if len(expression) < 2 or expression[0] != _REGISTER or any(byte < 0x80 for byte in expression[1:-1]):
        return ""
    number = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(expression[1:]))
    return number.to_bytes(len(expression), "big").lstrip(b"\0").decode(errors="replace")

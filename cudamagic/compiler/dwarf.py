"""Reads the debugging entries that `-G` PTX spells out as data.

Reading them here, not from a cubin, saves running the assembler on the `-G` build, and works when it would fail.
The format is DWARF 2: https://dwarfstd.org/doc/dwarf-2.0.0.pdf, section 7.5.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from cudamagic.ptx.linker import FILES_PER_UNIT


class Tag(IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUMERATION = 0x04
    PARAMETER = 0x05
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCT = 0x13
    FUNCTION_TYPE = 0x15
    TYPEDEF = 0x16
    UNION = 0x17
    INHERITANCE = 0x1C
    BASE = 0x24
    CONST = 0x26
    FUNCTION = 0x2E
    VARIABLE = 0x34
    VOLATILE = 0x35
    RESTRICT = 0x37
    UNSPECIFIED = 0x3B
    RVALUE_REFERENCE = 0x42


class Attribute(IntEnum):
    LOCATION = 0x02
    NAME = 0x03
    BYTE_SIZE = 0x0B
    BIT_SIZE = 0x0D
    CONST_VALUE = 0x1C
    ABSTRACT_ORIGIN = 0x31
    ADDRESS_CLASS = 0x33
    COUNT = 0x37
    MEMBER_LOCATION = 0x38
    FILE = 0x3A
    LINE = 0x3B
    ENCODING = 0x3E
    TYPE = 0x49
    SYMBOL = 0x2007


UNIT_SPACING = 1 << 32
"""In a linked module, the offsets of each unit are raised by this times its position."""

_STRING, _BLOCK, _SIGNED, _UNSIGNED = 0x08, 0x09, 0x0D, 0x0F
_FIXED_WIDTHS = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x10: 8, 0x13: 4, 0x17: 4, 0x19: 0}
_BLOCK_LENGTH_WIDTHS = {0x03: 2, 0x04: 4, 0x0A: 1}
_REFERENCES, _SECTION_OFFSETS = (0x10, 0x13), (0x06, 0x17)
_UNIT_HEADER_BYTES = 11
_LOCAL_SPACE = 6  # NVIDIA's address class
_WIDE_DATUM = re.compile(r"\.b(16|32|64) (\S+)")


@dataclass(eq=False, slots=True)
class Entry:
    tag: int
    attributes: dict[int, Any]  # a reference to another entry is its offset
    children: list["Entry"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.attributes.get(Attribute.NAME, ""))

    @property
    def declared(self) -> tuple[int, int]:
        """The number of the file, as in `.loc`, and the line."""
        return self.attributes.get(Attribute.FILE, 0), self.attributes.get(Attribute.LINE, 0)


def read_entries(ptx: str) -> dict[int, Entry]:
    """Every entry, by its offset."""
    entries: dict[int, Entry] = {}
    for position, unit in enumerate(units_of(ptx)):
        entries |= _read_unit(unit, position)
    return entries


def units_of(ptx: str) -> list[str]:
    """The text of each file that was linked into a module."""
    return ptx.split("\n.version ")[1:] or [ptx]


def _read_unit(ptx: str, position: int) -> dict[int, Entry]:
    layouts = dict(_abbreviations(Reader(_section(ptx, ".debug_abbrev"))))
    reader = Reader(_section(ptx, ".debug_info"), _UNIT_HEADER_BYTES)
    entries = {}
    parents = [Entry(0, {})]
    while not reader.at_end():
        offset = reader.position + position * UNIT_SPACING
        code = reader.unsigned()
        if code:
            tag, has_children, layout = layouts[code]
            entry = entries[offset] = Entry(tag, {attribute: reader.value(form) for attribute, form in layout})
            for attribute, form in layout if position else ():
                if form in _REFERENCES or (attribute == Attribute.LOCATION and form in _SECTION_OFFSETS):
                    entry.attributes[attribute] += position * UNIT_SPACING
                elif attribute == Attribute.FILE:
                    entry.attributes[attribute] += position * FILES_PER_UNIT
            parents[-1].children.append(entry)
            if has_children:
                parents.append(entry)
        elif len(parents) > 1:
            parents.pop()
    return entries


def declaration_of(variable: Entry, entries: Mapping[int, Entry]) -> Entry:
    """The entry with a variable's name and type. Where the compiler has inlined it, its own has only its location."""
    return entries.get(variable.attributes.get(Attribute.ABSTRACT_ORIGIN, -1), variable)


def member_offset(member: Entry) -> int:
    """A member's location is the expression `DW_OP_plus_uconst offset`."""
    return Reader(member.attributes.get(Attribute.MEMBER_LOCATION, b"\x23\0"), 1).unsigned()


def stack_offset(variable: Entry) -> int | None:
    """A variable on the stack lies at `DW_OP_addr frame, DW_OP_plus_uconst offset`.

    From compute capability 10.0 on, the compiler leaves out an offset of 0.
    """
    location = variable.attributes.get(Attribute.LOCATION)
    if not isinstance(location, bytes) or location[:1] != b"\x03":
        return None
    if len(location) == 9:
        return 0 if variable.attributes.get(Attribute.ADDRESS_CLASS) == _LOCAL_SPACE else None
    return Reader(location, 10).unsigned() if location[9] == 0x23 else None


def _section(ptx: str, name: str) -> bytes:
    """Assemble a section's `.b8` to `.b64` data. Labels are addresses, which nothing here needs."""
    opening = re.search(rf"\.section\s+{re.escape(name)}\s*{{", ptx)
    if not opening:
        return b""

    def as_bytes(datum: re.Match[str]) -> str:
        width = int(datum[1]) // 8
        value = int(datum[2]) % 256**width if datum[2].lstrip("-").isdigit() else 0
        return " ".join(map(str, value.to_bytes(width, "little")))

    text = _WIDE_DATUM.sub(as_bytes, ptx[opening.end() : ptx.index("}", opening.end())])
    return np.fromstring(text.replace(".b8", " ").replace(",", " ").strip(), np.uint8, sep=" ").tobytes()


class Reader:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position

    def at_end(self) -> bool:
        return self.position >= len(self.data)

    def take(self, count: int) -> bytes:
        self.position += count
        return self.data[self.position - count : self.position]

    def unsigned(self) -> int:
        """LEB128: seven bits a byte, lowest first."""
        value = shift = 0
        while True:
            byte = self.data[self.position]
            self.position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    def signed(self) -> int:
        start = self.position
        value = self.unsigned()
        sign = 1 << (7 * (self.position - start) - 1)
        return (value ^ sign) - sign

    def value(self, form: int) -> int | str | bytes:
        if form in _FIXED_WIDTHS:
            return int.from_bytes(self.take(_FIXED_WIDTHS[form]), "little")
        if form == _STRING:
            return self.take(self.data.index(0, self.position) + 1 - self.position)[:-1].decode(errors="replace")
        if form == _UNSIGNED:
            return self.unsigned()
        if form == _SIGNED:
            return self.signed()
        if form == _BLOCK:
            return self.take(self.unsigned())
        return self.take(int.from_bytes(self.take(_BLOCK_LENGTH_WIDTHS[form]), "little"))


def _abbreviations(reader: Reader) -> Iterator[tuple[int, tuple[int, bool, list[tuple[int, int]]]]]:
    """For each code: the tag, whether children follow, and the attributes with their forms."""
    while not reader.at_end() and (code := reader.unsigned()):
        tag, has_children = reader.unsigned(), bool(reader.unsigned())
        yield code, (tag, has_children, list(iter(lambda: (reader.unsigned(), reader.unsigned()), (0, 0))))

"""C++ types from debugging entries."""

import dataclasses
import re
from collections.abc import Mapping

from cudamagic.compiler.dwarf import Attribute, Entry, Tag, member_offset
from cudamagic.compiler.symbols import path_of
from cudamagic.model.ctype import CType, Field, FixedArray, Kind, Opaque, Pointer, Scalar, Struct

_KINDS: dict[int, Kind] = {2: "bool", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint", 16: "uint"}  # DW_ATE_*
_NUMBER_CLASSES: dict[str, Kind] = {"__half": "float", "__nv_bfloat16": "bfloat"}
_SPELLINGS = {"**128-BIT SIGNED INTEGER**": "__int128", "**128-BIT UNSIGNED INTEGER**": "unsigned __int128"}
_QUALIFIERS = (Tag.CONST, Tag.VOLATILE, Tag.RESTRICT)
_POINTERS: dict[int, str] = {Tag.POINTER: "*", Tag.REFERENCE: "&", Tag.RVALUE_REFERENCE: "&&"}
_UNNAMED = re.compile(r"(__C\d+)?")


class Types:
    def __init__(self, entries: Mapping[int, Entry]) -> None:
        self._entries = entries
        self._structs: dict[Entry, CType] = {}

    def of(self, entry: Entry) -> CType:
        """The type of a parameter, variable or member."""
        return self._convert(self._referred(entry)) or Opaque("void", 0)

    def records(self) -> list[CType]:
        """Every struct, class and union."""
        entries = (each for each in self._entries.values() if each.tag in (Tag.STRUCT, Tag.CLASS, Tag.UNION))
        return list(filter(None, map(self._convert, entries)))

    def _referred(self, entry: Entry) -> Entry | None:
        return self._entries.get(entry.attributes.get(Attribute.TYPE, -1))

    def _convert(self, entry: Entry | None) -> CType | None:
        """None for `void`."""
        if entry is None or entry.tag == Tag.UNSPECIFIED:
            return None
        name = _SPELLINGS.get(entry.name) or "::".join(path_of(entry.name))
        size = entry.attributes.get(Attribute.BYTE_SIZE, 0)
        if entry.tag in _QUALIFIERS:
            return self._convert(self._referred(entry))
        if entry.tag in _POINTERS:
            return self._pointer(entry)
        match entry.tag:
            case Tag.BASE:
                kind = _KINDS.get(entry.attributes[Attribute.ENCODING])
                return Scalar(name, "char" if name == "char" else kind, size) if kind else Opaque(name, size)
            case Tag.TYPEDEF:
                meant = self._convert(self._referred(entry))
                return meant and dataclasses.replace(meant, name=name)
            case Tag.ENUMERATION:
                values = [item.attributes.get(Attribute.CONST_VALUE, 0) for item in entry.children] or [0]
                if max(values) >= 2 ** (8 * size - 1):
                    return Scalar(name, "uint", size)
                return Scalar(name, "int", size, either_sign=min(values) >= 0)
            case Tag.ARRAY:
                return self._array(entry)
            case Tag.STRUCT | Tag.CLASS if name in _NUMBER_CLASSES:
                return Scalar(name, _NUMBER_CLASSES[name], size)
            case Tag.STRUCT | Tag.CLASS:
                return self._struct(entry, "struct" if _UNNAMED.fullmatch(name) else name, size)
            case Tag.UNION:
                return Opaque("union" if _UNNAMED.fullmatch(name) else name, size)
        return Opaque("function" if entry.tag == Tag.FUNCTION_TYPE else name, size)

    def _pointer(self, entry: Entry) -> Pointer:
        target = self._convert(self._referred(entry))
        const = self._is_const(self._referred(entry))
        name = f"{'const ' if const else ''}{target.name if target else 'void'}{_POINTERS[entry.tag]}"
        return Pointer(name, target, const)

    def _is_const(self, entry: Entry | None) -> bool:
        while entry and entry.tag in (Tag.TYPEDEF, Tag.VOLATILE, Tag.RESTRICT, Tag.ARRAY):
            entry = self._referred(entry)
        return entry is not None and entry.tag == Tag.CONST

    def _array(self, entry: Entry) -> CType:
        array = innermost = self.of(entry)
        brackets = ""
        for axis in reversed(entry.children):
            count = axis.attributes.get(Attribute.COUNT, 0)
            brackets = f"[{count or ''}]{brackets}"
            array = FixedArray(innermost.name + brackets, array, count)
        return array

    def _struct(self, entry: Entry, name: str, size: int) -> CType:
        if entry not in self._structs:
            self._structs[entry] = Opaque(name, size)  # what its own members see, and what it stays if it has no layout
            members = [child for child in entry.children if child.tag in (Tag.MEMBER, Tag.INHERITANCE)]
            if size and not any(Attribute.BIT_SIZE in member.attributes for member in members):
                fields = [field for member in members for field in self._fields(member)]
                self._structs[entry] = Struct(name, size, tuple(fields))
        return self._structs[entry]

    def _fields(self, member: Entry) -> list[Field]:
        """The fields of a base, or of a member without a name, count as the struct's own."""
        offset, ctype = member_offset(member), self.of(member)
        if isinstance(ctype, Struct) and (not member.name or member.name.startswith("__b_")):  # NVRTC 12's bases
            return [Field(field.name, offset + field.offset, field.type) for field in ctype.fields]
        return [Field(member.name, offset, ctype)]

"""C++ types as the compiler laid them out. `name` is the spelling to show the user, typedefs kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Kind = Literal["bool", "char", "int", "uint", "float", "bfloat"]


@dataclass(frozen=True)
class Scalar:
    """A number. Enums are their integers, `__half` is a 2-byte "float", and only plain `char` is "char"."""

    name: str
    kind: Kind
    size: int
    either_sign: bool = False  # an enum whose values do not tell, since the compiler gives no underlying type


@dataclass(frozen=True)
class Pointer:
    name: str
    target: "CType | None"  # None for `void*`
    const: bool  # whether the target is
    size: int = 8


@dataclass(frozen=True)
class Field:
    name: str
    offset: int
    type: "CType"


@dataclass(frozen=True)
class Struct:
    """A struct or class, the fields of its bases included."""

    name: str
    size: int
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class FixedArray:
    name: str
    element: "CType"
    count: int  # 0 for `[]`

    @property
    def size(self) -> int:
        return self.element.size * self.count


@dataclass(frozen=True)
class Opaque:
    """A type known only by its size: a union, bit fields, a function, or a struct met again inside itself."""

    name: str
    size: int


CType = Scalar | Pointer | Struct | FixedArray | Opaque


def shape_of(ctype: CType) -> tuple[int, ...]:
    """`(2, 3)` for `float[2][3]`, and `()` for a type that is no array."""
    return (ctype.count, *shape_of(ctype.element)) if isinstance(ctype, FixedArray) else ()


def element_of(ctype: CType) -> CType:
    """`float` for `float[2][3]`. A type that is no array is its own element."""
    return element_of(ctype.element) if isinstance(ctype, FixedArray) else ctype


def contains(ctype: CType | None, kind: type) -> bool:
    """Whether the type, or a field or an element at any depth inside it, is of that `kind`, such as `Pointer`."""
    if isinstance(ctype, Struct):
        return any(contains(field.type, kind) for field in ctype.fields)
    return contains(ctype.element, kind) if isinstance(ctype, FixedArray) else isinstance(ctype, kind)


def members_of(ctype: CType, offset: int = 0, wanted: type = object) -> Iterator[tuple[int, Scalar | Pointer | Opaque]]:
    """The innermost fields and elements, each after its offset. Arrays that contain nothing `wanted` are skipped."""
    if isinstance(ctype, Struct):
        for field in ctype.fields:
            yield from members_of(field.type, offset + field.offset, wanted)
    elif isinstance(ctype, FixedArray):
        for index in range(ctype.count if contains(ctype, wanted) else 0):
            yield from members_of(ctype.element, offset + index * ctype.element.size, wanted)
    else:
        yield offset, ctype


def pointers_in(ctype: CType, offset: int = 0) -> dict[int, Pointer]:
    """The pointers among the type's fields and elements, by offset."""
    return {at: member for at, member in members_of(ctype, offset, Pointer) if isinstance(member, Pointer)}

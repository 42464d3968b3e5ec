"""C++ types as the compiler laid them out. `name` is the spelling to show the user, typedefs kept."""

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

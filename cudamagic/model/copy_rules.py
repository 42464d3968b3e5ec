"""The rules about any host code's copies: the bytes must fit, and must mean the same numbers at both ends."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cudamagic.diagnostics import Diagnostic, Finding, Span, rule
from cudamagic.model.ctype import CType, Field, FixedArray, Kind, Opaque, Pointer, Scalar, Struct, element_of

_MOST_COMPARED = 1 << 20  # bytes
_KINDS: dict[str, Kind] = {"b": "bool", "i": "int", "u": "uint", "f": "float"}
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_SWAPPED = "byte-swapped "
_POINTER_BYTES = 8


class End(NamedTuple):
    """Where a copy starts, or where it goes: a place in an array or a variable."""

    name: str
    type: CType  # of the whole
    offset: int

    @property
    def element(self) -> CType:
        """What its type is an array of, or else that type itself."""
        return element_of(self.type)

    @property
    def remaining(self) -> int:
        return self.type.size - self.offset

    @property
    def holds_bytes(self) -> bool:
        element = self.element
        is_byte = isinstance(element, Scalar) and element.size == 1 and element.kind != "bool"
        return is_byte and isinstance(self.type, FixedArray)

    def has_elements(self, count: int) -> bool:
        """Whether it has that many from its offset on, or in all."""
        return count * self.element.size in (self.remaining, self.type.size)


class Leaf(NamedTuple):
    """A number or a pointer inside a value."""

    field: str  # such as ".position.x", without array indices
    type: Scalar | Pointer | Opaque


class Mismatch(NamedTuple):
    given: Leaf | None  # None if no number of the source starts there
    wanted: Leaf


@rule("copy-changes-type")
def copy_changes_type(problem: str, remedy: str, span: Span | None) -> Iterator[Finding]:
    """A copy moves bytes and converts nothing, so numbers of one type, read as numbers of another, are garbage.

    In statements a Python `float` is a `double` and an `int` is an `int`, in a dict or a tuple too. An array of bytes
    may be copied to or from anything. To copy the bits of ints into floats of the same size, cast the pointer:
    `(const char*)x`.

    Setup:
        taps = np.array([0.25, 0.5, 0.25])
    Wrong:
        %%cuda_launch
        __constant__ float weights[3];
        cudaMemcpyToSymbol(weights, taps, sizeof(weights));
    Right:
        taps = taps.astype(np.float32)
        %%cuda_launch
        __constant__ float weights[3];
        cudaMemcpyToSymbol(weights, taps, sizeof(weights));
    """
    yield Finding(problem, remedy, span)


def check_pointer_types(
    call: str, span: Span | None, destination: End, source: End, nbytes: int, *, is_cast: bool
) -> list[Diagnostic]:
    """For a copy whose ends have the types of host code's own pointers, which may say less than an array's type does.

    C code moves bits on purpose through unsigned and short types and through single values, and casts scratch memory.
    """
    wanted, given = destination.element, source.element
    if not isinstance(wanted, Scalar) or not isinstance(given, Scalar):
        return []
    kinds, is_symbol = {wanted.kind, given.kind}, "Symbol" in call
    if kinds == {"float"}:
        is_certain = is_symbol or not is_cast
    else:
        is_certain = "uint" not in kinds and not is_cast and min(wanted.size, given.size) > 2
        is_certain &= is_symbol or ("float" in kinds and nbytes > max(wanted.size, given.size))
    if not is_certain or not (found := mismatch(source, destination, nbytes)):
        return []
    pointer = f"({source.name})" if " " in source.name else source.name
    remedy = f"give {source.name} and {destination.name} the same type"
    remedy += f"\nif you mean to copy its bits, cast it: (const char*){pointer}"
    if "From" in call:  # a symbol cannot be cast
        remedy = f"give {destination.name} the type of {source.name}"
    return copy_changes_type(described(found, source, destination, call), remedy, span)


def number_type(kind: Kind, size: int) -> Scalar:
    """The usual C++ type of that kind and size."""
    if kind == "float":
        return Scalar("float" if size == 4 else "double", kind, size)
    return Scalar("unsigned " * (kind == "uint") + _INTEGERS[size], kind, size)


def described(found: Mismatch, source: End, destination: End, call: str) -> str:
    """The headline for a mismatch in a copy by the function named `call`."""
    given, wanted = found
    receiver = f"{destination.name}{wanted.field}, which holds {wanted.type.name}"
    if given is None:
        return f"{source.name} is laid out otherwise than {destination.name}, so {call} garbles {receiver}"
    if given.field and wanted.field and given.field != wanted.field:
        sent = f"{source.name}{given.field} ({given.type.name})"
        return f"{call} copies by position and not by name, so {sent} lands in {receiver}"
    return f"{source.name}{given.field} holds {given.type.name}, but {call} copies its bytes into {receiver}"


@functools.lru_cache(maxsize=256)
def type_of(dtype: np.dtype[Any]) -> CType:
    """The layout of a NumPy element type, in the terms of C++'s."""
    size = dtype.itemsize
    if dtype.fields:
        fields = (Field(name, dtype.fields[name][1], type_of(dtype[name])) for name in dtype.names or ())
        return Struct("records", size, tuple(fields))
    if dtype.subdtype:
        return FixedArray(dtype.name, type_of(dtype.base), math.prod(dtype.shape))
    if dtype.kind == "S":
        return FixedArray(dtype.name, Scalar("char", "char", 1), size)
    if dtype.kind == "c":
        part = type_of(np.dtype(f"{dtype.byteorder}f{size // 2}"))
        return Struct(dtype.name, size, (Field("", 0, part), Field("", size // 2, part)))
    if dtype.name.startswith("float8"):  # CUDA's 8-bit floats are structs of one unsigned char
        return Scalar(dtype.name, "uint", 1)
    kind = "bfloat" if dtype.name == "bfloat16" else _KINDS.get(dtype.kind)
    return Scalar(_SWAPPED * (not dtype.isnative) + dtype.name, kind, size) if kind else Opaque(dtype.name, size)


def mismatch(source: End, destination: End, nbytes: int) -> Mismatch | None:
    """The first number that would arrive as another one."""
    given, wanted = source.element, destination.element
    if not given.size or not wanted.size:
        return None
    # An array of bytes may stand for anything, unless there is one byte for each element of the other array.
    for raw, typed in ((source, destination), (destination, source)):
        if raw.holds_bytes and (nbytes == typed.remaining or not typed.has_elements(nbytes)):
            return None
    span = min(nbytes, math.lcm(given.size, wanted.size), _MOST_COMPARED)  # after which the pattern repeats
    return _mismatch(given, source.offset % given.size, wanted, destination.offset % wanted.size, span)


@functools.lru_cache(maxsize=256)
def _mismatch(given: CType, given_at: int, wanted: CType, wanted_at: int, nbytes: int) -> Mismatch | None:
    sent, received = leaves(given, given_at, nbytes), leaves(wanted, wanted_at, nbytes)
    unions = [range(at, at + leaf.type.size) for at, leaf in sent.items() if isinstance(leaf.type, Opaque)]
    shared_names = {leaf.field for leaf in sent.values()} & {leaf.field for leaf in received.values()} - {""}
    for at, leaf in received.items():
        if isinstance(leaf.type, Opaque) or any(at in each for each in unions):
            continue
        other = sent.get(at)
        if other is None or _encoding(other.type) != _encoding(leaf.type):
            return Mismatch(other, leaf)
        if other.field != leaf.field and not shared_names.isdisjoint((other.field, leaf.field)):
            return Mismatch(other, leaf)
    return None


def _encoding(type_: Scalar | Pointer | Opaque) -> tuple[str, int, bool]:
    """Integers of one size are alike, signed or not, and a pointer is one of them."""
    kind = type_.kind if isinstance(type_, Scalar) and "float" in type_.kind else "int"
    return kind, type_.size, type_.name.startswith(_SWAPPED)


def leaves(element: CType, start: int, nbytes: int) -> dict[int, Leaf]:
    """Those in `nbytes` of an array of `element` from byte `start` on, by their distances from that byte."""
    whole = FixedArray("", element, (start + nbytes) // element.size + 1)
    return dict(_leaves(whole, -start, nbytes, ""))


def _leaves(type_: CType, at: int, end: int, field: str) -> Iterator[tuple[int, Leaf]]:
    if at >= end or at + type_.size <= 0 or not type_.size:
        return
    match type_:
        case Struct():
            for each in type_.fields:
                yield from _leaves(each.type, at + each.offset, end, f"{field}.{each.name}" if each.name else field)
        case FixedArray(element=element):
            for place in range(at, min(at + type_.size, end), element.size):
                yield from _leaves(element, place, end, field)
        case _:
            yield at, Leaf(field, type_)


@rule("copy-out-of-bounds")
def copy_out_of_bounds(
    deed: str, span: Span | None, name: str, offset: int, count: int, size: int, related: tuple[Span, ...] = ()
) -> Iterator[Finding]:
    """`cudaMemset` and `cudaMemcpy` count in bytes, and must stay inside the array.

    The usual cause is a `sizeof` that is wrong, or that one of two calls lacks. In a whole program the host's end of a
    copy is checked too, if it is the start of memory from `malloc`, `new` or a `std::vector`.

    Setup:
        x = np.ones(100, np.float32)
    Wrong:
        %%cuda_launch
        cudaMemset(x, 0, 100 * sizeof(double));
    Right:
        %%cuda_launch
        cudaMemset(x, 0, x.nbytes);
    """
    if not 0 <= offset <= offset + count <= size:
        start = f" from byte {offset}" if offset else ""
        count = count - 2**64 if count >= 2**63 else count
        remedy = f"at most {size - offset} bytes fit" if 0 <= offset < size else "check the pointer's offset"
        if not offset and count in (2 * size, 4 * size, 8 * size, 16 * size) and size:
            remedy = f"that is {count // size} times as many: sizes are in bytes, so check each sizeof; {remedy}"
        if size == _POINTER_BYTES and name.startswith("&"):
            remedy = f"if {name[1:].strip()} is a pointer, remove the & before it; otherwise {remedy}"
        yield Finding(f"{deed} {count} bytes{start} of {name}, which has {size} bytes", remedy, span, related)

"""Whether a NumPy element type and a C++ type lay their numbers out alike, and what each calls the other."""

import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cudamagic.model.copy_rules import type_of
from cudamagic.model.ctype import CType, FixedArray, Pointer, Scalar, Struct, members_of
from cudamagic.model.dtypes import dtype_named

_CPP_NAMES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "float2",
    "complex128": "double2",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
}
HEADERS = {
    "__half": "cuda_fp16.h",
    "__nv_bfloat16": "cuda_bf16.h",
    "__nv_fp8_e4m3": "cuda_fp8.h",
    "__nv_fp8_e5m2": "cuda_fp8.h",
}
"""For each of those names that is not built in, the header that defines it."""


class _Leaf(NamedTuple):
    offset: int
    kind: str
    size: int


def cpp_name(dtype: np.dtype[Any]) -> str | None:
    """C++'s name for a NumPy element type, if it has one."""
    return _CPP_NAMES.get(dtype.name) if dtype.isnative else None


def dtype_for(ctype: CType) -> np.dtype[Any] | None:
    """The NumPy element type that suits `ctype`, if there is one."""
    match ctype:
        case Scalar(kind="bfloat"):
            return dtype_named("bfloat16")
        case Scalar(kind=kind, size=size) if size <= 8:
            return np.dtype("bool" if kind == "bool" else f"{'int' if kind == 'char' else kind}{8 * size}")
        case FixedArray(element=element, count=count):
            base = dtype_for(element)
            return None if base is None else np.dtype((base.base, (count, *base.shape)))
        case Struct(fields=fields, size=size):
            formats = [dtype_for(field.type) for field in fields]
            names, offsets = [field.name for field in fields], [field.offset for field in fields]
            if any(each is None for each in formats) or len(set(names)) < len(names):
                return None
            layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
            return np.dtype(layout)  # type: ignore[no-any-return]
    return None


def spell_struct(dtype: np.dtype[Any]) -> str:
    """The arguments of `np.dtype` that make this structured type."""
    fields = [(name, dtype[name]) for name in dtype.names or ()]
    if np.dtype(fields, align=True) != dtype:
        return str(dtype)
    return f"{np.dtype(fields)}, align=True"


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether every number has this machine's byte order. NumPy's `isnative` overlooks fields that are arrays."""
    base = dtype.base
    return all(is_native(base[name]) for name in base.names) if base.names else base.isnative


def as_vector(ctype: CType) -> tuple[np.dtype[Any], int] | None:
    """The type and count of its numbers, if `ctype` is several of one type without padding, as `float4` is."""
    leaves = list(_leaves(ctype))
    if not leaves or isinstance(ctype, Scalar) or leaves[0].kind in ("pointer", "opaque"):
        return None
    _, kind, size = leaves[0]
    if leaves != [_Leaf(offset, kind, size) for offset in range(0, ctype.size, size)]:
        return None
    dtype = dtype_for(Scalar("", kind, size))  # type: ignore[arg-type]
    return None if dtype is None else (dtype, len(leaves))


@functools.lru_cache(maxsize=256)
def suits(dtype: np.dtype[Any], shape: tuple[int, ...], ctype: CType | None) -> bool:
    """Whether a pointer to `ctype` (None: to void) reads this array as it is meant.

    One C++ element may span the array's last axes, as `uchar4` does an image's colours.
    """
    if dtype.hasobject or not is_native(dtype):
        return False
    if ctype is None or not ctype.size:  # the compiler gives no layout for a struct that the code never looks into
        return True
    if dtype.kind == "S" and isinstance(ctype, Scalar):
        return ctype.size == 1 and ctype.kind != "bool"
    spans = itertools.accumulate(reversed(shape), operator.mul, initial=1)
    if not any(span * dtype.itemsize == ctype.size for span in spans):
        return False
    given = list(_leaves(FixedArray("", type_of(dtype), ctype.size // dtype.itemsize)))
    if dtype.names:  # a field of plain bytes is padding
        given = [leaf for leaf in given if leaf.kind != "opaque"]
    wanted = list(_leaves(ctype))
    for hidden in [leaf for leaf in wanted if leaf.kind == "opaque"]:  # a union holds whatever the array puts there
        wanted.remove(hidden)
        given = [leaf for leaf in given if not 0 <= leaf.offset - hidden.offset < hidden.size]
    return len(given) == len(wanted) and all(map(_agree, sorted(given), sorted(wanted)))


def _agree(given: _Leaf, wanted: _Leaf) -> bool:
    kinds = {given.kind, wanted.kind}
    alike = len(kinds) == 1 or kinds in ({"char", "int"}, {"char", "uint"})
    return alike and (given.offset, given.size) == (wanted.offset, wanted.size)


def _leaves(ctype: CType) -> Iterator[_Leaf]:
    for at, member in members_of(ctype):
        if isinstance(member, Scalar):
            yield _Leaf(at, "char" if member.either_sign else member.kind, member.size)  # which agrees with both
        else:
            yield _Leaf(at, "pointer" if isinstance(member, Pointer) else "opaque", member.size)

"""Which bytes of a result are padding. A struct is copied with its padding, which nothing writes."""

import functools
from collections.abc import Iterator

from cudamagic.backends.cpu.codegen.depots import described
from cudamagic.backends.cpu.codegen.layout import Layout, Origin
from cudamagic.backends.cpu.runtime.records import GLOBAL
from cudamagic.backends.cpu.runtime.taint import FIELD, FIELD_OR_PADDING, PADDING
from cudamagic.compiler.dwarf import Tag
from cudamagic.model.ctype import CType, FixedArray, Opaque, Pointer, Struct
from cudamagic.ptx.syntax import Module

_LARGEST_ELEMENT = 4096  # in bytes


def byte_roles(layout: Layout, origin: Origin | None) -> tuple[int, ...]:
    """The role of each byte of one element of the array. Only a kernel's pointer parameter has more than one."""
    is_parameter = origin and origin.space == GLOBAL and not origin.name
    element = _targets(layout).get(origin.offset) if origin and is_parameter else None
    if element and 1 < element.size <= _LARGEST_ELEMENT:  # an array of bytes may hold anything
        roles = _roles(element)
        return roles if len(set(roles)) > 1 else roles[:1]
    return (FIELD_OR_PADDING if _may_have_padding(layout.module) else FIELD,)


def _targets(layout: Layout) -> dict[int, CType | None]:
    """What each pointer among the kernel's parameters points to, by its offset in them."""
    types, functions = described(layout.module)
    entry = functions.get(layout.kernel.name)
    declared = [types.of(each) for each in entry.children if each.tag == Tag.PARAMETER] if entry else []
    if len(declared) != len(layout.parameters):
        return {}
    parts = (part for each in zip(declared, layout.parameters.values(), strict=True) for part in _parts(*each))
    return {offset: part.target for part, offset in parts if isinstance(part, Pointer)}


def _parts(ctype: CType, offset: int = 0) -> Iterator[tuple[CType, int]]:
    """The innermost fields and elements, each with its offset."""
    if isinstance(ctype, Struct):
        for field in ctype.fields:
            yield from _parts(field.type, offset + field.offset)
    elif isinstance(ctype, FixedArray):
        for index in range(ctype.count):
            yield from _parts(ctype.element, offset + index * ctype.element.size)
    else:
        yield ctype, offset


def _roles(ctype: CType) -> tuple[int, ...]:
    roles = [PADDING] * ctype.size
    for part, offset in _parts(ctype):
        roles[offset : offset + part.size] = [FIELD_OR_PADDING if isinstance(part, Opaque) else FIELD] * part.size
    return tuple(roles)


@functools.lru_cache(maxsize=4)
def _may_have_padding(module: Module) -> bool:
    """Whether any type of the module has padding. One with no debugging entries, as Numba makes, may."""
    types, functions = described(module)
    return not functions or any(
        sum(field.type.size for field in each.fields) < each.size if isinstance(each, Struct) else True
        for each in types.records()
        if each.size > 1 and isinstance(each, Struct | Opaque)
    )

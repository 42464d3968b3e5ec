"""Which bytes of a result are padding. A struct is copied with its padding, which nothing writes."""

import functools

from cudamagic.backends.cpu.codegen.depots import described
from cudamagic.backends.cpu.codegen.layout import Layout, Origin
from cudamagic.backends.cpu.runtime.records import GLOBAL
from cudamagic.backends.cpu.runtime.taint import FIELD, FIELD_OR_PADDING, PADDING
from cudamagic.compiler.dwarf import Tag
from cudamagic.model.ctype import CType, Opaque, Struct, members_of, pointers_in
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
    parameters = zip(declared, layout.parameters.values(), strict=True)
    return {offset: pointer.target for each in parameters for offset, pointer in pointers_in(*each).items()}


def _roles(ctype: CType) -> tuple[int, ...]:
    roles = [PADDING] * ctype.size
    for offset, part in members_of(ctype):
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

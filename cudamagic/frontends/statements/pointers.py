"""The pointers that statements compute with. Where the memory will be is not yet known, so these only name it.

The top four bits are 0xE, the next eighteen number the target, and the rest is an offset. The CPU engine knows no
allocation of that number, so statements that try to read or write through one fault.
"""

from collections.abc import Iterator

from cudamagic.model.ctype import CType, Opaque, Pointer, contains, members_of, pointers_in
from cudamagic.rounding import round_up

_TAG = 0xE
OFFSET_BITS = 42
_ORIGIN = 1 << (OFFSET_BITS - 1)  # so that an offset can be negative
_TARGETS = 1 << (60 - OFFSET_BITS)
FIRST_SYMBOL = _TARGETS - 8192  # lower numbers are the indices of arrays
PLACEHOLDER_BIT = 1 << 63
"""Clear in what stands for a device variable in a call such as `cudaMemcpyToSymbol`."""


def pointer_to(target: int, offset: int = 0) -> int:
    return (_TAG << 60 | target << OFFSET_BITS) + _ORIGIN + offset


def target_of(pointer: int) -> tuple[int, int] | None:
    """The inverse of `pointer_to`; None for any other value."""
    if pointer >> 60 != _TAG:
        return None
    return (pointer >> OFFSET_BITS) % _TARGETS, (pointer & (2 * _ORIGIN - 1)) - _ORIGIN


def places(ctype: CType, at: int) -> Iterator[tuple[int, Pointer | None]]:
    """Where a value may hold a pointer, and its type; None for a union or an integer, which only might."""
    for start, member in members_of(ctype, at):
        if isinstance(member, Pointer):
            yield start, member
        elif isinstance(member, Opaque) or member.kind in ("int", "uint"):
            yield from ((offset, None) for offset in range(round_up(start, 8), start + member.size - 7, 8))


def to_pointers(ctype: CType, at: int) -> Iterator[int]:
    """Where a value has a pointer to memory that holds pointers itself."""
    return (place for place, pointer in pointers_in(ctype, at).items() if contains(pointer.target, Pointer))

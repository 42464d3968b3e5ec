"""Turns the bytes of an access or of a register into numbers, under the names that the kernel has for them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cudamagic.backends.cpu.codegen.layout import Origin, Site, pointer_prefix, shared_address
from cudamagic.backends.cpu.codegen.variables import Part, variables_of
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.runtime.records import LOCAL, NUMBER_SHIFT, OWNER_SHIFT
from cudamagic.model.build import Build
from cudamagic.model.ctype import CType, FixedArray, Opaque, Pointer, Scalar, Struct
from cudamagic.model.dtypes import dtype_named
from cudamagic.model.traces import Access
from cudamagic.ptx.syntax import BITS

_NUMPY_KINDS = {"bool": "u", "char": "i", "int": "i", "uint": "u", "float": "f", "s": "i", "f": "f"}
_UNKNOWN = Opaque("", 0)


class Number(NamedTuple):
    """One of the numbers in some bytes. The first three fields are those of an `Access`."""

    element: str
    array: str
    place: tuple[int, ...]
    part: slice  # of the bytes
    decode: Callable[[bytes], Any]

    def read(self, data: bytes) -> Access:
        return Access(self.element, self.array, self.place, self.decode(data[self.part]))


class Elements:
    def __init__(self, prepared: Preparation, build: Build) -> None:
        layout, kernel = prepared.program.layout, prepared.configuration.kernel
        self._memory, self._pointers = prepared.memory, prepared.pointers
        self._declared = {each.symbol: each for each in (*build.variables, *kernel.shared_variables)}
        self._private = {each.number: each for each in (*layout.shared, *layout.locals)}
        self._parameters = {
            each.offset: (each.name, each.type)
            for each in kernel.parameters
            if isinstance(each.type, Pointer) and each.offset in prepared.pointers
        }
        self._variables = variables_of(layout.module)
        self.start_of = functools.cache(self._start_of)

    def accessed(self, site: Site, number: int, offset: int, data: bytes) -> list[Access]:
        return [each.read(data) for each in self.in_access(site, number, offset, len(data))]

    def in_access(self, site: Site, number: int, offset: int, nbytes: int) -> list[Number]:
        """Nothing for memory that has no name, such as the compiler's own variables."""
        origin = site.origin or self._private.get(number)
        if origin and origin.space == LOCAL:
            part = self._variables.in_frame(origin.name, offset, site.source)
        else:
            part = self.start_of(number, origin)
            part = part and part._replace(offset=part.offset + offset)
        return list(self.in_part(part, nbytes, (*site.source.types, "b32")[0])) if part else []

    def in_part(self, part: Part, nbytes: int, ptx_type: str) -> Iterator[Number]:
        """`ptx_type` is that of each number, unless the variable's own type fits."""
        at, size = 0, min(max(BITS[ptx_type] // 8, 1), 8, nbytes)
        while at < nbytes:
            path, index, leaf, rest = _leaf(part.type, part.offset + at, size)
            holds_several = ptx_type[0] == "b" and leaf.size < size and leaf.size > 1
            fits = isinstance(leaf, Scalar | Pointer) and not rest and (leaf.size == size or holds_several)
            is_whole_variable = isinstance(part.type, Scalar | Pointer) and not rest and leaf.size <= nbytes
            own = leaf if (fits or is_whole_variable) and leaf.size <= 8 else None
            end = at + (own.size if own else size)
            decode = self._decoder(own, ptx_type, min(end, nbytes) - at)
            yield Number(part.name + path, part.name, index, slice(at, min(end, nbytes)), decode)
            at = nbytes if is_whole_variable else end

    def _decoder(self, ctype: CType | None, ptx_type: str, nbytes: int) -> Callable[[bytes], Any]:
        if isinstance(ctype, Pointer):
            return lambda data: self._pointer(int.from_bytes(data, "little"), ctype)
        kind = ctype.kind if isinstance(ctype, Scalar) else "bfloat" if ptx_type == "bf16" else ptx_type[0]
        if kind in ("bool", "p"):
            return any
        if kind == "bfloat" or (_NUMPY_KINDS.get(kind) == "f" and nbytes > 1):
            dtype = dtype_named("bfloat16" if kind == "bfloat" else f"f{nbytes}")
            return lambda data: np.frombuffer(data, dtype)[0]
        return functools.partial(int.from_bytes, byteorder="little", signed=_NUMPY_KINDS.get(kind) == "i")

    def _pointer(self, pointer: int, ctype: Pointer) -> str:
        """As the address of the element that it points to."""
        origin, size = self._private.get(pointer >> NUMBER_SHIFT), max(ctype.target.size if ctype.target else 1, 1)
        if origin and origin.space == LOCAL:
            offset = (pointer - pointer_prefix(origin)) % (1 << OWNER_SHIFT) - origin.offset
            local = self._variables.in_frame(origin.name, offset)
            return f"&{local.name}{_leaf(local.type, local.offset, size, as_a_whole=True)[0]}" if local else "&(local)"
        place: tuple[int, int] | None = self._memory.find(pointer, slack=1)
        if origin:
            place = origin.number, pointer - pointer_prefix(origin) - shared_address(origin)
        if not (place and (part := self.start_of(place[0], None))):
            return hex(pointer) if pointer else "nullptr"
        return f"&{part.name}{_leaf(part.type, part.offset + place[1], size, as_a_whole=True)[0]}"

    def _start_of(self, number: int, origin: Origin | None) -> Part | None:
        """The name of a shared or global allocation. The offset is below 0 if a parameter points into its middle."""
        array, private = self._memory.arrays.get(number), self._private.get(number)
        symbol = private.name if private else array.name if array else ""
        if variable := self._declared.get(symbol):
            return Part(variable.name, variable.type)
        passed = [at for at in self._parameters if self._pointers[at].number == number]
        if array is None or (origin and origin.name):
            return None
        if passed:
            at = origin.offset if origin and origin.offset in passed else passed[0]
            name, pointer = self._parameters[at]
            ctype: CType = pointer.target or _UNKNOWN
            # A Numba kernel indexes an array by all of its axes.
            for count in reversed(array.shape[1:] if pointer.name.endswith(" array") else ()):
                ctype = FixedArray("", ctype, count)
            return Part(name or array.name, FixedArray("", ctype, 0), -self._pointers[at].offset)
        is_ours = array.name in self._memory.variables
        return None if is_ours else Part(array.name or "heap", FixedArray("", _UNKNOWN, 0))


def _leaf(ctype: CType, offset: int, size: int, *, as_a_whole: bool = False) -> tuple[str, tuple[int, ...], CType, int]:
    """The innermost part that holds a byte: the way to it, the indices on that way, its type, and how far in it is.

    Elements of an unknown type are taken to have `size` bytes. With `as_a_whole`, it stops at a part of that size.
    """
    path, index = "", []
    while not (as_a_whole and ctype.size == size and not offset):
        if isinstance(ctype, FixedArray):
            position, offset = divmod(offset, ctype.element.size or size)
            path, ctype = f"{path}[{position}]", ctype.element
            index.append(position)
        elif isinstance(ctype, Struct) and (
            field := next((each for each in ctype.fields if 0 <= offset - each.offset < each.type.size), None)
        ):
            path, ctype, offset = f"{path}.{field.name}", field.type, offset - field.offset
        else:
            break
    return path, tuple(index), ctype, offset

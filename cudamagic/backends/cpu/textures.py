"""The table of texture and surface objects, in which a kernel looks up a handle before each use."""

import ctypes
from typing import NamedTuple, get_args

from cudamagic.backends.cpu.runtime.native import Record, record
from cudamagic.backends.cpu.runtime.records import Allocation
from cudamagic.model.textures import ChannelKind, Geometry, Texture
from cudamagic.ptx.syntax import Instruction

MOST_TEXTURES = 1 << 16
FIRST_HANDLE = 0x7E << 24
"""Handles count up from here, and their low bits are their place in the table."""

_ALSO_SUITS = {("1d", "2d"), ("2d", "1d"), ("2d", "a2d")}  # a texture's geometry, and another that a GPU can fetch with
_AS_SURFACE: dict[Geometry, Geometry] = {"cube": "a2d", "acube": "a2d"}


class Use(NamedTuple):
    """What an instruction does with a handle."""

    operation: str  # the `Descriptor`'s function that it calls, or "surface"
    geometry: Geometry
    as_float: bool = False

    @property
    def bit(self) -> int:
        return 1 << USES.index(self)


USES = [
    *(Use("surface", each) for each in get_args(Geometry)),
    *(Use("sample", each, as_float) for each in get_args(Geometry) for as_float in (False, True)),
    *(Use(*each, as_float) for each in (("load", "1d"), ("gather", "2d")) for as_float in (False, True)),
]


def use_of(op: Instruction) -> Use:
    geometry = next(each for each in get_args(Geometry) if each in op.modifiers)
    if op.opcode in ("suld", "sust"):
        return Use("surface", geometry)
    operation = "gather" if op.opcode == "tld4" else "sample" if op.types[1] == "f32" else "load"
    return Use(operation, geometry, op.types[0] == "f32")


@record
class Descriptor(Record):
    handle: int
    uses: int  # the bits of those that it suits; none once it is destroyed, or its memory is freed
    sample: int  # the addresses of its functions: see samplers.py
    gather: int
    load: int
    sample_reach: int  # for a texture that is larger than its memory; else 0
    gather_reach: int
    load_reach: int
    backed_bytes: int
    host: int  # the address of its first texel
    pointer: int  # the same, as a kernel's pointer
    width: int
    height: int
    depth: int
    row_bytes: int
    pitch: int
    slice_pitch: int


def suits_shape(texture: Texture, use: Use) -> bool:
    geometry = texture.texels.geometry
    if (use.operation == "surface") != (texture.sampling is None):
        return False
    if texture.texels.storage == "linear" or use.operation == "load":
        return use.operation == "load" and geometry == "1d"
    if use.operation == "surface":
        geometry = _AS_SURFACE.get(geometry, geometry)
    return geometry == use.geometry or (use.operation != "gather" and (geometry, use.geometry) in _ALSO_SUITS)


def suits_type(texture: Texture, use: Use) -> bool:
    """A fetch converts nothing. Taking 32 bits for another type may be meant; taking a byte for a float is not."""
    texel, sampling = texture.texels.format, texture.sampling
    if texture.is_of_notebook:
        return use.as_float == (texel.kind == ChannelKind.FLOAT)
    is_narrow_integer = texel.kind != ChannelKind.FLOAT and texel.bits < 32
    return not (sampling and is_narrow_integer) or use.as_float == sampling.normalizes_reads


class Entry(NamedTuple):
    texture: Texture
    number: int  # of the allocation that holds its texels
    end: str = ""  # "destroyed", or "freed" for its memory


class TextureTable:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}  # by handle
        self._descriptors = (Descriptor * 1)()

    @property
    def address(self) -> int:
        return ctypes.addressof(self._descriptors)

    @property
    def mask(self) -> int:
        """The bits of a handle that say where to look."""
        return len(self._descriptors) - 1

    def add(self, handle: int, texture: Texture, memory: Allocation, offset: int) -> None:
        """Its first texel is `offset` bytes into `memory`."""
        from cudamagic.backends.cpu.samplers import functions_for  # which needs the layout of a Descriptor

        index, texels = handle % MOST_TEXTURES, texture.texels
        while index >= len(self._descriptors):
            self._descriptors = (Descriptor * (2 * len(self._descriptors)))(*self._descriptors)
        self.entries.pop(self._descriptors[index].handle, None)
        self.entries[handle] = Entry(texture, memory.number)
        self._descriptors[index] = Descriptor(
            handle=handle,
            uses=sum(each.bit for each in USES if suits_shape(texture, each) and suits_type(texture, each)),
            backed_bytes=texture.backed_bytes,
            host=memory.host + offset,
            pointer=memory.start + offset,
            width=texels.width,
            height=texels.rows,
            depth=texels.slices,
            row_bytes=texels.row_bytes,
            pitch=texels.pitch,
            slice_pitch=texels.pitch * texels.rows,
            **functions_for(texture),
        )

    def end(self, handle: int, how: str) -> None:
        if entry := self.entries.get(handle):
            self.entries[handle] = entry._replace(end=how)
            self._descriptors[handle % MOST_TEXTURES].uses = 0

    def memory_freed(self, number: int) -> None:
        for handle in [handle for handle, each in self.entries.items() if each.number == number and not each.end]:
            self.end(handle, "freed")

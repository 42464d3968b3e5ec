"""CUDA arrays, and the texture and surface objects through which kernels reach them."""

import enum
from typing import Literal, NamedTuple

LAYERED, SURFACE, CUBEMAP, GATHER = 1, 2, 4, 8
"""The flags of a CUDA array."""
CUBE_FACES = 6

Geometry = Literal["1d", "2d", "3d", "a1d", "a2d", "cube", "acube"]
"""As PTX names them; the `a` is for layers."""


class ChannelKind(enum.IntEnum):
    SIGNED, UNSIGNED, FLOAT = range(3)


class AddressMode(enum.IntEnum):
    WRAP, CLAMP, MIRROR, BORDER = range(4)


class Format(NamedTuple):
    """The channels of one texel, and their type."""

    kind: ChannelKind
    bits: int  # in each channel
    channels: int

    @property
    def nbytes(self) -> int:
        return self.bits // 8 * self.channels

    def __str__(self) -> str:
        return f"{self.bits}-bit {('signed integers', 'unsigned integers', 'floats')[self.kind]}"


class Texels(NamedTuple):
    """The layout of a CUDA array, or of the plain memory under a texture. An axis that it lacks has the size 0."""

    format: Format
    width: int
    height: int = 0
    depth: int = 0  # or the number of layers and faces
    flags: int = 0
    storage: Literal["array", "linear", "pitched"] = "array"
    padding: int = 0  # the bytes between one row and the next

    @property
    def row_bytes(self) -> int:
        return self.width * self.format.nbytes

    @property
    def pitch(self) -> int:
        return self.row_bytes + self.padding

    @property
    def rows(self) -> int:
        return max(self.height, 1)

    @property
    def slices(self) -> int:
        return max(self.depth, 1)

    @property
    def nbytes(self) -> int:
        return self.pitch * self.rows * self.slices - self.padding

    @property
    def geometry(self) -> Geometry:
        if self.flags & CUBEMAP:
            return "acube" if self.flags & LAYERED else "cube"
        if self.flags & LAYERED:
            return "a2d" if self.height else "a1d"
        return "3d" if self.depth else "2d" if self.height else "1d"


class Sampling(NamedTuple):
    """A `cudaTextureDesc`."""

    address_modes: tuple[AddressMode, ...] = (AddressMode.CLAMP,) * 3
    filters: bool = False
    normalizes_reads: bool = False
    normalized_coordinates: bool = False
    border: tuple[float, ...] = (0.0,) * 4


class Texture(NamedTuple):
    """A texture object or, without `sampling`, a surface object."""

    name: str
    texels: Texels
    sampling: Sampling | None
    is_of_notebook: bool = False  # an array that was passed for a texture object, and that kernels may also write
    missing_bytes: int = 0  # at its end, which lie beyond its allocation. That is legal while no fetch reaches them.

    @property
    def backed_bytes(self) -> int:
        return max(self.texels.nbytes, self.texels.format.nbytes) - self.missing_bytes

    @property
    def kind(self) -> str:
        return "texture" if self.sampling else "surface"

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}".strip()

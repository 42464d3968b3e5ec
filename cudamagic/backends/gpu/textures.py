"""Texture and surface objects on a card, over memory that is addressed as rows.

A CUDA array has a layout of its own, so it is kept as a copy of those rows. So is memory that is not aligned as a
texture needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from cudamagic.backends.gpu.driver import check, cuda
from cudamagic.model.textures import ChannelKind, Format, Sampling, Texels, Texture

_ALIGNMENT = 512
_KINDS = {ChannelKind.SIGNED: "SIGNED_INT", ChannelKind.UNSIGNED: "UNSIGNED_INT"}


@dataclass
class _Copy:
    pointer: int  # to the rows
    texels: Texels
    memory: Any  # a CUarray or, unless the texels are an array's, a CUdeviceptr
    follows_kernels: bool  # whether they may write the rows
    missing_bytes: int  # see `Texture`
    users: dict[int, Texture] = field(default_factory=dict)  # by handle


class GpuTextures:
    """Failures raise `DriverError`. All copying is queued in `stream`."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._copies: dict[tuple[int, Texels], _Copy] = {}
        self._kinds: dict[int, str] = {}

    def create(self, texture: Texture, pointer: int) -> int:
        texels, copy = texture.texels, None
        if texels.storage == "array" or pointer % _ALIGNMENT:
            copy = self._copies.get((pointer, texels)) or self._new_copy(texture, pointer)
        resource = _resource(texels, copy.memory if copy else pointer)
        if texture.sampling:
            handle = int(check(cuda.cuTexObjectCreate(resource, _description(texture.sampling), None)))
        else:
            handle = int(check(cuda.cuSurfObjectCreate(resource)))
        self._kinds[handle] = texture.kind
        if copy:
            copy.users[handle] = texture
        return handle

    def destroy(self, handle: int) -> None:
        """No kernel may be using it."""
        (cuda.cuTexObjectDestroy if self._kinds.pop(handle) == "texture" else cuda.cuSurfObjectDestroy)(handle)
        for key, copy in list(self._copies.items()):
            if (texture := copy.users.pop(handle, None)) and not texture.sampling and copy.pointer:
                self._transfer(copy, back=True)
                cuda.cuStreamSynchronize(self._stream)
            if not copy.users:
                (cuda.cuArrayDestroy if copy.texels.storage == "array" else cuda.cuMemFree)(
                    self._copies.pop(key).memory
                )

    def forget(self, start: int, end: int) -> None:
        """That memory is being freed."""
        for key, copy in list(self._copies.items()):
            if start <= copy.pointer < end:
                self._copies[-id(copy), copy.texels] = self._copies.pop(key)
                copy.pointer, copy.follows_kernels = 0, False

    def refresh(self) -> None:
        """Comes before a launch."""
        for copy in self._copies.values():
            if copy.follows_kernels:
                self._transfer(copy)

    @contextmanager
    def around_copy(self, destination: int, source: int) -> Iterator[None]:
        """The rows are up to date while it lasts, and afterwards what was written to them is in their CUDA array."""
        read, written = self._holding(source), self._holding(destination)
        for copy in read + written:
            if not all(each.sampling for each in copy.users.values()):
                self._transfer(copy, back=True)
        yield
        for copy in written:
            self._transfer(copy)

    def _holding(self, pointer: int) -> list[_Copy]:
        arrays = (each for each in self._copies.values() if each.pointer and not each.follows_kernels)
        return [each for each in arrays if 0 <= pointer - each.pointer < each.texels.nbytes]

    def _new_copy(self, texture: Texture, pointer: int) -> _Copy:
        texels = texture.texels
        if texels.storage == "array":
            shape = cuda.CUDA_ARRAY3D_DESCRIPTOR()
            shape.Width, shape.Height, shape.Depth = texels.width, texels.height, texels.depth
            shape.Flags = texels.flags
            shape.Format, shape.NumChannels = _format(texels.format), texels.format.channels
            memory = check(cuda.cuArray3DCreate(shape))
        else:
            memory = check(cuda.cuMemAlloc(max(texels.nbytes, 1)))
        copy = _Copy(
            pointer, texels, memory, texture.is_of_notebook or texels.storage != "array", texture.missing_bytes
        )
        self._copies[pointer, texels] = copy
        self._transfer(copy)
        return copy

    def _transfer(self, copy: _Copy, *, back: bool = False) -> None:
        texels = copy.texels
        if texels.storage != "array":
            check(cuda.cuMemcpyDtoDAsync(copy.memory, copy.pointer, texels.nbytes - copy.missing_bytes, self._stream))
            return
        request = cuda.CUDA_MEMCPY3D()
        request.WidthInBytes, request.Height, request.Depth = texels.row_bytes, texels.rows, texels.slices
        rows, array = ("dst", "src") if back else ("src", "dst")
        fields = {
            f"{rows}MemoryType": cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE,
            f"{rows}Device": copy.pointer,
            f"{rows}Pitch": texels.pitch,
            f"{rows}Height": texels.rows,
            f"{array}MemoryType": cuda.CUmemorytype.CU_MEMORYTYPE_ARRAY,
            f"{array}Array": copy.memory,
        }
        for name, value in fields.items():
            setattr(request, name, value)
        check(cuda.cuMemcpy3DAsync(request, self._stream))


def _format(texel: Format) -> Any:
    name = f"{_KINDS[texel.kind]}{texel.bits}" if texel.kind in _KINDS else "HALF" if texel.bits == 16 else "FLOAT"
    return getattr(cuda.CUarray_format, f"CU_AD_FORMAT_{name}")


def _resource(texels: Texels, memory: Any) -> Any:
    resource, types = cuda.CUDA_RESOURCE_DESC(), cuda.CUresourcetype
    if texels.storage == "array":
        resource.resType, resource.res.array.hArray = types.CU_RESOURCE_TYPE_ARRAY, memory
        return resource
    if texels.storage == "linear":
        resource.resType, part = types.CU_RESOURCE_TYPE_LINEAR, resource.res.linear
        part.sizeInBytes = texels.nbytes
    else:
        resource.resType, part = types.CU_RESOURCE_TYPE_PITCH2D, resource.res.pitch2D
        part.width, part.height, part.pitchInBytes = texels.width, texels.height, texels.pitch
    part.devPtr, part.format, part.numChannels = memory, _format(texels.format), texels.format.channels
    return resource


def _description(sampling: Sampling) -> Any:
    description = cuda.CUDA_TEXTURE_DESC()
    description.addressMode = [cuda.CUaddress_mode(int(each)) for each in sampling.address_modes]
    description.filterMode = cuda.CUfilter_mode(int(sampling.filters))
    description.borderColor = list(sampling.border)
    description.flags = cuda.CU_TRSF_NORMALIZED_COORDINATES * sampling.normalized_coordinates
    description.flags |= cuda.CU_TRSF_READ_AS_INTEGER * (not sampling.normalizes_reads)
    return description

"""Creating and destroying texture and surface objects."""

import struct
from typing import Generic, NamedTuple

from cudamagic.backends.cpu.faults.texture_rules import texture_too_large
from cudamagic.devices.device import Device
from cudamagic.model.textures import AddressMode, ChannelKind, Format, Sampling, Texels, Texture
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocations
from cudamagic.runtime.array_calls import CHANNELS, array_at, format_of, size_problem
from cudamagic.runtime.backend import PITCH_ALIGNMENT, ROW_ALIGNMENT, Textures
from cudamagic.runtime.calls import C, CallFailedError, NotModelledError, Refuse, Status, handles

_RESOURCE = struct.Struct(f"iQ{CHANNELS}3Q")  # cudaResourceDesc, as for pitched memory; the others are its start
_SAMPLING = struct.Struct("6i4f3i3f2i")  # cudaTextureDesc
_ARRAY, _MIPMAPPED, _LINEAR, _PITCHED = range(4)  # cudaResourceType


class _Created(NamedTuple):
    kind: str
    resource: bytes
    sampling: bytes


class TextureCalls(Generic[C]):
    def __init__(self, device: Device, backend: Textures[C], allocations: Allocations, refuse: Refuse) -> None:
        self._device, self._backend, self._allocations, self._refuse = device, backend, allocations, refuse
        self._live: dict[int, _Created] = {}

    @handles("cudaCreateTextureObject", "cudaCreateSurfaceObject")
    def create(self, call: C, result: int, resource: int, sampling: int, view: int) -> None:
        is_texture = _kind(call) == "texture"
        (described,) = call.load(resource, f"{_RESOURCE.size}s")
        if is_texture and not sampling:
            raise CallFailedError(Status.INVALID_HANDLE, "its cudaTextureDesc is null", "pass one that is all zeros")
        if is_texture and view:
            raise NotModelledError("gives a texture a cudaResourceViewDesc")
        pointer, texels = self._resource(call, described)
        if not is_texture and texels.storage != "array":
            raise CallFailedError(Status.INVALID_VALUE, "a surface must be over a CUDA array", "use cudaMallocArray")
        how = call.read(sampling, _SAMPLING.size) if is_texture else b""
        texture = Texture(call.text.pointer_name(), texels, _sampling(how, texels.format) if how else None)
        if texels.storage != "array":
            texture = texture._replace(missing_bytes=max(texture.backed_bytes - self._room_at(call, pointer), 0))
        if texture.missing_bytes and self._device.is_gpu:
            self._refuse(texture_too_large(texture, call.text.span))
        call.store(result, "Q", 0)
        try:
            handle = self._backend.create_texture(call, texture, pointer)
        except MemoryError as error:
            raise CallFailedError(Status.MEMORY_ALLOCATION, str(error), "destroy those that are done with") from None
        self._live[handle] = _Created(texture.kind, described, how)
        call.store(result, "Q", handle)

    @handles("cudaDestroyTextureObject", "cudaDestroySurfaceObject")
    def destroy(self, call: C, handle: int) -> None:
        """NVIDIA's runtime too accepts a handle that it does not know."""
        if self._live.pop(handle, None):
            self._backend.destroy_texture(call, handle)

    @handles("cudaGetTextureObjectResourceDesc", "cudaGetSurfaceObjectResourceDesc", "cudaGetTextureObjectTextureDesc")
    def describe(self, call: C, result: int, handle: int) -> None:
        created = self._live.get(handle)
        if created is None or created.kind != _kind(call):
            raise CallFailedError(Status.INVALID_VALUE, f"its handle is not that of a {_kind(call)} object")
        data = created.sampling if call.name.endswith("TextureDesc") else created.resource
        call.store(result, f"{len(data)}s", data)

    def _resource(self, call: C, described: bytes) -> tuple[int, Texels]:
        kind, pointer, *channels, width, height, pitch = _RESOURCE.unpack(described)
        if kind == _ARRAY:
            return pointer, array_at(self._allocations, pointer)[1]
        if kind == _MIPMAPPED:
            raise NotModelledError("makes a texture with mipmaps")
        if kind not in (_LINEAR, _PITCHED):
            raise CallFailedError(Status.INVALID_VALUE, f"{kind} is no resType", "start with cudaResourceDesc r = {};")
        texel = format_of(*channels)
        if kind == _LINEAR:
            texels = Texels(texel, width // texel.nbytes, storage="linear")
        elif pitch % ROW_ALIGNMENT:
            reason = f"its pitch of {pitch:,} bytes is no multiple of {ROW_ALIGNMENT}"
            raise CallFailedError(Status.INVALID_VALUE, reason, "allocate the rows with cudaMallocPitch")
        else:
            width = max(width, 1)
            texels = Texels(texel, width, max(height, 1), storage="pitched", padding=pitch - width * texel.nbytes)
        if problem := size_problem(texels, self._device):
            raise CallFailedError(Status.INVALID_VALUE, problem)
        return pointer, texels

    def _room_at(self, call: C, pointer: int) -> int:
        """The bytes from a texture's first texel to the end of its allocation."""
        allocation = self._allocations.find(pointer)
        if allocation is None:
            if freed := self._allocations.find_freed(pointer):
                self._refuse(memory_rules.used_after_free(call.name, freed, call.text.span))
            raise CallFailedError(Status.INVALID_VALUE, "its devPtr is not device memory", "get it from cudaMalloc")
        offset = pointer - allocation.address
        if offset % PITCH_ALIGNMENT:
            reason = f"its devPtr is {offset:,} bytes into {allocation}, which is no multiple of {PITCH_ALIGNMENT}"
            raise CallFailedError(Status.INVALID_VALUE, reason, "start the texture earlier, and add to the index")
        return max(allocation.nbytes - offset, 0)


def _kind(call: C) -> str:
    return "surface" if "Surface" in call.name else "texture"


def _sampling(described: bytes, texel: Format) -> Sampling:
    fields = _SAMPLING.unpack(described)
    *modes, filters, read_mode, srgb = fields[:6]
    border, normalized, seamless = fields[6:10], fields[10], fields[-1]
    if not (all(0 <= each < len(AddressMode) for each in modes) and filters in (0, 1)):
        reason = "an addressMode or the filterMode has no such value"
        raise CallFailedError(Status.INVALID_VALUE, reason, "start with cudaTextureDesc t = {};")
    is_float, normalizes = texel.kind == ChannelKind.FLOAT, read_mode == 1
    if filters and not is_float and not (normalizes and texel.bits < 32):
        reason = f"it asks for linear filtering of {texel}, and only floats can be filtered"
        help = "set readMode to cudaReadModeNormalizedFloat" if texel.bits < 32 else "store floats instead"
        raise CallFailedError(Status.INVALID_FILTER, reason, f"{help}, or use cudaFilterModePoint")
    if normalizes and (is_float or texel.bits == 32):
        reason = f"it asks for normalised reads of {texel}, which only integers of 8 or 16 bits have"
        raise CallFailedError(Status.INVALID_NORMALIZATION, reason, "set readMode to cudaReadModeElementType")
    if seamless or (srgb and normalizes):
        raise NotModelledError("makes a seamless cube map" if seamless else "makes an sRGB texture")
    return Sampling(tuple(map(AddressMode, modes)), bool(filters), normalizes, bool(normalized), border)

"""Allocating CUDA arrays. One is an allocation with its texels in row-major order, and its address is its handle."""

from collections.abc import Callable
from typing import Generic

from cudamagic.devices.device import Device
from cudamagic.devices.texture_limits import surface_limits, texture_limits
from cudamagic.model.textures import CUBE_FACES, CUBEMAP, GATHER, LAYERED, SURFACE, ChannelKind, Format, Texels
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.calls import C, Call, CallFailedError, Int, NotModelledError, Status, handles

CHANNELS = "5i"  # cudaChannelFormatDesc
_LIMITS = {"a1d": "1DLayered", "a2d": "2DLayered", "cube": "Cubemap", "acube": "CubemapLayered"}
_NO_KIND = 3  # cudaChannelFormatKindNone; the kinds after it are compressed, planar or normalised
_STACK_WORD = 6  # the first that x86-64 passes in no register


def format_of(x: int, y: int, z: int, w: int, kind: int) -> Format:
    """The texel format that the fields of a `cudaChannelFormatDesc` describe."""
    if kind > _NO_KIND:
        raise NotModelledError("uses a compressed, planar or normalised channel format")
    channels = 4 if z or w else 2 if y else 1
    sizes = (16, 32) if kind == ChannelKind.FLOAT else (8, 16, 32)
    if 0 <= kind < _NO_KIND and x in sizes and {*(x, y, z, w)[:channels]} == {x}:
        return Format(ChannelKind(kind), x, channels)
    reason = f"no texel has channels of {x}, {y}, {z} and {w} bits of that kind"
    help = "use 1, 2 or 4 equal channels: integers of 8, 16 or 32 bits, or floats of 16 or 32; pad a float3 to a float4"
    raise CallFailedError(Status.INVALID_CHANNELS, reason, help)


def array_at(allocations: Allocations, handle: int) -> tuple[Allocation, Texels]:
    array = allocations.find(handle) if handle else None
    if array and array.texels and array.address == handle:
        return array, array.texels
    if freed := not array and allocations.find_freed(handle):
        raise CallFailedError(Status.INVALID_HANDLE, f"{freed} has been freed", "free it only after its last use")
    reason = f"{array or 'its handle'} is not a CUDA array"
    raise CallFailedError(Status.INVALID_HANDLE, reason, "make one with cudaMallocArray or cudaMalloc3DArray")


class ArrayCalls(Generic[C]):
    """`allocate` is given the call, where to put the handle, and the array's layout."""

    def __init__(self, device: Device, allocations: Allocations, allocate: Callable[[C, int, Texels], None]) -> None:
        self._device, self._allocations, self._allocate = device, allocations, allocate

    @handles("cudaMallocArray")
    def allocate_2d(self, call: C, result: int, channels: int, width: int, height: int, flags: Int) -> None:
        self._make(call, result, Texels(format_of(*call.load(channels, CHANNELS)), width, height, 0, flags))

    @handles("cudaMalloc3DArray")
    def allocate_3d(self, call: C, result: int, channels: int, third: Int, flags: Int) -> None:
        if call.has_structs_on_stack:
            (width, height, depth), flags = (call.word(_STACK_WORD + axis) for axis in range(3)), third
        else:
            width, height, depth = call.load(call.word(2), "3Q")
        self._make(call, result, Texels(format_of(*call.load(channels, CHANNELS)), width, height, depth, flags))

    @handles("cudaGetChannelDesc")
    def channels(self, call: Call, result: int, handle: int) -> None:
        kind, bits, channels = array_at(self._allocations, handle)[1].format
        call.store(result, CHANNELS, *(bits * (each < channels) for each in range(4)), kind)

    @handles("cudaArrayGetInfo")
    def describe(self, call: Call, channels: int, extent: int, flags: int, handle: int) -> None:
        _, texels = array_at(self._allocations, handle)
        if channels:
            self.channels(call, channels, handle)
        if extent:
            call.store(extent, "3Q", texels.width, texels.height, texels.depth)
        if flags:
            call.store(flags, "I", texels.flags)

    def _make(self, call: C, result: int, texels: Texels) -> None:
        if problem := _shape_problem(texels) or size_problem(texels, self._device):
            raise CallFailedError(Status.INVALID_VALUE, problem, "an array's sizes count texels, not bytes")
        self._allocate(call, result, texels)


def _shape_problem(texels: Texels) -> str:
    _, width, height, depth, flags, *_ = texels
    is_cube = width == height and (depth % CUBE_FACES == 0 if flags & LAYERED else depth == CUBE_FACES)
    problems = {
        f"{flags:#x} is not a set of array flags": flags >> 8,
        "its width is 0": not width,
        "it has a depth but no height": depth and not height and not flags & LAYERED,
        "it is layered but has no layers": flags & LAYERED and not depth,
        "a cube map has square faces, and 6 of them in each layer": flags & CUBEMAP and not is_cube,
        "only a 2-D array can be gathered from": flags & GATHER and texels.geometry != "2d",
    }
    return next((problem for problem, holds in problems.items() if holds), "")


def size_problem(texels: Texels, device: Device) -> str:
    """Empty if the device can hold a texture of that shape."""
    sizes = [each for each in (texels.width, texels.height, texels.depth) if each]
    if texels.flags & CUBEMAP:
        sizes = [texels.width, texels.depth // CUBE_FACES]
    name = _LIMITS.get(texels.geometry, texels.geometry.upper())
    name += "Gather" if texels.flags & GATHER else "Linear" * (texels.storage != "array")
    limits = (surface_limits if texels.flags & SURFACE and name != "2DGather" else texture_limits)(device.capability)
    allowed = [limits[each] for each in (name, f"{name}Alt") if each in limits]
    if any(all(size <= most for size, most in zip(sizes, each, strict=False)) for each in allowed):
        return ""
    asked, most = (" x ".join(f"{size:,}" for size in each[: len(sizes)]) for each in (sizes, [*allowed, (0,)][0]))
    return f"it has {asked} texels, and {device.name} allows {most}"

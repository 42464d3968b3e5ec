"""What carries out the work that host code asks for. The checks above it are the same for all."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

from cudamagic.devices.device import Device
from cudamagic.model.build import Kernel, Parameter
from cudamagic.model.ctype import Pointer
from cudamagic.model.job import Array
from cudamagic.model.launch import Launch
from cudamagic.model.textures import Texture
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.calls import Call, CallFailedError, Status
from cudamagic.runtime.modules import DeviceVariable

PITCH_ALIGNMENT = 512
ROW_ALIGNMENT = 32  # of the pitch of memory under a texture
_USUAL_MEMORY = 16 << 30
Cause_contra = TypeVar("Cause_contra", contravariant=True)


class Extent(NamedTuple):
    width: int  # in bytes
    height: int = 1
    depth: int = 1


class Box(NamedTuple):
    """One end of a copy: where it starts, and the bytes from a row to the next and from a slice to the next."""

    address: int
    pitch: int = 0
    slice_pitch: int = 0

    def reach(self, extent: Extent) -> int:
        return (extent.depth - 1) * self.slice_pitch + (extent.height - 1) * self.pitch + extent.width

    def rows(self, extent: Extent) -> Iterator[int]:
        for z in range(extent.depth):
            yield from (self.address + z * self.slice_pitch + y * self.pitch for y in range(extent.height))


def pieces(destination: Box, source: Box, extent: Extent) -> Iterable[tuple[int, int, int]]:
    """The address at each end, and the bytes, of each stretch of a copy that has no gaps."""
    width, height, depth = extent
    nbytes = width * height * depth
    if nbytes in (0, width) or destination.reach(extent) == source.reach(extent) == nbytes:
        return [(destination.address, source.address, nbytes)] if nbytes else []
    return ((to, start, width) for to, start in zip(destination.rows(extent), source.rows(extent), strict=True))


def memory_of(device: Device) -> int:
    """A bare compute capability has no size of its own."""
    return device.memory or _USUAL_MEMORY


def require_device(number: int) -> None:
    if number != 0:
        raise CallFailedError(Status.INVALID_DEVICE, f"there is no device {number}, only device 0")


def parameter_bytes(call: Call, kernel: Kernel, arguments: int) -> bytes:
    """A launch call is given a pointer to each argument, in an array at `arguments`."""
    data = bytearray(kernel.parameter_bytes)
    pointers = call.load(arguments, f"{len(kernel.parameters)}Q") if kernel.parameters else ()
    for parameter, pointer in zip(kernel.parameters, pointers, strict=True):
        data[parameter.offset : parameter.offset + parameter.type.size] = call.read(pointer, parameter.type.size)
    return bytes(data)


def pointer_arguments(launch: Launch) -> Iterator[tuple[int, Parameter, int]]:
    """The position, the parameter and the value of each argument that is a pointer."""
    for position, parameter in enumerate(launch.configuration.kernel.parameters):
        if isinstance(parameter.type, Pointer):
            yield position, parameter, struct.unpack_from("Q", launch.parameters, parameter.offset)[0]


def pointed_into(launch: Launch, allocations: Allocations) -> Iterator[tuple[Allocation, Array]]:
    """What its pointer arguments point into, each with the array that the kernel sees there."""
    for _, parameter, pointer in pointer_arguments(launch):
        if allocation := allocations.find(pointer):
            yield allocation, allocation.as_array(parameter.type)


class Backend(Protocol[Cause_contra]):
    """Does each thing in the order asked, though perhaps later. A kernel's fault raises, then or later.

    A `Session` drives it with calls that have passed the checks, and a `Playback` with the steps that were recorded
    of those. The `cause` is that call or step.
    """

    def allocate(self, cause: Cause_contra, allocation: Allocation) -> None:
        """Give `allocation` its address, unless it has one or has no bytes.

        For lack of room it raises `MemoryError`, with advice as its text or with none.
        """

    def release(self, cause: Cause_contra, allocation: Allocation | None) -> None: ...

    def locate(self, variable: DeviceVariable) -> int: ...

    def copy(self, cause: Cause_contra, destination: Box, source: Box, extent: Extent) -> None:
        """Either end may be on the host."""

    def fill(self, cause: Cause_contra, destination: Box, byte: int, extent: Extent) -> None: ...

    def launch(self, cause: Any, launch: Launch) -> None:
        """The pointers among its parameters are this backend's own."""

    def mark(self) -> Any:
        """Stands for the moment at which the work so far will have ended."""

    def seconds_between(self, start: Any, end: Any) -> float: ...

    def free_memory(self) -> int: ...

    def synchronize(self) -> None: ...


class Textures(Protocol[Cause_contra]):
    """What a `Backend` does besides, unless it leaves textures to NVIDIA's runtime."""

    def create_texture(self, cause: Cause_contra, texture: Texture, pointer: int) -> int:
        """The handle of a new texture or surface object, whose first texel is at `pointer`."""

    def destroy_texture(self, cause: Cause_contra, handle: int) -> None: ...

    def refresh_textures(self) -> None:
        """Comes before a launch, for a backend whose textures are over copies of their memory."""

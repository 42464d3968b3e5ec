"""What carries out a call of the runtime. The checks above it are the same for all."""

import struct
from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeVar

from cudamagic.devices.device import Device
from cudamagic.model.build import Kernel, Parameter
from cudamagic.model.ctype import Pointer
from cudamagic.model.job import Array
from cudamagic.model.launch import Launch
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.calls import Call, CallFailedError, Status
from cudamagic.runtime.modules import DeviceVariable

PITCH_ALIGNMENT = 512
_USUAL_MEMORY = 16 << 30
C_contra = TypeVar("C_contra", bound=Call, contravariant=True)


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


class Backend(Protocol[C_contra]):
    """Each method carries out a call that has passed the checks, or raises `CallFailedError`."""

    def prepare(self, call: C_contra) -> None:
        """Comes before whatever else is done for any call, and may fail it."""

    def allocate(
        self, call: C_contra, result: int, allocation: Allocation, rows: tuple[int, int] | None = None
    ) -> None:
        """Give `allocation` its address, and store that at `result`.

        For pitched memory its size starts as one row's, and `rows` is where to store the pitch, and the row count.
        """

    def release(self, call: C_contra, allocation: Allocation | None) -> None: ...

    def discover(self, pointer: int) -> Allocation | None:
        """Memory at `pointer` that kernels can reach, though no call that we saw gave it out."""

    def locate(self, variable: DeviceVariable) -> int: ...

    def copy(self, call: C_contra, destination: Box, source: Box, extent: Extent) -> None: ...

    def fill(self, call: C_contra, destination: Box, byte: int, extent: Extent) -> None: ...

    def other(self, call: C_contra) -> int | None:
        """Any call that needs no check of ours."""

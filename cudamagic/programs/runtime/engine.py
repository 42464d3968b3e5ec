"""What differs between the engines. The checks above it are the same for both."""

import struct
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from cudamagic.diagnostics import Span
from cudamagic.model.build import Parameter
from cudamagic.model.ctype import Pointer
from cudamagic.model.job import Array
from cudamagic.model.launch import Launch
from cudamagic.programs.runtime.allocations import Allocation, Allocations
from cudamagic.programs.runtime.calls import Call
from cudamagic.programs.runtime.modules import DeviceFunction, DeviceVariable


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


def pointer_arguments(launch: Launch) -> Iterator[tuple[int, Parameter, int]]:
    """Each after its position and its parameter."""
    for position, parameter in enumerate(launch.configuration.kernel.parameters):
        if isinstance(parameter.type, Pointer):
            yield position, parameter, struct.unpack_from("Q", launch.parameters, parameter.offset)[0]


def pointed_into(launch: Launch, allocations: Allocations) -> Iterator[tuple[Allocation, Array]]:
    """What its pointer arguments point into, each with the array that the kernel sees there."""
    for _, parameter, pointer in pointer_arguments(launch):
        if allocation := allocations.find(pointer):
            yield allocation, allocation.as_array(parameter.type)


class Engine(Protocol):
    """Each method carries out a call that has passed the checks, or raises `CallFailedError`."""

    def prepare(self, call: Call) -> None:
        """Comes before whatever else is done for any call, and may fail it."""

    def allocate(self, call: Call, result: int, allocation: Allocation, rows: tuple[int, int] | None = None) -> None:
        """Give `allocation` its address, and store that at `result`.

        For pitched memory its size starts as one row's, and `rows` is where to store the pitch, and the row count.
        """

    def register(self, call: Call, allocation: Allocation) -> None: ...

    def release(self, call: Call, allocation: Allocation | None) -> None: ...

    def reset(self, call: Call) -> None: ...

    def discover(self, pointer: int) -> Allocation | None:
        """Memory at `pointer` that kernels can reach, though no call that we saw gave it out."""

    def locate(self, variable: DeviceVariable) -> int: ...

    def copy(self, call: Call, destination: Box, source: Box, extent: Extent) -> None: ...

    def fill(self, call: Call, destination: Box, byte: int, extent: Extent) -> None: ...

    def launch(self, call: Call, function: DeviceFunction, launch: Launch, stream: int, number: int) -> None:
        """Also tells the notebook of it, by its configuration's `number`."""

    def find_kernel(self, call: Call, result: int, function: int) -> None:
        """Store at `result` the handle that launches of the host's `function` will use."""

    def last_error(self, call: Call) -> int:
        """An error that no call has returned yet."""

    def other(self, call: Call) -> int | None:
        """Any call that needs no check of ours."""

    def forgive(self, address: int, span: Span | None) -> bool:
        """Whether host code that faulted at `address` may try again. Called from another thread, with no lock."""

    def finish(self) -> None:
        """The program is exiting."""

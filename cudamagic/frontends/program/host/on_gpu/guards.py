"""A guard zone after each `cudaMalloc`, since a GPU seldom notices a write past an array's end."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from cudamagic.backends.cpu.faults.naming import Target
from cudamagic.backends.gpu.driver import DriverError, check, cuda, current
from cudamagic.backends.gpu.guarded_memory import Slot
from cudamagic.backends.gpu.guards import NEARLY_ZERO, Guards
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.launch import Launch
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.gpu_backend import poison_on_device
from cudamagic.runtime.memory_rules import history
from cudamagic.runtime.process.gpu_faults import FIND_THE_LINE, stray_write
from cudamagic.runtime.process.watch import suspects

SLACK_BYTES = 4096


class _Painter(NamedTuple):
    context: Any
    stream: Any  # of its own, so that it neither waits for the program's kernels nor puts them in order
    guards: Guards


class GuardedAllocations:
    """Those of the first card that the program uses. A failure of the driver is left for its next call to meet."""

    def __init__(self) -> None:
        self.allocations: dict[Allocation, Slot] = {}
        self._painter: _Painter | None = None
        self._is_painting = False

    def add(self, allocation: Allocation, *, poisons: bool) -> None:
        """It gets a zone if it has room for one. With `poisons`, its own bytes are marked as unset."""
        with suppress(DriverError):
            context = check(cuda.cuCtxGetCurrent())
            if self._painter is None:
                stream = check(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
                self._painter = _Painter(context, stream, Guards(int(stream), lead=0, noise=NEARLY_ZERO))
            if int(context) != int(self._painter.context):
                return
            self._is_painting = True
            if poisons:
                poison_on_device(allocation.address, allocation.nbytes, self._painter.stream)
            if allocation.has_slack:
                slot = Slot(allocation.address, allocation.nbytes, SLACK_BYTES)
                self._painter.guards.paint([slot])
                self.allocations[allocation] = slot

    def finish_painting(self) -> None:
        """Before the memory is used or freed. One wait serves for all the allocations in a row."""
        if self._painter and self._is_painting:
            self._is_painting = False
            cuda.cuStreamSynchronize(self._painter.stream)

    def damage(self, allocations: Sequence[Allocation]) -> tuple[Allocation, int] | None:
        """The first that was overrun, and the offset of the first byte written past it. Kernels must have finished."""
        allocations = [each for each in allocations if each in self.allocations]  # another thread may free some
        if self._painter:
            with suppress(DriverError), current(self._painter.context):
                found = self._painter.guards.damage([self.allocations[each] for each in allocations])
                return found and (allocations[found[0]], found[1])
        return None

    def close(self) -> None:
        """A reset is about to destroy the allocations, the stream and the noise."""
        self.allocations.clear()
        self._painter = None


def wrote_past_end(allocation: Allocation, offset: int, given_it: Sequence[Launch]) -> list[Diagnostic]:
    pointer = allocation.address.to_bytes(8, "little")
    types = (
        parameter.type
        for launch in given_it
        for parameter in launch.configuration.kernel.parameters
        if launch.parameters.startswith(pointer, parameter.offset)
    )
    found = stray_write(
        Target.of_array(allocation.as_array(next(types, None))), offset, *suspects(given_it, "a kernel")
    )
    help = f"guard the access, as in if (i < n), and check the size given to cudaMalloc\n{FIND_THE_LINE}"
    return [replace(each, help=help, related=history(allocation)) for each in found]

"""A guard zone after each `cudaMalloc`, since a GPU seldom notices a write past an array's end."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cudamagic.gpu.driver import DriverError, check, cuda, current
from cudamagic.gpu.guards import NEARLY_ZERO, Guards
from cudamagic.gpu.slots import Slot
from cudamagic.programs.runtime.allocations import Allocation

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

    def add(self, allocation: Allocation) -> None:
        with suppress(DriverError):
            context = check(cuda.cuCtxGetCurrent())
            if self._painter is None:
                stream = check(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
                self._painter = _Painter(context, stream, Guards(int(stream), lead=0, noise=NEARLY_ZERO))
            if int(context) == int(self._painter.context):
                slot = Slot(allocation.address, allocation.nbytes, SLACK_BYTES)
                self._painter.guards.paint([slot])
                self.allocations[allocation] = slot
                self._is_painting = True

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

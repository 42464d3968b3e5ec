"""A card as a `Backend`, through the driver: one loaded build, and work queued on its stream."""

import weakref
from typing import Any

from cudamagic.backends.gpu.driver import check, cuda, elapsed_time
from cudamagic.backends.gpu.engine import GpuEngine
from cudamagic.backends.gpu.textures import GpuTextures
from cudamagic.model.job import ALIGNMENT
from cudamagic.model.launch import Launch
from cudamagic.model.poison import POISON, poisoned_ranges
from cudamagic.model.textures import Texture
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.backend import Box, Extent, pieces
from cudamagic.runtime.modules import DeviceVariable


class GpuEvent:
    """Recorded in `stream` when it is made."""

    def __init__(self, stream: Any) -> None:
        self.handle = check(cuda.cuEventCreate(0))
        check(cuda.cuEventRecord(self.handle, stream))

    def seconds_until(self, end: "GpuEvent") -> float:
        return float(check(elapsed_time(self.handle, end.handle))) / 1000


def free_memory() -> int:
    """Bytes, on the card of the current context."""
    return int(check(cuda.cuMemGetInfo())[0])


def poison_on_device(address: int, nbytes: int, stream: Any) -> None:
    for words in poisoned_ranges(nbytes):
        check(cuda.cuMemsetD32Async(address + words.start, POISON, len(words), stream))


class GpuBackend:
    """Failures raise `DriverError`. A kernel's own failure surfaces in a later call."""

    def __init__(self, engine: GpuEngine) -> None:
        self.engine, self._stream = engine, cuda.CUstream(engine.stream)
        self._textures = GpuTextures(self._stream)
        self._has_textures = False  # ever; a loop of small copies is spared the search until then

    def allocate(self, cause: Any, allocation: Allocation) -> None:
        """Unused bytes follow it, so that a pointer to its end is to no other array."""
        status, pointer = cuda.cuMemAlloc(allocation.nbytes + ALIGNMENT)
        if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError
        allocation.address = int(check((status, pointer)))
        self.fill(cause, Box(allocation.address), 0, Extent(allocation.nbytes))
        poison_on_device(allocation.address, allocation.nbytes, self._stream)

    def release(self, cause: Any, allocation: Allocation | None) -> None:
        if allocation:
            self._textures.forget(allocation.address, allocation.end)
            cuda.cuMemFree(allocation.address)

    def locate(self, variable: DeviceVariable) -> int:
        return self.engine.symbol(variable.symbol)

    def copy(self, cause: Any, destination: Box, source: Box, extent: Extent) -> None:
        if self._has_textures:
            with self._textures.around_copy(destination.address, source.address):
                self._copy(destination, source, extent)
        else:
            self._copy(destination, source, extent)

    def _copy(self, destination: Box, source: Box, extent: Extent) -> None:
        for to, start, nbytes in pieces(destination, source, extent):
            check(cuda.cuMemcpyAsync(to, start, nbytes, self._stream))

    def fill(self, cause: Any, destination: Box, byte: int, extent: Extent) -> None:
        for to, _, nbytes in pieces(destination, destination, extent):
            check(cuda.cuMemsetD8Async(to, byte, nbytes, self._stream))

    def launch(self, cause: Any, launch: Launch) -> None:
        self.engine.launch(launch[0], launch[1])

    def create_texture(self, cause: Any, texture: Texture, pointer: int) -> int:
        self._has_textures = True
        return self._textures.create(texture, pointer)

    def destroy_texture(self, cause: Any, handle: int) -> None:
        self._textures.destroy(handle)

    def refresh_textures(self) -> None:
        self._textures.refresh()

    def mark(self) -> GpuEvent:
        event = GpuEvent(self._stream)
        weakref.finalize(event, cuda.cuEventDestroy, event.handle).atexit = False
        return event

    seconds_between, free_memory = staticmethod(GpuEvent.seconds_until), staticmethod(free_memory)

    def synchronize(self) -> None:
        self.engine.synchronize()

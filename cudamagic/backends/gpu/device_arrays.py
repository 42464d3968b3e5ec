"""The notebook's own device arrays: waiting for them, copying them, and showing them to another process."""

import functools
import struct
import threading
from collections.abc import Callable
from importlib import resources

from cudamagic.arguments.dlpack import LEGACY_STREAM
from cudamagic.backends.gpu.device_query import survey
from cudamagic.backends.gpu.driver import Home, check, cuda, current, home_of
from cudamagic.backends.gpu.engine import GpuEngine
from cudamagic.backends.gpu.ipc import Shared, share
from cudamagic.backends.gpu.stream_order import wait_for
from cudamagic.compiler.builder import build
from cudamagic.model.build import Kernel
from cudamagic.model.job import DeviceRegion
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.model.options import Options
from cudamagic.model.source import Source

MAX_AXES = 65  # as in strided.cu
_BUFFER_ID = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
_copier_lock = threading.Lock()


class DeviceArray:
    """A region in the process that owns it. Its calls leave the thread's current context as they found it."""

    def __init__(self, region: DeviceRegion) -> None:
        self.region = region
        status, allocation = cuda.cuPointerGetAttribute(_BUFFER_ID, region.pointer)
        locate = _located if allocation and not status else _located.__wrapped__
        (self.ordinal, self.context), self._shared = locate(allocation, region.pointer, region.nbytes)
        self._copy = 0

    def wait(self, meanwhile: Callable[[], None]) -> None:
        wait_for(self.context, self.region.streams, meanwhile)

    def share(self) -> Shared | None:
        """The array itself, for another process to open; None if it is strided or its memory cannot be shared."""
        return None if self.region.strides else self._shared()

    def share_copy(self) -> Shared | None:
        """A packed copy, which `store_copy` writes back; None if this machine does not let processes share."""
        with current(self.context):
            self._pack()
            return share(self._copy, self.region.nbytes)

    def store_copy(self) -> None:
        with current(self.context):
            self._move(to_packed=False)

    def download(self, address: int) -> None:
        """Copy the region's bytes to the host."""
        with current(self.context):
            if self.region.strides:
                self._pack()
            check(cuda.cuMemcpyDtoH(address, self._copy or self.region.pointer, self.region.nbytes))

    def upload(self, address: int) -> None:
        """The reverse of `download`, which must have come first."""
        with current(self.context):
            check(cuda.cuMemcpy(self._copy or self.region.pointer, address, self.region.nbytes))
            if self._copy:
                self._move(to_packed=False)
            check(cuda.cuStreamSynchronize(LEGACY_STREAM))

    def close(self) -> None:
        if self._copy:
            with current(self.context):
                cuda.cuMemFree(self._copy)
            self._copy = 0

    def _pack(self) -> None:
        self._copy = self._copy or int(check(cuda.cuMemAlloc(self.region.nbytes)))
        self._move(to_packed=True)

    def _move(self, *, to_packed: bool) -> None:
        region = self.region
        if region.strides:
            engine, kernel = _copier(check(cuda.cuCtxGetId(self.context)), self.ordinal)
            unused = [0] * (MAX_AXES - len(region.shape) - 1)
            layout = (*region.shape, region.itemsize, *unused, *region.strides, 1, *unused)
            words = (self._copy, region.pointer, to_packed, len(region.shape) + 1, region.nbytes, *layout)
            blocks = Dim3(min(region.nbytes // 256 + 1, 4096))
            with _copier_lock:
                engine.launch(Configuration(kernel, blocks, Dim3(256)), struct.pack(f"{len(words)}q", *words))
        else:
            ends = (self._copy, region.pointer) if to_packed else (region.pointer, self._copy)
            check(cuda.cuMemcpyAsync(*ends, region.nbytes, LEGACY_STREAM))
        check(cuda.cuStreamSynchronize(LEGACY_STREAM))


@functools.lru_cache(maxsize=256)
def _located(allocation: int, pointer: int, nbytes: int) -> tuple[Home, Callable[[], Shared | None]]:
    """Where some memory is, and a function that shares it. The driver never gives an `allocation`'s id to another."""
    home = home_of(pointer)

    @functools.cache
    def shared() -> Shared | None:
        with current(home.context):
            return share(pointer, nbytes)

    return home, shared


@functools.cache
def _copier(context_id: int, ordinal: int) -> tuple[GpuEngine, Kernel]:
    """The kernel of strided.cu, loaded in the current context. Its id, unlike its handle, changes on a reset."""
    text = resources.files(__package__).joinpath("strided.cu").read_text()
    built = build(Source(text), survey()[ordinal], Options())
    return GpuEngine(built.cubin, LEGACY_STREAM), built.kernels[0]

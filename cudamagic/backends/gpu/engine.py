"""One loaded build, and the launches that use it."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from cudamagic.backends.gpu.driver import check, check_status, cuda, library_function
from cudamagic.devices.architectures import STATIC_SHARED_LIMIT
from cudamagic.model.build import Kernel
from cudamagic.model.launch import Configuration

MAX_PREPARED = 1024


class Entry:
    """A kernel's handle, and the buffers from which the driver reads its parameters.

    A checked kernel has one more, of `trailer_bytes`, than its source shows.
    """

    def __init__(self, module: Any, kernel: Kernel, trailer_bytes: int = 0) -> None:
        self.function = check(cuda.cuModuleGetFunction(module, kernel.symbol.encode()))
        self.parameters = ctypes.create_string_buffer(kernel.parameter_bytes)
        starts = [ctypes.addressof(self.parameters) + parameter.offset for parameter in kernel.parameters]
        self.trailer = ctypes.create_string_buffer(trailer_bytes)
        starts.append(ctypes.addressof(self.trailer))
        self._table = (ctypes.c_void_p * len(starts))(*starts)
        self.table = ctypes.addressof(self._table)
        self._shared_allowed = STATIC_SHARED_LIMIT - kernel.static_shared

    def allow_shared(self, nbytes: int) -> None:
        if nbytes > self._shared_allowed:
            attribute = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            check(cuda.cuFuncSetAttribute(self.function, attribute, nbytes))
            self._shared_allowed = nbytes


class Prepared(NamedTuple):
    entry: Entry
    config: Any  # a CUlaunchConfig
    arguments: tuple[int, int, int, None]  # of cuLaunchKernelEx


class GpuEngine:
    """Loads `image` (a cubin) in the current context, with its variables fresh, and queues work on `stream`.

    Failures raise `DriverError`; a kernel's own failure surfaces in a later call. One thread may use it at a time.
    An `image` that is still being assembled is a function, which is called only when the module is first needed.
    """

    def __init__(self, image: bytes | Callable[[], bytes], stream: int = 0) -> None:
        self._image, self._launch = image, library_function("cuLaunchKernelEx", 4)
        if isinstance(image, bytes):
            self._module = self._load(image)
        self._entries: dict[str, Entry] = {}
        self._prepared: dict[Configuration, Prepared] = {}
        self._stream = cuda.CUstream(stream)
        self._being_written: list[bytes] = []

    @functools.cached_property
    def _module(self) -> Any:
        assert callable(self._image)
        return self._load(self._image())

    @property
    def stream(self) -> int:
        return int(self._stream)

    @stream.setter
    def stream(self, stream: int) -> None:
        self._stream = cuda.CUstream(stream)
        self._prepared.clear()

    def symbol(self, name: str) -> int:
        return int(check(cuda.cuModuleGetGlobal(self._module, name.encode()))[0])

    def read(self, pointer: int, nbytes: int) -> bytes:
        data = ctypes.create_string_buffer(nbytes)
        check(cuda.cuMemcpyDtoHAsync(ctypes.addressof(data), pointer, nbytes, self._stream))
        self.synchronize()
        return data.raw

    def write(self, pointer: int, data: bytes) -> None:
        self._being_written.append(data)  # the driver may stage pageable memory at once, but does not promise to
        check(cuda.cuMemcpyHtoDAsync(pointer, data, len(data), self._stream))

    def launch(self, configuration: Configuration, parameters: bytes) -> None:
        entry, _, arguments = self._prepared.get(configuration) or self.prepare(configuration)
        entry.parameters.raw = parameters
        if status := self._launch(*arguments):
            check_status(status)

    def prepare(self, configuration: Configuration) -> Prepared:
        """Do ahead of time all that the first launch of `configuration` would, so that a timing leaves it out."""
        if configuration not in self._prepared:
            entry = self.entry(configuration.kernel)
            entry.allow_shared(configuration.shared)
            if len(self._prepared) >= MAX_PREPARED:
                self._prepared.clear()
            config = _launch_config(configuration, self._stream)
            arguments = config.getPtr(), int(entry.function), entry.table, None
            self._prepared[configuration] = Prepared(entry, config, arguments)
        return self._prepared[configuration]

    def entry(self, kernel: Kernel) -> Entry:
        if kernel.symbol not in self._entries:
            self._entries[kernel.symbol] = self._new_entry(kernel)
        return self._entries[kernel.symbol]

    def synchronize(self) -> None:
        """Wait for the queued work. This is also when the driver prints what kernels printed."""
        check(cuda.cuStreamSynchronize(self._stream))
        self._being_written.clear()

    def close(self) -> None:
        if "_module" in vars(self):
            cuda.cuModuleUnload(self._module)

    def _load(self, image: bytes) -> Any:
        return check(cuda.cuModuleLoadData(image))

    def _new_entry(self, kernel: Kernel) -> Entry:
        return Entry(self._module, kernel)


def _launch_config(configuration: Configuration, stream: Any) -> Any:
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = map(int, configuration.grid)
    config.blockDimX, config.blockDimY, config.blockDimZ = map(int, configuration.block)
    config.sharedMemBytes = configuration.shared
    config.hStream = stream
    attributes = []
    if configuration.cluster:
        cluster = cuda.CUlaunchAttribute()
        cluster.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = cluster.value.clusterDim
        size.x, size.y, size.z = map(int, configuration.cluster)
        attributes.append(cluster)
    if configuration.cooperative:
        cooperative = cuda.CUlaunchAttribute()
        cooperative.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        cooperative.value.cooperative = 1
        attributes.append(cooperative)
    if attributes:
        config.attrs, config.numAttrs = attributes, len(attributes)
    return config

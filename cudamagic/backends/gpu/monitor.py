"""What checked kernels share with the host: the address map going in, and records of failed tests coming out."""

import ctypes
import struct
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from cudamagic.backends.gpu.address_map import Bounds, Extent, address_map
from cudamagic.backends.gpu.bounds_tests import Site
from cudamagic.backends.gpu.driver import check, cuda, current, pinned_bytes
from cudamagic.model.launch import Dim3
from cudamagic.rounding import round_up

MONITOR_VARIABLE = "cudamagic_monitor"

# These layouts are those of templates/bounds_fault.ptx. The state starts with the addresses of the map and the records.
_RECORDS = 4096
_RECORD = np.dtype(
    [("thread", "u8"), ("address", "i8"), ("bounds", "i8", 2), ("grid", "u4", 3), ("block", "u4", 3), ("site", "u4")],
    align=True,
)
_TALLY_AT, _TALLY = 128, struct.Struct("qqQQ")  # the launch that failed, its lowest thread, its threads, the records
_STATE_BYTES = 256
_MAP_POOL_BYTES = 1 << 20


class Violation(NamedTuple):
    """The failed test of a launch's lowest thread."""

    site: Site
    writes: bool
    grid: Dim3
    block: Dim3
    block_index: int  # linear, as is `thread_index`
    thread_index: int
    address: int
    bounds: Bounds  # they start at 0 if the site's root is a shared, local or constant variable
    threads: int | None  # that failed a test; None if the kernel did not end well, which ruins the context


class Monitor:
    """For the current context. It has a stream of its own, so it neither waits for kernels nor puts them in order."""

    def __init__(self) -> None:
        self.context = check(cuda.cuCtxGetCurrent())
        self._stream = check(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
        # In host memory, so that they can be read while the kernel runs and after it has ruined the context.
        self._records = pinned_bytes(_RECORDS * _RECORD.itemsize).view(_RECORD)
        self.alarm = self._records[:1].view(np.uint32).data[14:15]
        """Its one number is not 0 once a test has failed."""
        self._state = int(check(cuda.cuMemAlloc(_STATE_BYTES)))
        self._pool = range(0)  # where maps go; a running kernel may still be reading an earlier one
        self._free = 0
        self._map = b""
        self._write(self._state + 8, struct.pack("Q", self._records.ctypes.data))
        self.clear()

    def serve(self, variable: int) -> None:
        """`variable` is the address of a checked module's `MONITOR_VARIABLE`."""
        self._write(variable, struct.pack("Q", self._state))

    def clear(self) -> None:
        self._records[:] = 0
        self._write(self._state + _TALLY_AT, _TALLY.pack(-1, -1, 0, 0))

    def publish(self, extents: Iterable[Extent], *, may_wait: bool = True) -> None:
        """Give kernels a new address map."""
        table = address_map(extents)
        if table == self._map:
            return
        if self._free + len(table) > self._pool.stop:
            if may_wait and self._pool:
                check(cuda.cuCtxSynchronize())
                check(cuda.cuMemFree(self._pool.start))
            size = round_up(8 * len(table), _MAP_POOL_BYTES)
            self._free = int(check(cuda.cuMemAlloc(size)))
            self._pool = range(self._free, self._free + size)
        self._write(self._free, table)
        self._write(self._state, struct.pack("Q", self._free))
        self._free += len(table)
        self._map = table

    def violation(self, sites: Mapping[int, Site], *, ended: bool) -> Violation:
        """Once the `alarm` is set. `ended` says whether the kernel has, and has left the context fit for use."""
        records = self._records[self._records["site"] > 0]
        thread, address, bounds, grid, block, number = records[records["thread"].argmin()].tolist()
        threads = None
        if ended:
            threads = _TALLY.unpack(self.read(self._state + _TALLY_AT, _TALLY.size))[2]
        shape, index = (Dim3(*grid.tolist()), Dim3(*block.tolist())), divmod(int(thread), 1024)
        writes = any(_is_same_place(sites[number], later) for key, later in sites.items() if key >= number)
        return Violation(sites[number], writes, *shape, *index, address, Bounds(*bounds.tolist()), threads)

    def read(self, pointer: int, nbytes: int) -> bytes:
        data = ctypes.create_string_buffer(nbytes)
        self.download(ctypes.addressof(data), pointer, nbytes)
        return data.raw

    def download(self, destination: int, source: int, nbytes: int) -> None:
        """Copy to the host, from any thread."""
        with current(self.context):
            check(cuda.cuMemcpyAsync(destination, source, nbytes, self._stream))
            check(cuda.cuStreamSynchronize(self._stream))

    def _write(self, pointer: int, data: bytes) -> None:
        check(cuda.cuMemcpyHtoDAsync(pointer, data, len(data), self._stream))
        check(cuda.cuStreamSynchronize(self._stream))


def _is_same_place(failed: Site, later: Site) -> bool:
    """Whether `later` writes what `failed` reaches, on the same line: the load of `x[i] += 1` counts as its write."""
    first, second = failed.access, later.access
    lines = {each.instruction.location and each.instruction.location[:2] for each in (first, second)}
    return second.writes and failed.function == later.function and first.place == second.place and len(lines) == 1

"""The notebook's side of a job's memory: putting regions where a worker finds them, and taking the results back."""

import itertools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.job import ALIGNMENT, Array, DeviceRegion, HostRegion, Region
from cudamagic.model.stop import Stop
from cudamagic.rounding import round_up
from cudamagic.runtime.process import copying
from cudamagic.runtime.process.arena import HEADER_BYTES, RESTING_BYTES, Arena
from cudamagic.runtime.process.failures import allocation_failed, driver_error
from cudamagic.runtime.process.messages import Placement
from cudamagic.runtime.process.process import Process
from cudamagic.system import available_memory

if TYPE_CHECKING:
    from cudamagic.backends.gpu.device_arrays import DeviceArray


class Staging:
    """A device array is used in place if it can be, else through a copy on its card, else through the host.

    With `snapshot`, kernels never get the notebook's own memory. Without `share`, everything goes through the host.
    Of each writable region that does, the bytes that the kernels started from are kept, so that only what the kernels
    changed is written back.
    """

    def __init__(
        self, regions: Sequence[Region], device: Device, process: Process, stop: Stop, *, snapshot: bool, share: bool
    ) -> None:
        self.placements: list[Placement] = []
        self._regions, self._device, self._stop, self._snapshot = regions, device, stop, snapshot
        self._share = share
        self._process, self._arena = process, process.arena
        self._device_arrays: dict[int, DeviceArray] = {}
        self._copied: set[int] = set()
        self._waited: set[object] = set()  # each context, with the streams that were waited for
        self._originals: dict[int, np.ndarray[Any, Any]] = {}
        self._end = HEADER_BYTES

    def __enter__(self) -> Self:
        try:
            self.placements = [self._place(index, region) for index, region in enumerate(self._regions)]
            if self._end > self._arena.bytes.size:
                self._process.resize_arena(self._end, self._stop)
            staged = {index: each for index, each in enumerate(self.placements) if each.handle is None}
            if sizes := {index: each.nbytes for index, each in staged.items() if each.writable}:
                self._originals = dict(zip(sizes, _private_buffers(self._arena, list(sizes.values())), strict=True))
            for index in staged:
                self._load(index)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if any(placement.handle for placement in self.placements):
            self._process.wait_if_ending()
        for array in self._device_arrays.values():
            array.close()

    def write_back(self, arrays: Sequence[Array]) -> tuple[int, ...]:
        """Store what the kernels changed, and return the indices of the host arrays that they changed."""
        changed: list[int] = []
        members: dict[int, dict[int, Array]] = {}
        for index, array in enumerate(arrays):
            if array.region is not None:
                members.setdefault(array.region, {})[index] = array
        # Device arrays go first: only they can fail, and NumPy arrays must then be as they were.
        for index, device_array in self._device_arrays.items():
            with device_errors(device_array.region):
                self._store_device(index, device_array)
        for index, region in enumerate(self._regions):
            if isinstance(region, HostRegion) and region.writable:
                changed += _store_host(region.data, self._originals[index], self._packed(index), members.get(index, {}))
        return tuple(sorted(changed))

    def _place(self, index: int, region: Region) -> Placement:
        skew = 0
        if isinstance(region, DeviceRegion):
            skew = 0 if region.strides else region.pointer % ALIGNMENT
            with device_errors(region):
                if placement := self._place_on_device(index, region, skew):
                    return placement
        elif region.streams:
            from cudamagic.backends.gpu.driver import home_of
            from cudamagic.backends.gpu.stream_order import wait_for

            with device_errors(region):
                wait_for(home_of(region.data.ctypes.data).context, region.streams, self._stop.check)
        offset = round_up(self._end, ALIGNMENT) + skew
        self._end = offset + region.nbytes
        return Placement(offset, region.nbytes, region.writable, skew=skew)

    def _place_on_device(self, index: int, region: DeviceRegion, skew: int) -> Placement | None:
        from cudamagic.backends.gpu import ipc
        from cudamagic.backends.gpu.device_arrays import DeviceArray

        array = self._device_arrays[index] = DeviceArray(region)
        if (queues := (int(array.context), region.streams)) not in self._waited:
            self._waited.add(queues)
            array.wait(self._stop.check)
        if array.ordinal != self._device.ordinal or not (self._share and ipc.IS_RELIABLE):
            return None
        if shared := array.share():
            return Placement(shared.offset, region.nbytes, region.writable, shared.handle, not self._snapshot, skew)
        if shared := array.share_copy():
            self._copied.add(index)
            return Placement(shared.offset, region.nbytes, region.writable, shared.handle, False, skew)
        return None

    def _load(self, index: int) -> None:
        region, packed = self._regions[index], self._packed(index)
        original = [self._originals[index]] if index in self._originals else []
        if isinstance(region, HostRegion):
            copying.load(region.data, packed, *original, meanwhile=self._stop.check)
            return
        with device_errors(region):
            self._device_arrays[index].download(packed.ctypes.data)
        if original:
            copying.load(packed, *original, meanwhile=self._stop.check)

    def _store_device(self, index: int, array: "DeviceArray") -> None:
        if not array.region.writable:
            return
        if index in self._copied:
            array.store_copy()
        elif index in self._originals and copying.differs(self._originals[index], self._packed(index)):
            current = np.empty(array.region.nbytes // array.region.itemsize, f"V{array.region.itemsize}")
            array.download(current.ctypes.data)
            copying.store_changes(current, self._originals[index], self._packed(index))
            array.upload(current.ctypes.data)

    def _packed(self, index: int) -> np.ndarray[Any, Any]:
        placement = self.placements[index]
        return self._arena.bytes[placement.offset :][: placement.nbytes]


def _store_host(
    data: np.ndarray[Any, Any], before: np.ndarray[Any, Any], after: np.ndarray[Any, Any], arrays: dict[int, Array]
) -> list[int]:
    if len(arrays) <= 1:
        return list(arrays) if copying.store_changes(data, before, after) else []
    changed = []
    for index, array in arrays.items():  # arrays share a region only if it has no gaps, and together they cover it
        part = slice(array.offset, array.offset + array.nbytes)
        if copying.store_changes(data[part].view(array.dtype), before[part], after[part]):
            changed.append(index)
    return changed


_private: dict[int, np.ndarray[Any, Any]] = {}
"""Memory that only the notebook uses, by the identity of the arena's mapping that it lasts as long as."""


def _private_buffers(arena: Arena, sizes: Sequence[int]) -> list[np.ndarray[Any, Any]]:
    """New pages cost more than filling them, so the next cell gets the same, until the arena shrinks or closes."""
    starts = list(itertools.accumulate((round_up(size, ALIGNMENT) for size in sizes), initial=0))
    key, total = id(arena.bytes), starts[-1]
    if key not in _private:
        weakref.finalize(arena.bytes, _private.pop, key)
        _private[key] = np.empty(0, np.uint8)
    if (growth := total - _private[key].size) > 0:
        if growth > RESTING_BYTES and growth > (available := available_memory()):
            raise CudaMagicError(allocation_failed("host", growth, available))
        try:
            _private[key] = np.empty(total, np.uint8)
        except MemoryError as error:
            raise CudaMagicError(allocation_failed("host", growth)) from error
    return [_private[key][start:][:size] for start, size in zip(starts, sizes, strict=False)]


class device_errors:
    """Turns the driver's failures with `region` into diagnostics."""

    def __init__(self, region: Region) -> None:
        self._region = region

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            return
        from cudamagic.backends.gpu.driver import DriverError

        region = self._region
        if not isinstance(error, DriverError | RuntimeError):  # the second is how cuda.bindings says "no driver"
            return
        if isinstance(error, DriverError) and error.name == "OUT_OF_MEMORY":
            raise CudaMagicError(allocation_failed("GPU", region.nbytes)) from error
        shape = region.shape if isinstance(region, DeviceRegion) else region.data.shape
        raise CudaMagicError(driver_error(f"reaching a device array of shape {shape}", str(error))) from error

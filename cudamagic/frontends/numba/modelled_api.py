"""The functions of `numba.cuda` that need a GPU, for a modelled device. Each call has finished when it returns."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings.driver import CUdevice_attribute

from cudamagic.devices.device import Device
from cudamagic.frontends.numba import internals
from cudamagic.frontends.numba.modelled_arrays import DeviceArray, Elements, elements_of
from cudamagic.model.poison import poison
from cudamagic.runtime.queries import attributes_of
from cudamagic.system import available_memory


def unfilled(fresh: Elements) -> Elements:
    """With the pattern by which a kernel's read of an element that nothing has written is found."""
    poison(fresh.ctypes.data, fresh.nbytes)
    return fresh


class Stream:
    def synchronize(self) -> None:
        pass

    @contextlib.contextmanager
    def auto_synchronize(self) -> Iterator["Stream"]:
        yield self

    def add_callback(self, callback: Callable[..., object], arg: object = None) -> None:
        callback(self, 0, arg)

    async def async_done(self) -> "Stream":
        return self

    def __repr__(self) -> str:
        return "<CUDA stream on the CPU engine>"


class Card(contextlib.nullcontext[None]):
    """Numba's `Device`, whose attributes in capitals are the driver's. `with cuda.gpus[0]:` selects it."""

    id = 0
    uuid = "GPU-00000000-0000-0000-0000-000000000000"
    supports_float16 = True

    def __init__(self, device: Device) -> None:
        from numba import cuda

        super().__init__()
        self._device = device
        self.compute_capability = device.capability
        self.name = str(device).encode() if getattr(cuda, "implementation", "") != "NVIDIA" else _Name(device)

    def __getattr__(self, name: str) -> int:
        attribute = getattr(CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}", None)
        if attribute is None:
            raise AttributeError(name)
        return attributes_of(self._device).get(int(attribute), 0)

    def reset(self) -> None:
        pass

    def __repr__(self) -> str:
        return f"<CUDA device 0 '{self._device}'>"


class _Name(str):
    """A card's name is text in numba-cuda, but code that was written for the built-in target decodes it."""

    def decode(self, *_: object, **__: object) -> str:
        return str(self)


class Cards(list[Card]):
    @property
    def current(self) -> Card:
        return self[0]

    @property
    def lst(self) -> "Cards":
        return self


class MemoryInfo(NamedTuple):
    free: int
    total: int


class Context:
    def __init__(self, device: Device) -> None:
        self.device = Card(device)
        self.deallocations: list[object] = []  # code clears it to free memory at once
        self.memory_manager = self
        self._memory = device.memory

    def get_memory_info(self) -> MemoryInfo:
        free = available_memory()
        return MemoryInfo(min(free, self._memory or free), self._memory or free)

    def synchronize(self) -> None:
        pass

    reset = synchronize


class ModelledApi:
    """Each public method has the name and the parameters of a function in `numba.cuda`."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def to_device(self, obj: Any, stream: object = 0, copy: bool = True, to: Any = None) -> Any:
        if to is not None:
            if copy:
                to.copy_to_device(obj)
            return to
        if isinstance(obj, DeviceArray):
            return obj
        elements = np.asarray(elements_of(obj))
        internals.require_contiguous(elements)
        if elements.dtype.hasobject:
            raise TypeError("an array of Python objects cannot be copied to a device")
        return DeviceArray(elements.copy("A") if copy else np.zeros_like(elements))

    def device_array(
        self, shape: Any, dtype: Any = np.float64, strides: Any = None, order: Any = "C", stream: object = 0
    ) -> DeviceArray:
        return DeviceArray(unfilled(self.pinned_array(shape, dtype, strides, order)))

    def device_array_like(self, ary: Any, stream: object = 0) -> DeviceArray:
        return DeviceArray(unfilled(self.pinned_array_like(ary)))

    def pinned_array(
        self, shape: Any, dtype: Any = np.float64, strides: Any = None, order: Any = "C", *_: object, **__: object
    ) -> Elements:
        if strides is not None and len(strides) > 1 and strides[0] < strides[-1]:
            order = "F"
        return np.zeros(shape, dtype, order)

    def pinned_array_like(self, ary: Any, *_: object, **__: object) -> Elements:
        return self.pinned_array(ary.shape, ary.dtype, ary.strides)

    mapped_array = managed_array = pinned_array
    mapped_array_like = pinned_array_like

    def mapped(self, *arylist: Elements, stream: object = 0) -> contextlib.AbstractContextManager[object]:
        arrays = [DeviceArray(each) for each in arylist]
        return contextlib.nullcontext(arrays[0] if len(arrays) == 1 else arrays)

    def pinned(self, *arylist: Elements) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    defer_cleanup = profiling = pinned

    def stream(self) -> Stream:
        return Stream()

    default_stream = legacy_default_stream = per_thread_default_stream = stream

    def synchronize(self) -> None:
        pass

    close = cuda_error = profile_start = profile_stop = synchronize

    def is_available(self) -> bool:
        return True

    def list_devices(self) -> Cards:
        return Cards([Card(self._device)])

    def select_device(self, device_id: int = 0) -> Card:
        return self.list_devices()[device_id]

    get_current_device = select_device

    def current_context(self, devnum: int | None = None) -> Context:
        return Context(self._device)

    def detect(self) -> bool:
        print("Found 1 CUDA device\nid 0  {}, compute capability {}.{}".format(self._device, *self._device.capability))
        return True


NAMES = tuple(name for name in vars(ModelledApi) if not name.startswith("_"))

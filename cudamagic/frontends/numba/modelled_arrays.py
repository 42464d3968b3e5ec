"""Numba's device arrays, for the CPU engine. Their memory is the notebook's, so no fault and no Stop can lose it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cudamagic.frontends.numba import internals

Elements = np.ndarray[Any, Any]
_OF_THE_ELEMENTS = ("shape", "strides", "dtype", "ndim", "size", "nbytes")


class DeviceArray:
    """Has the methods of Numba's `DeviceNDArray` and no more, so that code which works here works on a GPU too.

    Every call has finished when it returns, so each `stream` is ignored.
    """

    __cuda_ndarray__ = True
    stream = 0

    def __init__(self, elements: Elements) -> None:
        self.elements = elements

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_ELEMENTS:
            return getattr(self.elements, name)
        advice = "; call copy_to_host() for a NumPy array" * hasattr(np.ndarray, name)
        raise AttributeError(f"a device array has no attribute {name!r}{advice}")

    def __repr__(self) -> str:
        return f"<device array of {self.dtype}, shape {self.shape}; copy_to_host() gives its values>"

    @property
    def flags(self) -> dict[str, bool]:
        return {"C_CONTIGUOUS": self.is_c_contiguous(), "F_CONTIGUOUS": self.is_f_contiguous()}

    @property
    def alloc_size(self) -> int:
        return self.elements.nbytes

    def is_c_contiguous(self) -> bool:
        return self.elements.flags.c_contiguous

    def is_f_contiguous(self) -> bool:
        return self.elements.flags.f_contiguous

    def copy_to_host(self, ary: Elements | None = None, stream: object = 0) -> Elements:
        if ary is None:
            return self.elements.copy("K")
        internals.require_alike(self.elements, ary)
        ary[...] = self.elements.reshape(ary.shape)
        return ary

    def copy_to_device(self, ary: Any, stream: object = 0) -> None:
        if ary.size:
            internals.require_contiguous(self.elements)
            if isinstance(ary, DeviceArray):
                internals.require_contiguous(ary.elements)
            given = np.asarray(elements_of(ary), order="C" if self.is_c_contiguous() else "F")
            internals.require_alike(self.elements, given)
            self.elements[...] = given.reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Elements:
        return np.array(self.elements, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """For kernels in CUDA C++."""
        return self.elements.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.elements.__dlpack_device__()

    def __len__(self) -> int:
        return len(self.elements)

    def getitem(self, item: Any, stream: object = 0) -> Any:
        found = self.elements[_basic(item)]
        return DeviceArray(found) if isinstance(found, np.ndarray) else found

    def setitem(self, key: Any, value: Any, stream: object = 0) -> None:
        self.elements[_basic(key)] = elements_of(value)

    __getitem__, __setitem__ = getitem, setitem

    def reshape(self, *shape: Any, order: Any = "C") -> "DeviceArray":
        return self._same_memory(self.elements.reshape(*shape, order=order))

    def ravel(self, order: Any = "C", stream: object = 0) -> "DeviceArray":
        return self._same_memory(self.elements.ravel(order))

    def squeeze(self, axis: Any = None, stream: object = 0) -> "DeviceArray":
        return DeviceArray(self.elements.squeeze(axis))

    def view(self, dtype: Any) -> "DeviceArray":
        return DeviceArray(self.elements.view(dtype))

    def transpose(self, axes: Any = None) -> "DeviceArray":
        """A copy, as in Numba."""
        return DeviceArray(self.elements.transpose(axes).copy())

    T = property(transpose)

    def split(self, section: int, stream: object = 0) -> Iterator["DeviceArray"]:
        return (self[start : start + section] for start in range(0, len(self), section))

    def bind(self, stream: object = 0) -> "DeviceArray":
        return DeviceArray(self.elements)

    def _same_memory(self, elements: Elements) -> "DeviceArray":
        if elements.size and not np.may_share_memory(elements, self.elements):
            raise NotImplementedError("operation requires copying")  # Numba's ufuncs catch this
        return DeviceArray(elements)


def elements_of(value: Any) -> Any:
    """A NumPy array for a device array of ours or of Numba's, which is then a copy; any other value as it is."""
    if isinstance(value, DeviceArray):
        return value.elements
    return value.copy_to_host() if hasattr(value, "copy_to_host") else value


def _basic(index: Any) -> Any:
    if any(isinstance(each, list | np.ndarray | DeviceArray) for each in (index if type(index) is tuple else [index])):
        raise TypeError("a device array takes integers and slices as indices; call copy_to_host() for a NumPy array")
    return index

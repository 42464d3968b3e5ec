"""Finds the memory of an array, whichever library made it."""

import functools
import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cudamagic.arguments import dlpack
from cudamagic.system import mappings_between

# Their arrays are values, though DLPack may not flag them as read-only.
_IMMUTABLE_LIBRARIES = ("jax", "jaxlib", "tensorflow")


@dataclass(frozen=True, eq=False)
class View:
    """An array's memory. For device memory `data` only describes it, and its elements must never be touched."""

    data: np.ndarray[Any, Any]
    on_device: bool = False
    streams: tuple[int, ...] = ()  # on which its library may have work pending

    @functools.cached_property
    def pointer(self) -> int:
        return self.data.ctypes.data

    def __repr__(self) -> str:
        return f"View({self.data.dtype}, {self.data.shape}, on_device={self.on_device})"


class _Interface:
    """What NumPy needs to put an array over an address; the array keeps it, and so `owner`, alive."""

    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def array_at(
    pointer: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    writable: bool,
    owner: object,
) -> np.ndarray[Any, Any]:
    if not math.prod(shape):  # the pointer may be null
        return np.empty(shape, dtype)
    interface = {"data": (pointer, not writable), "typestr": f"|V{dtype.itemsize}", "shape": shape, "strides": strides}
    return np.asarray(_Interface(interface, owner)).view(dtype)


def is_array(value: object) -> bool:
    if isinstance(value, np.generic | type):
        return False
    if hasattr(type(value), "__dlpack__"):
        return True
    return "__cuda_array_interface__" in dir(value) or _has_buffer(value)


def _has_buffer(value: Any) -> bool:
    try:
        memoryview(value)
    except TypeError:
        return False
    except ValueError:  # it has been closed, which `view_of` says
        pass
    return True


def is_tensor(value: object) -> bool:
    """Whether it is PyTorch's."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def view_of(value: Any) -> View:
    """The memory of something that `is_array`. Raises whatever its library raises if it will not give it."""
    if is_masked(value):
        raise BufferError("some of its elements are masked, and a kernel would not see the mask")
    view = _from_tensor(value) if is_tensor(value) else _as_exported(value)
    if view.data.size and not view.pointer:
        raise BufferError("it has no memory of its own")
    if view.on_device or not view.data.flags.writeable or not view.data.size or _allocated_its_memory(value):
        return view
    # A tensor claims to be writable even over a file that is mapped read-only.
    if all("w" in permissions for permissions in mappings_between(*np.lib.array_utils.byte_bounds(view.data))):
        return view
    data = view.data.view()
    data.flags.writeable = False
    return replace(view, data=data)


def is_masked(value: Any) -> bool:
    """Whether a mask hides any element, as in NumPy's and Astropy's masked arrays and PyTorch's MaskedTensor."""
    if is_tensor(value):
        return hasattr(value, "get_mask")
    if not (isinstance(value, np.ndarray) and hasattr(type(value), "mask")) or callable(mask := value.mask):  # type: ignore[attr-defined]
        return False
    return mask is not None and bool(np.ascontiguousarray(mask).view(np.uint8).any())


def _allocated_its_memory(value: Any) -> bool:
    """Then its pages can be written, and the system need not be asked, which takes a millisecond."""
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    if is_tensor(value):
        return bool(value.untyped_storage().resizable())
    return isinstance(value, np.ndarray) and value.flags.owndata


def _as_exported(value: Any) -> View:
    interface = None if is_immutable(type(value)) else getattr(value, "__cuda_array_interface__", None)
    if isinstance(value, np.ndarray):  # Numba's managed and mapped arrays are both, and its kernels write to them
        return View(np.asarray(value), streams=_with_legacy(interface.get("stream")) if interface else ())
    if interface is not None:
        return _from_cuda_interface(value, interface)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    return View(np.asarray(memoryview(value)))


def is_immutable(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _IMMUTABLE_LIBRARIES


def _from_tensor(tensor: Any) -> View:
    """Its `__cuda_array_interface__` names no stream, and neither protocol takes a tensor that autograd tracks."""
    if tensor.is_neg():
        raise BufferError("its negation is still pending; call resolve_neg()")
    if tensor.is_conj():
        raise BufferError("its conjugation is still pending; call resolve_conj()")
    if tensor.is_quantized:
        raise BufferError("it is quantized, and a kernel would not see its scale; call dequantize() or int_repr()")
    if not tensor.is_cuda:
        return _from_dlpack(tensor.detach())
    cuda = sys.modules["torch"].cuda
    with cuda.device(tensor.device):  # PyTorch exports only from its current card
        # To order the legacy stream after the current one would end a graph's capture.
        view = _from_dlpack(tensor.detach(), dlpack.UNORDERED)
        return replace(view, streams=_with_legacy(cuda.current_stream().cuda_stream))


def _from_dlpack(value: Any, stream: int = dlpack.LEGACY_STREAM) -> View:
    found = dlpack.export(value, stream)
    writable = found.writable and not is_immutable(type(value))
    data = array_at(found.pointer, found.dtype, found.shape, found.strides, writable, found.capsule)
    return View(data, found.on_device, (dlpack.LEGACY_STREAM,) if found.on_device else ())


def _from_cuda_interface(value: Any, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise BufferError("it has a mask, which a kernel would not see")
    dtype = getattr(value, "dtype", None)  # a type string loses bfloat16 and the fields of a struct
    if not isinstance(dtype, np.dtype):
        fields = interface.get("descr") or []
        dtype = np.lib.format.descr_to_dtype(fields if any(name for name, *_ in fields) else interface["typestr"])
    pointer, read_only = interface["data"]
    # Numba's interface calls a broadcast array contiguous, though most of that memory is not there.
    strides = value.strides if hasattr(value, "__cuda_ndarray__") else interface.get("strides")
    data = array_at(pointer or 0, dtype, tuple(interface["shape"]), strides and tuple(strides), not read_only, value)
    return View(data, True, _with_legacy(interface.get("stream")))


def _with_legacy(stream: int | None) -> tuple[int, ...]:
    """Numba names no stream for work on the default one, which another process does not wait for by itself."""
    return tuple({dlpack.LEGACY_STREAM, stream or dlpack.LEGACY_STREAM})

"""Reads a DLPack capsule. NumPy's own reader takes neither device memory nor bfloat16."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from cudamagic.model.dtypes import dtype_named

# DLDeviceType in dlpack.h: plain and pinned host memory; device and managed memory.
_HOST = (1, 3)
_CUDA = (2, 13)
_READ_ONLY = 1 | 2  # the second flag marks a copy, where writes would be lost
LEGACY_STREAM = 1
UNORDERED = -1
"""In place of a stream: the consumer waits for the producer's work by itself."""

# By DLDataTypeCode and bits. Types of under 8 bits are packed, which no NumPy type is.
_SIZED = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_DTYPES = {
    **{(code, bits): f"{kind}{bits}" for code, kind in _SIZED.items() for bits in (8, 16, 32, 64, 128)},
    (6, 8): "bool",
    **{(code, 8): f"float8_{format}" for code, format in enumerate(_FLOAT8, start=7)},
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since the attributes of `ctypes.pythonapi` are shared with every other library.
_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    pointer: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes
    writable: bool
    on_device: bool
    capsule: object  # never consumed, so it keeps the memory until it is collected


def export(value: Any, stream: int = LEGACY_STREAM) -> Exported:
    """Asks `value` for its memory. Work that is pending on device memory is ordered before `stream`."""
    place = value.__dlpack_device__()[0]
    if place not in _HOST + _CUDA:
        raise BufferError("it is neither in host memory nor on a CUDA device")
    try:
        capsule = _capsule(value, stream if place in _CUDA else None)
    except Exception:  # noqa: BLE001 - a producer need take no stream but None, which stands for the legacy one
        capsule = _capsule(value, None)
    name = _name(capsule)
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(_contents(capsule, name))
        if managed.version[0] != 1:  # the fields after the version may lie elsewhere
            raise BufferError(f"it uses DLPack {managed.version[0]}, and only version 1 is known")
        tensor, writable = managed.tensor, not managed.flags & _READ_ONLY
    else:
        tensor, writable = _Tensor.from_address(_contents(capsule, name)), True
    return Exported(tensor.data + tensor.byte_offset, *_layout(tensor), writable, place in _CUDA, capsule)


def _capsule(value: Any, stream: int | None) -> object:
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # the protocol's way for a producer to say that it predates version 1
        return value.__dlpack__(stream=stream)


def _layout(tensor: _Tensor) -> tuple[np.dtype[Any], tuple[int, ...], tuple[int, ...] | None]:
    """The lanes of a vector type become a last axis."""
    try:
        dtype = dtype_named(_DTYPES[tensor.code, tensor.bits])
    except (KeyError, TypeError):
        element = f"DLPack code {tensor.code}, {tensor.bits} bits"
        raise BufferError(f"NumPy has no name for its element type ({element})") from None
    lanes = (tensor.lanes,) if tensor.lanes > 1 else ()
    shape = (*tensor.shape[: tensor.ndim], *lanes)
    if not tensor.strides:
        return dtype, shape, None
    strides = [step * tensor.lanes * dtype.itemsize for step in tensor.strides[: tensor.ndim]]
    return dtype, shape, (*strides, *[dtype.itemsize] * len(lanes))

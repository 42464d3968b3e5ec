"""The CUDA driver, with its status codes turned into exceptions."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cuda

from cudamagic.model.job import TensorMap

__all__ = [
    "DriverError",
    "check",
    "check_status",
    "cuda",
    "current",
    "elapsed_time",
    "home_of",
    "library_function",
    "pinned_bytes",
    "primary_context",
    "tiled_tensor_map",
]

_TENSOR_MAP_BYTES = 128  # and its alignment


class DriverError(Exception):
    """A call of the driver failed. `name` is its status without the prefix: "ILLEGAL_ADDRESS"."""

    def __init__(self, status: Any) -> None:
        self.name: str = status.name.removeprefix("CUDA_ERROR_")
        description = cuda.cuGetErrorString(status)[1] or b"unknown error"
        super().__init__(f"{description.decode()} ({status.name})")


def check(result: tuple[Any, ...]) -> Any:
    """What a driver call returned besides its status: nothing, one value, or a tuple of several."""
    if result[0]:
        raise DriverError(result[0])
    return result[1] if len(result) == 2 else result[1:]


def check_status(status: int) -> None:
    """For a function of the driver's library that is called without cuda-bindings."""
    if status:
        raise DriverError(cuda.CUresult(status))


@functools.cache
def library_function(name: str, arguments: int) -> Callable[..., int]:
    """A function of the driver that takes so many addresses or sizes. Through cuda-bindings, a call takes longer."""
    function = _library()[name]
    function.argtypes = (ctypes.c_void_p,) * arguments
    return function


def elapsed_time(start: Any, end: Any) -> tuple[Any, float]:
    """The status of `cuEventElapsedTime`, and the milliseconds between two events.

    The driver's library is called, since cuda-bindings 13 knows only the `_v2` that drivers before CUDA 12.8 lack.
    """
    milliseconds = ctypes.c_float()
    events = ctypes.c_void_p(int(start)), ctypes.c_void_p(int(end))
    return cuda.CUresult(_library().cuEventElapsedTime(ctypes.byref(milliseconds), *events)), milliseconds.value


def tiled_tensor_map(tensor: TensorMap, pointer: int) -> bytes:
    """What `cuTensorMapEncodeTiled` makes for a tensor at `pointer`, which is its first word. Empty if it refuses.

    The driver's library is called, since cuda-bindings does not align the map.
    """
    room = ctypes.create_string_buffer(2 * _TENSOR_MAP_BYTES)
    start = ctypes.addressof(room) + -ctypes.addressof(room) % _TENSOR_MAP_BYTES
    rank = len(tensor.sizes)
    long_row, row = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
    arrays = long_row(*tensor.sizes), long_row(*tensor.strides), row(*tensor.box), row(*tensor.steps)
    modes = tensor.interleave, tensor.swizzle, tensor.promotion, tensor.fill
    status = _library().cuTensorMapEncodeTiled(
        ctypes.c_void_p(start), tensor.data_type, rank, ctypes.c_void_p(pointer), *arrays, *modes
    )
    if status == cuda.CUresult.CUDA_ERROR_INVALID_VALUE:
        return b""
    check_status(status)
    encoded = ctypes.string_at(start, _TENSOR_MAP_BYTES)
    assert encoded[:8] == pointer.to_bytes(8, "little"), "this driver's tensor maps do not start with their address"
    return encoded


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def pinned_bytes(nbytes: int) -> np.ndarray[Any, Any]:
    """Host memory that every card reaches at the same address. It lasts as long as the current context."""
    address = check(cuda.cuMemHostAlloc(nbytes, cuda.CU_MEMHOSTALLOC_PORTABLE | cuda.CU_MEMHOSTALLOC_DEVICEMAP))
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(int(address))), np.uint8)


class current:
    """Use `context` in this thread, and leave the one that the user's libraries chose as it was."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __enter__(self) -> None:
        check(cuda.cuCtxPushCurrent(self._context))

    def __exit__(self, *_: object) -> None:
        cuda.cuCtxPopCurrent()


@functools.cache
def primary_context(ordinal: int) -> Any:
    check(cuda.cuInit(0))
    return check(cuda.cuDevicePrimaryCtxRetain(ordinal))


class Home(NamedTuple):
    ordinal: int
    context: Any


def home_of(pointer: int) -> Home:
    """The card and the context of memory that one of this process's libraries allocated."""
    check(cuda.cuInit(0))
    attributes = cuda.CUpointer_attribute
    ordinal = int(check(cuda.cuPointerGetAttribute(attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer)))
    status, context = cuda.cuPointerGetAttribute(attributes.CU_POINTER_ATTRIBUTE_CONTEXT, pointer)
    # Memory from a stream-ordered pool or a virtual mapping belongs to no context.
    return Home(ordinal, context if not status and int(context) else primary_context(ordinal))

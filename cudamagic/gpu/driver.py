"""The CUDA driver, with its status codes turned into exceptions."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cuda

__all__ = ["DriverError", "check", "cuda", "current", "elapsed_time", "home_of", "pinned_bytes", "primary_context"]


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


def elapsed_time(start: Any, end: Any) -> tuple[Any, float]:
    """The status of `cuEventElapsedTime`, and the milliseconds between two events.

    The driver's library is called, since cuda-bindings 13 knows only the `_v2` that drivers before CUDA 12.8 lack.
    """
    milliseconds = ctypes.c_float()
    events = ctypes.c_void_p(int(start)), ctypes.c_void_p(int(end))
    return cuda.CUresult(_library().cuEventElapsedTime(ctypes.byref(milliseconds), *events)), milliseconds.value


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def pinned_bytes(nbytes: int) -> np.ndarray[Any, Any]:
    """Host memory that every card reaches at the same address. It lasts as long as the current context."""
    address = check(cuda.cuMemHostAlloc(nbytes, cuda.CU_MEMHOSTALLOC_PORTABLE | cuda.CU_MEMHOSTALLOC_DEVICEMAP))
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(int(address))), np.uint8)


@contextmanager
def current(context: Any) -> Iterator[None]:
    """Use `context` in this thread, and leave the one that the user's libraries chose as it was."""
    check(cuda.cuCtxPushCurrent(context))
    try:
        yield
    finally:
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

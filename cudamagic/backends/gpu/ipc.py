"""Device memory that two processes both reach."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cudamagic.backends.gpu.address_map import Bounds
from cudamagic.backends.gpu.driver import DriverError, check, cuda

HANDLE_BYTES = 64
IS_RELIABLE = "microsoft" not in platform.release().lower()
"""Under WSL 2, opening a handle may be refused, or may succeed and show zeros."""


class RefusedError(Exception):
    """The driver would not open another process's allocation."""


class Shared(NamedTuple):
    """A place in another process's allocation."""

    handle: bytes
    offset: int


def share(pointer: int, nbytes: int) -> Shared | None:
    """None if the memory cannot be shared."""
    try:
        base, size = check(cuda.cuMemGetAddressRange(pointer))
        handle = check(cuda.cuIpcGetMemHandle(base))
    except DriverError:  # pooled, managed, pinned and virtually mapped memory each have their own refusal
        return None
    offset = pointer - int(base)
    return Shared(ctypes.string_at(handle.getPtr(), HANDLE_BYTES), offset) if offset + nbytes <= size else None


@contextmanager
def opened(handle: bytes) -> Iterator[Bounds]:
    """Map another process's allocation. No mapping outlives its job, since the owner may free the memory then."""
    native = cuda.CUipcMemHandle()
    ctypes.memmove(native.getPtr(), handle, len(handle))
    refused, base = cuda.cuIpcOpenMemHandle(native, cuda.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
    if refused:
        raise RefusedError
    try:
        yield Bounds(int(base), int(base) + int(check(cuda.cuMemGetAddressRange(base))[1]) - 1)
    finally:
        cuda.cuIpcCloseMemHandle(base)

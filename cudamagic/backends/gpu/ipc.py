"""Device memory that two processes both reach."""

import ctypes
import platform
from collections.abc import Collection, Mapping
from typing import NamedTuple

from cudamagic.backends.gpu.address_map import Bounds
from cudamagic.backends.gpu.driver import DriverError, check, cuda, current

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


class Mappings:
    """Another process's allocations, mapped into the current context.

    A handle never stands for a later allocation at the same address. But memory that its owner frees does not return
    to the card while it is mapped here, so `close` should come soon.
    """

    def __init__(self) -> None:
        self._context = check(cuda.cuCtxGetCurrent())
        self._mapped: dict[bytes, Bounds] = {}
        self.nbytes = 0

    def open(self, handles: Collection[bytes]) -> Mapping[bytes, Bounds]:
        """Where each is mapped, until the next call. Raises `RefusedError`."""
        try:
            self._map(handles)
        except RefusedError:  # one that has been freed may be in the way
            self.close()
            self._map(handles)
        return self._mapped

    def close(self) -> None:
        if self._mapped:
            with current(self._context):
                while self._mapped:
                    cuda.cuIpcCloseMemHandle(self._mapped.popitem()[1].start)
        self.nbytes = 0

    def _map(self, handles: Collection[bytes]) -> None:
        for handle in handles:
            if handle not in self._mapped:
                native = cuda.CUipcMemHandle()
                ctypes.memmove(native.getPtr(), handle, len(handle))
                refused, base = cuda.cuIpcOpenMemHandle(native, cuda.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
                if refused:
                    raise RefusedError
                nbytes = int(check(cuda.cuMemGetAddressRange(base))[1])
                self._mapped[handle] = Bounds(int(base), int(base) + nbytes - 1)
                self.nbytes += nbytes

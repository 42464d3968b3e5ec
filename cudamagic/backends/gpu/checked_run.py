"""Runs a checked build, and stops at the first launch that fails a test."""

import struct
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from cudamagic.backends.gpu.address_map import Bounds
from cudamagic.backends.gpu.checked_build import CheckedModule, Variant
from cudamagic.backends.gpu.driver import DriverError, check, cuda, library_function
from cudamagic.backends.gpu.engine import Entry, GpuEngine
from cudamagic.backends.gpu.monitor import MONITOR_VARIABLE, Monitor, Violation
from cudamagic.backends.gpu.printf_buffer import prints
from cudamagic.model.build import Kernel

GRACE_SECONDS = 1.0
"""How long a kernel may go on after a failed test. Its other threads may wait for ever for the one that exited."""
_NOT_READY = int(cuda.CUresult.CUDA_ERROR_NOT_READY)


class ViolationError(Exception):
    def __init__(self, violation: Violation) -> None:
        self.violation = violation


class CheckedEngine(GpuEngine):
    """Runs the `variant` of each kernel. Whatever waits for the stream raises `ViolationError` if a test has failed."""

    def __init__(
        self, image: Callable[[], bytes], stream: int, checked: CheckedModule, variant: Variant, monitor: Monitor
    ) -> None:
        super().__init__(image, stream)
        self._checked, self._variant, self._monitor = checked, variant, monitor
        self._prints = prints(checked.ptx)

    def pointers(self, kernel: Kernel) -> tuple[int, ...]:
        """The offsets of the pointers in its parameter bytes, whose bounds it must be told."""
        return self._checked.kernels[kernel.symbol, self._variant].pointers

    def tell(self, kernel: Kernel, bounds: bytes) -> None:
        """For the launches of `kernel` that follow."""
        self.entry(kernel).trailer.raw = bounds

    def read(self, pointer: int, nbytes: int) -> bytes:
        self.synchronize()  # the copy would wait without end for a kernel that a failed test has left stuck
        return super().read(pointer, nbytes)

    def synchronize(self) -> None:
        try:
            status = await_checked(self._monitor, self.stream)
            ended = status is not None
            if ended and (status or self._prints or self._being_written):  # else the query has done all that this would
                super().synchronize()
        except DriverError:
            if not self._monitor.alarm[0]:
                raise
            ended = False
        if self._monitor.alarm[0]:
            violation = self._monitor.violation(self._checked.sites, ended=ended)
            if ended:
                self._monitor.clear()
            raise ViolationError(violation)

    def _load(self, image: bytes) -> Any:
        module = super()._load(image)
        self._monitor.serve(int(check(cuda.cuModuleGetGlobal(module, MONITOR_VARIABLE.encode()))[0]))
        return module

    def _new_entry(self, kernel: Kernel) -> Entry:
        checked = self._checked.kernels[kernel.symbol, self._variant]
        return Entry(self._module, replace(kernel, symbol=checked.symbol), 16 * len(checked.pointers))


def packed(bounds: Sequence[Bounds]) -> bytes:
    """A checked kernel's last parameter."""
    return struct.pack(f"{2 * len(bounds)}Q", *(word for each in bounds for word in each))


def await_checked(monitor: Monitor, stream: int) -> int | None:
    """The driver's status once the stream's work has ended; None if that has outstayed its grace."""
    began = clean_at = time.monotonic()
    query = library_function("cuStreamQuery", 1)
    while (status := query(stream)) == _NOT_READY:
        now = time.monotonic()
        if not monitor.alarm[0]:
            clean_at = now
        elif now - clean_at > GRACE_SECONDS:
            return None
        if now - began > 0.01:
            time.sleep(0.0005)
    return status

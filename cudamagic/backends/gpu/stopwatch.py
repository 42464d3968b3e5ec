"""Times work on a stream with events."""

import ctypes
from importlib import resources
from typing import Any

import numpy as np

from cudamagic.backends.gpu.driver import check, cuda, elapsed_time, pinned_bytes


class Stopwatch:
    """Each `with` block is one lap. Events are kept for reuse, so it belongs to one context."""

    def __init__(self, stream: int) -> None:
        self._stream = cuda.CUstream(stream)
        self._events: list[Any] = []
        self._used = 0

    def __enter__(self) -> None:
        if self._used == len(self._events):
            self._events += [check(cuda.cuEventCreate(0)) for _ in range(2)]
        check(cuda.cuEventRecord(self._events[self._used], self._stream))

    def __exit__(self, *_: object) -> None:
        check(cuda.cuEventRecord(self._events[self._used + 1], self._stream))
        self._used += 2

    def laps(self) -> list[float]:
        """The seconds of each lap since the last call. The stream must have finished them."""
        events, self._used = self._events[: self._used], 0
        pairs = zip(events[::2], events[1::2], strict=True)
        return [check(elapsed_time(start, end)) / 1000 for start, end in pairs]

    def close(self) -> None:
        while self._events:
            cuda.cuEventDestroy(self._events.pop())


class GatedStopwatch(Stopwatch):
    """An idle card would time the host's work on a launch too. So each lap waits until all of it has been queued."""

    def __init__(self, stream: int) -> None:
        super().__init__(stream)
        ptx = resources.files(__package__).joinpath("templates/gate.ptx").read_bytes()
        self._gate = check(cuda.cuModuleGetFunction(check(cuda.cuModuleLoadData(ptx + b"\0")), b"gate"))
        self._opened = pinned_bytes(8).view(np.uint64)
        self._opened[0] = self._ticket = 0
        self._place = self._opened.ctypes.data

    def __enter__(self) -> None:
        self._ticket += 1
        parameters = (self._place, self._ticket), (ctypes.c_void_p, ctypes.c_ulonglong)
        check(cuda.cuLaunchKernel(self._gate, 1, 1, 1, 1, 1, 1, 0, self._stream, parameters, 0))
        super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._opened[0] = self._ticket

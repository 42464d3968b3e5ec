"""A stream capture: the work that it gathers in place of doing it, and the calls that spoil it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from cudamagic.runtime.calls import CallFailedError, Status

Work = Callable[[], None]

_RELAXED = 2  # cudaStreamCaptureModeRelaxed
_MAY_WAIT = {
    "cudaFree",
    "cudaFreeHost",
    "cudaHostAlloc",
    "cudaMalloc",
    "cudaMallocHost",
    "cudaMallocManaged",
    "cudaMallocPitch",
    "cudaStreamQuery",
    "cudaStreamSynchronize",
}


@dataclass(eq=False)
class Capture:
    mode: int
    work: list[Work] = field(default_factory=list)
    spoilt: bool = False
    thread: int = field(default_factory=threading.get_native_id)

    @property
    def is_ours(self) -> bool:
        """Of this thread. Another's call may spoil it too, but whether it comes in time for that is chance."""
        return self.thread == threading.get_native_id()

    def add(self, work: Work) -> int:
        """Returns the bit that stands for it."""
        self.require_sound()
        self.work.append(work)
        return 1 << len(self.work) - 1

    def require_sound(self) -> None:
        if self.spoilt:
            raise CallFailedError(Status.CAPTURE_INVALIDATED)

    def check(self, call: str) -> None:
        forbidden = call in ("cudaDeviceSynchronize", "cudaThreadSynchronize")
        if self.is_ours and (forbidden or (call in _MAY_WAIT and self.mode != _RELAXED)):
            self.spoil()

    def spoil(self, status: Status = Status.CAPTURE_UNSUPPORTED, help: str = "") -> NoReturn:
        self.spoilt = True
        help = help or "call it before cudaStreamBeginCapture, or after cudaStreamEndCapture"
        raise CallFailedError(status, help=help)

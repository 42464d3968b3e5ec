"""The Stop button as a flag, so that it never lands in the middle of a message, a clean-up or a write-back."""

import _signal as signal  # type: ignore[import-not-found]  # without enumerations, which cost 10 us a call
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.interruptions import interrupted


class Stop:
    """Inside `with Stop()`, an interrupt sets `pressed` instead of raising `KeyboardInterrupt`."""

    def __init__(self) -> None:
        self.pressed = False
        self._previous = signal.getsignal(signal.SIGINT)
        self._listens = callable(self._previous) and threading.current_thread() is threading.main_thread()

    def __enter__(self) -> Self:
        if self._listens:
            signal.signal(signal.SIGINT, self._hear)
        return self

    def __exit__(self, *_: object) -> None:
        if self._listens:
            signal.signal(signal.SIGINT, self._previous)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For a wait that cannot look at the flag. An interrupt ends it with `CudaMagicError`."""
        self.check()
        try:
            self.__exit__()
            yield
        except KeyboardInterrupt:
            self.pressed = True
        finally:
            self.__enter__()
        self.check()

    def check(self) -> None:
        if self.pressed:
            raise CudaMagicError(interrupted())

    def _hear(self, number: int, frame: FrameType | None) -> None:
        assert callable(self._previous)
        try:
            self._previous(number, frame)
        except KeyboardInterrupt:
            self.pressed = True

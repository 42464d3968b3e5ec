"""Takes the time that our checks took out of the time between a program's own events."""

from typing import Any

from cudamagic.backends.gpu.driver import cuda, elapsed_time


class Pauses:
    """The stretches during which the device did none of the program's work, each between two events of ours."""

    def __init__(self, asks_for_times: bool) -> None:
        self.may_matter = asks_for_times
        self._pauses: list[tuple[Any, Any]] = []
        self._pauses_before: dict[int, int] = {}  # each of the program's events, when it was last recorded
        self._began: Any = None
        self._stream: Any = None

    @property
    def matter(self) -> bool:
        """Whether the program may be timing what it does now."""
        return self.may_matter and bool(self._pauses_before)

    def recorded(self, event: int) -> None:
        self._pauses_before[event] = len(self._pauses)

    def begin(self) -> None:
        """The device must be idle, now and at the `end`."""
        if self.matter and self._began is None:
            self._began = self._now()

    def end(self) -> None:
        if self._began is not None:
            self._pauses.append((self._began, self._now()))
            self._began = None

    def between(self, start: int, end: int, milliseconds: float) -> float:
        """How much of the `milliseconds` between two of the program's events was ours."""
        ours = 0.0
        for began, ended in self._pauses[self._pauses_before.get(start, 0) : self._pauses_before.get(end, 0)]:
            status, took = elapsed_time(began, ended)
            ours += 0 if status else took
        return min(ours, max(milliseconds, 0))

    def forget(self) -> None:
        """A reset is about to destroy all events and streams."""
        self._pauses, self._pauses_before, self._began, self._stream = [], {}, None, None

    def _now(self) -> Any:
        self._stream = self._stream or cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)[1]
        event = cuda.cuEventCreate(0)[1]
        cuda.cuEventRecord(event, self._stream)
        return event

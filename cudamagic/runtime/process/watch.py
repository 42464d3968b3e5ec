"""What the notebook does while it waits for a worker: pass on its printing, show progress, and mind the clock."""

import codecs
import functools
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from cudamagic.diagnostics import CudaMagicError, Finding, Span, rule
from cudamagic.model.interruptions import Pace, timed_out
from cudamagic.model.job import MAX_PRINTED_CHARACTERS, Listener, streams_of
from cudamagic.model.launch import Launch
from cudamagic.model.stop import Stop

TICK_SECONDS = 0.05


@dataclass
class Watch:
    """One wait. Any thread may take part in it, but only the one that made it speaks to the `listener`."""

    stop: Stop
    listener: Listener | None = None
    timeout: float | None = None
    activity: str = ""
    launches: Sequence[Launch] = ()
    subject: str = "the kernel"  # what a timeout blames if there are no launches
    site: Span | None = None  # and where
    silent: bool = False  # whether to drop what is printed, and keep only the progress
    queued: bool = False  # whether a launch may start before the one before it has ended
    launches_started: int = 0
    launches_answered: int = 0  # those of an open job that have certainly ended
    pace: Pace | None = None
    compiling: bool = False
    writing_back: bool = False
    overflowed: bool = False
    _began: float = 0.0
    _ticked: float = 0.0
    _shown: float = 0.0
    _room: int = MAX_PRINTED_CHARACTERS
    _pending: deque[str] = field(default_factory=deque)
    _thread: int = field(default_factory=threading.get_ident)
    _answered: float = 0.0  # when the worker last asked for more steps of an open job

    @functools.cached_property
    def _decoder(self) -> codecs.IncrementalDecoder:
        return codecs.getincrementaldecoder("utf-8")("replace")

    def begin(self) -> None:
        self._began = self._ticked = self._shown = time.monotonic()

    @property
    def is_conversing(self) -> bool:
        return bool(self._answered)

    def answered(self) -> None:
        self._answered, self.launches_answered = time.monotonic(), self.launches_started

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While the user is asked for something. That time does not count towards the timeout, and Stop ends it."""
        self.flush()
        began = time.monotonic()
        with self.stop.at_once():
            yield
        self._began += time.monotonic() - began

    def hear(self, printed: bytes) -> None:
        if self.silent or self.overflowed or not printed:
            return
        if streams := streams_of(self.listener):
            streams.output(printed)
            return
        text = self._decoder.decode(printed)
        if len(text) > self._room:
            self.overflowed = True
            text = text[: self._room]
            text = text[: text.rfind("\n") + 1] or text
        self._room -= len(text)
        self._pending.append(text)

    def tick(self) -> None:
        """Raise `CudaMagicError` if the wait must end."""
        if self.writing_back:
            return
        try:
            self._tick()
        except CudaMagicError as error:
            if not (self.pace and self.pace.done):
                raise
            raise CudaMagicError([replace(each, help=self.pace.advice) for each in error.diagnostics]) from None

    def _tick(self) -> None:
        self.stop.check()
        now = time.monotonic()
        if self.compiling:
            self._began += now - self._ticked
        self._ticked = now
        if self.timeout is not None and now - self._began > self.timeout:
            end = max(self.launches_started, 1)
            started = self.launches[self.launches_answered if self.queued else end - 1 : end]
            if self.is_conversing and (self.launches_answered == len(self.launches) or now - self._answered < 0.1):
                raise CudaMagicError(timed_out(self.timeout, "the cell's host code"))
            what, span = suspects(started, self.subject)
            raise CudaMagicError(timed_out(self.timeout, what, span or self.site))
        if now - self._shown >= TICK_SECONDS and threading.get_ident() == self._thread:
            self._shown = now
            self.flush()
            if self.listener and self.activity and self.pace:
                activity = f"{self.activity} on the CPU, {self.pace.outlook}; blocks"
                self.listener.progress(activity, self.pace.done, self.pace.total)
            elif self.listener and self.activity:
                self.listener.progress(self.activity, max(self.launches_started - 1, 0), len(self.launches))

    def flush(self) -> None:
        text = "".join(self._pending.popleft() for _ in range(len(self._pending)))
        if text and self.listener:
            self.listener.printed(text)


def suspects(launches: Sequence[Launch], otherwise: str = "the kernel") -> tuple[str, Span | None]:
    """Whom to blame, and where. A GPU queues launches, so any of those that were started can be the one."""
    configurations = dict.fromkeys(launch.configuration for launch in launches)
    names = dict.fromkeys(each.kernel.name for each in configurations)
    spans = {each.site.span for each in configurations}
    return " or ".join(names) or otherwise, spans.pop() if len(spans) == 1 else None


@rule("output-truncated", "warning")
def output_truncated(limit: str) -> Iterator[Finding]:
    """A cell shows at most 1,000,000 printed characters. The kernels still ran to their end.

    Wrong:
        %%cuda_launch --grid 4 --block 512
        __global__ void hello() { printf("%500d\\n", threadIdx.x); }
    Right:
        %%cuda_launch --grid 4 --block 512
        __global__ void hello() { if (threadIdx.x == 0) printf("%500d\\n", blockIdx.x); }
    """
    yield Finding(
        f"the cell printed more than {limit}, and the rest was dropped",
        "print from fewer threads: if (blockIdx.x == 0 && threadIdx.x < 8) printf(...)",
    )

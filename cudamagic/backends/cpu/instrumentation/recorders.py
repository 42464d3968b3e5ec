"""What a replay of a launch is run for."""

from collections.abc import Callable, Sequence

import numpy as np

from cudamagic.backends.cpu.codegen.layout import Recording
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.instrumentation.events import EVENT, Events
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.runtime.records import WRITES

NO_OTHER_BLOCK = 1 << 62
"""As `Launch.trace_every`, it leaves only the first block traced."""
_BUFFER_ROWS = 1 << 15


class Recorder:
    """Gives native code room to record in. There is one such room, so a replay runs on one core."""

    kind: Recording
    tracks_taint = False  # whether values have the labels of `runtime/taint.py`
    optimised = False  # whether the optimised PTX is to run, and not the `-G` build

    def start(self, prepared: Preparation) -> None:
        """Comes just before the first thread runs."""
        self.prepared, self.layout = prepared, prepared.program.layout

    def flush(self) -> None:
        """Comes when the room is full, and after the last thread."""

    def finish(self) -> None:
        """Comes after that, while memory still holds what the replay wrote."""


Replay = Callable[[Recorder, Sequence[int] | None], Execution]
"""`Machine.replay`, for one launch."""


class AccessRecorder(Recorder):
    """Hands `take` the accesses and branches of every `stride`-th block from `first` on, a buffer at a time.

    With `stores`, it also gets the other blocks' stores to global memory.
    """

    kind = "accesses"

    def __init__(
        self, take: Callable[[Events], None], *, first: int = 0, stride: int = 0, stores: bool = False
    ) -> None:
        self._take, self._fields = take, {"trace_first": first, "trace_every": stride, "trace_stores": stores}
        self._buffer = np.empty(_BUFFER_ROWS, EVENT)

    def start(self, prepared: Preparation) -> None:
        super().start(prepared)
        sites = self.layout.sites
        self.counts = np.zeros(len(sites), np.int64)  # how often each site was passed, in all blocks that ran
        self.nbytes = np.array([site.nbytes for site in sites])
        self.writes = np.array([bool(site.how & WRITES) for site in sites])
        prepared.launch.update(trace=self._buffer.ctypes.data, trace_capacity=_BUFFER_ROWS, **self._fields)
        prepared.launch.recording = self.counts.ctypes.data

    def flush(self) -> None:
        launch = self.prepared.launch
        events, launch.trace_length = self._buffer[: launch.trace_length], 0
        self._take(events)

"""Decides how a launch is run again once the sanitizer has met a read that may or may not matter."""

import ctypes
from typing import NamedTuple

from cudamagic.backends.cpu.block_memory import SparsePages
from cudamagic.backends.cpu.runtime import late_writes
from cudamagic.backends.cpu.runtime.records import LateWrite, Launch

_GROWTH = 16
_FIRST_LIMIT = 1 << 11
_MOST_LATE_WRITES = 1 << 23
_MOST_RUNS = 8
"""Reached only if a launch runs differently each time, as one may that the host signals to."""
_SECONDS_TO_JUDGE = 1.0
_SLOWDOWN = 30


class Budget(NamedTuple):
    """A launch runs for `seconds`, and on for up to `patience` in all until `blocks` of its blocks have finished."""

    seconds: float
    blocks: int
    patience: float

    def limit(self, finished: int) -> float:
        return self.seconds if finished >= self.blocks else max(self.seconds, self.patience)

    def reaching(self, blocks: int, seconds: float) -> "Budget":
        """For a run with labels, which is to finish the `blocks` that one without them reached in `seconds`."""
        patience = max(self.patience, _SECONDS_TO_JUDGE + _SLOWDOWN * seconds)
        return Budget(self.seconds, max(self.blocks, blocks), patience)


class LateWrites:
    """The table of `runtime/late_writes.py`, which lasts through the runs of one launch.

    A run ends early when the table is full, and the next has more room. So a race that matters is found soon.
    """

    def __init__(self) -> None:
        self._buckets = SparsePages(8 << late_writes.BUCKET_BITS)
        self._writes = SparsePages((_MOST_LATE_WRITES + 1) * ctypes.sizeof(LateWrite))
        self._count = self._runs = 0

    @property
    def seconds_to_collect(self) -> float:
        """How long a run goes on after its first new write, since a race may have led it into an endless loop."""
        return _SECONDS_TO_JUDGE * float(4 ** (self._runs - 1))

    def lend(self, launch: Launch) -> None:
        self._runs += 1
        limit = min(max(_FIRST_LIMIT, self._count * _GROWTH), _MOST_LATE_WRITES)
        is_last = self._runs == _MOST_RUNS or self._count == _MOST_LATE_WRITES
        launch.update(
            late_buckets=self._buckets.address,
            late_writes=self._writes.address,
            late_count=self._count,
            late_known=self._count,
            late_limit=self._count if is_last else limit,
            may_rerun=not is_last,
        )

    def take_back(self, launch: Launch) -> None:
        self._count = launch.late_count

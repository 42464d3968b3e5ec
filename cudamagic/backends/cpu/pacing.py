"""Estimates how long a running launch still needs."""

import math
from collections import deque

from cudamagic.model.interruptions import Pace

_SECONDS_FOR_A_BLOCK = 3  # if none has finished by then, they all take at least as long


class Pacer:
    """Judges by the latter half of the time so far, as a launch starts on unoptimised code and may end in a stall."""

    def __init__(self, blocks: int, cores: int) -> None:
        self._blocks, self._cores = blocks, cores
        self._history: deque[tuple[float, int]] = deque()

    def pace(self, done: int, seconds: float) -> Pace | None:
        self._history.append((seconds, done))
        while self._history[0][0] < seconds / 2:
            self._history.popleft()
        then, done_then = self._history[0]
        if not done and seconds >= _SECONDS_FOR_A_BLOCK and self._blocks > self._cores:
            return Pace(0, self._blocks, math.ceil(seconds * (self._blocks / self._cores - 1)))
        if seconds < 1 or done <= done_then:
            return None
        return Pace(done, self._blocks, math.ceil((self._blocks - done) * (seconds - then) / (done - done_then)))

"""Estimates how long a running launch still needs."""

import math
from collections import deque

from cudamagic.model.interruptions import Pace


class Pacer:
    """Judges by the latter half of the time so far, as a launch starts on unoptimised code and may end in a stall."""

    def __init__(self, blocks: int) -> None:
        self._blocks = blocks
        self._history: deque[tuple[float, int]] = deque()

    def pace(self, done: int, seconds: float) -> Pace | None:
        self._history.append((seconds, done))
        while self._history[0][0] < seconds / 2:
            self._history.popleft()
        then, done_then = self._history[0]
        if seconds < 1 or done <= done_then:
            return None
        return Pace(done, self._blocks, math.ceil((self._blocks - done) * (seconds - then) / (done - done_then)))

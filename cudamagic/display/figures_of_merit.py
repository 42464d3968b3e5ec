"""What a sweep's tables say of each configuration: time and throughput on a GPU, and else traffic and intensity."""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cudamagic import phrases
from cudamagic.display import wording
from cudamagic.model.measurements import Timing, Trial, by_problem
from cudamagic.model.observations import SHARED_BYTES_A_GLOBAL_BYTE

TRAFFIC_KEY = (
    f"With no GPU, the rank is by global traffic plus 1/{SHARED_BYTES_A_GLOBAL_BYTE} of shared traffic. "
    "Caches, arithmetic and waiting are left out, so close figures do not tell which is faster."
)
_COMPUTING = 2
"""From so many operations for each byte of its arrays on, a problem's throughput is given in operations."""


class Work(NamedTuple):
    """What a problem takes. It is the same for all rivals, so one that does needless work is not rewarded."""

    amount: float
    unit: str  # "FLOP" or "B"

    def rate(self, timing: Timing | None) -> float | None:
        return self.amount / timing.median if timing and self.amount else None

    def spelt_rate(self, timing: Timing | None) -> str:
        rate = self.rate(timing)
        return wording.scaled(rate, f"{self.unit}/s") if rate else ""


class Figure(NamedTuple):
    heading: str
    of: Callable[[Trial], str]


class Merits:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self.is_timed = any(each.timing for each in trials)
        self.is_counted = any(each.totals for each in trials)
        amounts = {repr(rivals[0].problem): _amounts(rivals) for rivals in by_problem(trials)}
        computes = any(flops >= _COMPUTING * nbytes > 0 for flops, nbytes in amounts.values())
        self._work = {
            key: Work(flops, "FLOP") if computes else Work(size, "B") for key, (flops, size) in amounts.items()
        }
        self._has_peer = any(each.peer_timing for each in trials)

    def work(self, trial: Trial) -> Work:
        return self._work[repr(trial.problem)]

    @property
    def figures(self) -> list[Figure]:
        if self.is_timed:
            return [
                Figure("time", lambda each: phrases.duration(each.seconds) if each.seconds else ""),
                Figure("throughput", lambda each: self.work(each).spelt_rate(each.timing)),
                *[Figure("speed to --vs", _speedup)] * self._has_peer,
            ]
        return [
            Figure("global traffic", lambda each: phrases.size(each.totals.global_bytes) if each.totals else ""),
            Figure("shared traffic", lambda each: phrases.size(each.totals.shared_bytes) if each.totals else ""),
            Figure("FLOP/byte", lambda each: f"{each.totals.intensity:.3g}" if each.totals else ""),
        ] * self.is_counted


def cost(trial: Trial) -> float | None:
    """What it is ranked by: seconds, or else bytes."""
    return trial.seconds or (trial.totals.weighted_bytes if trial.totals else None)


def _amounts(rivals: Sequence[Trial]) -> tuple[float, float]:
    """The operations and the bytes of a problem."""
    flops = statistics.median_low([each.totals.flops for each in rivals if each.totals] or [0])
    return flops, statistics.median_low([each.nbytes for each in rivals if each.nbytes] or [0])


def _speedup(trial: Trial) -> str:
    return f"{trial.peer_timing.median / trial.seconds:.2f}x" if trial.peer_timing and trial.seconds else ""

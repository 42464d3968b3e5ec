"""What `--profile` and `--map` see while the CPU engine runs a launch."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from cudamagic.model.traces import Trace

Profiling = bool | Literal["totals"]
"""Whether to profile. A sweep wants only the totals, which spares it a replay for the branches."""

NOBODY = -1
SEVERAL = -2

BY_BLOCK, BY_WARP, BY_THREAD = 1, 2, 3
"""Who read an element: only other warps of a traced thread's block, only other lanes of its warp, or that thread."""

SHARED_BYTES_A_GLOBAL_BYTE = 10
"""A card's shared memories together move about so many times the bytes that its global memory does."""


@dataclass(frozen=True)
class LineCounts:
    """Counts for one source line. A request is one warp executing one access."""

    line: int
    file: str | None = None
    global_requests: int = 0
    sectors: int = 0
    ideal_sectors: int = 0
    shared_requests: int = 0
    bank_conflicts: int = 0  # extra passes through the banks
    branches: int = 0
    divergent_branches: int = 0


@dataclass(frozen=True)
class Totals:
    """A launch's traffic and arithmetic. No cache is modelled: a sector counts for each request that touches it."""

    global_bytes: int = 0  # 32 for each sector
    shared_bytes: int = 0  # 128 for each pass through the banks
    flops_by_precision: Mapping[str, int] = field(default_factory=dict)  # "float", "double", "half" or "tensor"

    @property
    def flops(self) -> int:
        return sum(self.flops_by_precision.values())

    @property
    def intensity(self) -> float:
        """Floating-point operations for each byte of global traffic."""
        return self.flops / max(self.global_bytes, 1)

    @property
    def weighted_bytes(self) -> float:
        """Both kinds of traffic, as the global bytes that would take as long."""
        return self.global_bytes + self.shared_bytes / SHARED_BYTES_A_GLOBAL_BYTE

    def __mul__(self, times: int) -> "Totals":
        flops = {precision: times * amount for precision, amount in self.flops_by_precision.items()}
        return Totals(times * self.global_bytes, times * self.shared_bytes, flops)

    def __add__(self, other: "Totals") -> "Totals":
        flops = Counter(self.flops_by_precision) + Counter(other.flops_by_precision)
        return Totals(self.global_bytes + other.global_bytes, self.shared_bytes + other.shared_bytes, dict(flops))


@dataclass(frozen=True)
class Profile:
    kernel: str
    lines: tuple[LineCounts, ...]
    blocks_counted: int  # fewer than `blocks` if they were sampled; the counts are for these alone
    blocks: int
    cut_short: bool = False  # a block ran so long that only the first passes of its loops were counted
    totals: Totals | None = None  # scaled up to all blocks; None if no block finished in the time that there was
    optimised: bool = True  # False if the optimised build could not run, so that memory was counted in the `-G` build
    threads: int = 0  # in a block
    has_children: bool = False  # whether it launched grids, which are not counted, so that it has no totals


@dataclass(frozen=True, eq=False)
class Owners:
    """Which block of a launch wrote each element of an array."""

    launch: int  # an index into the report's launches
    array: str
    blocks: np.ndarray[Any, Any]  # shaped like the array: a block's linear index, NOBODY or SEVERAL


class Observations(NamedTuple):
    """What `--profile`, `--map` and `--trace` found in one launch."""

    profile: Profile | None = None
    owners: tuple[Owners, ...] = ()
    traces: tuple[Trace, ...] = ()

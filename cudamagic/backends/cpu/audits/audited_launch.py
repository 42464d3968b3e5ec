"""What every audit is given."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cudamagic.backends.cpu.codegen.layout import Layout, Site
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.instrumentation.recorders import Recorder
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.backends.cpu.runtime.records import GLOBAL
from cudamagic.diagnostics import Span
from cudamagic.model.build import Build

SECONDS = 0.02
"""For a replay that has no evidence of a mistake."""
PATIENT_SECONDS = 1.5
"""For one that has some."""
_SAMPLED_THREADS = 8192
_SECONDS_FOR_A_KERNEL = 0.4
_SECONDS_FOR_A_REPLAY = 0.001  # the least, with its preparation

Replay = Callable[[Recorder, Sequence[int] | None, float], Execution]
"""`Machine.replay`, for one launch."""


@dataclass
class Allowance:
    """The time that is left for searching every block of one kernel's launches."""

    seconds: float = _SECONDS_FOR_A_KERNEL


@dataclass(frozen=True)
class Subject:
    """One launch."""

    build: Build
    prepared: Preparation  # for the launch itself
    replay: Replay
    is_new: bool  # whether it is among the kernel's first launches that differ in their shape or their arrays
    allowance: Allowance

    @property
    def layout(self) -> Layout:
        return self.prepared.program.layout

    @functools.cached_property
    def accesses(self) -> list[Site]:
        return [site for site in self.layout.sites if site.kind == "access"]

    @property
    def sample(self) -> list[int]:
        """The blocks at the grid's corners, and then its first ones."""
        grid, block = self.prepared.configuration.grid, self.prepared.configuration.block
        return list(dict.fromkeys([*grid.corners, *range(min(grid.size, _SAMPLED_THREADS // block.size))]))

    @property
    def can_be_searched(self) -> bool:
        """Whether there is time to replay all of its blocks. A sample for a GPU has its own, smaller budget."""
        return self.allowance.seconds > 0 and self.prepared.sample is None

    def replays(self, recorder: Recorder, *, depends_on_data: bool) -> Iterator[Execution]:
        """That of the sample, for a new launch. Then one of all blocks, if the mistake could be in any of them."""
        if self.is_new:
            yield (sampled := self.replay(recorder, self.sample, SECONDS))
            if sampled.blocks_run >= self.prepared.configuration.grid.size:
                return
        if depends_on_data and self.can_be_searched:
            yield self.search(recorder)

    def search(self, recorder: Recorder) -> Execution:
        """Replays all blocks, for as long as the allowance lasts."""
        execution = self.replay(recorder, None, self.allowance.seconds)
        self.allowance.seconds -= max(execution.seconds, _SECONDS_FOR_A_REPLAY)
        return execution

    def allocation_of(self, site: Site) -> int | None:
        """The number of the allocation that an access reaches through a pointer among the parameters."""
        is_argument = site.origin and site.origin.space == GLOBAL and not site.origin.name
        return self.prepared.pointers[site.origin.offset].number if site.origin and is_argument else None

    def waives(self, code: str, *spans: Span | None) -> bool:
        return any(self.layout.variant.waivers.allow(code, span) for span in spans)

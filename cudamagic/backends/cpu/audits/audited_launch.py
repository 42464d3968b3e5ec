"""What every audit is given."""

import functools
from collections.abc import Callable, Sequence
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


@dataclass(frozen=True)
class Subject:
    """One launch."""

    build: Build
    prepared: Preparation  # for the launch itself
    replay: Callable[[Recorder, Sequence[int] | None, float], Execution]  # `Machine.replay`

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

    def allocation_of(self, site: Site) -> int | None:
        """The number of the allocation that an access reaches through a pointer among the parameters."""
        is_argument = site.origin and site.origin.space == GLOBAL and not site.origin.name
        return self.prepared.pointers[site.origin.offset].number if site.origin and is_argument else None

    def waives(self, code: str, *spans: Span | None) -> bool:
        return any(self.layout.variant.waivers.allow(code, span) for span in spans)

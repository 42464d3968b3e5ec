"""Putting the numbers of a cell's launches into what is known of their kernels."""

import functools
import itertools
import operator
from collections.abc import Sequence

from cudamagic.checks.coverage.accesses import Analysis, analyse
from cudamagic.checks.coverage.collisions import diagnose_collision, find_collision
from cudamagic.checks.coverage.other_steps import rest_is_taken_up
from cudamagic.checks.coverage.polynomials import Numbers
from cudamagic.checks.coverage.reach import Shortfall, shortfalls
from cudamagic.checks.coverage.shared_overrun import shared_is_enough
from cudamagic.checks.coverage.tails import find_tail, tail_dropped
from cudamagic.checks.coverage.uncovered_data import grid_covers_data
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.job import Job
from cudamagic.model.launch import Dim3, Launch
from cudamagic.rounding import ceil_div

MOST_VARIANTS = 32
"""How many launches with different sizes are examined for each place in the source."""
_FULLY_EXAMINED = 4  # of those, for the checks that may go through every thread


def check_coverage(job: Job, launches: Sequence[Launch]) -> list[Diagnostic]:
    """The first finding, if any, for `launches`: all from one place in the source, and all within the limits."""
    analysis = analyse(job.build.ptx, launches[0].configuration.kernel)
    examined = _variants(launches, analysis)
    for launch in examined:
        if overrun := shared_is_enough(launch, analysis):
            return overrun
    for launch in examined:
        for shortfall in _shortfalls(job, launch, analysis):
            if rest_is_taken_up(job, launch, shortfall, analysis) or _is_repeated_in_full(job, launch, analysis):
                return []
            return grid_covers_data(launch.configuration, job.device, shortfall, analysis)
    for launch in examined[:_FULLY_EXAMINED]:
        grid, block = launch.configuration.grid, launch.configuration.block
        if collision := find_collision(analysis, grid, block, launch.parameters, _lengths(job, launch, analysis)):
            return diagnose_collision(launch.configuration, collision, analysis)
        if tail := find_tail(job, launch, analysis):
            return tail_dropped(launch, tail, analysis)
    return []


def skip_shared(job: Job, launches: Sequence[Launch]) -> bool:
    """Whether the arguments keep these launches of one configuration away from shared memory, as a flag can."""
    configuration = launches[0].configuration
    analysis = analyse(job.build.ptx, configuration.kernel)
    examined = (
        Numbers(configuration.grid, configuration.block, each.parameters) for each in _variants(launches, analysis)
    )
    return not any(
        all(condition.holds(numbers) for condition in gate) for numbers in examined for gate in analysis.gates_to_shared
    )


def _variants(launches: Sequence[Launch], analysis: Analysis) -> list[Launch]:
    """Launches that differ in their sizes, evenly chosen if there are many."""
    deciding = operator.itemgetter(slice(0), *analysis.deciding_bytes)
    configurations, parameters = (map(operator.itemgetter(field), launches) for field in (0, 1))
    variants = dict(zip(zip(configurations, map(deciding, parameters), strict=True), launches, strict=True))
    return list(itertools.islice(variants.values(), 0, None, ceil_div(len(variants), MOST_VARIANTS)))


def _shortfalls(job: Job, launch: Launch, analysis: Analysis) -> list[Shortfall]:
    lengths = _lengths(job, launch, analysis)
    return _remembered(analysis, launch.configuration.grid, launch.configuration.block, launch.parameters, lengths)


def _lengths(job: Job, launch: Launch, analysis: Analysis) -> tuple[tuple[int, int], ...]:
    """The elements that lie behind each pointer argument, by its offset."""
    return tuple(
        (at, (job.arrays[address.target].nbytes - address.offset) // analysis.element_bytes(at))
        for at, address, _ in launch.relocations
        if isinstance(address.target, int) and at in analysis.fields
    )


@functools.lru_cache(maxsize=1024)
def _remembered(
    analysis: Analysis, grid: Dim3, block: Dim3, parameters: bytes, lengths: tuple[tuple[int, int], ...]
) -> list[Shortfall]:
    return shortfalls(analysis, Numbers(grid, block, parameters), dict(lengths))


def _is_repeated_in_full(job: Job, launch: Launch, analysis: Analysis) -> bool:
    """Whether the cell makes the same call with a grid that is enough, as it does after a warm-up."""
    symbol = launch.configuration.kernel.symbol
    alike = [each for each in job.launches if each[1:] == launch[1:] and each.configuration.kernel.symbol == symbol]
    return not all(_shortfalls(job, other, analysis) for other in _variants(alike, analysis))

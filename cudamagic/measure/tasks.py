"""What a worker does for a measurement, on its copies of the arrays."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from cudamagic.diagnostics import errors
from cudamagic.model.job import Job, Outcome, Print
from cudamagic.model.launch import Configuration, Launch
from cudamagic.model.measurements import Timing
from cudamagic.worker.steps import carry_out

if TYPE_CHECKING:
    from cudamagic.measure.timer import Lap
    from cudamagic.worker.on_gpu import GpuWorkspace

MOST_TIMED_APART = 32
"""Launches. More are timed as one stretch, after one flush of the cache."""


class Times(NamedTuple):
    whole: Timing
    launches: tuple[float, ...]  # the median of each; empty if they were not timed apart


def try_once(workspace: Any, job: Job, wanted: Sequence[int]) -> tuple[Outcome, list[Any]]:
    """Run the job, and return what the `wanted` arrays hold then."""
    outcome = workspace.execute(job)
    return outcome, [] if errors(outcome.diagnostics) else [workspace.read(job.arrays[index]) for index in wanted]


def time_launches(workspace: "GpuWorkspace", job: Job, seconds: float) -> Times:
    """Each run starts from the arrays and device variables as they were, since a kernel's time may depend on them."""
    from cudamagic.gpu.driver import DriverError
    from cudamagic.measure import timer

    steps = [step for step in job.steps if not isinstance(step, Print)]
    apart = sum(type(step) is Launch for step in steps) <= MOST_TIMED_APART
    pointers = workspace.pointers(job)
    with closing(workspace.load(job)) as engine:
        workspace.restore_variables(engine, job)
        initial = {}
        for variable in job.build.variables:
            if variable.space == "global":
                with suppress(DriverError):  # the optimiser dropped it
                    pointer = engine.symbol(variable.symbol)
                    initial[pointer] = engine.read(pointer, variable.type.size)

        def run(lap: "Lap") -> None:
            def timed(configuration: Configuration, parameters: bytes) -> None:
                with lap():
                    engine.launch(configuration, parameters)

            workspace.restore()
            for pointer, data in initial.items():
                engine.write(pointer, data)
            if apart:
                carry_out(engine, steps, pointers, launch=timed, printed=print)
            else:
                with lap():
                    carry_out(engine, steps, pointers, launch=engine.launch, printed=print)

        runs = timer.repeat(run, engine.stream, seconds)
    each = tuple(timer.summarise(laps).median for laps in zip(*runs, strict=True)) if apart else ()
    return Times(timer.summarise([sum(laps) for laps in runs]), each)

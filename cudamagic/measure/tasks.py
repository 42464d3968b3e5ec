"""What a worker does for a measurement, on its copies of the arrays."""

from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from cudamagic.diagnostics import errors
from cudamagic.model.job import Allocate, Copy, Fill, Job, Outcome, Step, Write
from cudamagic.model.launch import Launch
from cudamagic.model.measurements import Timing
from cudamagic.runtime.process.playback import Playback

if TYPE_CHECKING:
    from cudamagic.measure.timer import Lap
    from cudamagic.runtime.process.on_gpu import GpuWorkspace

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
    from cudamagic.backends.gpu.driver import DriverError
    from cudamagic.measure import timer
    from cudamagic.runtime.gpu_backend import GpuBackend

    # Whatever waits for the card would never end behind a lap's gate. Memory is allocated first and freed last.
    allocations = [step for step in job.steps if isinstance(step, Allocate)]
    steps = [step for step in job.steps if isinstance(step, Launch | Fill | Copy | Write)]
    apart = sum(type(step) is Launch for step in steps) <= MOST_TIMED_APART
    arrays = workspace.arrays(job)
    with closing(workspace.load(job)) as engine:
        workspace.restore_variables(engine, job)
        backend, initial = GpuBackend(engine), {}
        for variable in job.build.variables:
            if variable.space == "global":
                with suppress(DriverError):  # the optimiser dropped it
                    pointer = engine.symbol(variable.symbol)
                    initial[pointer] = engine.read(pointer, variable.type.size)

        def run(lap: "Lap") -> None:
            def timed(step: Step, launch: Launch) -> None:
                with lap():
                    backend.launch(step, launch)

            workspace.restore()
            for pointer, data in initial.items():
                engine.write(pointer, data)
            with closing(Playback(backend, job.device, arrays, print, timed if apart else None)) as playback:
                playback.play(allocations)
                with nullcontext() if apart else lap():
                    playback.play(steps)

        runs = timer.repeat(run, engine.stream, seconds)
    each = tuple(timer.summarise(laps).median for laps in zip(*runs, strict=True)) if apart else ()
    return Times(timer.summarise([sum(laps) for laps in runs]), each)

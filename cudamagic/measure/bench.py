"""`--bench`: a cell's launches timed with care, on copies of its arrays."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cudamagic.devices.device import Device
from cudamagic.diagnostics import Finding, errors, refuse, rule
from cudamagic.measure import tasks
from cudamagic.measure.tolerance import Values
from cudamagic.measure.traffic import bytes_moved
from cudamagic.measure.variants import values_used
from cudamagic.model.job import Job, Listener, Outcome
from cudamagic.model.measurements import Benchmark, Timing
from cudamagic.model.options import Expression
from cudamagic.pipeline.state import CellState
from cudamagic.runtime.process import client
from cudamagic.runtime.process.gpu_faults import lacks_a_line

SECONDS = 0.3
"""Spent on timed runs, unless the fewest take longer."""
_PATIENCE = 100
"""Timed runs are taken to hang after this many times the first run, and no sooner than 30 s."""


def try_once(
    state: CellState,
    job: Job,
    wanted: Sequence[int],
    timeout: float | None,
    listener: Listener | None = None,
    *,
    counts: bool = False,
) -> tuple[Outcome, list[Values]]:
    """Runs the job on copies. Raises if it faults; else also returns what the `wanted` arrays would hold.

    With `counts`, the outcome has profiles, for their totals.
    """
    job = replace(job.unobserved(), profile="totals" if counts else False)
    outcome, results = client.call(
        tasks.try_once, job, state.sealed.regions, wanted, timeout=timeout, listener=listener, activity="Running"
    )
    if job.device.is_gpu and not job.sanitize and any(map(lacks_a_line, outcome.diagnostics)):
        again, _ = client.call(tasks.try_once, replace(job, sanitize=True), state.sealed.regions, (), timeout=timeout)
        outcome = again if errors(again.diagnostics) else outcome
    if errors(outcome.diagnostics):
        state.outcome = replace(outcome, diagnostics=())
    refuse(outcome.diagnostics)
    return outcome, results


def time_launches(state: CellState, job: Job, first: Outcome, seconds: float) -> tasks.Times:
    """`first` is the outcome of `try_once`. Checks are never timed."""
    once = max(each or 0 for each in first.seconds) * len(first.seconds)
    times: tasks.Times = client.call(
        tasks.time_launches,
        replace(job, sanitize=False),
        state.sealed.regions,
        seconds,
        timeout=_PATIENCE * max(once, 0.3),
        listener=state.transcript,
        activity="Timing",
    )
    return times


def benchmark(state: CellState, job: Job, values: Mapping[str, object]) -> tuple[Benchmark, tuple[float, ...]]:
    """The timing, and each launch's median if they are few enough to be timed apart. `values` are a sweep's best."""
    first, _ = try_once(state, job, (), state.options.timeout)
    state.diagnostics += first.diagnostics  # a GPU gives a new kernel its full checks once, and this was that run
    times = time_launches(state, job, first, SECONDS)
    found = Benchmark(times.whole, bytes_moved(job), job.device.peak_bandwidth)
    if (given := state.options.vs) is not None:
        timing = peer_timing(state, values, job.device)
        found = replace(found, peer=given.text if isinstance(given, Expression) else "vs", peer_timing=timing)
    return found, times.launches


def peer_timing(state: CellState, values: Mapping[str, object], device: Device) -> Timing:
    """The timing of `--vs`, which sees these `values` of tuned and swept names."""
    from cudamagic.measure.peer import time_peer

    given, namespace = state.options.vs, {**state.namespace, **values}
    if inspect.isfunction(given):
        given = functools.partial(given, **values_used(given, values))
    return time_peer(given, namespace, state.memory.values, device.ordinal or 0, SECONDS)


@rule("timing-needs-gpu", "note")
def timing_needs_gpu(flag: str) -> Iterator[Finding]:
    """The CPU engine's times say nothing of a GPU's: tiling, for one, makes it slower. So it ranks nothing by time.

    `--profile` needs no GPU, and counts what decides most kernels' speed: memory sectors, bank conflicts and
    divergence.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32 --device cpu --bench
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    Right:
        %%cuda_launch --grid 1 --block 32 --device cpu --profile
        __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    """
    yield Finding(
        f"timing needs a GPU, so {flag} measured no times on the CPU engine",
        "--profile needs none: it counts each kernel's traffic, and each line's sectors, conflicts and divergence",
    )

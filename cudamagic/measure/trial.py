"""Tries one configuration of a sweep. Whatever goes wrong with it becomes its row."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, errors, refuse
from cudamagic.measure import bench, expect
from cudamagic.measure.host_arrays import contents
from cudamagic.measure.traffic import bytes_moved, totals_of
from cudamagic.measure.variants import Subject, Values
from cudamagic.measure.verification import Verification
from cudamagic.model.build import Build
from cudamagic.model.interruptions import INTERRUPTED, timed_out
from cudamagic.model.job import Job, Listener, Step
from cudamagic.model.launch import Launch
from cudamagic.model.measurements import Trial
from cudamagic.pipeline import reporting, steps
from cudamagic.pipeline.state import CellState

HANG_SECONDS = 10.0
"""Without `--timeout`, a configuration that runs for longer on a GPU is taken to hang."""
STALL_SECONDS = 60.0
"""So is one on the CPU engine, if no block of it finishes in this time."""
TIMING_SECONDS = 0.05


class Prepared(NamedTuple):
    values: Values
    state: CellState
    job: Job | None  # None if it was refused
    counts: bool = False  # whether its traffic and arithmetic are to be counted


def prepare(subject: Subject, values: Values, device: Device) -> Prepared:
    """Compiles and checks. Many threads may do so at once."""
    state = subject.state(values)
    state.device, state.options = device, replace(state.options, trace=None, why=None)  # those are for the final run
    try:
        build = steps.compile_and_plan(state, steps.split(state, device), device)
        return Prepared(values, state, steps.check(state, build, device), subject.compares or not device.is_gpu)
    except CudaMagicError as error:
        state.diagnostics += error.diagnostics
        return Prepared(values, state, None)


def attempt(prepared: Prepared, references: list[expect.Reference]) -> Trial:
    """Only Stop, and a reference that suits no configuration, are raised."""
    values, state, job, counts = prepared
    trial = Trial(values, str(state.device))
    if job and job.steps and not state.options.check_only:
        targets = expect.targets(state, references)
        try:
            state, job = steps.recorded(state, job, *_hang_limits(state, job))
            trial = _run(state, job, targets, trial, counts=counts)
        except CudaMagicError as error:
            state.diagnostics += error.diagnostics
    refuse(found for found in state.diagnostics if found.code == INTERRUPTED)
    trial = replace(trial, error=next(iter(errors(state.diagnostics)), trial.error))
    if not state.build:
        return trial
    launches, kernels = reporting.launches(state), reporting.kernels(state)
    occupancies = [launch.occupancy for launch in launches if launch.occupancy and job]
    static = {kernel.name: kernel.static_shared for kernel in kernels}
    return replace(
        trial,
        digest=_digest(state.build, state.steps) if job and not job.is_open else b"",
        registers=max((kernel.registers for kernel in kernels if kernel.registers is not None), default=None),
        shared=max([*static.values(), *(static[each.kernel] + each.shared for each in launches)], default=None),
        occupancy=min(occupancies, key=lambda each: each.fraction, default=None),
    )


def _digest(build: Build, planned: Sequence[Step]) -> bytes:
    digest = hashlib.sha256(build.ptx.encode())
    for step in planned:
        if type(step) is Launch:
            shape = step.configuration
            facts = shape.kernel.symbol, shape.grid, shape.block, shape.shared, shape.cluster, step.parameters
            digest.update(repr((facts, step.relocations)).encode())
        else:
            digest.update(repr(step).encode())
    return digest.digest()


def _run(state: CellState, job: Job, targets: list[expect.Target], trial: Trial, *, counts: bool) -> Trial:
    """Runs the whole job with its checks, verifies it, and only then times it."""
    options, on_gpu = state.options, job.device.is_gpu
    verification = Verification(state, job, targets)
    outcome, results = bench.try_once(state, job, verification.expected, *_hang_limits(state, job), counts=counts)
    after = {
        index: values if index in state.sealed.used else contents(state.memory, index)
        for index, values in zip(verification.expected, results, strict=True)
    }
    matches, found = verification.judge(outcome, after)
    # Else the fastest configuration would be the one that leaves most of its work undone.
    stale = [each for each in found if each.code == expect.STALE_RESULT and each.code not in options.allow]
    if failures := errors(found) or stale:
        return replace(trial, ran=True, error=replace(failures[0], severity="error"))
    timing = bench.time_launches(state, job, outcome, TIMING_SECONDS).whole if on_gpu and outcome.seconds else None
    largest_error = max((match.largest_error for match in matches), default=None)
    totals, nbytes = totals_of(job, outcome.profiles), bytes_moved(job)
    nbytes = min(nbytes, totals.global_bytes) if totals else nbytes
    return replace(trial, ran=True, timing=timing, largest_error=largest_error, totals=totals, nbytes=nbytes)


def _hang_limits(state: CellState, job: Job) -> tuple[float | None, Listener | None]:
    """A timeout, or else a listener that ends a run which makes no progress."""
    timeout = state.options.timeout or (HANG_SECONDS if job.device.is_gpu else None)
    return timeout, None if timeout else _Stall()


class _Stall:
    """A `Listener` that ends a run on the CPU engine once its blocks stop finishing. A slow run is no hang."""

    def __init__(self) -> None:
        self._counts, self._since = (0, 0), time.monotonic()

    def printed(self, text: str) -> None:
        """A sweep shows nothing that its configurations print."""

    def progress(self, activity: str, done: int = 0, total: int = 0) -> None:
        if (done, total) != self._counts:
            self._counts, self._since = (done, total), time.monotonic()
        elif time.monotonic() - self._since > STALL_SECONDS:
            raise CudaMagicError(timed_out(STALL_SECONDS))

"""Tries one configuration of a sweep. Whatever goes wrong with it becomes its row."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, errors, refuse
from cudamagic.measure import bench, expect
from cudamagic.measure.variants import Subject, Values
from cudamagic.model.build import Build
from cudamagic.model.endings import INTERRUPTED
from cudamagic.model.job import Job, Step
from cudamagic.model.launch import Launch
from cudamagic.model.measurements import Timing, Trial
from cudamagic.pipeline import reporting, steps
from cudamagic.pipeline.state import CellState
from cudamagic.worker import client, tasks

HANG_SECONDS = 10.0
"""Without `--timeout`, a configuration that runs for longer on a GPU is taken to hang."""
SLOWER_ON_CPU = 6
TIMING_SECONDS = 0.05
GLANCE_SECONDS = 0.1
"""With nothing to time or verify, the CPU engine runs only the blocks that fit in this, to meet any fault."""


class Prepared(NamedTuple):
    values: Values
    state: CellState
    job: Job | None  # None if it was refused


def prepare(subject: Subject, values: Values, device: Device) -> Prepared:
    """Compiles and checks. Many threads may do so at once."""
    state = subject.state(values)
    state.device = device
    try:
        build = steps.compile_and_plan(state, steps.split(state, device), device)
        return Prepared(values, state, steps.check(state, build, device))
    except CudaMagicError as error:
        state.diagnostics += error.diagnostics
        return Prepared(values, state, None)


def attempt(prepared: Prepared, references: list[expect.Reference]) -> Trial:
    """Only Stop, and a reference that suits no configuration, are raised."""
    values, state, job = prepared
    timing = None
    if job and job.steps and not state.options.check_only:
        targets = expect.targets(state, references)
        try:
            timing = _run(state, job, targets)
        except CudaMagicError as error:
            state.diagnostics += error.diagnostics
    refuse(found for found in state.diagnostics if found.code == INTERRUPTED)
    trial = Trial(values, str(state.device), next(iter(errors(state.diagnostics)), None), timing)
    if not state.build:
        return trial
    launches, kernels = reporting.launches(state), reporting.kernels(state)
    occupancies = [launch.occupancy for launch in launches if launch.occupancy and job]
    static = {kernel.name: kernel.static_shared for kernel in kernels}
    return replace(
        trial,
        digest=_digest(state.build, state.steps) if job else b"",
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


def _run(state: CellState, job: Job, targets: list[expect.Target]) -> Timing | None:
    assert state.sealed
    options, on_gpu = state.options, job.device.is_gpu
    timeout = options.timeout or HANG_SECONDS * (1 if on_gpu else SLOWER_ON_CPU if targets else 1)
    if not (on_gpu or targets or options.sanitize):
        plain = replace(job, profile=False, map=False)
        refuse(client.call(tasks.rehearse, plain, state.sealed.regions, GLANCE_SECONDS, timeout=timeout)[0].diagnostics)
        return None
    outcome, results = bench.try_once(state, job, [index for index, _ in targets], timeout)
    for got, (_, reference) in zip(results, targets, strict=True):
        refuse(expect.compare(got, reference, options)[1])
    return bench.time_launches(state, job, outcome, TIMING_SECONDS).whole if on_gpu and outcome.seconds else None

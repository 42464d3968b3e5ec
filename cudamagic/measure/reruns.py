"""Runs a job again on copies of its arrays, some of which are given other contents to start from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cudamagic.diagnostics import CudaMagicError, errors
from cudamagic.measure import tasks
from cudamagic.measure.host_arrays import contents
from cudamagic.measure.tolerance import Values
from cudamagic.model.interruptions import was_interrupted
from cudamagic.model.job import HostRegion, Job, Outcome, Region
from cudamagic.model.traces import Why
from cudamagic.pipeline.state import CellState
from cudamagic.pipeline.trace_flags import element_choice
from cudamagic.runtime.process import client

_GRACE_SECONDS, _SLOWDOWN = 5.0, 10
"""A rerun is taken to hang after this, and so many times the first run's time."""
_BRIEF_SECONDS = 0.2
"""After a longer run on the CPU engine, it pays to compile the kernels again without the sanitizer."""
_EXPLAINING_SECONDS, _MOST_EXPLAINED_BYTES = 3.0, 128 << 20


def seconds_taken(outcome: Outcome) -> float:
    """An upper bound on the time of all launches. A GPU times only the first launches of a long loop."""
    longest = max((each or 0 for each in outcome.seconds), default=0)
    return sum(longest if each is None else each for each in outcome.seconds)


def rerun(
    state: CellState, job: Job, first: Outcome, starts: Sequence[Mapping[int, Values]], wanted: Sequence[int]
) -> dict[int, Values] | None:
    """What the `wanted` arrays hold afterwards, or None if the run faults or hangs. Only Stop is raised.

    Each of `starts` gives some arrays their contents, by index, and overrides those before it.
    """
    return _rerun(state, job.unobserved(), first, starts, wanted)[1]


def explain(
    state: CellState, job: Job, first: Outcome, start: Mapping[int, Values], array: int, place: tuple[int, ...]
) -> Why | None:
    """`--why` for an element, after the run that began with `start`. Nobody asked for it, so its limits are low."""
    if sum(each.nbytes for each in job.arrays) > _MOST_EXPLAINED_BYTES:
        return None
    choice = element_choice(state, array, place, _EXPLAINING_SECONDS + seconds_taken(first))
    return _rerun(state, replace(job.unobserved(), why=choice), first, [start], ())[0].why


def _rerun(
    state: CellState, job: Job, first: Outcome, starts: Sequence[Mapping[int, Values]], wanted: Sequence[int]
) -> tuple[Outcome, dict[int, Values] | None]:
    used, took = state.sealed.used, seconds_taken(first)
    # Statements that read results may turn out not to use an array that they name.
    unused = {index: values for start in starts for index, values in start.items() if index not in used}
    starts = [{index: values for index, values in start.items() if index in used} for start in starts]
    is_bare = job.sanitize is False or (not job.device.is_gpu and took > _BRIEF_SECONDS)
    try:
        outcome, results = client.call(
            tasks.try_once,
            replace(job, sanitize=False if is_bare else None),
            _regions(state, job, starts),
            wanted,
            timeout=_GRACE_SECONDS + _SLOWDOWN * took,
            listener=state.transcript,
            activity="Explaining" if job.why else "Verifying",
        )
    except CudaMagicError as error:
        if was_interrupted(error.diagnostics):
            raise
        return Outcome(), None
    return outcome, None if errors(outcome.diagnostics) else dict(zip(wanted, results, strict=True)) | unused


def _regions(state: CellState, job: Job, starts: Sequence[Mapping[int, Values]]) -> list[Region]:
    regions = list(state.sealed.regions)
    given = {index for start in starts for index in start}
    buffers = {at: np.empty(regions[at].nbytes, np.uint8) for at in {job.arrays[index].region or 0 for index in given}}
    overlapping = (index for index in state.sealed.used if job.arrays[index].region in buffers and index not in given)
    for start in ({index: contents(state.memory, index) for index in overlapping}, *starts):
        for index, values in start.items():
            array = job.arrays[index]
            np.ndarray(array.shape, array.dtype, buffers[array.region or 0], array.offset)[...] = values
    for at, data in buffers.items():
        regions[at] = HostRegion(data, regions[at].writable)
    return regions

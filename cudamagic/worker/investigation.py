"""A job on a GPU, with the extra runs around it: a rehearsal on the CPU engine before, a search for the line after."""

import time
from dataclasses import replace

from cudamagic.diagnostics import CudaMagicError, Diagnostic, errors
from cudamagic.model.job import HostRegion, Job, Outcome
from cudamagic.worker import rehearsals, tasks
from cudamagic.worker.gpu_faults import NO_LINE_FOUND, found_the_line, guards_intact, lacks_a_line
from cudamagic.worker.rehearsals import Coverage
from cudamagic.worker.session import Session

PATIENCE_SECONDS = 10.0
"""An extra run is abandoned after this, compiling included."""
SLOWDOWN = 3
"""The search for a line may also take so many times as long as the run that failed."""

GUARDS = guards_intact("around the copied arrays")
UNGUARDED = "An overrun of a device array can go unseen without --sanitize."
BOUNDS = "Bounds and alignment were checked on the GPU, in every thread, which slows the kernels."


def run_on_gpu(session: Session, job: Job) -> Outcome:
    before = _before(session, job) if job.sanitize or job.profile or job.map else Outcome()
    if errors(before.diagnostics):
        return before
    began = time.monotonic()
    outcome = session.run(job)
    if not errors(outcome.diagnostics):
        guarded = any(isinstance(region, HostRegion) and region.nbytes for region in session.regions)
        plain = (GUARDS,) * guarded + (UNGUARDED,) * bool(outcome.maybe_changed)
        outcome = replace(outcome, checked=(BOUNDS,) if job.sanitize else plain)
    elif not job.sanitize and any(map(lacks_a_line, outcome.diagnostics)):
        outcome = _after(session, job, outcome, time.monotonic() - began)
    return replace(
        outcome,
        diagnostics=before.diagnostics + outcome.diagnostics,
        checked=outcome.checked + before.checked,
        profiles=before.profiles,
        owners=before.owners,
    )


def _before(session: Session, job: Job) -> Outcome:
    outcome, coverage = _rehearse(session, replace(job, sanitize=bool(job.sanitize)))
    if errors(outcome.diagnostics):
        return replace(outcome, seconds=(), checked=("The CPU engine found this first, so nothing ran on the GPU.",))
    sanitized = "races and barriers" if job.sanitize else ""
    return replace(outcome, checked=(coverage.sentence(sanitized, profile=job.profile, map=job.map),))


def _after(session: Session, job: Job, failed: Outcome, took: float) -> Outcome:
    plain = replace(job, sanitize=False, profile=False, map=False)
    try:
        activity, patience = "Looking for the line", PATIENCE_SECONDS + SLOWDOWN * took
        again = session.call(tasks.execute, replace(plain, sanitize=True), activity=activity, timeout=patience)
        found, where = _located(again), "the GPU"
        if not found:
            found, where = _located(_rehearse(session, plain)[0]), "the CPU engine"
    except CudaMagicError:  # Stop included: the cell has failed already, and its first error says why
        return failed
    if not found:
        return replace(failed, checked=(NO_LINE_FOUND,))
    caveat = ", from the device arrays as the first run left them" if failed.maybe_changed else ""
    kept = [each for each in failed.diagnostics if not lacks_a_line(each)]
    return replace(failed, diagnostics=(*found, *kept), checked=(found_the_line(where, caveat),))


def _located(outcome: Outcome) -> list[Diagnostic]:
    return [each for each in errors(outcome.diagnostics) if each.span and not lacks_a_line(each)]


def _rehearse(session: Session, job: Job) -> tuple[Outcome, Coverage]:
    budget = min(rehearsals.SECONDS, session.timeout or rehearsals.SECONDS)
    coverage = Coverage(budget, sum(launch.configuration.grid.size for launch in job.launches))
    if not coverage.admits(sum(region.nbytes for region in session.regions)):
        return Outcome(), coverage
    modelled = replace(job, device=replace(job.device, ordinal=None))
    try:
        activity = "Checking on the CPU engine"
        outcome, blocks_run = session.call(
            tasks.rehearse, modelled, budget, activity=activity, timeout=PATIENCE_SECONDS
        )
    except CudaMagicError as error:
        outcome, blocks_run = Outcome(error.diagnostics), 0
    session.stop.check()
    if not coverage.trusts(outcome.diagnostics):
        return Outcome(), coverage
    return outcome, replace(coverage, blocks_run=blocks_run)

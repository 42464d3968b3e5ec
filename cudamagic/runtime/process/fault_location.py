"""A job on a GPU, and the second run that looks for the line if the GPU itself stopped a kernel."""

import time
from dataclasses import replace

from cudamagic.diagnostics import CudaMagicError, Diagnostic, errors
from cudamagic.model.job import Host, Job, Outcome
from cudamagic.runtime.process import tasks
from cudamagic.runtime.process.gpu_faults import NO_LINE_FOUND, found_the_line, lacks_a_line
from cudamagic.runtime.process.job_runner import JobRunner

PATIENCE_SECONDS = 10.0
"""The second run is abandoned after this."""
SLOWDOWN = 3
"""It may also take so many times as long as the run that failed."""


def run_on_gpu(runner: JobRunner, job: Job, host: Host | None) -> Outcome:
    began = time.monotonic()
    failed = runner.run(job, host)
    if job.sanitize or not any(map(lacks_a_line, failed.diagnostics)):
        return failed
    thorough = replace(job.unobserved(), sanitize=True)
    if host:
        thorough = replace(thorough, steps=tuple(host.steps), is_open=False, has_passed=False)
    patience = PATIENCE_SECONDS + SLOWDOWN * (time.monotonic() - began)
    try:
        found = _located(runner.call(tasks.execute, thorough, activity="Looking for the line", timeout=patience))
    except CudaMagicError:  # Stop included: the cell has failed already, and its first error says why
        return failed
    if not found:
        return replace(failed, checked=(NO_LINE_FOUND,))
    caveat = ", from the device arrays as the first run left them" if failed.maybe_changed else ""
    kept = [each for each in failed.diagnostics if not lacks_a_line(each)]
    return replace(failed, diagnostics=(*found, *kept), checked=(found_the_line("with all checks", caveat),))


def _located(outcome: Outcome) -> list[Diagnostic]:
    return [each for each in errors(outcome.diagnostics) if each.span and not lacks_a_line(each)]

"""Runs a cell that has measuring flags: the usual steps, with the sweep before them and the comparison after."""

from dataclasses import replace

from cudamagic import cell
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, refuse
from cudamagic.measure import bench, expect, sweep
from cudamagic.measure.host import contents
from cudamagic.measure.variants import Subject
from cudamagic.measure.verification import Verification
from cudamagic.model.interruptions import INTERRUPTED, interrupted
from cudamagic.pipeline import flag_rules, steps
from cudamagic.pipeline.state import CellState


def run_measured(state: CellState, parts: cell.Cell, device: Device) -> None:
    options = state.options
    refuse(flag_rules.lone_measure_flags(options))
    references = expect.references(options, state.namespace)
    if options.tune:
        _tune(state, Subject.of(state, parts), device, references)
    else:
        _run(state, parts, device, references)
    if not device.is_gpu and not options.check_only and not any(each.timing for each in state.tuning):
        timing_flags = [flag for flag in flag_rules.measure_flags(options) if flag in ("bench", "vs", "tune")]
        state.diagnostics += bench.timing_needs_gpu(f"--{timing_flags[0]}") if timing_flags else []


def _tune(state: CellState, subject: Subject, device: Device, references: list[expect.Reference]) -> None:
    """Ends with one ordinary run of the best configuration, unless that was found on a device of another kind."""
    sweep.sweep(state, subject, device, references)
    state.diagnostics += sweep.tuned_in_vain(state.tuning, state.options.tune)
    refuse(sweep.none_works(state.tuning))
    best = state.tuning[0]
    chosen = subject.state(best.values)
    if state.name:
        state.history.remember(state.name, chosen.source, chosen.options, steps.split(chosen, device))
    if best.device == str(device):
        state.source, state.namespace = chosen.source, chosen.namespace
        state.options, state.history = chosen.options, chosen.history
        _run(state, steps.split(state, device), device, references)


def _run(state: CellState, parts: cell.Cell, device: Device, references: list[expect.Reference]) -> None:
    options = state.options
    job = steps.check(state, steps.compile_and_plan(state, parts, device), device)
    if options.check_only:
        return
    if not (job.launches or job.is_open or state.tuning):
        refuse(flag_rules.nothing_to_measure(options, "launches nothing", "add a launch, such as --size n"))
    targets = expect.targets(state, references)
    medians: tuple[float, ...] = ()
    if device.is_gpu and job.steps and (options.bench or options.vs is not None):
        state.bench, medians = bench.benchmark(*steps.recorded(state, job, options.timeout, state.transcript))
    verification = Verification(state, job, targets)
    verification.job = steps.run(state, job)
    outcome = state.outcome
    if medians and len(medians) == len(outcome.seconds):
        state.outcome = replace(outcome, seconds=medians, timed_with_checks=False)
    results = {index: contents(state.memory, index) for index in verification.expected}
    try:
        verification.remember(results)
        matches, found = verification.judge(outcome, results)
        if not (outcome.why or options.quiet):
            state.outcome = replace(state.outcome, why=verification.explain_worst(outcome, results))
    except CudaMagicError as error:
        if any(each.code == INTERRUPTED for each in error.diagnostics):
            refuse(interrupted(updated=True))
        raise
    state.matches += tuple(matches)
    state.diagnostics += found
    refuse(state.diagnostics)

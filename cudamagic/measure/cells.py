"""Runs a cell that has measuring flags: the usual steps, with the sweep before them and the comparison after."""

from dataclasses import replace

from cudamagic import cell
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, refuse
from cudamagic.measure import bench, expect, sweep
from cudamagic.measure.host_arrays import contents
from cudamagic.measure.variants import Subject, Values, configurations
from cudamagic.measure.verification import Verification
from cudamagic.model.interruptions import interrupted, was_interrupted
from cudamagic.model.measurements import Trial, by_problem
from cudamagic.pipeline import flag_rules, steps
from cudamagic.pipeline.state import CellState


def run_measured(state: CellState, parts: cell.Cell, device: Device) -> None:
    options = state.options
    refuse(flag_rules.lone_measure_flags(options))
    references = expect.References(options, state.namespace)
    if options.varied:
        _tune(state, parts, device, references)
    else:
        _run(state, parts, device, references.given({}), {})
    if not device.is_gpu and not options.check_only and not any(each.timing for each in state.tuning):
        timing_flags = [flag for flag in flag_rules.measure_flags(options) if flag in ("bench", "vs", "tune", "sweep")]
        state.diagnostics += bench.timing_needs_gpu(f"--{timing_flags[0]}") if timing_flags else []


def _tune(state: CellState, parts: cell.Cell, device: Device, references: expect.References) -> None:
    """Ends with one ordinary run of the last problem's best, unless that was found on a device of another kind."""
    todo = configurations(state, parts)
    subject = Subject.of(state, parts, todo)
    references.given(todo[0])  # a mistake in one is reported before anything is compiled
    sweep.sweep(state, subject, todo, device, references)
    state.diagnostics += sweep.tuned_in_vain(state.tuning, state.options)
    refuse(sweep.none_works(state.tuning))
    if state.options.vs is not None:
        state.tuning = tuple(each for rivals in by_problem(state.tuning) for each in _with_peer(state, rivals, device))
    best = by_problem(state.tuning)[-1][0]
    chosen = subject.state(best.values)
    if state.name and chosen.source.text:
        state.history.remember(state.name, chosen.source, chosen.options, steps.split(chosen, device))
    if best.device == str(device):
        state.source, state.namespace = chosen.source, chosen.namespace
        state.options, state.history = chosen.options, chosen.history
        _run(state, steps.split(state, device), device, references.given(best.values), best.values)


def _with_peer(state: CellState, rivals: list[Trial], device: Device) -> list[Trial]:
    if not (rivals[0].timing and rivals[0].device == str(device)):
        return rivals
    timing = bench.peer_timing(state, rivals[0].values, device)
    return [replace(each, peer_timing=timing) for each in rivals]


def _run(
    state: CellState, parts: cell.Cell, device: Device, references: list[expect.Reference], values: Values
) -> None:
    options = state.options
    job = steps.check(state, steps.compile_and_plan(state, parts, device), device)
    if options.check_only:
        return
    if not (job.launches or job.is_open or state.tuning or (job.outputs and references and not options.bench)):
        refuse(flag_rules.nothing_to_measure(options, "launches nothing", "add a launch, such as --size n"))
    targets = expect.targets(state, references)
    medians: tuple[float, ...] = ()
    if device.is_gpu and job.steps and (options.bench or options.vs is not None):
        state.bench, medians = bench.benchmark(*steps.recorded(state, job, options.timeout, state.transcript), values)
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
        if was_interrupted(error.diagnostics):
            refuse(interrupted(updated=True))
        raise
    state.matches += tuple(matches)
    state.diagnostics += found
    refuse(state.diagnostics)

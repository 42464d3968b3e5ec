"""The steps of a cell. Each records what it learns in the state, and raises `CudaMagicError` to end the cell."""

from collections.abc import Callable, Collection
from dataclasses import replace

from cudamagic import cell
from cudamagic.arguments.cell_arrays import Sealed
from cudamagic.cell.misread_expressions import misread_expressions
from cudamagic.cell.text_rules import gpu_knows_format, helpers_are_marked
from cudamagic.checks.job import check_job
from cudamagic.checks.strides import mentioning_strides
from cudamagic.compiler.listing import listings
from cudamagic.compiler.unit import too_large
from cudamagic.devices.device import Device
from cudamagic.diagnostics import errors, refuse
from cudamagic.frontends.statements import device_variables, helper_cells, planner, reuse
from cudamagic.model.build import Build
from cudamagic.model.job import Job, Listener, Outcome, Print, Write, print_limit
from cudamagic.model.launch import Address, Launch
from cudamagic.pipeline import flag_rules, launch_flags, numba_kernels, reporting, trace_flags
from cudamagic.pipeline.live import LiveStatements
from cudamagic.pipeline.state import CellState
from cudamagic.runtime.process import client, devices, tasks


def choose_device(state: CellState) -> Device:
    state.device, found = devices.resolve(state.options.device)
    state.diagnostics += found
    refuse(found)
    return state.device


def split(state: CellState, device: Device) -> cell.Cell:
    refuse(too_large(len(state.source.text)))  # before the time that splitting it would take
    parts = reuse.split_with_macros(state.source, state.options, device, state.history)
    if state.name and (parts.needs_compiler or (parts.macros and state.history.helpers)):
        state.history.remember(state.name, state.source, state.options, parts)
    refuse(cell.diagnose(parts))
    state.diagnostics += [*gpu_knows_format(parts), *helpers_are_marked(parts), *misread_expressions(parts)]
    return parts


def compile_and_plan(state: CellState, parts: cell.Cell, device: Device, *, runs_next: bool = False) -> Build:
    """`runs_next` says that a worker will be given the launches, if they pass their checks."""

    def built(build: Build, symbols: Collection[str]) -> None:
        if runs_next:
            client.anticipate(build, symbols, device, state.options.sanitize)

    if launched := numba_kernels.find(state, parts):
        build = numba_kernels.compile_and_plan(state, launched, device)
    elif parts.statements:
        refuse(flag_rules.no_launch_flags(state.options, "launch statements"))
        refuse(flag_rules.kernel_not_launched(state.options, parts))
        plan = planner.plan(parts, state.namespace, device, state.options, state.memory, state.history, built)
        build = state.build = plan.build
        state.steps, state.cells, is_whole = plan.recording.steps, plan.cells, plan.recording.is_whole
        state.statements = None if is_whole else plan.statements
        state.sources = tuple(each.source for each in plan.cells if each.source.name)
        state.diagnostics += plan.warnings or plan.recording.warnings
        if state.options.check_only and not is_whole:
            state.diagnostics += flag_rules.checked_in_part(plan.recording.waits_at)
    else:
        build = launch_flags.compile_and_plan(state, parts, device)
        built(build, [step.configuration.kernel.symbol for step in state.steps if type(step) is Launch])
    state.diagnostics += helper_cells.without_unused_variables(build.diagnostics, state.cells)
    if not state.steps and not state.statements:
        state.diagnostics += flag_rules.nothing_launched(state.options)
    for language in ("ptx", "sass"):
        if getattr(state.options, language):
            listed, found = listings(build, reporting.kernels(state), language)
            state.listings += tuple(listed)
            state.diagnostics += found
    return build


def check(state: CellState, build: Build, device: Device) -> Job:
    options, is_open = state.options, state.statements is not None
    if state.variables:
        cells = {each.source.name or state.name: each for each in state.cells}
        symbols = state.statements.program.symbols if state.statements else ()
        steps = (*state.steps, *(Write(Address(symbol), b"") for symbol in symbols)) if symbols else state.steps
        state.loan = device_variables.lend(state.variables, build, cells, steps, state.memory)
    loan, sealed = state.loan, _seal(state, build, is_open=is_open)
    job = Job(build, device, sealed.arrays, state.steps, options.sanitize, options.profile, options.map, sealed.outputs)
    job = replace(job, most_printed=print_limit(state.transcript), waivers=state.waivers, is_open=is_open)
    state.diagnostics += sealed.diagnostics
    if loan:
        job = replace(job, kept=loan.kept)
        state.diagnostics += loan.warnings
    if options.show:
        indices = {name: state.array_named(name) for name in options.show}
        show = [name if index is None else sealed.arrays[index].name for name, index in indices.items()]
        state.diagnostics += flag_rules.passed_arrays("--show", show, [sealed.arrays[i].name for i in sealed.used])
        state.options = replace(options, show=show)
    if job.steps:
        free = devices.free_memory(device, sealed.regions)
        found = check_job(job, free_memory=free, regions=sealed.regions)
        # Launches that are still to come may cover what the first leave out.
        state.diagnostics += errors(found) if is_open and not options.check_only else found
    refuse(state.diagnostics)
    return trace_flags.applied(state, job)


def _seal(state: CellState, build: Build, *, is_open: bool = False) -> Sealed:
    steps = (*state.loan.writes, *state.steps) if state.loan else state.steps
    state.sealed = state.memory.seal(steps, build.ptx, is_open=is_open)
    return state.sealed


def recorded(
    state: CellState, job: Job, timeout: float | None, listener: Listener | None = None
) -> tuple[CellState, Job]:
    """A job with all of its steps, and the state that goes with it. An open one is run on copies to learn them."""
    if not job.is_open:
        return state, job
    host = _trial(state, job, timeout, listener)[1]
    state = replace(state, steps=tuple(host.steps), statements=None)
    sealed = _seal(state, job.build)
    return state, replace(job, arrays=sealed.arrays, steps=state.steps, outputs=sealed.outputs, is_open=False)


def _trial(
    state: CellState, job: Job, timeout: float | None, listener: Listener | None
) -> tuple[Outcome, LiveStatements]:
    """Runs an open job on copies, and raises if it fails."""
    host = LiveStatements(state, job)
    outcome: Outcome = client.call(
        tasks.execute, job, state.sealed.regions, timeout=timeout, listener=listener, activity="Running", host=host
    )
    if errors(outcome.diagnostics):
        state.steps, state.outcome = tuple(host.steps), replace(outcome, diagnostics=())
        refuse(outcome.diagnostics)
    return outcome, host


def _run_open(state: CellState, job: Job, stderr: Callable[[bytes], None] | None) -> Job:
    """On a GPU, statements that time their kernels get their checks in a trial run, which their times leave out."""
    assert state.statements
    options, trial = state.options, None
    if job.device.is_gpu and state.statements.script.reads_time and job.sanitize is not False:
        trial = _trial(state, job, options.timeout, state.transcript)[0]
        job = replace(job.unobserved(), has_passed=True, sanitize=None)
    host = LiveStatements(state, job, stderr)
    outcome = client.run(job, state.sealed.regions, timeout=options.timeout, listener=state.transcript, host=host)
    if trial and not errors(outcome.diagnostics):
        found = (*trial.diagnostics, *outcome.diagnostics)
        outcome = replace(outcome, diagnostics=found, checked=trial.checked, profiles=trial.profiles)
        outcome = replace(outcome, owners=trial.owners, traces=trial.traces, why=trial.why)
    state.diagnostics += host.warnings
    state.steps, state.outcome = tuple(host.steps), outcome
    if not errors(outcome.diagnostics):
        sealed = _seal(state, job.build)
        state.outcome = replace(outcome, maybe_changed=tuple(sorted({*outcome.maybe_changed} & {*sealed.outputs})))
        job = replace(job, arrays=sealed.arrays, outputs=sealed.outputs)
    return replace(job, steps=state.steps, is_open=False, has_passed=False)


def _run_closed(state: CellState, job: Job, stderr: Callable[[bytes], None] | None) -> Job:
    job, held = _without_stderr(job) if stderr else (job, [])
    state.outcome = client.run(job, state.sealed.regions, timeout=state.options.timeout, listener=state.transcript)
    for launches, text in held:
        if stderr and (launches < len(state.outcome.seconds) or not errors(state.outcome.diagnostics)):
            stderr(text.encode(errors="surrogateescape"))
    return job


def run(state: CellState, job: Job) -> Job:
    """Returns the job with all the steps that it had."""
    if job.steps and not state.options.check_only:
        streams = state.transcript.streams
        asked = job
        job = (_run_open if job.is_open else _run_closed)(state, job, streams.error if streams else None)
        state.memory.tell_autograd(state.sealed, state.outcome)
        found = list(mentioning_strides(state.outcome.diagnostics, job, state.sealed.regions))
        if state.loan and errors(found):
            found = list(state.loan.explain(found))
        elif state.loan:
            state.loan.keep(state.outcome.variables, state.memory)
        state.diagnostics += found
        refuse(found)
        trace_flags.complete(state, asked)
        if not job.launches:  # --why follows copies too
            state.diagnostics += flag_rules.nothing_launched(replace(state.options, why=None))
    return job


def _without_stderr(job: Job) -> tuple[Job, list[tuple[int, str]]]:
    """A worker has one stream. Also returns each text for standard error, with the number of launches before it."""
    kept, held, launches = [], [], 0
    for step in job.steps:
        launches += type(step) is Launch
        if type(step) is Print and step.is_error:
            held.append((launches, step.text))
        else:
            kept.append(step)
    return replace(job, steps=tuple(kept)), held

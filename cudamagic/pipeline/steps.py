"""The steps of a cell. Each records what it learns in the state, and raises `CudaMagicError` to end the cell."""

from dataclasses import replace

from cudamagic import cell
from cudamagic.cell.formats import gpu_knows_format
from cudamagic.checks.job import check_job
from cudamagic.checks.strides import mentioning_strides
from cudamagic.compiler.listing import listings
from cudamagic.compiler.unit import too_large
from cudamagic.devices.device import Device
from cudamagic.diagnostics import errors, refuse
from cudamagic.model.build import Build
from cudamagic.model.job import Job, Print, print_limit
from cudamagic.model.launch import Launch
from cudamagic.pipeline import by_flags, numba_kernels, reporting, requests
from cudamagic.pipeline.state import CellState
from cudamagic.plan import device_variables, helper_cells, planner, reuse
from cudamagic.worker import client, devices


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
    state.diagnostics += gpu_knows_format(parts)
    return parts


def compile_and_plan(state: CellState, parts: cell.Cell, device: Device) -> Build:
    if launched := numba_kernels.find(state, parts):
        build = numba_kernels.compile_and_plan(state, launched, device)
    elif parts.statements:
        refuse(requests.no_launch_flags(state.options, "launch statements"))
        refuse(requests.kernel_not_launched(state.options, parts))
        plan = planner.plan(parts, state.namespace, device, state.options, state.memory, state.history)
        build = state.build = plan.build
        state.steps, state.cells = plan.steps, plan.cells
        state.sources = tuple(each.source for each in plan.cells if each.source.name)
        state.diagnostics += plan.diagnostics
    else:
        build = by_flags.compile_and_plan(state, parts, device)
    state.diagnostics += helper_cells.without_unused_variables(build.diagnostics, state.cells)
    if not state.steps and not parts.statements:
        state.diagnostics += requests.nothing_launched(state.options)
    for language in ("ptx", "sass"):
        if getattr(state.options, language):
            listed, found = listings(build, reporting.kernels(state), language)
            state.listings += tuple(listed)
            state.diagnostics += found
    return build


def check(state: CellState, build: Build, device: Device) -> Job:
    options = state.options
    if state.variables:
        cells = {each.source.name or state.name: each for each in state.cells}
        state.loan = device_variables.lend(state.variables, build, cells, state.steps, state.memory)
    loan = state.loan
    sealed = state.sealed = state.memory.seal((*loan.writes, *state.steps) if loan else state.steps, build.ptx)
    job = Job(build, device, sealed.arrays, state.steps, options.sanitize, options.profile, options.map, sealed.outputs)
    job = replace(job, most_printed=print_limit(state.transcript), waivers=state.waivers)
    state.diagnostics += sealed.diagnostics
    if loan:
        job = replace(job, kept=loan.kept)
        state.diagnostics += loan.warnings
    if options.show:
        indices = {name: state.array_named(name) for name in options.show}
        show = [name if index is None else sealed.arrays[index].name for name, index in indices.items()]
        state.diagnostics += requests.passed_arrays("--show", show, [sealed.arrays[i].name for i in sealed.used])
        state.options = replace(options, show=show)
    if job.steps:
        free = devices.free_memory(device, sealed.regions)
        state.diagnostics += check_job(job, free_memory=free, regions=sealed.regions)
    refuse(state.diagnostics)
    return job


def run(state: CellState, job: Job) -> None:
    if state.sealed and job.steps and not state.options.check_only:
        streams = state.transcript.streams
        stderr = streams.error if streams else None
        job, held = _without_stderr(job) if stderr else (job, [])
        state.outcome = client.run(job, state.sealed.regions, timeout=state.options.timeout, listener=state.transcript)
        for launches, text in held:
            if stderr and (launches < len(state.outcome.seconds) or not errors(state.outcome.diagnostics)):
                stderr(text.encode(errors="surrogateescape"))
        state.memory.tell_autograd(state.sealed, state.outcome)
        found = list(mentioning_strides(state.outcome.diagnostics, job, state.sealed.regions))
        if state.loan and errors(found):
            found = list(state.loan.explain(found))
        elif state.loan:
            state.loan.keep(state.outcome.variables, state.memory)
        state.diagnostics += found
        refuse(found)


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

"""Assembles the Report of a cell or a program from as much as its steps have learnt."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from cudamagic.backends.cpu.faults.unset_rules import NEVER_SET, unset_elements
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.display.array_summaries import describe
from cudamagic.model.build import Kernel
from cudamagic.model.frozen import replaced
from cudamagic.model.interruptions import was_interrupted
from cudamagic.model.job import DeviceRegion, Read
from cudamagic.model.launch import Configuration, Launch
from cudamagic.model.poison import ContainedRead, probe
from cudamagic.model.report import ArrayReport, LaunchReport, Report
from cudamagic.pipeline.spoiled_elements import spoils_what_is_used
from cudamagic.pipeline.state import UNSEALED, CellState
from cudamagic.runtime.process import client

FETCHED_FOR_PREVIEW = 4 << 20
"""Bytes. A larger device array makes the trip to the host only if `--show` names it."""
LISTED_AFTER_STOP = 10_000
"""Steps. Listing and drawing a million would keep Stop waiting for seconds."""
_NEVER_WRITTEN = "elements-never-written"
_ADVICE_ON_SPEED = {"partial-warp", "low-occupancy", "idle-device"}  # which would distract from an error
_EXPLAINED_BY = {
    "unset-memory": (
        "size-in-elements",
        "sizeof-pointer",
        "grid-too-small",
        "width-for-pitch",
        "runtime-error-ignored",
        _NEVER_WRITTEN,
    ),
    "unset-elements": ("unset-memory", "grid-too-small", "tail-dropped", _NEVER_WRITTEN),
    _NEVER_WRITTEN: ("race", "out-of-bounds", "grid-too-small"),
    "tail-dropped": ("out-of-bounds", "misaligned-access"),
    "not-finite": ("unset-memory", "grid-too-small", _NEVER_WRITTEN),
}


def report(state: CellState) -> Report:
    diagnostics = _root_causes([*state.reword(state.diagnostics), *_unset_outputs(state)], state)
    if len(state.steps) > LISTED_AFTER_STOP and was_interrupted(diagnostics):
        state = _abridged(state)
    ok, outcome = not errors(diagnostics), state.outcome
    configurations = _configurations(state)
    return Report(
        ok,
        diagnostics,
        launches=tuple(_launches(state, configurations)),
        printed=state.transcript.text,
        device=state.device,
        kernels=_kernels(state, configurations),
        arrays=tuple(_arrays(state, ok)),
        checked=outcome.checked,
        timed_with_checks=outcome.timed_with_checks,
        profiles=outcome.profiles,
        owners=outcome.owners,
        traces=outcome.traces,
        why=outcome.why,
        mapped=state.options.map,
        listings=state.listings,
        sources=state.all_sources,
        host_code_ran=bool(state.program or (ok and state.steps)) and not state.options.check_only,
        exit_status=outcome.exit_status,
        matches=state.matches,
        bench=state.bench,
        tuning=state.tuning,
    )


def _unset_outputs(state: CellState) -> Iterator[Diagnostic]:
    """The notes for NumPy arrays that have been given unset elements of the statements' own allocations."""
    if state.outcome.changed and any(array.region is None for array in state.memory.arrays):
        for index in state.outcome.changed:
            view = state.memory.views[index]
            if not view.on_device and view.data.flags.c_contiguous and probe(view.pointer, view.data.nbytes)[0]:
                yield from unset_elements(state.memory.arrays[index].name, None)


def _abridged(state: CellState) -> CellState:
    steps, outcome = state.steps[:LISTED_AFTER_STOP], state.outcome
    listed = sum(type(step) is Launch for step in steps)
    said = f"Only the first {listed:,} launches are listed; {len(outcome.seconds):,} of all had started."
    refused = tuple(index for index in outcome.refused if index < listed)
    outcome = replace(outcome, seconds=outcome.seconds[:listed], refused=refused, checked=(said, *outcome.checked))
    return replace(state, steps=steps, outcome=outcome)


def kernels(state: CellState) -> tuple[Kernel, ...]:
    """Those that are launched. If none is, all of a cell's, or the user's own of a program that is only checked."""
    return _kernels(state, _configurations(state))


def launches(state: CellState) -> list[LaunchReport]:
    return _launches(state, _configurations(state))


def _configurations(state: CellState) -> list[Configuration]:
    return [step[0] for step in state.steps if type(step) is Launch]


def _kernels(state: CellState, configurations: list[Configuration]) -> tuple[Kernel, ...]:
    if (program := state.program) and state.options.check_only:
        return tuple(kernel for build in program.builds for kernel in build.kernels if program.wrote(kernel))
    launched = {each.kernel.symbol: each.kernel for each in dict.fromkeys(configurations)}
    return tuple(launched.values()) or (state.build.kernels if state.build else ())


def _launches(state: CellState, configurations: list[Configuration]) -> list[LaunchReport]:
    seconds = state.outcome.seconds
    reports: list[LaunchReport] = []
    for ran, part in ((True, configurations[: len(seconds)]), (False, configurations[len(seconds) :])):
        known = {each: LaunchReport.of(each, state.device, ran=ran) for each in set(part)}
        reports += map(known.__getitem__, part)
    for index, took in enumerate(seconds):
        if took is not None:
            reports[index] = reports[index]._replace(seconds=took)
    for index in state.outcome.refused:
        reports[index] = reports[index]._replace(ran=False)
    return reports


def _arrays(state: CellState, ok: bool) -> Iterator[ArrayReport]:
    outcome, show = state.outcome, state.options.show
    cut_short = bool(errors(outcome.diagnostics))  # not so after a failed --expect
    # A cell that is run a second time often changes nothing, and should not lose its pictures for that.
    previewed = outcome.changed + outcome.maybe_changed * (not cut_short)
    previewed = previewed or (state.sealed.outputs if ok else ())
    for index in range(len(state.memory.arrays)) if state.sealed is UNSEALED else state.sealed.used:
        array, view = state.memory.arrays[index], state.memory.views[index]
        if array.region is None:
            continue
        bare = ArrayReport(array.name, array.dtype, array.shape, "changed" if index in outcome.changed else "unchanged")
        if index in outcome.maybe_changed:
            bare = replaced(bare, state="damaged" if cut_short else "written")
        wanted = index in previewed if show is None else array.name in show
        if not wanted or state.options.quiet or not outcome.seconds:
            yield bare
        elif not (view.on_device and array.nbytes):
            yield describe(array.name, view.data, bare.state)
        elif state.sealed is not UNSEALED and (show or array.nbytes <= FETCHED_FOR_PREVIEW):
            placed = state.sealed.arrays[index]
            region = state.sealed.regions[placed.region or 0]
            assert isinstance(region, DeviceRegion)
            yield describe(array.name, client.fetch(region, placed), bare.state)
        else:
            yield bare


def _root_causes(diagnostics: Iterable[Diagnostic], state: CellState) -> tuple[Diagnostic, ...]:
    """Without the warnings that another diagnostic explains, and those that are repeated with other numbers."""
    first: dict[object, Diagnostic] = {}
    for each in diagnostics:
        if isinstance(each, ContainedRead) and not (state.program or spoils_what_is_used(each, state)):
            continue
        first.setdefault((each.code, each.file, each.line) if each.code in _EXPLAINED_BY else each, each)
    codes = {each.code for each in first.values()}
    dropped = {code for code, others in _EXPLAINED_BY.items() if not codes.isdisjoint(others)}
    if "unset-memory" in codes and not errors(first.values()) and _has_no_results(state):
        dropped.add("unset-memory")
    if errors(first.values()):
        dropped |= _ADVICE_ON_SPEED
    kept = (each for each in first.values() if each.code not in dropped)
    return tuple(each for each in kept if not ("unset-value" in codes and NEVER_SET.match(each.message)))


def _has_no_results(state: CellState) -> bool:
    """Whether statements only time their kernels. A whole program sees to that itself."""
    if not state.build or state.sealed.outputs:
        return False
    return "vprintf" not in state.build.ptx and not any(type(step) is Read for step in state.steps)

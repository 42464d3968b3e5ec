"""Runs a cell of any kind."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cudamagic.api import failures, keywords, verdict
from cudamagic.cell.items import Item
from cudamagic.cell.tokens import vocabulary
from cudamagic.diagnostics import CudaMagicError, errors, refuse
from cudamagic.frontends.statements.history import History
from cudamagic.frontends.statements.rewording import naming_the_notebook
from cudamagic.frontends.statements.statement_rules import commas_in_program
from cudamagic.model.frozen import replaced
from cudamagic.model.interruptions import was_interrupted
from cudamagic.model.job import Listener
from cudamagic.model.options import Options
from cudamagic.model.report import Report
from cudamagic.model.source import Source
from cudamagic.pipeline import flag_rules, reporting, steps, trace_flags
from cudamagic.pipeline.relaunch import Relaunch
from cudamagic.pipeline.state import CellState, Transcript
from cudamagic.runtime.process import garbage

if TYPE_CHECKING:
    from cudamagic.frontends.program.program import Program
# The flags that say how to compile, and where and how to run. The others are about the cell's own launches.
_KEPT_FLAGS = vocabulary("device timeout sanitize allow defines include_dirs std fast_math compiler_options")


def run(source: str, namespace: Mapping[str, Any] | None = None, **flags: Any) -> Report:
    """Do what `%%cuda_launch` does with the cell `source`, whose free names are looked up in `namespace`.

    Each flag is a keyword that takes a value: `grid=(8, 8)`, `defines={"TILE": 16}`, `device="t4"`.
    Mistakes are in the Report, not raised; call its `raise_for_errors` to stop on them.
    """
    try:
        code, options = keywords.source_from(source), keywords.options_from(flags)
        names = {} if namespace is None else keywords.checked("namespace", namespace)
    except CudaMagicError as error:
        return Report(False, error.diagnostics)
    return stop_if_interrupted(execute(code, names, options))


def stop_if_interrupted(report: Report) -> Report:
    """Python code that loops over launches must end on Stop, not go on to the next."""
    if was_interrupted(report.diagnostics):
        raise KeyboardInterrupt
    return report


def execute(
    source: Source,
    namespace: Mapping[str, Any],
    options: Options,
    *,
    listener: Listener | None = None,
    history: History | None = None,
    name: str = "",
    program: "Program | None" = None,
    ask: Callable[[], str] | None = None,
    relaunch: Relaunch | None = None,
) -> Report:
    """The Report of a cell. Neither a mistake of the user's nor Stop is raised.

    `program` is `options.files`, already built. `ask` gets a line of a program's input from the user.
    `relaunch` is kept by a caller that launches the same kernel again and again.
    """
    variables = history.variables if history else None
    state = CellState(source, namespace, options, history or History(), name, Transcript(listener), variables)
    state.program, state.ask = program, ask
    with nullcontext() if options.varied else garbage.postponed():  # a sweep makes garbage without bound
        if not (relaunch and _relaunched(state, relaunch)):
            _carry_out(state, relaunch)
        state.diagnostics += trace_flags.nothing_to_explain(state)
        report, make_module = _report(state), _module_maker(state)
        del state  # with its steps, which the next collection would otherwise visit
    if history and name:
        history.forget_unreachable_variables()
    found = naming_the_notebook(report.diagnostics, namespace)
    report = replaced(report, diagnostics=found, make_module=make_module)
    return verdict.judge(report, options)


def _relaunched(state: CellState, relaunch: Relaunch) -> bool:
    with failures.RecordedIn(state):
        if (job := relaunch.job(state)) is None:
            return False
        steps.run(state, job)
    return True


def _carry_out(state: CellState, relaunch: Relaunch | None) -> None:
    options, parts, is_program = state.options, None, False
    with failures.RecordedIn(state):
        if state.name:
            state.history.remember(state.name, state.source, options)
        refuse(verdict.check_codes(options))
        device = steps.choose_device(state)
        parts = steps.split(state, device)
        if parts.is_program or options.files:
            from cudamagic.pipeline.programs import run_program

            refuse(commas_in_program(parts))
            is_program = True
            run_program(state, device)
        elif options.stdin is not None:
            message = "only a whole program has input, and this cell has no main, so --stdin would be ignored"
            refuse(
                flag_rules.flag_does_not_apply(message, "pass the values as variables of the notebook", options.stdin)
            )
        elif flag_rules.measure_flags(options):
            from cudamagic.measure.cells import run_measured

            run_measured(state, parts, device)
        else:
            build = steps.compile_and_plan(state, parts, device, runs_next=not options.check_only)
            if relaunch:
                relaunch.remember(state)
            steps.run(state, steps.check(state, build, device))
    if state.name and not is_program and state.build is None and errors(state.diagnostics):
        state.history.withdraw(state.name, state.source.text)
    elif state.name and state.build and parts:
        state.history.helpers.remember(state.name, state.source, options, parts)
    state.diagnostics = list(state.history.explain(state.diagnostics))


def _report(state: CellState) -> Report:
    with failures.RecordedIn(state):
        return reporting.report(state)
    state.options = replace(state.options, quiet=True)  # previews take long enough to meet Stop, or may fail to come
    return reporting.report(state)


def _module_maker(state: CellState) -> Callable[[], object]:
    """For `Report.module`, which compiles on first use. It holds none of the notebook's arrays."""
    flags = {name: getattr(state.options, name) for name in _KEPT_FLAGS}
    history = History()
    history.helpers, earlier = state.history.helpers, []
    if state.sources and not any(each.kernels for each in state.cells if each.source.name == state.source.name):
        history = state.history.edited(lambda entry: entry)  # as it is now
        earlier = [kernel for each in state.cells for kernel in each.kernels]
    return functools.partial(_module, state.source, flags, history, earlier)


def _module(source: Source, flags: dict[str, Any], history: History, earlier: Sequence[Item]) -> object:
    from cudamagic.api.module import of_cell  # which runs cells, and so imports this file

    return of_cell(source, Options(**flags), history, earlier)

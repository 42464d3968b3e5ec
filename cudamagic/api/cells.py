"""Runs a cell of any kind."""

import shlex
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from cudamagic.api import failures, keywords, verdict
from cudamagic.arguments import expressions
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, errors, refuse
from cudamagic.frontends.statements.history import History
from cudamagic.frontends.statements.rewording import naming_the_notebook
from cudamagic.frontends.statements.statement_rules import commas_in_program
from cudamagic.model.interruptions import INTERRUPTED
from cudamagic.model.job import Listener
from cudamagic.model.options import Expression, Options
from cudamagic.model.report import Report
from cudamagic.model.source import Source
from cudamagic.pipeline import flag_rules, reporting, steps
from cudamagic.pipeline.state import CellState
from cudamagic.pipeline.transcript import Transcript
from cudamagic.runtime.process import garbage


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
    if any(found.code == INTERRUPTED for found in report.diagnostics):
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
) -> Report:
    """The Report of a cell. Neither a mistake of the user's nor Stop is raised."""
    variables = history.variables if history else None
    state = CellState(source, namespace, options, history or History(), name, Transcript(listener), variables)
    with nullcontext() if options.tune else garbage.postponed():  # a sweep makes garbage without bound
        report = _report(state)
    if history and name:
        history.forget_unreachable_variables()
    return verdict.judge(replace(report, diagnostics=naming_the_notebook(report.diagnostics, namespace)), options)


def _report(state: CellState) -> Report:
    options, report, parts = state.options, None, None
    with failures.RecordedIn(state):
        if state.name:
            state.history.remember(state.name, state.source, options)
        refuse(verdict.check_codes(options))
        device = steps.choose_device(state)
        parts = steps.split(state, device)
        if parts.is_program or options.files:
            refuse(commas_in_program(parts))
            report = _program(state, device)
        elif flag_rules.measure_flags(options):
            from cudamagic.measure.cells import run_measured

            run_measured(state, parts, device)
        else:
            steps.run(state, steps.check(state, steps.compile_and_plan(state, parts, device), device))
    if state.name and report is None and state.build is None and errors(state.diagnostics):
        state.history.withdraw(state.name, state.source.text)
    elif state.name and state.build and parts:
        state.history.helpers.remember(state.name, state.source, options, parts)
    state.diagnostics = list(state.history.explain(state.diagnostics))
    with failures.RecordedIn(state):
        report = report or reporting.report(state)
    if report is None:  # previews take long enough to meet Stop, and a device array may fail to come
        state.options = replace(state.options, quiet=True)
        report = reporting.report(state)
    return report


def _program(state: CellState, device: Device) -> Report:
    from cudamagic.frontends.program.run import run_program

    refuse(flag_rules.flags_for_cells_only(state.options))
    report = run_program(state.source, device, state.options, _command_line(state), state.transcript)
    found = state.history.helpers.explain_in_program(report.diagnostics)
    return replace(report, diagnostics=(*state.diagnostics, *found), printed=state.transcript.text)


def _command_line(state: CellState) -> list[str]:
    """A program's `--args`: a sequence of values, or one text that is split as a shell would."""
    given = state.options.args
    if isinstance(given, Expression):
        try:
            value = expressions.evaluate("args", given, state.namespace)
        except CudaMagicError:  # `--args "-n 5 data.txt"` has lost its quotes by now, and is no Python
            value = given.text
        given = given.text if callable(value) else value  # `--args max` means the word, not Python's function
    if not isinstance(given, str):
        return [str(each) for each in (given if isinstance(given, tuple | list) else () if given is None else [given])]
    try:
        return shlex.split(given)
    except ValueError as error:
        raise CudaMagicError(
            expressions.bad_expression("args", state.options.args, f"is no command line: {error}")
        ) from error

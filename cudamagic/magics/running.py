"""Runs what a magic asks for, shows the result, and fails the cell if it failed."""

import functools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from cudamagic.api.cells import execute, stop_if_interrupted
from cudamagic.cell.linkage import Symbol
from cudamagic.diagnostics import CudaMagicError, Diagnostic, errors
from cudamagic.display.progress import Watcher
from cudamagic.display.wording import shorten, visible
from cudamagic.flags.request import Request
from cudamagic.frontends.statements.history import History
from cudamagic.magics.cells import Cells, Place
from cudamagic.magics.scopes import calling_scope
from cudamagic.magics.screen import Screen
from cudamagic.model.report import Report
from cudamagic.model.source import Source

_END = "^D"  # Jupyter's box has no key for the end of input


class CellFailed(CudaMagicError):
    """Stops Run All and fails nbconvert, with no Python traceback."""

    def __init__(self, diagnostics: Iterable[Diagnostic], is_shown: bool = False) -> None:
        super().__init__(diagnostics)
        self._is_shown = is_shown

    def _render_traceback_(self) -> list[str]:
        """The cause is repeated even if a card shows it, since nbconvert's log has only this."""
        if not self._is_shown:
            return [visible(str(self))]
        first = self.diagnostics[0]
        return [visible(f"Stopped by {first.code}: {shorten(' '.join(first.message.split()), 160)}")]


@contextmanager
def failing_plainly() -> Iterator[None]:
    """For the magics that have no Report to show a mistake in."""
    try:
        yield
    except CudaMagicError as error:
        raise CellFailed(error.diagnostics) from None


class Runner:
    def __init__(self, shell: InteractiveShell, cells: Cells) -> None:
        self._shell = shell
        self._cells = cells
        self._history = History()
        self._latest = ""  # the name of the latest magic that the running cell has called
        self._defined: dict[str, str] = {}  # by the id of a notebook's cell: the same, when it last ran
        self._edited: dict[str | None, list[Symbol]] = {}  # by the id of a running cell: the helpers that it had
        self.screen = Screen(shell, cells)

    def defined_names(self, *, helpers: bool) -> list[str]:
        return [*self._history.kernel_names, *(self._history.helpers.names if helpers else ())]

    def start_cell(self, cell: str | None) -> None:
        """A helper cell's names go when it is deleted, and when it runs again, since the edit may have removed some."""
        request = getattr(self._shell, "parent_header", None) or {}
        for deleted in request.get("metadata", {}).get("deletedCells", ()):  # JupyterLab lists them
            self._history.helpers.forget_cell(self._defined.get(deleted, ""))
        self._edited[cell] = self._history.helpers.forget_cell(self._defined.get(cell or "", ""))

    def end_cell(self, result: ExecutionResult | None) -> None:
        """A cell that fails takes away the kernels and helpers that it had, however little of them is left in it."""
        self.screen.end_cell()
        name, self._latest = self._latest, ""
        if result is None or result.info is None:
            return
        text, cell = result.info.raw_cell or "", result.info.cell_id
        helpers = self._edited.pop(cell, [])
        if not result.success:
            failed = name or self._cells.new_name()
            is_cuda = re.search("__(global|device)__", text) and not re.search("\"{3}|'{3}", text)
            if not name and is_cuda:  # the magic's line is broken
                self._history.withdraw(failed, text)
            self._history.withdraw_cell(self._defined.get(cell or "", ""), failed)
            self._history.helpers.mark_broken(helpers, failed)
            name = failed
        if cell and name:
            self._defined[cell] = name

    def run(self, place: Place, asked: Request, local_names: Mapping[str, Any] | None = None) -> Report:
        """Raises `CellFailed` unless the Report is ok, or `KeyboardInterrupt` after Stop."""
        source = Source(asked.statements, first_line=place.line.number) if asked.statements else place.body
        name = self._latest = self._cells.new_name()
        if errors(asked.diagnostics):
            self._history.remember(name, source, asked.options)
            self._history.withdraw(name, source.text)
            report = Report(False)
        else:
            scope = calling_scope(self._shell.user_ns, local_names)
            namespace = scope.over(self._shell.user_ns)
            with self.screen.watching() as watcher:
                ask = functools.partial(_read_line, self._shell, watcher)
                report = execute(
                    source, namespace, asked.options, listener=watcher, ask=ask, history=self._history, name=name
                )
            report = replace(report, diagnostics=tuple(scope.explain(report.diagnostics)))
        said = tuple(found for found in asked.diagnostics if found.code not in asked.options.allow)
        report = replace(report, diagnostics=(*said, *report.diagnostics), sources=(place.quoted, *report.sources))
        if asked.output:
            self._shell.user_ns[asked.output] = report
        self.screen.show_report(report, place.line, quiet=asked.options.quiet)
        if self._cells.text is None:  # a widget's callback or a script: no cell will end
            self.screen.end_cell()
        stop_if_interrupted(report)
        if not report.ok:
            raise CellFailed(errors(report.diagnostics), is_shown=True)
        return report

    def repeat(self, place: Place, asked: Request) -> Report:
        """Run a cell again, unseen unless it fails."""
        with failing_plainly():
            report = stop_if_interrupted(execute(place.body, self._shell.user_ns, asked.options, history=self._history))
            report.raise_for_errors()
        return report


def _read_line(shell: InteractiveShell, watcher: Watcher) -> str:
    """A line of a program's input, or "" at its end. Raises `NotImplementedError` if nobody is there to type."""
    if not hasattr(shell, "kernel") and not (sys.stdin and sys.stdin.isatty()):
        raise NotImplementedError
    with watcher.paused() as has_prompt:
        try:
            line = input("" if has_prompt else f"input ({_END} ends it): ")
        except EOFError:
            return ""
    return "" if line.strip() == _END else line + "\n"

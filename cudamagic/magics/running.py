"""Runs what a magic asks for, shows the result, and fails the cell if it failed."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from cudamagic.api.cells import execute, stop_if_interrupted
from cudamagic.diagnostics import CudaMagicError, Diagnostic, errors
from cudamagic.display.wording import shorten, visible
from cudamagic.flags.request import Request
from cudamagic.magics.cells import Cells, Place
from cudamagic.magics.screen import Screen
from cudamagic.model.report import Report
from cudamagic.model.source import Source
from cudamagic.plan.history import History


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
        self.screen = Screen(shell)

    def run(self, place: Place, asked: Request, local_names: Mapping[str, Any] | None = None) -> Report:
        """Raises `CellFailed` unless the Report is ok, or `KeyboardInterrupt` after Stop."""
        source = Source(asked.statements, first_line=place.line.number) if asked.statements else place.body
        name = self._cells.new_name()
        if errors(asked.diagnostics):
            self._history.remember(name, source, asked.options)
            report = Report(False)
        else:
            namespace = ChainMap(dict(local_names), self._shell.user_ns) if local_names else self._shell.user_ns
            with self.screen.watching() as watcher:
                report = execute(source, namespace, asked.options, listener=watcher, history=self._history, name=name)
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

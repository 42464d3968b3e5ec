"""Puts results, printed text and progress under the cell, and keeps one cell's output within bounds."""

import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

from IPython.core.interactiveshell import InteractiveShell

from cudamagic.display import text
from cudamagic.display.printed import Printer
from cudamagic.display.progress import Progress, TerminalLine, Watcher
from cudamagic.flags.parser import Line
from cudamagic.magics.cells import Cells
from cudamagic.magics.method_patching import wrapped
from cudamagic.magics.outputs import Output, display_stepper, outputs_of
from cudamagic.model.report import Report

# In characters. Together they keep a cell's output under about 100 KB.
_PRINTED = 30_000
_CELL = 90_000

_REPEATS_SHOWN = 5  # of a magic in a Python loop; so many more would bury the notebook


class Showable(Protocol):
    def text(self) -> str: ...

    def html(self) -> str: ...


class _Placeholder:
    """The progress line of a Jupyter cell. The result takes its place, unless something was printed below it."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._id = ""
        self._is_last = False

    def show(self, progress: Progress, is_mid_line: bool) -> None:
        is_new = not self._id
        if is_new:
            if is_mid_line:
                return
            self._id, self._is_last = uuid.uuid4().hex, True
        self._publish(Output({"text/plain": progress.text(), "text/html": progress.html()}), update=not is_new)

    def make_way(self) -> None:
        self._is_last = False

    def replace(self, output: Output | None) -> bool:
        """Whether `output` took its place."""
        is_taken = bool(self._id and self._is_last and output)
        if self._id:
            self._publish(output if output and is_taken else Output({"text/plain": "", "text/html": ""}), update=True)
        self._id = ""
        return is_taken

    def _publish(self, output: Output, *, update: bool) -> None:
        self._shell.display_pub.publish(*output, transient={"display_id": self._id}, update=update)


class Screen:
    def __init__(self, shell: InteractiveShell, cells: Cells) -> None:
        self._shell = shell
        self._cells = cells
        self._placeholder = _Placeholder(shell)
        self._printer = Printer(_PRINTED)
        self._spent = 0
        self._runs: Counter[Line] = Counter()
        self._held: dict[Line, tuple[Report, bool, int]] = {}
        self._runs_cleared: Counter[Line] = Counter()  # what `_runs` was at the last `clear_output`
        self._is_clear_pending = False
        self._until_cell_ends = ExitStack()

    @contextmanager
    def watching(self) -> Iterator[Watcher]:
        indicator = self._placeholder if hasattr(self._shell, "kernel") else TerminalLine.on(sys.stderr)
        try:
            # Progress would wipe the frame that an animation keeps until its next one.
            with Watcher(self._printer, None if self._is_clear_pending else indicator) as watcher:
                yield watcher
        except BaseException:
            self._placeholder.replace(None)
            raise

    def show(self, page: Showable) -> None:
        self._publish(Output({"text/plain": page.text(), **({"text/html": page.html()} if self._takes_html else {})}))

    def show_report(self, report: Report, line: Line, *, quiet: bool) -> None:
        """Of a magic that a loop runs again and again, the first few results since `clear_output`, and the last."""
        if not self._runs:
            self._until_cell_ends.enter_context(wrapped(self._shell.display_pub, "clear_output", self._clear_output))
        self._runs[line] += 1
        is_repeat = self._runs[line] - self._runs_cleared[line] > (_REPEATS_SHOWN if self._spent < _CELL // 3 else 1)
        if text.View(quiet=quiet).is_empty(report):
            self._placeholder.replace(None)
        elif is_repeat and report.ok:
            self._held[line] = report, quiet, self._runs[line]
            self._placeholder.replace(None)
        else:
            self._held.pop(line, None)
            self._card(report, quiet, self._runs[line] if is_repeat else 0)

    def end_cell(self) -> None:
        held, self._held = self._held, {}
        self._printer.finish()
        for report, quiet, run in held.values():
            self._card(report, quiet, run)
        self._until_cell_ends.close()
        self._runs.clear()
        self._cleared(wait=False)

    def _clear_output(self, clear: Callable[[bool], None], wait: bool = False) -> None:
        self._cleared(wait)
        clear(wait)

    def _cleared(self, wait: bool) -> None:
        """What was shown is gone, which leaves room for as much again."""
        self._printer, self._spent, self._is_clear_pending = Printer(_PRINTED), 0, wait
        self._runs_cleared = self._runs.copy()
        self._held.clear()

    @property
    def _takes_html(self) -> bool:
        formatter = self._shell.display_formatter
        return formatter is not None and "text/html" in formatter.active_types

    def _card(self, report: Report, quiet: bool, run: int) -> None:
        self._printer.finish()
        view = text.View(printed=False, quiet=quiet, remark=f"run {run:,} of this line" if run else "")
        if self._takes_html:
            outputs = outputs_of(report, view, _CELL - self._printer.written, self._cells.text or "")
        else:
            outputs = [Output({"text/plain": text.render(report, view)})]
        for output in outputs:
            self._spent += sum(map(len, output.data.values()))
            self._publish(output)
        if hasattr(self._shell, "kernel") and not quiet:
            display_stepper(report)

    def _publish(self, output: Output) -> None:
        self._is_clear_pending = False
        if not self._placeholder.replace(output):
            self._shell.display_pub.publish(*output)

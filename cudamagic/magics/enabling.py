"""What `%cuda_enable` does, and how the launches that it takes over are shown."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cudamagic.api import switches
from cudamagic.api.cells import stop_if_interrupted
from cudamagic.diagnostics import errors, refuse
from cudamagic.flags.parser import Line, Parsed, parse
from cudamagic.flags.request import request
from cudamagic.flags.table import SWITCH_FLAGS
from cudamagic.flags.words import plain
from cudamagic.magics.notebook import Notebook
from cudamagic.magics.running import CellFailed, failing_plainly
from cudamagic.magics.stopping import stopping_plainly
from cudamagic.model.job import Listener
from cudamagic.model.options import Options
from cudamagic.model.report import Report
from cudamagic.runtime.process import devices

_WHAT = {"numba": "Numba's launches", "nvcc": "Programs that nvcc builds"}
_LINE = Line("%cuda_enable")  # all such launches count as repeats of one magic, of which a cell shows only a few


class _Audience:
    def __init__(self, notebook: Notebook, values: dict[str, Any]) -> None:
        self._notebook = notebook
        self._values = values
        self._said: set[object] = set()

    @property
    def namespace(self) -> Mapping[str, Any]:
        names: Mapping[str, Any] = self._notebook.shell.user_ns
        return names

    def options(self) -> Options:
        return request(_LINE, Parsed(self._values), self._notebook.defaults()).options

    def watching(self) -> contextlib.AbstractContextManager[Listener]:
        return self._notebook.runner.screen.watching()

    @stopping_plainly()
    def conclude(self, report: Report, options: Options) -> None:
        """A cell shows each warning once, however often a loop or `%timeit` earns it."""
        notebook, screen = self._notebook, self._notebook.runner.screen
        keys = {each: (notebook.shell.execution_count, each.code, each.span) for each in report.diagnostics}
        new = tuple(each for each, key in keys.items() if each.severity == "error" or key not in self._said)
        self._said.update(keys.values())
        screen.show_report(replace(report, diagnostics=new), _LINE, quiet=options.quiet)
        if notebook.cells.text is None:  # a widget's callback: no cell will end
            screen.end_cell()
        if not stop_if_interrupted(report).ok:
            raise CellFailed(errors(report.diagnostics), is_shown=True)


def cuda_enable(notebook: Notebook, line: Line) -> None:
    parsed = parse(line, SWITCH_FLAGS)
    audience = _Audience(notebook, parsed.values)
    words = [plain(word.text).strip("\"',").lower() for word in parsed.rest]
    with failing_plainly():
        refuse(parsed.diagnostics)
        if words or parsed.values:
            device = devices.resolve(audience.options().device)[0]
            switches.switch(words, audience)
    for name in switches.NAMES:
        if name in words and name in switches.enabled():
            print(f"{_WHAT[name]} now run through cudamagic ({device}). Times on the host's clock include its checks.")
        elif name in words or not words:
            print(f"{name} is {'on' if name in switches.enabled() else 'off'}.")

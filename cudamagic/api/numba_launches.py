"""Runs a launch in Numba's own syntax as a launch by flags, and points its diagnostics at the caller's line."""

import linecache
import sys
import traceback
from dataclasses import replace

from cudamagic.api.cells import execute
from cudamagic.api.switches import Audience, in_terms_of
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Span
from cudamagic.frontends.numba.functions import source_of
from cudamagic.frontends.numba.takeover import Call
from cudamagic.model.options import Options
from cudamagic.model.report import Report
from cudamagic.model.source import Source
from cudamagic.runtime.process import devices

_MACHINERY = ("cudamagic", "numba", "numba_cuda", "IPython", "decorator", "contextlib", "timeit")


class NumbaLauncher:
    def __init__(self, audience: Audience) -> None:
        self._audience = audience

    def device(self) -> Device:
        return devices.resolve(self._audience.options().device)[0]

    def launch(self, call: Call) -> Report:
        name = call.kernel.py_func.__name__
        options = replace(self._options(), kernel=name, args=call.arguments, **call.sizes)
        namespace = {"In": self._audience.namespace.get("In"), name: call.kernel}
        with self._audience.watching() as listener:
            return execute(Source(""), namespace, options, listener=listener)

    def conclude(self, report: Report) -> None:
        if not all(found.span for found in report.diagnostics if found.severity != "note"):
            report = self._at_the_caller(report)
        self._audience.conclude(in_terms_of("numba", report), self._options())

    def _options(self) -> Options:
        """Numba says nothing of a launch that works."""
        options = self._audience.options()
        return replace(options, quiet=not (options.profile or options.map))

    def _at_the_caller(self, report: Report) -> Report:
        for frame, line in traceback.walk_stack(sys._getframe()):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package not in _MACHINERY and linecache.getline(frame.f_code.co_filename, line):
                source = source_of(frame.f_code, self._audience.namespace)
                placed = (replace(each, span=each.span or Span(line, file=source.name)) for each in report.diagnostics)
                return replace(report, diagnostics=tuple(placed), sources=(*report.sources, source))
        return report

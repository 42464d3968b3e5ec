"""`cudamagic.enable` and `%cuda_enable`: code that was written for another tool runs through the checks."""

import contextlib
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from cudamagic import phrases
from cudamagic.api import keywords, subprocesses, verdict
from cudamagic.api.cells import stop_if_interrupted
from cudamagic.diagnostics import refuse
from cudamagic.model.job import Listener
from cudamagic.model.options import SWITCH_KEYWORDS, Options, bad_flag
from cudamagic.model.report import Report

NAMES = ("numba", "nvcc")


class Audience(Protocol):
    """A script or a notebook."""

    @property
    def namespace(self) -> Mapping[str, Any]: ...

    def options(self) -> Options:
        """As they are now."""

    def watching(self) -> contextlib.AbstractContextManager[Listener | None]: ...

    def conclude(self, report: Report, options: Options) -> None:
        """Shows what there is to say, and raises if the launch failed or was stopped."""


class _Switch:
    """One that is on, in this process and for the commands that it starts."""

    def __init__(self, name: str, audience: Audience) -> None:
        self._audience = audience
        self._undo = contextlib.ExitStack()
        if name == "numba":
            from cudamagic.api.numba_launches import NumbaLauncher
            from cudamagic.frontends.numba.takeover import Takeover

            self._undo.callback(Takeover(NumbaLauncher(audience)).close)
        self._export = subprocesses.numba_export() if name == "numba" else subprocesses.NvccExport()
        self._undo.callback(self._export.close)
        self.refresh()

    def refresh(self) -> None:
        options = self._audience.options()
        self._export.refresh({keyword: getattr(options, keyword) for keyword in SWITCH_KEYWORDS})

    def close(self) -> None:
        self._undo.close()


class _Script:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.namespace = vars(sys.modules["__main__"])

    def options(self) -> Options:
        return self._options

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def conclude(self, report: Report, options: Options) -> None:
        sys.stdout.write(report.printed)
        if not options.quiet:
            print(replace(report, printed=""), file=sys.stderr)
        stop_if_interrupted(report).raise_for_errors()
        verdict.warn(report.diagnostics, options, stacklevel=5)


_on: dict[str, _Switch] = {}


def enable(name: str, state: str | bool = "on", **flags: Any) -> None:
    """Send Numba's own calls ("numba"), or `nvcc` in shell commands ("nvcc"), through cudamagic; "off" ends it.

    The keywords `device`, `timeout`, `fast_math`, `sanitize`, `allow`, `map` and `profile` apply to every launch.
    """
    options = keywords.options_from(flags)
    for flag in flags.keys() - SWITCH_KEYWORDS:
        refuse(
            bad_flag(f"{flag} cannot apply to every launch", f"the keywords here are {phrases.listed(SWITCH_KEYWORDS)}")
        )
    said = ("on" if state else "off") if isinstance(state, bool) else state
    switch([*str(name).split(), *([] if said == "on" else [str(said)])], _Script(options))


def switch(words: list[str], audience: Audience) -> None:
    """`words` are names, and then perhaps "on" or "off". What was on is first turned off, so that new flags apply."""
    names = words[:-1] if words[-1:] in (["on"], ["off"]) else words
    for name in names or [""]:
        if name not in NAMES:
            remedy = phrases.did_you_mean(
                name, NAMES, "write %cuda_enable numba or %cuda_enable nvcc; add off to end it"
            )
            refuse(bad_flag(f"{name} cannot be enabled" if name else "there is no name of what to enable", remedy))
    refuse(verdict.check_codes(audience.options()))
    turn_off(names)
    for name in dict.fromkeys(names) if words[-1] != "off" else ():
        _on[name] = _Switch(name, audience)


def turn_off(names: Sequence[str] = NAMES) -> None:
    for name in names:
        if name in _on:
            _on.pop(name).close()


def enabled() -> list[str]:
    return list(_on)


def refresh() -> None:
    for each in _on.values():
        each.refresh()


def in_terms_of(name: str, report: Report) -> Report:
    """Advice to add a flag, where there is no magic's line to add it to."""
    flag = re.compile(r"\badd (?=--(allow|no-sanitize|sanitize|timeout|profile)\b)")
    found = (replace(each, help=flag.sub(f"run %cuda_enable {name} ", each.help)) for each in report.diagnostics)
    return replace(report, diagnostics=tuple(found))

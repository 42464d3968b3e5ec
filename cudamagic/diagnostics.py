"""What cudamagic says about a cell, and the rules that say it."""

import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, ParamSpec, Self

Severity = Literal["error", "warning", "note"]
P = ParamSpec("P")

CELL_FILE = "cell.cu"
"""What compilers are told the running cell is called."""


@dataclass(frozen=True)
class Span:
    """A place in the user's code, as their editor counts: from 1, in characters."""

    line: int
    column: int | None = None
    length: int = 0  # 0 means the token that starts at `column`
    file: str | None = None  # a header's path or an earlier cell's name; None is the running cell
    label: str = ""  # shown beside the carets

    @classmethod
    def compiled(cls, file: str, line: int, column: int | None = None) -> Self:
        """The place that a compiler's log, line table or DWARF entry means."""
        return cls(line, column or None, file=None if os.path.basename(file) == CELL_FILE else file)


def labelled(span: Span | None, label: str) -> tuple[Span, ...]:
    """For a diagnostic's `related` places: the span with that label, or nothing if there is no span."""
    return (replace(span, label=label),) if span else ()


def on_line(span: Span | None) -> str:
    """The words " on line 7", or none if there is no span."""
    return f" on line {span.line}" if span else ""


@dataclass(frozen=True)
class Diagnostic:
    """One problem, or one piece of advice."""

    code: str
    severity: Severity
    message: str
    help: str = ""
    span: Span | None = None
    related: tuple[Span, ...] = ()

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    @property
    def file(self) -> str | None:
        return self.span.file if self.span else None

    def __str__(self) -> str:
        headline = f"{self.severity}[{self.code}]: {self.message}"
        return f"{headline}\nhelp: {self.help}" if self.help else headline


class CudaMagicError(Exception):
    """A cell or a launch failed; `diagnostics` says why."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def errors(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]


def refuse(diagnostics: Iterable[Diagnostic]) -> None:
    """Raise `CudaMagicError` with all of `diagnostics` if one of them is an error."""
    found = tuple(diagnostics)
    if errors(found):
        raise CudaMagicError(found)


@dataclass(frozen=True)
class Finding:
    """What a rule yields: a diagnostic that still lacks the rule's code and severity."""

    message: str
    help: str = ""
    span: Span | None = None
    related: tuple[Span, ...] = ()


@dataclass(frozen=True)
class Rule:
    code: str
    severity: Severity
    page: str


RULES: dict[str, Rule] = {}
"""The rules of every module imported so far, by code."""


def rule(
    code: str, severity: Severity = "error"
) -> Callable[[Callable[P, Iterable[Finding]]], Callable[P, list[Diagnostic]]]:
    """Make a generator of findings the source of the diagnostic `code`.

    Its docstring is the page that `%cuda_explain` and the manual show: an explanation, then indented
    `Setup:` (Python, with NumPy as `np`), `Wrong:` and `Right:` sections. The last two each hold a cell,
    from its magic line on, after any Python of their own, and the tests run them. A rule about the
    machine, which no cell can provoke, has only the explanation.
    """

    def register(check: Callable[P, Iterable[Finding]]) -> Callable[P, list[Diagnostic]]:
        RULES[code] = Rule(code, severity, check.__doc__ or "")
        return _reporting(check, code, severity)

    return register


def also(
    code: str, severity: Severity = "error"
) -> Callable[[Callable[P, Iterable[Finding]]], Callable[P, list[Diagnostic]]]:
    """Make a generator of findings a further source of `code`, whose rule and page are elsewhere.

    One mistake has one code, whichever layer finds it.
    """
    return lambda check: _reporting(check, code, severity)


def _reporting(check: Callable[P, Iterable[Finding]], code: str, severity: Severity) -> Callable[P, list[Diagnostic]]:
    @functools.wraps(check)
    def diagnose(*args: P.args, **kwargs: P.kwargs) -> list[Diagnostic]:
        return [Diagnostic(code, severity, f.message, f.help, f.span, f.related) for f in check(*args, **kwargs)]

    return diagnose

"""Errors, warnings and notes with the code that they mean, and then what became of the arrays."""

from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.display import summary, wording
from cudamagic.display.excerpts import Excerpt, excerpts, underlined
from cudamagic.display.templating import fill
from cudamagic.model.report import Report

_MOST_SHOWN = 10
_MARKUP_BUDGET = 40_000  # characters
_LONGEST_MESSAGE = 3000
_ORDER = ("error", "warning", "note")


class Problem(NamedTuple):
    severity: str
    code: str
    message: str
    help: str
    excerpts: list[Excerpt]


def _problem(report: Report, diagnostic: Diagnostic) -> Problem:
    message, help = (wording.shorten(text, _LONGEST_MESSAGE) for text in (diagnostic.message, diagnostic.help))
    return Problem(diagnostic.severity, diagnostic.code, message, help, excerpts(report, diagnostic))


def _problems(report: Report, most: int) -> list[Problem]:
    gravest_first = sorted(report.diagnostics, key=lambda diagnostic: _ORDER.index(diagnostic.severity))
    return [_problem(report, diagnostic) for diagnostic in gravest_first[:most]]


def _left_out(report: Report, most: int) -> str:
    more = len(report.diagnostics) - most
    return f"... and {more:,} more; -o NAME keeps them all, in NAME.diagnostics." if more > 0 else ""


def _place(span: Span) -> str:
    place = f"{span.file}:{span.line}" if span.file else f"line {span.line}"
    return f"{place}: {span.label}" if span.label else place


def _excerpt_lines(excerpt: Excerpt, is_first: bool) -> Iterator[str]:
    width = max([3, *(len(str(quote.number)) for quote in excerpt.quotes)])
    if excerpt.quotes and (excerpt.file or not is_first):
        yield f"{'':{width}}--> {excerpt.file or 'this cell'}"
    for quotes in excerpt.lines:
        yield f"{quotes[0].number:{width}} | {quotes[0].text}"
        yield from (f"{'':{width}} | {mark}" for quote in quotes for mark in quote.marks)
    for span in excerpt.unquoted:
        yield f"{'':{width}}--> {_place(span)}"


def lines(report: Report) -> list[str]:
    found: list[str] = []
    for problem in _problems(report, _MOST_SHOWN):
        found.append(f"{problem.severity}[{problem.code}]: {problem.message}")
        for index, excerpt in enumerate(problem.excerpts):
            found += _excerpt_lines(excerpt, index == 0)
        if problem.help:
            found.append(f"help: {problem.help}")
    return found + [line for line in (_left_out(report, _MOST_SHOWN), summary.outcome(report)) if line]


def markup(report: Report, most: int = _MOST_SHOWN) -> str:
    outcome = summary.outcome(report)
    if not report.diagnostics and not outcome:
        return ""
    problems, left_out = _problems(report, most), _left_out(report, most)
    part = fill(
        "problems.html", problems=problems, left_out=left_out, outcome=outcome, place=_place, underlined=underlined
    )
    return markup(report, most // 2) if len(part) > _MARKUP_BUDGET and most > 1 else part

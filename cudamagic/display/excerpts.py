"""The lines of the user's code that a diagnostic points at."""

import os
import re
import unicodedata
from itertools import groupby, islice
from typing import NamedTuple

from cudamagic.cell.pasted import without_colours
from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.display.wording import shorten, visible
from cudamagic.model.report import Report

_TOKEN = re.compile(r"\w+|\S")
_LONGEST_LINE = 160
_SCREEN = 100  # columns
_MOST_SPANS = 6


class Quote(NamedTuple):
    """One line, cut around the part that is meant."""

    number: int
    before: str
    marked: str
    after: str
    label: str
    primary: bool

    @property
    def text(self) -> str:
        return self.before + self.marked + self.after

    @property
    def indent(self) -> str:
        return " " * _width(self.before)

    @property
    def carets(self) -> str:
        return ("^" if self.primary else "-") * max(_width(self.marked), 1)

    @property
    def marks(self) -> list[str]:
        """The line that underlines it, and another for a label that would run off the screen."""
        underline = self.indent + self.carets
        if not self.label or len(underline) + len(self.label) < _SCREEN:
            return [f"{underline} {self.label}".rstrip()]
        return [underline, self.indent[: max(_SCREEN - len(self.label), 0)] + self.label]


class Excerpt(NamedTuple):
    file: str | None
    quotes: list[Quote]
    unquoted: list[Span]  # places whose text cannot be had

    @property
    def lines(self) -> list[list[Quote]]:
        """The quotes of each line."""
        return [list(alike) for _, alike in groupby(self.quotes, lambda quote: (quote.number, quote.text))]


def underlined(quotes: list[Quote]) -> list[tuple[str, Quote | None]]:
    """The text of one line in pieces, each with the quote that marks it. The primary one lies over the others."""
    text = quotes[0].text + " "  # a missing semicolon is marked past the end
    markers: list[Quote | None] = [None] * len(text)
    for quote in sorted(quotes, key=lambda quote: quote.primary):
        start, length = len(quote.before), max(len(quote.marked), 1)
        markers[start : start + length] = [quote] * length
    pieces = groupby(zip(text, markers, strict=True), lambda pair: pair[1])
    return [("".join(character for character, _ in pairs), quote) for quote, pairs in pieces]


def source_line(report: Report, file: str | None, number: int) -> str | None:
    for source in report.sources:
        if source.name == file and (line := source.line(number)) is not None:
            return line.rstrip("\r")
    if file is None or number < 1 or not os.path.isfile(file):
        return None
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as lines:
            return next((line.rstrip("\n") for line in islice(lines, number - 1, None)), None)
    except OSError:
        return None


def printable(code: str) -> str:
    return visible(code).replace("\t", "    ")


def excerpts(report: Report, diagnostic: Diagnostic) -> list[Excerpt]:
    """One for each file, starting with the file of the diagnostic's own span."""
    spans = [span for span in (diagnostic.span, *diagnostic.related) if span][:_MOST_SPANS]
    files = list(dict.fromkeys(span.file for span in spans))
    spans.sort(key=lambda span: (files.index(span.file), span.line))
    found = []
    for file, in_file in groupby(spans, lambda span: span.file):
        excerpt = Excerpt(file, [], [])
        for span in in_file:
            line = source_line(report, file, span.line)
            if line is None:
                excerpt.unquoted.append(span)
            else:
                excerpt.quotes.append(_quote(without_colours(line), span, span is diagnostic.span))
        found.append(excerpt)
    return found


def marked_range(line: str, span: Span) -> tuple[int, int]:
    if span.column is None:
        return len(line) - len(line.lstrip()), len(line.rstrip())
    start = min(max(span.column - 1, 0), len(line))
    token = _TOKEN.match(line, start)
    return start, start + (span.length or (len(token[0]) if token else 1))


def _quote(line: str, span: Span, primary: bool) -> Quote:
    start, end = marked_range(line, span)
    before, marked, after = line[:start], line[start:end], line[end:].rstrip()
    if len(line) > _LONGEST_LINE:
        before = shorten(before[::-1], _LONGEST_LINE // 3)[::-1]
        marked, after = shorten(marked, _LONGEST_LINE * 2 // 3), shorten(after, _LONGEST_LINE // 3)
    label = visible(shorten(span.label, _LONGEST_LINE))
    return Quote(span.line, printable(before), printable(marked), printable(after), label, primary)


def _width(text: str) -> int:
    """In a terminal's columns: two for a CJK character, none for an accent or a zero-width space."""
    shown = (character for character in text if unicodedata.category(character) not in ("Mn", "Cf"))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in shown)

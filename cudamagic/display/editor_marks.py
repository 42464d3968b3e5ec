"""Diagnostics for the editor to underline, with the edits that their help spells out. `labextension/` shows them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from cudamagic.diagnostics import Diagnostic
from cudamagic.display.excerpts import marked_range
from cudamagic.display.wording import shorten

_MOST_MARKS = 10
_LONGEST_LINE = 1000

_LAUNCH = r"[\w:]+(?:<[^<>;]*>)?\s*<<<.*?>>>"
_COPY_KIND = r"cudaMemcpy\w+To\w+"
_VALUE = r"""(?:"[^"]*"|\((?:[^()]|\([^()]*\))*\)|[^\s;(])+"""
_FLAG = rf"(--(?:grid|block|shared))[ =]+{_VALUE}"


@dataclass(frozen=True)
class Fix:
    line: int
    text: str  # of the whole line, so that the editor can tell whether it has been edited since
    replacement: str
    code: str  # as the help gives it


@dataclass(frozen=True)
class Mark:
    line: int
    text: str
    start: int  # in characters
    end: int
    severity: str
    message: str
    fix: Fix | None


def marks(diagnostics: tuple[Diagnostic, ...], cell: str) -> list[Mark]:
    """Those that point into `cell`, the text in the editor."""
    lines = cell.split("\n")
    found = []
    for diagnostic in diagnostics:
        span = diagnostic.span
        if not span or span.file or not 0 < span.line <= len(lines) or len(lines[span.line - 1]) > _LONGEST_LINE:
            continue
        text = lines[span.line - 1]
        start, end = marked_range(text, span)
        start = min(start, max(len(text) - 1, 0))  # a missing semicolon is reported past the end
        is_advice = diagnostic.severity == "note"  # which may not suit the kernel, so no click should apply it
        fix = None if is_advice else next(_fixes(diagnostic, lines, span.line, start, end), None)
        found.append(Mark(span.line, text, start, end, diagnostic.severity, shorten(str(diagnostic), 600), fix))
    return found[:_MOST_MARKS]


def _fixes(diagnostic: Diagnostic, lines: list[str], number: int, start: int, end: int) -> Iterator[Fix]:
    """An edit is offered only where its place is certain. The help's later lines are alternatives, and are ignored."""
    help, text = diagnostic.help.partition("\n")[0], lines[number - 1]
    for pattern in (_LAUNCH, _COPY_KIND):
        if code := re.search(rf"\bwrite ({pattern})", help):
            places = list(re.finditer(pattern, text))
            for place in places:
                if len(places) == 1 or place.start() <= start < place.end():
                    yield Fix(number, text, text[: place.start()] + code[1] + text[place.end() :], code[1])
    code, first = re.search(rf"\bwrite ((?:{_FLAG} ?)+)", help), re.search(_FLAG, text)
    if code and first and "--size" not in text and not text.endswith("\\"):
        flags, others = code[1].strip(" ,"), re.sub(rf"\s*{_FLAG}", "", text[first.end() :])
        yield Fix(number, text, text[: first.start()] + flags + others, flags)
    code, marked = re.match(r"did you mean (\S+)\?", help), text[start:end]
    if code and re.fullmatch(r"[-\w:]+", marked) and marked in diagnostic.message:
        yield Fix(number, text, text[:start] + code[1] + text[end:], code[1])
    if code := re.fullmatch(r"add (#include <[\w./]+>)", help):
        for at, line in enumerate(lines, 1):
            if line.lstrip().startswith("%%") and not line.endswith("\\"):
                yield Fix(at, line, f"{line}\n{code[1]}", code[1])

"""What the user has accepted, by `--allow CODE` or by the comment `// cudamagic: allow CODE`."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.model.source import Source

SURVIVABLE = (
    "race",
    "unwritten-shared",
    "unset-value",
    "index-past-row",
    "stale-load",
    "divergent-barrier",
    "bad-warp-mask",
    "division-by-zero",
    "missing-synchronize",
    "stream-race",
)
"""The errors after which a run can go on. No other error can be waived."""

_MARKER = "cudamagic:"
_STRING_OR_WAIVER = re.compile(rf'"(?:\\.|[^"\\])*"|{_MARKER}\s*allow\b[\s:=(\[]*(?P<words>[-\w, \t]*)')
_COMMENT_ALONE = re.compile(rf"\s*(//.*|/\*((?!\*/).)*(\*/\s*)?|#\s*{_MARKER}.*)")


class Comment(NamedTuple):
    """One code that a comment allows."""

    code: str  # empty if the comment names none
    span: Span
    stands_alone: bool  # its line has no code for it to apply to


@dataclass(frozen=True)
class Waivers:
    everywhere: frozenset[str] = frozenset()
    lines: frozenset[tuple[str, str | None, int]] = frozenset()  # a code, and a file and a line as in `Span`

    @classmethod
    def of(cls, allow: Iterable[str], sources: Iterable[Source]) -> Self:
        lines = frozenset((code, span.file, span.line) for code, span, _ in comments(sources))
        return cls(frozenset(allow), lines)

    @property
    def codes(self) -> frozenset[str]:
        """Those that are allowed on at least one line."""
        return self.everywhere.union(code for code, _, _ in self.lines)

    @property
    def exceptions(self) -> str:
        """Words to end a sentence about what was checked; empty if no error is allowed."""
        allowed = ", ".join(code for code in SURVIVABLE if code in self.codes)
        return f", except where the cell allows {allowed}" if allowed else ""

    def allow(self, code: str, span: Span | None) -> bool:
        return code in self.everywhere or (span is not None and (code, span.file, span.line) in self.lines)

    def cover(self, found: Diagnostic) -> bool:
        """A comment on any of the lines that a diagnostic points at is enough."""
        return any(self.allow(found.code, span) for span in (found.span, *found.related))


NO_WAIVERS = Waivers()


def has_comments(text: str) -> bool:
    """Whether `text` may hold a comment that allows something."""
    return _MARKER in text


def comments(sources: Iterable[Source]) -> Iterator[Comment]:
    """A comment may name several codes, and then give its reason: `// cudamagic: allow race, since any winner does`."""
    for source in dict.fromkeys(each for each in sources if has_comments(each.text)):
        for number, line in enumerate(source.text.split("\n"), start=source.first_line):
            for match in _STRING_OR_WAIVER.finditer(line) if has_comments(line) else ():
                if match["words"] is not None:
                    first, *rest = re.findall(r"\w[-\w]*", match["words"]) or [""]
                    span = Span(number, match.start() + 1, len(match[0].rstrip()), source.name)
                    for code in (first, *itertools.takewhile(lambda word: word in SURVIVABLE or "-" in word, rest)):
                        yield Comment(code, span, bool(_COMMENT_ALONE.fullmatch(line)))


def is_fatal(diagnostics: Iterable[Diagnostic]) -> bool:
    """Whether one of a launch's diagnostics is an error after which the run cannot go on."""
    return any(found.severity == "error" and found.code not in SURVIVABLE for found in diagnostics)

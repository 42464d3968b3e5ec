"""The user's part of the preprocessed C++ that nvcc hands to the host compiler, as tokens.

nvcc prints that code anew, in one style, which makes it simple to parse: macros are expanded, device code is gone, an
operation inside another is in parentheses, only binary operators have a space on each side, and the `<` of a template
has none before it. `k<<<g, b>>>(x)` has become `(__cudaPushCallConfiguration(g, b)) ? (void)0 : k(x)`.
"""

import itertools
import os
import re
from collections.abc import Iterator, Sequence

from cudamagic.cell.tokens import CLOSERS, OPENERS, Token, lex, spell, text_at, vocabulary
from cudamagic.diagnostics import CELL_FILE, Span
from cudamagic.model.launch import Written
from cudamagic.model.source import Source

_LINE_MARKER = re.compile(r'\n# (\d+) "(.*)".*')
_BINARY = vocabulary("* / % + - << >> < > <= >= == != & ^ | && || ? : = += -= *= /= %= &= |= ^= <<= >>=")
_MOST_LINES = 6  # of one statement, in which an expression is looked for


class HostCode:
    """A part of it is a `range` of indices into `tokens`."""

    def __init__(self, text: str, sources: Sequence[Source]) -> None:
        self.tokens: list[Token] = []
        self._places: list[tuple[Source, int]] = []
        for source, line, start, end in _users_regions(text, sources):
            counted = start
            for token in lex(text[start:end], directives=True):
                line += text.count("\n", counted, start + token.start)
                counted = start + token.start
                if token.kind != "directive":
                    self.tokens.append(Token(token.text, token.kind, counted, start + token.end, token.spaced))
                    self._places.append((source, line))
        self.partner = _pair_brackets(self.tokens)

    def at(self, index: int) -> str:
        return text_at(self.tokens, index)

    def words(self, part: range) -> list[str]:
        return [token.text for token in self.tokens[part.start : part.stop]]

    def spelled(self, part: range) -> str:
        return spell(self.tokens[part.start : part.stop])

    def after(self, index: int) -> int:
        """The index after a token, or after all that it brackets."""
        return max(index, self.partner.get(index, index)) + 1

    def inside(self, opener: int) -> range:
        return range(opener + 1, self.after(opener) - 1)

    def outer(self, part: range) -> Iterator[int]:
        """The indices of the tokens that are in no brackets, and of the brackets that open."""
        index = part.start
        while index < part.stop:
            yield index
            index = self.after(index)

    def items(self, opener: int) -> list[range]:
        """The comma-separated parts between a pair of brackets."""
        inside = self.inside(opener)
        commas = [index for index in self.outer(inside) if self.at(index) == ","]
        bounds = zip([opener, *commas], [*commas, inside.stop], strict=True)
        return [range(before + 1, end) for before, end in bounds if before + 1 < end]

    def expression_from(self, start: int) -> range:
        rest = self.outer(range(start, len(self.tokens)))
        return range(start, next((index for index in rest if self.at(index) in (",", ";", *CLOSERS)), start))

    def bare(self, part: range) -> range:
        """Without the parentheses round the whole of it."""
        while part and self.at(part.start) == "(" and self.after(part.start) == part.stop:
            part = part[1:-1]
        return part

    def operators(self, part: range) -> list[int]:
        """The indices of its outermost binary operators, and of the `?` and `:` of a conditional."""
        return [
            index
            for index in self.outer(part)
            if self.at(index) in _BINARY
            and part.start < index < part.stop - 1
            and self.tokens[index].spaced
            and self.tokens[index + 1].spaced
        ]

    def arguments_of(self, name: int) -> list[range] | None:
        """The arguments of the call whose function is named at that index; None if it is no call."""
        opener = self.after(name + 1) if self.at(name + 1) == "<" else name + 1
        return self.items(opener) if self.at(opener) == "(" else None

    def line(self, index: int) -> Span:
        source, line = self._places[index]
        return Span(line, file=source.name)

    def quote(self, part: range) -> Written:
        """As the user wrote it, with its columns, if it is found in its statement. Else as nvcc printed it."""
        part = self.bare(part)
        source, first = self._places[part.start]
        printed = re.sub(r"(?<![\w>])\(([\w.]+)\)(?![\w(])", r"\1", self.spelled(part).replace("this->", ""))
        earlier = itertools.takewhile(lambda each: self._places[each] == (source, first), reversed(range(part.start)))
        before = self.spelled(range(min(earlier, default=part.start), part.start))
        for any_number in (False, True):  # a macro may stand for a number
            pattern = _pattern(printed, any_number)
            found = [(number, each) for number, line in _statement(source, first) for each in pattern.finditer(line)]
            if found and (len(found) == 1 or not any_number):
                number, match = found[min(len(pattern.findall(before)), len(found) - 1)]
                start, end = _balanced(match.string, *match.span())
                return Written(match.string[start:end], Span(number, start + 1, end - start, source.name))
        return Written(printed, self.line(part.start))


def _statement(source: Source, first: int) -> Iterator[tuple[int, str]]:
    """The numbered lines from `first` to the end of its statement, without comments."""
    for number in range(first, first + _MOST_LINES):
        line = (source.line(number) or "").partition("//")[0]
        yield number, line
        if line.rstrip().endswith((";", "{", "}")):
            return


def _users_regions(text: str, sources: Sequence[Source]) -> Iterator[tuple[Source, int, int, int]]:
    """The stretches of `text` that come from `sources`: each one's source, first line, start and end."""
    by_path = {os.path.abspath(source.name) if source.name else CELL_FILE: source for source in sources}
    found: dict[str, Source | None] = {}
    markers = list(_LINE_MARKER.finditer(text))
    for marker, end in zip(markers, [*(each.start() for each in markers[1:]), len(text)], strict=True):
        if (file := marker[2]) not in found:
            path = re.sub(r"\\(.)", r"\1", file)
            found[file] = by_path.get(path) or by_path.get(os.path.abspath(path))
        if source := found[file]:
            yield source, int(marker[1]) - 1, marker.end(), end


def _pair_brackets(tokens: Sequence[Token]) -> dict[int, int]:
    """Each bracket's partner, in both directions, the angle brackets of templates included."""
    partner: dict[int, int] = {}
    opened: list[int] = []
    for index, token in enumerate(tokens):
        text = token.text
        if text in OPENERS or (text == "<" and not token.spaced and text_at(tokens, index - 1) != "operator"):
            opened.append(index)
            continue
        if text in CLOSERS or text == ";":
            while opened and tokens[opened[-1]].text == "<":
                opened.pop()
        if opened and (text in CLOSERS or (text == ">" and tokens[opened[-1]].text == "<")):
            partner[index] = opened.pop()
            partner[partner[index]] = index
    return partner


def _pattern(printed: str, any_number: bool) -> re.Pattern[str]:
    """Matches the expression with any spaces and parentheses, and with its numbers spelled in any way."""
    words = []
    for token in lex(printed):
        if token.kind == "number":
            digits = re.escape(re.sub(r"(\.0)?[ULF]*$", "", token.text))
            words.append(r"[\w.']+" if any_number else digits + r"\.?0?[uUlLfF]*")
        elif token.text not in ("(", ")"):
            words.append(re.escape(token.text))
    return re.compile(r"(?<![\w.])" + r"[\s()]*".join(words) + r"(?!\w)(?:\(\))?")


def _balanced(line: str, start: int, end: int) -> tuple[int, int]:
    """Widened by the parentheses that pair with those inside."""
    depth = 0
    for mark in line[start:end]:
        depth += (mark == "(") - (mark == ")")
        if depth < 0:
            depth, start = 0, max(line.rfind("(", 0, start), 0)
    for _ in range(depth):
        end = line.find(")", end) + 1 or end
    return start, end

"""C++ tokens, and the brackets that group them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)"
_QUOTED = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'"""
LITERAL = rf"""(?:u8|[uUL])?(?:R"(?P<fence>[^\s()\\]{{0,16}})\(.*?\)(?P=fence)"|{_QUOTED})"""
NUMBER = r"\.?[0-9](?:[eEpP][+-]|'\w|[\w.])*"
# Of four or more `>` before a `(`, the last three may close a launch, so no `>>` may straddle that boundary.
_IN_A_LINE = (
    rf"(?P<space>\s|\\\n|{COMMENT})|(?P<literal>{LITERAL})|(?P<number>{NUMBER})|(?P<name>(?:[^\W\d]|\$)[\w$]*)"
    r"|(?P<chevrons><\s*<\s*<)"
    r"|(?P<mark>>(?=>>>\s*\()|\.\.\.|::|->|##|\+\+|--|&&|\|\||<<=?|>>=?|[-+*/%&|^<>=!]=|.)"
)
_TOKEN = re.compile(_IN_A_LINE.replace(r"\s|", r"\s+|", 1), re.DOTALL)
_BLANKS = r"[ \t]*(?:/\*[^*]*(?:\*(?!/)[^*]*)*\*/[ \t]*)*"  # spaces and comments, which may come before a `#`
_TOKEN_OR_DIRECTIVE = re.compile(
    rf"(?P<directive>^{_BLANKS}#(?:\\\n|{COMMENT}|{_QUOTED}|[^\n])*)|" + _IN_A_LINE.replace(r"\s|", r"\n|[^\S\n]+|", 1),
    re.DOTALL | re.MULTILINE,
)

OPENERS = frozenset("([{")
CLOSERS = frozenset(")]}")


class Token(NamedTuple):
    """`start` and `end` are offsets into the cell. What a macro's body supplied has those of the macro's use."""

    text: str
    kind: str  # "name", "number", "literal", "mark", "chevrons" or "directive"
    start: int
    end: int
    spaced: bool = True  # whether white space comes before it
    use: tuple[int, int] | None = None  # the outermost use of a macro that it came through
    hidden: frozenset[str] = frozenset()  # the macros that it came from, which cannot expand in it again

    @property
    def extent(self) -> tuple[int, int]:
        return self.use or (self.start, self.end)


Tokens = Sequence[Token]


def lex(text: str, *, directives: bool = False) -> Iterator[Token]:
    """Any text has tokens. `<<<` is one however it is spaced, and so is a whole directive, if they are asked for."""
    spaced = False
    for match in (_TOKEN_OR_DIRECTIVE if directives else _TOKEN).finditer(text):
        kind = match.lastgroup or "mark"
        if kind != "space":
            yield Token("<<<" if kind == "chevrons" else match[0], kind, match.start(), match.end(), spaced)
        spaced = kind == "space"


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


def spell(tokens: Tokens) -> str:
    return "".join(" " * token.spaced + token.text for token in tokens).strip()


def text_at(tokens: Tokens, index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def closer(tokens: Tokens, opener: int) -> int:
    """The index of the bracket that closes the one at `opener`; `len(tokens)` if none does."""
    depth = 0
    for index in range(opener, len(tokens)):
        text = tokens[index].text
        depth += (text in OPENERS) - (text in CLOSERS)
        if depth == 0:
            return index
    return len(tokens)


def outer_level(tokens: Tokens, start: int = 0, end: int | None = None) -> Iterator[int]:
    """The indices from `start` on, leaving out all that follows an opening bracket up to its closing one."""
    index, end = start, len(tokens) if end is None else min(end, len(tokens))
    while index < end:
        yield index
        index = (closer(tokens, index) if tokens[index].text in OPENERS else index) + 1


def angle_closer(tokens: Tokens, opener: int) -> int | None:
    """The index of the `>` that closes the `<` at `opener`, if what lies between could be template arguments."""
    depth = 0
    for index in outer_level(tokens, opener):
        text = tokens[index].text
        if text in (";", "<<<", "||") or text in CLOSERS:
            break
        depth += {"<": 1, ">": -1, ">>": -2}.get(text, 0)
        if depth <= 0:
            return index
    return None


def comma_separated(tokens: Tokens, start: int, end: int, *, types: bool = False) -> list[range]:
    """The items of a list. In `a < b, c > d` the comma separates, as it cannot in `f<b, c>(d)` or among `types`."""
    items, first, resume = [], start, start
    for index in outer_level(tokens, start, end):
        if index < resume:
            continue
        if tokens[index].text == ",":
            items.append(range(first, index))
            first = index + 1
        elif tokens[index].text == "<" and (close := angle_closer(tokens, index)) and close < end:
            resume = close if types or text_at(tokens, close + 1) in ("(", "{", "::") else resume
    return [*items, range(first, end)] if start < end else []


def call_arguments(tokens: Tokens, name: int) -> list[range]:
    """The arguments in the round brackets that follow the token at index `name`; none if no bracket does."""
    return comma_separated(tokens, name + 2, closer(tokens, name + 1)) if text_at(tokens, name + 1) == "(" else []


def integer(text: str) -> int | None:
    """The value of an integer literal."""
    digits = text.replace("'", "").rstrip("uUlL")
    try:
        return int(digits, 8 if digits.isdigit() and digits.startswith("0") else 0)
    except ValueError:
        return None

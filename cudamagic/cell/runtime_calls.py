"""Quotes a call of the CUDA runtime."""

import re
from dataclasses import dataclass
from typing import Self

from cudamagic.cell.sites import Quoter
from cudamagic.cell.tokens import Tokens, closer, comma_separated, text_at
from cudamagic.diagnostics import Span
from cudamagic.model.launch import Written

_BEFORE_A_STATEMENT = (";", "{", "}", ")", "else", "do")
_STATUS_TYPES = ("cudaError_t", "cudaError", "auto", "int")
_CAST_OR_AMPERSAND = re.compile(r"\([\w\s:]+\*[\s*]*\)|\w+_cast<[^()]*>|[&\s]")


@dataclass(frozen=True)
class CallText:
    """A call of the runtime as the user wrote it."""

    name: str
    span: Span | None
    arguments: tuple[Written, ...] = ()
    ignored: bool = False  # whether nothing looks at what it returns

    @classmethod
    def at(cls, quoter: Quoter, start: int) -> Self:
        """`start` is the index of its name among the tokens."""
        tokens = quoter.tokens
        end = min(closer(tokens, start + 1), len(tokens) - 1)
        arguments = tuple(_quote(quoter, part) for part in comma_separated(tokens, start + 2, end))
        return cls(tokens[start].text, quoter.span(range(start, end + 1)), arguments, _is_ignored(tokens, start, end))

    def argument(self, index: int) -> Written:
        return self.arguments[index] if index < len(self.arguments) else Written()

    def pointer_name(self) -> str:
        """`d_x`, of `cudaMalloc((void **)&d_x, bytes)`; empty if the pointer's own name is not there."""
        text = self.argument(0).text
        name = _CAST_OR_AMPERSAND.sub("", text) if "&" in text else ""
        while name.startswith("(") and name.endswith(")"):
            name = name[1:-1]
        return name


def _quote(quoter: Quoter, part: range) -> Written:
    if not part:
        return Written()
    return Written(quoter.text(part, quoter.tokens[part.start - 1]), quoter.span(part))


def _is_ignored(tokens: Tokens, start: int, end: int) -> bool:
    """Whether the call is a statement of its own, or its result goes to a local variable that is never read."""
    if text_at(tokens, end + 1) != ";":
        return False
    if text_at(tokens, start - 1) != "=":
        return text_at(tokens, start - 1) in _BEFORE_A_STATEMENT and not _is_operand(tokens, start)
    uses = [i for i, token in enumerate(tokens) if token.text == text_at(tokens, start - 2)]
    declarations = [i for i in uses if text_at(tokens, i - 1) in _STATUS_TYPES]
    return bool(declarations) and all(i in declarations or text_at(tokens, i + 1) == "=" for i in uses)


def _is_operand(tokens: Tokens, start: int) -> bool:
    """Whether what seems to start a statement is the condition of a `for`, or follows a cast to a type but `void`."""
    depth = 0
    for index in reversed(range(start)):
        text = tokens[index].text
        depth += (text == ")") - (text == "(")
        if depth < 0 or text in ("{", "}"):
            return depth < 0 and tokens[start - 1].text == ";"
        if not depth and tokens[start - 1].text == ")":
            has_head = tokens[index - 1].kind == "name" and tokens[index - 1].text != "return"  # as `if (...)` has
            return not has_head and tokens[index + 1].text != "void"
    return False

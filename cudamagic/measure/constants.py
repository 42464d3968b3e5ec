"""Finds the value that a cell itself gives a tuned name, and puts another in its place."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from cudamagic.arguments import layouts
from cudamagic.cell.items import Item
from cudamagic.cell.tokens import CLOSERS, Token, Tokens, closer, lex, outer_level, text_at, vocabulary
from cudamagic.model.source import Source

_NOT_TYPES = vocabulary("return else case sizeof do and or not new operator")
_QUALIFIERS = vocabulary(
    "const volatile static extern inline constexpr typedef __shared__ __constant__ __managed__ __device__ __host__"
    " __forceinline__ __noinline__"
)
_ALWAYS_CONSTANT = vocabulary("constexpr using enum dim3")


def with_values(source: Source, values: Mapping[str, object]) -> Source:
    """Lines keep their numbers."""
    text = source.text
    for name, value in values.items():
        for start, end, line_end in sorted(_places(text, name), reverse=True):
            gap = " " * (start == end)
            text = text[:start] + gap + spelt(value) + line_end * text.count("\n", start, end) + text[end:]
    return replace(source, text=text)


def declares(text: str, name: str) -> bool:
    """Whether a macro of that name would clash with the text."""
    tokens = list(lex(text, directives=True))
    return has_value(text, name) or any(_follows_type(tokens, at) for at in _uses(tokens, name))


def with_types(source: Source, types: Mapping[str, object], statements: Sequence[Item]) -> Source:
    """A notebook variable cannot hold a type, so in the statements each name is replaced by its type's text."""
    text = source.text
    places = {token.start: token for item in statements for token in item.tokens if token.text in types}
    for start, token in sorted(places.items(), reverse=True):
        if text[start : token.end] == token.text:  # else a macro put it there
            text = text[:start] + spelt(types[token.text]) + text[token.end :]
    return replace(source, text=text)


def has_value(text: str, name: str) -> bool:
    """Whether the text itself makes the name a constant or an alias."""
    return any(_places(text, name))


def is_dtype(value: object) -> TypeGuard[np.dtype[Any] | type[np.generic]]:
    return isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic))


def spelt(value: object) -> str:
    if is_dtype(value):
        return layouts.cpp_name(np.dtype(value)) or str(value)
    if isinstance(value, tuple | list):
        return f"dim3({', '.join(map(spelt, value))})"
    return str(int(value) if isinstance(value, bool) else value)


def _places(text: str, name: str) -> Iterator[tuple[int, int, str]]:
    """The start and end of each value, and how a line may end there."""
    tokens = list(lex(text, directives=True))
    for token in tokens:
        if token.kind == "directive" and (head := re.match(rf"\s*#\s*define\s+{name}(?![\w(])", token.text)):
            offset, body = token.start + head.end(), list(lex(token.text[head.end() :]))
            yield offset + (body[0].start if body else 0), offset + (body[-1].end if body else 0), "\\\n"
    for at in _uses(tokens, name):
        if value := _initialiser(tokens, at):
            yield value[0].start, value[-1].end, "\n"


def _uses(tokens: Tokens, name: str) -> list[int]:
    return [at for at, token in enumerate(tokens) if token.text == name and at]


def _follows_type(tokens: Tokens, at: int) -> bool:
    """Whether a type comes before this name. In `const T* x`, none comes before `T`."""
    before = at - 1
    while before >= 0 and tokens[before].text in _QUALIFIERS:
        before -= 1
    return before >= 0 and tokens[before].kind == "name" and tokens[before].text not in _NOT_TYPES


def _initialiser(tokens: Tokens, at: int) -> Tokens:
    """Only a constant's: a kernel's own `int n = blockDim.x` is not the `n` that is tuned."""
    before = _statement_before(tokens, at)
    words = {token.text for token in before}
    if before and before[0].text == "typedef" and text_at(tokens, at + 1) == ";":
        return before[1:]
    in_a_list = text_at(tokens, at - 1) in (",", "{") and ("enum" in words or _is_declaration(before))
    if not (_follows_type(tokens, at) or in_a_list) or "for" in words:
        return ()
    if text_at(tokens, at + 1) == "=":
        ends = {",", ";", *CLOSERS, *([">"] if "template" in words else [])}
        value = tokens[at + 2 : next((i for i in outer_level(tokens, at + 2) if tokens[i].text in ends), at)]
    elif text_at(tokens, at + 1) in ("(", "{") and text_at(tokens, closer(tokens, at + 1) + 1) in (",", ";"):
        value = tokens[at + 2 : closer(tokens, at + 1)]
    else:
        return ()
    is_literal = all(token.kind != "name" or token.text in ("true", "false") for token in value)
    return value if is_literal or words & _ALWAYS_CONSTANT else ()


def _statement_before(tokens: Tokens, at: int) -> list[Token]:
    """An enum's head is part of each of its enumerators."""
    start = at
    while start and tokens[start - 1].text not in (";", "{", "}") and tokens[start - 1].kind != "directive":
        start -= 1
    head = _statement_before(tokens, start - 1) if text_at(tokens, start - 1) == "{" else []
    return [*(head if any(token.text == "enum" for token in head) else ()), *tokens[start:at]]


def _is_declaration(before: Tokens) -> bool:
    """Whether the statement so far is `type name ...,` with no bracket left open."""
    return (
        len(before) > 2
        and before[0].kind == before[1].kind == "name"
        and before[0].text not in _NOT_TYPES
        and (len(before) - 1 in outer_level(before))
    )

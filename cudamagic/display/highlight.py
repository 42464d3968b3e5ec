"""Colours a line of CUDA C++."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pygments.lexer import Lexer

Piece = tuple[str, str]
"""Some text, and its kind: a key of `syntax` in style.html, or empty."""

_KINDS = {
    "Token.Comment.Preproc": "keyword",
    "Token.Comment": "comment",
    "Token.Keyword.Type": "type",
    "Token.Keyword": "keyword",
    "Token.Name.Builtin": "type",
    "Token.Literal.Number": "number",
    "Token.Literal.String": "string",
}


@functools.cache
def _lexer() -> "Lexer":
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name("cuda")


@functools.lru_cache(maxsize=1024)
def highlight(line: str) -> tuple[Piece, ...]:
    if line.lstrip().startswith("%"):  # a magic line is not C++
        return ((line, ""),)
    pieces: list[Piece] = []
    for at, token, text in _lexer().get_tokens_unprocessed(line + "\n"):
        kind = next((kind for prefix, kind in _KINDS.items() if str(token).startswith(prefix)), "")
        text = text[: max(len(line) - at, 0)]  # without the newline that the lexer needs
        if pieces and (pieces[-1][1] == kind or pieces[-1][0].isspace()):  # fewer pieces make less markup
            text = pieces.pop()[0] + text
        if text:
            pieces.append((text, kind))
    return tuple(pieces)

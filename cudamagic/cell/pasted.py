"""Makes text that was pasted from a web page, or saved on another system, plain."""

import re

from cudamagic.cell.tokens import COMMENT, LITERAL, NUMBER

_INVISIBLE = "\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_BLANK = "\u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_UNUSUAL = re.compile(
    rf"(?P<kept>{COMMENT}|{LITERAL}|{NUMBER})|(?P<invisible>[{_INVISIBLE}])|(?P<blank>[{_BLANK}])", re.DOTALL
)
_PADDED_CONTINUATION = re.compile(rf"\\[ \t{_BLANK}]+$", re.MULTILINE)
_COLOUR = re.compile(r"[\x1b\u241b](?:\[[\d;:]*[mK]|\(B)")  # the second is how some editors show the first
_COLOUR_IN_CODE = re.compile(f"{COMMENT}|{LITERAL}|{NUMBER}|(?P<colour>{_COLOUR.pattern})", re.DOTALL)


def clean(text: str) -> str:
    """Unusual spaces become plain ones and invisible marks go, except in strings and comments.

    Every visible character stays in its line, and in the column where the user sees it.
    """
    text = without_colours(text.replace("\r\n", "\n").replace("\r", "\n"))
    if not text.isascii():
        text = _UNUSUAL.sub(lambda match: match["kept"] or (" " if match["blank"] else ""), text)
    return _PADDED_CONTINUATION.sub(r"\\", text)


def without_colours(text: str) -> str:
    """A string may hold colour codes of its own. One in the code means that it was all coloured for a terminal."""
    coloured = _COLOUR.search(text) and any(match["colour"] for match in _COLOUR_IN_CODE.finditer(text))
    return _COLOUR.sub("", text) if coloured else text

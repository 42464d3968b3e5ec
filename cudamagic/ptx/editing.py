"""Cuts and rewrites the text of PTX."""

from collections.abc import Iterable


def edited(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Each edit is a start, an end, and what to put between them. Insertions at one place keep their order."""
    pieces, position = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[0]):
        pieces += [text[position:start], new]
        position = end
    return "".join([*pieces, text[position:]])


def entry_text(ptx: str, symbol: str) -> str:
    """A kernel and what follows it, up to the next kernel. Nothing is parsed, so this cannot fail."""
    return ptx.partition(f".entry {symbol}(")[2].partition(".entry ")[0]

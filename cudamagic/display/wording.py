"""Numbers and names in words, the same in text and in HTML."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np

from cudamagic.model.launch import Dim3

_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)")


def visible(text: str) -> str:
    """`text` with the characters that would command a terminal spelled out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def dim3(dim: Dim3) -> str:
    """As a launch would be written."""
    used = dim.axes
    return str(used[0]) if len(used) == 1 else f"dim3{used}"


def extent(sizes: Sequence[int]) -> str:
    return " x ".join(f"{length:,}" for length in sizes)


def number(value: object) -> str:
    """An array's element, to about the precision of a glance."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple):
        return shorten(f"({', '.join(map(number, value))})", 60)
    return f"{value:.6g}" if isinstance(value, float | complex) else shorten(" ".join(str(value).split()), 40)


def scaled(amount: float, unit: str) -> str:
    """With a decimal prefix, as in "4.19 MFLOP"."""
    for prefix, scale in (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if amount >= 0.9995 * scale:
            return f"{amount / scale:.3g} {prefix}{unit}"
    return f"{amount:.3g} {unit}"


def columns(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """`rows` as a table. `alignments` has "<" or ">" for each column; the last one stands for the rest."""
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    aligned = alignments.ljust(len(widths), alignments[-1])
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, aligned, widths, strict=False)).rstrip()
        for row in rows
    ]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]

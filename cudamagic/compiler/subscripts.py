"""Finds the lines that index an array inside a larger variable.

`s.v[i]` and `tile[0][i]` compile to the same code as `((float*)&s)[i]`, which may rightly run on past that array.
Only the text tells them apart.
"""

import re
from collections.abc import Collection, Sequence

from cudamagic.compiler.text import find_in_code
from cudamagic.model.build import CONSTANT_ROW, Subscripted
from cudamagic.model.source import Source

WARN_OF_SUBSCRIPTS = "--diag-warn=175"
"""Of a constant index past its array, which leaves no trace in the code. CUDA 13 no longer does so by itself."""

_CONSTANT_ROW = r"\[[A-Z_\d\s+-]+\](?=\s*\[)"
# A cast to a pointer or a reference, an index after parentheses, and an element's address that is kept or added to.
_FLATTENS = re.compile(r"[*&]\s*[)>]|\)\s*\[|=\s*&|&\s*[\w.>\[\]-]+\]\s*\+")


def subscripted(member_arrays: Collection[str], sources: Sequence[Source]) -> frozenset[Subscripted]:
    """Each use of one of these members with an index, and of a row whose own index is a constant."""
    members = (rf"\b{re.escape(name)}(?=\s*\[)" for name in member_arrays)
    found = list(find_in_code(re.compile("|".join([_CONSTANT_ROW, *members])), sources))
    flattening = {(span.file, span.line) for span, _ in find_in_code(_FLATTENS, sources)} if found else set()
    return frozenset(
        Subscripted(span.file, span.line, CONSTANT_ROW if text.startswith("[") else text)
        for span, text in found
        if (span.file, span.line) not in flattening
    )

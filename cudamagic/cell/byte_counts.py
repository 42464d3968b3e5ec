"""Counts that are not the number of bytes that a copy or a set was meant to cover."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cudamagic.cell.runtime_calls import CallText
from cudamagic.cell.tokens import Tokens, integer, text_at
from cudamagic.diagnostics import Finding, Span, also, rule
from cudamagic.model.copy_rules import End
from cudamagic.model.ctype import Scalar

SCALING = ("*", "*=", "<<", "<<=")
_OPERAND = re.compile(r"[\w.()\[\]]+")


class Count(NamedTuple):
    """What a count is written with, in the call itself and in the variables that it comes through."""

    text: str
    span: Span
    names_bytes: bool  # as `sizeof` and `x.nbytes` do
    factors: frozenset[int]  # the literals that it is multiplied by
    is_array_size: bool  # it is made of sizes such as `x.size`, and never multiplied


def literal_factors(runs: Sequence[Tokens]) -> frozenset[int]:
    """The numbers that the expressions multiply by, or shift by."""
    return frozenset(
        value if "*" in token.text else 1 << min(value, 64)
        for run in runs
        for index, token in enumerate(run)
        if token.text in SCALING
        for side in ((-1, 1) if token.text == "*" else (1,))
        if (value := integer(text_at(run, index + side)))
    )


@rule("size-in-elements", "warning")
def size_in_elements(call: str, count: Count, nbytes: int, ends: Sequence[End]) -> Iterator[Finding]:
    """`cudaMemset` and `cudaMemcpy` count in bytes. Given a number of elements, they reach only part of the array.

    To reach a part on purpose, write its size with `sizeof`, `x.nbytes` or `x.itemsize`.

    Setup:
        x = np.ones(100, np.float32)
    Wrong:
        %%cuda_launch
        cudaMemset(x, 0, x.size);
    Right:
        %%cuda_launch
        cudaMemset(x, 0, x.nbytes);
    """
    if count.names_bytes or any(end.remaining == nbytes or end.element.size <= 1 for end in ends):
        return
    for end in ends:
        element = end.element
        if element.size in count.factors or integer(count.text) == element.size:
            return
        cuts_a_number = isinstance(element, Scalar) and nbytes % element.size
        if count.is_array_size or end.has_elements(nbytes) or cuts_a_number:
            factor = count.text if _OPERAND.fullmatch(count.text) else f"({count.text})"
            yield Finding(
                f"{call} counts in bytes, but {count.text} looks like a number of elements: {nbytes} bytes are "
                f"{nbytes / element.size:.10g} of the {end.type.size // element.size} elements of {end.name}",
                f"each has {element.size} bytes, so write {factor} * {element.size}; "
                "if you do mean only that part, write its size with sizeof",
                count.span,
            )
            return


@also("size-in-elements", "warning")
def width_in_elements(call: CallText, position: int, width: int, pitches: Mapping[int, int]) -> Iterator[Finding]:
    """For a 2-D copy whose pitch is written as its width times a `sizeof`. `pitches` are by their positions."""
    written = call.argument(position)
    for at, pitch in pitches.items():
        text = call.argument(at).text
        factors = [each.strip() for each in text.split("*")]
        others = [each for each in factors if not each.startswith("sizeof")]
        if width < pitch and len(factors) == 2 and others == [written.text] and integer(written.text) is None:
            problem = f"{call.name} takes its width in bytes, but {written.text} looks like a number of elements"
            yield Finding(problem, f"write {text}, as for the pitch", written.span)
            return


@rule("sizeof-pointer", "warning")
def sizeof_pointer(name: str, remedy: str, span: Span) -> Iterator[Finding]:
    """`sizeof` a pointer is 8, whatever it points to. In statements, an array of the notebook is a pointer too.

    Setup:
        x = np.ones(100, np.float32)
    Wrong:
        %%cuda_launch
        cudaMemset(x, 0, sizeof(x));
    Right:
        %%cuda_launch
        cudaMemset(x, 0, x.nbytes);
    """
    yield Finding(f"sizeof({name}) is 8, the size of a pointer, and not that of the array", remedy, span)

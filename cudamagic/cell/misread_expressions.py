"""Expressions that compile without a warning, but mean something else in C++ than in Python or in mathematics."""

import functools
import re
from collections.abc import Iterator

from cudamagic.cell import byte_counts
from cudamagic.cell.items import Item
from cudamagic.cell.names import Names
from cudamagic.cell.splitter import Cell
from cudamagic.cell.tokens import Tokens, angle_closer, closer, integer, outer_level, spell, text_at, vocabulary
from cudamagic.diagnostics import Diagnostic, Finding, rule

_COMPARISONS = vocabulary("< <= > >=")
_REAL = re.compile(r"\d*\.\d|\d+\.|M_PI")
_REAL_TYPES = vocabulary("float double")
_WEAKER_OPERATORS = vocabulary("&& || and or ? : ; , == != not_eq & bitand | bitor ^ xor = += -= *= &= |= ^=")


@functools.lru_cache(maxsize=32)
def misread_expressions(cell: Cell) -> tuple[Diagnostic, ...]:
    items = (*(item for item in cell.definitions if item.kind == "function"), *cell.statements)
    checks = (chained_comparison, empty_if, integer_division, _lengths_of_pointers)
    found = [each for item in items for check in checks for each in check(cell, item)]
    return tuple({each.message: each for each in reversed(found)}.values())[::-1]


@rule("chained-comparison", "warning")
def chained_comparison(cell: Cell, item: Item) -> Iterator[Finding]:
    """In C++, `0 < i < n` means `(0 < i) < n`. That compares `n` with 0 or 1, so it is almost always true.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void inner(int* x) { int i = threadIdx.x; if (0 < i < 31) x[i] = 1; }
    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void inner(int* x) { int i = threadIdx.x; if (0 < i && i < 31) x[i] = 1; }
    """
    tokens = item.tokens
    for index, token in enumerate(tokens):
        if token.text not in ("if", "while", "for") or text_at(tokens, index + 1) != "(":
            continue
        for start, first, second, end in _chains(tokens, index + 1):
            left, middle = spell(tokens[start:second]), spell(tokens[first + 1 : second])
            rest = spell(tokens[second:end])
            yield Finding(
                f"{left} {rest} is no chain in C++: {left} gives 0 or 1, and that is what is compared next",
                f"write {left} && {middle} {rest}",
                cell.span(tokens[start].extent[0], tokens[end - 1].extent[1]),
            )


def _chains(tokens: Tokens, opener: int) -> Iterator[tuple[int, int, int, int]]:
    """For each `a < b < c` in the brackets at `opener`: its start, its two operators, and its end."""
    end = closer(tokens, opener)
    start, resume, operators = opener + 1, 0, list[int]()
    for index in (*outer_level(tokens, start, end), end):
        text = text_at(tokens, index)
        if index == end or (text in _WEAKER_OPERATORS and index >= resume):
            if len(operators) == 2 and len({tokens[each].text[0] for each in operators}) == 1:
                yield start, operators[0], operators[1], index
            start, operators = index + 1, []
        elif text == "(":
            yield from _chains(tokens, index)
        elif text in _COMPARISONS and index >= resume:
            close = angle_closer(tokens, index) if text == "<" else None
            if close and ("&&" not in spell(tokens[index:close]) or text_at(tokens, close + 1) in ("::", "(", ")")):
                resume = close + 1  # a template's arguments
            else:
                operators.append(index)


@rule("empty-if", "warning")
def empty_if(cell: Cell, item: Item) -> Iterator[Finding]:
    """A `;` straight after `if (...)` is the whole body of the `if`. What follows runs whatever the condition is.

    Setup:
        x = np.zeros(32, np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void mark(int* x) { if (threadIdx.x < 16); x[threadIdx.x] = 1; }
    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void mark(int* x) { if (threadIdx.x < 16) x[threadIdx.x] = 1; }
    """
    tokens, text = item.tokens, cell.source.text
    for index in (at for at, token in enumerate(tokens) if token.text == "if" and not token.use):
        end = closer(tokens, index + 1) + 1
        if text_at(tokens, index + 1) != "(" or text_at(tokens, end) != ";" or text_at(tokens, end + 1) == "else":
            continue
        if not text[tokens[end - 1].extent[1] : tokens[end].extent[0]].strip() and not tokens[end].use:  # no macro
            yield Finding(
                f"this ; ends if {spell(tokens[index + 1 : end])}, so the condition guards nothing",
                "delete the ;",
                cell.span(*tokens[end].extent),
            )


@rule("integer-division", "warning")
def integer_division(cell: Cell, item: Item) -> Iterator[Finding]:
    """Dividing two integers drops the fraction, so `1 / 2` is 0, and `4 / 3 * 3.14` is 3.14.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32
        __global__ void halve(float* x) { x[threadIdx.x] *= 1 / 2; }
    Right:
        %%cuda_launch --grid 1 --block 32
        __global__ void halve(float* x) { x[threadIdx.x] *= 1.0f / 2; }
    """
    tokens = item.tokens
    for index in (at for at, token in enumerate(tokens[1:-1], 1) if token.text == "/"):
        left, _, right = parts = tokens[index - 1 : index + 2]
        if any(each.use for each in parts) or _continues_a_term(tokens, index - 1):
            continue  # a macro has other values too
        above, below = integer(left.text), integer(right.text)
        is_scaled = text_at(tokens, index + 2) == "*" and _REAL.match(text_at(tokens, index + 3))
        if above and below and above % below and (above < below or is_scaled):
            yield Finding(
                f"{spell(parts)} is {above // below}, since dividing two integers drops the fraction",
                f"write {above}.0f / {below}, or check the brackets",
                cell.span(left.start, right.end),
            )


def _continues_a_term(tokens: Tokens, number: int) -> bool:
    """As the 1 of `x * -1 / 2` or of `(float)1 / 2` does. What is divided there is the product, or a float."""
    before = text_at(tokens, number - 1)
    if before not in ("+", "-"):
        return before in ("*", "/", "%", ")")
    if text_at(tokens, number - 2) == ")":  # the sign follows a cast, or else it adds to what is in the brackets
        return text_at(tokens, number - 3) in _REAL_TYPES
    return text_at(tokens, number - 2) in ("*", "/", "%")


def _lengths_of_pointers(cell: Cell, item: Item) -> Iterator[Diagnostic]:
    """`sizeof(x) / sizeof(x[0])`, where `x` is a parameter that is a pointer or is declared as an array."""
    tokens = item.tokens
    for index in range(item.body, len(tokens)) if item.body and "sizeof" in item.words else ():
        words = [token.text for token in tokens[index : index + 6]] if tokens[index].text == "sizeof" else []
        if words[:2] + words[3:] != ["sizeof", "(", ")", "/", "sizeof"]:
            continue
        declaration = Names(tokens, item.body).declaration(index + 2)
        at = declaration.at if declaration and declaration.at < item.body else -2
        is_pointer = text_at(tokens, at - 1) in ("*", "__restrict__") or text_at(tokens, at + 1) == "["
        if is_pointer and text_at(tokens, closer(tokens, index + 6) - 1) != "*":
            span = cell.span(tokens[index].extent[0], tokens[index + 3].extent[1])
            yield from byte_counts.sizeof_pointer(words[2], "pass the number of elements as another parameter", span)

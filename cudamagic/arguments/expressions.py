"""Evaluates the Python on a magic line, and reads sizes from what it gives."""

import ast
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from cudamagic.arguments import argument_rules, numbers
from cudamagic.diagnostics import CudaMagicError, Finding, Span, rule
from cudamagic.model.launch import Dim3, Written
from cudamagic.model.options import Expression

_NO_EXPANSION = "the value is Python already: write n, not $n or {n}, and (16, 16) for several sizes"


@rule("bad-expression")
def bad_expression(flag: str, given: object, problem: str, remedy: str = "") -> Iterator[Finding]:
    """What follows a flag such as `--grid` or `--args` is Python, evaluated in the notebook.

    Brackets or quotes keep an expression with spaces in one piece.

    Setup:
        x = np.ones(64, np.float32)
    Wrong:
        %%cuda_launch --grid x.length//32 --block 32
        __global__ void twice(float* x) { x[blockIdx.x * 32 + threadIdx.x] *= 2; }
    Right:
        %%cuda_launch --grid (x.size // 32) --block 32
        __global__ void twice(float* x) { x[blockIdx.x * 32 + threadIdx.x] *= 2; }
    """
    if isinstance(given, Expression):
        yield Finding(f"--{flag} {given.text} {problem}", remedy, given.span)
    else:
        yield Finding(f"{flag} {problem}", remedy)


def evaluate(flag: str, given: Any, namespace: Mapping[str, Any]) -> Any:
    """The value of a flag: `given` itself, unless it is an expression."""
    if not isinstance(given, Expression):
        return given
    try:
        # A copy, so that the user's namespace gains nothing; globals, so that comprehensions see it too.
        return eval(given.text, {"dim3": Dim3, **namespace})
    except NameError as error:
        raise CudaMagicError(argument_rules.unknown_name(error.name or given.text, namespace, given.span)) from error
    except SyntaxError as error:
        remedy = "put commas between the values, as in --args (x, y, n)" if flag == "args" else ""
        remedy = _NO_EXPANSION if "$" in given.text else remedy
        raise CudaMagicError(bad_expression(flag, given, f"is not a Python expression: {error.msg}", remedy)) from error
    except Exception as error:
        raise CudaMagicError(bad_expression(flag, given, f"raised {type(error).__name__}: {error}")) from error


def shape(flag: str, given: Any, namespace: Mapping[str, Any]) -> Dim3:
    """One to three sizes. Whether a device allows them, or they are whole, is for the checks to say."""
    value = evaluate(flag, given, namespace)
    if (names := getattr(value, "_fields", ())) and set(names) <= set("xyz"):  # a named tuple, in any order
        value = [getattr(value, axis, 1) for axis in "xyz"[: "xyz".index(max(names)) + 1]]
    is_sequence = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
    if is_sequence and not 1 <= len(value) <= 3:
        problem = f"has {len(value)} values, but a size has one to three"
        raise CudaMagicError(bad_expression(flag, given, problem, "give x, (x, y) or (x, y, z)"))
    return Dim3(*(_size(flag, given, axis) for axis in (value if is_sequence else [value])))


def count(flag: str, given: Any, namespace: Mapping[str, Any]) -> int:
    return _size(flag, given, evaluate(flag, given, namespace))


def _size(flag: str, given: Any, value: object) -> int:
    number = numbers.as_number(value)
    if number is None or (isinstance(number, float) and not math.isfinite(number)):
        problem = (
            f"holds {argument_rules.describe(value) if number is None else number}, where a whole number is needed"
        )
        remedy = (
            "for its number of elements, write .size after it" if hasattr(value, "shape") and number is None else ""
        )
        raise CudaMagicError(bad_expression(flag, given, problem, _NO_EXPANSION if isinstance(value, set) else remedy))
    return int(number) if number == int(number) else cast(int, number)  # Dim3 carries a fraction to the checks


def written(given: Any, namespace: Mapping[str, Any]) -> Written:
    """How the user wrote an expression that has been evaluated, with the numbers that its names stand for."""
    if not isinstance(given, Expression):
        return Written()
    values = {name: numbers.as_number(namespace.get(name)) for name in names(given)}
    return Written(given.text, given.span, values=tuple(pair for pair in values.items() if pair[1] is not None))


def names(given: Expression) -> list[str]:
    try:
        return [node.id for node in ast.walk(syntax_tree(given)) if isinstance(node, ast.Name)]
    except SyntaxError:  # evaluating it says so
        return []


def written_items(given: Expression) -> list[Written] | None:
    """The items of a tuple or list that is spelt out."""
    tree, text = syntax_tree(given), given.text.strip()
    if not isinstance(tree, ast.Tuple | ast.List) or any(isinstance(item, ast.Starred) for item in tree.elts):
        return None
    items = []
    for item in tree.elts:
        own = ast.get_source_segment(text, item) or ""
        before = len(text.encode()[: item.col_offset].decode())
        items.append(Written(own, _within(given.span, before, len(own))))
    return items


def syntax_tree(given: Expression) -> ast.expr:
    return ast.parse(given.text.strip(), mode="eval").body


def _within(span: Span | None, offset: int, length: int) -> Span | None:
    return replace(span, column=span.column + offset, length=length) if span and span.column else span

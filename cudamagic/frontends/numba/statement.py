"""Reads `kernel<<<grid, block>>>(x, y)`, or Numba's own `kernel[grid, block](x, y)`. The expressions are Python."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from cudamagic.arguments import expressions
from cudamagic.cell import clean
from cudamagic.diagnostics import CudaMagicError, Span
from cudamagic.frontends.numba.numba_rules import bad_launch
from cudamagic.model.launch import Site, Written
from cudamagic.model.options import Expression, Options
from cudamagic.model.source import Source

_START = re.compile(r"(?:\s*(?:#|//).*\n)*\s*(?P<name>[^\W\d][\w.]*)\s*(?:<\s*<\s*<|\[|\()")
_CHEVRONS = re.compile(r"<\s*<\s*<(.*?)>\s*>\s*>(?=\s*\()", re.DOTALL)
# In Numba's brackets the stream comes third; between chevrons, the shared bytes do.
_PARTS = {"python": ("grid", "block", "stream", "shared"), "chevrons": ("grid", "block", "shared", "stream")}


class Statement(NamedTuple):
    options: Options  # with the launch's sizes as if they had been given by flags
    site: Site
    arguments: tuple[Expression, ...]


def kernel_name(source: Source, options: Options) -> str | None:
    """What the cell starts by launching or, if it is empty, what the magic line names."""
    if start := _START.match(source.text):
        return start["name"]
    return None if source.text.strip() else options.kernel


def look_up(name: str, namespace: Mapping[str, Any]) -> Any:
    """The value of a name that may have dots; None if there is none."""
    first, *rest = name.split(".")
    value = namespace.get(first)
    for attribute in rest:
        value = getattr(value, attribute, None)
    return value


def read(source: Source, name: str, options: Options) -> Statement:
    start = _START.match(source.text)
    assert start
    line = source.first_line + source.text.count("\n", 0, start.start("name"))
    indent = start.start("name") - source.text.rfind("\n", 0, start.start("name")) - 1
    written = clean(source.text[start.start("name") :])

    def bracketed(chevrons: re.Match[str]) -> str:
        return (
            "[".ljust(chevrons.start(1) - chevrons.start()) + chevrons[1] + "]".rjust(chevrons.end() - chevrons.end(1))
        )

    text, with_chevrons = _CHEVRONS.subn(bracketed, written)
    lines = text.split("\n")

    def span(node: ast.expr) -> Span:
        own = lines[node.lineno - 1].encode()
        first = len(own[: node.col_offset].decode())
        last = len(own[: node.end_col_offset if node.end_lineno == node.lineno else None].decode())
        return Span(line + node.lineno - 1, first + 1 + (indent if node.lineno == 1 else 0), last - first)

    def expression(node: ast.expr) -> Expression:
        return Expression(ast.get_source_segment(text, node) or "", span(node))

    whole = Span(line, indent + 1, len(lines[0].rstrip("; ")))
    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise CudaMagicError(bad_launch(name, f"its parts are Python, and this is not: {error.msg}", whole)) from None
    match statements:
        case [ast.Expr(ast.Call(ast.Subscript(kernel, ast.Tuple([_, _, *more] as parts)), given, []))] if len(more) < 3:
            pass
        case [_]:
            problem = "it needs a grid, a block, and arguments without keywords"
            raise CudaMagicError(bad_launch(name, problem, whole))
        case _:
            raise CudaMagicError(bad_launch(name, "nothing can follow it; give each launch a line magic", whole))

    style: Literal["chevrons", "python"] = "chevrons" if with_chevrons else "python"
    flags: dict[str, Any] = dict(zip(_PARTS[style], map(expression, parts), strict=False))
    flags.pop("stream", None)  # a launch always waits for the work on its arrays, and the cell for the launch
    site = Site(style, whole, Written(name, span(kernel)))
    return Statement(replace(options, **flags), site, tuple(map(expression, given)))


def evaluate(arguments: Sequence[Expression], namespace: Mapping[str, Any]) -> tuple[list[object], list[Written]]:
    values, written = [], []
    for argument in arguments:
        if argument.text.startswith("*"):
            items = expressions.evaluate("args", Expression(f"[{argument.text}]", argument.span), namespace)
            values += items
            written += [Written(f"{argument.text[1:]}[{index}]", argument.span) for index in range(len(items))]
        else:
            values.append(expressions.evaluate("args", argument, namespace))
            written.append(Written(argument.text, argument.span))
    return values, written

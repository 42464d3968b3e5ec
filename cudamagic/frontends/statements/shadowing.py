"""A name that an earlier cell defines and the notebook has too. The user cannot see the first from the launch."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cudamagic.arguments import numbers
from cudamagic.arguments.argument_rules import describe
from cudamagic.arguments.packing import fields_by_name
from cudamagic.arguments.views import is_array
from cudamagic.cell import Cell
from cudamagic.cell.items import Item
from cudamagic.cell.tokens import lex
from cudamagic.diagnostics import CudaMagicError, Finding, Span, labelled, rule
from cudamagic.frontends.statements.cell_conflicts import own_macros
from cudamagic.frontends.statements.script import Script
from cudamagic.model.build import Build
from cudamagic.model.source import Source

_MARK = "cudamagic_values_differ"
_DECLARES_TYPE = frozenset({"struct", "class", "union", "typedef", "using", "namespace"})


def names_in_statements(script: Script) -> dict[str, Span | None]:
    """The names that the statements take from outside the running cell, macros included, each with its first use."""
    cell, tokens = script.scope.cell, script.statements.tokens
    own = {name for item in cell.definitions + cell.included for name in item.names} | own_macros(cell).keys()
    typed = {(token.start, token.text) for token in lex(cell.source.text) if token.kind == "name"}
    uses = [(tokens[index].start, tokens[index].text) for index in script.statements.names.free]
    for start, end in dict.fromkeys(token.use for token in tokens if token.use):
        uses += [
            (start + each.start, each.text) for each in lex(cell.source.text[start:end]) if each.text in cell.macros
        ]
    found = sorted((use for use in uses if use in typed and use[1] not in own), reverse=True)
    return {name: cell.span(start, start + len(name)) for start, name in found}


@rule("ambiguous-name")
def ambiguous_name(
    used: Mapping[str, Span | None],
    earlier: Sequence[Cell],
    flagged: Collection[str],
    namespace: Mapping[str, Any],
    compiled: Callable[[Source], Build],
) -> Iterator[Finding]:
    """A launch sees the constants, macros and `-D` flags of its kernel's cell, and the notebook's variables.

    If both have a name, with different values, either could be meant. Where the values agree, nothing is said.

    Setup:
        x, n = np.zeros(64, np.int32), 64
        get_ipython().run_cell_magic("cuda_launch", "", "const int n = 8; __global__ void k(int* x) { x[n] = 1; }")
    Wrong:
        %%cuda_launch
        k<<<1, n>>>(x);
    Right:
        threads = n
        %%cuda_launch
        k<<<1, threads>>>(x);
    """
    for name, span in used.items():
        if name not in namespace or not _could_be_meant(value := namespace[name]):
            continue
        is_flag = name in flagged and numbers.as_number(value) is not None  # a list may be the values of --tune
        for cell, place in [(earlier[-1], None)] if is_flag else _definitions(name, earlier):
            if not _agrees(cell, name, value, compiled):
                number = numbers.as_number(value)
                owner = f"an earlier cell's -D {name}" if is_flag else cell.source.name
                yield Finding(
                    f"{name} has two meanings here: it is {describe(value) if number is None else number} in the "
                    f"notebook, and {owner}, which this launch is compiled with, defines it otherwise",
                    f"rename one of them, or give both the same value; to use that of {owner}, del {name}",
                    span,
                    labelled(place, "defined here"),
                )
                break


def _could_be_meant(value: object) -> bool:
    is_data = isinstance(value, tuple | list | complex) or is_array(value) or fields_by_name(value) is not None
    return is_data or numbers.as_number(value) is not None


def _definitions(name: str, cells: Iterable[Cell]) -> Iterator[tuple[Cell, Span | None]]:
    """Where constants, host variables, enumerators and macros have that name. Device variables do not count."""
    for cell in cells:
        macro = cell.macros.get(name)
        if macro and macro.parameters is None and macro.start is not None:
            yield cell, Span(cell.position(macro.start)[0], file=cell.source.name)
        elif macro and macro.parameters is None and any(_defines(path, name) for path in cell.stamps):
            yield cell, None
        for item in cell.definitions + cell.included:
            if name not in item.names or item.kind not in ("variable", "other") or _needs_qualifying(name, item, cell):
                continue
            is_constant = not item.spaces or "constexpr" in item.words
            if is_constant and ("enum" in item.words or item.tokens[0].text not in _DECLARES_TYPE):
                yield cell, cell.span(*item.extent) if item in cell.definitions else None


def _needs_qualifying(name: str, item: Item, cell: Cell) -> bool:
    """Whether `item` declares `name` in a namespace, and no `using` brings it out."""
    outermost = ([token.text for token in each.tokens] for each in cell.definitions + cell.included if not each.scope)
    used = [[word for word in words if word.isidentifier()] for words in outermost if words[0] == "using"]
    return (
        bool(item.scope)
        and ["using", "namespace", *item.scope] not in used
        and ["using", *item.scope, name] not in used
    )


def _defines(header: Path, macro: str) -> bool:
    """Tells the macro of a header of the user's from one that a flag or a library gives."""
    return header.is_file() and bool(re.search(rf"#\s*define\s+{macro}\b", header.read_text(errors="replace")))


def _agrees(cell: Cell, name: str, value: object, compiled: Callable[[Source], Build]) -> bool:
    """The compiler is asked, with a kernel that optimises to nothing if the two values are equal."""
    parts = {name: value}
    if isinstance(value, tuple | list) and len(value) <= 3:
        parts = {f"dim3({name}).{axis}": size for axis, size in zip("xyz", (*value, 1, 1, 1), strict=False)}
    tests = []
    for expression, part in parts.items():
        number = numbers.as_number(part)
        if number is None or not abs(number) < (math.inf if isinstance(number, float) else 2**64):
            return False
        literal = repr(number) if isinstance(number, float) else f"{number:d}"
        rounded = f" || ({expression}) == (float){literal}" * isinstance(number, float)
        tests.append(f"(({expression}) == {literal}{rounded})")
    probe = f'__global__ void __cudamagic_probe() {{ if (!({" && ".join(tests)})) asm volatile("// {_MARK}"); }}'
    try:
        return _MARK not in compiled(replace(cell.source, text=f"{cell.source.text}\n\n{probe}\n")).ptx
    except CudaMagicError:  # it is no number
        return False

"""Compiles a cell again without the host code that nothing calls, if that is where the compiler stopped."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from cudamagic.cell import unused
from cudamagic.cell.items import Item
from cudamagic.cell.names import Names
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, errors, rule
from cudamagic.frontends.statements.reuse import Scope

T = TypeVar("T")


def compile_what_is_used(scope: Scope, compile: Callable[[Scope], T]) -> tuple[T, list[Diagnostic]]:
    """What `compile` gives for the scope, or else for its used part, with a note that says so."""
    try:
        return compile(scope), []
    except CudaMagicError as error:
        first = next(iter(errors(error.diagnostics)), None)
        if first is None or not _may_be_valid_on_the_host(first, scope) or not (item := _unused_at(first, scope)):
            raise
        if _is_a_typo(first, item, scope):
            raise
    return compile(scope.trimmed), unused_code_left_out(item, first)


@rule("unused-code-left-out", "note")
def unused_code_left_out(item: Item, error: Diagnostic) -> Iterator[Finding]:
    """A pasted file often has host code that needs a whole program's libraries. If nothing calls it, it is left out.

    Its error is reported once a statement does call it. A helper cell, which has no kernel, is always compiled whole.

    Wrong:
        %%cuda_launch
        #include <unistd.h>
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
        void rest() { usleep(1000); }
    Right:
        %%cuda_launch
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
    """
    name = item.qualified_name or "this code"
    yield Finding(
        f"{name} is left out, since nothing uses it and it does not compile here: {error.message}", "", error.span
    )


def _may_be_valid_on_the_host(error: Diagnostic, scope: Scope) -> bool:
    """A name can be missing only for us if a header might declare it."""
    has_headers = any(part.cell.libraries or part.cell.inclusions for part in scope.parts)
    is_file = has_headers and any(item.is_kernel for item in scope.definitions)
    return is_file and error.code in ("compiler-error", "unsupported-call")


def _is_a_typo(error: Diagnostic, item: Item, scope: Scope) -> bool:
    """Whether the missing name is nearly one that the user has declared."""
    meant = re.fullmatch(r"did you mean (\w+)\?", error.help)
    return meant is not None and meant[1] in scope.names | Names(item.tokens, item.body).declared


def _unused_at(error: Diagnostic, scope: Scope) -> Item | None:
    """The unused code that holds the error's line."""
    cells = (each for part in scope.parts for each in (part.cell, *part.cell.header_cells))
    for source, items in ((each.source, each.definitions + each.statements) for each in cells if error.line):
        if source.name != error.file:
            continue
        lines = source.text.split("\n")[: (error.line or 0) - source.first_line + 1]
        end = len("\n".join(lines))
        start = end - len(lines[-1]) if lines else 0
        for item in (each for outer in items for each in (outer, *unused.host_members(outer))):
            if unused.is_host_code(item) and item.extent[0] <= end and start < item.extent[1] and item in scope.unused:
                return item
    return None

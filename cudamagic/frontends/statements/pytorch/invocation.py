"""One call of an extension's function from Python, and the rules about extensions. Nothing here imports PyTorch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cudamagic.diagnostics import Diagnostic, Finding, Span, also, rule

INVOCATION = "__cudamagic_invocation"
"""Where the statements' namespace holds the `Invocation`."""
STATEMENT = "(PYBIND11_MODULE)({});"
"""Runs the body of the extension's module: see binding.cuh."""

_MISSING = re.compile(
    r'(?:class "(?:at|c10)::(?P<owner>\w+)[^"]*"|namespace "(?P<space>(?:torch|at|c10|pybind11)\b[^"]*)")'
    r' has no member "(?P<name>\w+)"'
    r'|identifier "(?P<macro>(?:AT|TORCH|C10)_\w+)" is undefined'
)


@dataclass
class Invocation:
    """With no `function`, the module only says what it has `defined`."""

    function: str = ""
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    defined: dict[str, str] = field(default_factory=dict)  # each function's docstring, by its name
    schemas: list[str] = field(default_factory=list)  # of the operators that it defines, with their namespaces
    result: Any = None  # its tensors have their elements once the job has ended
    copied: list[tuple[Any, Any]] = field(default_factory=list)  # CPU tensors of the caller's, each with its copy


@rule("torch-error")
def torch_error(message: str, span: Span | None, remedy: str = "") -> Iterator[Finding]:
    """An extension did what PyTorch would have raised an exception for.

    A `TORCH_CHECK` failed, `data_ptr` was asked for another type than the tensor has, an operation refused its
    arguments, or a function was called with the wrong ones. PyTorch must be installed for host code to use tensors.
    """
    yield Finding(message, remedy, span)


@also("unsupported-call")
def unsupported_operation(name: str, span: Span | None) -> Iterator[Finding]:
    remedy = "do that step in Python, before or after the call; the manual's page on PyTorch lists what there is"
    yield Finding(f"cudamagic's stand-in for PyTorch's C++ API has no {name}", remedy, span)


def missing_from_the_api(compiler_text: str, span: Span) -> list[Diagnostic]:
    """For a compiler's message about a name that PyTorch's own headers may have."""
    if not (found := _MISSING.fullmatch(compiler_text)):
        return []
    return unsupported_operation(found["macro"] or f"{found['owner'] or found['space']}::{found['name']}", span)

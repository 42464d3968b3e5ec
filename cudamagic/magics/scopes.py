"""The Python variables that a magic can see, which inside a function are not the notebook's alone."""

import ast
import dis
import inspect
import linecache
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from cudamagic.diagnostics import Diagnostic

_MACHINERY = ("IPython", "cudamagic", "contextlib", "decorator")


class Scope(NamedTuple):
    local: Mapping[str, Any]
    # The names that are a function's own, but whose values the magic cannot get, each with that function's name.
    unreachable: Mapping[str, str]

    def over(self, notebook: Mapping[str, Any]) -> Mapping[str, Any]:
        """The namespace of a launch. As in Python, a function's variable hides the global of its name."""
        if not (self.local or self.unreachable):
            return notebook
        return {**{name: value for name, value in list(notebook.items()) if name not in self.unreachable}, **self.local}

    def explain(self, diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
        for found in diagnostics:
            named = re.search(r"no variable named (\w+)", found.message) if found.code == "unknown-name" else None
            if named and (owner := self.unreachable.get(name := named[1])):
                message = f"{name} is a variable of {owner}, and has no value where the launch stands"
                help = (
                    f"Python hands a nested function only the variables that its Python code names: pass {name} as "
                    f"an argument, or write `nonlocal {name}` in it\nif {name} is set after the launch, set it before"
                )
                found = replace(found, message=message, help=help)
            yield found


def calling_scope(notebook: Mapping[str, Any], given: Mapping[str, Any] | None) -> Scope:
    """The scope of the code that called the running magic. `given` is what IPython takes for its local variables."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_machinery(frame):
        frame = frame.f_back
    local = {} if given is None or given is notebook else dict(given)
    if frame is None or not (local or frame.f_globals is notebook):
        return Scope(local, {})
    if frame.f_locals is not frame.f_globals:  # IPython gives a cell magic the notebook's, wherever it is called
        local = {**frame.f_locals, **local}
    functions = (code for code in (*_enclosing(frame), frame.f_code) if code.co_flags & inspect.CO_OPTIMIZED)
    return Scope(local, {name: code.co_name for code in functions for name in _variables(code) if name not in local})


def _is_machinery(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_wrapper = frame.f_code.co_filename.startswith("<timed") and frame.f_code.co_name == "<module>"  # of %time
    return package in _MACHINERY or is_wrapper


@lru_cache(maxsize=64)
def _variables(code: CodeType) -> frozenset[str]:
    """From Python 3.12 on, a function also lists the variables of its comprehensions, which are not its own."""
    borrowed = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_FAST_AND_CLEAR"}
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return frozenset({*code.co_varnames, *code.co_cellvars, *code.co_freevars} - borrowed).union(arguments)


def _enclosing(frame: FrameType) -> tuple[CodeType, ...]:
    """The code that the frame's own is nested in, outermost first. It may have returned long ago."""
    code = frame.f_code
    if "." not in code.co_qualname:
        return ()
    roots = [_compiled("".join(linecache.getlines(code.co_filename)))]
    caller = frame.f_back
    while caller:  # for code whose text is not kept
        roots += [caller.f_code] if caller.f_code.co_filename == code.co_filename else []
        caller = caller.f_back
    return max((_path(root, code) or () for root in roots if root), key=len, default=())


@lru_cache(maxsize=16)
def _compiled(text: str) -> CodeType | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)  # type: ignore[no-any-return]
    except SyntaxError:  # the file has been edited since it ran
        return None


def _path(outer: CodeType, wanted: CodeType) -> tuple[CodeType, ...] | None:
    for inner in (each for each in outer.co_consts if isinstance(each, CodeType)):
        if (inner.co_qualname, inner.co_firstlineno) == (wanted.co_qualname, wanted.co_firstlineno):
            return (outer,)
        if below := _path(inner, wanted):
            return (outer, *below)
    return None

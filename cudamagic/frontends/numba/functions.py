"""The Python behind a `@cuda.jit` function: its text, and the names that it takes from around it."""

import contextlib
import linecache
import os
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cudamagic.compiler.cache import digest
from cudamagic.diagnostics import Span
from cudamagic.model.source import Source

_PLAIN = (bool, int, float, complex, str, bytes, type(None))


def is_jitted(value: object) -> bool:
    """The second kind is what `@cuda.jit` makes under Numba's simulator."""
    return type(value).__name__ in ("CUDADispatcher", "FakeCUDAKernel")


def is_mlir_kernel(value: object) -> bool:
    return type(value).__name__ == "MLIRDispatcher"


def is_users(value: Any) -> bool:
    """Whether it is a function of the user's that a kernel can call: one of `@cuda.jit`, or of `@numba.njit`."""
    is_compiled = is_jitted(value) or type(value).__name__ == "CPUDispatcher"
    return is_compiled and not str(value.py_func.__module__).startswith("numba.")


def global_names(code: types.CodeType) -> Iterator[str]:
    """The global names that the code uses, mixed with attribute names, which a code object does not tell apart."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from global_names(constant)


def surroundings(function: Any) -> dict[str, Any]:
    """The values of its global and enclosed names. Numba compiles them in as constants."""
    code = function.__code__
    found = {name: function.__globals__[name] for name in global_names(code) if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


class Fingerprint:
    """`parts` differs if compiling would give other code. An object that is known by its id is kept in `held`.

    A module counts with each attribute whose name some function uses, since a module can be handed to a function.
    """

    def __init__(self, kernel: Any) -> None:
        self.held: dict[int, object] = {}
        self.attributes: dict[tuple[types.ModuleType, str], object] = {}
        self._names: set[str] = set()
        parts = [self._of(kernel)]
        while unread := self._unread_attributes():
            for module, name in unread:
                value = self.attributes[module, name] = vars(module)[name]
                parts.append((id(module), name, self._of(value)))
        self.parts = parts

    def _unread_attributes(self) -> list[tuple[types.ModuleType, str]]:
        modules = [each for each in self.held.values() if isinstance(each, types.ModuleType)]
        used = ((module, name) for module in modules for name in sorted(vars(module).keys() & self._names))
        return [each for each in used if each not in self.attributes]

    def _of(self, value: Any) -> object:
        if isinstance(value, np.ndarray | np.generic):
            return digest(str(value.dtype), value.shape, value.strides, value.tobytes())
        if type(value) in _PLAIN or isinstance(value, np.dtype):
            return repr(value)
        if isinstance(value, tuple):
            return self._of(type(value)), [self._of(item) for item in value]
        is_new = id(value) not in self.held
        self.held[id(value)] = value
        if is_new and (is_jitted(value) or is_users(value)):
            function = value.py_func
            self._names.update(global_names(function.__code__))
            around = {name: self._of(each) for name, each in surroundings(function).items()}
            return id(value), self._of(function.__code__), self._of(function.__defaults__), around
        return id(value)


def source_of(code: types.CodeType, namespace: Mapping[str, Any]) -> Source:
    """The cell or file that `code` is in. A cell is named by its prompt, as in "In[3]", if it had one."""
    filename = code.co_filename
    text = "".join(linecache.getlines(filename))
    inputs = namespace.get("In")
    for number, cell in reversed(list(enumerate(inputs if text and isinstance(inputs, list) else ()))):
        if isinstance(cell, str) and cell.strip() == text.strip():
            return Source(text, f"In[{number}]")
    return Source(text, filename if os.path.isfile(filename) else f"the cell of {code.co_name}")


def definition(code: types.CodeType, source: Source) -> Span:
    """The line of the `def`. A code object starts at its first decorator."""
    below = enumerate(source.text.split("\n")[code.co_firstlineno - 1 :], start=code.co_firstlineno)
    return Span(
        next((number for number, line in below if re.match(r"\s*def\b", line)), code.co_firstlineno), file=source.name
    )

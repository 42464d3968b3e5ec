"""Numba's front end: a Python function and its arguments' types to LLVM IR, with no GPU and no CUDA context."""

import types
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from cudamagic.frontends.numba import internals
from cudamagic.frontends.numba.functions import Fingerprint, is_jitted, is_users, surroundings


def lower(
    kernel: Any, argument_types: Sequence[Any], capability: tuple[int, int], fast_math: bool, *, traced: bool = False
) -> internals.Lowered:
    """Raises whatever Numba does. The user's own objects are not changed."""
    with internals.without_a_device(capability), internals.marking_steps() if traced else nullcontext():
        copier = _Copier(kernel)
        function = copier.function(kernel.py_func)
        for original, copy in copier.device_functions.items():
            internals.copy_signatures(original, copy)
        return internals.to_llvm(function, argument_types, **_line_options(kernel), fastmath=fast_math, cc=capability)


def _line_options(function: Any) -> dict[str, bool]:
    """`debug` also gives line numbers, and makes a division by zero an exception."""
    return {"debug": True} if function.targetoptions.get("debug") else {"lineinfo": True}


class _Copier:
    """Copies a function and the device functions that it reaches, by name or through modules and tuples.

    Numba compiles each function only once, with the globals and the options that it had then.
    """

    def __init__(self, kernel: Any) -> None:
        self._copies: dict[int, Any] = {}
        self.device_functions: dict[Any, Any] = {}  # the copy of each, after those of the functions that it calls
        self._attributes = Fingerprint(kernel).attributes
        self._holders: set[int] = set()  # the modules that lead to a function of the user's
        while found := {id(m) for (m, _), value in self._attributes.items() if self._leads_on(value)} - self._holders:
            self._holders |= found

    def function(self, function: Any) -> Any:
        code, around = function.__code__, function.__globals__
        names = {name: around[name] for name in ("__name__", "__builtins__") if name in around}
        cells = tuple(types.CellType() for _ in code.co_freevars)
        copy = types.FunctionType(code, names, function.__name__, function.__defaults__, cells)
        copy.__qualname__ = function.__qualname__
        self._copies[id(function)] = copy
        for name, value in surroundings(function).items():
            if name in code.co_freevars:
                cells[code.co_freevars.index(name)].cell_contents = self._value(value)
            else:
                names[name] = self._value(value)
        return copy

    def _leads_on(self, value: Any) -> bool:
        if isinstance(value, tuple):
            return any(map(self._leads_on, value))
        return is_users(value) or id(value) in self._holders

    def _value(self, value: Any) -> Any:
        from numba import cuda

        if not (is_jitted(value) or self._leads_on(value)):
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(self._value, value))
        if isinstance(value, types.ModuleType):
            copy = self._copies[id(value)] = types.ModuleType(value.__name__)
            vars(copy).update(vars(value))
            for (module, name), attribute in self._attributes.items():
                if module is value:
                    setattr(copy, name, self._value(attribute))
            return copy
        inner = self._copies.get(id(value.py_func)) or self.function(value.py_func)
        options = {key: given for key in ("fastmath", "inline") if (given := value.targetoptions.get(key))}
        if not is_jitted(value):  # `@njit` spells these options in its own way
            options = {"fastmath": bool(options.get("fastmath"))}
        copy = self._copies.setdefault(id(value), cuda.jit(device=True, **_line_options(value), **options)(inner))
        if is_jitted(value):
            self.device_functions[value] = copy
        return copy

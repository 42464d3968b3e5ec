"""Numba's front end: a Python function and its arguments' types to LLVM IR, with no GPU and no CUDA context.

This is the only file that knows Numba's insides. They are alike in its built-in `numba.cuda` and in numba-cuda.
"""

import contextlib
import ctypes
import inspect
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

from cudamagic.frontends.numba.functions import Fingerprint, is_jitted, is_users, surroundings

ACCESS_MARK = "cudamagic access"
INDEX_MARK = "cudamagic index"
"""These start comments in the IR, so they change nothing in the library functions that Numba keeps for later."""


class Lowered(NamedTuple):
    modules: tuple[str, ...]
    function: str  # the symbol of the function itself, which is not a kernel yet


def lower(kernel: Any, argument_types: Sequence[Any], capability: tuple[int, int], fast_math: bool) -> Lowered:
    """Raises whatever Numba does. The user's own objects are not changed."""
    import numba
    from numba.cuda import compiler
    from numba.cuda.cudadrv import nvvm

    with _without_a_device(capability):
        result = compiler.compile_cuda(
            _Copier(kernel).function(kernel.py_func),
            numba.types.void,
            tuple(argument_types),
            **_line_options(kernel),
            fastmath=fast_math,
            nvvm_options={},
            cc=capability,
        )
        return Lowered(tuple(map(nvvm.llvm_replace, result.library.llvm_strs)), result.fndesc.llvm_func_name)


def declared_types(kernel: Any) -> Sequence[Any] | None:
    """A function that was given its signature has been compiled for it, and refuses to be for any other."""
    return next(iter(kernel.overloads)) if len(kernel.overloads) == 1 and not kernel._can_compile else None


def _line_options(function: Any) -> dict[str, bool]:
    """`debug` also gives line numbers, and makes a division by zero an exception."""
    return {"debug": True} if function.targetoptions.get("debug") else {"lineinfo": True}


class _Copier:
    """Copies a function and the device functions that it reaches, by name or through modules and tuples.

    Numba compiles each function only once, with the globals and the options that it had then.
    """

    def __init__(self, kernel: Any) -> None:
        self._copies: dict[int, Any] = {}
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
        return self._copies.setdefault(id(value), cuda.jit(device=True, **_line_options(value), **options)(inner))


@contextlib.contextmanager
def _without_a_device(capability: tuple[int, int]) -> Iterator[None]:
    """Numba has no options for these changes. Its lock keeps other threads from compiling while they hold."""
    from numba.cuda import compiler, cudaimpl, dispatcher
    from numba.cuda.cudadrv import nvvm

    device = types.SimpleNamespace(compute_capability=capability)
    cgutils, kind = cudaimpl.cgutils, dispatcher.CUDADispatcher
    with (
        compiler.global_compiler_lock,
        mock.patch.object(dispatcher, "get_current_device", lambda: device),
        _finding_nvvm(nvvm),
        mock.patch.object(kind, "get_call_template", _folding(kind.get_call_template)),
        mock.patch.object(cgutils, "get_item_pointer2", _marking(cgutils.get_item_pointer2)),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _finding_nvvm(nvvm: Any) -> contextlib.AbstractContextManager[object]:
    """The built-in `numba.cuda` asks NVVM for its version, and looks for it only in a toolkit, not in the wheel."""
    if not (open_library := getattr(nvvm, "open_cudalib", None)):
        return contextlib.nullcontext()

    def open_nvvm(name: str) -> Any:
        try:
            return open_library(name)
        except OSError:
            return ctypes.CDLL(nvvm.find_tools().nvvm)

    return mock.patch.object(nvvm, "open_cudalib", open_nvvm)


def _folding(call_template: Any) -> Any:
    """The built-in `numba.cuda` cannot call a function that takes `*args`, as `min` and `max` do in Numba 0.68."""
    from numba import cuda

    def folded(function: Any, args: Any, kws: Any) -> Any:
        if inspect.getfullargspec(function.py_func).varargs:
            args, kws = function._compiler.fold_argument_types(args, kws)[1], {}
        return call_template(function, args, kws)

    return folded if cuda.implementation == "Built-in" else call_template


def _marking(item_pointer: Any) -> Any:
    """An index too large for a later axis lands in the next row, where a check of the address cannot see it."""
    from llvmlite import ir

    def marked(
        context: Any, builder: Any, data: Any, shape: Any, strides: Any, layout: str, inds: Any, **options: Any
    ) -> Any:
        place = builder.debug_metadata.get_reference() if builder.debug_metadata else ""
        wraps = int(options.get("wraparound", False))
        for axis, (index, size) in enumerate(zip(inds, shape, strict=False)):
            # A `select` has made a negative index count from the end. A slice's start, which may be `size`, is none.
            if axis and (wraps or isinstance(index, ir.SelectInstr)):
                builder.comment(
                    f"{INDEX_MARK} {axis} {place} i64 {index.get_reference()}, i64 {size.get_reference()}, i1 {wraps}"
                )
        builder.comment(ACCESS_MARK)
        return item_pointer(context, builder, data, shape, strides, layout, inds, **options)

    return marked

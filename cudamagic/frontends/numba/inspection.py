"""The methods with which a kernel tells of its compiled forms, answered from our builds, since Numba has made none."""

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TextIO

import numpy as np

from cudamagic.frontends.numba.internals import Lowered
from cudamagic.model.build import Build


class Compiled(NamedTuple):
    build: Build
    lowered: Lowered


ANSWERS: dict[str, Callable[[Compiled], object]] = {
    "inspect_asm": lambda compiled: compiled.build.ptx,
    "inspect_llvm": lambda compiled: "\n\n".join(compiled.lowered.modules),
    "get_regs_per_thread": lambda compiled: compiled.build.kernels[0].registers,
    "get_shared_mem_per_block": lambda compiled: compiled.build.kernels[0].static_shared,
    "get_local_mem_per_thread": lambda compiled: compiled.build.kernels[0].local_bytes,
}

_compiled: weakref.WeakKeyDictionary[Any, dict[tuple[Any, ...], Compiled]] = weakref.WeakKeyDictionary()


def forms_of(kernel: Any) -> dict[tuple[Any, ...], Compiled]:
    """By the types of the arguments. The builder adds to it."""
    return _compiled.setdefault(kernel, {})


def answer(method: str, kernel: Any, signature: Any, *, is_specialized: bool) -> object:
    """As in Numba, a dict by the arguments' types, unless it is plain which form is meant."""
    answers = {types: ANSWERS[method](compiled) for types, compiled in forms_of(kernel).items()}
    if signature is not None:
        wanted = _without_layouts(getattr(signature, "args", signature))
        return {_without_layouts(types): each for types, each in answers.items()}[wanted]
    return next(iter(answers.values())) if is_specialized and method.startswith("get_") else answers


def print_types(kernel: Any, file: TextIO | None = None) -> None:
    for types, compiled in forms_of(kernel).items():
        heading = f"{kernel.py_func.__name__} {types}"
        print(heading, "-" * 80, compiled.lowered.annotation, "=" * 80, sep="\n", file=file or sys.stdout)


def examples(types: Sequence[Any]) -> tuple[object, ...]:
    """Arguments of those types, with which a kernel can be compiled."""
    from numba.np.numpy_support import as_dtype

    return tuple(
        np.zeros((1,) * each.ndim, as_dtype(each.dtype)) if hasattr(each, "ndim") else as_dtype(each).type(0)
        for each in types
    )


def _without_layouts(types: Sequence[Any]) -> tuple[object, ...]:
    """Every array reaches our kernels packed row by row."""
    return tuple((each.dtype, each.ndim) if hasattr(each, "ndim") else each for each in types)

"""The configurations of a sweep, and how their values get into a cell."""

import builtins
import inspect
import itertools
import math
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cudamagic import cell, phrases
from cudamagic.arguments import expressions
from cudamagic.cell.tokens import lex, spell
from cudamagic.diagnostics import CudaMagicError, Finding, refuse, rule
from cudamagic.frontends.numba.functions import is_jitted
from cudamagic.frontends.statements import reuse
from cudamagic.frontends.statements.device_variables import DeviceVariables
from cudamagic.frontends.statements.earlier_cell import EarlierCell
from cudamagic.frontends.statements.history import History
from cudamagic.measure import constants
from cudamagic.model.build import unqualified
from cudamagic.model.options import Expression, Options
from cudamagic.model.source import Source
from cudamagic.pipeline import flag_rules, numba_kernels
from cudamagic.pipeline.state import CellState, Transcript

MAX_CONFIGURATIONS = 10_000
_DIM3_AXES = 3
_TUNED_FLAGS = ("grid", "block", "shared", "cluster")
_KERNEL = "kernel"
"""As a tuned name, it is the kernel of a launch by flags."""

Values = Mapping[str, object]


def configurations(state: CellState, parts: cell.Cell) -> list[Values]:
    """Those of one problem come together. Among the values, a function's bare name stands for itself."""
    options, choices = state.options, {}
    for name, given in options.varied.items():
        words = expressions.names(given) if isinstance(given, Expression) else []
        functions = {word: word for word in words if _is_function(word, state, parts)}
        choices[name] = _choices(options.flag_of(name), given, {**state.namespace, **functions})
    refuse(sweep_too_large(math.prod(map(len, choices.values())), "tune" if options.tune else "sweep"))
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def _is_function(word: str, state: CellState, parts: cell.Cell) -> bool:
    """Whether it names one of the cell's kernels, or else a C++ function that no Python name hides."""
    if word in parts.kernel_names:
        return True
    if word in state.namespace or hasattr(builtins, word):
        return False
    is_called = re.search(rf"\b{word}\s*\(", parts.source.text)
    history = state.history
    return bool(is_called or history.find(word) or history.helpers.find(word) or _kernels_behind(f"{word}();", state))


def _kernels_behind(statements: str, state: CellState) -> list[str]:
    """The kernels of the earlier cells whose kernels, launchers or macros the `statements` use."""
    assert state.device
    history = state.history
    cells = reuse.entries_named(cell.split(Source(statements)), state.device, history)
    return [name for name in history.kernel_names if history.find(name) in cells]


def _names_a_function(value: object, state: CellState, parts: cell.Cell) -> bool:
    name = re.match(r"[^\W\d]\w*", value) if isinstance(value, str) else None
    return bool(name and _is_function(name[0], state, parts))


def values_used(given: object, values: Values) -> Values:
    """Those that an expression names, or that a function passed from Python has as parameters."""
    names: Iterable[str] = expressions.names(given) if isinstance(given, Expression) else ()
    if inspect.isfunction(given):
        names = inspect.signature(given).parameters
    return {name: values[name] for name in names if name in values}


def _choices(flag: str, given: object, namespace: Mapping[str, Any]) -> list[object]:
    value = expressions.evaluate(flag, given, namespace)
    try:
        several = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        found = list(itertools.islice(several, MAX_CONFIGURATIONS + 1))
    except Exception as error:  # a generator runs the user's code
        raise CudaMagicError(expressions.bad_expression(flag, given, f"raised {error!r}")) from error
    if not found:
        raise CudaMagicError(expressions.bad_expression(flag, given, "gives no values", "list some: [8, 16, 32]"))
    if any(isinstance(each, np.ndarray) and each.size > _DIM3_AXES for each in found):
        remedy = f"put them in a list and try its indices, as in --{flag} i=[0, 1] --args (inputs[i], out)"
        raise CudaMagicError(expressions.bad_expression(flag, given, "gives arrays, not numbers or names", remedy))
    return [each.tolist() if isinstance(each, np.generic | np.ndarray) else each for each in found]


@dataclass(frozen=True)
class Subject:
    """A cell to be tuned, with the earlier cells whose kernels and helpers it uses.

    A tuned name is a notebook variable to the flags and the statements. It is also a macro if the kernels use it
    and nothing declares it. Where the cell gives it a constant, as by `#define` or `int NAME = 16;`, that is replaced.
    """

    source: Source
    namespace: Mapping[str, Any]
    options: Options
    earlier: tuple[EarlierCell, ...]
    history: History  # of those cells alone
    jitted: numba_kernels.Launched | None
    variables: DeviceVariables | None
    compares: bool  # whether it is a comparison of kernels or of problems, which shows throughput

    @classmethod
    def of(cls, state: CellState, parts: cell.Cell, todo: Sequence[Values]) -> Self:
        options, history = state.options, state.history
        if _KERNEL in options.varied and not options.kernel and flag_rules.launch_flags(options):
            options = replace(options, kernel=_KERNEL)
        texts = " ".join({value: None for values in todo for value in values.values() if isinstance(value, str)})
        if parts.statements and not parts.kernel_names:
            calls = (parts.source.text, *(f"{word}();" for word in _words(texts)))
            texts += "".join(f" {name}" for each in calls for name in _kernels_behind(each, state))
        earlier = _named_cells(f"{parts.source.text}\n{options.kernel or ''}", history, launches=not parts.kernel_names)
        earlier = tuple(dict.fromkeys((*earlier, *_named_cells(texts, history, launches=True))))
        needed = history.edited(lambda entry: entry if entry in earlier else None)
        # Each trial has a history of its own, which would not know that these Numba kernels were replaced by C++.
        replaced = {name: None for name, kernel in history.replaced.items() if state.namespace.get(name) is kernel}
        namespace = ChainMap(replaced, state.namespace) if replaced else state.namespace  # type: ignore[arg-type]
        variables = state.variables and state.variables.of([entry.source.name for entry in earlier])
        jitted = numba_kernels.find(replace(state, options=options, namespace={**namespace, **todo[0]}), parts)
        kernels = (value for value in todo[0].values() if is_jitted(value) or _names_a_function(value, state, parts))
        compares = bool(options.sweep or options.profile or any(kernels))
        subject = cls(parts.source, namespace, options, earlier, needed, jitted, variables, compares)
        for name, given in options.varied.items():
            if name not in subject.words and not subject._is_flag(name) and not subject._has_headers:
                refuse(_unused(options.flag_of(name), name, given, subject.words))
        return subject

    @property
    def words(self) -> list[str]:
        """Every name in the code and the launch flags."""
        options = self.options
        flags = (getattr(options, flag) for flag in flag_rules.LAUNCH_FLAGS)
        in_flags = [name for given in flags if isinstance(given, Expression) for name in expressions.names(given)]
        if self.jitted:
            in_flags += re.findall(r"\w+", self.source.text)  # `//` divides
            if options.args is None and options.kernel and hasattr(self.jitted.function, "py_func"):
                in_flags += inspect.signature(self.jitted.function.py_func).parameters
        texts = [*self._texts, *self._included, options.kernel or "", *map(str, options.defines.values()), *in_flags]
        return _words("\n".join(texts))

    def state(self, values: Values) -> CellState:
        macros = {name: constants.spelt(value) for name, value in values.items() if self._is_macro(name)}
        options = replace(self.options, defines={**self.options.defines, **macros}, tune={}, sweep={}, executor=None)
        options = replace(options, defaulted=options.defaulted.difference(macros))
        options = replace(options, **{name: value for name, value in values.items() if self._is_flag(name)})  # type: ignore[arg-type]
        if options.kernel and not is_jitted(values.get(options.kernel)):
            kernel = re.sub(r"\w+", lambda word: constants.spelt(values.get(word[0], word[0])), options.kernel)
            options = replace(options, kernel=kernel)
        in_code = {name: value for name, value in values.items() if not self._is_flag(name)}

        def tuned(entry: EarlierCell) -> EarlierCell:
            own = {name: value for name, value in entry.options.defines.items() if name not in values}
            source = constants.with_values(entry.source, in_code)
            return replace(entry, source=source, options=replace(entry.options, defines=own | macros))

        history = self.history.edited(tuned)
        namespace = ChainMap(dict(values), self.namespace)  # type: ignore[arg-type]
        source = self.source
        if types := {name: value for name, value in in_code.items() if self._is_type(name, value)}:
            source = constants.with_types(source, types, self._cells[0].statements)
        source = constants.with_values(source, in_code)
        if options.kernel != self.options.kernel and self._is_earlier(options.kernel or ""):
            source = replace(source, text="")
        return CellState(source, namespace, options, history, transcript=Transcript(), variables=self.variables)

    @property
    def _texts(self) -> list[str]:
        return [self.source.text, *(entry.source.text for entry in self.earlier)]

    @property
    def _cells(self) -> list[cell.Cell]:
        own = self.options
        earlier = [(entry.source, entry.options) for entry in self.earlier]
        return [
            cell.split(source, own.defines, tuple(dict.fromkeys((*options.include_dirs, *own.include_dirs))))
            for source, options in ((self.source, own), *earlier)
        ]

    @property
    def _included(self) -> list[str]:
        """The text of each definition in the user's headers."""
        return [spell(item.tokens) for each in self._cells for item in each.included]

    @property
    def _has_headers(self) -> bool:
        return any(re.search(r'#\s*include\s*"', text) for text in self._texts)

    def _is_earlier(self, kernel: str) -> bool:
        """Whether a kernel is an earlier cell's, which flags can launch only from a cell that has no kernels."""
        name = unqualified(kernel)
        return name not in self._cells[0].kernel_names and bool(self.history.find(name))

    def _is_flag(self, name: str) -> bool:
        """`--tune block=...` needs no `--block block`."""
        by_flags = name in _TUNED_FLAGS and bool(flag_rules.launch_flags(self.options))
        return by_flags and getattr(self.options, name) is None

    def _is_type(self, name: str, value: object) -> bool:
        """Whether it is a type that only the statements are given, as in `scale<T><<<grid, block>>>(x)`."""
        if self.jitted or not (isinstance(value, str) or constants.is_dtype(value)):
            return False
        statements = (spell(item.tokens) for item in self._cells[0].statements)
        return not (self._is_macro(name) or any(constants.has_value(text, name) for text in statements))

    def _is_macro(self, name: str) -> bool:
        texts = (text for text in (*self._texts, *self._included) if name in text)
        if self._is_flag(name) or any(constants.declares(text, name) for text in texts):
            return False
        cells = self._cells
        in_statements = any(name in item.words for item in cells[0].statements)
        in_kernels = any(name in item.words for each in cells for item in (*each.definitions, *each.included))
        in_text = self._has_headers or any(name in _words(text) for text in self._texts)
        return in_kernels or name in self.options.defines or (in_text and not in_statements)


def _named_cells(text: str, history: History, *, launches: bool) -> tuple[EarlierCell, ...]:
    """The earlier cells that `text` may need under any values, and those that they may need in turn."""
    found: dict[EarlierCell, None] = {}
    pending = [(text, launches)]
    while pending:
        text, may_launch = pending.pop()
        for word in _words(text):
            kernel = history.find(word) if may_launch else None
            for entry in (kernel, *history.helpers.find(word).values()):
                if entry and entry not in found:
                    found[entry] = None
                    pending.append((entry.source.text, launches and entry is not kernel and "<<<" in entry.source.text))
    return tuple(found)


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(token.text for token in lex(text) if token.kind == "name"))


def _unused(flag: str, name: str, given: object, words: list[str]) -> list[Any]:
    remedy = phrases.did_you_mean(name, words, f"use {name} in the kernel or in the launch")
    if name in _TUNED_FLAGS:
        remedy = f"write {name} where the launch now has its own {name} size"
    return flag_rules.flag_does_not_apply(f"--{flag} names {name}, but the cell never uses it", remedy, given)


@rule("sweep-too-large")
def sweep_too_large(count: int, flag: str) -> Iterator[Finding]:
    """A sweep tries every combination of its values, and may have at most 10,000.

    Setup:
        x = np.ones(32, np.float32)
    Wrong:
        %%cuda_launch --grid 1 --block 32 --tune A=range(1000) --tune B=range(1000)
        __global__ void scale(float* x) { x[threadIdx.x] = A * x[threadIdx.x] + B; }
    Right:
        %%cuda_launch --grid 1 --block 32 --tune A=[1,2] --tune B=[0]
        __global__ void scale(float* x) { x[threadIdx.x] = A * x[threadIdx.x] + B; }
    """
    if count > MAX_CONFIGURATIONS:
        yield Finding(
            f"--{flag} asks for {count:,} configurations or more; a sweep may have {MAX_CONFIGURATIONS:,}",
            "try fewer values, such as powers of two, or tune one name at a time",
        )

"""Compiled kernels as Python callables: `module.saxpy[grid, block](a, x, y, n)`."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cudamagic import cell
from cudamagic.api import failures
from cudamagic.api.cells import execute, stop_if_interrupted
from cudamagic.api.dynamo import untraced
from cudamagic.api.extensions import Extension, functions_of_tensors
from cudamagic.api.keywords import checked, options_from, source_from
from cudamagic.api.verdict import warn
from cudamagic.cell import unused
from cudamagic.cell.items import Item
from cudamagic.compiler.unit import too_large
from cudamagic.diagnostics import CudaMagicError, errors, refuse
from cudamagic.frontends.statements import reuse
from cudamagic.frontends.statements.history import History
from cudamagic.model.frozen import replaced
from cudamagic.model.job import Job
from cudamagic.model.options import Options
from cudamagic.model.report import Report
from cudamagic.model.source import Source
from cudamagic.pipeline import deduction, flag_rules, steps
from cudamagic.pipeline.relaunch import Relaunch
from cudamagic.pipeline.state import CellState

if TYPE_CHECKING:
    from cudamagic.api.in_process import Loaded

_MOST_CONFIGURATIONS = 1024  # that a kernel remembers


def compile(source: str, *, isolate: bool = True, **flags: Any) -> "Module":
    """Compile the kernels in `source`, or raise `CudaMagicError`. The keywords of `run` apply to every launch.

    With `isolate=False`, launches on device arrays are made in this process and on the caller's current stream, and
    return None at once. They are still checked beforehand, but a fault in one ruins the process's CUDA context.
    """
    code, options = source_from(source), options_from(flags)
    if not isolate:
        refuse(flag_rules.needs_isolation(options))
    return _module(code, options, History(), isolate=isolate)


def of_cell(source: Source, options: Options, history: History, earlier: Sequence[Item]) -> "Module":
    """`Report.module`. The cell may use the helpers in the `history`, and those of its kernels that are `earlier`."""
    return _module(source, options, history, earlier, isolate=True)


def _module(
    source: Source, options: Options, history: History, earlier: Sequence[Item] = (), *, isolate: bool
) -> "Module":
    parts = _without_host_entry(source, options, history)
    compiled = _compiled(parts.source, options, history)
    in_process = not (isolate or options.check_only) and bool(compiled.device and compiled.device.is_gpu)
    templates = {item.qualified_name: item for item in reversed([*parts.kernels, *earlier]) if item.is_template}
    names = tuple(
        dict.fromkeys(
            [*(kernel.name for kernel in compiled.kernels), *(each.qualified_name for each in earlier), *templates]
        )
    )
    functions = {name: Extension(parts.source, {name: name}, options, history) for name in functions_of_tensors(parts)}
    return Module(_Kernels(parts.source, options, history, templates, isolate, in_process), names, functions)


class Module:
    """`module.saxpy` is a kernel; `module["maths::tiled<16>"]` is one whose name Python cannot spell.

    A template's types are deduced from the arguments of each launch. A host function that takes or returns PyTorch's
    tensors is there too, as `load_inline` would give it.
    """

    __iter__ = None  # else `in` and `for` would ask for the kernels 0, 1, 2 and so on

    def __init__(self, kernels: "_Kernels", names: tuple[str, ...], functions: Mapping[str, Extension]) -> None:
        self._kernels, self._names = kernels, (*names, *functions)
        vars(self).update({name: extension.function(name, name) for name, extension in functions.items()})

    def __getitem__(self, name: str) -> "_Kernel":
        return self._kernels[name]

    def __getattr__(self, name: str) -> "_Kernel":
        if name.startswith("_") or name not in self._names:
            known = ", ".join(vars(self).get("_names", ())) or "none"
            raise AttributeError(f"no kernel {name}; there is {known}")
        kernel = vars(self)[name] = self[name]
        return kernel

    def __dir__(self) -> list[str]:
        return [name for name in self._names if name.isidentifier()]

    def __repr__(self) -> str:
        return f"<cudamagic module of {', '.join(self._names)}>"


class _Kernels(dict[str, "_Kernel"]):
    def __init__(
        self,
        source: Source,
        options: Options,
        history: History,
        templates: Mapping[str, Item],
        isolate: bool,
        in_process: bool,
    ) -> None:
        self._source, self._options, self._isolate, self._in_process = source, options, isolate, in_process
        self._builds: dict[str, Loaded] = {}
        self._history = history  # for helper cells, and the values of the module's device variables
        self._templates = templates

    @untraced
    def __missing__(self, name: str) -> "_Kernel":
        template = self._templates.get(checked("kernel", name).partition("<")[0])
        if not (template and deduction.open_parameters(template, name)):  # else each launch's arguments complete it
            _compiled(self._source, replace(self._options, kernel=name), self._history)
        kernel = self[name] = _Kernel(name, functools.partial(self._launcher, name))
        return kernel

    def _launcher(self, name: str, sizes: dict[str, Any]) -> Callable[..., Report | None]:
        options, relaunch = replace(self._options, kernel=name, **sizes), Relaunch()

        @untraced
        def isolated(*arguments: object) -> Report | None:
            report = _checked(self._source, replaced(options, args=arguments), 4, self._history, relaunch)
            return report if self._isolate else None

        if not self._in_process:
            return isolated
        from cudamagic.api.in_process import Launcher

        return Launcher(functools.partial(_planned, self._source, options), isolated, self._builds)


class _Kernel:
    def __init__(self, name: str, launcher: Callable[[dict[str, Any]], Callable[..., Report | None]]) -> None:
        self._name, self._launcher = name, launcher
        self._launchers: dict[object, Callable[..., Report | None]] = {}

    def __getitem__(self, sizes: tuple[Any, ...]) -> Callable[..., Report | None]:
        try:
            return self._launchers[sizes]
        except KeyError:
            if len(self._launchers) >= _MOST_CONFIGURATIONS:
                self._launchers.clear()
            return self._launchers.setdefault(sizes, self._configured(sizes))
        except TypeError:  # a size is a list or an array
            return self._configured(sizes)

    def __call__(self, *arguments: object) -> None:
        raise self._usage()

    def __repr__(self) -> str:
        return f"<cudamagic kernel {self._name}>"

    def _configured(self, sizes: tuple[Any, ...]) -> Callable[..., Report | None]:
        if not isinstance(sizes, tuple) or len(sizes) not in (2, 3):
            raise self._usage()
        return self._launcher(dict(zip(("grid", "block", "shared"), sizes, strict=False)))

    def _usage(self) -> TypeError:
        return TypeError(f"launch it as {self._name}[grid, block](...), or with [grid, block, shared]")


def _planned(source: Source, options: Options, arguments: Sequence[object]) -> tuple[CellState, Job]:
    """The checked launch, not yet made."""
    state = CellState(source, {}, replace(options, args=arguments), History())
    with failures.RecordedIn(state):
        device = steps.choose_device(state)
        return state, steps.check(state, steps.compile_and_plan(state, steps.split(state, device), device), device)
    stop_if_interrupted(Report(False, tuple(state.diagnostics)))
    raise CudaMagicError(errors(dict.fromkeys(state.diagnostics)))


def _without_host_entry(source: Source, options: Options, history: History) -> cell.Cell:
    """With blanks for `main` and the statements, so that the kernels keep their lines and columns."""
    refuse(too_large(len(source.text)))
    device = steps.choose_device(CellState(source, {}, options, history))
    parts = reuse.split_with_macros(source, options, device, history)
    if parts.is_program:
        parts = reuse.split_with_macros(unused.without_main(parts), options, device, history)
    if not parts.statements or cell.diagnose(parts):
        return parts
    text = unused.blanked(parts.source.text, (item.extent for item in parts.statements), parts.directives)
    return replace(parts, source=replace(source, text=text), statements=())


def _compiled(source: Source, options: Options, history: History) -> Report:
    """Without the keywords that only a launch can satisfy."""
    unlaunched = replace(
        options, shared=None, cluster=None, show=None, raises=None, check_only=True, trace=None, why=None
    )
    return _checked(
        source, replace(unlaunched, cooperative=False, profile=False, map=False), stacklevel=5, history=history
    )


def _checked(
    source: Source,
    options: Options,
    stacklevel: int = 3,
    history: History | None = None,
    relaunch: Relaunch | None = None,
) -> Report:
    report = stop_if_interrupted(execute(source, {}, options, history=history, relaunch=relaunch))
    sys.stdout.write(report.printed)
    report.raise_for_errors()
    warn(report.diagnostics, options, stacklevel=stacklevel)
    return report

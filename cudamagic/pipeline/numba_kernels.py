"""Compiles and plans a cell that launches a `@cuda.jit` function."""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cudamagic.arguments import argument_rules, packing
from cudamagic.cell import Cell
from cudamagic.compiler.shared_memory import check_static_shared
from cudamagic.devices.device import Device
from cudamagic.diagnostics import refuse
from cudamagic.frontends.numba import building, internals, statement
from cudamagic.frontends.numba.functions import Fingerprint, is_jitted, is_mlir_kernel
from cudamagic.frontends.numba.numba_rules import mlir_unsupported, not_jitted
from cudamagic.frontends.numba.python_wording import in_python
from cudamagic.frontends.numba.signature import Signature, nearest
from cudamagic.model.build import Build, Kernel, Parameter
from cudamagic.model.ctype import Opaque
from cudamagic.pipeline import flag_rules, launch_flags
from cudamagic.pipeline.state import CellState


class Launched(NamedTuple):
    name: str
    function: Any


def find(state: CellState, parts: Cell) -> Launched | None:
    """The Numba kernel that the cell launches, if any. Of it and a C++ kernel of its name, the later one counts."""
    for defined in parts.kernel_names if state.name else ():
        if is_jitted(replaced := statement.look_up(defined, state.namespace)):
            state.history.replaced[defined] = replaced
    name = None if parts.kernel_names else statement.kernel_name(state.source, state.options)
    if not name:
        return None
    function = statement.look_up(name, state.namespace)
    if is_mlir_kernel(function) and not state.history.find(name):
        refuse(mlir_unsupported())
    if inspect.isfunction(function) and f"{name}<<<" in state.source.text and not state.history.find(name):
        refuse(not_jitted(name))
    return (
        Launched(name, function) if is_jitted(function) and function is not state.history.replaced.get(name) else None
    )


def compile_and_plan(state: CellState, launched: Launched, device: Device) -> Build:
    (name, function), options, stated = launched, state.options, None
    shapes: dict[str, tuple[int, ...]] = {}
    state.reword = functools.partial(in_python, shapes=shapes)
    internals.require_fit()
    if state.source.text.strip():
        refuse(flag_rules.no_launch_flags(options, "a launch"))
        stated = statement.read(state.source, name, options)
        options = stated.options
    elif launches := [flag for flag in flag_rules.launch_flags(options) if flag != "args"]:
        refuse(flag_rules.incomplete_launch(options))

    signature = _signature(state, launched, stated)
    shapes |= signature.shapes
    fingerprint = Fingerprint(function)
    files = building.Files(fingerprint, state.namespace)
    state.sources = files.sources
    build = state.build = building.build(function, fingerprint, files, signature, device, options)
    refuse(check_static_shared(build.kernels, device, ()))
    if stated or launches:
        if "%envreg" in build.ptx:  # it uses `cuda.cg`, for which Numba too launches cooperatively
            options = replace(options, cooperative=True)
        configuration = launch_flags.configure(build.kernels[0], device, options, state.namespace)
        site = replace(configuration.site, arguments=tuple(signature.written))
        if stated:
            site = replace(site, style=stated.site.style, span=stated.site.span, kernel=stated.site.kernel)
        state.steps = (packing.pack(replace(configuration, site=site), signature.values, state.memory),)
    return build


def _signature(state: CellState, launched: Launched, stated: statement.Statement | None) -> Signature:
    name, function = launched
    names = list(inspect.signature(function.py_func).parameters)
    untyped = Kernel(name, parameters=tuple(Parameter(each, Opaque("", 0), 0) for each in names))
    values: Sequence[object]
    if stated:
        (values, written), span = statement.evaluate(stated.arguments, state.namespace), stated.site.span
    else:
        given = state.options.args
        (values, written), span = launch_flags.arguments(untyped, given, state.namespace), flag_rules.span_of(given)
    refuse(argument_rules.wrong_argument_count(untyped, len(values), span))

    signatures = internals.declared_types(function)
    declared = nearest(signatures, values) if signatures else [None] * len(names)
    signature = Signature(state.memory)
    for argument in zip(names, values, written, declared, strict=True):
        signature.add(*argument)
    return signature

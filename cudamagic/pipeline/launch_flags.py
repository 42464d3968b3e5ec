"""Compiles a cell without statements, and plans the one launch that its flags ask for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from cudamagic.arguments import argument_rules, expressions, packing
from cudamagic.cell import Cell, diagnose, split
from cudamagic.cell.names import KEYWORDS
from cudamagic.cell.text_rules import child_kernels
from cudamagic.checks.launch import check_configuration
from cudamagic.checks.sizing import configuration_for
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Diagnostic, refuse
from cudamagic.frontends.statements import cell_conflicts, planner, reuse
from cudamagic.frontends.statements.history import History
from cudamagic.frontends.statements.statement_rules import no_such_kernel, unknown_kernel
from cudamagic.model.build import Build, Kernel, unqualified
from cudamagic.model.ctype import Pointer
from cudamagic.model.launch import Configuration, Launch, Site, Written
from cudamagic.model.options import Expression, Options
from cudamagic.model.source import Source
from cudamagic.pipeline import deduction, flag_rules
from cudamagic.pipeline.state import CellState


def compile_and_plan(state: CellState, parts: Cell, device: Device) -> Build:
    options, history = state.options, state.history
    if options.kernel and not parts.definitions and not parts.directives:
        if not (earlier := history.find(options.kernel)):
            raise CudaMagicError(_not_a_kernel(options.kernel, device, history))
        options, state.sources = cell_conflicts.merged_options([earlier], options), (earlier.source,)
        parts = reuse.split_with_macros(earlier.source, options, device, history)
        refuse(diagnose(parts))
    in_template = dict.fromkeys(re.findall(r"(?<![\w:])[^\W\d]\w*", (options.kernel or "").partition("<")[2]))
    scope, options = reuse.gather(parts, options, device, history, names=list(in_template))
    parts, state.cells = scope.cell, scope.cells
    if earlier_cells := [each for each in scope.cells if each.source.name]:
        state.sources = tuple(each.source for each in earlier_cells)
        planner.refuse_hidden_variables(
            in_template, earlier_cells, state.namespace, device, options, state.options, history
        )
    if options.kernel:
        options = replace(options, kernel=_in_full(options.kernel, parts, state.namespace))
    if flag_rules.launch_flags(options):
        options = replace(options, kernel=_with_deduced_types(options, scope, state.namespace))
    # Asking the compiler for a name makes a build of its own, so a plain kernel is found without.
    is_plain = [item.is_template for item in parts.kernels if item.qualified_name == options.kernel] == [False]
    names = [options.kernel] if options.kernel and not is_plain else []
    build = state.build = planner.build_definitions(scope, device, options, names)
    if flag_rules.launch_flags(options):
        refuse(flag_rules.incomplete_launch(options))
        kernel = _chosen_kernel(build, options.kernel, parts)
        _plan(state, configure(kernel, device, options, state.namespace), device)
    return build


def _not_a_kernel(name: str, device: Device, history: History) -> list[Diagnostic]:
    cells = [*history.helpers.find(name).values()] or reuse.entries_named(split(Source(f"{name}();")), device, history)
    if cells:
        message = f"{name}, as {cells[-1].source.name} has it, is no kernel, so flags cannot launch it"
        return unknown_kernel(message, f"call it: %cuda_launch {name}(...)", None)
    return no_such_kernel(name, history.kernel_names)


def _in_full(kernel: str, parts: Cell, namespace: Mapping[str, Any]) -> str:
    """With the namespace that it was named without, and the notebook's integers among its template arguments."""
    name, bracket, rest = kernel.partition("<")
    inside = [known for known in parts.kernel_names if known.endswith(f"::{name.strip()}")]
    if len(inside) == 1 and name.strip() not in parts.kernel_names:
        name = inside[0]

    def value(word: re.Match[str]) -> str:
        given = namespace.get(word[0])
        if not isinstance(given, Integral) or word[0] in (*parts.macros, *KEYWORDS, "half"):
            return word[0]
        return word[0] if any(word[0] in item.names for item in parts.definitions + parts.included) else str(int(given))

    return name + bracket + re.sub(r"(?<![\w:])\w+", value, rest)


def _with_deduced_types(options: Options, scope: reuse.Scope, namespace: Mapping[str, Any]) -> str | None:
    """The kernel's name as given, or that of the instance which suits the arguments, if it is a template."""

    def values(names: Sequence[str]) -> Sequence[object]:
        if options.args is None:
            return [namespace.get(name) for name in names]
        value = expressions.evaluate("args", options.args, namespace)
        return value if type(value) in (tuple, list) else (value,)

    known = scope.cell.kernel_names
    spelt = options.kernel or (known[0] if len(known) == 1 else "")
    name = spelt.partition("<")[0].strip()
    overloads = [item for item in scope.kernels(name.rpartition("::")[2]) if item.qualified_name == name]
    if len(overloads) != 1 or not overloads[0].is_template:
        return options.kernel
    deduced = deduction.instance(overloads[0], spelt, values)
    return options.kernel if deduced == spelt else deduced


def _chosen_kernel(build: Build, name: str | None, parts: Cell) -> Kernel:
    symbol = build.named.get(name or "")
    found = [each for each in build.kernels if (each.symbol == symbol if symbol else name in (None, each.name))]
    if name is None and len(found) > 1:
        children = child_kernels(parts)
        found = [each for each in found if unqualified(each.name) not in children]
    if len(found) == 1:
        return found[0]
    raise CudaMagicError(
        flag_rules.ambiguous_kernel([each.name for each in build.kernels], list(parts.template_kernel_names))
    )


def configure(kernel: Kernel, device: Device, options: Options, namespace: Mapping[str, Any]) -> Configuration:
    def shape(flag: str) -> Any:
        given = getattr(options, flag)
        return None if given is None else expressions.shape(flag, given, namespace)

    grid, block, size, cluster = shape("grid"), shape("block"), shape("size"), shape("cluster")
    shared = 0 if options.shared is None else expressions.count("shared", options.shared, namespace)
    from_magic = any(isinstance(getattr(options, flag), Expression) for flag in flag_rules.LAUNCH_FLAGS)
    site = Site(
        "flags" if from_magic else "python",
        flag_rules.span_of(options.grid if size is None else options.size),
        Written(kernel.name),
        grid=expressions.written(options.grid, namespace),
        block=expressions.written(options.block, namespace),
        shared=expressions.written(options.shared, namespace),
        size=None if size is None else expressions.written(options.size, namespace),
    )
    if size is not None:
        if grid is not None:
            refuse(flag_rules.flag_does_not_apply("--size and --grid both set the grid", "keep one", options.grid))
        grid, block = configuration_for(size, kernel, device, block=block, cluster=cluster, site=site)
    return Configuration(kernel, grid, block, shared, cluster, options.cooperative, site=site)


def _plan(state: CellState, configuration: Configuration, device: Device) -> None:
    kernel, namespace = configuration.kernel, state.namespace
    state.steps = (Launch(configuration, b""),)  # so that the Report shows the launch even if its arguments fail
    try:
        values, written = arguments(kernel, state.options.args, namespace)
        configuration = replace(configuration, site=replace(configuration.site, arguments=tuple(written)))
        state.steps = (packing.pack(configuration, values, state.memory),)
    except CudaMagicError as error:
        found = error.diagnostics
        pointers = [parameter.name for parameter in kernel.parameters if isinstance(parameter.type, Pointer)]
        if state.options.check_only and state.options.args is None and pointers and not namespace.keys() & pointers:
            found = tuple(flag_rules.arguments_not_checked(pointers))
        # A wrong size is worth knowing of now, not only once the arguments are mended.
        raise CudaMagicError([*check_configuration(configuration, device), *found]) from error


def arguments(kernel: Kernel, args: object, namespace: Mapping[str, Any]) -> tuple[Sequence[object], list[Written]]:
    names = [parameter.name or f"argument {number}" for number, parameter in enumerate(kernel.parameters, 1)]
    if args is None:
        wanted_for = f"the parameter of that name in {kernel.name}"
        otherwise = f"or list the arguments yourself: --args ({', '.join(names)})"
        for name in names:
            if name not in namespace:
                refuse(
                    argument_rules.unknown_name(
                        name, namespace, kernel.span, wanted_for=wanted_for, otherwise=otherwise
                    )
                )
        return [namespace[name] for name in names], [Written(name) for name in names]
    value = expressions.evaluate("args", args, namespace)
    is_list = type(value) in (tuple, list)  # a named tuple is one struct
    values = value if is_list else (value,)
    if not isinstance(args, Expression):
        return values, [Written(name) for name in names]
    if not is_list:
        return values, [Written(args.text.strip("(), "), args.span)]
    return values, expressions.written_items(args) or [Written(name, args.span) for name in names]

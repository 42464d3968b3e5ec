"""Plans a cell with statements: translate, compile, run them as one thread, and read what they asked for."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cudamagic.arguments.cell_arrays import Memory
from cudamagic.cell import Cell
from cudamagic.compiler import builder
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Span, refuse
from cudamagic.frontends.statements import (
    instrumentation,
    nvcc_fallback,
    reuse,
    shadowing,
    statement_rules,
    syntax_hints,
)
from cudamagic.frontends.statements.cell_conflicts import refuse_captured_calls
from cudamagic.frontends.statements.compiling import Compilation, headers_for
from cudamagic.frontends.statements.extraction import Program
from cudamagic.frontends.statements.history import History
from cudamagic.frontends.statements.host_thread import HostCode
from cudamagic.frontends.statements.pytorch.calls import Tensors
from cudamagic.frontends.statements.recording import Recording, Statements
from cudamagic.frontends.statements.script import Script, script_of
from cudamagic.frontends.statements.translation import Translation, translate
from cudamagic.frontends.statements.unused_code import compile_what_is_used
from cudamagic.frontends.statements.variables import Variables
from cudamagic.model.build import Build
from cudamagic.model.options import Options
from cudamagic.model.source import Source


@dataclass(frozen=True)
class Plan:
    build: Build
    recording: Recording
    warnings: tuple[Diagnostic, ...]  # about the text, which make those of a recording needless
    cells: tuple[Cell, ...]  # the running cell, and the earlier ones that it was compiled with
    statements: Statements


def plan(
    cell: Cell,
    namespace: Mapping[str, Any],
    device: Device,
    options: Options,
    memory: Memory,
    history: History,
    built: Callable[[Build, Collection[str]], None],
) -> Plan:
    """Raises `CudaMagicError` for a mistake. The arrays that the steps point to are added to `memory`.

    `built` is given the build, and the symbols that the statements name, before those run.
    """
    own = options
    scope, options = reuse.gather(cell, own, device, history, variables=namespace)

    def compiled(scope: reuse.Scope) -> tuple[Script, Variables, Translation, Build, Program]:
        script, variables = script_of(scope), Variables(scope, namespace, memory)
        refuse(statement_rules.diagnose(script, history))
        translation = translate(script, variables.bind(script.free_names, script.constants), options)
        with syntax_hints.explained(script):
            compilation = Compilation(script, translation, device, options, namespace)
            return script, variables, translation, *compilation.with_statements(translation.bindings)

    try:
        (script, variables, translation, build, program), notes = compile_what_is_used(scope, compiled)
    except CudaMagicError as error:
        if not (reason := nvcc_fallback.reason_for_nvcc(error, scope)):
            raise
        try:
            script, variables, translation, heads, hollow = compiled(nvcc_fallback.host_side(scope, reason))
        except CudaMagicError:
            raise error from None
        by_nvcc = nvcc_fallback.kernels(scope, device, options, nvcc_fallback.instances(hollow, heads), reason)
        if by_nvcc is None or (linked := nvcc_fallback.linked(hollow, heads, by_nvcc)) is None:
            raise
        build, program, notes = by_nvcc, linked, []
    build, scope, bindings = _with_notes(build, notes), script.scope, translation.bindings
    built(build, program.symbols)
    if earlier := scope.cells[:-1]:
        refuse_captured_calls(earlier, build)
        refuse_hidden_variables(
            shadowing.names_in_statements(script), earlier, namespace, device, options, own, history
        )

    instrumented, literals = instrumentation.instrument(program.text)
    code = HostCode(build, device, instrumented, literals, bytes(variables.inputs), translation.slots)
    known = {name: value for name, value in variables.known.items() if script.keeps(name)}
    statements = Statements(
        code, program, script, translation, namespace, known, memory, options, Tensors(code, scope, namespace)
    )
    recording = statements.record()
    warnings = (*statement_rules.sizeof_pointer(script, bindings), *statement_rules.lost_results(script, bindings))
    return Plan(build, recording, warnings, tuple(part.cell for part in scope.parts), statements)


def refuse_hidden_variables(
    used: Mapping[str, Span | None],
    earlier: Sequence[Cell],
    namespace: Mapping[str, Any],
    device: Device,
    options: Options,
    own: Options,
    history: History,
) -> None:
    """`used` are the names in a launch, which both the `earlier` cells and the notebook may define.

    `options` are the launch's `own`, merged with those of the earlier cells.
    """

    def compiled(source: Source) -> Build:
        scope, merged = reuse.gather(
            reuse.split_with_macros(source, options, device, history), options, device, history
        )
        return build_definitions(scope, device, merged)

    refuse(shadowing.ambiguous_name(used, earlier, options.defines.keys() - own.defines.keys(), namespace, compiled))


def build_definitions(scope: reuse.Scope, device: Device, options: Options, names: Sequence[str] = ()) -> Build:
    """Compiles a scope that has no statements. It may hold host functions, for later statements to call."""

    def compiled(scope: reuse.Scope) -> Build:
        script = script_of(scope)
        refuse(statement_rules.diagnose(script, History()) if script.definitions_need_prelude else ())
        with syntax_hints.explained(script):
            if not script.definitions_need_prelude and not scope.cell.statements and len(scope.parts) == 1:
                source, after = scope.cell.source, headers_for(names)
                return builder.build(source, device, options, names=names, after=after, headers=scope.edited_headers)
            return Compilation(script, translate(script, (), options), device, options, {}).definitions(names)

    try:
        return _with_notes(*compile_what_is_used(scope, compiled))
    except CudaMagicError as error:
        reason = nvcc_fallback.reason_for_nvcc(error, scope)
        if reason and (build := nvcc_fallback.kernels(scope, device, options, names, reason)):
            return build
        raise


def _with_notes(build: Build, notes: Sequence[Diagnostic]) -> Build:
    return replace(build, diagnostics=(*build.diagnostics, *notes)) if notes else build

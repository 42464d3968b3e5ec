"""Compiles a translation. If a launch does not compile, it looks for the argument that is to blame."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cudamagic.arguments import argument_rules, layouts
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.views import is_array
from cudamagic.cell.items import declared_parameters, template_parameters
from cudamagic.cell.tokens import spell
from cudamagic.compiler import builder, launch_arguments
from cudamagic.compiler.compile_errors import compiler_error
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, Span, refuse
from cudamagic.frontends.statements import extraction, statement_cache
from cudamagic.frontends.statements.arguments import pack_one
from cudamagic.frontends.statements.host_pass import host_program
from cudamagic.frontends.statements.rewording import Rewording
from cudamagic.frontends.statements.rewriting import LaunchSite
from cudamagic.frontends.statements.script import Script
from cudamagic.frontends.statements.translation import ENTRY, GENERATED, STATE, Translation
from cudamagic.frontends.statements.variables import Binding
from cudamagic.model.build import Build, Kernel, Parameter
from cudamagic.model.ctype import Opaque
from cudamagic.model.options import Options
from cudamagic.model.source import Source


class Compilation:
    def __init__(
        self, script: Script, translation: Translation, device: Device, options: Options, namespace: Mapping[str, Any]
    ) -> None:
        self._script, self._translation = script, translation
        self._device, self._options, self._namespace = device, options, namespace

    def with_statements(self, bindings: tuple[Binding, ...]) -> tuple[Build, extraction.Program]:
        scope, translation = self._script.scope, self._translation
        outline = statement_cache.outline_of(scope, bindings, self._device, self._options)
        text = hash((translation.definitions, translation.statements))
        earlier = statement_cache.find(outline)
        if earlier and earlier.text != text and (build := self._kernels_for(earlier)):
            return build, earlier.moved_to(outline)
        build = self._whole()
        reword = Rewording(self._script, self._namespace)
        for_host = host_program(build, self._script, translation, self._device, self._options, reword)
        program = for_host or extraction.extract(build, scope)
        refuse(extraction.thread_variable_on_host(program))
        is_warned = any(each.line and self._script.is_statement_line(each.line) for each in build.diagnostics)
        # An outline has only the tokens that the device sees, so it would miss an edit to a branch for the host.
        if not is_warned and not for_host and not (earlier and earlier.text == text):
            statement_cache.remember(outline, build, program, text)
        return build, program

    def _kernels_for(self, earlier: statement_cache.Earlier) -> Build | None:
        """None if the definitions alone do not give all that the statements point to."""
        with contextlib.suppress(CudaMagicError):
            build = self.definitions(earlier.instances)
            symbols = {kernel.symbol for kernel in build.kernels} | {variable.symbol for variable in build.variables}
            return build if symbols.issuperset(earlier.program.symbols) else None
        return None

    def _whole(self) -> Build:
        try:
            return self._build(with_statements=True)
        except CudaMagicError as error:
            found = list(error.diagnostics)
            for launch in self._translation.launches:
                about_it = [each for each in found if each.code == "compiler-error" and _lies_in(each.span, launch)]
                if about_it and (better := self._better_account(launch, about_it)):
                    found = [each for each in found if each not in about_it] + better
            raise CudaMagicError(dict.fromkeys(found)) from None

    def definitions(self, names: Sequence[str]) -> Build:
        return self._build(with_statements=False, names=names)

    def _build(self, *, with_statements: bool, names: Sequence[str] = ()) -> Build:
        translation = self._translation
        needs_prelude = with_statements or self._script.definitions_need_prelude
        return builder.build(
            translation.definitions,
            self._device,
            self._options,
            names=names,
            before=[translation.prelude()] if needs_prelude else [],
            after=[translation.statements] if with_statements else headers_for(names),
            originals=translation.originals,
            headers=translation.headers,
            hidden=(ENTRY, STATE),
            reword=Rewording(self._script, self._namespace),
        )

    def _better_account(self, launch: LaunchSite, errors: list[Diagnostic]) -> list[Diagnostic]:
        causes = [each for each in errors if not each.message.startswith("no instance of function template")]
        found = self._wrong_count(launch) or self._template_not_given(launch) or self._wrong_values(launch)
        return found or [launch_arguments.recoded(each, [(launch.passage.quoter, launch.syntax)]) for each in causes]

    def _template_not_given(self, launch: LaunchSite) -> list[Diagnostic]:
        """A template parameter that has no default, and that no argument's type could give."""
        item = self._script.kernel_of(launch.passage, launch.syntax)
        if item is None or "..." in item.words:
            return []
        deducible = {token.text for each in declared_parameters(item) for token in each.tokens}
        open_ones = template_parameters(item)[len(launch.syntax.template_arguments) :]
        missing = [each.name for each in open_ones if not each.optional and each.name not in deducible]
        if not missing:
            return []
        name = launch.syntax.name
        wanted = ", ".join(each.name for each in template_parameters(item) if not each.optional)
        problem = f"{name} is a template, and the launch does not say what its {missing[0]} is"
        advice = f"give it after the kernel's name: {name}<{wanted}><<<blocks, threads>>>(...)"
        return compiler_error(Finding(problem, advice, launch.site.kernel.span))

    def _wrong_count(self, launch: LaunchSite) -> list[Diagnostic]:
        item = self._script.kernel_of(launch.passage, launch.syntax)
        if item is None or "..." in item.words:
            return []
        declared, given = declared_parameters(item), len(launch.arguments)
        if sum(not each.optional for each in declared) <= given <= len(declared):
            return []
        types = (spell([token for token in each.tokens if token.text != each.name]) for each in declared)
        parameters = tuple(
            Parameter(each.name, Opaque(type_, 0), 0) for each, type_ in zip(declared, types, strict=True)
        )
        gap = max(range(given, -1, -1), key=lambda gap: self._likeness(launch, parameters, gap))
        kernel = Kernel(item.qualified_name, parameters=parameters)
        return argument_rules.wrong_argument_count(kernel, given, launch.site.span, gap=gap)

    def _likeness(self, launch: LaunchSite, parameters: Sequence[Parameter], gap: int) -> int:
        """How well the arguments suit the parameters, if the missing ones come after the first `gap`."""
        missing = max(len(parameters) - len(launch.arguments), 0)
        pairs = zip(launch.site.arguments, [*parameters[:gap], *parameters[gap + missing :]], strict=False)
        return sum(
            (written.text.lower() == parameter.name.lower())
            + (is_array(self._namespace.get(written.text)) == ("*" in parameter.type.name))
            for written, parameter in pairs
        )

    def _wrong_values(self, launch: LaunchSite) -> list[Diagnostic]:
        """The kernel's types come from compiling it without the statements."""
        if not any(argument.variable for argument in launch.arguments):
            return []
        name, kernel = spell([launch.passage.tokens[index] for index in launch.syntax.kernel]), None
        with contextlib.suppress(CudaMagicError):  # it is overloaded, or its template arguments are deduced
            build = self.definitions([name])
            kernel = next((each for each in build.kernels if each.symbol == build.named[name]), None)
        if kernel is None:
            return []
        variables = dict(enumerate(argument.variable for argument in launch.arguments[: len(kernel.parameters)]))
        wrong = {
            at: found for at, each in variables.items() if each and (found := self._pass(kernel, at, launch, each))
        }
        if len(wrong) == 2:
            first, second = wrong
            pairs = ((first, variables[second]), (second, variables[first]))
            if not any(self._pass(kernel, at, launch, variable) for at, variable in pairs):
                order = ", ".join(parameter.name or parameter.type.name for parameter in kernel.parameters)
                advice = f"exchange {variables[first]} and {variables[second]}: {kernel.name} takes ({order})"
                return [replace(wrong[first][0], help=advice)]
        return [each for found in wrong.values() for each in found]

    def _pass(self, kernel: Kernel, number: int, launch: LaunchSite, variable: str) -> Sequence[Diagnostic]:
        """What is wrong with the variable as that argument."""
        try:
            pack_one(kernel, number, launch.site, self._namespace[variable], Memory())
        except CudaMagicError as error:
            return error.diagnostics
        return ()


def headers_for(names: Sequence[str]) -> list[Source]:
    """What must follow a cell for it to have kernels such as `copy<__half>`."""
    needed = {header for type_, header in layouts.HEADERS.items() if any(type_ in name for name in names)}
    return [Source(f"#include <{header}>", GENERATED) for header in sorted(needed)]


def _lies_in(span: Span | None, launch: LaunchSite) -> bool:
    places = [each for each in (launch.site.span, *(argument.span for argument in launch.site.arguments)) if each]
    return span is not None and span.file == places[0].file and places[0].line <= span.line <= places[-1].line

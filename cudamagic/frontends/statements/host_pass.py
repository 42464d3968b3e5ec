"""Compiles the statements a second time, where host code would mean something else than the device code that we made.

nvcc compiles a `__host__ __device__` function twice, once with no `__CUDA_ARCH__`, and `pow(float, int)` has another
type on the host. The kernels never come from this pass.
"""

import functools
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from cudamagic.cell.items import Item, items
from cudamagic.cell.probe import CONDITIONALS, parse_directive
from cudamagic.cell.tokens import Token, closer, outer_level
from cudamagic.compiler import builder
from cudamagic.compiler.compile_errors import Reword, compiler_error, diagnose
from cudamagic.compiler.flags import user_flags
from cudamagic.compiler.log import parse_log
from cudamagic.compiler.text import escaped
from cudamagic.compiler.unit import Unit, join
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CELL_FILE, CudaMagicError, Finding, Span, also, errors, refuse
from cudamagic.frontends.statements import extraction
from cudamagic.frontends.statements.headers import shipped
from cudamagic.frontends.statements.script import Script
from cudamagic.frontends.statements.translation import GENERATED, Translation
from cudamagic.model.build import Build
from cudamagic.model.options import Options
from cudamagic.model.source import Source

_FLOAT_POWER = "_Z3powfi"
_ARCHITECTURE = re.compile(r"\b__CUDA_ARCH(?=_(?!LIST))")
_UNDEFINED = "__HOST_ARCH"  # of the same length, so that columns are kept
_LINE_DIRECTIVE = re.compile(r'#line (\d+) "(.*)"')
_ALGORITHM = re.compile(r"\bstd\s*::\s*(min|max|swap)\b")
_LONG_DOUBLE_LITERAL = re.compile(r"(0[xX].*[pP].*|(?!0[xX]).*[.eE].*)[lL]")


class _Function(NamedTuple):
    """One of the user's that the host may call, in a cell or in a header."""

    item: Item
    owner: Item  # the class that it is defined in, or else itself
    source: Source
    directives: Collection[Token]  # all those of its source

    def line(self, offset: int) -> int:
        return self.source.first_line + self.source.text.count("\n", 0, offset)

    def lines(self, start: int, end: int) -> set[extraction.Line]:
        return {(self.source.name, line) for line in range(self.line(start), self.line(end) + 1)}

    @property
    def architecture_tests(self) -> list[Token]:
        start, end = self.item.extent
        inside = (each for each in self.directives if start < each.start < end and _ARCHITECTURE.search(each.text))
        return [each for each in inside if parse_directive(each)[0] in CONDITIONALS]


def host_program(
    build: Build, script: Script, translation: Translation, device: Device, options: Options, reword: Reword
) -> extraction.Program | None:
    """The statements as the host would have them. None if those in `build` mean just that already."""
    program = extraction.extract(build, script.scope)
    done: list[_Function] | None = None
    while True:  # the host's branch of one function may call another
        called = [each for each in _suspects(script) if each in (done or ()) or _is_called(each, program, script)]
        refuse(_not_as_on_the_host(script, called))
        if called == done or (not called and _FLOAT_POWER not in program.text):
            return None if done is None else program
        output = builder.debug_pass(unit := _unit(translation, options, called), device)
        if not output.ok:
            found = errors(diagnose(parse_log(output.log, unit.user_sources, output.ptx), unit.user_sources, reword))
            why = "the statements call this code, so it is compiled as for the host, with no __CUDA_ARCH__"
            raise CudaMagicError(
                [replace(each, help=each.help or why) for each in found] or compiler_error(Finding(output.log, why))
            )
        program, done = extraction.extract(replace(build, debug_ptx=output.ptx), script.scope), called


@also("unsupported-call")
def _not_as_on_the_host(script: Script, called: list[_Function]) -> Iterator[Finding]:
    statements = script.statements
    spans = [statements.cell.span(token.start, token.end) for token in _long_doubles(statements.tokens)]
    for function in called:
        spans += [Span(function.line(t.start), file=function.source.name) for t in _long_doubles(function.item.tokens)]
        if function.owner in script.helpers and (tests := function.architecture_tests):
            yield Finding(
                f"{function.item.qualified_name} runs on the host, where __CUDA_ARCH__ is never defined",
                "test it outside any function, and #define what you need there: host code then sees the device's value",
                Span(function.line(tests[0].start), file=function.source.name),
            )
    if spans:
        message = "launch statements do not support long double: it would have only the precision of a double"
        yield Finding(message, "use double, or compute the value in Python", spans[0])


def _long_doubles(tokens: Collection[Token]) -> list[Token]:
    pairs = itertools.pairwise(tokens)
    types = [first for first, second in pairs if {first.text, second.text} == {"long", "double"}]
    return types + [each for each in tokens if each.kind == "number" and _LONG_DOUBLE_LITERAL.fullmatch(each.text)]


@functools.lru_cache(maxsize=32)
def _suspects(script: Script) -> list[_Function]:
    """The functions that would mean something else on the host, were the statements to call them."""
    return [each for each in _functions(script) if each.architecture_tests or _long_doubles(each.item.tokens)]


def _functions(script: Script) -> Iterator[_Function]:
    for cell, definitions, *_ in script.scope.parts:
        for owner in definitions:
            yield from (_Function(each, owner, cell.source, cell.directives) for each in _for_the_host(owner))
        for owner, header in cell.headers.items():
            source = Source(header.text, str(header.path))
            yield from (_Function(each, owner, source, header.directives) for each in _for_the_host(owner))


def _for_the_host(item: Item) -> Iterator[Item]:
    """The item if it is a function, or the functions in a class; but none that only the device can run."""
    tokens = item.tokens
    if item.kind == "function":
        yield from [item] if not item.spaces or "__host__" in item.spaces else []
    elif item.kind == "other" and not item.words.isdisjoint({"struct", "class", "union"}):
        for brace in (index for index in outer_level(tokens) if tokens[index].text == "{"):
            for member in items(tokens[brace + 1 : closer(tokens, brace)]):
                yield from _for_the_host(member)


def _is_called(function: _Function, program: extraction.Program, script: Script) -> bool:
    """A constexpr function may have left no code, so there it is enough that host code names it."""
    item = function.item
    if "constexpr" in item.words:
        others = [each for each in script.scope.definitions if each is not function.owner and not each.is_kernel]
        host_code = [each for each in others if "__device__" not in each.spaces or "__host__" in each.spaces]
        if any(each.words.intersection(item.names) for each in (*script.scope.statements, *host_code)):
            return True
    return not program.lines.isdisjoint(function.lines(*item.extent))


def _unit(translation: Translation, options: Options, called: list[_Function]) -> Unit:
    texts = (each.source.text[slice(*each.item.extent)] for each in called)
    additions = "#include <algorithm>\n" * any(map(_ALGORITHM.search, texts)) + shipped("host_pass.cuh")
    sources = [translation.prelude(additions), translation.definitions, translation.statements]
    unit = join(sources, translation.originals, user_flags(options), translation.headers)
    lines = {line for each in called for test in each.architecture_tests for line in each.lines(test.start, test.end)}
    headers = {path: _without_architecture(text, path, lines) for path, text in unit.headers.items()}
    return replace(unit, text=_without_architecture(unit.text, GENERATED, lines), headers=headers)


def _without_architecture(text: str, file: str, places: set[extraction.Line]) -> str:
    """Renames `__CUDA_ARCH__` and its kin on some lines, which are numbered as the `#line` directives say."""
    wanted = {(escaped(name or CELL_FILE), line) for name, line in places}
    lines, file, number = text.split("\n"), escaped(file), 0
    for index, line in enumerate(lines):
        number += 1
        if moved := _LINE_DIRECTIVE.fullmatch(line):
            file, number = moved[2], int(moved[1]) - 1
        elif (file, number) in wanted:
            lines[index] = _ARCHITECTURE.sub(_UNDEFINED, line)
    return "\n".join(lines)

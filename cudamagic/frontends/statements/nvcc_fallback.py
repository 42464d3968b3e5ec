"""Has nvcc compile the kernels that NVRTC cannot. NVRTC still compiles the statements, with hollow kernels."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudamagic.cell import unused
from cudamagic.compiler import builder
from cudamagic.compiler.includes import INCLUDE, shipped_headers
from cudamagic.compiler.nvcc import find_nvcc
from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Finding, errors, rule
from cudamagic.frontends.statements.compiling import headers_for
from cudamagic.frontends.statements.extraction import Program
from cudamagic.frontends.statements.reuse import Scope
from cudamagic.frontends.statements.script import script_of
from cudamagic.model.build import Build
from cudamagic.model.options import Options

_IN_A_LIBRARY = re.compile(r"cannot open source file|.*[(;] ?in \S+, line \d+\)$")
_MISSING_NAME = re.compile(r'namespace "(std|thrust|cub)\b[^"]*" has no member|identifier "__builtin_')
_OUR_ADVICE = re.compile(r"add #include|\w+ exists only on the host")


@rule("compiled-by-nvcc", "note")
def compiled_by_nvcc(reason: Diagnostic) -> Iterator[Finding]:
    """NVRTC has only part of the C++ library. Kernels that need more are compiled by nvcc, if it is installed.

    They are checked and run like any others, but each edit takes seconds.
    """
    message = f"nvcc compiled the kernels, which takes longer, since NVRTC could not: {reason.message}"
    yield Finding(message, reason.help if "cuda::std" in reason.help else "", reason.span)


def reason_for_nvcc(error: CudaMagicError, scope: Scope) -> Diagnostic | None:
    """The first error, if it may be only for lack of a header or of a part of one."""
    first = next(iter(errors(error.diagnostics)), None)
    if first is None or first.code != "compiler-error" or _OUR_ADVICE.match(first.help):
        return None
    lines = (part.cell.source.line(first.line or 0) for part in scope.parts if part.cell.source.name == first.file)
    is_at_an_include = "#" in (next(lines, None) or "#")  # else a template of the library is wrongly used
    is_lack = (is_at_an_include and _IN_A_LIBRARY.match(first.message)) or _MISSING_NAME.match(first.message)
    return first if is_lack and not script_of(scope).library.has_pytorch else None


def kernels(scope: Scope, device: Device, options: Options, names: Sequence[str], reason: Diagnostic) -> Build | None:
    """The scope's device code; None if there is no nvcc, or if it too refuses."""
    used = scope.trimmed
    gone = (frozenset({*cell.definitions, *cell.statements} - {*kept}) for cell, kept, *_ in used.parts)
    *before, source = (unused.without(part.cell, each).source for part, each in zip(used.parts, gone, strict=True))
    with contextlib.suppress(CudaMagicError):
        build = builder.build(
            source, device, options, names=names, before=before, after=headers_for(names), nvcc=find_nvcc()
        )
        return replace(build, diagnostics=(*build.diagnostics, *compiled_by_nvcc(reason)))
    return None


def host_side(scope: Scope, reason: Diagnostic) -> Scope:
    """What the statements need: each kernel's head, and the host code. A library that NVRTC stopped in goes too."""
    hollow = scope.without(unused.device_only(scope.definitions))
    if not _IN_A_LIBRARY.match(reason.message):
        return hollow.trimmed
    namespaces = {name for item in scope.definitions for name in item.scope} | {"std"}
    opening = (item for item in hollow.definitions if [each.text for each in item.tokens[:2]] == ["using", "namespace"])
    hollow = hollow.without(frozenset(item for item in opening if item.tokens[2].text not in namespaces)).trimmed
    parts = []
    for part in hollow.parts:
        text = part.cell.source.text
        for directive in (each for each in part.cell.directives if each.text in part.cell.libraries):
            if (found := INCLUDE.search(directive.text)) and found["spelling"][1:-1] not in shipped_headers():
                text = unused.blanked(text, [(directive.start, directive.end)], ())
        parts.append(part._replace(cell=replace(part.cell, source=replace(part.cell.source, text=text))))
    return replace(hollow, parts=tuple(parts))


def instances(program: Program, heads: Build) -> list[str]:
    """The names of the template kernels that the statements launch."""
    return [kernel.name for kernel in heads.kernels if kernel.symbol in program.symbols and "<" in kernel.name]


def linked(program: Program, heads: Build, build: Build) -> Program | None:
    """The statements, pointing to nvcc's kernels and variables. Their symbols differ if they have an `int64_t`."""
    names, theirs = _names(heads), _names(build)
    symbols = []
    for symbol in program.symbols:
        namesakes = [each for each, name in theirs.items() if name == names[symbol]]
        found = symbol if symbol in theirs else build.named.get(names[symbol]) or (len(namesakes) == 1 and namesakes[0])
        if not found:
            return None
        symbols.append(found)
    return program._replace(symbols=tuple(symbols))


def _names(build: Build) -> dict[str, str]:
    """The names of the build's kernels and variables, by their symbols."""
    return {each.symbol: each.name for each in build.kernels} | {each.symbol: each.name for each in build.variables}

"""Remembers compiled statements, so that an edit inside a kernel compiles only the kernels."""

import functools
from dataclasses import replace
from typing import NamedTuple

from cudamagic.compiler.cache import MemoryCache, digest
from cudamagic.compiler.flags import user_flags
from cudamagic.compiler.unit import join
from cudamagic.devices.device import Device
from cudamagic.frontends.statements.extraction import Line, Program
from cudamagic.frontends.statements.reuse import Scope
from cudamagic.frontends.statements.script import script_of
from cudamagic.frontends.statements.variables import Binding
from cudamagic.model.build import Build
from cudamagic.model.options import Options


class Outline(NamedTuple):
    """All that the statements' code depends on: everything but the bodies of kernels, comments and line numbers."""

    key: str
    lines: tuple[Line, ...]  # of each token that went into the key


class Earlier(NamedTuple):
    program: Program
    lines: tuple[Line, ...]
    instances: tuple[str, ...]  # of the templates that it launches, which nothing else would instantiate
    text: int  # a hash of what was compiled

    def moved_to(self, outline: Outline) -> Program:
        """The program, with its places where the same tokens stand now."""
        moves = dict(zip(self.lines, outline.lines, strict=True))
        lines = (moves.get((place.file, place.line), (place.file, place.line)) for place in self.program.places)
        pairs = zip(self.program.places, lines, strict=True)
        return self.program._replace(
            places=tuple(replace(place, file=file, line=line) for place, (file, line) in pairs)
        )


_earlier: MemoryCache[Earlier] = MemoryCache(max_entries=32)


def outline_of(scope: Scope, bindings: tuple[Binding, ...], device: Device, options: Options) -> Outline:
    texts, lines = _tokens(scope)
    flags = user_flags(options)
    unit = join([part.cell.source for part in scope.parts], (), flags)
    return Outline(digest(texts, bindings, device.name, unit.flags, unit.headers, unit.salt), lines)


def find(outline: Outline) -> Earlier | None:
    return _earlier.get(outline.key)


def remember(outline: Outline, build: Build, program: Program, text: int) -> None:
    launched = [kernel.name for kernel in build.kernels if kernel.symbol in program.symbols]
    if not any("lambda" in name for name in launched):  # its type has no name to ask for
        instances = tuple(name for name in launched if "<" in name)
        _earlier.put(outline.key, Earlier(program, outline.lines, instances, text))


@functools.lru_cache(maxsize=32)
def _tokens(scope: Scope) -> tuple[str, tuple[Line, ...]]:
    texts: list[object] = []
    lines = []
    knows_lines = script_of(scope).library.has_pytorch  # each request about a tensor has its line compiled in
    for part in scope.parts:
        cell = part.cell
        texts += [[each.text for each in cell.directives], list(cell.stamps.items())]
        for item in part.definitions + (scope.statements if part is scope.parts[-1] else ()):
            for token in item.tokens[: item.body if item.is_kernel else None]:
                line, column = cell.position(token.start)
                texts += [token.text, column, line if knows_lines or token.text == "__LINE__" else 0]
                lines.append((cell.source.name, line))
    return digest(texts), tuple(lines)

"""Decides which of a cell's items are definitions, and which are statements to run."""

import bisect
import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cudamagic.cell.items import Item, items
from cudamagic.cell.large_headers import Stamp, are_current
from cudamagic.cell.macros import Macro, parse_macro
from cudamagic.cell.names import BASIC_TYPES, KEYWORDS
from cudamagic.cell.pasted import clean
from cudamagic.cell.preprocessor import Header, Preprocessor
from cudamagic.cell.probe import CONDITIONALS, Trace, parse_directive
from cudamagic.cell.tokens import Token, lex, vocabulary
from cudamagic.diagnostics import Span
from cudamagic.model.source import Source

_BUILT_IN = vocabulary(
    "warpSize threadIdx blockIdx blockDim gridDim abs max min norm exp exp2 exp10 log log2 log10 pow sqrt sin cos tan"
    " erf ceil floor round trunc remainder hypot nan fma fmax fmin j0 j1 jn y0 y1 yn clock free"
)
"""Names of CUDA's that people give to constants. A function may hide them, but a file cannot define them again."""


@dataclass(frozen=True, eq=False)
class Cell:
    source: Source  # cleaned
    definitions: tuple[Item, ...]
    statements: tuple[Item, ...]
    included: tuple[Item, ...]  # from the user's own headers
    macros: Mapping[str, Macro]  # as they stand at its end
    directives: tuple[Token, ...]
    stamps: Mapping[Path, Stamp]  # of the headers, when they were read
    headers: Mapping[Item, Header]  # where each of `included` is
    inclusions: tuple[Header, ...]  # all of the user's headers, also those with macros alone
    libraries: tuple[str, ...]  # the `#include` directives that name no header of the user's
    spelt_names: frozenset[str]  # pasted or quoted by its macros; they may be macros of the compiler's
    has_large_headers: bool = False  # whether it includes a library of the user's, whose definitions are not known
    edited_headers: Mapping[str, str] = field(default_factory=dict)  # texts to compile in place of files, by path

    @property
    def is_program(self) -> bool:
        functions = (item for item in self.definitions if item.kind == "function" and not item.is_member)
        return any(item.qualified_name == "main" for item in functions)

    @functools.cached_property
    def needs_compiler(self) -> bool:
        """Whether its meaning may depend on macros that only the compiler knows."""
        return bool(self.conditionals or self.spelt_names) or any(self.stamps.values())

    @functools.cached_property
    def conditionals(self) -> tuple[Token, ...]:
        """Its `#if`, `#else`, `#endif` and their kin."""
        return tuple(each for each in self.directives if parse_directive(each)[0] in CONDITIONALS)

    @functools.cached_property
    def kernels(self) -> tuple[Item, ...]:
        return tuple(item for item in self.definitions + self.included if item.is_kernel)

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """With their namespaces, templates included."""
        return tuple(dict.fromkeys(item.qualified_name for item in self.kernels))

    @property
    def template_kernel_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item.qualified_name for item in self.kernels if item.is_template))

    @functools.cached_property
    def header_cells(self) -> tuple["Cell", ...]:
        """Each header of the user's as a cell of definitions, named by its path. One that is read twice is left out."""
        by_path: dict[str, list[Item]] = {}
        for item, header in self.headers.items():
            by_path.setdefault(str(header.path.absolute()), []).append(item)
        cells = []
        for path, found in by_path.items():
            if (header := self.headers[found[0]]) is self.headers[found[-1]]:
                source = Source(self.edited_headers.get(path, header.text), path)
                own = replace(self, source=source, definitions=tuple(found), directives=tuple(header.directives))
                cells.append(replace(own, statements=(), included=(), headers={}))
        return tuple(cells)

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.source.text))]

    def position(self, offset: int) -> tuple[int, int]:
        """The editor's line and column."""
        index = bisect.bisect_right(self._line_starts, offset) - 1
        return self.source.first_line + index, offset - self._line_starts[index] + 1

    def span(self, start: int, end: int) -> Span:
        """As much of the text between two offsets as lies on its first line."""
        line, column = self.position(start)
        return Span(line, column, len(self.source.text[start:end].partition("\n")[0]), self.source.name)


def split(
    source: Source,
    defines: Mapping[str, object] | None = None,
    include_dirs: Sequence[str] = (),
    *,
    macros: Sequence[Macro] = (),
    trace: Trace | None = None,
) -> Cell:
    """Any text can be split; what is not C++ is for the compiler to refuse. `macros` are those of earlier cells.

    Without the compiler's `trace`, an `#if` may be decided wrongly. `compiler.preprocessing.split` supplies it.
    """
    given = tuple(f"{name} {_macro_text(value)}" for name, value in (defines or {}).items())
    arguments = (source, tuple(macros), given, tuple(map(os.fspath, include_dirs)), trace)
    cell = _split(*arguments)
    if not are_current(cell.stamps):
        _split.cache_clear()
        cell = _split(*arguments)
    return cell


def _macro_text(value: object) -> object:
    return 1 if value is None else int(value) if isinstance(value, bool) else value


@functools.lru_cache(maxsize=128)
def _split(
    source: Source,
    macros: tuple[Macro, ...],
    defines: tuple[str, ...],
    include_dirs: tuple[str, ...],
    trace: Trace | None,
) -> Cell:
    source = replace(source, text=clean(source.text))
    given = (parse_macro(list(lex(text))) for text in defines if text.strip())
    preprocessor = Preprocessor((*macros, *given), include_dirs, trace)
    tokens, directives = preprocessor.run(source.text, first_line=source.first_line)
    found = list(items(tokens))
    included = {item: header for header in preprocessor.headers for item in items(header.tokens)}
    statements = _statements(found)
    return Cell(
        source,
        tuple(item for item in found if item not in statements),
        tuple(item for item in found if item in statements),
        tuple(included),
        preprocessor.macros,
        tuple(directives),
        preprocessor.stamps,
        included,
        tuple(preprocessor.headers),
        tuple(preprocessor.libraries),
        frozenset(preprocessor.spelt_names - preprocessor.macros.keys()),
        preprocessor.has_large_headers,
    )


def _statements(found: list[Item]) -> set[Item]:
    """A variable goes with the statements, where it sees the notebook, unless it is constant or definitions use it."""
    if not any(item.kind == "statement" or (item.kind == "variable" and "<<<" in item.words) for item in found):
        return set()
    candidates = set()
    constants: set[str] = set()
    for item in found:
        if item.kind == "variable" and _is_plain_constant(item, constants) and _BUILT_IN.isdisjoint(item.names):
            constants.update(item.names)
        elif item.kind in ("variable", "statement"):
            candidates.add(item)
    later: list[Item] = []
    for item in reversed(found):
        if item in candidates and any(_uses(definition, item.names) for definition in later if item.names):
            candidates.remove(item)
        if item not in candidates:
            later.append(item)
    return candidates


def _is_plain_constant(item: Item, constants: set[str]) -> bool:
    words = {token.text for token in item.tokens if token.kind == "name"}
    is_number = words & {"const", "constexpr"} and words & BASIC_TYPES and not item.words & {"[", "<<<"}
    has_text = any(token.kind == "literal" for token in item.tokens)
    return bool(is_number) and not has_text and words - KEYWORDS <= constants.union(item.names)


def _uses(definition: Item, names: tuple[str, ...]) -> bool:
    return not definition.words.isdisjoint(names) and any(token.text in names for token in definition.free_uses)

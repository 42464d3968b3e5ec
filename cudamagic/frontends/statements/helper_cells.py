"""The helper cells that have run: those of functions, types, constants and macros, with no kernel."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from cudamagic.cell import Cell, linkage, split
from cudamagic.cell.large_headers import are_current
from cudamagic.cell.linkage import Symbol
from cudamagic.compiler.error_hints import UNDEFINED
from cudamagic.diagnostics import Diagnostic
from cudamagic.frontends.statements.earlier_cell import EarlierCell
from cudamagic.model.options import Options
from cudamagic.model.source import Source

MAX_NAMES = 100_000

# The start of a definition, for a text too broken to be split: of a function, of a type or macro, and of a variable.
_HEAD = re.compile(
    r"(?:^|[;}])[ \t]*(?!return\b|else\b)(?:template\s*<[^;{}]*>\s*)?(?:\w[\w:<>]*[ \t*&]+)+(\w+)\s*\([^;{}]*\{"
    r"|\b(?:struct|class|union|enum|using|define)[ \t]+(\w+)"
    r"|^(?:\w+[ \t*&]+)+(\w+)[ \t]*[=\[(]",
    re.MULTILINE,
)
_UNUSED = re.compile(r'variable ".*" was (declared but never referenced|set but never used)')


class HelperCells:
    """Knows the latest helper cell that defined each name. Past its limit it forgets the oldest."""

    def __init__(self) -> None:
        self._latest: dict[Symbol, EarlierCell] = {}  # replaced, never changed, since other threads may be reading it
        self._by_name: dict[str, dict[Symbol, EarlierCell]] = {}

    def __bool__(self) -> bool:
        return bool(self._latest)

    @property
    def entries(self) -> list[EarlierCell]:
        return list(dict.fromkeys(self._latest.values()))

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    def find(self, name: str) -> dict[Symbol, EarlierCell]:
        """The definitions that a use of `name` may call for."""
        return self._by_name.get(name, {})

    def remember(self, name: str, source: Source, options: Options, cell: Cell) -> None:
        """The cell `name` has compiled. Nothing is kept unless it is a helper cell; a kernel replaces a helper."""
        self._forget(symbol for item in cell.kernels for symbol in linkage.symbols_of(item))
        if not _is_helper(cell):
            return
        symbols = _offered(cell)
        replaced = {(symbol.name, entry) for symbol in symbols if (entry := self._latest.get(symbol))}
        mended = {entry for _, entry in replaced if entry.is_broken}
        # The operators and members of a type that is defined anew go with its old definition.
        redefined = {symbol.name for symbol in symbols if not symbol.attached}
        with_type = {(each, entry) for each, entry in replaced if each in redefined}
        kept = {
            symbol: entry
            for symbol, entry in self._latest.items()
            if symbol not in symbols
            and entry not in mended
            and not (symbol.attached and (symbol.name, entry) in with_type)
        }
        self._set(kept | dict.fromkeys(symbols, EarlierCell.of(name, source, options, cell)))

    def forget_cell(self, name: str) -> list[Symbol]:
        """The cell was edited or deleted. Returns what it defined."""
        gone = [symbol for symbol, entry in self._latest.items() if entry.source.name == name]
        self._forget(gone)
        return gone

    def _forget(self, symbols: Iterable[Symbol]) -> None:
        if gone := self._latest.keys() & symbols:
            self._set({symbol: entry for symbol, entry in self._latest.items() if symbol not in gone})

    def withdraw(self, name: str, code: str) -> None:
        """The cell `name` has failed. If it seems to be an edit of a helper cell, its older names must not be used.

        `code` is its text, without comments and strings.
        """
        if not self or re.search("_global|global_", code, re.IGNORECASE):
            return
        cell, heads = split(Source(code)), _HEAD.findall(code)
        defines = _has_function_or_type(cell) or "__device__" in code or any(function for function, *_ in heads)
        if _launches(cell) or (cell.statements and not defines):
            return
        offered = _offered(cell)
        names = {"".join(groups) for groups in heads}
        self.mark_broken([s for s in self._latest if s in offered or (s.name in names and not s.attached)], name)

    def mark_broken(self, symbols: Collection[Symbol], name: str) -> None:
        """Using any of `symbols` is an error that names the cell `name`, until a helper cell defines one again."""
        if symbols:
            known = (entry for entry in self.entries if entry.is_broken and entry.source.name == name)
            broken = next(known, EarlierCell(Source("", name), Options(), is_broken=True))
            self._set(self._latest | dict.fromkeys(symbols, broken))

    def explain_in_program(self, diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
        """Adds help where a whole program uses a name that only a helper cell defines."""
        for found in diagnostics:
            undefined = UNDEFINED.fullmatch(found.message)
            if undefined and (entry := next(iter(self.find(undefined[1]).values()), None)):
                help = f"a whole program cannot use the helper cell {entry.source.name}: copy {undefined[1]} from there"
                found = replace(found, help=f"{help}, or put it in a header")
            yield found

    def follow_headers(self) -> None:
        """A name that has been added to a header belongs to the latest helper cell that includes it."""
        for entry in reversed(self.entries):
            if not are_current(entry.stamps):
                cell = split(entry.source, entry.options.defines, entry.options.include_dirs)
                entry.stamps.update(cell.stamps)
                self._set(dict.fromkeys(_offered(cell), entry) | self._latest)

    def edited(self, edit: Callable[[EarlierCell], EarlierCell | None]) -> "HelperCells":
        """A copy in which each cell is what `edit` makes of it, or is left out."""
        edits, copy = {entry: edit(entry) for entry in self.entries}, HelperCells()
        copy._set({symbol: new for symbol, entry in self._latest.items() if (new := edits[entry])})
        return copy

    def _set(self, latest: dict[Symbol, EarlierCell]) -> None:
        latest = dict(list(latest.items())[-MAX_NAMES:])
        by_name: dict[str, dict[Symbol, EarlierCell]] = {}
        for symbol, entry in latest.items():
            by_name.setdefault(symbol.name, {})[symbol] = entry
        self._latest, self._by_name = latest, by_name


def without_unused_variables(diagnostics: Iterable[Diagnostic], cells: Iterable[Cell]) -> list[Diagnostic]:
    """Leaves out the compiler's warnings that a helper cell's variable is unused: it is there for later cells."""
    lines = {
        (cell.source.name, line)
        for cell in filter(_is_helper, cells)
        for item in cell.definitions
        if item.names and not item.body
        for line in range(cell.position(item.extent[0])[0], cell.position(item.extent[1])[0] + 1)
    }
    return [each for each in diagnostics if not (_UNUSED.match(each.message) and (each.file, each.line) in lines)]


def _is_helper(cell: Cell) -> bool:
    """Statements may try its functions out, but the constants and macros of a cell that launches are its own."""
    if cell.kernels or cell.is_program:
        return False
    return not cell.statements or (_has_function_or_type(cell) and not _launches(cell))


def _launches(cell: Cell) -> bool:
    return any("<<<" in item.words for item in cell.statements)


def _has_function_or_type(cell: Cell) -> bool:
    return any(item.kind == "function" or (item.kind == "other" and item.names) for item in cell.definitions)


def _offered(cell: Cell) -> frozenset[Symbol]:
    """A macro that it undefines counts too, so that an older cell's is no longer found."""
    opened = {word for item in cell.definitions if {"using", "namespace"} <= item.words for word in item.words}
    unscoped = {each._replace(scope=()) for each in linkage.defined_by(cell) if opened.issuperset(each.scope)}
    return linkage.defined_by(cell) | unscoped | set(map(Symbol, linkage.macros_set_by(cell)))

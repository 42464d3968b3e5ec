"""Finds what cells need of the helper cells: their macros before a cell is split, and their definitions after.

A name means the cell's own definition, or else that of the latest helper cell. Only what is used is taken, so the rest
of a helper cell can neither clash with a cell nor hide a variable of the notebook.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudamagic.cell import Cell, linkage
from cudamagic.cell.items import Item
from cudamagic.cell.linkage import Symbol, Use
from cudamagic.cell.macros import Macro
from cudamagic.compiler import preprocessing
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Finding, Span, also, refuse
from cudamagic.frontends.statements.cell_conflicts import merged_options
from cudamagic.frontends.statements.earlier_cell import EarlierCell
from cudamagic.frontends.statements.helper_cells import HelperCells
from cudamagic.model.options import Options
from cudamagic.model.source import Source


class Part(NamedTuple):
    """A cell, and those of its definitions that are compiled."""

    cell: Cell
    definitions: tuple[Item, ...]
    borrowed: tuple[Macro, ...] = ()  # the macros that it has from other cells
    lent: frozenset[str] | None = None  # for a helper cell, the names of those of its macros that are used
    sees_kernels: bool = False  # whether it is a helper cell that was read with the macros of the kernels' cells
    trailing: tuple[Macro, ...] = ()  # borrowed for the template arguments of a launch by flags, so defined below it

    def as_used(self) -> Cell:
        """The cell; of a helper cell, only the definitions and macros that are used."""
        if self.lent is None:
            return self.cell
        macros = {name: macro for name, macro in self.cell.macros.items() if name in self.lent}
        return replace(self.cell, definitions=self.definitions, statements=(), macros=macros)


class _Reading(NamedTuple):
    cell: Cell
    borrowed: tuple[Macro, ...]
    sources: dict[EarlierCell, None]  # the helper cells that it takes something from, in order
    earlier: tuple[Cell, ...]  # the cells whose kernels it may launch, of which it sees everything
    known: frozenset[Symbol]  # the definitions that it has without any helper cell


class Borrowing:
    """Reads some cells that are compiled together, and gathers what they use of the helper cells."""

    def __init__(self, helpers: HelperCells, device: Device, options: Options) -> None:
        self._helpers, self._device, self._options = helpers, device, options
        self._read: dict[EarlierCell, _Reading | None] = {}  # None while it is being read
        self._items: dict[EarlierCell, set[Item]] = {}
        self._macros: dict[EarlierCell, set[str]] = {}
        self._placed: set[EarlierCell] = set()
        self._launched: Sequence[Cell] = ()

    @property
    def used(self) -> dict[EarlierCell, Cell]:
        """The helper cells that are used, with only what is taken of each, in the order in which they ran."""
        entries = sorted(self._items, key=lambda entry: entry.time)
        return {entry: self._part(entry).as_used() for entry in entries}

    def split(self, source: Source, earlier: Sequence[Cell] = ()) -> Cell:
        """The cell with the macros that it uses of helper cells, and all those of the `earlier` cells."""
        return self._reading(source, self._options, earlier).cell

    def read(
        self,
        source: Source,
        earlier: Sequence[Cell] = (),
        *,
        names: Sequence[str] = (),
        variables: Container[str] | None = None,
    ) -> "Pending":
        """Reads a cell, which sees all of the `earlier` cells, and takes what its definitions and `names` use.

        Its statements count too if `variables`, the names in the notebook, are given.
        """
        self._launched = earlier
        reading = self._reading(source, self._options, earlier)
        cell = reading.cell
        uses = [use for item in cell.definitions + cell.included for use in linkage.uses_in(item)]
        self._take(reading, uses)
        if variables is not None:
            self._take(reading, linkage.uses_in_statements(cell), variables)
        if not names:
            return Pending(self, reading)
        below = self._reading(Source(f"({', '.join(names)});"), self._options, [cell])
        self._take(below, linkage.uses_in_statements(below.cell))
        reading.sources.update(below.sources)
        return Pending(self, reading, below.borrowed)

    def placed_before(self, reading: _Reading) -> Iterator[Part]:
        """The helper cells that it needs and that have no place yet, each after those that it needs in turn."""
        for entry in sorted(reading.sources, key=lambda each: each.time):
            if entry not in self._placed and (source := self._read[entry]):
                self._placed.add(entry)
                yield from self.placed_before(source)
                yield self._part(entry)

    def _part(self, entry: EarlierCell) -> Part:
        reading = self._read[entry]
        assert reading
        items = tuple(item for item in reading.cell.definitions if item in self._items[entry])
        expanded = {name for item in items for token in item.tokens for name in token.hidden}
        lent = frozenset(expanded | self._macros.get(entry, set()))
        return Part(reading.cell, items, reading.borrowed, lent, sees_kernels=bool(reading.earlier))

    def _reading(self, source: Source, options: Options, earlier: Sequence[Cell]) -> _Reading:
        """A macro may bring in the names of more macros, or decide an `#if`, so the cell is split until none is new."""
        borrowed: dict[str, Macro] = {}
        sources: dict[EarlierCell, Cell] = {}
        defined = frozenset[Symbol]().union(*map(linkage.defined_by, earlier))
        while True:
            libraries = [include for each in sources.values() for include in each.libraries]
            cell = preprocessing.split(source, self._device, options, earlier, tuple(borrowed.values()), libraries)
            count = len(borrowed)
            wanted = {} if cell.is_program or not self._helpers else linkage.possible_macros(cell)
            for name, token in wanted.items():
                entry = self._helpers.find(name).get(Symbol(name))
                if not entry or name in cell.macros or name in borrowed or Symbol(name) in defined:
                    continue
                if entry.is_broken and token is None:  # an `#if` would silently take its other branch
                    refuse(broken_helper(name, entry, None))
                if (lender := self._helper(entry)) and name in lender.cell.macros:
                    lent = linkage.macros_behind(name, lender.cell)
                    self._macros.setdefault(entry, set()).update(lent)
                    self._include(entry, lender)
                    sources[entry] = lender.cell
                    for each in sorted(lent - cell.macros.keys()):
                        borrowed.setdefault(each, lender.cell.macros[each]._replace(start=None))
            if len(borrowed) == count:
                return _Reading(
                    cell,
                    tuple(borrowed.values()),
                    dict.fromkeys(sources),
                    tuple(earlier),
                    defined | linkage.defined_by(cell),
                )

    def _helper(self, entry: EarlierCell) -> _Reading | None:
        """None for a broken cell, and for one whose macros turn out to need themselves."""
        if entry not in self._read and not entry.is_broken:
            self._read[entry] = None
            earlier = self._launched if "<<<" in entry.source.text else ()
            self._read[entry] = self._reading(entry.source, merged_options([entry], self._options), earlier)
        return self._read.get(entry)

    def _include(self, entry: EarlierCell, reading: _Reading, items: Iterable[Item] = ()) -> None:
        """Takes `items` of a helper cell, those that have no name, and all that these use."""
        cell, pending = reading.cell, list(items)
        if entry not in self._items:
            self._items[entry] = set()
            pending += [item for item in cell.definitions if not linkage.symbols_of(item)] + list(cell.included)
        taken = self._items[entry]
        while pending:
            if (item := pending.pop()) in taken:
                continue
            taken.add(item)
            uses = linkage.uses_in(item)
            pending += [each for use in uses for each in linkage.items_by_name(cell).get(use.token.text, ())]
            if item.tokens[0].use or item.tokens[-1].use:  # the definitions that one macro makes cannot be parted
                start, end = item.extent
                pending += [each for each in cell.definitions if each.extent[0] < end and start < each.extent[1]]
            # A type comes before the operators and specialisations that other cells attach to it.
            self._take(reading, (use for use in uses if item.kind != "other" or use.token.text not in item.names))

    def _take(self, user: _Reading, uses: Iterable[Use], variables: Container[str] | None = None) -> None:
        """Takes the definitions that the `uses` call for. For those in statements, `variables` are the notebook's."""
        cell, known = user.cell, user.known
        for token, is_value in uses:
            for symbol, entry in self._helpers.find(token.text).items():
                is_own = symbol in known or Symbol(symbol.name, symbol.scope) in known
                if is_own or (symbol.scope and not linkage.words_of(cell).issuperset(symbol.scope)):
                    continue
                if entry.is_broken:
                    is_here = cell.source.text[token.start : token.end] == token.text
                    refuse(broken_helper(token.text, entry, cell.span(token.start, token.end) if is_here else None))
                if (lender := self._helper(entry)) is None or lender is user:
                    continue
                items = linkage.items_by_name(lender.cell).get(token.text, [])
                if variables is None:  # a kernel cannot see a variable of the host
                    items = [each for each in items if each.kind != "variable" or each.words & {"const", "constexpr"}]
                elif is_value and token.text in variables and token.text not in linkage.device_symbols(cell):
                    items = [each for each in items if not each.parameters and not _is_device_variable(each)]
                if items:
                    user.sources[entry] = None
                    self._include(entry, lender, items)


class Pending(NamedTuple):
    """A cell that has been read. What its helper cells must give is known only once all the cells have been."""

    borrowing: Borrowing
    reading: _Reading
    trailing: tuple[Macro, ...] = ()

    @property
    def cell(self) -> Cell:
        return self.reading.cell

    def parts(self) -> list[Part]:
        """Those of its helper cells that no cell before it needs, and then itself."""
        cell, borrowed, *_ = self.reading
        return [
            *self.borrowing.placed_before(self.reading),
            Part(cell, cell.definitions, borrowed, trailing=self.trailing),
        ]


def _is_device_variable(item: Item) -> bool:
    return bool(item.spaces) and "constexpr" not in item.words


@also("compiler-error")
def broken_helper(name: str, entry: EarlierCell, span: Span | None) -> Iterator[Finding]:
    cell = entry.source.name
    yield Finding(
        f"the latest edit of {name}, in {cell}, does not compile, and older ones are not used",
        f"mend {cell}, and run it again",
        span,
    )

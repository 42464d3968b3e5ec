"""How each launch was written, so that a diagnostic can quote it."""

import functools
from collections.abc import Iterator, Mapping

from cudamagic.cell import conditions
from cudamagic.cell.launches import LaunchSyntax, launches
from cudamagic.cell.names import Declaration, Names, declarators
from cudamagic.cell.splitter import Cell
from cudamagic.cell.tokens import Token, Tokens, integer, lex, spell, text_at
from cudamagic.diagnostics import Span
from cudamagic.model.launch import Site, Written

_MAX_DEPTH = 4
_WHOLE_TYPES = frozenset({"const", "constexpr", "static", "int", "unsigned", "long", "size_t", "auto"})


class Quoter:
    """Quotes parts of a cell's statements, or of one of its functions."""

    def __init__(self, cell: Cell, tokens: Tokens, body: int = 0) -> None:
        self.cell = cell
        self.tokens = tokens
        self.names = Names(tokens, body)

    def site(self, launch: LaunchSyntax) -> Site:
        chevrons = self.tokens[launch.kernel.stop]
        grid, block, *rest = (self.written(part, chevrons) for part in launch.configuration)
        return Site(
            "statement",
            self.span(range(launch.kernel.start, launch.end)),
            self.written(launch.kernel, chevrons),
            grid,
            block,
            rest[0] if rest else Written(),
            tuple(self.written(part, chevrons) for part in launch.arguments),
        )

    def span(self, part: range) -> Span:
        return self.cell.span(*_bounds(self.tokens[part.start : part.stop]))

    def text(self, part: range, neighbour: Token) -> str:
        """As typed, unless it is only a piece of a macro's use, which it is if `neighbour` came from that use too."""
        tokens = self.tokens[part.start : part.stop]
        start, end = _bounds(tokens)
        if neighbour.use and any(token.use == neighbour.use for token in tokens):
            return spell(tokens)
        start, end = min(start, tokens[0].extent[0]), max(end, tokens[-1].extent[1])
        return spell(list(lex(self.cell.source.text[start:end])))

    def written(self, part: range, neighbour: Token) -> Written:
        text, span = self.text(part, neighbour), self.span(part)
        quoter, declaration = self._declaration(part.start) if len(part) == 1 else (self, None)
        if declaration is None or not (given := quoter.given(declaration)):
            return Written(text, span, values=self._values(text, part))
        definition = quoter.text(given, quoter.tokens[declaration.at])
        if quoter.tokens[given.start - 1].text != "=":
            definition = quoter.tokens[declaration.type.stop - 1].text + definition
        return Written(text, span, definition, quoter.span(given), quoter._values(definition, given))

    def given(self, declaration: Declaration) -> range:
        """What a variable that never changes was given."""
        initialiser = declaration.initialiser
        if declaration.name in self.names.assigned:
            return range(0)
        return initialiser[1:] if text_at(self.tokens, initialiser.start) == "=" else initialiser

    def _declaration(self, use: int) -> tuple["Quoter", Declaration | None]:
        if declaration := self.names.declaration(use):
            return self, declaration
        return _file_variables(self.cell).get(self.tokens[use].text, (self, None))

    def _values(self, text: str, part: range) -> tuple[tuple[str, object], ...]:
        """The names that stand for plain constants."""
        macros = [self.cell.macros.get(token.text) for token in lex(text)]
        plain = (macro for macro in macros if macro and macro.parameters is None)
        values = {macro.name: _constant(macro.body) for macro in plain}
        for index in part:
            if self.tokens[index].kind == "name" and (value := self.constant(index)) is not None:
                values[self.tokens[index].text] = value
        return tuple((name, value) for name, value in values.items() if value is not None)

    def constant(self, index: int, depth: int = 0) -> int | None:
        """The value of an integer literal, or of a variable that is given plain arithmetic and never changes."""
        if self.tokens[index].kind != "name" or text_at(self.tokens, index - 1) in (".", "->"):
            return integer(self.tokens[index].text)
        quoter, declaration = self._declaration(index)
        if declaration and _WHOLE_TYPES.issuperset(quoter.tokens[each].text for each in declaration.type):
            return quoter.value(quoter.given(declaration), depth + 1)
        return None

    def value(self, part: range, depth: int = 0) -> int | None:
        """The value of plain arithmetic on constants, with no limit on its size."""
        resolved = []
        for index in part:
            token = self.tokens[index]
            if token.kind == "name":
                if depth > _MAX_DEPTH or (value := self.constant(index, depth)) is None:
                    return None
                token = token._replace(text=str(value), kind="number")
            resolved.append(token)
        return _constant(resolved)


def sites(cell: Cell) -> Iterator[tuple[str, Site]]:
    """Every launch in the cell's functions, with its kernel's plain name."""
    return ((launch.name, quoter.site(launch)) for quoter, launch in launches_in_functions(cell))


def launches_in_functions(cell: Cell) -> Iterator[tuple[Quoter, LaunchSyntax]]:
    """Each launch, and what quotes the function that it is in."""
    for item in cell.definitions:
        if "<<<" in item.words:
            quoter = Quoter(cell, item.tokens, item.body)
            yield from ((quoter, launch) for launch in launches(item.tokens))


@functools.lru_cache(maxsize=4)
def _file_variables(cell: Cell) -> Mapping[str, tuple[Quoter, Declaration]]:
    quoters = [Quoter(cell, item.tokens) for item in cell.definitions if item.kind == "variable"]
    return {each.name: (quoter, each) for quoter in quoters for each in declarators(quoter.tokens, 0)}


def _bounds(tokens: Tokens) -> tuple[int, int]:
    return min(token.start for token in tokens), max(token.end for token in tokens)


def _constant(tokens: Tokens) -> int | None:
    is_plain = all(token.kind == "mark" or integer(token.text) is not None for token in tokens)
    return conditions.evaluate(tokens) if is_plain else None

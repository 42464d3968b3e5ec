"""Writes edited tokens out so that each keeps its line and column: the compiler's messages need no translating."""

from cudamagic.compiler.text import line_directive
from cudamagic.frontends.statements.script import Passage

_MAX_ALIGNED_COLUMN = 400


class Edits:
    """Text to put before, instead of and after tokens, by their indices."""

    def __init__(self) -> None:
        self.before: dict[int, str] = {}
        self.instead: dict[int, str] = {}
        self.after: dict[int, str] = {}

    def replace(self, part: range, text: str) -> None:
        self.instead |= dict.fromkeys(part, "") | {part.start: text}

    def surround(self, part: range, opening: str, closing: str) -> None:
        self.before[part.start] = opening + self.before.get(part.start, "")
        self.after[part.stop - 1] = self.after.get(part.stop - 1, "") + closing

    def apply(self, passage: Passage) -> str:
        page = _Page(passage.cell.source.name)
        for index, token in enumerate(passage.tokens):
            place = passage.cell.position(token.start)
            is_from_macro = index > 0 and token.use is not None and token.start == passage.tokens[index - 1].start
            if index in self.before:
                page.write(f"{self.before[index]} ", place)
            text = self.instead.get(index, token.text)
            if text:
                is_as_typed = token.use is None and index not in self.instead
                page.write(text if is_as_typed else f"{text} ", None if is_from_macro else place, apart=not is_as_typed)
            if index in self.after:
                page.write(f" {self.after[index]} ", None)
        return "".join(page.pieces) + "\n"


class _Page:
    def __init__(self, file: str | None) -> None:
        self.pieces: list[str] = []
        self._file = file
        self._line, self._column = 0, 1

    def write(self, text: str, place: tuple[int, int] | None, *, apart: bool = False) -> None:
        """`apart` keeps it from joining up with what went before."""
        line, column = place or (self._line, self._column)
        if column > _MAX_ALIGNED_COLUMN:
            column, apart = 1 if line != self._line else self._column, False
            text = f" {text}"
        if line != self._line or column < self._column or (apart and place and column == self._column):
            self.pieces.append(line_directive(line, self._file))
            self._line, self._column = line, 1
        self.pieces.append(" " * (column - self._column) + text)
        self._column = column + len(text)
        if "\n" in text:  # a raw string
            self._line += text.count("\n")
            self._column = len(text) - text.rindex("\n")

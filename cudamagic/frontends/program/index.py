"""Where a program's text launches kernels and calls the runtime, to be found again by line while it runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudamagic.cell import Cell
from cudamagic.cell.runtime_calls import CallText
from cudamagic.cell.sites import Quoter, sites
from cudamagic.cell.tokens import closer, text_at
from cudamagic.diagnostics import Span
from cudamagic.model.build import unqualified
from cudamagic.model.launch import Site, Written


class Index:
    def __init__(self, cells: Sequence[Cell]) -> None:
        self._launches: dict[tuple[str | None, int], list[tuple[str, Site]]] = {}
        self._calls: dict[tuple[str | None, int], list[CallText]] = {}
        for cell in cells:
            for name, site in sites(cell):
                for line in _lines(site.span, (site.block, site.shared, *site.arguments)):
                    self._launches.setdefault(line, []).append((name, replace(site, style="program")))
            for call, lines in _calls(cell):
                for number in lines:
                    self._calls.setdefault((cell.source.name, number), []).append(call)

    def site(self, kernel: str, place: Span | None) -> Site:
        """If the line launches `kernel` twice, neither is quoted: the machine code tells only the line."""
        found = self._launches.get((place.file, place.line), []) if place else []
        plain_name = unqualified(kernel)
        matching = [site for name, site in found if name == plain_name] or [site for _, site in found]
        return matching[0] if len(matching) == 1 else Site("program", place)

    def call(self, name: str, place: Span | None) -> CallText:
        """The headers' inline functions call the runtime by other names than the user's, so a lone call matches."""
        found = self._calls.get((place.file, place.line), []) if place else []
        matching = [call for call in found if call.name == name] or found
        if len(matching) == 1:
            return matching[0]
        return CallText(name, place, ignored=bool(matching) and all(call.ignored for call in matching))


def _lines(start: Span | None, parts: Sequence[Written]) -> list[tuple[str | None, int]]:
    if start is None:
        return []
    last = max((part.span.line for part in parts if part.span), default=start.line)
    return [(start.file, line) for line in range(start.line, max(last, start.line) + 1)]


def _calls(cell: Cell) -> Iterator[tuple[CallText, range]]:
    """Each call, and the lines that the compiler may give for it: those of the whole macro's use that holds it."""
    for item in cell.definitions:
        tokens = item.tokens
        starts = [i for i, token in enumerate(tokens) if _is_runtime_name(token.text) and text_at(tokens, i + 1) == "("]
        quoter = Quoter(cell, tokens, item.body) if starts else None
        for start in starts:
            end = closer(tokens, start + 1)
            if quoter is None or end == len(tokens):
                continue
            first, last = cell.position(tokens[start].extent[0])[0], cell.position(tokens[end].extent[1])[0]
            yield CallText.at(quoter, start), range(first, last + 1)


def _is_runtime_name(name: str) -> bool:
    """Those that only put an error in words never fail, and share a line with the call that did."""
    return re.match("(cuda|cublas|cufft|curand)(?!GetError|GetStatus)[A-Z]", name) is not None

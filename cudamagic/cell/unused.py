"""Finds the host code that no kernel or statement reaches, and takes it out of a cell and its headers.

A pasted file brings `main`, timers, file handling and calls of cuBLAS, none of which NVRTC can compile. Uses are
matched by name alone, so code is kept whenever it may be needed.
"""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from cudamagic.cell.items import Item, items
from cudamagic.cell.linkage import symbols_of
from cudamagic.cell.names import Names
from cudamagic.cell.splitter import Cell
from cudamagic.cell.tokens import Token, Tokens, closer, outer_level, text_at, vocabulary
from cudamagic.model.source import Source

Extent = tuple[int, int]

_ACCESS = vocabulary("public private protected")
_CALLED_IMPLICITLY = vocabulary("begin end get")  # by a range's `for`, and by a structured binding
_NOT_BY_NAME = vocabulary("operator virtual override final friend ~")
_STREAMS = vocabulary("ostream istream cout cerr cin")


def unused_host_code(
    cells: Sequence[Cell], definitions: Sequence[Item], statements: Sequence[Item], names: Iterable[str] = ()
) -> frozenset[Item]:
    """The definitions, their member functions and the file's variables that nothing reaches.

    The `statements` are those of the last of the `cells`. `names` count as used.
    """
    inseparable = {item for cell in cells for item in _inseparable(cell)}
    waiting = {item: _needs(item) for item in definitions if is_host_code(item) and item not in inseparable}
    defined = {name for item in waiting for name in item.names}
    waiting = {item: needs for item, needs in waiting.items() if needs and (item.names or needs[0] & defined)}
    last = max((item.extent for item in cells[-1].definitions if item.kind == "function"), default=(0, 0))
    variables = (item for item in statements if item.kind == "variable" and item.extent < last)
    waiting |= {item: _needs(item) for item in variables if "<<<" not in item.words}
    mentioned, mentioned_by_host = set(names), set(names)
    reached = [item for item in (*definitions, *statements) if item not in waiting]
    while reached:
        for item in reached:
            mentioned |= _mentions(item)
            mentioned_by_host |= _mentions(item) if not item.spaces or "__host__" in item.spaces else set()
            waiting |= {member: (_as_member(member),) for member in host_members(item)}
        reached = [
            item
            for item, needs in waiting.items()  # device code that names a launcher means its namesake
            if all(need & (mentioned_by_host if "<<<" in item.words else mentioned) for need in needs)
        ]
        for item in reached:
            del waiting[item]
    return frozenset(waiting)


def is_host_code(item: Item) -> bool:
    return item.kind != "statement" and item.spaces <= {"__host__"} and "__global__" not in item.words


def _needs(item: Item) -> tuple[frozenset[str], ...]:
    """It is used if one name of each set is mentioned. With no sets, it always is."""
    owners = frozenset(symbol.name for symbol in symbols_of(item))
    if _is_stream_operator(item):
        return owners - _STREAMS - {"std"}, _STREAMS
    head = {token.text for token in item.tokens[: item.parameters]}
    if item.is_member and {*item.names} - owners - _CALLED_IMPLICITLY and not head & _NOT_BY_NAME:
        return owners, _as_member(item)
    return (owners,) if owners else ()


def _as_member(function: Item) -> frozenset[str]:
    return _STREAMS if _is_stream_operator(function) else frozenset({function.names[0], f".{function.names[0]}"})


def _is_stream_operator(item: Item) -> bool:
    return bool(item.parameters) and "operator" in item.words and not item.words.isdisjoint(_STREAMS)


def _inseparable(cell: Cell) -> Iterator[Item]:
    """The items whose text is also that of another: one macro makes both, or a header is included twice."""
    editable = {item for header in cell.header_cells for item in header.definitions}
    yield from (item for item in cell.included if item not in editable)
    for each in (cell, *cell.header_cells):
        for _, group in itertools.groupby(each.definitions, lambda item: item.extent[0]):
            together = list(group)
            if len(together) > 1 and not all(map(is_host_code, together)):
                yield from together


@functools.lru_cache(maxsize=4096)
def host_members(item: Item) -> tuple[Item, ...]:
    """The member functions of a class that only host code can call, and only by naming them or a stream."""
    if item.kind != "other" or item.words.isdisjoint({"struct", "class"}) or "(" not in item.words:
        return ()
    tokens, found = item.tokens, []
    for brace in (index for index in outer_level(tokens) if tokens[index].text == "{"):
        body = tokens[brace + 1 : closer(tokens, brace)]
        starts = [0, *(at + 2 for at in outer_level(body) if body[at].text in _ACCESS), len(body) + 2]
        sections = (body[start : end - 2] for start, end in itertools.pairwise(starts))
        for member in itertools.chain.from_iterable(map(items, sections)):
            is_by_name = member.words.isdisjoint(_NOT_BY_NAME) and {*member.names} - {*item.names} - _CALLED_IMPLICITLY
            is_as_typed = not (member.tokens[0].use or member.tokens[-1].use)
            if member.is_host_function and (is_by_name or _is_stream_operator(member)) and is_as_typed:
                found.append(member)
    return tuple(found)


@functools.lru_cache(maxsize=4096)
def _mentions(item: Item) -> frozenset[str]:
    """The names that the item uses, leaving out its `host_members`. A member's name has a dot before it."""
    tokens = _tokens_without(item, host_members(item))
    names, found = Names(tokens, item.body), set()
    for index, token in enumerate(tokens):
        before, follower = text_at(tokens, index - 1), text_at(tokens, index + 1)
        is_local = (
            item.kind == "function" and follower not in ("(", "<") and before != "::" and names.declaration(index)
        )
        if token.kind == "name" and before in (".", "->"):
            found.add(f".{token.text}")
        elif token.kind == "name" and not is_local and index != item.parameters - 1:
            found.add(token.text)
    return frozenset(found)


def _tokens_without(item: Item, members: Collection[Item]) -> tuple[Token, ...]:
    gone = {id(token) for member in members for token in member.tokens}
    return tuple(token for token in item.tokens if id(token) not in gone) if gone else item.tokens


def remains(found: Iterable[Item], unused: frozenset[Item]) -> tuple[Item, ...]:
    """Those of `found` that are used, each without its unused members."""
    return tuple(_without_members(item, _unused_members(item, unused)) for item in found if item not in unused)


def _unused_members(item: Item, unused: Collection[Item]) -> tuple[Item, ...]:
    return tuple(member for member in (_body(item) if item.is_kernel else host_members(item)) if member in unused)


def device_only(definitions: Iterable[Item]) -> frozenset[Item]:
    """The bodies of the kernels, and the functions that only they can call."""
    functions = (item for item in definitions if item.parameters and item.spaces and "__host__" not in item.spaces)
    return frozenset(each for item in functions for each in (_body(item) if "__global__" in item.spaces else (item,)))


@functools.lru_cache(maxsize=4096)
def _body(kernel: Item) -> tuple[Item, ...]:
    """What is between its braces, unless that is nothing, or a macro's."""
    tokens = kernel.tokens[kernel.body + 1 : -1] if kernel.body and not kernel.tokens[-1].use else ()
    return (Item("statement", tokens),) if tokens else ()


@functools.lru_cache(maxsize=4096)  # items compare by identity, so each must be made once
def _without_members(item: Item, members: tuple[Item, ...]) -> Item:
    return replace(item, tokens=_tokens_without(item, members)) if members else item


def without(cell: Cell, unused: frozenset[Item]) -> Cell:
    """The cell with blanks for the `unused` code, in its own text and in `edited_headers`."""

    def extents(found: Collection[Item]) -> list[Extent]:
        kept = {item.extent[0] for item in found if item not in unused}  # one macro may make several
        gone = ((item,) if item in unused else _unused_members(item, unused) for item in found)
        return [each.extent for some in gone for each in some if each.extent[0] not in kept]

    edited = dict(cell.edited_headers)
    for each in cell.header_cells:
        if gone := extents(each.definitions):
            edited[each.source.name or ""] = blanked(each.source.text, gone, each.directives)
    headers = {new: header for item, header in cell.headers.items() for new in remains([item], unused)}
    text = blanked(cell.source.text, extents(cell.definitions + cell.statements), cell.directives)
    return replace(
        cell,
        source=replace(cell.source, text=text),
        definitions=remains(cell.definitions, unused),
        statements=remains(cell.statements, unused),
        included=tuple(headers),
        headers=headers,
        edited_headers=edited,
    )


def without_main(cell: Cell) -> Source:
    """The text of a program as that of a cell of kernels."""
    mains = [item.extent for item in cell.definitions if item.kind == "function" and item.qualified_name == "main"]
    return replace(cell.source, text=blanked(cell.source.text, mains, cell.directives))


def blanked(text: str, extents: Iterable[Extent], directives: Tokens) -> str:
    """With spaces for the code in `extents`. Directives stay, and all else keeps its line and column."""
    characters = list(text)
    for start, end in extents:
        characters[start:end] = re.sub(".", " ", text[start:end])
    for directive in directives:
        characters[directive.start : directive.end] = directive.text
    return "".join(characters)

"""Brings the earlier cells whose kernels a cell launches into scope."""

import functools
import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from cudamagic.cell import Cell, diagnose, split
from cudamagic.cell.items import Item
from cudamagic.cell.tokens import Tokens, closer, comma_separated, spell, text_at
from cudamagic.compiler import preprocessing
from cudamagic.devices.device import Device
from cudamagic.diagnostics import refuse
from cudamagic.model.options import Options
from cudamagic.plan.clashes import cells_clash, clash_of_items, merged_options, refuse_clashing_macros
from cudamagic.plan.history import Entry, History

_INTEGER_POINTER = re.compile(r"\b((?:(?:un)?signed )?(?:long long|long|char)|\w+_t)(?: int)?(?: const)? \*")
_ONLY_IN_PROGRAMS = re.compile(
    r"s?rand|vector|string|chrono|mt19937|[io]fstream|fopen|gettimeofday|setw|setprecision|try"
    r"|cuda(Malloc|Free|Event|StreamCreate|GetDevice)\w*"
)
_SYMBOL_ARGUMENT = {"cudaMemcpyToSymbol": 0, "cudaMemcpyFromSymbol": 1, "cudaGetSymbolAddress": 1}


class Part(NamedTuple):
    """A cell, and those of its definitions that are compiled."""

    cell: Cell
    definitions: tuple[Item, ...]


@dataclass(frozen=True, eq=False)
class Scope:
    """All that the statements can see, but for the notebook's variables."""

    parts: tuple[Part, ...]  # the running cell is last
    statements: tuple[Item, ...]

    @property
    def cell(self) -> Cell:
        return self.parts[-1].cell

    @functools.cached_property
    def definitions(self) -> list[Item]:
        return [item for part in self.parts for item in part.definitions + part.cell.included]

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return frozenset(name for item in self.definitions for name in item.names)

    @functools.cached_property
    def pointer_targets(self) -> frozenset[str]:
        """How the integer types that pointers point to are spelt."""
        text = " ".join(token.text for item in (*self.definitions, *self.statements) for token in item.tokens)
        return frozenset(_INTEGER_POINTER.findall(text))

    def kernels(self, name: str) -> list[Item]:
        """The overloads of a kernel, specialisations aside."""
        found = (item for item in self.definitions if item.is_kernel and name in item.names)
        return list({spell(item.tokens): item for item in found if _words(item)[1:3] != ("<", ">")}.values())


def gather(cell: Cell, options: Options, device: Device, history: History) -> tuple[Scope, Options]:
    """A cell that defines kernels stands alone."""
    readings = () if cell.kernels else dict.fromkeys((_every_branch(cell), cell))
    entries = list(dict.fromkeys(entry for each in readings for entry in _entries_named(each, device, history)))
    if not entries:
        return alone(cell), options
    merged = merged_options(entries, options)
    earlier = tuple(preprocessing.split(entry.source, device, merged) for entry in entries)
    refuse([found for each in earlier for found in diagnose(each)])
    superseded = frozenset(
        item
        for entry, each in zip(entries, earlier, strict=True)
        for item in each.kernels
        if (latest := history.find(item.qualified_name)) is not entry and latest in entries
    )
    return _joined(earlier, superseded, preprocessing.split(cell.source, device, merged, earlier)), merged


def with_earlier_macros(cell: Cell, options: Options, device: Device, history: History) -> Cell:
    """All of a cell's statements may be under an `#if` that only an earlier cell's macro makes true."""
    is_hiding = not cell.statements and not cell.kernels and not cell.is_program and _every_branch(cell).statements
    return gather(cell, options, device, history)[0].cell if is_hiding else cell


@functools.lru_cache(maxsize=32)
def _every_branch(cell: Cell) -> Cell:
    """The cell without its conditions, which cannot be decided before it is known whose macros it sees."""
    text = cell.source.text
    for directive in reversed(cell.conditionals):
        text = text[: directive.start] + text[directive.end :]
    return split(replace(cell.source, text=text), macros=list(cell.macros.values())) if cell.conditionals else cell


@functools.lru_cache(maxsize=32)
def alone(cell: Cell, *, with_statements: bool = True) -> Scope:
    return _without_leftovers((Part(cell, cell.definitions),), cell.statements if with_statements else ())


def _without_leftovers(parts: tuple[Part, ...], statements: tuple[Item, ...]) -> Scope:
    """Code from a program brings host functions that only a program can compile. If nothing calls them, they can go."""
    everything = Scope(parts, statements)
    unused = {item for part in parts for item in part.definitions if item.is_host_function and item.names}
    used = [item for item in (*everything.definitions, *statements) if item not in unused]
    while used:
        words = used.pop().words
        called = {item for item in unused if not words.isdisjoint(item.names)}
        unused -= called
        used += called
    if not any(_ONLY_IN_PROGRAMS.fullmatch(word) for item in unused for word in item.words):
        return everything
    kept = (Part(part.cell, tuple(item for item in part.definitions if item not in unused)) for part in parts)
    return Scope(tuple(kept), statements)


def _entries_named(cell: Cell, device: Device, history: History) -> list[Entry]:
    """In the order in which they ran. A name counts if it is launched, called or given to a runtime call."""
    entries = {history.find(name) for name in _possible_kernels(cell)}
    if not entries - {None}:  # an earlier cell's macro or function may do the launching, or set a variable
        words = _possible_kernels(cell) | {word for item in cell.statements for word in item.words if word.isupper()}
        recent = filter(None, dict.fromkeys(map(history.find, reversed(history.kernel_names))))
        entries = {next((entry for entry in recent if _hides_launch(entry, device, words)), None)}
    if not entries - {None} and any("<<<" in item.words for item in cell.statements):  # or a pointer is launched
        entries = {history.find(word) for item in cell.definitions + cell.statements for word in item.words}
    for name in _symbols_used(cell):
        if not any(entry and name in entry.variables for entry in entries):
            entries.add(history.find_variable(name))
    in_order = dict.fromkeys(map(history.find, history.kernel_names)) if len(entries) > 1 else entries
    return [entry for entry in in_order if entry and entry in entries]


@functools.lru_cache(maxsize=32)
def _symbols_used(cell: Cell) -> tuple[str, ...]:
    """The names that stand for a device variable in a runtime call, but for those that the cell itself defines."""
    items, names = cell.definitions + cell.statements, []
    for tokens in (item.tokens for item in items):
        for at, token in enumerate(tokens):
            place = _SYMBOL_ARGUMENT.get(token.text.removesuffix("Async"))
            if place is not None and text_at(tokens, at + 1) == "(":
                arguments = comma_separated(tokens, at + 2, closer(tokens, at + 1))[place : place + 1]
                names += [tokens[index].text for argument in arguments for index in argument]
    return tuple(name for name in names if not any(name in item.names for item in items))


@functools.lru_cache(maxsize=32)
def _possible_kernels(cell: Cell) -> frozenset[str]:
    names = set()
    for item in cell.definitions + cell.statements:
        texts = [token.text for token in item.tokens]
        for index, token in enumerate(item.tokens):
            before = texts[max(index - 2, 0) : index]
            is_first_argument = before[-1:] == ["("] and (before[0].isupper() or before[0].startswith("cudaFunc"))
            if token.kind == "name" and (is_first_argument or _may_launch(item.tokens, index + 1)):
                names.add(f"{before[0]}::{token.text}" if before[1:] == ["::"] else token.text)
        names.update(texts[-2:-1] if item.kind == "variable" and "auto" in item.words else ())
    return frozenset(names).difference(*(item.names for item in cell.definitions + cell.statements))


def _may_launch(tokens: Tokens, after: int) -> bool:
    """Wrong ways count too, as in Numba's `k[1, 32](x)`, so that they are named as such."""
    follower = text_at(tokens, after)
    return follower in ("<<<", "<<", "<", "(") or (
        follower == "[" and text_at(tokens, closer(tokens, after) + 1) == "("
    )


def _hides_launch(entry: Entry, device: Device, words: frozenset[str]) -> bool:
    if not any(word in entry.source.text for word in words):
        return False
    cell = preprocessing.split(entry.source, device, entry.options)
    functions = [item for item in cell.definitions + cell.included if item.is_host_function]
    uses_device = any(not item.words.isdisjoint(("<<<", *_SYMBOL_ARGUMENT)) for item in functions)
    if uses_device and any(words.intersection(item.names) for item in functions):
        return True
    return any(re.search("<<<|##|cudaMemcpyToSymbol", cell.macros[name].text) for name in words & cell.macros.keys())


@functools.lru_cache(maxsize=32)
def _joined(earlier: tuple[Cell, ...], superseded: frozenset[Item], cell: Cell) -> Scope:
    undefines = any("undef" in directive.text for directive in cell.directives)
    refuse_clashing_macros(earlier if undefines else (*earlier, cell))
    seen: dict[Hashable, tuple[Cell, Item]] = {}
    parts, shadowing = [], []
    for each in (*earlier, cell):
        kept = []
        for item in each.definitions:
            keys = [] if item in superseded else _keys(item)
            rivals = [seen[key] for key in keys if key in seen and seen[key][0] is not each]
            if not rivals:
                seen |= dict.fromkeys(keys, (each, item))
                kept += [] if item in superseded else [item]
            elif each is cell and item.kind == "variable":
                shadowing.append(item)
            elif _words(rivals[0][1]) != _words(item):
                refuse(cells_clash(clash_of_items(*rivals[0], each, item)))
        parts.append(Part(each, tuple(kept)))
    return _without_leftovers(tuple(parts), tuple(sorted([*shadowing, *cell.statements], key=lambda item: item.extent)))


def _keys(item: Item) -> list[Hashable]:
    """What cannot be defined twice. Functions may be overloaded, and declared any number of times."""
    if item.kind == "prototype" or (len(item.tokens) == 3 and item.tokens[0].text in ("struct", "class")):
        return []
    signature = _words(item)[item.parameters - 1 : item.body] if item.kind == "function" else ()
    return [(item.scope, name, signature) for name in item.names]


def _words(item: Item) -> tuple[str, ...]:
    return tuple(token.text for token in item.tokens)

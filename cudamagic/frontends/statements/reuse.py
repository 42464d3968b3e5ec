"""Brings into a cell's scope the earlier cells whose kernels it launches, and the helper cells that it uses."""

import functools
import itertools
import re
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, replace

from cudamagic.cell import Cell, diagnose, linkage, split, unused
from cudamagic.cell.items import Item
from cudamagic.cell.linkage import Symbol
from cudamagic.cell.tokens import Tokens, call_arguments, closer, spell, text_at
from cudamagic.compiler import preprocessing
from cudamagic.devices.device import Device
from cudamagic.diagnostics import refuse
from cudamagic.frontends.statements.borrowing import Borrowing, Part
from cudamagic.frontends.statements.cell_conflicts import (
    cells_clash,
    clash_of_items,
    merged_options,
    refuse_clashing_macros,
)
from cudamagic.frontends.statements.earlier_cell import EarlierCell
from cudamagic.frontends.statements.history import History
from cudamagic.model.options import Options
from cudamagic.model.source import Source

_INTEGER_POINTER = re.compile(r"\b((?:(?:un)?signed )?(?:long long|long|char)|\w+_t)(?: int)?(?: const)? \*")
_ONLY_IN_PROGRAMS = re.compile(
    r"s?rand|vector|string|chrono|mt19937|[io]fstream|fopen|gettimeofday|setw|setprecision|try"
    r"|cuda(Malloc|Free|Event|StreamCreate|GetDevice)\w*|cu(blas|dnn|fft|sparse)\w+|FILE|thrust|main"
)
_KERNEL_ARGUMENT = {
    "cudaFuncSetAttribute": 0,
    "cudaFuncSetCacheConfig": 0,
    "cudaLaunchKernel": 0,
    "cudaLaunchCooperativeKernel": 0,
    "cudaFuncGetAttributes": 1,
    "cudaLaunchKernelEx": 1,
    "cudaLaunchKernelExC": 1,
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor": 1,
    "cudaOccupancyMaxPotentialBlockSize": 2,
}
"""The runtime calls that take a kernel, and its position among their arguments."""
_DEVICE_USES = ("<<<", *_KERNEL_ARGUMENT, *linkage.SYMBOL_ARGUMENT)


@dataclass(frozen=True, eq=False)
class Scope:
    """All that the statements can see, but for the notebook's variables."""

    parts: tuple[Part, ...]  # the running cell is last
    statements: tuple[Item, ...]
    flagged: tuple[str, ...] = ()  # the names that a launch by flags uses

    @property
    def cell(self) -> Cell:
        return self.parts[-1].cell

    @functools.cached_property
    def cells(self) -> tuple[Cell, ...]:
        """The running cell is last. A helper cell has only what is used of it."""
        return tuple(part.as_used() for part in self.parts)

    @functools.cached_property
    def definitions(self) -> list[Item]:
        return [item for part in self.parts for item in part.definitions + part.cell.included]

    @functools.cached_property
    def unused(self) -> frozenset[Item]:
        """The host code that nothing calls."""
        cells = [part.cell for part in self.parts]
        return unused.unused_host_code(cells, self.definitions, self.statements, self.flagged)

    @functools.cached_property
    def trimmed(self) -> "Scope":
        """Without the `unused` code."""
        return self.without(self.unused)

    def without(self, gone: frozenset[Item]) -> "Scope":
        parts = (
            part._replace(cell=unused.without(part.cell, gone), definitions=unused.remains(part.definitions, gone))
            for part in self.parts
        )
        return Scope(tuple(parts), unused.remains(self.statements, gone), self.flagged)

    @property
    def edited_headers(self) -> dict[str, str]:
        return {path: text for part in self.parts for path, text in part.cell.edited_headers.items()}

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return frozenset(name for item in self.definitions for name in item.names)

    @functools.cached_property
    def unqualified_names(self) -> frozenset[str]:
        """Without those of namespaces that nothing brings into view, by `using` or by being `inline`."""
        everything = (*self.definitions, *self.statements)
        opening = [item.words for item in everything if "using" in item.words or item.words >= {"inline", "namespace"}]
        opened = frozenset().union(*opening)
        visible = (item for item in self.definitions if not item.scope or item.scope[-1] in opened)
        return frozenset(name for item in visible for name in item.names)

    @functools.cached_property
    def pointer_targets(self) -> frozenset[str]:
        """How the integer types that pointers point to are spelt."""
        text = " ".join(token.text for item in (*self.definitions, *self.statements) for token in item.tokens)
        return frozenset(_INTEGER_POINTER.findall(text))

    def kernels(self, name: str) -> list[Item]:
        """The overloads of a kernel, specialisations aside."""
        found = (item for item in self.definitions if item.is_kernel and name in item.names)
        return list({spell(item.tokens): item for item in found if _words(item)[1:3] != ("<", ">")}.values())


def split_with_macros(source: Source, options: Options, device: Device, history: History) -> Cell:
    """The cell with the macros that it uses of earlier cells.

    All of its statements may be under an `#if` that only the macro of a kernel's cell makes true.
    """
    borrowing = Borrowing(history.helpers, device, options)
    cell = borrowing.split(source)
    if cell.is_program and _is_launched_from_outside(cell, options):
        return split_with_macros(unused.without_main(cell), options, device, history)
    if used := list(borrowing.used):
        cell = Borrowing(history.helpers, device, merged_options(used, options)).split(source)
    is_hiding = not cell.statements and not cell.kernels and not cell.is_program and _every_branch(cell).statements
    return gather(cell, options, device, history, variables=())[0].cell if is_hiding else cell


def _is_launched_from_outside(program: Cell, options: Options) -> bool:
    """Whether flags, or statements below the program, launch its kernels in place of its `main`."""
    if any(size is not None for size in (options.grid, options.block, options.size)):
        return bool(program.kernels) and not options.files
    last = max(program.definitions + program.statements, key=lambda item: item.extent)
    if last not in program.statements or not program.kernels:  # it is a `}` if a stray one has ended main early
        return False
    functions = {
        name for item in program.definitions + program.included if item.kind == "function" for name in item.names
    }
    return any(item.words & {"<<<", *functions} for item in program.statements if item.kind == "statement")


def gather(
    cell: Cell,
    options: Options,
    device: Device,
    history: History,
    *,
    names: Sequence[str] = (),
    variables: Container[str] | None = None,
) -> tuple[Scope, Options]:
    """The cell with the earlier cells that it needs, and the options that they are compiled with.

    A cell that defines kernels takes nothing from another such cell. Its statements are left out unless `variables`,
    the names in the notebook, are given. `names` are used besides those in its text.
    """
    launchers = (
        [] if cell.kernels else [each for each in dict.fromkeys((_every_branch(cell), cell)) if _uses_device(each)]
    )
    helpers: dict[EarlierCell, Cell] = {}
    while True:  # a helper may launch a kernel, or have a flag that changes what the cells need
        entries = list(dict.fromkeys(entry for each in launchers for entry in entries_named(each, device, history)))
        if not entries and not history.helpers:
            return alone(cell, tuple(names), with_statements=variables is not None), options
        merged = merged_options(entries, options) if entries else options
        merged = merged_options(list(helpers), merged) if helpers else merged
        borrowing = Borrowing(history.helpers, device, merged)
        earlier = [borrowing.read(entry.source) for entry in entries]
        running = borrowing.read(cell.source, [each.cell for each in earlier], names=names, variables=variables)
        if not (new := {entry: each for entry, each in borrowing.used.items() if entry not in helpers}):
            break
        helpers |= new
        launchers += [] if cell.kernels else [each for each in new.values() if _uses_device(each)]
    parts = tuple(part for each in (*earlier, running) for part in each.parts())
    superseded = frozenset(
        item
        for entry, each in zip(entries, earlier, strict=True)
        for item in each.cell.kernels
        if (latest := history.find(item.qualified_name)) is not entry and latest in entries
        if not any(_refers_to(other, item) for other in each.cell.definitions)
    )
    return _joined(parts, superseded, tuple(names), with_statements=variables is not None), merged


def _refers_to(definition: Item, kernel: Item) -> bool:
    return kernel.names[0] not in definition.names and any(each.text in kernel.names for each in definition.free_uses)


def _uses_device(cell: Cell) -> bool:
    """Whether it has statements, or functions that launch or that name a kernel or a device variable in a call."""
    return bool(cell.statements) or any(not item.words.isdisjoint(_DEVICE_USES) for item in cell.definitions)


@functools.lru_cache(maxsize=32)
def _every_branch(cell: Cell) -> Cell:
    """The cell without its conditions, which cannot be decided before it is known whose macros it sees."""
    text = cell.source.text
    for directive in reversed(cell.conditionals):
        text = text[: directive.start] + text[directive.end :]
    return split(replace(cell.source, text=text), macros=list(cell.macros.values())) if cell.conditionals else cell


@functools.lru_cache(maxsize=32)
def alone(cell: Cell, names: tuple[str, ...] = (), *, with_statements: bool = True) -> Scope:
    return _without_leftovers(Scope((Part(cell, cell.definitions),), cell.statements if with_statements else (), names))


def _without_leftovers(scope: Scope) -> Scope:
    """Unused host code goes at once if it plainly comes from a program. Otherwise its mistakes are worth a report."""
    suspects = [
        item
        for item in scope.definitions
        if unused.is_host_code(item) and any(map(_ONLY_IN_PROGRAMS.fullmatch, item.words))
    ]
    return scope.trimmed if suspects and not scope.unused.isdisjoint(suspects) else scope


def entries_named(cell: Cell, device: Device, history: History) -> list[EarlierCell]:
    """In the order in which they ran. A name counts if it is launched, called or given to a runtime call."""
    entries = {history.find(name) for name in _possible_kernels(cell)}
    if not entries - {None}:  # an earlier cell's macro or function may do the launching, or set a variable
        words = _possible_kernels(cell) | {word for item in cell.statements for word in item.words if word.isupper()}
        recent = filter(None, dict.fromkeys(map(history.find, reversed(history.kernel_names))))
        latest = ((entry, frozenset(word for word in words if history.is_latest(word, entry))) for entry in recent)
        entries = {next((entry for entry, its in latest if _hides_launch(entry, device, its)), None)}
    if not entries - {None} and any("<<<" in item.words for item in cell.statements):  # or a pointer is launched
        entries = {history.find(word) for item in cell.definitions + cell.statements for word in item.words}
    for name in linkage.device_symbols(cell):
        if not any(entry and name in entry.variables for entry in entries):
            entries.add(history.find_variable(name))
    in_order = dict.fromkeys(map(history.find, history.kernel_names)) if len(entries) > 1 else entries
    return [entry for entry in in_order if entry and entry in entries]


@functools.lru_cache(maxsize=32)
def _possible_kernels(cell: Cell) -> frozenset[str]:
    names = set()
    for item in cell.definitions + cell.statements:
        texts = [token.text for token in item.tokens]
        given = _kernel_arguments(item.tokens)
        for index, token in enumerate(item.tokens):
            before = texts[max(index - 2, 0) : index]
            is_argument = index in given or (before[-1:] == ["("] and before[0].isupper())
            if token.kind == "name" and (is_argument or _may_launch(item.tokens, index + 1)):
                names.add(f"{before[0]}::{token.text}" if before[1:] == ["::"] else token.text)
        names.update(texts[-2:-1] if item.kind == "variable" and "auto" in item.words else ())
    return frozenset(names).difference(*(item.names for item in cell.definitions + cell.statements))


def _kernel_arguments(tokens: Tokens) -> set[int]:
    """The indices of the tokens that runtime calls have in the place of a kernel."""
    found: set[int] = set()
    for index, token in enumerate(tokens):
        if (position := _KERNEL_ARGUMENT.get(token.text)) is not None:
            found.update(*call_arguments(tokens, index)[position : position + 1])
    return found


def _may_launch(tokens: Tokens, after: int) -> bool:
    """Wrong ways count too, as in Numba's `k[1, 32](x)`, so that they are named as such."""
    follower = text_at(tokens, after)
    return follower in ("<<<", "<<", "<", "(") or (
        follower == "[" and text_at(tokens, closer(tokens, after) + 1) == "("
    )


def _hides_launch(entry: EarlierCell, device: Device, words: frozenset[str]) -> bool:
    if not any(word in entry.source.text for word in words):
        return False
    cell = preprocessing.split(entry.source, device, entry.options)
    functions = [item for item in cell.definitions + cell.included if item.is_host_function]
    uses_device = any(not item.words.isdisjoint(_DEVICE_USES) for item in functions)
    if uses_device and any(words.intersection(item.names) for item in functions):
        return True
    return any(re.search("<<<|##|cudaMemcpyToSymbol", cell.macros[name].text) for name in words & cell.macros.keys())


@functools.lru_cache(maxsize=32)
def _joined(
    parts: tuple[Part, ...], superseded: frozenset[Item], names: tuple[str, ...], *, with_statements: bool
) -> Scope:
    cell = parts[-1].cell
    if len(parts) == 1:
        return alone(cell, names, with_statements=with_statements)
    _refuse_mistakes(parts)
    seen: dict[Hashable, tuple[Cell, Item]] = {}
    joined, shadowing = [], []
    for part in parts:
        each, kept = part.cell, []
        for item in part.definitions:
            keys = [] if item in superseded else _keys(item)
            rivals = [seen[key] for key in keys if key in seen and seen[key][0] is not each]
            if not rivals:
                seen |= dict.fromkeys(keys, (each, item))
                kept += [] if item in superseded else [item]
            elif each is cell and item.kind == "variable" and cell.statements and not cell.kernels:
                shadowing.append(item)
            elif _words(rivals[0][1]) != _words(item):
                refuse(cells_clash(clash_of_items(*rivals[0], each, item)))
        joined.append(part._replace(definitions=tuple(kept)))
    statements = sorted([*shadowing, *cell.statements], key=lambda item: item.extent) if with_statements else ()
    return _without_leftovers(Scope(tuple(joined), tuple(statements), names))


def _refuse_mistakes(parts: Sequence[Part]) -> None:
    """Those that show only when the cells are seen together."""
    helpers = [part for part in parts if part.lent is not None]
    lent = tuple(item for part in helpers for item in part.definitions)
    users = (part.cell for part in parts if part.lent is None)
    refuse([found for each in users for found in diagnose(replace(each, included=each.included + lent))])
    undefines = any("undef" in directive.text for directive in parts[-1].cell.directives)
    refuse_clashing_macros([part.as_used() for part in (parts[:-1] if undefines else parts)])
    # An older helper of another signature would be a silent overload of the one that has replaced it.
    for first, second in itertools.combinations(helpers, 2):
        ours, theirs = _by_name(first), _by_name(second)
        for name in ours.keys() & theirs.keys():
            if list(map(_words, ours[name])) != list(map(_words, theirs[name])):
                refuse(cells_clash(clash_of_items(first.cell, ours[name][0], second.cell, theirs[name][0])))


def _by_name(part: Part) -> dict[Symbol, list[Item]]:
    found: dict[Symbol, list[Item]] = {}
    for item in part.definitions:
        for symbol in () if linkage.only_declares(item) else linkage.symbols_of(item):
            found.setdefault(symbol, []).append(item)
    return {symbol: items for symbol, items in found.items() if not symbol.attached}


def _keys(item: Item) -> list[Hashable]:
    """What cannot be defined twice. Functions may be overloaded, and declared any number of times."""
    if item.kind == "prototype" or (len(item.tokens) == 3 and item.tokens[0].text in ("struct", "class")):
        return []
    signature = _words(item)[item.parameters - 1 : item.body] if item.kind == "function" else ()
    signature += tuple(sorted(each.name + each.attached for each in linkage.symbols_of(item) if each.attached))
    return [(item.scope, name, signature) for name in item.names]


def _words(item: Item) -> tuple[str, ...]:
    return tuple(token.text for token in item.tokens)

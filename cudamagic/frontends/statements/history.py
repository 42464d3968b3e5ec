"""The cells that defined kernels or helpers, for the later cells that use them."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from cudamagic.cell import Cell, split, unused
from cudamagic.cell.large_headers import are_current
from cudamagic.cell.tokens import LITERAL
from cudamagic.compiler.unit import too_large
from cudamagic.diagnostics import Diagnostic
from cudamagic.frontends.statements.device_variables import DeviceVariables
from cudamagic.frontends.statements.earlier_cell import EarlierCell
from cudamagic.frontends.statements.helper_cells import HelperCells
from cudamagic.model.options import Options
from cudamagic.model.source import Source

MAX_KERNELS = 1000
MAX_CHARACTERS = 32_000_000

_CLOSED_COMMENT_OR_TEXT = re.compile(rf"//[^\n]*|/\*.*?\*/|{LITERAL}", re.DOTALL)
_BEFORE_A_KERNELS_NAME = re.compile(r"(?:(?i:global)\w*(?:\s+\w+)?|\bvoid)\s*$")
_lock = threading.Lock()  # not a History's own, since a sweep sends one to other processes


class History:
    """Knows the latest cell that defined each kernel. Past its limits it forgets the oldest."""

    def __init__(self) -> None:
        self._entries: dict[str, EarlierCell] = {}
        self._withdrawn: dict[str, str] = {}  # for a kernel that is no longer remembered, the cell that broke it
        self.helpers = HelperCells()
        self.variables = DeviceVariables()
        self.replaced: dict[str, object] = {}  # the Numba kernel, if any, that had a name when a cell defined it

    def remember(self, name: str, source: Source, options: Options, cell: Cell | None = None) -> None:
        """Records a cell's definitions even if it fails, so that a later launch never runs an older version.

        `cell` is the source as the compiler sees it, once that is known: an `#if` may hide a kernel until then.
        """
        self._follow_headers()
        self.helpers.follow_headers()
        if too_large(len(source.text)):
            return
        cell = cell or split(source, options.defines, options.include_dirs)
        names = [*cell.kernel_names, *(each for each in _kernel_heads(cell) if each in self._entries)]
        if cell.is_program:  # its kernels can be launched, but take the place only of another program's
            names = [each for each in names if each not in self._entries or self._entries[each].is_program]
            source = unused.without_main(cell)
        else:
            self._withdraw((each for each in _kernels_without_global(cell) if each not in names), name)
        if not names:
            return
        entry = EarlierCell.of(name or f"the cell of {names[0]}", source, options, cell)
        self.variables.forget([name])
        with _lock:
            # Before a helper cell's macros were known, one of them may have been taken for a kernel's name.
            misread = {each for each in cell.macros if (old := self._entries.get(each)) and old.source.name == name}
            entries = {kernel: old for kernel, old in self._entries.items() if kernel not in (*names, *misread)}
            entries |= dict.fromkeys(names, entry)
            while len(entries) > MAX_KERNELS or _characters(entries) > MAX_CHARACTERS:
                del entries[next(iter(entries))]
            self._entries = entries

    def withdraw(self, name: str, text: str) -> None:
        """The cell `name` has failed: forget the older version of each name that its `text` seems meant to define."""
        code = _CLOSED_COMMENT_OR_TEXT.sub(" ", text)
        if re.search(r"\bmain\s*\(", code):  # a program's kernels are its own
            return
        if not too_large(len(text)):
            self.helpers.withdraw(name, code)
        older = [kernel for kernel, entry in self._entries.items() if entry.source.name != name]
        self._withdraw([kernel for kernel in older if _has_head(code, kernel.rpartition("::")[2])], name)

    def withdraw_cell(self, earlier: str, name: str) -> None:
        """The cell `name` has failed, and is an edit of the cell `earlier`: forget the kernels that that one had."""
        self._withdraw((kernel for kernel, entry in self._entries.items() if entry.source.name == earlier), name)

    def forget_unreachable_variables(self) -> None:
        """Those of the cells whose kernels or helpers have all been replaced."""
        entries = (*self._entries.values(), *self.helpers.entries)
        self.variables.forget(self.variables.values.keys() - {entry.source.name for entry in entries})

    def edited(self, edit: Callable[[EarlierCell], EarlierCell | None]) -> "History":
        """A copy in which each cell is what `edit` makes of it, or is left out. It has no device variables."""
        edits, copy = {entry: edit(entry) for entry in set(self._entries.values())}, History()
        copy._entries = {kernel: new for kernel, entry in self._entries.items() if (new := edits[entry])}
        copy.helpers = self.helpers.edited(edit)
        return copy

    def is_latest(self, name: str, entry: EarlierCell) -> bool:
        """Whether no helper cell has defined `name` since the cell `entry` ran."""
        return all(helper.time < entry.time for helper in self.helpers.find(name).values())

    def explain(self, diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
        """Says of an unknown kernel that was withdrawn why it was."""
        for found in diagnostics:
            named = re.fullmatch(r"there is no kernel named ([\w:]+).*", found.message)
            if named and (cell := self._withdrawn.get(named[1].rpartition("::")[2])):
                message = f"the latest edit of {named[1]}, in {cell}, is no working kernel, and older ones are not run"
                found = replace(found, message=message, help=f"mend {cell}, and run it again")
            yield found

    def _withdraw(self, kernels: Iterable[str], name: str) -> None:
        with _lock:
            if gone := self._entries.keys() & kernels:
                self._entries = {kernel: entry for kernel, entry in self._entries.items() if kernel not in gone}
                self._withdrawn |= {kernel.rpartition("::")[2]: name for kernel in gone}

    def _follow_headers(self) -> None:
        """A kernel that has been added to a header belongs to the latest cell that includes it."""
        for entry in dict.fromkeys(reversed(self._entries.values())):
            if not are_current(entry.stamps):
                cell = split(entry.source, entry.options.defines, entry.options.include_dirs)
                with _lock:
                    entry.stamps.update(cell.stamps)
                    self._entries = self._entries | {n: entry for n in cell.kernel_names if n not in self._entries}

    def find(self, kernel: str) -> EarlierCell | None:
        """`kernel` may have template arguments, and may lack its namespaces."""
        name, entries = kernel.partition("<")[0].strip(), self._entries
        in_namespaces = (entries[known] for known in reversed(entries) if known.endswith(f"::{name}"))
        return entries.get(name) or next(in_namespaces, None)

    def find_variable(self, name: str) -> EarlierCell | None:
        """The latest cell that defined a device variable, unless that is a helper cell."""
        found = next((entry for entry in reversed(self._entries.values()) if name in entry.variables), None)
        return found if found and self.is_latest(name, found) else None

    @property
    def kernel_names(self) -> list[str]:
        return list(self._entries)


def _kernel_heads(cell: Cell) -> Iterator[str]:
    """Finds a kernel even where a missing bracket keeps it from being an item of its own."""
    for item in cell.definitions + cell.statements + cell.included:
        if {"__global__", "{"} <= item.words:
            texts = [token.text for token in item.tokens]
            heads = (at for at, text in enumerate(texts[:-2]) if text == "__global__")
            yield from ("::".join((*item.scope, texts[at + 2])) for at in heads)


def _kernels_without_global(cell: Cell) -> Iterator[str]:
    """Such a function compiles here, where `__device__` is the default, but only a kernel can have been meant."""
    for item in cell.definitions:
        is_void = item.kind == "function" and "void" in item.words and item.words.isdisjoint({"<<<", "__global__"})
        is_indexed = not item.spaces and item.words & {"threadIdx", "blockIdx"}
        if is_void and (is_indexed or not (cell.kernels or cell.statements)):
            yield item.qualified_name


def _has_head(code: str, kernel: str) -> bool:
    """Whether something like the start of the kernel's definition is there: not a launch, a prototype or a wrapper."""
    for found in re.finditer(rf"(?:\b|(?<=void)){re.escape(kernel)}\b([^;{{}}]*)(;\s*)?(\{{[^}}]*)?", code):
        rest, semicolon, body = found.groups("")
        before = re.split("[;{}]", code[max(found.start() - 200, 0) : found.start()])[-1]
        is_prototype = semicolon and not body and re.fullmatch(r"\s*\([^()]*\)\s*", rest)
        if is_prototype or "<<<" in rest or f"{kernel}<<<" in body or re.search("__(device|host)__", before):
            continue
        if _BEFORE_A_KERNELS_NAME.search(before) or (body and not semicolon and re.match(r"\s*\([^()]*\*", rest)):
            return True
    return False


def _characters(entries: dict[str, EarlierCell]) -> int:
    return sum(len(entry.source.text) for entry in set(entries.values()))

"""The values of `__device__` and `__constant__` variables, which last until the cell that defines them runs again.

The notebook holds them, so they outlast a worker, a change of device and a cell that fails.
"""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cudamagic.arguments.cell_arrays import Memory
from cudamagic.cell import Cell
from cudamagic.diagnostics import Diagnostic, Finding, rule
from cudamagic.model.build import Build, Variable
from cudamagic.model.ctype import CType
from cudamagic.model.job import Copy, Fill, Step, Write
from cudamagic.model.launch import Address, Launch
from cudamagic.model.variable_contents import Contents, Kept
from cudamagic.ptx import parse

_MADE_UP_SCOPE = re.compile(r"(\d+)_(?:INTERNAL_|GLOBAL__N_)")
_SYMBOL = re.compile(r"(?<![\w.])[A-Za-z_$]")
_FAULTS_OF_POINTERS = ("bad-texture", "bad-pointer", "bad-call", "wrong-free", "out-of-bounds", "gpu-fault")

_clock = itertools.count()


class _Declared(NamedTuple):
    variable: Variable
    key: str  # the same in every build, which its symbol is not
    cells: tuple[str, ...]  # the names of those that define it
    declaration: tuple[CType, str]  # its type and its initializer
    is_used: bool  # by some function or initializer


class _Value(NamedTuple):
    time: int
    declaration: tuple[CType, str]
    contents: Contents  # its addresses name variables by key
    arrays: Mapping[int, tuple[str, object]]  # the name and value of each that it points into, by its index there


class DeviceVariables:
    """For each cell by name, the values of those of its variables that have been changed."""

    def __init__(self) -> None:
        self.values: dict[str, dict[str, _Value]] = {}

    def of(self, cells: Collection[str | None]) -> "DeviceVariables":
        """A copy with those cells alone."""
        copy = DeviceVariables()
        copy.values = {cell: dict(values) for cell, values in self.values.items() if cell in cells}
        return copy

    def latest(self, key: str, cells: Iterable[str]) -> _Value | None:
        held = (value for cell in cells if (value := self.values.get(cell, {}).get(key)))
        return max(held, key=lambda each: each.time, default=None)

    def forget(self, cells: Iterable[str]) -> None:
        for cell in cells:
            self.values.pop(cell, None)


@dataclass(frozen=True)
class Loan:
    """The variables of one job: what it is given, and where its changes go."""

    store: DeviceVariables
    declared: Mapping[str, _Declared]  # by symbol
    kept: tuple[Kept, ...]
    warnings: tuple[Diagnostic, ...]

    @property
    def writes(self) -> list[Write]:
        """Steps that use the arrays which the variables point into, as the job may."""
        pointing = ((each.variable.symbol, each.contents) for each in self.kept if each.contents)
        return [Write(Address(symbol), b"", each.relocations) for symbol, each in pointing if each.relocations]

    def keep(self, changes: Mapping[str, Contents], memory: Memory) -> None:
        """`memory` has the job's arrays."""
        keys = {symbol: each.key for symbol, each in self.declared.items()}
        for symbol, contents in changes.items():
            indices = {each.address.target for each in contents.relocations}
            arrays = {at: (memory.arrays[at].name, memory.values[at]) for at in indices if isinstance(at, int)}
            declared = self.declared[symbol]
            renamed = _retargeted(contents, {**keys, **{at: at for at in arrays}})  # type: ignore[dict-item]
            value = _Value(next(_clock), declared.declaration, renamed, arrays)
            for cell in declared.cells:
                self.store.values.setdefault(cell, {})[declared.key] = value

    def explain(self, diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
        """Adds to a fault that a pointer may have caused which of the variables' pointers have expired."""
        names = ", ".join(each.variable.name for each in self.kept if each.contents and each.contents.expired)
        help = (
            f"a pointer that an earlier cell left in {names} is no longer valid: only one into an array of the "
            "notebook or a device variable lasts; memory from cudaMalloc, malloc or new, a texture, and the address "
            "of a function or of text that a kernel took, last for one cell\n"
            "set it in the cell that uses it, or point it at an array of the notebook"
        )
        for found in diagnostics:
            is_suspect = names and found.code in _FAULTS_OF_POINTERS
            yield replace(found, help=f"{help}\n{found.help or ''}".strip()) if is_suspect else found


def lend(
    store: DeviceVariables, build: Build, cells: Mapping[str, Cell], steps: Sequence[Step], memory: Memory
) -> Loan | None:
    """None if there is nothing to keep. The arrays that the variables point into are added to `memory`."""
    if not steps or all(each.space == "shared" for each in build.variables):
        return None
    declared = _declarations(build.variables, build.debug_ptx, build.ptx, tuple(cells.items()))
    symbols = {each.key: symbol for symbol, each in declared.items()}
    addressed = _addressed_by(steps) if declared else set()
    values = {symbol: value for symbol, each in declared.items() if (value := store.latest(each.key, each.cells))}
    pointed_to = {symbols.get(str(each.address.target)) for v in values.values() for each in v.contents.relocations}
    kept, warnings = [], []
    for symbol, (variable, _, _, declaration, is_used) in declared.items():
        latest, contents = values.get(symbol), None
        if latest and latest.declaration != declaration:
            warnings += [] if symbol in addressed else variable_reset(variable)
        elif latest:
            indices = {index: memory.add(name, array) for index, (name, array) in latest.arrays.items()}
            contents = _retargeted(latest.contents, {**symbols, **indices})  # type: ignore[dict-item]
        may_change = symbol in addressed or (variable.space == "global" and (is_used or symbol in pointed_to))
        kept.append(Kept(variable, contents, may_change, bool(declaration[1]), bool(_SYMBOL.search(declaration[1]))))
    is_needed = any(each.contents or each.may_change for each in kept)
    return Loan(store, declared, tuple(kept) if is_needed else (), tuple(warnings))


@rule("variable-reset", "warning")
def variable_reset(variable: Variable) -> Iterator[Finding]:
    """A `__device__` or `__constant__` variable keeps its value until the cell that defines it runs again.

    If a flag or an edited header gives it another type, size or initializer, the value that it had does not apply.

    Setup:
        x = np.ones(8, np.float32)
        get_ipython().run_cell_magic("cuda_launch", "-D TAPS=4", '''
            __constant__ float taps[TAPS];
            __global__ void k(float* x) { x[threadIdx.x] = taps[threadIdx.x]; }
            cudaMemcpyToSymbol(taps, x, sizeof(taps));''')
    Wrong:
        %%cuda_launch -D TAPS=8
        k<<<1, TAPS>>>(x);
    Right:
        %%cuda_launch
        k<<<1, TAPS>>>(x);
    """
    yield Finding(
        f"{variable.name} has lost the value that it was given, since its type, size or initializer is now another",
        "run the cell that defines it again, and then whatever sets it",
        variable.span,
    )


@functools.lru_cache(maxsize=16)
def _declarations(
    variables: tuple[Variable, ...], debug_ptx: str, ptx: str, cells: tuple[tuple[str, Cell], ...]
) -> dict[str, _Declared]:
    """A library's variables are left out."""
    found = {}
    for variable in variables:
        if variable.space != "shared" and variable.type.size and (owners := _defining_cells(variable, dict(cells))):
            initializer = _stable(parse(debug_ptx).variables[variable.symbol].initializer)
            mentions = re.finditer(rf"(?<![\w$.%]){re.escape(variable.symbol)}(?![\w$.])", ptx)
            is_used = len(list(itertools.islice(mentions, 2))) > 1
            found[variable.symbol] = _Declared(
                variable, _stable(variable.symbol), owners, (variable.type, initializer), is_used
            )
    return found


def _defining_cells(variable: Variable, cells: Mapping[str, Cell]) -> tuple[str, ...]:
    """Cells that are compiled together may repeat a definition, or include one header."""
    name = variable.name.rpartition("::")[2]
    items = [(key, item) for key, cell in cells.items() for item in cell.definitions + cell.included]
    outside_functions = [key for key, item in items if name in item.names and not variable.symbol.startswith("_ZZ")]
    statics = (key for key, item in items if {name, "static"} <= item.words or {name, "__device__"} <= item.words)
    return tuple(dict.fromkeys(outside_functions or statics))


def _stable(text: str) -> str:
    """Without the parts of symbols that the compiler makes up anew for each build."""
    while scope := _MADE_UP_SCOPE.search(text):
        text = text[: scope.start()] + text[scope.end(1) + int(scope[1]) :]
    return re.sub(r"\$\d+", "", text)


def _addressed_by(steps: Sequence[Step]) -> Collection[int | str]:
    """What the steps write to, or hand out a pointer to."""
    pointers = {id(step.relocations): step.relocations for step in steps if isinstance(step, Launch | Write)}
    targets = {step.destination.target for step in steps if isinstance(step, Fill | Copy | Write)}
    return targets | {each.address.target for relocations in pointers.values() for each in relocations}


def _retargeted(contents: Contents, targets: Mapping[int | str, int | str]) -> Contents:
    """A pointer to what is not among the `targets` expires."""
    pointers = [*(each[:2] for each in contents.relocations), *contents.from_initializers]
    return Contents(
        contents.data,
        tuple(
            each._replace(address=Address(targets[each.address.target], each.address.offset))
            for each in contents.relocations
            if each.address.target in targets
        ),
        tuple((at, Address(targets[to], offset)) for at, (to, offset) in contents.from_initializers if to in targets),
        (*contents.expired, *(at for at, address in pointers if address.target not in targets)),
    )

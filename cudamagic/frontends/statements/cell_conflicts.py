"""Where cells that are compiled together must agree: their options, their macros and their definitions."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudamagic.cell import Cell
from cudamagic.cell.items import Item
from cudamagic.cell.tokens import spell
from cudamagic.compiler.symbols import path_of
from cudamagic.diagnostics import Finding, Span, refuse, rule
from cudamagic.frontends.statements.earlier_cell import EarlierCell
from cudamagic.model.build import Build
from cudamagic.model.options import Options
from cudamagic.ptx import parse
from cudamagic.ptx.analysis.calls import reached


class Clash(NamedTuple):
    subject: str
    first: str  # how the first cell has it
    second: str
    cells: tuple[str | None, str | None]
    spans: tuple[Span, ...] = ()


@rule("cells-clash")
def cells_clash(clash: Clash) -> Iterator[Finding]:
    """Statements are compiled together with the latest cell that defined each kernel that they launch, and any
    cell with what it uses of helper cells.

    Two such cells may repeat a macro, type or function word for word, but cannot give it different meanings, nor
    can they have been compiled with options that contradict each other.

    Setup:
        x = np.zeros(32, np.int32)
        get_ipython().run_cell_magic("cuda_launch", "", "#define N 1\\n__global__ void one(int* x) { *x += N; }")
        get_ipython().run_cell_magic("cuda_launch", "", "#define N 2\\n__global__ void two(int* x) { *x += N; }")
    Wrong:
        %%cuda_launch
        one<<<1, 1>>>(x);
        two<<<1, 1>>>(x);
    Right:
        %%cuda_launch
        two<<<1, 1>>>(x);
    """
    first, second = (name or "this cell" for name in clash.cells)
    yield Finding(
        f"{first} and {second} are compiled together here, but {clash.subject} is "
        f"{clash.first} in {first} and {clash.second} in {second}",
        "make them agree and run them again, rename one, or launch their kernels from separate cells",
        clash.spans[-1] if clash.spans else None,
        clash.spans[:-1],
    )


def merged_options(entries: Sequence[EarlierCell], own: Options) -> Options:
    """The running cell's own flags win, then those of the earlier cells, then the defaults of `%config`."""
    given = {
        name
        for each in (entry.options for entry in entries)
        for name in (*each.defines, *(["--std"] if each.std else ()))
        if name not in each.defaulted
    }
    yielding = own.defaulted & given
    defines = {name: value for name, value in own.defines.items() if name not in yielding}
    own = replace(own, defines=defines, std=None if "--std" in yielding else own.std)
    overridden = {f"-D {name}" for name in own.defines} | _settings(own).keys()
    seen: dict[str, tuple[str, EarlierCell]] = {}
    for entry in entries:
        settings = {"--fast-math": "off"} | _settings(entry.options)
        for subject in settings.keys() - overridden:
            value, first = seen.setdefault(subject, (settings[subject], entry))
            if value != settings[subject]:
                refuse(cells_clash(Clash(subject, value, settings[subject], (first.source.name, entry.source.name))))
    every = [*(entry.options for entry in entries), own]
    return replace(
        own,
        defines={name: value for each in every for name, value in each.defines.items()},
        include_dirs=tuple(dict.fromkeys(folder for each in every for folder in each.include_dirs)),
        std=next((each.std for each in reversed(every) if each.std), None),
        fast_math=any(each.fast_math for each in every),
        compiler_options=sum(dict.fromkeys(tuple(each.compiler_options) for each in every), ()),
    )


def _settings(options: Options) -> dict[str, str]:
    settings = {f"-D {name}": str(value) for name, value in options.defines.items()}
    return (
        settings
        | ({"--std": options.std} if options.std else {})
        | ({"--fast-math": "on"} if options.fast_math else {})
    )


def clash_of_items(first_cell: Cell, first: Item, second_cell: Cell, second: Item) -> Clash:
    texts = [spell(item.tokens) for item in (first, second)]
    shown = [f"`{text}`" for text in texts] if max(map(len, texts)) <= 60 else ["one thing", "another"]
    name = next(name for name in second.names if name in first.names)
    spans = (first_cell.span(*first.extent), second_cell.span(*second.extent))
    return Clash(name, shown[0], shown[1], (first_cell.source.name, second_cell.source.name), spans)


def refuse_captured_calls(cells: Sequence[Cell], build: Build) -> None:
    """A kernel must not call another cell's overload of a function of its own cell, since alone it does not."""
    for own, other in itertools.permutations([cell for cell in cells if cell.kernels], 2):
        functions = {each.names[0]: each for each in own.definitions if each.kind == "function" and each.names}
        rivals = [
            each
            for each in other.definitions
            if each.kind == "function" and not each.is_kernel and functions.keys() & each.names
            if not any(spell(mine.tokens) == spell(each.tokens) for mine in own.definitions if mine.names == each.names)
        ]
        called = set(_starts_of_callees(own, build)) if rivals else set()
        for rival in rivals:
            (first, _), (last, _) = map(other.position, rival.extent)
            if any(Span(line, file=other.source.name) in called for line in range(first, last + 1)):
                refuse(cells_clash(clash_of_items(other, rival, own, functions[rival.names[0]])))


def _starts_of_callees(cell: Cell, build: Build) -> Iterator[Span]:
    """The line of each function that the cell's kernels may call, and that has a name which the cell defines too."""
    module, names = parse(build.debug_ptx), {name for each in cell.definitions for name in each.names}
    kernels = (each for each in build.kernels if "<" not in each.name)  # a template may be given another cell's type
    symbols = [each.symbol for each in kernels if each.span and each.span.file == cell.source.name]
    for function in reached(module, *(module.functions[each] for each in symbols)):
        place = next((each.location for each in function.instructions if each.location), None)
        if place and not function.is_kernel and path_of(function.name)[-1] in names:
            yield Span.compiled(module.files[place.file], place.line)


def refuse_clashing_macros(earlier: Sequence[Cell]) -> None:
    seen: dict[str, Cell] = {}
    for cell in earlier:
        for name, macro in own_macros(cell).items():
            first = seen.setdefault(name, cell)
            if first.macros[name].text.replace(" ", "") != macro.replace(" ", ""):
                refuse(cells_clash(_clash_of_macros(name, first, cell)))


def _clash_of_macros(name: str, *cells: Cell) -> Clash:
    first, second = (cell.macros[name].text.removeprefix(name).strip() or "empty" for cell in cells)
    spans = tuple(Span(cell.position(cell.macros[name].start or 0)[0], file=cell.source.name) for cell in cells)
    return Clash(f"the macro {name}", first, second, (cells[0].source.name, cells[1].source.name), spans)


def own_macros(cell: Cell) -> Mapping[str, str]:
    """Those that the cell's own text leaves defined, as after a `#define`."""
    return {name: macro.text for name, macro in cell.macros.items() if macro.start is not None}

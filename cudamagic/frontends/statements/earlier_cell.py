"""An earlier cell, as it is remembered for later ones."""

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from cudamagic.cell import Cell
from cudamagic.cell.large_headers import Stamp
from cudamagic.model.options import Options
from cudamagic.model.source import Source

_clock = itertools.count()


@dataclass(frozen=True, eq=False)
class EarlierCell:
    source: Source  # named, since it is no longer the running cell
    options: Options  # only those that affect compiling: the others may hold large arrays
    stamps: dict[Path, Stamp] = field(default_factory=dict)  # of its headers, when its names were last listed
    variables: frozenset[str] = frozenset()  # the names of those in device memory
    is_broken: bool = False  # for a helper cell, whether it failed to compile
    is_program: bool = False  # then `source` is without its main
    time: int = field(default_factory=_clock.__next__)

    @classmethod
    def of(cls, name: str, source: Source, options: Options, cell: Cell) -> Self:
        kept = Options(
            defines=dict(options.defines),
            include_dirs=tuple(options.include_dirs),
            std=options.std,
            fast_math=options.fast_math,
            compiler_options=tuple(options.compiler_options),
            defaulted=options.defaulted,
        )
        variables = (item for item in cell.definitions + cell.included if item.spaces and not item.parameters)
        names = frozenset(each for item in variables for each in item.names)
        return cls(replace(source, name=name), kept, dict(cell.stamps), names, is_program=cell.is_program)

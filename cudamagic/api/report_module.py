"""What a Report keeps of its cell, so that it can give `report.module` later."""

import functools
from collections.abc import Callable
from typing import Any

from cudamagic.cell.tokens import vocabulary
from cudamagic.frontends.statements.helper_cells import HelperCells
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.pipeline.state import CellState

# The flags that say how to compile, and where and how to run. The others are about the cell's own launches.
_KEPT_FLAGS = vocabulary("device timeout sanitize allow defines include_dirs std fast_math compiler_options")


def module_maker(state: CellState) -> Callable[[], object]:
    """It holds none of the notebook's arrays."""
    flags = {name: getattr(state.options, name) for name in _KEPT_FLAGS}
    return functools.partial(_module, state.source, flags, state.history.helpers)


def _module(source: Source, flags: dict[str, Any], helpers: HelperCells) -> object:
    from cudamagic.api.module import of_cell  # which runs cells, and so imports this file

    return of_cell(source, Options(**flags), helpers)

"""Leaves out the warnings that another diagnostic explains, or that the cell's purpose excuses."""

from collections.abc import Iterable

from cudamagic.backends.cpu.faults.unset_rules import NEVER_SET
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.model.job import Read
from cudamagic.pipeline.state import CellState

_NEVER_WRITTEN = "elements-never-written"
_EXPLAINED_BY = {
    "unset-memory": (
        "size-in-elements",
        "sizeof-pointer",
        "grid-too-small",
        "width-for-pitch",
        "runtime-error-ignored",
        _NEVER_WRITTEN,
    ),
    "unset-elements": ("unset-memory", "grid-too-small", "tail-dropped", _NEVER_WRITTEN),
    _NEVER_WRITTEN: ("race", "out-of-bounds", "grid-too-small"),
    "tail-dropped": ("out-of-bounds", "misaligned-access"),
    "not-finite": ("unset-memory", "grid-too-small", _NEVER_WRITTEN),
}


def causes(diagnostics: Iterable[Diagnostic], state: CellState) -> tuple[Diagnostic, ...]:
    """An engine may repeat a warning of the checks, or one of an earlier launch, with other numbers."""
    first: dict[object, Diagnostic] = {}
    for each in diagnostics:
        first.setdefault((each.code, each.file, each.line) if each.code in _EXPLAINED_BY else each, each)
    codes = {each.code for each in first.values()}
    dropped = {code for code, others in _EXPLAINED_BY.items() if not codes.isdisjoint(others)}
    if "unset-memory" in codes and not errors(first.values()) and _has_no_results(state):
        dropped.add("unset-memory")
    kept = (each for each in first.values() if each.code not in dropped)
    return tuple(each for each in kept if not ("unset-value" in codes and NEVER_SET.match(each.message)))


def _has_no_results(state: CellState) -> bool:
    """Whether statements only time their kernels. A whole program sees to that itself."""
    if not (state.sealed and state.build) or state.sealed.outputs:
        return False
    return "vprintf" not in state.build.ptx and not any(type(step) is Read for step in state.steps)

"""What a launch on the CPU engine comes to."""

from collections.abc import Collection
from dataclasses import dataclass

from cudamagic.diagnostics import Diagnostic
from cudamagic.model.observations import Owners, Profile
from cudamagic.model.traces import Trace


@dataclass(frozen=True)
class Execution:
    seconds: float = 0.0
    diagnostics: tuple[Diagnostic, ...] = ()
    blocks_run: int = 0  # to their end
    address: int | None = None  # the pointer of an access, or of a `free`, that faulted
    stopped: bool = False  # by the budget, or since a sample's blocks wait for others
    # With the warning `unset-memory`: the names of the arrays that it reads and that are not wholly filled.
    unfilled: Collection[str] = ()
    may_print: bool = False
    has_printed: bool = False
    was_skipped: bool = False  # since it would have changed nothing: see repeats.py
    children: int = 0  # the grids that it launched, or they in turn, and that ran
    children_left: bool = False  # whether it was stopped before all of those had run
    profile: Profile | None = None
    owners: tuple[Owners, ...] = ()
    traces: tuple[Trace, ...] = ()

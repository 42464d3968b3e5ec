"""What an engine tells of a run while it goes on, and the `Outcome` that this adds up to.

A launch is named by its place among all the launches of its cell or program, from 0.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from cudamagic.diagnostics import Diagnostic
from cudamagic.model.job import Outcome
from cudamagic.model.observations import Owners, Profile
from cudamagic.model.traces import Trace, Why

if TYPE_CHECKING:
    from cudamagic.backends.cpu.execution import Execution

MOST_LAUNCHES = 1_000_000
"""A program's further launches are checked and run, but not listed."""


class Timed(NamedTuple):
    launch: int
    seconds: float


class Refused(NamedTuple):
    """The launch was asked for, and did not run."""

    launch: int


class Covered(NamedTuple):
    """What one kind of check covered."""

    sentence: str


Event = Timed | Refused | Covered | Diagnostic | Profile | Owners | Trace | Why
Emit = Callable[[Event], None]


def observations(execution: "Execution", launch: int) -> Iterator[Event]:
    """What `--profile`, `--map` and `--trace` saw of a launch on the CPU engine."""
    if execution.profile:
        yield execution.profile
    if not execution.stopped:
        yield from (replace(each, launch=launch) for each in execution.owners)
    yield from execution.traces


class EventLog:
    """The events of one run of a cell or a program, on either engine."""

    def __init__(self) -> None:
        self.diagnostics: list[Diagnostic] = []
        self._seconds: dict[int, float] = {}
        self._others: list[Event] = []

    def add(self, event: Event) -> None:
        if isinstance(event, Timed):
            if event.launch < MOST_LAUNCHES:
                self._seconds[event.launch] = event.seconds
        elif not isinstance(event, Diagnostic):
            self._others.append(event)
        elif event not in self.diagnostics:
            self.diagnostics.append(event)

    def outcome(self, launches: int) -> Outcome:
        """`launches` is how many were started or refused."""
        events = self._others
        return Outcome(
            diagnostics=tuple(self.diagnostics),
            seconds=tuple(map(self._seconds.get, range(launches))),
            refused=tuple(each.launch for each in events if isinstance(each, Refused) and each.launch < launches),
            checked=tuple(each.sentence for each in events if isinstance(each, Covered)),
            profiles=tuple(each for each in events if isinstance(each, Profile)),
            owners=tuple(each for each in events if isinstance(each, Owners) and each.launch < launches),
            traces=tuple(each for each in events if isinstance(each, Trace)),
            why=next((each for each in events if isinstance(each, Why)), None),
        )

"""What is asked of a cell, and what each step has learnt of it. A cell that fails half way still has a full Report."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cudamagic.arguments.cell_arrays import Memory, Sealed
from cudamagic.cell import Cell
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic
from cudamagic.frontends.statements.device_variables import DeviceVariables, Loan
from cudamagic.frontends.statements.history import History
from cudamagic.frontends.statements.recording import Statements
from cudamagic.model.build import Build
from cudamagic.model.ctype import Pointer
from cudamagic.model.job import Allocate, Listener, Outcome, Step, streams_of
from cudamagic.model.launch import Launch
from cudamagic.model.measurements import Benchmark, Match, Trial
from cudamagic.model.options import Options
from cudamagic.model.report import Listing
from cudamagic.model.source import Source
from cudamagic.model.waivers import Waivers

if TYPE_CHECKING:
    from cudamagic.frontends.program.program import Program


UNSEALED = Sealed((), (), [], (), ())  # what a cell has until its steps are known


class Transcript:
    """Keeps what a cell prints for its Report, and passes it on as it comes."""

    def __init__(self, listener: Listener | None = None) -> None:
        self._listener = listener
        self._pieces: list[str] = []
        self.streams = streams_of(listener)  # what goes to these is not kept

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def printed(self, text: str) -> None:
        self._pieces.append(text)
        if self._listener:
            self._listener.printed(text)

    def progress(self, activity: str, done: int = 0, total: int = 0) -> None:
        if self._listener:
            self._listener.progress(activity, done, total)


@dataclass
class CellState:
    source: Source
    namespace: Mapping[str, Any]
    options: Options
    history: History
    name: str = ""  # under which `history` is to remember the cell's kernels; empty for not at all
    transcript: Transcript = field(default_factory=Transcript)
    variables: DeviceVariables | None = None  # None if no cell can follow this one

    diagnostics: list[Diagnostic] = field(default_factory=list)
    reword: Callable[[Iterable[Diagnostic]], Iterable[Diagnostic]] = iter  # into the language of the kernel
    sources: tuple[Source, ...] = ()  # the earlier cells that it was compiled with
    cells: tuple[Cell, ...] = ()  # those that it was compiled from
    # Returns a line that the user types, as `readline` would. It raises `NotImplementedError` if nobody is there.
    ask: Callable[[], str] | None = None
    device: Device | None = None
    build: Build | None = None
    program: "Program | None" = None  # in place of `build`, for a whole program
    listings: tuple[Listing, ...] = ()
    memory: Memory = field(default_factory=Memory)
    steps: tuple[Step, ...] = ()
    statements: Statements | None = None  # if they need results, so that `steps` are only the first of theirs
    sealed: Sealed = UNSEALED
    loan: Loan | None = None
    outcome: Outcome = field(default_factory=Outcome)
    matches: tuple[Match, ...] = ()
    bench: Benchmark | None = None
    tuning: tuple[Trial, ...] = ()

    @property
    def all_sources(self) -> tuple[Source, ...]:
        """The cell, the earlier cells that it was compiled with, and those of its headers that waive something."""
        if self.program:
            return self.program.sources
        cells = (self.source, *self.sources)
        names = {each.name for each in cells}
        return (
            *cells,
            *(each for each in (self.build.waiving_sources if self.build else ()) if each.name not in names),
        )

    @property
    def waivers(self) -> Waivers:
        return Waivers.of(self.options.allow, self.all_sources)

    def array_named(self, name: str) -> int | None:
        """The array that was passed as `name`; else that variable's, under another name; else that parameter's."""
        memory, used = self.memory, self.sealed.used
        found = [index for index in used if memory.arrays[index].name == name]
        if name in self.namespace:
            found += [index for index in used if memory.values[index] is self.namespace[name]]
        elif not found and not any(type(step) is Allocate and step.array.name == name for step in self.steps):
            passed = {
                address.target
                for step in self.steps
                if type(step) is Launch
                for parameter in step.configuration.kernel.parameters
                if parameter.name == name and isinstance(parameter.type, Pointer)
                for at, address, _ in step.relocations
                if at == parameter.offset
            }
            found = [index for index in used if passed == {index}]
        return next((index for index in found if index in used), None)

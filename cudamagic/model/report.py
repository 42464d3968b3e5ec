"""Everything that a cell did, for the renderers and for the user's own code."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from cudamagic.devices.device import Device, Occupancy
from cudamagic.devices.occupancy import occupancy
from cudamagic.diagnostics import CudaMagicError, Diagnostic, errors
from cudamagic.model.build import Kernel
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.model.measurements import Benchmark, Match, Trial
from cudamagic.model.observations import Owners, Profile
from cudamagic.model.plain_data import plain
from cudamagic.model.source import Source
from cudamagic.model.traces import Trace, Why


class LaunchReport(NamedTuple):
    kernel: str
    grid: Dim3
    block: Dim3
    shared: int  # dynamic, in bytes
    ran: bool
    occupancy: Occupancy | None
    seconds: float | None  # the kernel alone, on the engine that ran it
    line: int | None = None

    @classmethod
    @functools.lru_cache(maxsize=16)  # for a module's kernel, which is reported at each launch
    def of(cls, configuration: Configuration, device: Device | None, *, ran: bool) -> Self:
        """Untimed. Its sizes may be ones that the checks refused."""
        kernel, block, shared = configuration.kernel, configuration.block, configuration.shared
        held = None
        if device and all(isinstance(size, int) and size >= 0 for size in (*block, shared)):
            held = occupancy(device, block.size, kernel.static_shared + shared, kernel.registers)
        span = configuration.site.span
        return cls(kernel.name, configuration.grid, block, shared, ran, held, None, span.line if span else None)


class Envelope(NamedTuple):
    """An array reduced to the size of a picture: its elements in bins, with the finite extremes of each bin."""

    lows: np.ndarray[Any, Any]  # NaN where a bin has no finite value
    highs: np.ndarray[Any, Any]
    unusual: np.ndarray[Any, Any]  # whether a bin holds NaN or infinity
    steps: tuple[int, ...]  # the rows and, of a matrix or an image, the columns in a bin


class Scan(NamedTuple):
    """What a pass over a previewed array of numbers has found."""

    envelope: Envelope | None = None
    nans: int | None = None  # in the whole array, if counted
    infinities: int | None = None
    extremes: tuple[Any, Any] | None = None  # the least and greatest finite values of the whole array, if sought


@dataclass(frozen=True, eq=False)
class ArrayReport:
    """What became of one of the notebook's arrays."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    # "written" and "damaged" are for device arrays that kernels could write in place, in a cell that succeeded or not.
    state: Literal["unchanged", "changed", "written", "damaged"]
    values: np.ndarray[Any, Any] | None = None  # a copy, if it is previewed and small
    ends: np.ndarray[Any, Any] | None = None  # if it is previewed: its first three and last three elements
    make_scan: Callable[[], Scan] = Scan

    @functools.cached_property
    def scan(self) -> Scan:
        return self.make_scan()


@dataclass(frozen=True)
class Listing:
    """A kernel's PTX or SASS, in runs that each come from one line of the cell (None: from no line of it)."""

    kernel: str
    language: Literal["ptx", "sass"]
    runs: tuple[tuple[int | None, str], ...]
    file: str | None = None  # the cell or header that defines the kernel, as `Span.file` names it


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    ok: bool
    diagnostics: tuple[Diagnostic, ...] = ()
    launches: tuple[LaunchReport, ...] = ()
    printed: str = ""
    device: Device | None = None  # None if the cell failed before one was chosen
    kernels: tuple[Kernel, ...] = ()
    arrays: tuple[ArrayReport, ...] = ()
    checked: tuple[str, ...] = ()  # a sentence for each kind of check: what it covered
    timed_with_checks: bool = False  # whether the launches' times are of a GPU's kernels with bounds tests in them
    profiles: tuple[Profile, ...] = ()
    owners: tuple[Owners, ...] = ()
    traces: tuple[Trace, ...] = ()
    why: Why | None = None
    mapped: bool = False  # whether `--map` asked for the launch to be drawn
    listings: tuple[Listing, ...] = ()
    sources: tuple[Source, ...] = ()  # the texts that spans point into; other files are read from disk
    host_code_ran: bool = False  # of a program or of statements, which may launch and print nothing
    exit_status: int | None = None  # of that program, if it ended; negative for a signal
    matches: tuple[Match, ...] = ()  # the arrays that passed `--expect`
    bench: Benchmark | None = None
    tuning: tuple[Trial, ...] = ()  # best first
    make_module: Callable[[], Any] | None = None  # see `module`

    @functools.cached_property
    def module(self) -> Any:
        """The cell's kernels, as `cudamagic.compile` gives them. Raises `CudaMagicError` if they do not compile."""
        if self.make_module is None:
            raise CudaMagicError(errors(self.diagnostics))
        return self.make_module()

    def raise_for_errors(self) -> None:
        if not self.ok:
            raise CudaMagicError(errors(self.diagnostics))

    def to_dict(self) -> dict[str, Any]:
        """The public attributes as dicts, lists, text and numbers, ready for `json.dump`."""
        return dict(plain(self))

    def __str__(self) -> str:
        from cudamagic.display.text import render

        return render(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from cudamagic.display.html import render

        return render(self)

    def _ipython_display_(self) -> None:
        from cudamagic.magics.outputs import display_report

        display_report(self)

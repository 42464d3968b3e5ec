"""What `--expect`, `--bench`, `--tune` and `--sweep` find."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cudamagic.devices.device import Occupancy
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.observations import Totals


def spelt_value(value: object) -> str:
    """One value of a tuned or swept name. A type or a Numba kernel goes by its name."""
    return str(getattr(value, "__name__", value))


def spelt_values(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={spelt_value(value)}" for name, value in values.items())


class Match(NamedTuple):
    """An array that passed `--expect`."""

    array: str
    elements: int
    largest_error: float
    worst: str  # the element that has it, such as `c[3, 6]`; empty if there is no error


class Timing(NamedTuple):
    """Seconds on the GPU: the median of `runs`, and the quartiles around it."""

    median: float
    low: float
    high: float
    runs: int


@dataclass(frozen=True)
class Benchmark:
    timing: Timing  # of all the cell's launches together
    nbytes: int  # moved, if each array crosses once for being read and once for being written
    peak_bandwidth: float | None  # the device's, in bytes a second
    peer: str = ""  # what `--vs` timed
    peer_timing: Timing | None = None

    @property
    def bandwidth(self) -> float:
        return self.nbytes / self.timing.median

    @property
    def speedup(self) -> float | None:
        """The peer's time over ours."""
        return self.peer_timing.median / self.timing.median if self.peer_timing else None


@dataclass(frozen=True)
class Trial:
    """One configuration of a sweep. The resources are those of its most demanding launch."""

    values: Mapping[str, object]
    device: str = ""  # that it was tried on
    error: Diagnostic | None = None
    timing: Timing | None = None  # only a GPU gives one
    registers: int | None = None
    shared: int | None = None
    occupancy: Occupancy | None = None
    ran: bool = False  # whether its kernels ran to their end; not so with `--check-only`
    largest_error: float | None = None  # against the references of `--expect`, if it matched them
    totals: Totals | None = None  # of all its launches, if they were counted
    nbytes: int = 0  # as for a `Benchmark`, but no more than the counted traffic
    swept: tuple[str, ...] = ()  # the names in `values` that `--sweep` gave
    peer_timing: Timing | None = None  # of `--vs`, for the same problem
    digest: bytes = field(default=b"", repr=False)  # of its code and launches, if those passed the checks

    @property
    def problem(self) -> dict[str, object]:
        """The swept values. Only rows that share them are rivals."""
        return {name: self.values[name] for name in self.swept}

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def seconds(self) -> float | None:
        return self.timing.median if self.timing else None


def by_problem(trials: Iterable[Trial]) -> list[list[Trial]]:
    """The rivals for each problem, in their order. Without `--sweep` there is one problem."""
    found: dict[str, list[Trial]] = {}
    for each in trials:
        found.setdefault(repr(each.problem), []).append(each)
    return list(found.values())

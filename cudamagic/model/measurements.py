"""What `--expect`, `--bench` and `--tune` find."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cudamagic.devices.device import Occupancy
from cudamagic.diagnostics import Diagnostic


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
    digest: bytes = field(default=b"", repr=False)  # of its code and launches, if those passed the checks

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def seconds(self) -> float | None:
        return self.timing.median if self.timing else None

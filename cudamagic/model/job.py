"""The work that an engine is given, and what it hands back."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.model.build import Build
from cudamagic.model.frozen import replaced
from cudamagic.model.launch import Address, Launch, Relocation
from cudamagic.model.observations import Owners, Profile, Profiling
from cudamagic.model.textures import Texture
from cudamagic.model.traces import ElementChoice, ThreadChoice, Trace, Why
from cudamagic.model.variable_contents import Contents, Kept
from cudamagic.model.waivers import NO_WAIVERS, Waivers

ALIGNMENT = 256
"""Of a region that is copied for a kernel: what `cudaMalloc` promises."""

MAX_PRINTED_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Array:
    """An array as kernels see it: row-major and without gaps, inside a region."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    nbytes: int
    writable: bool = True
    region: int | None = 0  # arrays that overlap have the same one; None for one that an `Allocate` makes
    offset: int = 0  # bytes into the region
    texture: Texture | None = None  # if so, its `Address` stands for that object's handle
    under: Address | None = None  # where the texels are, if they are not its own bytes


@dataclass(frozen=True)
class HostRegion:
    """Memory of the notebook. Its elements in row-major order are the region's bytes; it may be strided."""

    data: np.ndarray[Any, Any]
    writable: bool
    streams: tuple[int, ...] = ()  # as for a `DeviceRegion`, if it is managed or mapped memory that kernels write

    @property
    def nbytes(self) -> int:
        return self.data.nbytes


@dataclass(frozen=True)
class DeviceRegion:
    """Device memory of the notebook's process. Its items in row-major order are the region's bytes."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None if there are no gaps
    itemsize: int
    nbytes: int
    writable: bool
    streams: tuple[int, ...]  # whose work must finish first; 1 is the legacy stream, 2 the per-thread one
    owners: tuple[object, ...]  # keep the memory alive


Region = HostRegion | DeviceRegion


class Fill(NamedTuple):
    """`cudaMemset`."""

    destination: Address
    byte: int
    nbytes: int
    span: Span | None = None


class Copy(NamedTuple):
    """A copy between places in device memory."""

    destination: Address
    source: Address
    nbytes: int
    span: Span | None = None


class Write(NamedTuple):
    """A copy of bytes that the statements computed."""

    destination: Address
    data: bytes
    relocations: tuple[Relocation, ...] = ()
    span: Span | None = None


class Print(NamedTuple):
    """A `printf` in the statements."""

    text: str  # bytes that are not UTF-8 are in it as "surrogateescape" spells them
    is_error: bool = False  # whether it is for standard error


class Allocate(NamedTuple):
    """Makes the array of that index, full of zeros. It lasts until a `Free`, or to the job's end.

    If that array has a `texture`, it is the object that is made.
    """

    number: int
    array: Array


class Free(NamedTuple):
    number: int


class Mark(NamedTuple):
    """Notes when the steps before it ended, as `cudaEventRecord` does."""

    number: int


class Read(NamedTuple):
    """A copy to the statements' own memory."""

    source: Address
    nbytes: int
    has_pointers: bool = False  # whether a word that is the address of an array is to be taken for one
    span: Span | None = None


class TensorMap(NamedTuple):
    """The arguments of `cuTensorMapEncodeTiled`. Its axes go from the innermost outwards."""

    data_type: int
    address: Address
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of each axis but the first
    box: tuple[int, ...]
    steps: tuple[int, ...]
    interleave: int
    swizzle: int
    promotion: int
    fill: int


class Query(NamedTuple):
    """Anything else that the statements wait for."""

    what: Literal["wait", "seconds between", "free memory", "tensor map"]
    arguments: tuple[Any, ...] = ()


Step = Launch | Fill | Copy | Write | Print | Allocate | Free | Mark | Read | Query


class Answer(NamedTuple):
    """To a `Read` or a `Query`."""

    data: bytes = b""
    relocations: tuple[Relocation, ...] = ()


Exchange = Callable[[Sequence[Step]], Answer]
"""Has more steps carried out, and returns the answer to the last."""


class JobEndedError(Exception):
    """From an `Exchange`: the worker has ended the job. Its `Host` raises it on, and may reword it."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)


@dataclass(frozen=True, eq=False)
class Round:
    """Steps that a loop repeats. They end in a `Read`, and the launches just before it get new numbers each time."""

    steps: tuple[Step, ...]
    numbers: tuple[tuple[slice, int], ...]
    """For each of those launches: where its parameter bytes are in a repeat's data, and which of their bits count."""

    def with_numbers(self, data: bytes) -> list[Step]:
        steps: list[Any] = list(self.steps)
        for index, (place, bits) in enumerate(self.numbers, -1 - len(self.numbers)):
            configuration, old, relocations = steps[index]
            if (new := data[place]) != old:
                mixed = int.from_bytes(old, "little") & ~bits | int.from_bytes(new, "little") & bits
                steps[index] = Launch(configuration, mixed.to_bytes(len(old), "little"), relocations)
        return steps


class Repeat(NamedTuple):
    """How a round is carried out: these are called in the order `start`, `note`, `finish`."""

    start: Callable[[Round, bytes], None]  # with its data; it does not wait
    finish: Callable[[], tuple[bytes, object]]  # the first is what was read
    note: Callable[[Sequence[Step]], None] = lambda steps: None


class Host(Protocol):
    """Makes the steps of an open job while it runs."""

    steps: list[Step]
    launches: list[Launch]  # both grow

    def run(self, exchange: Exchange, repeat: Repeat, meanwhile: Callable[[], None]) -> Sequence[Step]:
        """Returns the steps after the last exchange. `meanwhile` must be called often, in the calling thread."""


@dataclass(frozen=True)
class Job:
    """A cell's steps, already checked. It can be pickled; the regions travel beside it."""

    build: Build
    device: Device
    arrays: tuple[Array, ...]
    steps: tuple[Step, ...]
    sanitize: bool | None = None  # None is the engine's default
    profile: Profiling = False
    map: bool = False
    outputs: tuple[int, ...] = ()  # the arrays that some step may write, by index
    most_printed: int = MAX_PRINTED_CHARACTERS  # by one launch
    waivers: Waivers = NO_WAIVERS
    kept: tuple[Kept, ...] = ()
    is_open: bool = False  # whether its steps depend on results, and so come from a `Host`; `steps` are then the first
    has_passed: bool = False  # whether a trial run has just had all checks, so that only writes are to be tested
    traces: tuple[ThreadChoice, ...] = ()
    why: ElementChoice | None = None
    series: int = field(default=0, init=False)  # so that `replace` drops it
    """If not 0, the jobs that share it are one launch, and differ only in its floating arguments."""

    def with_parameters(self, parameters: bytes) -> "Job":
        """Another of its `series`."""
        ((configuration, _, relocations),) = self.launches
        launch = Launch(configuration, parameters, relocations)
        return replaced(self, steps=(launch,), launches=[launch])

    def unobserved(self) -> "Job":
        """Without what `--profile`, `--map`, `--trace` and `--why` ask for."""
        return replace(self, profile=False, map=False, traces=(), why=None)

    @functools.cached_property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if type(step) is Launch]


@dataclass(frozen=True)
class Outcome:
    diagnostics: tuple[Diagnostic, ...] = ()
    seconds: tuple[float | None, ...] = ()  # one for each launch that started; None if it was not timed
    refused: tuple[int, ...] = ()  # those among them that did not run, though a program went on
    changed: tuple[int, ...] = ()  # arrays whose contents in the notebook now differ, by index
    maybe_changed: tuple[int, ...] = ()  # device arrays that kernels could write in place, by index
    checked: tuple[str, ...] = ()  # a sentence for each kind of check: what it covered
    profiles: tuple[Profile, ...] = ()
    owners: tuple[Owners, ...] = ()
    timed_with_checks: bool = False  # whether `seconds` are of a GPU's kernels with bounds tests in them
    variables: Mapping[str, Contents] = field(default_factory=dict)  # those of `Job.kept` that changed, by symbol
    traces: tuple[Trace, ...] = ()
    why: Why | None = None
    exit_status: int | None = None  # of a whole program; negative for a signal


class Listener(Protocol):
    """Hears of a cell's work while it goes on, always in the thread that asked for it."""

    def printed(self, text: str) -> None: ...

    def progress(self, activity: str, done: int = 0, total: int = 0) -> None: ...


class Streams(NamedTuple):
    """Where printed bytes go, all of them and as they are, in place of `Listener.printed`."""

    output: Callable[[bytes], None]
    error: Callable[[bytes], None] | None  # None if standard error goes to `output` too, in order


def streams_of(listener: Listener | None) -> Streams | None:
    """The command's listener has `streams`. A notebook's takes text, and only so much of it."""
    return getattr(listener, "streams", None)


def print_limit(listener: Listener | None) -> int:
    """How many printed characters `listener` takes."""
    return sys.maxsize if streams_of(listener) else MAX_PRINTED_CHARACTERS

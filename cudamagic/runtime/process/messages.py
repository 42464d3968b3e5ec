"""What crosses between the notebook and a worker. Both sides import this, so it stays light."""

import copyreg
import functools
import io
import itertools
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.build import Build, Kernel
from cudamagic.model.frozen import replaced
from cudamagic.model.job import Job, Read, Round, Step, Write
from cudamagic.model.launch import Configuration, Launch, Relocation
from cudamagic.runtime.process import garbage

STEPS_IN_A_BATCH = 20_000
_MOST_REMEMBERED = 16
_pickled: dict[int, tuple[object, bytes]] = {}  # by the identity of the first, which this keeps alive


def dumps(message: object) -> bytes:
    """As `pickle.dumps`. Job after job has the same build, kernels and device, and each side converts those once."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file)
    pickler.dispatch_table = copyreg.dispatch_table | _REMEMBERED_TYPES
    pickler.dump(message)
    return file.getvalue()


def _as_remembered(value: object) -> tuple[Any, ...]:
    if not (known := _pickled.get(id(value))):
        if len(_pickled) >= _MOST_REMEMBERED:
            _pickled.clear()
        known = _pickled[id(value)] = value, pickle.dumps(value)
    return _unpickled, known[1:]


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _unpickled(data: bytes) -> Any:
    return pickle.loads(data)


_REMEMBERED_TYPES = dict.fromkeys((Build, Kernel, Device), _as_remembered)


class Request(NamedTuple):
    """Call `function(server, *arguments)`. It is pickled by name, so it must be at the top of a module."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    is_brief: bool = False  # whether its reply, and then another like it, are likely to come at once


class Parcel:
    """Unpickles as its job. A loop makes many steps, which cross far faster as a column for each field.

    They are pickled a batch at a time, with a call of `check` before each, so that Stop need not wait for them all.
    """

    def __init__(self, job: Job, check: Callable[[], None]) -> None:
        self._rest = replaced(replace(job, steps=()), series=job.series)
        self._batches = []
        for start in range(0, len(job.steps), STEPS_IN_A_BATCH):
            check()
            runs = itertools.groupby(job.steps[start : start + STEPS_IN_A_BATCH], type)
            self._batches.append(dumps([(kind, *zip(*steps, strict=True)) for kind, steps in runs]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unwrap, (self._rest, self._batches)


def _unwrap(job: Job, batches: list[bytes]) -> Job:
    steps: list[Step] = []
    with garbage.postponed():
        for kind, *columns in itertools.chain.from_iterable(map(pickle.loads, batches)):
            steps += map(tuple.__new__, itertools.repeat(kind), zip(*columns, strict=True))
    return replaced(job, steps=tuple(steps))


class Reply(NamedTuple):
    value: Any = None
    diagnostics: tuple[Diagnostic, ...] = ()  # of a `CudaMagicError` that the function raised
    spent: bool = False  # whether the worker must now be replaced


class WriteBack(NamedTuple):
    """Asks leave to overwrite the notebook's device arrays. Once it is given, Stop and timeouts wait."""


# The messages of an open job are plain tuples, which are pickled several times as fast as named ones.
Awaiting = tuple[bytes, tuple[Relocation, ...]]
"""The worker has carried out the steps so far, has this `Answer` to the last, and waits for a `Batch`."""
Batch = tuple[list[Any], list[tuple[int, bytes | None]], bool, tuple[Diagnostic, ...]]
"""New patterns; more steps; whether these are the last; and a failure of the statements, which ends the job.

A step is the number of its pattern, an earlier step like it, and the bytes that a `Launch` or a `Write` has of its own.
"""
Repetition = tuple[bytes, Batch, tuple[tuple[slice, int], ...]]
"""In place of a `Batch`, for a new `Round`: its plain message, its steps and its `numbers`."""
PLAIN = b"\0"
"""Starts a message that is not pickled. To the worker, the number of a `Round` and its data follow; back, a read."""
ROUND_NAME_BYTES = 9  # with `PLAIN`


def from_worker(message: bytes) -> Any:
    return pickle.loads(message) if message[0] else (message[1:], ())


class BatchWriter:
    """Launches that share a configuration must still do so when they have crossed in several batches.

    The caller keeps every step alive, since parts that are slow to hash are told apart by identity.
    """

    def __init__(self) -> None:
        self._configurations: dict[Configuration, int] = {}  # the number of the first pattern that has each
        self._patterns: dict[object, int] = {}
        self._rounds: dict[Round, bytes] = {}

    def repetition(self, work: Round, data: bytes) -> bytes:
        """The message that asks for the round with that data."""
        if name := self._rounds.get(work):
            return name + data
        name = self._rounds[work] = PLAIN + len(self._rounds).to_bytes(ROUND_NAME_BYTES - len(PLAIN))
        first: Repetition = name + data, self.batch(work.steps, is_last=False), work.numbers
        return pickle.dumps(first)

    def batch(self, steps: Sequence[Step], *, is_last: bool) -> Batch:
        new, numbered, patterns = [], [], self._patterns
        step: Any
        for step in steps:
            key: object
            if (kind := type(step)) is Launch:
                key, data = (step[0], id(step[2])), step[1]
            elif kind is Write:
                key, data = (step[0], step[2]), step[1]
            else:
                key, data = (step[:3], id(step.span)) if kind is Read else (kind, step), None
            if (number := patterns.get(key)) is None:
                number = patterns[key] = len(patterns)
                if kind is Launch and (first := self._configurations.setdefault(step[0], number)) != number:
                    step = step._replace(configuration=first)
                new.append(step._replace(data=b"") if kind is Write else step)
            numbered.append((number, data))
        return new, numbered, is_last, ()


class BatchReader:
    def __init__(self) -> None:
        self._patterns: list[Any] = []

    def steps(self, batch: Batch) -> list[Step]:
        patterns, steps = self._patterns, []
        for step in batch[0]:
            is_borrowed = type(step) is Launch and isinstance(step[0], int)
            patterns.append(step._replace(configuration=patterns[step[0]][0]) if is_borrowed else step)
        for number, data in batch[1]:
            step = patterns[number]
            steps.append(step if data is None else tuple.__new__(type(step), (step[0], data, *step[2:])))
        return steps


class SharingRefused:
    """The answer to a job whose device arrays the worker could not open. Nothing has run."""


class SeriesUnknown:
    """The answer to a job that was named by its `series`, if the worker has none of those. Nothing has run."""


class Placement(NamedTuple):
    """Where a worker finds a region: `offset` bytes into the arena, or into the allocation that `handle` opens."""

    offset: int
    nbytes: int
    writable: bool
    handle: bytes | None = None
    in_place: bool = False  # whether kernels get that very memory, rather than a copy with guard zones
    skew: int = 0  # how far past a multiple of 256 a copy must start, to be aligned as the original is


class Trouble(NamedTuple):
    reason: str
    remedy: str
    may_pass: bool = False  # as with a card that is full or busy


class Survey(NamedTuple):
    """The cards that the driver shows. A trouble with the driver itself is filed under ordinal 0."""

    cards: tuple[Device, ...]
    troubles: Mapping[int | None, Trouble]

    @property
    def usable(self) -> list[Device]:
        return [card for card in self.cards if card.ordinal not in self.troubles]

"""What crosses between the notebook and a worker. Both sides import this, so it stays light."""

import itertools
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic
from cudamagic.model.job import Answer, Job, Step
from cudamagic.model.launch import Configuration, Launch, Relocation
from cudamagic.runtime.process import garbage

STEPS_IN_A_BATCH = 20_000


class Request(NamedTuple):
    """Call `function(server, *arguments)`. It is pickled by name, so it must be at the top of a module."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()


class Parcel:
    """Unpickles as its job. A loop makes many steps, which cross far faster as a column for each field.

    They are pickled a batch at a time, with a call of `check` before each, so that Stop need not wait for them all.
    """

    def __init__(self, job: Job, check: Callable[[], None]) -> None:
        self._rest = replace(job, steps=())
        self._batches = []
        for start in range(0, len(job.steps), STEPS_IN_A_BATCH):
            check()
            runs = itertools.groupby(job.steps[start : start + STEPS_IN_A_BATCH], type)
            self._batches.append(pickle.dumps([(kind, *zip(*steps, strict=True)) for kind, steps in runs]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unwrap, (self._rest, self._batches)


def _unwrap(job: Job, batches: list[bytes]) -> Job:
    steps: list[Step] = []
    with garbage.postponed():
        for kind, *columns in itertools.chain.from_iterable(map(pickle.loads, batches)):
            steps += map(tuple.__new__, itertools.repeat(kind), zip(*columns, strict=True))
    return replace(job, steps=tuple(steps))


class Reply(NamedTuple):
    value: Any = None
    diagnostics: tuple[Diagnostic, ...] = ()  # of a `CudaMagicError` that the function raised
    spent: bool = False  # whether the worker must now be replaced


class WriteBack(NamedTuple):
    """Asks leave to overwrite the notebook's device arrays. Once it is given, Stop and timeouts wait."""


class Awaiting(NamedTuple):
    """The worker has carried out an open job's steps so far, and waits for a `Batch`."""

    answer: Answer


class Batch(NamedTuple):
    """More steps of an open job. A launch is the number of its head, and its parameters."""

    heads: Sequence[tuple[Configuration | int, tuple[Relocation, ...]]] = ()  # the new ones
    steps: Sequence[Step | tuple[int, bytes]] = ()
    is_last: bool = True
    failure: tuple[Diagnostic, ...] = ()  # of the statements, which ends the job


class BatchWriter:
    """Launches that share a configuration must still do so when they have crossed in several batches."""

    def __init__(self) -> None:
        self._configurations: dict[Configuration, int] = {}  # the number of the first head that has each
        self._heads: dict[tuple[Configuration, tuple[Relocation, ...]], int] = {}

    def batch(self, steps: Sequence[Step], *, is_last: bool) -> Batch:
        heads: list[tuple[Configuration | int, tuple[Relocation, ...]]] = []

        def packed(configuration: Configuration, parameters: bytes, relocations: tuple[Relocation, ...]) -> Any:
            if (number := self._heads.get((configuration, relocations))) is None:
                number = self._heads[configuration, relocations] = len(self._heads)
                heads.append((self._configurations.get(configuration, configuration), relocations))
                self._configurations.setdefault(configuration, number)
            return number, parameters

        return Batch(heads, [packed(*step) if type(step) is Launch else step for step in steps], is_last)


class BatchReader:
    def __init__(self) -> None:
        self._heads: list[tuple[Configuration, tuple[Relocation, ...]]] = []

    def steps(self, batch: Batch) -> list[Step]:
        heads = self._heads
        for configuration, relocations in batch.heads:
            heads.append((heads[configuration][0] if isinstance(configuration, int) else configuration, relocations))
        given: Sequence[Any] = batch.steps
        return [
            Launch(heads[each[0]][0], each[1], heads[each[0]][1]) if type(each) is tuple else each for each in given
        ]


class SharingRefused:
    """The answer to a job whose device arrays the worker could not open. Nothing has run."""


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

"""Keeps a trace within a fixed size, however large the launch."""

import itertools

import numpy as np

from cudamagic.backends.cpu.instrumentation.events import EVENT, Events, starts
from cudamagic.backends.cpu.instrumentation.recorders import AccessRecorder
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.model.launch import Configuration
from cudamagic.rounding import ceil_div

MAX_EVENTS = 1 << 19
_MAX_THREADS = 1 << 18  # that run, and whose passes are counted
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Sample(AccessRecorder):
    """The events of every `stride`-th block.

    If one block alone has too many, each thread keeps its first few at each site. So every line is still counted, and
    the lanes of a warp are cut off alike.
    """

    def __init__(self, configuration: Configuration, stride: int = 1, *, optimised: bool = False) -> None:
        self.stride, self.optimised = stride, optimised
        self._blocks = configuration.grid.size
        # A stride that shared a factor with the grid would always land on the same column of it.
        self._factor = next(n for n in itertools.count(2) if np.gcd(n, self._blocks) == 1)
        self._repeats = MAX_EVENTS
        while (
            self.stride < self._blocks and ceil_div(self._blocks, self.stride) * configuration.block.size > _MAX_THREADS
        ):
            self.stride *= self._factor
        super().__init__(self._add, stride=self.stride)
        self._batches: list[Events] = [np.empty(0, EVENT)]
        self._count = 0

    def start(self, prepared: Preparation) -> None:
        super().start(prepared)
        self._full = np.zeros((len(self.layout.sites), prepared.configuration.block.size), bool)

    @property
    def blocks(self) -> list[int]:
        """In an order of which every beginning is spread over the grid, since time may run out."""
        chosen = np.arange(0, self._blocks, self.stride)
        return chosen[np.argsort(np.arange(len(chosen)) * _GOLDEN_RATIO % 1)].tolist()  # type: ignore[no-any-return]

    @property
    def cut_short(self) -> bool:
        return self._repeats < MAX_EVENTS

    def _add(self, events: Events) -> None:
        kept = events[(events["block"] % self.stride == 0) & ~self._full[events["site"], events["thread"]]]
        if len(kept):
            self._batches.append(kept)
            self._count += len(kept)
        if self._count > MAX_EVENTS:
            self._batches = [self._thinned(np.concatenate(self._batches))]
            self._count = len(self._batches[0])
            self.prepared.launch.trace_every = self.stride

    def events(self) -> Events:
        """By block, then by thread, then in program order."""
        events = np.concatenate(self._batches)
        events = events[events["block"] % self.stride == 0]
        if self.cut_short:
            events = self._shortened(events, MAX_EVENTS)
        return events[np.lexsort((events["thread"], events["block"]))]

    def _thinned(self, events: Events) -> Events:
        while len(events) > MAX_EVENTS and self.stride < self._blocks:
            self.stride *= self._factor
            events = events[events["block"] % self.stride == 0]
        return events if len(events) <= MAX_EVENTS else self._shortened(events, MAX_EVENTS // 2)

    def _shortened(self, events: Events, most: int) -> Events:
        key = np.ravel_multi_index((events["site"], events["thread"]), self._full.shape)
        order = np.argsort(key, kind="stable")
        first = np.flatnonzero(starts(key[order]))
        lengths = np.diff(first, append=len(events))
        while self._repeats > 1 and np.minimum(lengths, self._repeats).sum() > most:
            self._repeats //= 2
        self._full.flat[key[order[first[lengths >= self._repeats]]]] = True
        repeat = np.arange(len(events)) - np.repeat(first, lengths)
        return events[np.sort(order[repeat < self._repeats])]

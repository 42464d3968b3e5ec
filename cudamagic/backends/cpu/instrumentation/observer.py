"""Receives the trace of one launch, a buffer at a time."""

from collections.abc import Mapping

import numpy as np

from cudamagic.backends.cpu.codegen.layout import Layout
from cudamagic.backends.cpu.instrumentation.events import EVENT, Events
from cudamagic.backends.cpu.instrumentation.ownership import Ownership
from cudamagic.backends.cpu.instrumentation.profiling import count_by_line
from cudamagic.backends.cpu.instrumentation.sampling import Sample
from cudamagic.backends.cpu.instrumentation.vectors import optimised_widths
from cudamagic.backends.cpu.runtime.records import WRITES, Launch
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration
from cudamagic.model.observations import Owners, Profile

_BUFFER_ROWS = 1 << 15


class Observer:
    """`arrays` are by allocation number. There is one buffer, so the launch must run on one core."""

    def __init__(
        self,
        configuration: Configuration,
        layout: Layout,
        launch: Launch,
        arrays: Mapping[int, Array],
        optimised_ptx: str,
        *,
        profile: bool,
        map: bool,
    ) -> None:
        self._configuration, self._layout, self._launch, self._arrays = configuration, layout, launch, arrays
        self._widths = optimised_widths(optimised_ptx, configuration.kernel.symbol) if profile else set()
        self._buffer = np.empty(_BUFFER_ROWS, EVENT)
        self._sample = Sample(configuration, len(layout.sites)) if profile else None
        self._ownerships: dict[int, Ownership] = {}
        self._stored_bytes = np.array([site.nbytes if site.how & WRITES else 0 for site in layout.sites])
        launch.update(trace=self._buffer.ctypes.data, trace_length=0, trace_capacity=_BUFFER_ROWS)
        launch.update(trace_every=profile, trace_stores=map)

    def flush(self) -> None:
        events = self._buffer[: self._launch.trace_length]
        self._launch.trace_length = 0
        if self._launch.trace_stores:
            self._note_stores(events[self._stored_bytes[events["site"]] > 0])
        if self._sample:
            self._sample.add(events)
            self._launch.trace_every = self._sample.stride

    def finish(self) -> tuple[Profile | None, tuple[Owners, ...]]:
        self.flush()
        owners = tuple(self._ownerships[number].owners() for number in sorted(self._ownerships))
        return self._profile(self._sample) if self._sample else None, owners

    def _note_stores(self, stores: Events) -> None:
        for number in self._arrays.keys() & np.unique(stores["allocation"]).tolist():
            array = self._arrays[number]
            if not array.name or array.name in self._layout.variables:  # the heap and variables have no known shape
                continue
            if number not in self._ownerships:
                self._ownerships[number] = Ownership(array, self._configuration.grid.size)
            own = stores[stores["allocation"] == number]
            self._ownerships[number].add(own["value"], self._stored_bytes[own["site"]], own["block"])

    def _profile(self, sample: Sample) -> Profile:
        events, blocks = sample.events(), self._configuration.grid.size
        lines = count_by_line(events, self._layout, self._arrays, self._widths) if len(events) else ()
        counted = len(np.unique(events["block"])) or blocks
        return Profile(self._configuration.kernel.name, lines, counted, blocks, sample.cut_short)

"""`--map`: which block wrote each element of an array, and which elements a chosen thread and its neighbours read."""

from collections.abc import Iterator

import numpy as np

from cudamagic.backends.cpu.instrumentation.events import Column, Events
from cudamagic.backends.cpu.instrumentation.recorders import NO_OTHER_BLOCK, AccessRecorder
from cudamagic.backends.cpu.runtime.records import READS
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.model.job import Array
from cudamagic.model.observations import BY_BLOCK, BY_THREAD, BY_WARP, NOBODY, SEVERAL, Owners


class Writers(AccessRecorder):
    def __init__(self) -> None:
        super().__init__(self._add, stores=True)
        self._owners: dict[int, Owners] = {}  # by allocation number

    def owners(self) -> tuple[Owners, ...]:
        return tuple(self._owners[number] for number in sorted(self._owners))

    def _add(self, stores: Events) -> None:
        for number, array, element, events in _elements(self, stores):
            if number not in self._owners:
                dtype = np.promote_types(np.int32, np.min_scalar_type(-self.prepared.configuration.grid.size))
                self._owners[number] = Owners(0, array.name, np.full(array.shape, NOBODY, dtype))
            owners, block = self._owners[number].blocks.reshape(-1), events["block"]
            before = owners[element]
            owners[element] = block
            contested = (owners[element] != block) | ((before != NOBODY) & (before != block))
            owners[element[contested]] = SEVERAL


class Readers(AccessRecorder):
    """Fills in `Trace.footprints` for one thread."""

    def __init__(self, block: int, thread: int) -> None:
        super().__init__(self._add, first=block, stride=NO_OTHER_BLOCK)
        self._thread = thread
        self.footprints: dict[str, Column] = {}

    def _add(self, accesses: Events) -> None:
        reads = np.array([bool(site.how & READS) for site in self.layout.sites])
        for _, array, element, events in _elements(self, accesses[reads[accesses["site"]]]):
            if array.name not in self.footprints:
                self.footprints[array.name] = np.zeros(array.shape, np.uint8)
            thread = events["thread"]
            levels = np.where(thread // WARP_SIZE == self._thread // WARP_SIZE, BY_WARP, BY_BLOCK).astype(np.uint8)
            levels[thread == self._thread] = BY_THREAD
            np.maximum.at(self.footprints[array.name].reshape(-1), element, levels)


def _elements(recorder: AccessRecorder, accesses: Events) -> Iterator[tuple[int, Array, Column, Events]]:
    """An allocation's number, its array, the flat indices of elements, and the access to each.

    An access can cover several elements, or a part of one. A narrow atomic's word may overhang the array.
    """
    arrays = recorder.prepared.memory.arrays
    for number in arrays.keys() & np.unique(accesses["allocation"]).tolist():
        array = arrays[number]
        if not array.name or array.name in recorder.layout.variables:  # the heap and variables have no known shape
            continue
        own, size = accesses[accesses["allocation"] == number], array.dtype.itemsize
        element = own["value"] // size
        last = np.minimum(own["value"] + recorder.nbytes[own["site"]] - 1, array.nbytes - 1) // size
        while len(element):
            yield number, array, element, own
            more = element < last
            element, last, own = element[more] + 1, last[more], own[more]

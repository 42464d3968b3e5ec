"""`--map`: which block wrote each element of an array."""

import numpy as np

from cudamagic.backends.cpu.instrumentation.events import Column
from cudamagic.model.job import Array
from cudamagic.model.observations import NOBODY, SEVERAL, Owners


class Ownership:
    def __init__(self, array: Array, blocks: int) -> None:
        self._array = array
        self._blocks = np.full(array.shape, NOBODY, np.promote_types(np.int32, np.min_scalar_type(-blocks)))

    def add(self, offset: Column, nbytes: Column, block: Column) -> None:
        """A store can cover several elements, or a part of one. A narrow atomic's word may overhang the array."""
        size = self._array.dtype.itemsize
        element, last = offset // size, np.minimum((offset + nbytes - 1) // size, self._blocks.size - 1)
        while len(element):
            self._claim(element, block)
            more = element < last
            element, last, block = element[more] + 1, last[more], block[more]

    def owners(self) -> Owners:
        return Owners(0, self._array.name, self._blocks)

    def _claim(self, element: Column, block: Column) -> None:
        owners = self._blocks.reshape(-1)
        before = owners[element]
        owners[element] = block
        contested = (owners[element] != block) | ((before != NOBODY) & (before != block))
        owners[element[contested]] = SEVERAL

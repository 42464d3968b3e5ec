"""Zones of known noise beside an array, which show whether a kernel wrote just outside it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cudamagic.backends.gpu.driver import check, cuda, pinned_bytes
from cudamagic.backends.gpu.guarded_memory import GUARD_BYTES, Slot

ZONES_AT_ONCE = 16

# The bits that all words of the noise share.
NOT_A_NUMBER = 0xFFF00001
"""As floats and as doubles. Any arithmetic alters them, as the doubles are signalling."""
NEARLY_ZERO = 0xA7A00001
"""As floats and as doubles, for code that has always read zeros past its arrays and got away with it."""


class Zone(NamedTuple):
    slot: int
    pointer: int
    start: int  # in the noise
    nbytes: int


class Guards:
    """A slot's zones are its slack, and the `lead` bytes before it."""

    def __init__(self, stream: int, lead: int = GUARD_BYTES, noise: int = NOT_A_NUMBER) -> None:
        self._stream, self._lead = cuda.CUstream(stream), lead
        self._noise = pinned_bytes(2 * GUARD_BYTES)
        self._found = pinned_bytes(ZONES_AT_ONCE * GUARD_BYTES).reshape(ZONES_AT_ONCE, -1)
        payloads = np.arange(1, GUARD_BYTES // 2 + 1, dtype=np.uint32) * np.uint32(2654435761) >> np.uint32(13)
        self._noise.view(np.uint32)[:] = payloads | np.uint32(noise)

    def paint(self, slots: Sequence[Slot]) -> None:
        noise = self._noise.ctypes.data
        for zone in self._zones(slots):
            check(cuda.cuMemcpyHtoDAsync(zone.pointer, noise + zone.start, zone.nbytes, self._stream))

    def damage(self, slots: Sequence[Slot]) -> tuple[int, int] | None:
        """The first slot with a zone that changed, and the offset from its region of the nearest byte that did."""
        zones, address = list(self._zones(slots)), self._found.ctypes.data
        for first in range(0, len(zones), ZONES_AT_ONCE):
            batch = zones[first : first + ZONES_AT_ONCE]
            for row, zone in enumerate(batch):
                check(cuda.cuMemcpyDtoHAsync(address + row * GUARD_BYTES, zone.pointer, zone.nbytes, self._stream))
            check(cuda.cuStreamSynchronize(self._stream))
            for row, zone in enumerate(batch):
                found, painted = self._found[row, : zone.nbytes], self._noise[zone.start : zone.start + zone.nbytes]
                if found.tobytes() != painted.tobytes():
                    offsets = np.flatnonzero(found != painted) + (zone.pointer - slots[zone.slot].pointer)
                    return zone.slot, int(offsets[abs(offsets).argmin()])
        return None

    def _zones(self, slots: Sequence[Slot]) -> Iterator[Zone]:
        for index, slot in enumerate(slots):
            # Zones differ from slot to slot, or copying one array's guard over another's would leave no trace.
            start = slot.pointer % 1021 * 8
            if self._lead:
                yield Zone(index, slot.pointer - self._lead, start, self._lead)
            if slot.slack:
                yield Zone(index, slot.pointer + slot.nbytes, start + slot.nbytes % 8, slot.slack)

"""Device memory in which an overrun cannot go unseen.

Each region has a slot: a long range of addresses, of which only a little is mapped. The region ends less than 256
bytes before the mapping does, so an access further out faults, and can never land in another array. The bytes up to
there, and those just before the region, are its guard zones.

A driver without virtual memory management, as some virtual GPUs have, gives plain allocations with the same zones.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cudamagic.backends.gpu.address_map import Bounds
from cudamagic.backends.gpu.driver import DriverError, check, cuda
from cudamagic.model.job import ALIGNMENT
from cudamagic.rounding import round_up

GUARD_BYTES = 16 * 1024
WINDOW_BITS = range(44, 31, -1)
"""The sizes to try for the window. Older cards, WSL and `ulimit -v` allow fewer addresses."""
FEWEST_SLOT_BITS = 6
KEPT_SLOTS = 8
"""So many mappings of the smallest size outlive their job, since mapping takes longer than a small kernel."""


class Slot(NamedTuple):
    pointer: int
    nbytes: int
    slack: int  # bytes between the region's end and the mapping's
    surroundings: Bounds = Bounds(0, 0)  # the addresses around it at which nothing else lies


def slots_for(ordinal: int) -> "MappedSlots | PlainSlots":
    attribute = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
    if check(cuda.cuDeviceGetAttribute(attribute, ordinal)):
        with suppress(DriverError):  # some say that they have it, and refuse the calls
            return MappedSlots(ordinal)
    return PlainSlots()


class PlainSlots:
    """An allocation for each slot. An access past its guard zones may land in another, unless it is tested."""

    def __init__(self) -> None:
        self._allocations: list[int] = []

    def place(self, sizes: Sequence[int], skews: Sequence[int]) -> list[Slot]:
        slots = []
        for nbytes, skew in zip(sizes, skews, strict=True):
            size = GUARD_BYTES + skew + nbytes + GUARD_BYTES // 2
            start = int(check(cuda.cuMemAlloc(size)))
            self._allocations.append(start)
            slots.append(Slot(start + GUARD_BYTES + skew, nbytes, GUARD_BYTES // 2, Bounds(start, start + size - 1)))
        return slots

    def release(self, keep: int = 0) -> None:
        while self._allocations:
            cuda.cuMemFree(self._allocations.pop())


class MappedSlots:
    """The window of addresses in which one card's slots lie."""

    def __init__(self, ordinal: int) -> None:
        self._memory, self._access = _describe_memory(ordinal)
        minimum = cuda.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self._page = int(check(cuda.cuMemGetAllocationGranularity(self._memory, minimum)))
        for bits in WINDOW_BITS:
            reserved = cuda.cuMemAddressReserve(1 << bits, 0, 0, 0)
            if not reserved[0]:
                break
        self._start, self._window_bits = int(check(reserved)), bits
        self._spacing_bits = self._window_bits - FEWEST_SLOT_BITS
        self._mapped: dict[int, int] = {}
        self.place([0], [0])  # to see that it works; the first job uses this mapping

    def place(self, sizes: Sequence[int], skews: Sequence[int]) -> list[Slot]:
        """A slot for each size, whose pointer lies its skew past a multiple of `ALIGNMENT`. Guards are not painted."""
        # A steady spacing lets mappings be used again. A region takes at most half of its slot.
        widest = self._window_bits - len(sizes).bit_length()
        needed = (max(sizes, default=0) + 2 * self._page).bit_length() + 1
        if needed > widest:
            raise DriverError(cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY)
        spacing_bits = min(widest, max(needed, self._window_bits - FEWEST_SLOT_BITS))
        if spacing_bits != self._spacing_bits:
            self.release(keep=0)
            self._spacing_bits = spacing_bits
        return [self._place(index, *wanted) for index, wanted in enumerate(zip(sizes, skews, strict=True))]

    def release(self, keep: int = KEPT_SLOTS) -> None:
        small = [start for start, size in self._mapped.items() if size == self._page]
        for start in self._mapped.keys() - small[:keep]:
            cuda.cuMemUnmap(start, self._mapped.pop(start))

    def _place(self, index: int, nbytes: int, skew: int) -> Slot:
        padded = round_up(skew + nbytes, ALIGNMENT)
        size = round_up(GUARD_BYTES + padded, self._page)
        spacing = 1 << self._spacing_bits
        first = self._start + index * spacing
        start = first + spacing // 4
        if self._mapped.get(start) != size:
            self._map(start, size)
        return Slot(start + size - padded + skew, nbytes, padded - skew - nbytes, Bounds(first, first + spacing - 1))

    def _map(self, start: int, size: int) -> None:
        if start in self._mapped:
            check(cuda.cuMemUnmap(start, self._mapped.pop(start)))
        handle = check(cuda.cuMemCreate(size, self._memory, 0))
        try:
            check(cuda.cuMemMap(start, size, 0, handle, 0))
        finally:
            cuda.cuMemRelease(handle)  # the mapping now keeps the memory alive
        self._mapped[start] = size
        check(cuda.cuMemSetAccess(start, size, [self._access], 1))


def _describe_memory(ordinal: int) -> tuple[Any, Any]:
    memory, access = cuda.CUmemAllocationProp(), cuda.CUmemAccessDesc()
    memory.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    access.flags = cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    for location in (memory.location, access.location):
        location.type, location.id = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, ordinal
    return memory, access

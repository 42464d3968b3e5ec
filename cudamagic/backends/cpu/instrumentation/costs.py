"""What each request of a warp costs the memory system. Every argument has a row for each lane of each request."""

import numpy as np

from cudamagic.backends.cpu.instrumentation.events import Column, distinct, groups
from cudamagic.devices.architectures import WARP_SIZE

SECTOR_BYTES = 32
BANKS = 32
BANK_BYTES = 4


def sectors(request: Column, address: Column) -> Column:
    """An access is aligned to its size, so it lies in one sector."""
    return distinct(request, address // SECTOR_BYTES)


def ideal_sectors(request: Column, address: Column, nbytes: Column) -> Column:
    """The fewest sectors that could hold the same bytes."""
    _, first = groups(request, address)
    return np.ceil(np.bincount(request[first], nbytes[first]) / SECTOR_BYTES)


def bank_passes(request: Column, address: Column, nbytes: Column, lane: Column, reads: Column) -> tuple[Column, Column]:
    """The passes through the banks that each request takes, and the fewest that it could take.

    A pass moves one word a bank, so 8-byte accesses are served a half of the warp at a time, and 16-byte ones a
    quarter. Loads are served twice as many lanes at a time if the lanes pair up on addresses.
    """
    lanes_served = np.minimum(BANKS * BANK_BYTES // nbytes, WARP_SIZE)
    if (lanes_served < WARP_SIZE).any():
        paired = [distinct(request, lane | partner) == distinct(request, lane | partner, address) for partner in (1, 2)]
        lanes_served = np.where(reads & np.logical_or(*paired)[request], 2 * lanes_served, lanes_served)
    part, first = groups(request, lane // lanes_served)
    word = address // BANK_BYTES
    bank, first_in_bank = groups(part, word % BANKS)
    passes = np.zeros(len(first), np.int64)
    np.maximum.at(passes, part[first_in_bank], distinct(bank, word))
    return np.bincount(request[first], passes), np.bincount(request[first])

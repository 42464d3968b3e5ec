"""What a compute capability fixes about a GPU.

Rows from 5.0 on agree with NVIDIA's `arch_traits.h` and `cuda_occupancy.h`; older ones come from archived manuals.
"""

from typing import NamedTuple

Capability = tuple[int, int]

KIB = 1024
WARP_SIZE = 32
STATIC_SHARED_LIMIT = 48 * KIB
CLUSTERS_SINCE = (9, 0)
COOPERATIVE_SINCE = (6, 0)
GRID_Z_SINCE = (2, 0)
PORTABLE_CLUSTER_SIZE = 8


class Architecture(NamedTuple):
    """Registers are counted in units of 1024, and shared memory in KiB."""

    threads_per_sm: int
    blocks_per_sm: int
    registers_per_sm: int
    registers_per_block: int
    registers_per_thread: int
    shared_per_block: int  # with the opt-in, where there is one
    shared_per_sm: int
    typical_multiprocessors: int  # of a well-known card, for the models that are named `sm_XY`


ARCHITECTURES: dict[Capability, Architecture] = {
    (1, 0): Architecture(768, 8, 8, 8, 124, 16, 16, 16),
    (1, 1): Architecture(768, 8, 8, 8, 124, 16, 16, 16),
    (1, 2): Architecture(1024, 8, 16, 16, 124, 16, 16, 12),
    (1, 3): Architecture(1024, 8, 16, 16, 124, 16, 16, 30),
    (2, 0): Architecture(1536, 8, 32, 32, 63, 48, 48, 14),
    (2, 1): Architecture(1536, 8, 32, 32, 63, 48, 48, 7),
    (3, 0): Architecture(2048, 16, 64, 64, 63, 48, 48, 8),
    (3, 5): Architecture(2048, 16, 64, 64, 255, 48, 48, 15),
    (3, 7): Architecture(2048, 16, 128, 64, 255, 48, 112, 13),
    (5, 0): Architecture(2048, 32, 64, 64, 255, 48, 64, 5),
    (5, 2): Architecture(2048, 32, 64, 64, 255, 48, 96, 16),
    (5, 3): Architecture(2048, 32, 64, 32, 255, 48, 64, 2),
    (6, 0): Architecture(2048, 32, 64, 64, 255, 48, 64, 56),
    (6, 1): Architecture(2048, 32, 64, 64, 255, 48, 96, 20),
    (6, 2): Architecture(2048, 32, 64, 32, 255, 48, 64, 2),
    (7, 0): Architecture(2048, 32, 64, 64, 255, 96, 96, 80),
    (7, 2): Architecture(2048, 32, 64, 64, 255, 96, 96, 8),
    (7, 5): Architecture(1024, 16, 64, 64, 255, 64, 64, 40),
    (8, 0): Architecture(2048, 32, 64, 64, 255, 163, 164, 108),
    (8, 6): Architecture(1536, 16, 64, 64, 255, 99, 100, 82),
    (8, 7): Architecture(1536, 16, 64, 64, 255, 163, 164, 16),
    (8, 8): Architecture(1536, 16, 64, 64, 255, 99, 100, 12),
    (8, 9): Architecture(1536, 24, 64, 64, 255, 99, 100, 128),
    (9, 0): Architecture(2048, 32, 64, 64, 255, 227, 228, 132),
    (10, 0): Architecture(2048, 32, 64, 64, 255, 227, 228, 148),
    (10, 3): Architecture(2048, 32, 64, 64, 255, 227, 228, 148),
    (10, 7): Architecture(1024, 16, 64, 64, 255, 227, 228, 148),
    (11, 0): Architecture(1536, 24, 64, 64, 255, 227, 228, 20),
    (12, 0): Architecture(1536, 24, 64, 64, 255, 99, 100, 170),
    (12, 1): Architecture(1536, 24, 64, 64, 255, 99, 100, 48),
}


def architecture(capability: Capability) -> Architecture:
    """The row for `capability` or, for a card that the table lacks, the nearest older one."""
    return ARCHITECTURES[max(known for known in ARCHITECTURES if known <= capability)]


def max_grid(capability: Capability) -> tuple[int, int, int]:
    return (2**31 - 1 if capability >= (3, 0) else 65535, 65535, 65535 if capability >= GRID_Z_SINCE else 1)


def max_parameter_bytes(capability: Capability) -> int:
    if capability >= (7, 0):
        return 32764
    return 4096 if capability >= (2, 0) else 256


def register_unit(capability: Capability) -> int:
    """Registers are given out in multiples of this: to a warp or, before 2.0, to a block."""
    if (1, 2) <= capability < (2, 0):
        return 512
    return 64 if capability[0] == 2 else 256


def shared_unit(capability: Capability) -> int:
    """A block's shared memory is given out in multiples of this many bytes."""
    if capability < (2, 0):
        return 512
    return 256 if (3, 0) <= capability < (8, 0) else 128

"""The race filter's view of asynchronous copies, as `pending_copies.py` has it for single threads.

The bytes are copied at once, but their cells have the tag `UNFINISHED` until the warp waits for them. They then count
as written by the lane that began the copy. Each warp has one queue, and the tally of its first thread.
"""

import ctypes

from cudamagic.backends.cpu.runtime.intrinsics import cast, lowest_bit
from cudamagic.backends.cpu.runtime.native import Record, Table, Words, native, record
from cudamagic.backends.cpu.runtime.pending_copies import QUEUE_LENGTH
from cudamagic.backends.cpu.runtime.race_filter import UNFINISHED
from cudamagic.backends.cpu.runtime.records import SHARED, Block
from cudamagic.devices.architectures import WARP_SIZE


@record
class WarpCopy(Record):
    """After it comes the address of each lane's first cell."""

    lanes: int
    granules: int  # of one lane
    group: int


_HEADER_BYTES = ctypes.sizeof(WarpCopy)
_COPY_BYTES = _HEADER_BYTES + 8 * WARP_SIZE
QUEUE_BYTES = QUEUE_LENGTH * _COPY_BYTES


@native
def warp_copy_at(block: Block, warp: int, position: int) -> WarpCopy:
    copy: WarpCopy = cast(cast(block.copies) + warp // WARP_SIZE * QUEUE_BYTES + position % QUEUE_LENGTH * _COPY_BYTES)
    return copy


@native
def tag_destinations(copy: WarpCopy, first_tag: int, step: int) -> None:
    """Each lane's tag is `step` more than that of the lane before."""
    firsts: Table[int] = cast(cast(copy) + _HEADER_BYTES)
    lanes = copy.lanes
    granules = copy.granules
    while lanes:
        lane = lowest_bit(lanes)
        cells: Words = cast(firsts[lane])
        for index in range(granules):
            cells[index] = first_tag + step * lane
        lanes &= lanes - 1


@native
def begin_warp_copy(block: Block, warp: int, lanes: int, granules: int) -> int:
    """`block.lane_hosts` has the address of each lane's first cell. Returns whether the queue had room."""
    tally = block.tallies[warp]
    if tally.copies - tally.finished_copies == QUEUE_LENGTH:
        return 0
    copy = warp_copy_at(block, warp, tally.copies)
    tally.copies += 1
    copy.lanes = lanes
    copy.granules = granules
    copy.group = tally.groups
    firsts: Table[int] = cast(cast(copy) + _HEADER_BYTES)
    for lane in range(WARP_SIZE):
        firsts[lane] = block.lane_hosts[lane]
    tag_destinations(copy, UNFINISHED, 0)
    return 1


@native
def finish_warp_copies(block: Block, warp: int, latest_groups: int) -> int:
    """Finishes the warp's groups but for the latest. With -1, it also finishes copies that are in no group yet.

    Returns the lanes that began those copies.
    """
    tally = block.tallies[warp]
    lanes = 0
    while tally.finished_copies < tally.copies:
        copy = warp_copy_at(block, warp, tally.finished_copies)
        if copy.group >= tally.groups - latest_groups:
            break
        tag_destinations(copy, block.scopes[SHARED].own, 2)
        tally.finished_copies += 1
        lanes |= copy.lanes
    return lanes


@native
def finish_all_copies(block: Block) -> None:
    """Leaves no unfinished cell for the next block."""
    for warp in range(0, block.launch.threads, WARP_SIZE):
        finish_warp_copies(block, warp, -1)

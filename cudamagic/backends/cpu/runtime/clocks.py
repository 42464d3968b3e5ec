"""Which accesses happened before which.

Every block has a range of stamps, and takes the next one whenever some of its threads synchronise. An access is
remembered as a mark: its stamp, thread, site and two flags in one integer, so that marks compare as stamps do.

Where the order is not tracked exactly it is assumed, so a race can be missed but never invented: a barrier that
only some threads use orders the whole block, any warp function orders its lanes, and what a fence has published counts
as seen by any block within its scope that has read an atomic or volatile value.
"""

from cudamagic.backends.cpu.runtime.intrinsics import below, lowest_bit
from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import ALL_LANES, IN_STEP, MAX_THREADS, Block
from cudamagic.devices.architectures import WARP_SIZE

MARK_STRONG = 1
MARK_UNCHANGED = 2
SITE_SHIFT = 2
MARKED_SITES = 1 << 16
THREAD_SHIFT = 18
STAMP = 1 << 28
STAMPS = 1 << 35

PUBLISHED_SLOTS = 1 << 22
"""Threads whose latest fence is remembered. Those that share a slot share their fences."""


@native
def tick(block: Block) -> int:
    """A block that has used up its stamps stays at the last, where `happened_before` stops judging."""
    if block.stamp + STAMP < block.unfinished_stamp:
        block.stamp += STAMP
    return block.stamp


@native
def synchronise_block(block: Block) -> None:
    block.barrier_stamp = tick(block)


@native
def synchronise_lanes(block: Block, warp: int, lanes: int) -> None:
    now = tick(block)
    if lanes == ALL_LANES:
        block.warp_stamps[warp // WARP_SIZE] = now
        return
    for other in range(WARP_SIZE):
        known = now if (lanes >> other) & 1 else 0
        left = lanes
        while left and known != now:
            seen = block.lane_stamps[(warp + lowest_bit(left)) * WARP_SIZE + other]
            known = seen if seen > known else known
            left &= left - 1
        left = lanes
        while left:
            block.lane_stamps[(warp + lowest_bit(left)) * WARP_SIZE + other] = known
            left &= left - 1


@native
def published_slot(block: Block, index: int, thread: int) -> int:
    """Thread number `threads` stands for the whole block. What stays within a block has `blocks` added to its index."""
    return (index * (block.launch.threads + 1) + thread) % PUBLISHED_SLOTS


@native
def publish(block: Block, index: int, thread: int, stamp: int) -> None:
    slot = published_slot(block, index, thread)
    if block.launch.published[slot] < stamp:
        block.launch.published[slot] = stamp


@native
def fence(block: Block, thread: int, is_block_scoped: int) -> None:
    """Publishes what the thread did, and what it knows that its warp and its block did."""
    index = block.index + block.launch.blocks * is_block_scoped
    publish(block, index, thread, tick(block))
    publish(block, index, block.launch.threads, block.barrier_stamp)
    warp = thread & -WARP_SIZE
    for lane in range(WARP_SIZE):
        if warp + lane < block.launch.threads:
            publish(block, index, warp + lane, block.warp_stamps[thread // WARP_SIZE])
            publish(block, index, warp + lane, block.lane_stamps[thread * WARP_SIZE + lane])


@native
def is_published(block: Block, index: int, thread: int, mark: int) -> int:
    launch = block.launch
    return (
        mark < launch.published[published_slot(block, index, thread)]
        or mark < launch.published[published_slot(block, index, launch.threads)]
    )


@native
def is_in_step(thread: int, mark: int, how: int) -> int:
    """Such code often reads a little way into the next warp's part too, and ignores what it gets."""
    return how & IN_STEP and below((mark >> THREAD_SHIFT) % MAX_THREADS - thread + WARP_SIZE - 1, 2 * WARP_SIZE - 1)


@native
def happened_before(block: Block, thread: int, mark: int) -> int:
    launch = block.launch
    if mark < launch.first_stamp:
        return 1
    other = (mark >> THREAD_SHIFT) % MAX_THREADS
    if mark >= block.first_stamp and mark < block.unfinished_stamp + STAMP:
        if mark >= block.unfinished_stamp:
            return 0
        if mark < block.barrier_stamp or other == thread:
            return 1
        if other // WARP_SIZE == thread // WARP_SIZE and (
            mark < block.warp_stamps[thread // WARP_SIZE]
            or mark < block.lane_stamps[thread * WARP_SIZE + other % WARP_SIZE]
        ):
            return 1
        if block.stamp + STAMP == block.unfinished_stamp:
            return 1
    if not block.acquired or not launch.published:
        return 0
    index = (mark - launch.first_stamp) // launch.stamps_per_block
    if index == block.index and is_published(block, index + launch.blocks, other, mark):
        return 1
    return is_published(block, index, other, mark)

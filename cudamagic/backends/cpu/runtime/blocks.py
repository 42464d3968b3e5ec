"""Hands a launch's blocks out, in order, to whichever core asks."""

from cudamagic.backends.cpu.runtime.clocks import STAMP
from cudamagic.backends.cpu.runtime.float_flags import note_float_flags, take_float_flags
from cudamagic.backends.cpu.runtime.intrinsics import call, fetch_add, stack_pointer
from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import BARRIERS, DONE, STARTING, WAITING, Block
from cudamagic.backends.cpu.runtime.taint import clear_labels

NATIVE_STACK_BYTES = 512 << 10


@native
def clear_counts(block: Block) -> None:
    for barrier in range(BARRIERS):
        block.arrivals[barrier] = 0
    for thread in range(block.launch.threads + 1):
        tally = block.tallies[thread]
        tally.cluster_arrivals = 0
        tally.copies = 0
        tally.finished_copies = 0
        tally.groups = 0


@native
def enter_block(block: Block, position: int) -> None:
    """Blocks are numbered cluster by cluster, so that those of one cluster start together."""
    launch = block.launch
    block.index = position
    index = launch.sample[position] if launch.sample else position
    if launch.cluster_size == 1 and index < launch.grid_x:
        block.x = index
        block.y = 0
        block.z = 0
    elif launch.cluster_size == 1:
        block.x = index % launch.grid_x
        block.y = index // launch.grid_x % launch.grid_y
        block.z = index // launch.grid_x // launch.grid_y
    else:
        cluster = index // launch.cluster_size
        rank = index % launch.cluster_size
        across = launch.grid_x // launch.cluster_x
        down = launch.grid_y // launch.cluster_y
        block.x = cluster % across * launch.cluster_x + rank % launch.cluster_x
        block.y = cluster // across % down * launch.cluster_y + rank // launch.cluster_x % launch.cluster_y
        block.z = cluster // across // down * launch.cluster_z + rank // launch.cluster_x // launch.cluster_y
        block.rank = rank
    block.first_stamp = launch.first_stamp + position * launch.stamps_per_block
    block.barrier_stamp = block.first_stamp
    block.stamp = block.first_stamp
    block.unfinished_stamp = block.first_stamp + launch.stamps_per_block - STAMP
    block.acquired = 0
    block.clock = launch.first_clock
    block.progress = 1
    if launch.keeps_count:
        clear_counts(block)
    if launch.tracks_taint:
        clear_labels(block)
    if launch.trace_every:
        number = block.x + launch.grid_x * (block.y + launch.grid_y * block.z)
        block.traced = (number - launch.trace_first) % launch.trace_every == 0
    else:
        block.traced = 0


@native
def take_turn(block: Block, advance: int) -> int:
    outcome = DONE
    if advance:
        outcome = call(advance, block, 0, 0, 0)
    else:
        call(block.launch.waits[STARTING].resume, block, 0, block.launch.threads, STARTING)
    if block.launch.sanitize:
        note_float_flags(block)
    return outcome


@native
def run_blocks(block: Block, advance: int, most: int) -> int:
    """Runs up to `most` new blocks, after the one that `block` holds, unless one has to wait for another.

    `advance` is the address of the scheduler, or 0 if the kernel's threads never wait.
    """
    launch = block.launch
    block.native_stack_limit = stack_pointer() - NATIVE_STACK_BYTES
    take_float_flags()
    if block.running:
        if take_turn(block, advance) == WAITING:
            return WAITING
        block.running = 0
        block.finished += not launch.stop
        block.progress = 1
    while most > 0 and launch.next_block < launch.end_block:
        first = fetch_add(launch, launch.blocks_at_a_time)
        for index in range(first, first + launch.blocks_at_a_time):
            if index >= launch.end_block or launch.stop:
                return DONE
            enter_block(block, index)
            if take_turn(block, advance) == WAITING:
                block.running = 1
                return WAITING
            block.finished += not launch.stop
        most -= launch.blocks_at_a_time
    return DONE

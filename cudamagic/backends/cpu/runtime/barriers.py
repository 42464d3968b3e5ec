"""Lets threads through the barriers of a block and of a cluster.

https://docs.nvidia.com/cuda/parallel-thread-execution/#parallel-synchronization-and-communication-instructions-bar
A warp arrives as a whole, and counts as 32 threads, once all its lanes that have not exited are there.
"""

from cudamagic.backends.cpu.runtime.clocks import synchronise_block
from cudamagic.backends.cpu.runtime.findings import is_waived, report
from cudamagic.backends.cpu.runtime.intrinsics import cast, count_bits, lanes_holding, lowest_bit
from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import (
    ALIGNED_BARRIER,
    ALL_LANES,
    ARRIVAL,
    BARRIER,
    BARRIER_COUNT_SHIFT,
    BARRIER_VOTE_SHIFT,
    BARRIERS,
    CLUSTER,
    DIVERGENT_BARRIER,
    EXITED,
    MAX_THREADS,
    SKIPPED_BARRIER,
    VARIES,
    Block,
)
from cudamagic.backends.cpu.runtime.waiting import lanes_waiting_for, operand_of, run_lanes
from cudamagic.devices.architectures import WARP_SIZE

_NEVER = 1 << 62


@native
def threads_expected(operand: int) -> int:
    """0 for the whole block."""
    return (operand % (1 << BARRIER_VOTE_SHIFT)) >> BARRIER_COUNT_SHIFT


@native
def is_whole_warp(block: Block, warp: int, lanes: int) -> int:
    exited: int = lanes_holding(block.sites, warp, EXITED)
    return (lanes | exited) == ALL_LANES


@native
def release_arrivals(block: Block, warp: int) -> int:
    """Runs a warp that is at `bar.arrive`."""
    lanes = lanes_waiting_for(block, warp, ARRIVAL)
    if not lanes or not is_whole_warp(block, warp, lanes):
        return 0
    operand = operand_of(block, warp + lowest_bit(lanes))
    arrived = block.arrivals[operand % BARRIERS] + WARP_SIZE
    block.arrivals[operand % BARRIERS] = arrived if arrived < threads_expected(operand) else 0
    run_lanes(block, warp, lanes)
    return 1


@native
def lanes_at_barrier(block: Block, warp: int, barrier: int) -> int:
    lanes = 0
    left = ALL_LANES
    while left:
        lane = lowest_bit(left)
        site = block.sites[warp + lane]
        wait = block.launch.waits[site]
        alike = lanes_holding(block.sites, warp, site)
        if wait.kind == ALIGNED_BARRIER or wait.kind == BARRIER:
            alike = 1 << lane if wait.operand == VARIES else alike
            if (block.operands[warp + lane] if wait.operand == VARIES else wait.operand) % BARRIERS == barrier:
                lanes |= alike
        left &= ~alike
    return lanes


@native
def check_same_barrier(block: Block, thread: int) -> None:
    """`__syncthreads()` must be the same one for every thread, while `barrier.sync` need not be."""
    site = block.sites[thread]
    for warp in range(0, block.launch.threads, WARP_SIZE):
        elsewhere = lanes_waiting_for(block, warp, ALIGNED_BARRIER) & ~lanes_holding(block.sites, warp, site)
        while elsewhere:
            other = warp + lowest_bit(elsewhere)
            if not is_waived(block, DIVERGENT_BARRIER, block.sites[other]):
                report(block, DIVERGENT_BARRIER, site, thread, other, block.sites[other])
            elsewhere &= ~lanes_holding(block.sites, warp, block.sites[other])


@native
def check_none_skipped(block: Block, thread: int) -> None:
    """No thread may have exited after it had come further: see `codegen/rounds.py`."""
    site = block.sites[thread]
    for warp in range(0, block.launch.threads, WARP_SIZE):
        loops = block.launch.waits[site].loops
        alike = lanes_holding(block.sites, warp, EXITED)
        while loops:
            row = lowest_bit(loops) * MAX_THREADS
            differ = alike & ~lanes_holding(block.rounds, row + warp, block.rounds[row + thread])
            alike &= ~differ
            while differ and warp + lowest_bit(differ) < block.launch.threads:
                other = warp + lowest_bit(differ)
                if block.rounds[row + other] > block.rounds[row + thread]:
                    report(block, SKIPPED_BARRIER, site, thread, other, 0)
                differ &= differ - 1
            loops &= loops - 1


@native
def count_votes(block: Block, barrier: int, warps: int) -> None:
    block.votes = 0
    block.voters = 0
    while warps:
        warp = lowest_bit(warps) * WARP_SIZE
        lanes = lanes_at_barrier(block, warp, barrier)
        block.voters += count_bits(lanes)
        while lanes:
            block.votes += block.operands[warp + lowest_bit(lanes)] >> BARRIER_VOTE_SHIFT
            lanes &= lanes - 1
        warps &= warps - 1


@native
def open_barrier(block: Block, thread: int) -> int:
    """The warps that may pass the barrier where `thread` waits, a bit each: none until enough are there."""
    launch = block.launch
    operand = operand_of(block, thread)
    barrier = operand % BARRIERS
    expected = threads_expected(operand)
    arrived = block.arrivals[barrier]
    warps = 0
    for warp in range(0, launch.threads, WARP_SIZE):
        lanes = lanes_at_barrier(block, warp, barrier)
        if not is_whole_warp(block, warp, lanes):
            if not expected:
                return 0
        elif lanes and (not expected or arrived < expected):
            arrived += WARP_SIZE
            warps |= 1 << warp // WARP_SIZE
    if arrived < expected or not warps:
        return 0
    wait = launch.waits[block.sites[thread]]
    if launch.sanitize and not expected:
        if wait.kind == ALIGNED_BARRIER:
            check_same_barrier(block, thread)
        check_none_skipped(block, thread)
    if wait.operand == VARIES:
        count_votes(block, barrier, warps)
    block.arrivals[barrier] = 0
    synchronise_block(block)
    return warps


@native
def open_any_barrier(block: Block) -> int:
    for warp in range(0, block.launch.threads, WARP_SIZE):
        lanes = lanes_waiting_for(block, warp, ALIGNED_BARRIER) | lanes_waiting_for(block, warp, BARRIER)
        warps = open_barrier(block, warp + lowest_bit(lanes)) if lanes else 0
        if warps:
            return warps
    return 0


@native
def arrive_in_cluster(block: Block, thread: int) -> None:
    block.tallies[thread].cluster_arrivals += 1
    block.progress = 1


@native
def fewest_cluster_arrivals(block: Block) -> int:
    fewest = _NEVER
    for thread in range(block.launch.threads):
        if block.sites[thread] != EXITED and block.tallies[thread].cluster_arrivals < fewest:
            fewest = block.tallies[thread].cluster_arrivals
    return fewest


@native
def pass_cluster_barrier(block: Block) -> int:
    """A thread's wait ends once every thread of the cluster has arrived as often as it has, or has exited."""
    launch = block.launch
    completed = fewest_cluster_arrivals(block)
    for rank in range(launch.cluster_size if block.cluster else 0):
        other: Block = cast(block.cluster[rank])
        has_started = other.index - other.rank == block.index - block.rank
        arrivals = fewest_cluster_arrivals(other) if has_started else 0
        completed = arrivals if arrivals < completed else completed
    passed = 0
    for warp in range(0, launch.threads, WARP_SIZE):
        lanes = lanes_waiting_for(block, warp, CLUSTER)
        if lanes and block.tallies[warp + lowest_bit(lanes)].cluster_arrivals <= completed:
            if not passed:
                synchronise_block(block)
            passed = 1
            run_lanes(block, warp, lanes)
    block.progress |= passed
    return passed

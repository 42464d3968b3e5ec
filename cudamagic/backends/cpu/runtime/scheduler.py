"""Decides which threads of a block run next.

Threads that may go on are run at once, so none is ever merely ready. The race detector keeps only a cell's
first reader, so for its sake a warp goes as far as it can before the next one starts: `Launch.warp_by_warp`.
"""

from cudamagic.backends.cpu.runtime.barriers import open_any_barrier, pass_cluster_barrier, release_arrivals
from cudamagic.backends.cpu.runtime.clocks import synchronise_block, synchronise_lanes, tick
from cudamagic.backends.cpu.runtime.findings import report, report_fault
from cudamagic.backends.cpu.runtime.inactive_lanes import absence
from cudamagic.backends.cpu.runtime.intrinsics import call, cast, copy_lanes, lanes_holding, lowest_bit
from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import (
    ALIGNED_BARRIER,
    ALL_LANES,
    ARRIVAL,
    BARRIER,
    CLUSTER,
    CONVERGENCE,
    DONE,
    EXCHANGE,
    EXITED,
    MAX_THREADS,
    MEMORY,
    NOT_IN_MASK,
    NOTHING,
    STARTING,
    STUCK,
    VARIES,
    WAITING,
    Block,
)
from cudamagic.backends.cpu.runtime.waiting import count_waiting, lanes_waiting_for, operand_of, run_lanes, run_waiting
from cudamagic.devices.architectures import WARP_SIZE

SPINS_PER_TURN = 64


@native
def publish_offers(block: Block, warp: int, lanes: int, words: int) -> None:
    for word in range(words):
        copy_lanes(block.offered, word * MAX_THREADS + warp, cast(block.exchanged) + 4 * WARP_SIZE * word)
    block.members = lanes


@native
def stand_in_for_absent(block: Block, warp: int, site: int, mask: int) -> None:
    """A lane that takes no part offers zeros."""
    wait = block.launch.waits[site]
    absent = ALL_LANES & ~block.members
    while absent:
        lane = lowest_bit(absent)
        for word in range(wait.words):
            block.exchanged[word * WARP_SIZE + lane] = 0
        if wait.offers_absence:
            block.exchanged[(wait.words - 1) * WARP_SIZE + lane] = absence(block, warp, lane, site, mask)
        absent &= absent - 1


@native
def lanes_alike(block: Block, warp: int, lanes: int) -> int:
    """Those that are in the same kind of warp function as the first, with the same mask."""
    form = block.launch.waits[block.sites[warp + lowest_bit(lanes)]].form
    mask = operand_of(block, warp + lowest_bit(lanes))
    alike = 0
    while lanes:
        lane = lowest_bit(lanes)
        wait = block.launch.waits[block.sites[warp + lane]]
        if wait.form == form and (block.operands[warp + lane] if wait.operand == VARIES else wait.operand) == mask:
            alike |= 1 << lane
        lanes &= lanes - 1
    return alike


@native
def release_exchange(block: Block, warp: int) -> int:
    """Runs one group of lanes that name each other in their masks. Lanes that have exited are not awaited."""
    waiting = lanes_waiting_for(block, warp, EXCHANGE)
    live = ALL_LANES & ~lanes_holding(block.sites, warp, EXITED)
    while waiting:
        leader = warp + lowest_bit(waiting)
        mask = operand_of(block, leader)
        group = lanes_alike(block, warp, waiting)
        if group & ~mask and block.launch.sanitize:
            outsider = warp + lowest_bit(group & ~mask)
            report(block, NOT_IN_MASK, block.sites[outsider], outsider, mask, 0)
        if not mask & live & ~group:
            publish_offers(block, warp, group, block.launch.waits[block.sites[leader]].words)
            stand_in_for_absent(block, warp, block.sites[leader], mask)
            if block.launch.sanitize:
                synchronise_lanes(block, warp, group | (mask & ~live))
            run_lanes(block, warp, group)
            return 1
        waiting &= ~group
    return 0


@native
def release_convergence(block: Block, warp: int) -> int:
    """Runs the lanes that are furthest behind, which keeps a warp in step as the hardware tends to."""
    left = lanes_waiting_for(block, warp, CONVERGENCE)
    earliest = 0
    while left:
        site = block.sites[warp + lowest_bit(left)]
        if not earliest or site < earliest:
            earliest = site
        left &= ~lanes_holding(block.sites, warp, site)
    if earliest:
        block.members = lanes_holding(block.sites, warp, earliest)
        run_lanes(block, warp, block.members)
    return earliest


@native
def advance_warp(block: Block, warp: int) -> int:
    """Runs a warp until it depends on other warps. Returns whether anything ran."""
    launch = block.launch
    ran = 0
    while not launch.stop:
        site = block.sites[warp]
        wait = launch.waits[site]
        together = lanes_holding(block.sites, warp, site) == ALL_LANES
        if together and wait.kind < ARRIVAL:
            break
        if together and wait.kind == EXCHANGE and wait.operand == ALL_LANES:
            publish_offers(block, warp, ALL_LANES, wait.words)
            if launch.sanitize:
                block.warp_stamps[warp // WARP_SIZE] = tick(block)
            call(wait.resume, block, warp, warp + WARP_SIZE, site)
        elif not (release_exchange(block, warp) or release_convergence(block, warp) or release_arrivals(block, warp)):
            break
        ran = 1
    return ran


@native
def run_all_from(block: Block, site: int) -> None:
    launch = block.launch
    if not launch.warp_by_warp:
        call(launch.waits[site].resume, block, 0, launch.threads, site)
        return
    for warp in range(0, launch.threads, WARP_SIZE):
        end = warp + WARP_SIZE if warp + WARP_SIZE < launch.threads else launch.threads
        call(launch.waits[site].resume, block, warp, end, site)
        advance_warp(block, warp)


@native
def release_barrier(block: Block) -> int:
    opened = open_any_barrier(block)
    for warp in range(0, block.launch.threads, WARP_SIZE):
        if (opened >> warp // WARP_SIZE) & 1:
            run_lanes(block, warp, ALL_LANES & ~lanes_holding(block.sites, warp, EXITED))
            if block.launch.warp_by_warp:
                advance_warp(block, warp)
    return opened


@native
def all_together(block: Block) -> int:
    site = block.sites[0]
    for warp in range(0, block.launch.threads, WARP_SIZE):
        if lanes_holding(block.sites, warp, site) != ALL_LANES:
            return 0
    return 1


@native
def fingerprint(block: Block) -> int:
    total = 0
    for thread in range(block.launch.threads):
        total = total * 1000003 + block.sites[thread]
    return total


@native
def advance_block(block: Block) -> int:
    """Starts or resumes a block, and runs it until it ends, or until it should let other blocks have a turn."""
    launch = block.launch
    if not block.running:
        run_all_from(block, STARTING)
    lanes = (launch.threads + WARP_SIZE - 1) & -WARP_SIZE
    before = 0
    spins = 0
    moved = 0
    while not launch.stop:
        site = block.sites[0]
        wait = launch.waits[site]
        if all_together(block):
            if site == EXITED:
                break
            if (wait.kind == ALIGNED_BARRIER or wait.kind == BARRIER) and wait.operand == 0:
                synchronise_block(block)
                run_all_from(block, site)
                continue
        ran = 0
        for warp in range(0, launch.threads, WARP_SIZE):
            ran |= advance_warp(block, warp)
        if ran or release_barrier(block):
            continue
        if count_waiting(block, NOTHING) == lanes:
            break
        in_cluster_barrier = count_waiting(block, CLUSTER)
        if in_cluster_barrier and pass_cluster_barrier(block):
            continue
        if not count_waiting(block, MEMORY):
            if in_cluster_barrier:
                block.progress |= moved
                return WAITING
            report_fault(block, STUCK, 0, 0, 0)
            launch.stop = 1  # leaves `block.sites` as it is, for the report
            break
        now = fingerprint(block)
        changed = block.progress or (spins and now != before)
        moved |= changed
        if spins == SPINS_PER_TURN or (spins and not changed):
            block.progress = moved
            return WAITING
        before = now
        block.progress = 0
        spins += 1
        run_waiting(block, MEMORY)
    return DONE

"""Records what the checks find. A block keeps the first finding that its threads survive, and the first fault."""

from cudamagic.backends.cpu.runtime.intrinsics import cast, fetch_add, fetch_min
from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import (
    AT_SITE,
    EXITED,
    LACKS_A_LINE,
    NOT_IN_MASK,
    RACE,
    STUCK,
    Block,
    Fault,
    Launch,
)

BLOCKS_AFTER_A_FAULT = 4096
"""How far a launch goes on, to count the threads that make the same mistake."""

_END_BLOCK = Launch.end_block.offset  # type: ignore[attr-defined]


@native
def end_launch_after(block: Block, blocks: int) -> None:
    """Lets no more blocks start than so many, counted from this one."""
    fetch_min(cast(block.launch) + _END_BLOCK, block.index + blocks)


@native
def is_waived(block: Block, kind: int, site: int) -> int:
    """In a library function that was not inlined, the user's line is that of the latest call."""
    flags = block.launch.site_flags[site]
    return ((block.launch.site_flags[block.calling_site] if flags & LACKS_A_LINE else flags) >> kind) & 1


@native
def fill_in(block: Block, fault: Fault, kind: int, site: int, thread: int, value: int, other: int) -> None:
    fault.kind = kind
    fault.block = block.index
    fault.site = site
    fault.calling_site = block.calling_site
    fault.thread = thread
    fault.value = value
    fault.other = other
    fault.other_is_later = 0
    fault.use = 0


@native
def report(block: Block, kind: int, site: int, thread: int, value: int, other: int) -> None:
    """Records a finding that the thread survives, unless it is waived at `site`."""
    earlier = block.finding
    explains = earlier.kind <= RACE and earlier.kind < kind and kind <= NOT_IN_MASK and earlier.block == block.index
    if block.launch.stop or block.fault.kind or (earlier.kind and not explains) or is_waived(block, kind, site):
        return
    fill_in(block, earlier, kind, site, thread, value, other)
    if not block.launch.keeps_going:
        end_launch_after(block, 1)


@native
def report_fault(block: Block, kind: int, site: int, thread: int, value: int) -> None:
    if block.launch.stop or block.fault.kind:
        return
    if kind == STUCK and block.finding.kind <= RACE and block.finding.block == block.index:
        block.finding.kind = 0  # threads that wait for ever explain it
    fill_in(block, block.fault, kind, site, thread, value, 0)
    end_launch_after(block, BLOCKS_AFTER_A_FAULT if kind == AT_SITE else 1)


@native
def end_thread(block: Block, thread: int, site: int, value: int) -> None:
    """A thread cannot go on: it faulted at `site`, or that is EXITED and the launch was stopped."""
    block.sites[thread] = EXITED
    if site != EXITED:
        fetch_add(cast(block.launch.faults_by_site) + 8 * site, 1)
        report_fault(block, AT_SITE, site, thread, value)

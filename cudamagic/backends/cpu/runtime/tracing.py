"""Records accesses and branches for `--profile` and `--map`. A row is an `instrumentation.events.EVENT`."""

from cudamagic.backends.cpu.runtime.intrinsics import call
from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import FLUSH_TRACE, GLOBAL, SHARED, Allocation, Block

ROW_FIELDS = 6


@native
def append_row(block: Block, thread: int, site: int, number: int, value: int) -> None:
    launch = block.launch
    row = launch.trace_length * ROW_FIELDS
    launch.trace[row] = site
    launch.trace[row + 1] = block.x + launch.grid_x * (block.y + launch.grid_y * block.z)
    launch.trace[row + 2] = thread
    launch.trace[row + 3] = number
    launch.trace[row + 4] = value
    launch.trace[row + 5] = block.calling_site
    launch.trace_length += 1
    if launch.trace_length == launch.trace_capacity:
        call(launch.host, FLUSH_TRACE, block, 0, 0)


@native
def trace_access(block: Block, thread: int, site: int, allocation: Allocation, host: int, writes: int) -> None:
    if allocation.space == GLOBAL and (block.traced or (writes and block.launch.trace_stores)):
        # The word around a narrow atomic may start before its array.
        append_row(block, thread, site, allocation.number, host - allocation.host if host > allocation.host else 0)
    elif allocation.space == SHARED and block.traced:
        append_row(block, thread, site, allocation.number, host - block.shared - allocation.host)

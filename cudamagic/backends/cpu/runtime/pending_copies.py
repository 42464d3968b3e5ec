"""Remembers which asynchronous copies into shared memory have not been waited for.

The bytes are copied at once, but their cells carry the block's `unfinished_stamp`, which no access comes after. A
thread's copies stand in its own queue until it waits, or hands them to a barrier object; they then stand in the
block's, which has the number `threads`. Whichever barrier object completes a phase finishes all of those.
"""

from cudamagic.backends.cpu.runtime.clocks import MARK_UNCHANGED, STAMP, THREAD_SHIFT
from cudamagic.backends.cpu.runtime.intrinsics import cast
from cudamagic.backends.cpu.runtime.native import Table, native
from cudamagic.backends.cpu.runtime.races import CELL_BYTES, Cell, shared_cells
from cudamagic.backends.cpu.runtime.records import Allocation, Block, Copy

QUEUE_LENGTH = 64
"""A copy that is pushed out of a full queue counts as finished."""


@native
def queued(block: Block, queue: int, position: int) -> Copy:
    return block.copies[queue * QUEUE_LENGTH + position % QUEUE_LENGTH]


@native
def finish_oldest(block: Block, queue: int, stamp: int) -> None:
    """The copy becomes a write that its thread made at `stamp`."""
    copy = queued(block, queue, block.tallies[queue].finished_copies)
    block.tallies[queue].finished_copies += 1
    for address in range(copy.first_cell, copy.end_cell, CELL_BYTES):
        cell: Cell = cast(address)
        if cell.write >> THREAD_SHIFT == (block.unfinished_stamp >> THREAD_SHIFT) + copy.thread:
            cell.write = stamp | cell.write % STAMP


@native
def enqueue(block: Block, queue: int, thread: int, first_cell: int, end_cell: int) -> None:
    tally = block.tallies[queue]
    if tally.finished_copies < tally.copies:
        last = queued(block, queue, tally.copies - 1)
        if last.end_cell == first_cell and last.thread == thread and last.group == tally.groups:
            last.end_cell = end_cell
            return
    if tally.copies - tally.finished_copies == QUEUE_LENGTH:
        finish_oldest(block, queue, block.first_stamp)
    copy = queued(block, queue, tally.copies)
    tally.copies += 1
    copy.first_cell = first_cell
    copy.end_cell = end_cell
    copy.thread = thread
    copy.group = tally.groups


@native
def begin_copy(block: Block, thread: int, queue: int, allocation: Allocation, host: int, nbytes: int) -> None:
    """Follows the check of the write. One that changed nothing needs no waiting for."""
    if not allocation.sees_all_writes:
        return
    cells: Table[Cell] = cast(shared_cells(block, allocation, host - block.shared - allocation.host))
    count = nbytes >> allocation.granule_shift
    for index in range(count):
        if not cells[index].write & MARK_UNCHANGED:
            cells[index].write = block.unfinished_stamp | cells[index].write % STAMP
    enqueue(block, queue, thread, cast(cells), cast(cells[count]))


@native
def commit_copies(block: Block, thread: int) -> None:
    block.tallies[thread].groups += 1


@native
def hand_copies_over(block: Block, thread: int) -> None:
    tally = block.tallies[thread]
    for position in range(tally.finished_copies, tally.copies):
        copy = queued(block, thread, position)
        enqueue(block, block.launch.threads, thread, copy.first_cell, copy.end_cell)
    tally.finished_copies = tally.copies


@native
def finish_handed_over(block: Block) -> None:
    queue = block.launch.threads
    while block.tallies[queue].finished_copies < block.tallies[queue].copies:
        finish_oldest(block, queue, block.first_stamp)


@native
def wait_for_copies(block: Block, thread: int, latest_groups: int) -> None:
    """Finishes the thread's groups but for the latest, and what it handed over, which a group may hold too."""
    tally = block.tallies[thread]
    while tally.finished_copies < tally.copies:
        if queued(block, thread, tally.finished_copies).group >= tally.groups - latest_groups:
            break
        finish_oldest(block, thread, block.stamp)
    finish_handed_over(block)

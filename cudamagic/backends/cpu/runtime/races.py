"""Finds races, and reads of shared memory that nothing wrote.

Watched memory has a cell for each granule (its narrowest access): the mark of the latest write, and that of a
plain access that the next write must come after. Of several readers the first is kept, since threads run one after
another and so a later writer is another thread. Marks of earlier launches, and in shared memory of earlier blocks,
are smaller than any of today's, so cells never need clearing.

Two writes that race are reported at once. A read is reported only if its value matters: see `taint.py`.
"""

from cudamagic.backends.cpu.runtime.clocks import (
    MARK_STRONG,
    MARK_UNCHANGED,
    MARKED_SITES,
    SITE_SHIFT,
    STAMP,
    THREAD_SHIFT,
    happened_before,
    is_in_step,
)
from cudamagic.backends.cpu.runtime.findings import is_waived, report
from cudamagic.backends.cpu.runtime.intrinsics import below, cast, likely
from cudamagic.backends.cpu.runtime.late_writes import ANY_BLOCK, find_late_write, note_late_write
from cudamagic.backends.cpu.runtime.native import Record, Table, native, record
from cudamagic.backends.cpu.runtime.records import (
    BLOCK_SCOPED,
    GLOBAL,
    LATER_FIELD,
    LENIENT,
    MAY_RACE,
    ONLY_READS,
    RACE,
    READS,
    STRONG,
    UNCHANGED,
    UNWRITTEN,
    VOLATILE_UPDATE,
    WRITES,
    Allocation,
    Block,
)
from cudamagic.backends.cpu.runtime.taint import MAY_BE_PADDING, has_failed, new_label, taint_read
from cudamagic.devices.architectures import WARP_SIZE

CELL_BYTES = 16
OFFSET_BITS = 48
WHAT_BYTES_SHIFT = 8
WHAT_SITE_SHIFT = 16


@record
class Cell(Record):
    write: int
    read: int


@native
def shared_cells(block: Block, allocation: Allocation, offset: int) -> int:
    return block.shadow + (allocation.host + (offset >> allocation.granule_shift)) * CELL_BYTES


@native
def share_a_scope(block: Block, mark: int, earlier: int) -> int:
    """Whether two atomic accesses are atomic to each other, which `atomicAdd_block` is not to another block."""
    flags = block.launch.site_flags
    either = flags[(mark >> SITE_SHIFT) % MARKED_SITES] | flags[(earlier >> SITE_SHIFT) % MARKED_SITES]
    return not either & BLOCK_SCOPED or below(earlier - block.first_stamp, block.launch.stamps_per_block)


@native
def keep_second_reader(block: Block, cell: Cell, mark: int) -> int:
    """Where lanes take turns, the first reader may write after the others have read. Returns whether two are known.

    The second is kept instead, with the flag that only a write's mark has otherwise.
    """
    read = cell.read
    if read < block.stamp or read >= block.unfinished_stamp or not is_only_read(block, read):
        return 0
    if not read & MARK_UNCHANGED and (mark ^ read) >> THREAD_SHIFT > 0 and (mark ^ read) >> THREAD_SHIFT < WARP_SIZE:
        cell.read = mark | MARK_UNCHANGED
    return cell.read & MARK_UNCHANGED


@native
def is_only_read(block: Block, mark: int) -> int:
    return block.launch.site_flags[(mark >> SITE_SHIFT) % MARKED_SITES] & ONLY_READS


@native
def conflict(block: Block, thread: int, cell: Cell, mark: int, how: int, oldest: int) -> int:
    """Updates a cell. Returns the mark of an access that this one races with, or 0."""
    write = cell.write if cell.write >= oldest else 0
    read = cell.read if cell.read >= oldest else 0
    unordered = write and not happened_before(block, thread, write)
    are_atomic = unordered and how & STRONG and write & MARK_STRONG and share_a_scope(block, mark, write)
    clashes = unordered and not are_atomic and not is_in_step(thread, write, how)
    if not how & WRITES:
        is_kept = block.launch.in_step and not how & STRONG and keep_second_reader(block, cell, mark)
        if not (how & STRONG or is_kept) and (not read or happened_before(block, thread, read)):
            cell.read = mark
        return write if clashes and not write & MARK_UNCHANGED else 0
    if how & UNCHANGED and not how & READS and (write or oldest == block.launch.first_stamp - 1):
        # Whoever looks sees the same value with or without this write, unless it repeats one that is still racing.
        if unordered and oldest < block.first_stamp and not how & STRONG:
            block.launch.repeating_site = (mark >> SITE_SHIFT) % MARKED_SITES
        cell.write = mark if unordered and not write & MARK_UNCHANGED else mark | MARK_UNCHANGED
        return 0
    cell.write = mark
    if clashes or (unordered and how & VOLATILE_UPDATE):
        return write
    if read and not happened_before(block, thread, read) and not is_in_step(thread, read, how):
        return read
    if read & MARK_UNCHANGED and read >> THREAD_SHIFT == mark >> THREAD_SHIFT and is_only_read(block, read):
        return read - (1 << THREAD_SHIFT) if thread else read  # the first reader, which is most likely the lane before
    if how & STRONG and write and not write & MARK_STRONG:
        cell.read = write  # other threads' atomics must come after the plain write as well
    return 0


@native
def is_judged_in_a_rerun(block: Block, place: int, mark: int, how: int, is_global: int) -> int:
    """For a write that races with an earlier read."""
    launch = block.launch
    if has_failed(block) or is_waived(block, RACE, (mark >> SITE_SHIFT) % MARKED_SITES):
        return 1
    if is_global and not note_late_write(block, place, ANY_BLOCK, mark, how):
        return 0
    return note_late_write(block, place, block.barrier_stamp - launch.first_stamp, mark, how)


@native
def label_for_late_write(block: Block, thread: int, site: int, place: int, mark: int, is_global: int) -> int:
    """The label for a read that a write, known from an earlier run, is going to race with; else 0."""
    other = find_late_write(block, place, block.barrier_stamp - block.launch.first_stamp, mark)
    if is_global and not other:
        other = find_late_write(block, place, ANY_BLOCK, mark)
    label = new_label(block, RACE, site, thread, place, other) if other else 0
    if label:
        block.held_back[label].other_is_later = 1
    return label


@native
def label_unset(
    block: Block, thread: int, site: int, place: int, unset: int, shift: int, nbytes: int, how: int
) -> None:
    """Labels the granules of a read that have a bit in `unset`. Beside written ones, they may be padding."""
    count = nbytes >> shift
    is_partial = unset != (1 << count) - 1
    if is_partial and how & WRITES:
        return
    may_be_padding = is_partial or block.launch.site_flags[site] & LATER_FIELD
    label = 0
    for index in range(count):
        if unset >> index & 1:
            first = index << shift
            if not label or (is_partial and first % 4 == 0):  # so that the element that is used is the one named
                label = new_label(block, UNWRITTEN, site, thread, place + first, 0)
            flag = MAY_BE_PADDING if label and may_be_padding else 0
            taint_read(block, label | flag, first, first + (1 << shift))


@native
def watch(block: Block, thread: int, allocation: Allocation, host: int, what: int) -> None:
    """Checks an access that is in bounds. `what` holds its site, its bytes and how it touches memory."""
    site = what >> WHAT_SITE_SHIFT
    nbytes = (what >> WHAT_BYTES_SHIFT) & 0xFF
    how = what & 0xFF
    shift = allocation.granule_shift
    if not allocation.shadow:
        return
    if allocation.space == GLOBAL:
        if host < allocation.host:  # the word around a narrow atomic may overhang either end
            nbytes -= allocation.host - host
            host = allocation.host
        offset = host - allocation.host
        cells: Table[Cell] = cast(allocation.shadow + (host >> shift) * CELL_BYTES)
        oldest = block.launch.first_stamp - 1
    else:
        offset = host - block.shared - allocation.host
        if not below(offset, allocation.size):
            return  # in another block of the cluster
        cells = cast(shared_cells(block, allocation, offset))
        oldest = block.first_stamp
    if offset + nbytes > allocation.size:
        nbytes = allocation.size - offset
    mark = block.stamp | thread << THREAD_SHIFT | site << SITE_SHIFT | (MARK_STRONG if how & STRONG else 0)
    is_global = allocation.space == GLOBAL
    into_granule = 0
    if not nbytes >> shift:
        # Narrower than a granule. A write leaves no mark that its neighbours could race with, so any write that a read
        # does race with covers the whole granule.
        if how & WRITES and cells[0].write < oldest:
            cells[0].write = mark | MARK_STRONG | MARK_UNCHANGED
        if how & (WRITES | STRONG):
            return
        nbytes = 1 << shift
        into_granule = (host if is_global else offset) % nbytes
    place = allocation.number << OFFSET_BITS | offset
    unset = 0  # a bit for each granule
    for index in range(nbytes >> shift):
        cell = cells[index]
        first = index << shift
        if cell.write < oldest:
            unset |= 1 << index
        if how & MAY_RACE:  # it leaves the marks of other accesses, so that their races are still found
            if how & WRITES and cell.write < oldest:
                cell.write = mark | MARK_STRONG | MARK_UNCHANGED
            continue
        if block.launch.late_known and not how & (WRITES | STRONG):
            label = label_for_late_write(block, thread, site, place + first - into_granule, mark, is_global)
            taint_read(block, label, first, first + (1 << shift))
        if cell.write < oldest and not how & (WRITES | STRONG) and (cell.read < oldest or cell.read >= block.stamp):
            cell.read = mark if cell.read < oldest else cell.read
            if block.launch.in_step:
                keep_second_reader(block, cell, mark)
            continue
        other = conflict(block, thread, cell, mark, how, oldest)
        other_site = (other >> SITE_SHIFT) % MARKED_SITES
        if not other or is_waived(block, RACE, other_site):
            continue
        if not how & WRITES:
            taint_read(block, new_label(block, RACE, site, thread, place + first, other), first, first + (1 << shift))
        elif not (is_only_read(block, other) and is_judged_in_a_rerun(block, place + first, mark, how, is_global)):
            report(block, RACE, site, thread, place + first, other)
    if unset and allocation.sees_all_writes and how & (READS | LENIENT) == READS:
        label_unset(block, thread, site, place, unset, shift, nbytes, how)


# The commonest cases, for kernels to inline: a plain access of one granule. Each returns 0 to ask for `watch`.
# `barrier` is the block's `barrier_stamp`, or one that no cell passes if the access is not of one granule.
# Whether a write changes anything cannot be predicted, so nothing branches on it.


@native
def is_from_another_warp(earlier: int, mark: int, barrier: int) -> int:
    """And since the latest barrier, so that this warp's own synchronising has not ordered it."""
    return earlier >= barrier and (earlier ^ mark) % STAMP >> THREAD_SHIFT >= WARP_SIZE


@native
def read_shared_quickly(block: Block, cell: Cell, mark: int, barrier: int, stamp: int, first_stamp: int) -> int:
    if likely(below(cell.write - first_stamp, barrier - first_stamp)):
        if likely(cell.read >= stamp):
            return 1
        if cell.read < barrier:
            cell.read = mark
            return 1
        return is_from_another_warp(cell.read, mark, barrier)
    return 0


@native
def write_shared_quickly(block: Block, cell: Cell, mark: int, barrier: int, changes: int) -> int:
    if likely(cell.write < barrier) and (cell.read < barrier or cell.read >> THREAD_SHIFT == mark >> THREAD_SHIFT):
        cell.write = mark | MARK_UNCHANGED * ((cell.write >= block.first_stamp) & (not changes))
        return 1
    return 0


@native
def read_global_quickly(block: Block, cell: Cell, mark: int, first_stamp: int, stamp: int) -> int:
    if likely(cell.write < first_stamp):
        if cell.read < first_stamp:
            cell.read = mark
            return 1
        # A read by another block stays, and one by this block until something orders it.
        return (
            cell.read < block.first_stamp
            or cell.read >= stamp
            or is_from_another_warp(cell.read, mark, block.barrier_stamp)
        )
    return cell.write >> THREAD_SHIFT == mark >> THREAD_SHIFT


@native
def write_global_quickly(block: Block, cell: Cell, mark: int, first_stamp: int, changes: int) -> int:
    if cell.write >= first_stamp and cell.write >> THREAD_SHIFT != mark >> THREAD_SHIFT:
        return 0
    if cell.read >= first_stamp and cell.read >> THREAD_SHIFT != mark >> THREAD_SHIFT:
        return 0
    was_unchanged = (cell.write < first_stamp) | (cell.write & MARK_UNCHANGED != 0)
    cell.write = mark | MARK_UNCHANGED * (was_unchanged & (not changes))
    return 1

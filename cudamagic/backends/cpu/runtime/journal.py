"""Records what one warp does, and its block's stores to shared memory, for `--trace`."""

from cudamagic.backends.cpu.runtime.intrinsics import cast, copy_bytes
from cudamagic.backends.cpu.runtime.native import Record, Table, Words, native, record
from cudamagic.backends.cpu.runtime.records import SHARED, Allocation, Block
from cudamagic.devices.architectures import WARP_SIZE

DATA_BYTES = 16
_DATA_OFFSET = 48


@record
class Row(Record):
    site: int
    block: int  # always 0
    thread: int
    allocation: int
    offset: int
    barrier: int  # grows at each barrier of the block
    data: int  # this and the next hold a register's value, or the bytes in memory
    more_data: int


@record
class Journal(Record):
    warp: int
    rows: Table[Row]
    length: int
    own_room: int  # for rows of the warp; below 0 if some were lost
    other_room: int  # for the stores of other warps
    passes: Words  # [site][lane]
    most_passes: int  # that are recorded of each site, in each lane


@native
def new_row(block: Block, thread: int, site: int) -> int:
    """The address of the row, or 0 if there is no room."""
    journal: Journal = cast(block.launch.recording)
    if thread // WARP_SIZE == journal.warp:
        counter = site * WARP_SIZE + thread % WARP_SIZE
        if journal.passes[counter] > journal.most_passes:
            return 0
        journal.passes[counter] += 1
        if journal.passes[counter] > journal.most_passes:
            return 0
        journal.own_room -= 1
        room = journal.own_room
    else:
        journal.other_room -= 1
        room = journal.other_room
    if room < 0:
        return 0
    row = journal.rows[journal.length]
    journal.length += 1
    row.site = site
    row.thread = thread
    row.barrier = block.barrier_stamp
    return cast(row)  # type: ignore[no-any-return]


@native
def note_value(block: Block, thread: int, site: int, value: int) -> None:
    journal: Journal = cast(block.launch.recording)
    if thread // WARP_SIZE == journal.warp:
        row: Row = cast(new_row(block, thread, site))
        if row:
            row.data = value


@native
def note_access(
    block: Block, thread: int, site: int, allocation: Allocation, offset: int, host: int, nbytes: int, writes: int
) -> None:
    journal: Journal = cast(block.launch.recording)
    if thread // WARP_SIZE == journal.warp or (writes and allocation.space == SHARED):
        row: Row = cast(new_row(block, thread, site))
        if row:
            row.allocation = allocation.number
            row.offset = offset
            copy_bytes(cast(row) + _DATA_OFFSET, host, nbytes if nbytes < DATA_BYTES else DATA_BYTES)

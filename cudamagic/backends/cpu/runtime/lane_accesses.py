"""Makes a warp's access lane by lane: where its addresses are irregular, or a whole run of them failed a quick test.

`block.lane_pointers` has the pointer of the first lane of each run, and `block.lane_data` what is loaded or stored.
The data lie as they would in memory, run after run. A warp's local memory has each word of all its lanes together.
"""

from cudamagic.backends.cpu.runtime.access import resolve
from cudamagic.backends.cpu.runtime.intrinsics import below, cast, copy_bytes, lowest_bit
from cudamagic.backends.cpu.runtime.native import Table, Words, native
from cudamagic.backends.cpu.runtime.race_filter import CELL_BYTES, passes
from cudamagic.backends.cpu.runtime.records import GLOBAL, LENIENT, LOCAL, READS, SHARED, WRITES, Allocation, Block
from cudamagic.backends.cpu.runtime.undo_log import PAGE_SHIFT, save_page
from cudamagic.devices.architectures import WARP_SIZE

CANNOT_RACE = 1 << 8
"""A flag beside those of `records.py`: no access that could race with this one comes between the same barriers."""

LONGEST_STRIDE = 256
DATA_BYTES = WARP_SIZE * LONGEST_STRIDE
ROW_BYTES = 4 * WARP_SIZE  # one word of local memory, for all lanes
SUSPECT = -1


@native
def move(destination: int, source: int, nbytes: int) -> None:
    """Copies of a constant size are inlined."""
    if nbytes == 4:
        copy_bytes(destination, source, 4)
    elif nbytes >= 8:
        for offset in range(0, nbytes, 8):
            copy_bytes(destination + offset, source + offset, 8)
    elif nbytes == 2:
        copy_bytes(destination, source, 2)
    else:
        copy_bytes(destination, source, 1)


@native
def locate_lanes(block: Block, start: int, size: int, lanes: int, shift: int, stride: int, nbytes: int) -> int:
    """Puts each lane's offset from `start` in `block.lane_hosts`. Returns the lanes for which it is not valid."""
    pointers = block.lane_pointers
    offsets = block.lane_hosts
    limit = size - nbytes + 1 if size >= nbytes else 0
    strays = 0
    while lanes:
        lane = lowest_bit(lanes)
        pointer = pointers[lane >> shift] + (lane & ((1 << shift) - 1)) * stride
        offsets[lane] = pointer - start
        if not below(pointer - start, limit) or pointer & (nbytes - 1):
            strays |= 1 << lane
        lanes &= lanes - 1
    return strays


@native
def are_set(block: Block, cells: Words, shift: int, lanes: int, nbytes: int) -> int:
    offsets = block.lane_hosts
    set_from = block.scopes[SHARED].set_from
    while lanes:
        offset = offsets[lowest_bit(lanes)]
        for granule in range(offset >> shift, ((offset + nbytes - 1) >> shift) + 1):
            if cells[granule] < set_from:
                return 0
        lanes &= lanes - 1
    return 1


@native
def save_pages(block: Block, allocation: Allocation, lanes: int) -> None:
    stamps: Table[int] = cast(allocation.page_stamps)
    while lanes and stamps:
        host = allocation.host + block.lane_hosts[lowest_bit(lanes)]
        if stamps[host >> PAGE_SHIFT] < block.launch.first_stamp:
            save_page(block, allocation, host)
        lanes &= lanes - 1


@native
def move_local(block: Block, base: int, lanes: int, shift: int, stride: int, nbytes: int, how: int) -> None:
    run_bytes = stride << shift if stride else nbytes
    while lanes:
        lane = lowest_bit(lanes)
        offset = base + block.lane_hosts[lane]
        data = block.lane_data + (lane >> shift) * run_bytes + (lane & ((1 << shift) - 1)) * stride
        for done in range(0, nbytes, 4):
            host = block.frame + ((offset + done) >> 2) * ROW_BYTES + 4 * lane + (offset & 3)
            if how & WRITES:
                move(host, data + done, nbytes if nbytes < 4 else 4)
            else:
                move(data + done, host, nbytes if nbytes < 4 else 4)
        lanes &= lanes - 1


@native
def access_within(
    block: Block, allocation: Allocation, start: int, lanes: int, shift: int, stride: int, nbytes: int, how: int
) -> int:
    """Serves the lanes that point into an allocation. Returns the others, or `SUSPECT`.

    For an atomic, it only leaves each lane's host address in `block.lane_hosts`.
    """
    size = allocation.writable_size if how & WRITES else allocation.size
    strays = locate_lanes(block, start, size, lanes, shift, stride, nbytes)
    lanes &= ~strays
    is_atomic = how & READS and how & WRITES
    if allocation.space == LOCAL:
        move_local(block, allocation.host, lanes, shift, stride, nbytes, how)
        return SUSPECT if is_atomic else strays
    granule = allocation.granule_shift
    base = allocation.host
    cells = allocation.shadow
    skew = base
    if allocation.space == GLOBAL:
        if how & WRITES:
            save_pages(block, allocation, lanes)
    else:
        base += block.shared
        skew = 0
        cells = block.shadow + CELL_BYTES * allocation.host if cells else 0
        needs_values = cells and allocation.sees_all_writes and how & (READS | LENIENT) == READS
        if needs_values and not are_set(block, cast(cells), granule, lanes, nbytes):
            return SUSPECT
    if how & CANNOT_RACE and (allocation.space == SHARED or allocation.run_size):
        cells = 0
    scope = block.scopes[allocation.space]
    hosts = block.lane_hosts
    run_bytes = stride << shift if stride else nbytes
    all_data = block.lane_data
    while lanes:
        lane = lowest_bit(lanes)
        offset = hosts[lane]
        data = all_data + (lane >> shift) * run_bytes + (lane & ((1 << shift) - 1)) * stride
        if cells:
            for index in range((skew + offset) >> granule, ((skew + offset + nbytes - 1) >> granule) + 1):
                if not passes(
                    scope, cells + CELL_BYTES * index, scope.own + 2 * lane, how, base + offset, data, nbytes
                ):
                    return SUSPECT
        if is_atomic:
            hosts[lane] = base + offset
        elif how & WRITES:
            move(base + offset, data, nbytes)
        else:
            move(data, base + offset, nbytes)
        lanes &= lanes - 1
    return strays


@native
def access_lanes(block: Block, origin: Allocation, lanes: int, shift: int, stride: int, nbytes: int, how: int) -> int:
    """Returns whether all went well. Runs are of `1 << shift` lanes. `origin` is 0 if only the pointers can tell it."""
    if origin:
        return not access_within(block, origin, origin.start, lanes, shift, stride, nbytes, how)
    while lanes > 0:
        lane = lowest_bit(lanes)
        pointer = block.lane_pointers[lane >> shift] + (lane & ((1 << shift) - 1)) * stride
        if not resolve(block, 0, pointer, nbytes, nbytes, how & WRITES):
            return 0
        lanes = access_within(block, block.found, pointer - block.found_offset, lanes, shift, stride, nbytes, how)
    return not lanes

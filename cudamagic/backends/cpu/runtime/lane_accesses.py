"""Makes a warp's access lane by lane: where its addresses are irregular, or a whole run of them failed a quick test.

`block.lane_pointers` has the pointer of the first lane of each run, and `block.lane_data` what is loaded or stored.
A lane's datum lies there at its number times the stride. With no stride, it lies at the number of the run's first lane
times its size.
A warp's local memory has each word of all its lanes together.
"""

from cudamagic.backends.cpu.runtime.access import resolve
from cudamagic.backends.cpu.runtime.intrinsics import cast, copy_bytes, likely, lowest_bit
from cudamagic.backends.cpu.runtime.native import Intrinsic, Table, Words, native
from cudamagic.backends.cpu.runtime.race_filter import CELL_BYTES, WRITERS, passes
from cudamagic.backends.cpu.runtime.records import (
    GLOBAL,
    LENIENT,
    LOCAL,
    READS,
    SHARED,
    STRONG,
    WRITES,
    Allocation,
    Block,
)
from cudamagic.backends.cpu.runtime.undo_log import PAGE_SHIFT, save_page
from cudamagic.devices.architectures import WARP_SIZE

CANNOT_RACE = 1 << 8
"""A flag beside those of `records.py`: no access that could race with this one comes between the same barriers."""
SITE_SHIFT = 16
"""Above its flags, a store has the number of its site in the code for single threads, which the audits go by."""

LONGEST_STRIDE = 256
DATA_BYTES = WARP_SIZE * LONGEST_STRIDE
ROW_BYTES = 4 * WARP_SIZE  # one word of local memory, for all lanes
SUSPECT = -1

_LONGS = f"<{WARP_SIZE} x i64>"
_FLAGS = f"<{WARP_SIZE} x i1>"


def _splat(argument: int) -> list[str]:
    name = f"{{r}}.{argument}"
    return [
        f"{name}.first = insertelement {_LONGS} undef, i64 {{{argument}}}, i32 0",
        f"{name} = shufflevector {_LONGS} {name}.first, {_LONGS} undef, <{WARP_SIZE} x i32> zeroinitializer",
    ]


locate = Intrinsic(
    *(line for argument in (2, 3, 4, 5) for line in _splat(argument)),
    *(f"{{r}}.table{each} = inttoptr i64 {{{each}}} to {_LONGS}*" for each in (0, 1)),
    f"{{r}}.pointers = load {_LONGS}, {_LONGS}* {{r}}.table0, align 8",
    f"{{r}}.offsets = sub {_LONGS} {{r}}.pointers, {{r}}.2",
    f"{{r}}.room = sub {_LONGS} {{r}}.3, {{r}}.offsets",
    f"{{r}}.low = and {_LONGS} {{r}}.pointers, {{r}}.4",
    f"{{r}}.skew = sub {_LONGS} zeroinitializer, {{r}}.low",
    f"{{r}}.either = or {_LONGS} {{r}}.offsets, {{r}}.room",
    f"{{r}}.any = or {_LONGS} {{r}}.either, {{r}}.skew",
    f"{{r}}.valid = icmp sge {_LONGS} {{r}}.any, zeroinitializer",
    f"{{r}}.hosts = add {_LONGS} {{r}}.offsets, {{r}}.5",
    f"{{r}}.old = load {_LONGS}, {_LONGS}* {{r}}.table1, align 8",
    f"{{r}}.new = select {_FLAGS} {{r}}.valid, {_LONGS} {{r}}.hosts, {_LONGS} {{r}}.old",
    f"store {_LONGS} {{r}}.new, {_LONGS}* {{r}}.table1, align 8",
    f"{{r}}.bits = bitcast {_FLAGS} {{r}}.valid to i{WARP_SIZE}",
    f"{{r}} = zext i{WARP_SIZE} {{r}}.bits to i64",
)
"""locate(pointers, hosts, start, last, low_bits, base): a bit for each pointer that lies up to `last` after `start`,
and has none of `low_bits`. For those, it puts the same distance from `base` in `hosts`."""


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
def are_set(block: Block, cells: Words, base: int, shift: int, lanes: int, nbytes: int) -> int:
    hosts = block.lane_hosts
    set_from = block.scopes[SHARED].set_from
    for done in range(0, nbytes, 1 << shift):
        left = lanes
        while left:
            if cells[(hosts[lowest_bit(left)] + done - base) >> shift] < set_from:
                return 0
            left &= left - 1
    return 1


@native
def save_pages(block: Block, allocation: Allocation, lanes: int) -> None:
    stamps: Table[int] = cast(allocation.page_stamps)
    hosts = block.lane_hosts
    first_stamp = block.launch.first_stamp
    while lanes and stamps:
        host = hosts[lowest_bit(lanes)]
        if stamps[host >> PAGE_SHIFT] < first_stamp:
            save_page(block, allocation, host)
        lanes &= lanes - 1


@native
def filter_lanes(block: Block, allocation: Allocation, cells: int, base: int, lanes: int, nbytes: int, how: int) -> int:
    """Whether the race filter passes them all. `cells` are those of the granule at the host address `base`.

    A store is made too, lane by lane, as the filter asks whether each one changes anything.
    """
    scope = block.scopes[allocation.space]
    shift = allocation.granule_shift
    hosts = block.lane_hosts
    writers: Words = cast(cells)
    readers: Words = cast(cells + scope.readers)
    tags = writers if how & WRITES else readers
    floor = 0 if how & STRONG else scope.floor
    first = scope.own
    stores = how & (READS | WRITES) == WRITES
    while lanes:
        lane = lowest_bit(lanes)
        host = hosts[lane]
        own = first + 2 * lane
        data = block.lane_data + lane * nbytes
        for index in range((host - base) >> shift, ((host - base + nbytes - 1) >> shift) + 1):
            if likely(writers[index] < floor and (readers[index] < floor or readers[index] == own)):
                tags[index] = own
            elif not passes(scope, cells + CELL_BYTES * index, own, how, host, data, nbytes):
                return 0
            elif how >> SITE_SHIFT and allocation.space == GLOBAL and writers[index] == scope.floor + WRITERS:
                block.launch.repeating_site = how >> SITE_SHIFT
        if stores:
            move(host, data, nbytes)
        lanes &= lanes - 1
    return 1


@native
def gather(block: Block, lanes: int, same: int, step: int, nbytes: int) -> None:
    """The lanes whose numbers differ only in the bits of `same` share a place among the data."""
    hosts = block.lane_hosts
    data = block.lane_data
    while lanes and nbytes == 4:  # the commonest size has a loop to itself
        lane = lowest_bit(lanes)
        copy_bytes(data + (lane & ~same) * step, hosts[lane], 4)
        lanes &= lanes - 1
    while lanes:
        lane = lowest_bit(lanes)
        move(data + (lane & ~same) * step, hosts[lane], nbytes)
        lanes &= lanes - 1


@native
def scatter(block: Block, lanes: int, nbytes: int) -> None:
    hosts = block.lane_hosts
    data = block.lane_data
    while lanes:
        lane = lowest_bit(lanes)
        move(hosts[lane], data + lane * nbytes, nbytes)
        lanes &= lanes - 1


@native
def move_local(block: Block, lanes: int, same: int, step: int, nbytes: int, how: int) -> None:
    """`block.lane_hosts` has offsets into one thread's frame."""
    while lanes:
        lane = lowest_bit(lanes)
        offset = block.lane_hosts[lane]
        data = block.lane_data + (lane & ~same) * step
        for done in range(0, nbytes, 4):
            host = block.frame + ((offset + done) >> 2) * ROW_BYTES + 4 * lane + (offset & 3)
            if how & WRITES:
                move(host, data + done, nbytes if nbytes < 4 else 4)
            else:
                move(data + done, host, nbytes if nbytes < 4 else 4)
        lanes &= lanes - 1


@native
def access_within(
    block: Block, allocation: Allocation, start: int, lanes: int, same: int, step: int, nbytes: int, how: int
) -> int:
    """Serves the lanes that point into an allocation. Returns the others, or `SUSPECT`.

    For an atomic, it only leaves each lane's host address in `block.lane_hosts`.
    """
    size = allocation.writable_size if how & WRITES else allocation.size
    base = allocation.host + (block.shared if allocation.space == SHARED else 0)
    strays: int = lanes & ~locate(block.lane_pointers, block.lane_hosts, start, size - nbytes, nbytes - 1, base)
    lanes &= ~strays
    if allocation.space == LOCAL:
        if how & READS and how & WRITES:
            return SUSPECT
        move_local(block, lanes, same, step, nbytes, how)
        return strays
    cells = allocation.shadow
    if allocation.space == GLOBAL:
        base = 0
        if how & WRITES:
            save_pages(block, allocation, lanes)
    elif cells:
        cells = block.shadow + CELL_BYTES * allocation.host
        needs_values = allocation.sees_all_writes and how & (READS | LENIENT) == READS
        if needs_values and not are_set(block, cast(cells), base, allocation.granule_shift, lanes, nbytes):
            return SUSPECT
    is_filtered = cells and not (how & CANNOT_RACE and (allocation.space == SHARED or allocation.run_size))
    if is_filtered and not filter_lanes(block, allocation, cells, base, lanes, nbytes, how):
        return SUSPECT
    if not how & WRITES:
        gather(block, lanes, same, step, nbytes)
    elif not (is_filtered or how & READS):
        scatter(block, lanes, nbytes)
    return strays


@native
def access_lanes(block: Block, origin: Allocation, lanes: int, run: int, stride: int, nbytes: int, how: int) -> int:
    """Returns whether all went well. `origin` is 0 if only the pointers can tell it."""
    pointers = block.lane_pointers
    for first in range(0, WARP_SIZE if run > 1 else 0, run):
        for lane in range(first + 1, first + run):
            pointers[lane] = pointers[first] + (lane - first) * stride
    same = 0 if stride else run - 1
    step = stride if stride else nbytes
    if origin:
        return not access_within(block, origin, origin.start, lanes, same, step, nbytes, how)
    while lanes > 0:
        pointer = pointers[lowest_bit(lanes)]
        if not resolve(block, 0, pointer, nbytes, nbytes, how & WRITES):
            return 0
        lanes = access_within(block, block.found, pointer - block.found_offset, lanes, same, step, nbytes, how)
    return not lanes

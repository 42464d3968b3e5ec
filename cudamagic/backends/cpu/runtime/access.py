"""Accesses through pointers whose allocation is not known until they are used."""

from cudamagic.backends.cpu.runtime.intrinsics import below, cast
from cudamagic.backends.cpu.runtime.native import Table, native
from cudamagic.backends.cpu.runtime.records import (
    FUNCTIONS,
    GLOBAL,
    LOCAL,
    NUMBER_SHIFT,
    NUMBERS,
    OWNER_SHIFT,
    RANK_BITS,
    RANK_SHIFT,
    WHOLE_STACK,
    Allocation,
    Block,
    Launch,
)
from cudamagic.backends.cpu.runtime.undo_log import PAGE_SHIFT, save_page

_EVEN_IF_HIDDEN = -1  # in place of `writes`


@native
def is_hidden(allocation: Allocation, offset: int, nbytes: int) -> int:
    edges: Table[int] = cast(allocation.hidden)
    low = 0
    high = edges[0]
    while low < high:
        middle = (low + high) >> 1
        if edges[1 + middle] <= offset:
            low = middle + 1
        else:
            high = middle
    return 1 if low & 1 or (low < edges[0] and edges[1 + low] < offset + nbytes) else 0


@native
def find_alias(launch: Launch, pointer: int) -> int:
    """The index of the last alias that starts at or before `pointer`; -1 if there is none."""
    low = 0
    high = launch.alias_count
    while low < high:
        middle = (low + high) >> 1
        if launch.aliases[middle].start <= pointer:
            low = middle + 1
        else:
            high = middle
    return low - 1


@native
def resolve(block: Block, thread: int, pointer: int, nbytes: int, if_local: int, writes: int) -> int:
    """The host address of an access, or 0 if it is not allowed. Its alignment is `nbytes`, or `if_local`."""
    launch = block.launch
    number = pointer >> NUMBER_SHIFT
    is_local = below(number - WHOLE_STACK, FUNCTIONS - WHOLE_STACK)
    if number >= NUMBERS or pointer & ((if_local if is_local else nbytes) - 1):
        return 0
    start = launch.allocations[number].start
    owner = block
    if number == 0:
        index = find_alias(launch, pointer)
        if index < 0:
            return 0
        number = launch.aliases[index].number
        start = launch.aliases[index].start
    elif number < WHOLE_STACK and pointer & RANK_BITS:
        rank = ((pointer & RANK_BITS) >> RANK_SHIFT) - 1
        if rank != block.rank:
            if rank >= launch.cluster_size or not block.cluster:
                return 0
            owner = cast(block.cluster[rank])
        pointer &= ~RANK_BITS
    allocation = launch.allocations[number]
    if allocation.space == LOCAL:
        start += thread << OWNER_SHIFT
    offset = pointer - start
    size = allocation.writable_size if writes > 0 else allocation.size
    if not below(offset, size) or offset + nbytes > size:
        return 0
    block.found = allocation
    block.found_offset = offset
    if allocation.space == GLOBAL:
        if allocation.hidden and writes != _EVEN_IF_HIDDEN and is_hidden(allocation, offset, nbytes):
            return 0
        if writes > 0 and allocation.page_stamps:
            stamps: Table[int] = cast(allocation.page_stamps)
            if stamps[(allocation.host + offset) >> PAGE_SHIFT] < launch.first_stamp:
                save_page(block, allocation, allocation.host + offset)
        return allocation.host + offset
    if allocation.space == LOCAL:
        return block.stacks + thread * launch.stack_stride + allocation.host + offset
    return owner.shared + allocation.host + offset


@native
def resolve_widened(block: Block, thread: int, pointer: int, nbytes: int, if_local: int, writes: int) -> int:
    """As `resolve`, but of an aligned word of up to 4 bytes, one byte that is allowed is enough."""
    host = resolve(block, thread, pointer, nbytes, if_local, writes)
    if host or nbytes > 4 or pointer & (nbytes - 1):
        return host
    for byte in range(nbytes):
        host = resolve(block, thread, pointer + byte, 1, 1, writes)
        if host:
            return host - byte
    return 0


@native
def readable(block: Block, thread: int, pointer: int) -> int:
    """How many bytes can be read from `pointer` on. Leaves their address in `block.found_host`."""
    block.found_host = resolve(block, thread, pointer, 1, 1, _EVEN_IF_HIDDEN)
    return block.found.size - block.found_offset if block.found_host else 0

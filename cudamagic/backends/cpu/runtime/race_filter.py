"""Tells, while whole warps run, that a launch has no race and reads no unset shared memory, or else that it may have.

It names nothing: on any suspicion the launch is run again one thread at a time, under `races.py`. So it may suspect
too much, but never too little. Each granule has two words: the tag of its latest write, and that of its readers.

Tags are handed out in spans. A span's first tags stand for several readers, for atomics and for several writers of
one value; then each thread has an even one. A `Scope` says which tags are ordered before the running warp's accesses.

|        | Below `floor`                | From `ordered` up to `now`             | A new span begins           |
|--------|------------------------------|----------------------------------------|-----------------------------|
| Shared | Before the latest barrier    | This warp's, before it last met itself | For each warp, and meeting  |
| Global | From earlier launches        | This block's, before its last barrier  | For each block, and barrier |

The span at `floor` is nobody's, so its tags stay unordered. `warps/run_filter.py` applies the same rules to vectors.
"""

from cudamagic.backends.cpu.runtime.intrinsics import below, cast, clear_bytes, same_bytes
from cudamagic.backends.cpu.runtime.native import Words, native
from cudamagic.backends.cpu.runtime.records import GLOBAL, IN_STEP, SHARED, STRONG, WRITES, Block, Scope
from cudamagic.devices.architectures import WARP_SIZE

CELL_BYTES = 4
READERS, ATOMICS, WRITERS, FIRST_THREAD = 0, 1, 2, 4
TAGS = 1 << 31
"""Vector code compares tags as signed words."""
UNFINISHED = TAGS - 2
"""See `warp_copies.py`. It is nobody's, and no barrier orders it."""

_WARP_SPAN = FIRST_THREAD + 2 * WARP_SIZE


@native
def start_block(block: Block) -> None:
    launch = block.launch
    shared = block.scopes[SHARED]
    shared.span = _WARP_SPAN
    shared.readers = CELL_BYTES * launch.shared_bytes
    if shared.now > TAGS // 2:
        clear_bytes(block.shadow, 2 * shared.readers)
        shared.now = 0
    shared.now += _WARP_SPAN
    shared.floor = shared.now
    shared.set_from = shared.now
    scope = block.scopes[GLOBAL]
    scope.span = FIRST_THREAD + 2 * launch.threads
    scope.readers = launch.reader_cells
    scope.floor = launch.first_tag
    scope.ordered = launch.first_tag + scope.span * (1 + block.index * launch.spans_per_block)
    scope.now = scope.ordered


@native
def pass_barrier(block: Block) -> None:
    """A block that has used up its spans stays in the last, where barriers order nothing."""
    shared = block.scopes[SHARED]
    shared.now += _WARP_SPAN
    shared.floor = shared.now
    scope = block.scopes[GLOBAL]
    if scope.now + scope.span < scope.ordered + scope.span * block.launch.spans_per_block:
        scope.now += scope.span


@native
def synchronise_warp(block: Block) -> None:
    shared = block.scopes[SHARED]
    shared.now += _WARP_SPAN
    shared.own = shared.now + FIRST_THREAD


@native
def start_warp(block: Block, thread: int) -> None:
    synchronise_warp(block)
    block.scopes[SHARED].ordered = block.scopes[SHARED].now
    block.scopes[GLOBAL].own = block.scopes[GLOBAL].now + FIRST_THREAD + 2 * thread


@native
def has_tags_left(block: Block) -> int:
    return block.scopes[SHARED].now + _WARP_SPAN < UNFINISHED


@native
def is_unordered(scope: Scope, tag: int, own: int) -> int:
    return tag >= scope.floor and tag != own and not below(tag - scope.ordered, scope.now - scope.ordered)


@native
def comes_after(scope: Scope, tag: int, how: int) -> int:
    """A volatile access to shared memory comes after those of its own warp, as `races.py` has it."""
    is_own_warps: int = below(tag - scope.now, scope.span)
    return how & IN_STEP and is_own_warps


@native
def passes(scope: Scope, cell: int, own: int, how: int, host: int, data: int, nbytes: int) -> int:
    """Updates a granule's tags for one thread's access. A write is of the `nbytes` at `data`, to `host`."""
    writer: Words = cast(cell)
    reader: Words = cast(cell + scope.readers)
    write = writer[0]
    read = reader[0]
    if not how & (WRITES | STRONG):
        if is_unordered(scope, read, own):
            reader[0] = (scope.now if below(read - scope.now, scope.span) else scope.floor) + READERS
        else:
            reader[0] = own
        return not is_unordered(scope, write, own) or comes_after(scope, write, how)
    if is_unordered(scope, read, own) and not comes_after(scope, read, how):
        return 0
    if how & STRONG:
        if not is_unordered(scope, write, own):
            if write >= scope.floor and not write & ATOMICS:
                reader[0] = write  # the atomics of other threads must come after the plain write too
            writer[0] = scope.now + ATOMICS
        elif write & ATOMICS and write != scope.now + ATOMICS and write != scope.floor + ATOMICS:
            writer[0] = scope.floor + ATOMICS
        return write & ATOMICS or not is_unordered(scope, write, own)
    if is_unordered(scope, write, own):
        writer[0] = scope.floor + WRITERS
        return not (write & ATOMICS or how & IN_STEP) and same_bytes(host, data, nbytes)
    writer[0] = own
    return 1

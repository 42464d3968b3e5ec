"""Labelled boxes for `--map`: the blocks of a grid and the threads of a block."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cudamagic import phrases
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.display import wording
from cudamagic.model.launch import Dim3
from cudamagic.rounding import ceil_div


class Box(NamedTuple):
    labels: tuple[str, ...]
    tint: int | None = None  # an index into `TINTS`, NOBODY or SEVERAL; None for a caption
    is_deep: bool = False  # a deeper shade of the tint


class Diagram(NamedTuple):
    title: str
    key: str  # what the labels are
    rows: list[list[Box]]


TINTS = ((66, 133, 244), (245, 158, 11), (16, 185, 129), (168, 85, 247), (6, 182, 212), (236, 72, 153), (132, 204, 22))
GAP = Box(("...",))
EVERY_THREAD = 64  # a launch of up to this many threads in one dimension is drawn in full
SPELT_OUT = 12  # in a row of up to this many boxes there is room for words


def abridged(length: int, most: int) -> list[int | None]:
    """The first and last indices below `length`, with None for those between."""
    if length <= most:
        return list(range(length))
    last = 2 if most > 5 else 1
    return [*range(most - last - 1), None, *range(length - last, length)]


def tint_of(block: Any, grid: Dim3) -> Any:
    """The index into `TINTS` for a block's linear index, or for an array of them. Neighbours never share one."""
    return (block % grid.x + 3 * (block // grid.x)) % len(TINTS)


def position(index: Sequence[int], rank: int) -> str:
    return str(index[0]) if rank == 1 else f"({','.join(map(str, index[:rank]))})"


def rank_of(grid: Dim3, block: Dim3) -> int:
    return max(len(grid.axes), len(block.axes))


def _plane(size: Dim3, columns: int, rows: int, box: Callable[[int, int], Box]) -> list[list[Box]]:
    xs = abridged(size.x, columns)
    return [[GAP if x is None or y is None else box(x, y) for x in xs] for y in abridged(size.y, rows)]


def _range(first: int, length: int) -> str:
    return f"{first}-{first + length - 1}" if length > 1 else str(first)


def _index_formula(rank: int) -> str:
    return "blockIdx.x * blockDim.x + threadIdx.x" if rank == 1 else "blockIdx * blockDim + threadIdx"


def every_thread(grid: Dim3, block: Dim3) -> Diagram:
    """A row for each block."""

    def box(number: int, thread: int) -> Box:
        name = f"thread {thread}" if block.x <= SPELT_OUT else str(thread)
        return Box((name, f"i={number * block.x + thread}"), tint_of(number, grid))

    rows = [[Box((f"block {at}",)), *(box(at, thread) for thread in range(block.x))] for at in range(grid.x)]
    title = f"{phrases.count(grid.x, 'block')} of {phrases.count(block.x, 'thread')}"
    key = (
        "A row is a block, numbered by blockIdx.x, and a box is one of its threads, numbered by threadIdx.x.\n"
        f"Its global index is i = {_index_formula(1)}. {_warps(block)}"
    )
    return Diagram(title, key, rows)


def blocks(grid: Dim3, block: Dim3) -> Diagram:
    rank = rank_of(grid, block)

    def box(x: int, y: int) -> Box:
        ranges = [_range(x * block.x, block.x), _range(y * block.y, block.y)]
        covered = ranges[:1] if rank == 1 else [f"x {ranges[0]}", f"y {ranges[1]}"]
        return Box((f"block {position((x, y, 0), rank)}", *covered), tint_of(y * grid.x + x, grid))

    shape = f" ({wording.extent(grid.axes)})" if grid.size > grid.x else ""
    layer = f" This is the first of {grid.z:,} layers." if grid.z > 1 else ""
    return Diagram(
        f"The grid: {phrases.count(grid.size, 'block')}{shape}, {phrases.count(grid.size * block.size, 'thread')}",
        f"Each box is a block: its blockIdx, and the global indices of its threads.{layer}",
        _plane(grid, 7, 4, box),
    )


def _warps(block: Dim3) -> str:
    warps, idle = ceil_div(block.size, WARP_SIZE), -block.size % WARP_SIZE
    sentence = f"A block runs as {phrases.count(warps, 'warp')} of {WARP_SIZE} lanes"
    return f"{sentence}, {idle} of them idle{' in the last' if warps > 1 else ''}." if idle else f"{sentence}."


def threads(grid: Dim3, block: Dim3) -> Diagram:
    """The threads of the second block, if there is one: in the first, local and global indices are the same."""
    rank = rank_of(grid, block)
    chosen = (min(grid.x - 1, 1), min(grid.y - 1, 1), 0)
    origin = [index * size for index, size in zip(chosen, block, strict=True)]
    tint = tint_of(chosen[1] * grid.x + chosen[0], grid)

    def box(x: int, y: int) -> Box:
        warp = (y * block.x + x) // WARP_SIZE
        place = position((origin[0] + x, origin[1] + y, 0), rank)
        labels = (position((x, y, 0), rank), f"i={place}" if rank == 1 else place)
        return Box(labels if block.size == block.x else (*labels, f"warp {warp}"), tint, is_deep=warp % 2 == 1)

    def warp_row(warp: int | None) -> list[Box]:
        if warp is None:
            return [GAP]
        first = warp * WARP_SIZE
        lanes = abridged(min(block.x - first, WARP_SIZE), 8)
        return [Box((f"warp {warp}",)), *(GAP if lane is None else box(first + lane, 0) for lane in lanes)]

    if block.size == block.x:
        rows = [warp_row(warp) for warp in abridged(ceil_div(block.x, WARP_SIZE), 4)]
    else:
        rows = _plane(block, 8, 5, box)
    shape = f" ({wording.extent(block.axes)})" if block.size > block.x else ""
    layer = f" This is the first of {block.z} layers." if block.z > 1 else ""
    return Diagram(
        f"Inside block {position(chosen, rank)}: {phrases.count(block.size, 'thread')}{shape}",
        f"Each box is a thread: its threadIdx, and its global index, {_index_formula(rank)}.\n{_warps(block)}{layer}",
        rows,
    )


def as_text(diagram: Diagram) -> list[str]:
    table = []
    for row in diagram.rows:
        for level in range(max(len(box.labels) for box in row)):
            labels = [box.labels[level] if level < len(box.labels) else "" for box in row]
            table.append([label if box.tint is None else f"| {label}" for box, label in zip(row, labels, strict=True)])
    return ["", diagram.title, *wording.indented([*diagram.key.splitlines(), *wording.columns(table, "<")])]

"""For `--why`: guesses which blocks wrote an element, so that a replay of a few can spare one of the whole launch."""

import itertools
import math
from collections.abc import Iterator

from cudamagic.model.launch import Configuration
from cudamagic.rounding import ceil_div

_WIDEST_TILE = 256

Pair = tuple[int, int]


def likely_blocks(configuration: Configuration, shape: tuple[int, ...], place: tuple[int, ...]) -> list[int]:
    """The linear indices of those that would write the element if blocks took stretches, turns or tiles."""
    grid, block, size = configuration.grid, configuration.block, math.prod(shape)
    flat = sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(place))
    found = {flat * grid.size // size, flat // block.size % grid.size, flat // block.size}
    first = flat * grid.z // size * grid.x * grid.y  # of the layer, if each has one matrix of a batch
    for axes in _as_matrices(shape, place, flat, size // grid.z):
        for (across, width), (down, height) in itertools.permutations(axes):
            columns = {across * grid.x // width, across * (grid.x - 1) // width, across // block.x}
            rows = {down * grid.y // height, down * (grid.y - 1) // height, down // block.y}
            found |= {first + x + grid.x * y for x in columns for y in rows}
            if grid.y == 1:  # the kernel may number its tiles itself
                sides = [1 << power for power in range(2, _WIDEST_TILE.bit_length())]
                tiles = ((wide, high) for wide in sides for high in sides if 4 * high >= wide >= high // 4)
                found |= {first + across // wide + ceil_div(width, wide) * (down // high) for wide, high in tiles}
    return sorted(each for each in found if each < grid.size)


def _as_matrices(shape: tuple[int, ...], place: tuple[int, ...], flat: int, size: int) -> Iterator[list[Pair]]:
    """The index and the length along two axes: an image's first, a batch's last, or a flat square's of `size`."""
    axes = list(zip(place, shape, strict=True))
    if len(axes) > 1:
        yield from (axes[:2], axes[-2:])
    elif (side := math.isqrt(size)) and side * side == size:
        yield [(flat // side % side, side), (flat % side, side)]

"""For `--map`: which block wrote each element of an array, as boxes, as a picture and in a sentence."""

import numpy as np

from cudamagic import phrases
from cudamagic.display import array_summaries, pictures, wording
from cudamagic.display.array_summaries import Values
from cudamagic.display.diagrams import GAP, SPELT_OUT, TINTS, Box, Diagram, abridged, position, tint_of
from cudamagic.model.launch import Dim3
from cudamagic.model.observations import NOBODY, SEVERAL, Owners

_STRIPES = (20, 20, 20, 255, 255, 255)
_DOTS = (110, 110, 110, 200, 200, 200)
_MOST_BOXES = 128
_BOXES_IN_A_ROW = 16
_STRIP = (640, 28)  # the size of a vector's picture
_RAMP_STEPS = 64


def _block_name(block: int, grid: Dim3) -> str:
    return position(grid.unravel(block), len(grid.axes))


def _plane(blocks: Values) -> Values:
    """The elements as a vector or a matrix: an image by its pixels, and any other stack of planes one below another."""
    if array_summaries.is_image(blocks.shape):
        return np.where((blocks == NOBODY).all(axis=2), NOBODY, np.where(blocks == NOBODY, SEVERAL, blocks).max(axis=2))
    return blocks.reshape(array_summaries.drawn_shape(blocks.shape))


def _bounds(mask: Values) -> str:
    """The smallest slice that holds all that is true."""
    cuts = []
    for axis in range(mask.ndim):
        along = np.asarray(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        cuts.append(f"{along.argmax()}:{len(along) - along[::-1].argmax()}")
    return f"[{', '.join(cuts)}]"


def _sentence(owners: Owners) -> str:
    blocks = np.atleast_1d(owners.blocks)
    nobody, several = (int(np.count_nonzero(blocks == kind)) for kind in (NOBODY, SEVERAL))
    if not nobody and not several:
        return f"Each of its {phrases.count(blocks.size, 'element')} was written by one block."
    parts = [f"{blocks.size - nobody - several:,} of {phrases.count(blocks.size, 'element')} were written by one block"]
    if several:
        parts.append(f"{several:,} by several")
    if not nobody:
        return "; ".join(parts) + "."
    unwritten, written = _bounds(blocks == NOBODY), _bounds(blocks != NOBODY)
    whole, where = _bounds(np.broadcast_to(True, blocks.shape)), ""
    if unwritten != whole:
        where = f", within {owners.array}{unwritten}"
    elif written != whole:
        where = f", and nothing outside {owners.array}{written}"
    return "; ".join([*parts, f"{nobody:,} by none{where}."])


def _box(label: str, block: int, grid: Dim3, *, spelt: bool) -> Box:
    name = {NOBODY: "none", SEVERAL: "several"}.get(block) or f"{'block ' if spelt else ''}{_block_name(block, grid)}"
    return Box((name, label), block if block < 0 else tint_of(block, grid))


def _runs(vector: Values, grid: Dim3) -> list[Box]:
    """The first and last stretches of elements that have one writer."""
    starts = np.concatenate([[0], np.flatnonzero(vector[1:] != vector[:-1]) + 1, [len(vector)]])
    return [
        GAP if run is None else _box(f"[{starts[run]}:{starts[run + 1]}]", int(vector[starts[run]]), grid, spelt=True)
        for run in abridged(len(starts) - 1, 7)
    ]


def _is_small(plane: Values) -> bool:
    return plane.size <= _MOST_BOXES and (plane.ndim == 1 or plane.shape[1] <= _BOXES_IN_A_ROW)


def diagram(owners: Owners, grid: Dim3) -> Diagram:
    plane, key = _plane(owners.blocks), _sentence(owners)
    if _is_small(plane):
        spelt = plane.shape[-1] <= SPELT_OUT and grid.size == grid.x
        boxes = [_box(str(list(at)).replace(" ", ""), int(by), grid, spelt=spelt) for at, by in np.ndenumerate(plane)]
        width = _BOXES_IN_A_ROW if plane.ndim == 1 else plane.shape[1]
        rows = [boxes[start : start + width] for start in range(0, len(boxes), width)]
        key += "\nEach box is an element: the block that wrote it, and its index."
    else:
        rows = [_runs(plane, grid)] if plane.ndim == 1 else []
    return Diagram(f"Who wrote {owners.array}", key, rows)


def picture(owners: Owners, grid: Dim3, budget: int) -> pictures.Picture | None:
    plane = _plane(owners.blocks)
    if _is_small(plane):
        return None
    title = f"Who wrote {wording.shorten(owners.array, 60)}"
    return pictures.fitted(lambda coarseness: _draw(title, plane, grid, coarseness), budget)


def _draw(title: str, plane: Values, grid: Dim3, coarseness: int) -> pictures.Canvas:
    """A pixel is striped if any element in it is unwritten, so that no gap is too thin to see."""
    size = _STRIP if plane.ndim == 1 else pictures.shown_size(*plane.shape)
    width, height = (max(side // coarseness, 1) for side in size)
    plane = np.atleast_2d(plane)
    ys, xs = np.arange(height) * plane.shape[0] // height, np.arange(width) * plane.shape[1] // width
    writer = plane[np.ix_(ys, xs)].astype(np.int64)
    unwritten = np.logical_or.reduceat(np.logical_or.reduceat(plane == NOBODY, xs, axis=1), ys, axis=0)
    shades, palette, key = _shades(writer, grid)
    y, x = np.indices(writer.shape)
    patterns = len(palette)
    shades = np.where(writer == SEVERAL, patterns + 2 + (x // 2 % 2 & y // 2 % 2), shades)
    shades = np.where(unwritten, patterns + (x + y) // 3 % 2, shades).astype(np.uint8)
    caption = [key, *["Stripes were written by none."] * bool(unwritten.any())]
    caption += ["Grey dots were written by several."] * bool((writer == SEVERAL).any())
    canvas = pictures.Canvas(title, size, caption)
    canvas.raster(shades, size, [*palette.astype(int).ravel().tolist(), *_STRIPES, *_DOTS])
    return canvas


def _shades(writer: Values, grid: Dim3) -> tuple[Values, Values, str]:
    """Indices into a palette, that palette, and what it means: outlined tiles, or a ramp if they would be too small."""
    edges = (np.diff(writer, axis=0, append=writer[-1:]) != 0) | (np.diff(writer, axis=1, append=writer[:, -1:]) != 0)
    if edges.mean() < 0.4:
        tints = np.array(TINTS)
        palette = np.concatenate([tints * 0.55 + 110, tints * 0.6])
        return tint_of(writer, grid) + len(TINTS) * edges, palette, "A tile is one block's work."
    ramp = np.linspace((30, 58, 138), (191, 219, 254), _RAMP_STEPS)
    return (writer * (_RAMP_STEPS / grid.size)).astype(int), ramp, "Dark for the first block, light for the last."

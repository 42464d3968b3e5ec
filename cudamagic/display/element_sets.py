"""Some of an array's elements: as Python's slices, as a grid of characters and on a picture of the array."""

from collections.abc import Sequence

import numpy as np

from cudamagic import phrases
from cudamagic.display import array_summaries, pictures, plots
from cudamagic.display.array_summaries import Values
from cudamagic.display.pictures import Canvas, Colour
from cudamagic.rounding import ceil_div

_MOST_SLICES = 6
_MOST_CHARACTERS = 16, 64  # the rows and columns of a grid
_MOST_CELLS = 128  # along a side of a picture
_GREYS = 16


def runs(indices: Sequence[int] | Values, most: int | None = None) -> list[range]:
    """Sorted indices as stretches, or as evenly spaced runs of three or more; only the first `most` of them."""
    gaps = np.diff(indices)
    changes = np.append(np.flatnonzero(np.diff(gaps)) + 1, len(gaps))  # where a run of equal gaps ends
    found: list[range] = []
    at = 0
    while at < len(indices) and len(found) != most:
        last, step = at, 1
        if at < len(gaps):
            end = int(changes[np.searchsorted(changes, at, "right")])
            if gaps[at] == 1 or end - at >= 2:
                last, step = end, int(gaps[at])
        found.append(range(int(indices[at]), int(indices[last]) + 1, step))
        at = last + 1
    return found


def _slice(run: range, length: int) -> str:
    if len(run) == 1:
        return str(run.start)
    return ":" if len(run) == length else f"{run.start}:{run.stop}" + f":{run.step}" * (run.step > 1)


def _blocks(mask: Values, most: int) -> list[tuple[str, ...]]:
    """The first `most` of some slices that together hold exactly what is true. Rows that are alike share them."""
    if mask.ndim == 0:
        return [()]
    if mask.ndim == 1:
        return [(_slice(run, len(mask)),) for run in runs(np.flatnonzero(mask), most)]
    rows = mask.reshape(len(mask), -1)
    left = np.asarray(rows.any(axis=1))
    found: list[tuple[str, ...]] = []
    while left.any() and len(found) < most:
        first = int(left.argmax())
        alike = left & (rows == rows[first]).all(axis=1)
        inner = _blocks(np.asarray(mask[first]), most)
        found += [(_slice(run, len(mask)), *each) for run in runs(np.flatnonzero(alike), most) for each in inner]
        left &= ~alike
    return found[:most]


def spelt(name: str, mask: Values) -> str:
    """Such as "a[3, 0:3], a[3, 4:7] (6 of 64 elements)". Where it is shorter, it names those that are left out."""
    blocks, start = _blocks(mask, _MOST_SLICES + 1), ""
    if len(blocks) > 1 and mask.mean() > 0.5 and len(others := _blocks(~mask, _MOST_SLICES + 1)) <= len(blocks):
        blocks, start = others, f"all of {name} but "
    parts = [f"{name}[{', '.join(each)}]" if each else name for each in blocks[:_MOST_SLICES]]
    share = f"{np.count_nonzero(mask):,} of {phrases.count(mask.size, 'element')}"
    return f"{start}{', '.join(parts)}{', ...' * (len(blocks) > _MOST_SLICES)} ({share})"


def _plane(values: Values, shape: tuple[int, ...]) -> Values:
    """As a matrix: an image by its pixels, and any other stack of planes one below another."""
    if array_summaries.is_image(shape):
        return np.asarray(values.max(axis=2))
    values = np.atleast_2d(values.squeeze())
    return values.reshape(-1, values.shape[-1])


def as_text(levels: Values, characters: str) -> list[str]:
    """One of `characters` for each element, by its level. Nothing for a large array."""
    plane = _plane(levels, levels.shape)
    if plane.size < 2 or len(plane) > _MOST_CHARACTERS[0] or plane.shape[1] > _MOST_CHARACTERS[1]:
        return []
    gap = " " * (2 * plane.shape[1] <= _MOST_CHARACTERS[1])
    return [gap.join(characters[level] for level in row) for row in plane.astype(int).tolist()]


def draw(title: str, levels: Values, colours: Sequence[Colour], sample: Values | None, coarseness: int) -> Canvas:
    """Elements of level 1 and up have these `colours`, and the rest show `sample`, the array's values, in grey.

    Where a cell of the picture stands for several elements, it shows the highest level, so that none is lost.
    """
    plane = _plane(levels, levels.shape).astype(np.uint8, copy=False)
    cells = plane
    for axis, length in enumerate(plane.shape):
        step = ceil_div(length, _MOST_CELLS * (4 if len(plane) == 1 else 1) // coarseness)
        cells = np.maximum.reduceat(cells, np.arange(0, length, step), axis)
    greys = np.full(cells.shape, _GREYS // 2)
    if sample is not None and sample.size and array_summaries.is_numeric(sample.dtype):
        heights = plots.heights(_plane(np.abs(sample) if sample.dtype.kind == "c" else sample, levels.shape))
        rows, columns = (np.arange(new) * old // new for new, old in zip(cells.shape, heights.shape, strict=True))
        greys = (heights[np.ix_(rows, columns)] * (_GREYS - 1)).astype(int)
    size = (512, 24) if len(plane) == 1 else pictures.shown_size(len(plane), plane.shape[1])
    scales = [max(round(shown / length), 1) for shown, length in zip(size[::-1], cells.shape, strict=True)]
    pixels = np.where(cells > 0, _GREYS + cells, greys).repeat(scales[0], 0).repeat(scales[1], 1).astype(np.uint8)
    if min(scales) > 5:  # lines between the elements, so that they can be counted
        pixels[scales[0] - 1 :: scales[0]] = pixels[:, scales[1] - 1 :: scales[1]] = _GREYS
    palette = [
        *np.linspace(150, 215, _GREYS).astype(int).repeat(3).tolist(),
        240,
        240,
        240,
        *np.ravel(colours).tolist(),
    ]
    canvas = Canvas(title, (pixels.shape[1], len(pixels)))
    canvas.raster(pixels, (pixels.shape[1], len(pixels)), palette)
    return canvas

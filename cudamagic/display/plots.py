"""Draws an array's envelope as a line, a heat map or an image, in which no lone extreme value and no NaN is lost."""

import functools
from collections.abc import Sequence

import numpy as np

from cudamagic.display.array_summaries import LINE_POINTS, Values
from cudamagic.display.pictures import BLUE, RED, Canvas
from cudamagic.model.report import Envelope

_MARGIN = 5
_PLOT_HEIGHT = 80
_LABELS_WIDTH = 76
_BAR_WIDTH, _BAR_HEIGHT = 10, 96
_LEVELS = 64
# Dark to light, so that the order survives any colour blindness; red is left for NaN and infinity.
_RAMP = np.array([(48, 18, 84), (58, 82, 139), (33, 145, 140), (94, 201, 98), (250, 231, 60)])
_UNUSUAL = (255, 32, 64)


def _fractions(lows: Values, highs: Values) -> tuple[Values, Values, float, float]:
    """Where each bin's low and high lie between the finite extremes, from 0 to 1; and those extremes."""
    bins = np.stack([lows, highs]).astype(np.float64)
    low, high = (0.0, 0.0) if np.isnan(bins).all() else (float(np.nanmin(bins)), float(np.nanmax(bins)))
    spread = high / 2 - low / 2  # halved, since the difference of two doubles can overflow
    lows, highs = (bins / 2 - low / 2) / spread if spread else bins * 0 + 0.5
    return lows, highs, low, high


def heights(values: Values) -> Values:
    """Where each value lies between the finite extremes, from 0 to 1. NaN and infinity give 0."""
    with np.errstate(all="ignore"):
        finite = np.where(np.isfinite(values), values.astype(np.float64), np.nan)
    return np.nan_to_num(_fractions(finite, finite)[0])


def _tick(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"


def line(title: str, envelope: Envelope, length: int, caption: Sequence[str]) -> Canvas:
    """The line passes through the low and the high of each bin. Crosses along the top mark NaN and infinity."""
    lows, highs, low, high = _fractions(envelope.lows, envelope.highs)
    right, bottom = LINE_POINTS + 2 * _MARGIN, _PLOT_HEIGHT + 2 * _MARGIN
    canvas = Canvas(title, (right + _LABELS_WIDTH, bottom + 16), caption)
    canvas.shade((0, 0), (right, bottom))
    xs = np.linspace(_MARGIN, _MARGIN + LINE_POINTS, len(lows))
    ys = _MARGIN + (1 - np.stack([lows, highs], axis=1)) * _PLOT_HEIGHT
    points = np.stack([xs.repeat(2), ys.ravel()], axis=1)
    is_gap = np.isnan(points[:, 1])
    stretches = np.split(points, np.flatnonzero(np.diff(is_gap)) + 1)
    canvas.lines([each.tolist() for each in stretches if not np.isnan(each[0, 1])], BLUE)
    if crosses := {int(x) // 8 * 8 + 4 for x in xs[envelope.unusual]}:
        canvas.lines([[(x - side, 1), (x + side, 7)] for x in crosses for side in (-3, 3)], RED)
    if low != high:
        canvas.text((right + 4, _MARGIN), _tick(high))
        canvas.text((right + 4, bottom - _MARGIN), _tick(low))
    elif not is_gap.all():
        canvas.text((right + 4, bottom / 2), _tick(low))
    canvas.text((_MARGIN, bottom + 9), "0")
    canvas.text((right, bottom + 9), f"{length - 1:,}", align=1)
    return canvas


def _around(combine: np.ufunc, bins: Values) -> Values:
    """Combines each bin with the eight around it."""
    padded = np.pad(bins, [(1, 1), (1, 1), *[(0, 0)] * (bins.ndim - 2)], "edge")
    rows = combine(combine(padded[:-2], padded[1:-1]), padded[2:])
    around: Values = combine(combine(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    return around


def _standing_out(lows: Values, highs: Values) -> Values:
    """One value for each bin: its low or its high if that lies beyond the bins around it, else their mean.

    Where both do so equally, as in fine stripes, they alternate like a chessboard's squares. An empty bin gives 0.
    """
    means = lows / 2 + highs / 2
    above, below = highs - _around(np.fmax, means), _around(np.fmin, means) - lows
    is_odd = np.indices(means.shape, np.int16)[:2].sum(axis=0) % 2 == 1
    extreme = np.where(np.where(above == below, is_odd, above > below), highs, lows)
    return np.nan_to_num(np.where(np.maximum(above, below) > 0, extreme, means))


def _unusual(envelope: Envelope) -> Values:
    """The pixels that are marked as NaN or infinite. Where bins are too small to see, their neighbours are too."""
    marked = envelope.unusual if envelope.unusual.ndim == 2 else np.asarray(envelope.unusual.any(axis=2))
    return _around(np.logical_or, marked) if max(envelope.steps) > 1 or max(marked.shape) > 128 else marked


@functools.cache
def _palette() -> list[int]:
    places = np.linspace(0, len(_RAMP) - 1, _LEVELS)
    ramp = np.stack([np.interp(places, range(len(_RAMP)), channel) for channel in _RAMP.T], axis=1)
    return [*ramp.astype(int).ravel().tolist(), *_UNUSUAL, 255, 255, 255]


def heat_map(title: str, envelope: Envelope, size: tuple[int, int], caption: Sequence[str]) -> Canvas:
    """NaN and infinity are striped in red and white."""
    lows, highs, low, high = _fractions(envelope.lows, envelope.highs)
    levels = (_standing_out(lows, highs) * (_LEVELS - 1) + 0.5).astype(np.uint8)
    rows, columns = np.nonzero(_unusual(envelope))
    levels[rows, columns] = _LEVELS + ((rows + columns) % 4 == 3)
    left, height = size[0] + 8, min(size[1], _BAR_HEIGHT)
    canvas = Canvas(title, (left + _BAR_WIDTH + _LABELS_WIDTH, size[1]), caption)
    canvas.raster(levels, size, _palette())
    canvas.raster(np.arange(_LEVELS, dtype=np.uint8)[::-1, None], (_BAR_WIDTH, height), _palette(), (left, 0))
    canvas.text((left + _BAR_WIDTH + 4, 6), _tick(high))
    canvas.text((left + _BAR_WIDTH + 4, height - 6), _tick(low))
    return canvas


def image(title: str, envelope: Envelope, size: tuple[int, int], caption: Sequence[str]) -> Canvas:
    """Bytes are shown as they are, a matrix of them in grey.

    Other types run from 0 to 1 or to 255, whichever holds them, else from low to high.
    """
    lows, highs, low, high = _fractions(envelope.lows, envelope.highs)
    if low >= 0 and high <= 255:
        white = 1 if high <= 1 and envelope.lows.dtype != np.uint8 else 255
        lows, highs = envelope.lows / white, envelope.highs / white
    pixels = (_standing_out(lows, highs) * 255 + 0.5).astype(np.uint8)
    if pixels.ndim == 3:
        has_alpha = pixels.shape[2] == 4 and pixels[..., 3].any()  # kernels often leave the fourth byte at 0
        pixels = pixels if has_alpha else pixels[..., :3]
        pixels[_unusual(envelope)] = (*_UNUSUAL, 255)[: pixels.shape[2]]
    canvas = Canvas(title, size, caption)
    canvas.raster(pixels, size)
    return canvas

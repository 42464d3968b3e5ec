"""A chart of named series, with a logarithmic y axis and a legend."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cudamagic.display import wording
from cudamagic.display.diagrams import TINTS
from cudamagic.display.pictures import GREY, Canvas, Picture, Point

MOST_SERIES = len(TINTS)
_LEFT, _TOP, _ACROSS, _UP, _LEGEND = 84, 8, 400, 200, 190
_MARGIN = 0.06  # of an axis, at each end


class Series(NamedTuple):
    name: str
    points: Sequence[Point]  # every y is above zero
    is_guide: bool = False  # drawn in grey and without marks


def decades(values: Sequence[float]) -> list[float]:
    """Powers of ten that reach from below all `values` to above them; at most about six."""
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    step = math.ceil((high - low) / 6) or 1
    return [10.0**power for power in range(low, max(high, low + 1) + step, step)]


def chart(
    title: str, series: Sequence[Series], x_ticks: Mapping[float, str], spell_y: Callable[[float], str], caption: str
) -> Picture:
    """The x axis is linear, and runs from the least of `x_ticks` to the greatest."""
    y_ticks = decades([y for each in series for _, y in each.points])
    first, width = min(x_ticks), max(x_ticks) - min(x_ticks)

    def place(x: float, y: float) -> Point:
        across = _MARGIN + (1 - 2 * _MARGIN) * (x - first) / width if width else 0.5
        up = math.log(y / y_ticks[0]) / math.log(y_ticks[-1] / y_ticks[0])
        return _LEFT + _ACROSS * across, _TOP + _UP * (1 - up)

    canvas = Canvas(title, (_LEFT + _ACROSS + _LEGEND, _TOP + _UP + 20), [caption])
    canvas.shade((_LEFT, _TOP), (_ACROSS, _UP))
    for y in y_ticks:
        canvas.text((_LEFT - 4, place(first, y)[1]), spell_y(y), align=1)
    for x, label in x_ticks.items():
        canvas.text((place(x, y_ticks[0])[0], _TOP + _UP + 11), label, align=0.5)
    tints = iter(TINTS)
    for row, each in enumerate(series):
        colour, points = GREY if each.is_guide else next(tints), [place(*point) for point in each.points]
        marks = [[(x - 4, y), (x, y - 4), (x + 4, y), (x, y + 4), (x - 4, y)] for x, y in points]
        canvas.lines([[*points, points[-1]], *marks * (not each.is_guide)], colour)
        canvas.text((_LEFT + _ACROSS + 10, _TOP + 8 + 18 * row), wording.shorten(each.name, 30), colour)
    return canvas.picture()

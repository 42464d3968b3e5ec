"""Previews of arrays, each by its shape: the numbers of a small one, else a line, a heat map or an image."""

import functools
import hashlib
import math
import pickle
from dataclasses import dataclass, field

import numpy as np

from cudamagic import phrases
from cudamagic.compiler.cache import MemoryCache
from cudamagic.display import array_summaries, pictures, plots, summary, wording
from cudamagic.display.templating import fill
from cudamagic.model.report import ArrayReport, Envelope, Report

_MOST_PREVIEWS = 6
_PICTURE_BUDGET = 42_000  # characters, for all previews together
_MOST_NUMBERS = 16  # of a vector
_MOST_ROWS = 8  # and columns
_drawn: MemoryCache[pictures.Picture] = MemoryCache(max_entries=16)


@dataclass
class Preview:
    name: str
    facts: list[str]
    alarm: str  # of NaN and infinity
    values: str = ""
    table: list[str] = field(default_factory=list)


def _alarm(array: ArrayReport) -> str:
    counts = ((array.scan.nans, "NaN"), (array.scan.infinities, "infinite"))
    return " and ".join(f"{amount:,} {what}" for amount, what in counts if amount)


def _preview(array: ArrayReport) -> Preview:
    element = f"struct of {array.dtype.itemsize} bytes" if array.dtype.names else str(array.dtype)
    preview = Preview(wording.shorten(array.name, 80), [array.state, f"{element} {array.shape}"], _alarm(array))
    size = math.prod(array.shape)
    if array.scan.extremes and size > 1:
        low, high = map(wording.number, array.scan.extremes)
        preview.facts.append(f"from {low} to {high}" if low != high else f"{'else' if preview.alarm else 'all'} {low}")
    if array.ends is None or not size:
        return preview
    numbers = _in_numbers(array)
    if numbers is None:
        ends = [wording.number(value) for value in array.ends]
        preview.values = f"[{', '.join([*ends[:3], '...', *ends[3:]])}]"
    elif numbers.ndim == 1:
        preview.values = f"[{', '.join(map(wording.number, numbers))}]"
    else:
        preview.table = wording.columns([[wording.number(value) for value in row] for row in numbers], ">")
    return preview


def _in_numbers(array: ArrayReport) -> array_summaries.Values | None:
    """The array as a vector or a matrix, if it is small enough to be written out."""
    if array.values is None or (values := np.atleast_1d(array.values.squeeze())).ndim > 2:
        return None
    return values if max(values.shape) <= (_MOST_NUMBERS if values.ndim == 1 else _MOST_ROWS) else None


def _caption(array: ArrayReport, envelope: Envelope) -> list[str]:
    """How the picture differs from the array."""
    caption = ["Magnitudes are drawn."] if array.dtype.kind == "c" else []
    if envelope.lows.ndim == 2 and sum(length > 1 for length in array.shape) > 2:
        caption.append("Its planes are drawn one below another.")
    if max(envelope.steps) > 1:
        caption.append(f"Each point shows the extremes of {wording.extent(envelope.steps)} elements.")
    return caption


def _is_grey_image(highs: array_summaries.Values) -> bool:
    """Bytes that are all small are more likely flags or counts, which would look black."""
    return bool(highs.dtype == np.uint8 and highs.max() >= 64)


def _needs_picture(array: ArrayReport) -> bool:
    is_level = (
        array.scan.extremes is not None and array.scan.extremes[0] == array.scan.extremes[1] and not _alarm(array)
    )
    return array.scan.envelope is not None and not is_level and _in_numbers(array) is None


def _draw(array: ArrayReport, coarseness: int) -> pictures.Canvas:
    assert array.scan.envelope
    envelope = array_summaries.coarser(array.scan.envelope, coarseness) if coarseness > 1 else array.scan.envelope
    title, shape = wording.shorten(array.name, 60), array_summaries.drawn_shape(array.shape)
    if len(shape) == 1:
        return plots.line(title, envelope, shape[0], _caption(array, envelope))
    plot = plots.image if len(shape) == 3 or _is_grey_image(envelope.highs) else plots.heat_map
    rows, columns = envelope.lows.shape[:2]
    width, height = pictures.shown_size(*shape[:2])
    return plot(title, envelope, (max(width, columns), max(height, rows)), _caption(array, envelope))


def _chosen(report: Report) -> tuple[list[ArrayReport], str]:
    """The arrays that were read for a preview or changed, and a word on those beyond the limit."""
    if summary.has_errors(report):  # the outcome already names the others
        arrays = [array for array in report.arrays if array.ends is not None]
    else:
        arrays = [array for array in report.arrays if array.ends is not None or array.state != "unchanged"]
    arrays.sort(key=lambda array: array.ends is None)
    others = [array.name for array in arrays[_MOST_PREVIEWS:]]
    if others:
        return arrays[:_MOST_PREVIEWS], f"Not shown: {phrases.listed(others)}. --show NAMES picks the arrays."
    is_idle = summary.ran(report) and {array.state for array in report.arrays} == {"unchanged"}
    return arrays, "No array changed." if is_idle and not arrays and not summary.has_errors(report) else ""


def lines(report: Report) -> list[str]:
    arrays, remark = _chosen(report)
    found = []
    for preview in map(_preview, arrays):
        alarm = f"; holds {preview.alarm}!" if preview.alarm else ""
        found.append(f"{preview.name} {preview.facts[0]}: {', '.join(preview.facts[1:])}{alarm}")
        found += wording.indented([preview.values] if preview.values else preview.table)
    return [*found, remark] if remark else found


def markup(report: Report) -> str:
    arrays, remark = _chosen(report)
    return fill("arrays.html", previews=list(map(_preview, arrays)), remark=remark) if arrays or remark else ""


def figures(report: Report) -> list[pictures.Picture]:
    drawn = list(filter(_needs_picture, _chosen(report)[0]))
    budget = _PICTURE_BUDGET // (2 if report.mapped or report.listings or report.profiles else 1)
    return [_picture(array, budget // len(drawn)) for array in drawn]


def _picture(array: ArrayReport, budget: int) -> pictures.Picture:
    """A cell that is run again most often has the same results, and drawing them would be a third of its time."""
    key = hashlib.sha256(pickle.dumps((array.name, array.dtype, array.shape, array.scan.envelope, budget))).hexdigest()
    if not (picture := _drawn.get(key)):
        _drawn.put(key, picture := pictures.fitted(functools.partial(_draw, array), budget))
    return picture

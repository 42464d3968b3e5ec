"""Takes from an array the little that a preview needs: its envelope, its range, and how much of it is not finite."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np

from cudamagic.children import CORES
from cudamagic.model.report import ArrayReport, Envelope, Scan
from cudamagic.rounding import ceil_div

Values = np.ndarray[Any, Any]

PICTURE_SIDE = 320
LINE_POINTS = 360
_MOST_VALUES = 64  # an array of up to this many may be given in numbers
_PIECE_BYTES = 8 << 20  # with smaller pieces, the threads mostly wait for the GIL
_SCANNED_LATER_BYTES = 64 << 10  # a copy of so few is quicker than a scan, and many Reports are never shown
_MOST_THREADS = 12
_SHORT_ROW = 32  # elements


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > 4


def is_floating(dtype: np.dtype[Any]) -> bool:
    """ml_dtypes' bfloat16 and float8 have no kind of their own."""
    return dtype.kind in "fc" or (dtype.kind == "V" and "float" in dtype.type.__name__)


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or is_floating(dtype)


def drawn_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """That of a vector, a matrix or an image. Any other stack of planes is drawn with one plane below another."""
    if is_image(shape):
        return shape
    *rows, columns = [length for length in shape if length != 1] or [1]
    return (math.prod(rows), columns) if rows else (columns,)


def describe(name: str, data: Values, state: Literal["unchanged", "changed", "written", "damaged"]) -> ArrayReport:
    values = np.array(data) if data.size <= _MOST_VALUES else None
    ends = np.concatenate([data.flat[:3], data.flat[-3:]]) if data.size > 6 else data.flatten()
    if not data.size or not is_numeric(data.dtype):
        return ArrayReport(name, data.dtype, data.shape, state, values, ends)
    if data.nbytes <= _SCANNED_LATER_BYTES:
        return ArrayReport(name, data.dtype, data.shape, state, values, ends, functools.partial(_summary, data.copy()))
    return ArrayReport(name, data.dtype, data.shape, state, values, ends, functools.partial(Scan, *_summary(data)))


def _summary(data: Values) -> Scan:
    envelope, nans, infinities = _scan(data.reshape(drawn_shape(data.shape)))
    extremes = None
    if data.dtype.kind != "c" and nans + infinities < data.size:
        extremes = np.fmin.reduce(envelope.lows, axis=None), np.fmax.reduce(envelope.highs, axis=None)
    return Scan(envelope, nans, infinities, extremes)


def coarser(envelope: Envelope, factor: int) -> Envelope:
    """`envelope` with `factor` times as many rows and columns in each bin."""
    steps = (factor,) * len(envelope.steps)
    return Envelope(
        _binned(np.fmin, envelope.lows, steps),
        _binned(np.fmax, envelope.highs, steps),
        _binned(np.logical_or, envelope.unusual, steps),
        tuple(step * factor for step in envelope.steps),
    )


def _scan(data: Values) -> tuple[Envelope, int, int]:
    """The envelope, and the counts of NaN and of infinity. All of the array is read, so that no NaN is missed."""
    steps = tuple(ceil_div(length, LINE_POINTS if data.ndim == 1 else PICTURE_SIDE) for length in data.shape[:2])
    rows = steps[0] * max(_PIECE_BYTES // data[: steps[0]].nbytes, 1)
    if rows >= len(data):
        return _scan_piece(data, steps)
    with ThreadPoolExecutor(min(_MOST_THREADS, CORES)) as threads:
        scans = threads.map(lambda start: _scan_piece(data[start : start + rows], steps), range(0, len(data), rows))
        envelopes, nans, infinities = zip(*scans, strict=True)
    lows, highs, unusual = (np.concatenate([envelope[field] for envelope in envelopes]) for field in range(3))
    return Envelope(lows, highs, unusual, steps), sum(nans), sum(infinities)


def _scan_piece(data: Values, steps: tuple[int, ...]) -> tuple[Envelope, int, int]:
    """The extremes alone tell whether there is anything to count."""
    with np.errstate(all="ignore"):
        if data.dtype.kind == "c":
            data = np.abs(data)
        elif is_floating(data.dtype) and data.itemsize < 4:  # NumPy compares these without SIMD
            data = data.astype(np.float32)
        lows, highs = _binned(np.minimum, data, steps), _binned(np.maximum, data, steps)
        unusual = ~(np.isfinite(lows) & np.isfinite(highs))
        if not unusual.any():
            return Envelope(lows, highs, unusual, steps), 0, 0
        finite, nans = np.isfinite(data), int(np.count_nonzero(np.isnan(data)))
        data = np.where(finite, data, np.nan)
        lows, highs = _binned(np.fmin, data, steps), _binned(np.fmax, data, steps)
    return Envelope(lows, highs, unusual, steps), nans, data.size - int(np.count_nonzero(finite)) - nans


def _binned(combine: np.ufunc, data: Values, steps: tuple[int, ...]) -> Values:
    """Combines each `steps[0]` rows, then each `steps[1]` columns. The last bin of an axis may be smaller."""
    step, *others = steps
    if data.size < _SHORT_ROW * len(data):
        binned = combine.reduceat(data, np.arange(0, len(data), step))
    else:  # this way NumPy works along each row, with SIMD
        whole = len(data) // step * step
        bins = [combine.reduce(data[:whole].reshape(-1, step, *data.shape[1:]), axis=1)]
        binned = np.concatenate([*bins, combine.reduce(data[whole:], keepdims=True)] if whole < len(data) else bins)
    return combine.reduceat(binned, np.arange(0, binned.shape[1], others[0]), axis=1) if others else binned

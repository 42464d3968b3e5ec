"""Which elements of a result differ from a reference by more than rounding explains."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cudamagic.model.dtypes import finfo

Values = np.ndarray[Any, Any]

NEIGHBOURS = 64
_CHUNK = NEIGHBOURS << 14  # elements compared at a time, so that the temporaries stay small
# By the bits of the fraction: double, float, half, bfloat16. Each leaves room for a long sum in another order.
_RTOLS = ((52, 1e-9), (23, 1e-4), (10, 5e-3), (7, 3e-2), (0, 0.25))


class Differences(NamedTuple):
    wrong: Values  # a flat mask
    worst: int  # the flat index of the largest difference, a wrong one if any is
    largest: float  # that difference; infinite where only one side is NaN
    matched_nans: int


def default_rtol(*dtypes: np.dtype[Any]) -> float:
    """That of the coarsest floating type among `dtypes`; 0 if the first is not floating."""
    bits = [fraction_bits(dtype) for dtype in dtypes]
    if bits[0] is None:
        return 0.0
    coarsest = min(each for each in bits if each is not None)
    return next(rtol for least, rtol in _RTOLS if coarsest >= least)


def differences(got: Values, want: Values, rtol: float | None, atol: float | None) -> Differences:
    """`got` and `want` are flat and equally long.

    Without `atol`, an element may also be off by the type's `rtol` of its neighbours' mean magnitude. A sum that
    cancels to almost nothing keeps the rounding errors of its terms, and a scale taken from the whole array would
    hide real errors in the small end of a ramp.
    """
    wrong = np.zeros(got.size, bool)
    worst, matched_nans = (False, 0.0, 0), 0
    for part, distance, over, nans in _unequal_chunks(got, want, rtol, atol):
        wrong[part] = over
        at = int(np.argmax(np.where(over, distance, -1) if over.any() else distance))
        worst = max(worst, (bool(over.any()), float(distance[at]), -part.start - at))
        matched_nans += nans
    return Differences(wrong, -worst[2], worst[1], matched_nans)


def agree(got: Values, want: Values, rtol: float | None, atol: float | None) -> bool:
    """Whether `differences` would find nothing wrong. It stops at the first chunk that has something."""
    return not any(over.any() for _, _, over, _ in _unequal_chunks(got, want, rtol, atol))


def only(indices: Values, got: Values, want: Values) -> Differences:
    """The differences of flat arrays in which these elements, and no others, are known to be wrong."""
    wrong = np.zeros(got.size, bool)
    wrong[indices] = True
    distance, _ = _distances(got[indices], want[indices])
    return Differences(wrong, int(indices[distance.argmax()]), float(distance.max()), 0)


def off_alone(got: Values, want: Values, rtol: float | None) -> Values:
    """Which elements are off by more than `rtol` of their own size, and by more than `got`'s type forces."""
    rtol = default_rtol(got.dtype, want.dtype) if rtol is None else rtol
    with np.errstate(all="ignore"):
        distance, _ = _distances(got, want)
        off: Values = distance > rtol * np.nan_to_num(np.abs(_widened(want)), nan=0, posinf=0)
        if fraction_bits(got.dtype) is not None and (got.dtype.kind == "c" or want.dtype.kind != "c"):
            off &= got != want.astype(got.dtype)
    return off


def same_bits(first: Values, second: Values) -> Values:
    """Which elements have identical bits. Unlike `==`, it tells NaNs apart, and finds one equal to itself."""
    if first.dtype.names:  # a struct's padding is not copied with it
        fields = (same_bits(first[name], second[name]) for name in first.dtype.names)
        return np.asarray(np.all([each.all(tuple(range(first.ndim, each.ndim))) for each in fields], axis=0))
    size = first.dtype.itemsize
    bits = np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
    return np.asarray(first.view(bits) == second.view(bits))


def epsilon(*dtypes: np.dtype[Any]) -> float:
    """The relative spacing of the coarsest floating type among `dtypes`."""
    return 2.0 ** -min(bits for bits in map(fraction_bits, dtypes) if bits is not None)


def signalling_nan(dtype: np.dtype[Any]) -> Values:
    """A value whose bits any arithmetic changes, even adding 0."""
    value = np.array([np.inf]).astype(dtype)
    value.view(np.uint8)[0] |= 1
    return value.reshape(())


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))


def _unequal_chunks(
    got: Values, want: Values, rtol: float | None, atol: float | None
) -> Iterator[tuple[slice, Values, Values, int]]:
    """The chunks that differ, each with its distances, which of them are too large, and its matching NaNs."""
    usual = default_rtol(got.dtype, want.dtype)
    rtol = usual if rtol is None else rtol
    for part in chunks(got.size):
        ours, theirs = got[part], want[part]
        with np.errstate(all="ignore"):
            if ours.dtype == theirs.dtype and np.array_equal(ours, theirs):
                continue
            distance, nans = _distances(ours, theirs)
            size = np.nan_to_num(np.abs(_widened(theirs)), nan=0, posinf=0)
            allowed = np.maximum(rtol * size, min(rtol, usual) * _scale(size)) if atol is None else atol + rtol * size
        yield part, distance, distance > allowed, nans


def _distances(got: Values, want: Values) -> tuple[Values, int]:
    """The absolute differences, none of which is NaN, and how many places are NaN on both sides."""
    ours, theirs = _widened(got), _widened(want)
    if got.dtype.kind in "iub" and want.dtype.kind in "iub":  # doubles cannot tell large integers apart
        return np.where(got == want, 0.0, np.maximum(np.abs(ours - theirs), 1)), 0
    both_nan = np.isnan(ours) & np.isnan(theirs)
    distance = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
    distance[both_nan | (ours == theirs)] = 0
    return distance, int(both_nan.sum())


def _scale(size: Values) -> Values:
    """The mean of each run of neighbours, but no less than a tenth of the overall mean or of 1."""
    starts = np.arange(0, size.size, NEIGHBOURS)
    means = np.add.reduceat(size / NEIGHBOURS, starts)
    scale: Values = np.maximum(means, min(1.0, float(means.mean())) / 10).repeat(NEIGHBOURS)
    return scale[: size.size]


def _widened(values: Values) -> Values:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def fraction_bits(dtype: np.dtype[Any]) -> int | None:
    """None for a type that is not floating."""
    try:
        return int(finfo(dtype).nmant)
    except ValueError:
        return None

"""Which elements of a floating result are the wrong whole number, however near to the right one.

Counts, indices and sums of whole numbers are exact in floating point, up to the size at which the type starts to skip
whole numbers. A rounded sum can be whole by chance, though: in float32, every other value near five million is.
"""

from collections.abc import Callable

import numpy as np

from cudamagic.measure.tolerance import Values, chunks, fraction_bits

_SURE_BITS = 12
"""Values are whole by design if the odds of their being so by chance are 1 in 2 to this power."""
_FINE_ROUNDING = 2**-4
"""Elements that are off by this little are no sign that rounding could put another off by 1."""


def different(got: Values, want: Values, terms_are_whole: Callable[[], bool]) -> Values:
    """The indices of such elements. `got` and `want` are flat, and within the usual tolerance of each other.

    `terms_are_whole` tells whether the kernels are given, and compute, whole numbers only.
    """
    none = np.empty(0, np.intp)
    ours, theirs = fraction_bits(got.dtype), fraction_bits(want.dtype)
    if ours is None or "c" in (got.dtype.kind, want.dtype.kind):
        return none
    limit = 2.0 ** (min(ours, theirs or ours) + 1)
    found = [none]
    for part in chunks(got.size):
        a, b = got[part].astype(np.float64), want[part].astype(np.float64)
        with np.errstate(invalid="ignore"):
            (at,) = np.nonzero((np.abs(a - b) > _FINE_ROUNDING) & (np.abs(a) < limit) & (np.abs(b) < limit))
        if not is_whole(a[at] - b[at]):  # so there is rounding in this result
            return none
        found.append(part.start + at[(a[at] % 1 == 0)])
    indices = np.concatenate(found)
    if not indices.size:
        return none
    with np.errstate(all="ignore"):
        if want.min() < 0 < want.max() and np.abs(want.astype(np.float64)).max() >= limit / 2:
            return none  # a sum may have passed the limit before its terms cancelled
    # A reference that is exact says much, but a rounded result can still be whole where the type is coarse.
    of_reference = np.inf if theirs is None else _spare_bits(want[indices], theirs)
    of_result = _spare_bits(got[indices], ours)
    # Fractions can have a whole sum, as ten times 1.1 has, so a floating reference says less unless there are none.
    if of_result + min(of_reference, _SURE_BITS - 1 if theirs is None else _SURE_BITS // 2) >= _SURE_BITS:
        return indices
    is_likely = of_result + min(of_reference, _SURE_BITS - 1) >= _SURE_BITS or (is_whole(got) and is_whole(want))
    return indices if is_likely and terms_are_whole() else none


def is_whole(values: Values) -> bool:
    if values.dtype.names:
        return all(is_whole(values[field]) for field in values.dtype.names)
    if fraction_bits(values.dtype) is None:
        return True
    flat = values.reshape(-1)
    return all(np.array_equal(flat[part], np.rint(flat[part])) for part in chunks(flat.size))


def _spare_bits(values: Values, bits: int) -> float:
    """How many bits after the point these values have in all, in a type with so many `bits` of fraction."""
    exponents = np.frexp(values.astype(np.float64))[1]
    return float(np.maximum(bits + 1 - exponents, 0).sum())

"""Recognises a wrong result that is its reference transposed, reversed, shifted, scaled or offset."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from cudamagic.measure import tolerance
from cudamagic.measure.tolerance import Values

_FEWEST = 4  # wrong elements; fewer resemble something by chance
_MOST_ELEMENTS = 1 << 26  # the guesses take several times an array's memory
_PROBES = 64
_MOST_CANDIDATES = 64  # for a shift: the nearest places at which the reference has a probe's value


def resemblances(name: str, got: Values, want: Values, before: Values, wrong: Values) -> list[str]:
    """A sentence for each relation that holds throughout. `before` is `got` before the run; `wrong` is a flat mask."""
    if "c" in (got.dtype.kind, want.dtype.kind) or got.size > _MOST_ELEMENTS:
        return []
    places = np.flatnonzero(wrong)
    pair = _Pair(got, want, places[np.linspace(0, len(places) - 1, _PROBES).astype(int)])
    with np.errstate(all="ignore"):
        guessed = [*pair.rearranged(), *pair.shifted(), *pair.rescaled()] if len(places) >= _FEWEST else []
        found = [*guessed, *pair.accumulated(before.reshape(-1))]
    return [f"{name} is the reference {relation}" for relation in found[:2]]


class _Pair:
    """Each guess is tried on a few wrong elements, the probes, before it is tried on all."""

    def __init__(self, got: Values, want: Values, probes: Values) -> None:
        self._shape, self._got, self._want, self._probes = got.shape, got.reshape(-1), want.reshape(-1), probes
        self._varies = bool((self._got != self._got[0]).any())

    def _agree(self, got: Values, want: Values) -> bool:
        want = want.astype(self._want.dtype) if tolerance.fraction_bits(self._want.dtype) else want
        return tolerance.agree(got.reshape(-1), want.reshape(-1), None, None)

    def _is(self, guess: Values) -> bool:
        return self._agree(self._got[self._probes], guess.flat[self._probes]) and self._agree(self._got, guess)

    def _holds(self, formula: Callable[[Values, Values | slice], Values]) -> bool:
        """Whether it gives the result, from some elements of the reference and their places."""
        parts: tuple[Values | slice, ...] = (self._probes, slice(None))
        return all(self._agree(self._got[at], formula(self._want[at].astype(float), at)) for at in parts)

    def rearranged(self) -> Iterator[str]:
        size, shape = self._got.size, self._shape
        layouts = [(-1, *shape[-2:])]
        if len(shape) < 2:  # a flat array may hold a matrix of any shape
            sides = [side for side in range(2, math.isqrt(size) + 1) if size % side == 0]
            layouts = [(1, rows, size // rows) for side in reversed(sides) for rows in (side, size // side)]
        elif shape[-1] != shape[-2]:
            layouts.append((-1, shape[-1], shape[-2]))
        if any(self._is(self._want.reshape(layout).swapaxes(1, 2)) for layout in layouts):
            yield "transposed: look for a row and a column that are swapped in an index"
        elif self._is(self._want[::-1]):
            yield "in reverse order"

    def shifted(self) -> Iterator[str]:
        """Whatever was shifted in at the edge may be anything, but must be at most a quarter of the array."""
        size, rtol, candidates = self._got.size, tolerance.default_rtol(self._got.dtype), set()
        for at in self._probes[_PROBES // 8 :: _PROBES // 4].tolist():
            value = float(self._got[at])
            away = at - np.flatnonzero(np.abs(self._want - value) <= rtol * abs(value))
            candidates.update(away[np.argsort(np.abs(away))[:_MOST_CANDIDATES]].tolist())
        columns = self._shape[-1] if len(self._shape) > 1 else size
        for distance in sorted(candidates, key=abs) if self._varies else ():
            down = round(distance / columns)
            across = distance - down * columns
            if distance and self._is_shifted(down, across, columns):
                if columns == size:
                    yield f"shifted: element i holds what belongs at i{-distance:+}"
                else:
                    row, column = (f"{axis}{-by:+}" if by else axis for axis, by in (("i", down), ("j", across)))
                    yield f"shifted: element [i, j] holds what belongs at [{row}, {column}]"
                return

    def _is_shifted(self, down: int, across: int, columns: int) -> bool:
        got, want = self._got.reshape(-1, columns), self._want.reshape(-1, columns)
        got, want = (
            each[max(sign * down, 0) :, max(sign * across, 0) :][: len(got) - abs(down), : columns - abs(across)]
            for each, sign in ((got, 1), (want, -1))
        )
        if 4 * got.size < 3 * self._got.size:
            return False
        probes = self._probes % got.size
        # Equal stretches of one value, such as zeros, show no shift.
        return self._agree(got.flat[probes], want.flat[probes]) and bool(np.ptp(got * 1.0)) and self._agree(got, want)

    def rescaled(self) -> Iterator[str]:
        got, want = (each[self._probes].astype(np.float64) for each in (self._got, self._want))
        factor, offset = float(got @ want / (want @ want)), float(np.mean(got - want))
        digits = 3 if tolerance.default_rtol(self._got.dtype) > 1e-3 else 5

        if factor and math.isfinite(factor) and self._holds(lambda reference, _: reference * factor):
            share = f" (1/{1 / factor:.0f})" * (0 < factor < 0.51 and abs(1 / factor - round(1 / factor)) < 1e-3)
            is_negated = math.isclose(factor, -1, rel_tol=1e-4)
            yield "with its sign changed" if is_negated else f"scaled by {factor:.{digits}g}{share}"
        elif self._varies and math.isfinite(offset) and self._holds(lambda reference, _: reference + offset):
            yield f"offset by {offset:.{digits}g}"

    def accumulated(self, before: Values) -> Iterator[str]:
        """Nothing is fitted here, so one element, such as a sum that was not cleared, is evidence enough."""
        if before[self._probes].any() and self._holds(lambda reference, at: reference + before[at]):
            yield "plus what it held before: set it to zero first, or assign with = where the kernel adds"

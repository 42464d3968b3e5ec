"""Says where in an array the wrong elements lie, and what usually leaves them there."""

from typing import NamedTuple

import numpy as np

from cudamagic.measure.tolerance import Values

_WARP = 32  # fewer right elements than this at one end are luck, not the reach of a grid
_SHORT_GRID = "check that the grid covers the whole array, rounding up, and the bounds in the kernel's guard"
_BORDER = "check how the kernel treats the border: its guard, its halo, and the grid's rounding"


class Pattern(NamedTuple):
    place: str  # "the last 232 elements"
    hint: str = ""
    if_unwritten: str = ""  # a better hint, for elements that kept their old values


def pattern(wrong: Values) -> Pattern:
    """`wrong` is a mask in the array's shape, with something set."""
    count = int(wrong.sum())
    if count == 1:
        return Pattern("")
    if count >= 0.95 * wrong.size and wrong.flat[:_WARP].any() and wrong.flat[-_WARP:].any():
        return Pattern("everywhere" if count == wrong.size else "almost everywhere")
    return (wrong.ndim > 1 and _on_edges(wrong, count)) or _along(wrong.reshape(-1), count)


def _along(wrong: Values, count: int) -> Pattern:
    first, last = int(wrong.argmax()), wrong.size - 1 - int(wrong[::-1].argmax())
    span = last - first + 1
    if count >= span * 0.9:
        if 0 < wrong.size - span < span - count:  # more are right in between than at the ends
            return Pattern("almost everywhere")
        if wrong.size - 1 - last <= span - count:
            return Pattern(f"in the tail, from element {first:,} on", if_unwritten=_SHORT_GRID)
        if first <= span - count:
            return Pattern(f"at the start, up to element {last:,}")
        return Pattern(f"in one stretch, from element {first:,} to {last:,}")
    if count > 2 and (span - 1) % (count - 1) == 0 and wrong[first : last + 1 : (span - 1) // (count - 1)].all():
        hint = "if that is the block's size, look at what its first or last thread does"
        return Pattern(f"at steps of {(span - 1) // (count - 1):,} elements, from element {first:,}", hint)
    if first == 0 and last == wrong.size - 1 and not wrong[count:-count].any() and count * 4 < wrong.size:
        return Pattern("at the two ends", _BORDER)
    return Pattern(f"scattered between elements {first:,} and {last:,}")


def _on_edges(wrong: Values, count: int) -> Pattern | None:
    """Peels mostly wrong rows and columns off each side; they are the pattern if nothing wrong remains."""
    names = ("row", "column") if wrong.ndim == 2 or wrong.shape[-1] <= 4 else ()
    edges, rest = [], wrong
    for axis in range(wrong.ndim):
        name = names[axis] if axis < len(names) else f"axis-{axis} slice"
        is_wrong = rest.mean(axis=tuple(each for each in range(wrong.ndim) if each != axis)) > 0.9
        if is_wrong.all():
            return None
        leading, trailing = int(np.argmin(is_wrong)), int(np.argmin(is_wrong[::-1]))
        for side, depth in (("first", leading), ("last", trailing)):
            if depth:
                edges.append(f"the {side} {name}" if depth == 1 else f"the {side} {depth:,} {name}s")
        rest = rest[(slice(None),) * axis + (slice(leading, len(is_wrong) - trailing),)]
    if not edges or rest.sum() > count // 100:
        return None
    if_unwritten = _SHORT_GRID if all("last" in edge for edge in edges) else ""
    return Pattern(f"on {'one edge' if len(edges) == 1 else 'the edges'}: {', '.join(edges)}", _BORDER, if_unwritten)

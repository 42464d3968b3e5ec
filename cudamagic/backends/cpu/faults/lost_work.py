"""Outputs of which some elements are written several times and others never."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cudamagic.diagnostics import Finding, Span, rule


class Tally(NamedTuple):
    """How many of an array's elements are never written, and the first that is written several times."""

    length: int
    unwritten: int
    first_unwritten: int
    first_repeated: int | None

    def scaled(self, factor: int) -> "Tally":
        """For elements that are `factor` times smaller."""
        length, unwritten, first, repeated = self
        return Tally(length * factor, unwritten * factor, first * factor, repeated and repeated * factor)


def tally(written: np.ndarray[Any, Any], length: int) -> Tally:
    """`written` has an element's index once for each store to it."""
    counts = np.bincount(written, minlength=length)
    missing, repeated = counts == 0, counts > 1
    return Tally(length, int(missing.sum()), int(missing.argmax()), int(repeated.argmax()) if repeated.any() else None)


@rule("elements-never-written", "warning")
def elements_never_written(kernel: str, array: str, found: Tally, remedy: str, span: Span | None) -> Iterator[Finding]:
    """A kernel's index sends several threads to the same element, or skips elements, so others are never written.

    The usual causes are `gridDim` for `blockDim`, and `row * height + column` for `row * width + column`.

    Setup:
        x = np.zeros(1024, "f4")

    Wrong:
        %%cuda_launch --grid 4 --block 256
        __global__ void fill(float* x) { x[blockIdx.x * gridDim.x + threadIdx.x] = 1; }

    Right:
        %%cuda_launch --grid 4 --block 256
        __global__ void fill(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }
    """
    message = (
        f"{kernel} never writes {found.unwritten:,} of the {found.length:,} elements of {array}, "
        f"the first of which is {array}[{found.first_unwritten}]"
    )
    if found.first_repeated is not None:
        message += f", while several threads write {array}[{found.first_repeated}]"
    yield Finding(message, remedy, span)

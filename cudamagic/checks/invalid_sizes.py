"""Sizes that no device accepts: zero, negative and fractional ones."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.checks import wording
from cudamagic.diagnostics import Diagnostic, Finding, rule
from cudamagic.model.launch import Configuration, Dim3, Site, Written

UNITS = {"grid": "blocks", "block": "threads", "cluster": "blocks", "size": "elements", "shared memory": "bytes"}
DIVISION = re.compile(r"(?:\((?:float|double)\)\s*)?([\w.\[\] *]+?)\s*//?\s*(\d+|[^\W\d][\w.]*)(?:\.0*f?)?")

ROUNDS_UP = re.compile(r"\(.+\+.+\)\s*/.+|.+/.+\+\s*1")  # (n + 255) / 256, n / 256 + 1


class Size(NamedTuple):
    """One of the values of a launch."""

    role: str  # a key of UNITS
    value: Dim3
    written: Written
    site: Site

    def finding(self, complaint: str, advice: str) -> Finding:
        headline = f"the {self.role} is {wording.shape(self.value)} {UNITS[self.role]}{wording.origin(self.written)}"
        span = wording.place(self.written, self.site)
        return Finding(f"{headline}; {complaint}", advice, span, wording.defined_at(self.written))


def sizes_of(configuration: Configuration) -> list[Size]:
    site = configuration.site
    sizes = [Size("grid", configuration.grid, site.grid, site), Size("block", configuration.block, site.block, site)]
    if configuration.shared:
        sizes.append(Size("shared memory", Dim3(configuration.shared), site.shared, site))
    if configuration.cluster:
        sizes.append(Size("cluster", configuration.cluster, Written(), site))
    return sizes


def check_size(size: Size) -> list[Diagnostic]:
    return size_is_whole(size) or size_is_positive(size)


@rule("size-not-whole")
def size_is_whole(size: Size) -> Iterator[Finding]:
    """Blocks, threads and bytes are counted in whole numbers.

    Python's `/` gives a fraction, and C++ would drop it without a word, so that the last elements get no thread.
    Round up instead.

    Setup:
        n = 1000
        x = np.zeros(n, "f4")

    Wrong:
        %%cuda_launch --grid n/256 --block 256
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }

    Right:
        %%cuda_launch --grid "(n + 255) // 256" --block 256
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }
    """
    fractions = [axis for axis in size.value if axis % 1 != 0]
    if not fractions:
        return
    text = size.written.definition or size.written.text
    if not all(map(math.isfinite, fractions)):
        advice = "look for a division by zero in it"
    elif size.role == "grid" and not ROUNDS_UP.fullmatch(text):
        advice = f"round up to {math.ceil(fractions[0])}, so that the last elements get a block too: {_round_up(size)}"
    elif wording.in_cpp(size.site) and "/" in text:
        advice = "divide integers, with no decimal point and no cast to float"
    elif "/" in text or not (wording.in_cpp(size.site) or size.written.definition):
        advice = "divide whole numbers, which in Python is // and not /"
    else:
        advice = f"choose a whole number, such as {max(math.floor(fractions[0]), 1)}"
    yield size.finding("it must be a whole number", advice)


@rule("size-not-positive")
def size_is_positive(size: Size) -> Iterator[Finding]:
    """A grid and a block are at least 1 along each of x, y and z, and shared memory is never negative.

    A grid of 0 comes from an empty input, from a division that rounds down, or from writing 0 for an axis that is not
    used. CUDA refuses such a launch; it does not treat it as having nothing to do.

    Setup:
        n = 100
        x = np.zeros(n, "f4")

    Wrong:
        %%cuda_launch
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }
        fill<<<n / 256, 256>>>(x, n);

    Right:
        %%cuda_launch
        __global__ void fill(float* x, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) x[i] = 1;
        }
        fill<<<(n + 255) / 256, 256>>>(x, n);
    """
    if min(size.value) > 0:
        return
    if min(size.value) < 0:
        advice = "look in it for a subtraction the wrong way round, or for a product too large for its type"
    else:
        advice = _advice_for_zero(size)
    complaint = "it cannot be negative" if min(size.value) < 0 else "each axis must be at least 1"
    if len(size.value.axes) > 1:
        lowest = min(size.value)
        complaint += f", but {size.role}.{wording.AXES[size.value.index(lowest)]} is {lowest}"
    yield size.finding(complaint, advice)


def _round_up(size: Size) -> str:
    if division := DIVISION.fullmatch(size.written.definition or size.written.text):
        return f"write {wording.rounded_up(division[1], division[2], size.site)}"
    return f"for n elements and blocks of b threads, write {wording.rounded_up('n', 'b', size.site)}"


def _advice_for_zero(size: Size) -> str:
    written = size.written
    empty = [name for name, value in written.values if value == 0 and name != written.text]
    if empty:
        guard = f"if ({empty[0]} > 0)" if wording.in_cpp(size.site) else f"if {empty[0]} > 0:"
        return f"{empty[0]} is 0, so there is nothing to do; if that can happen, put the launch under {guard}"
    if "/" in (written.definition or written.text):
        return f"dividing whole numbers rounds down, here to 0; round up instead: {_round_up(size)}"
    if size.value.x > 0:
        ones = tuple(str(axis or 1) for axis in size.value.axes)
        return f"an axis that is not used is 1, not 0: write {wording.literal(ones, size.site)}"
    return "if it comes from a division, round up; if the input is empty, skip the launch"

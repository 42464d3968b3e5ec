"""Labels an infinity or a NaN where it is born, and decides whether a finite result still suffers from it.

Correct code often overflows and recovers, as `1 / (1 + expf(-x))` does, so a finite result drops its operands' label.
The exception is a division by a sum or a product that has overflowed. Its 0 stands for a number of ordinary size if the
dividend is large, or once a large number multiplies it. Until then it is `NEGLIGIBLE`, as in `1 / (1 + e * e)`.
See `taint.py` for labels. A label's `Fault` has the first two operands, and flags in `other_is_later`.
"""

from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import NOT_FINITE, Block, Fault
from cudamagic.backends.cpu.runtime.taint import INDEX_BITS, NEGLIGIBLE, new_label

FINITE, INFINITE, NAN = range(3)

# Flags of an operation, and of a label.
ACCUMULATES = 1
DIVIDES = 2
WAS_DIVIDED_BY = 4
IS_NAN = 8
IN_HALF = 16  # whose range is so small that no quotient is negligible
SCALES_UP = 32  # it multiplies by a large number, or divides one
GIVES_ZERO = 64

_LARGE_EXPONENT = 20


@native
def classify(bits: int, width: int, fraction_bits: int, count: int) -> int:
    """The worst of the `count` numbers that a register holds."""
    infinity = (1 << width - 1) - (1 << fraction_bits)
    worst = FINITE
    for index in range(count):
        magnitude = bits >> index * width & (1 << width - 1) - 1
        if magnitude > infinity:
            return NAN
        if magnitude == infinity:
            worst = INFINITE
    return worst


@native
def is_large(bits: int, width: int, fraction_bits: int) -> int:
    """Whether the first number of a register is finite, and at least 2 ** `_LARGE_EXPONENT`."""
    highest = (1 << width - 1 - fraction_bits) - 1
    exponent = bits >> fraction_bits & highest
    return exponent < highest and exponent - (highest >> 1) >= _LARGE_EXPONENT


@native
def relabel(block: Block, birth: Fault, flags: int) -> int:
    label = new_label(block, NOT_FINITE, birth.site, birth.thread, birth.value, birth.other)
    block.held_back[label].other_is_later = flags
    return label


@native
def judge(
    block: Block, thread: int, site: int, flags: int, label: int, result: int, worst: int, first: int, second: int
) -> int:
    """The label of a result. `label` is its operands', and `result` and `worst` classify it and them."""
    birth: Fault = block.held_back[label & INDEX_BITS]
    if label and birth.other_is_later & NEGLIGIBLE:
        if flags & SCALES_UP:
            return relabel(block, birth, WAS_DIVIDED_BY)
        if flags & GIVES_ZERO:
            return label
        label = 0
    if not label:
        if result <= worst:
            return 0
        label = new_label(block, NOT_FINITE, site, thread, first, second)
        block.held_back[label].other_is_later = IS_NAN if result == NAN else flags & (ACCUMULATES | IN_HALF)
        return label
    if result or birth.other_is_later & WAS_DIVIDED_BY:
        return label
    if not (flags & DIVIDES and birth.other_is_later & ACCUMULATES):
        return 0
    return relabel(block, birth, WAS_DIVIDED_BY if flags & SCALES_UP or birth.other_is_later & IN_HALF else NEGLIGIBLE)

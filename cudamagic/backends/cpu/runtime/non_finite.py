"""Labels an infinity or a NaN where it is born, and decides whether a finite result still suffers from it.

Correct code often overflows and recovers, as `1 / (1 + expf(-x))` does, so a finite result drops its operands' label.
The exception is a division by a sum or a product that has overflowed: its 0 stands for a number of ordinary size.
See `taint.py` for labels. A label's `Fault` has the first two operands, and flags in `other_is_later`.
"""

from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import NOT_FINITE, Block, Fault
from cudamagic.backends.cpu.runtime.taint import INDEX_BITS, new_label

FINITE, INFINITE, NAN = range(3)

# Flags of an operation, and of a label.
ACCUMULATES = 1
DIVIDES = 2
WAS_DIVIDED_BY = 4
IS_NAN = 8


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
def judge(
    block: Block, thread: int, site: int, flags: int, label: int, result: int, worst: int, first: int, second: int
) -> int:
    """The label of a result. `label` is its operands', and `result` and `worst` classify it and them."""
    if not label:
        if result <= worst:
            return 0
        label = new_label(block, NOT_FINITE, site, thread, first, second)
        block.held_back[label].other_is_later = IS_NAN if result == NAN else flags & ACCUMULATES
        return label
    birth: Fault = block.held_back[label & INDEX_BITS]
    if result or birth.other_is_later & WAS_DIVIDED_BY:
        return label
    if not (flags & DIVIDES and birth.other_is_later & ACCUMULATES):
        return 0
    label = new_label(block, NOT_FINITE, birth.site, birth.thread, birth.value, birth.other)
    block.held_back[label].other_is_later = WAS_DIVIDED_BY
    return label

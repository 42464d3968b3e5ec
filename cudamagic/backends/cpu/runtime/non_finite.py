"""Labels an infinity or a NaN where it is born, and decides whether a finite result still suffers from it.

Correct code often overflows and recovers, as `1 / (1 + expf(-x))` does, so a finite result drops its operands' label.
The exception is a division by a sum or a product that has overflowed, whose 0 may stand for a number of ordinary size.
So the exponent that such a value should have had is followed. While that is tiny, as in `1 / (1 + e * e)`, the 0 is
`NEGLIGIBLE`. See `taint.py` for labels. A label's `Fault` has the first two operands, and flags in `other_is_later`.
"""

from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import NOT_FINITE, Block, Fault
from cudamagic.backends.cpu.runtime.taint import INDEX_BITS, NEGLIGIBLE, new_label

FINITE, INFINITE, NAN = range(3)

# Flags of an operation, and of a label.
ACCUMULATES = 1
DIVIDES = 2  # by a labelled value
WAS_DIVIDED_BY = 4
IS_NAN = 8
IN_HALF = 16
TAKES_ROOT = 32
GIVES_ZERO = 64

# The exponents below which a number is next to 0.
_TINY, _TINY_IN_HALF = -40, -14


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
def exponent_of(bits: int, width: int, fraction_bits: int) -> int:
    """Of the first number that a register holds; 0 for a zero, an infinity or a NaN."""
    highest = (1 << width - 1 - fraction_bits) - 1
    biased = bits >> fraction_bits & highest
    return biased - (highest >> 1) if biased and biased < highest else 0


@native
def label_birth(block: Block, thread: int, site: int, flags: int, first: int, second: int, exponent: int) -> int:
    label = new_label(block, NOT_FINITE, site, thread, first, second)
    block.held_back[label].other_is_later = flags
    block.held_back[label].exponent = exponent
    return label


@native
def judge(
    block: Block,
    thread: int,
    site: int,
    flags: int,
    label: int,
    result: int,
    worst: int,
    first: int,
    second: int,
    scale: int,
    highest: int,
) -> int:
    """The label of a result. `label` is its operands', and `result` and `worst` classify it and them.

    The operation's finite factors and divisor add `scale` to the exponent. `highest` is the first that overflows.
    """
    birth: Fault = block.held_back[label & INDEX_BITS]
    state = birth.other_is_later if label else 0
    if not label or (state & NEGLIGIBLE and result):
        if result <= worst:
            return 0
        state = IS_NAN if result == NAN else flags & (ACCUMULATES | IN_HALF)
        return label_birth(block, thread, site, state, first, second, scale if scale > highest else highest)
    if state & WAS_DIVIDED_BY or (result and not state & ACCUMULATES):
        return label
    exponent = birth.exponent >> 1 if flags & TAKES_ROOT else birth.exponent
    exponent = scale - exponent if flags & DIVIDES else scale + exponent
    if not result:
        if not (state & NEGLIGIBLE or (flags & DIVIDES and state & ACCUMULATES)):
            return 0
        if exponent >= (_TINY_IN_HALF if state & IN_HALF else _TINY):
            state = WAS_DIVIDED_BY
        elif flags & GIVES_ZERO:
            state = state & IN_HALF | NEGLIGIBLE
        else:
            return 0
    if state == birth.other_is_later and exponent == birth.exponent:
        return label
    return label_birth(block, birth.thread, birth.site, state, birth.value, birth.other, exponent)

"""What a shuffle takes from a lane that takes no part, which CUDA leaves undefined.

Beside such a value travels its absence: the shuffle's site, the reason, the lane and a flag in one word. A value
that is defined has 0. `translation/undefined.py` says how it travels.
"""

from cudamagic.backends.cpu.runtime.findings import is_waived, report
from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import FIRST_GLOBAL, NUMBER_SHIFT, UNDEFINED, VARIES, WHOLE_STACK, Block
from cudamagic.devices.architectures import WARP_SIZE

MAY_BE_ADDED = 1
LANE_SHIFT = 1
REASON_SHIFT = 6
SITE_SHIFT = 8

# Reasons.
RETURNED, LEFT_OUT, PAST_THE_BLOCK = range(3)


@native
def absence(block: Block, warp: int, lane: int, site: int, mask: int) -> int:
    """A GPU gives 0, and NVIDIA's own reductions add that up where a mask was computed or a warp is not full."""
    if warp + lane >= block.launch.threads:
        why = PAST_THE_BLOCK << REASON_SHIFT | MAY_BE_ADDED
    elif (mask >> lane) & 1:
        why = RETURNED << REASON_SHIFT
    else:
        why = LEFT_OUT << REASON_SHIFT | (MAY_BE_ADDED if block.launch.waits[site].operand == VARIES else 0)
    return site << SITE_SHIFT | lane << LANE_SHIFT | why


@native
def store_undefined(block: Block, thread: int, site: int, pointer: int, word: int) -> None:
    """All lanes may well store to shared memory although only the first one's result is read."""
    number = pointer >> NUMBER_SHIFT
    if is_waived(block, UNDEFINED, word >> SITE_SHIFT):
        return
    if number == 0 or number >= FIRST_GLOBAL or (number < WHOLE_STACK and thread % WARP_SIZE == 0):
        report(block, UNDEFINED, site, thread, word, 0)

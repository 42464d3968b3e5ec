"""Which threads of a block wait for what, and running them.

A thread runs until it exits or must wait, and leaves the site where it did so in `block.sites`. Lanes past the end
of the block count as exited. `warp` is always the index of a warp's first thread, and `lanes` has a bit for each lane.
"""

from cudamagic.backends.cpu.runtime.intrinsics import call, count_bits, lanes_holding, lowest_bit
from cudamagic.backends.cpu.runtime.native import native
from cudamagic.backends.cpu.runtime.records import ALL_LANES, VARIES, Block
from cudamagic.devices.architectures import WARP_SIZE


@native
def operand_of(block: Block, thread: int) -> int:
    operand = block.launch.waits[block.sites[thread]].operand
    return block.operands[thread] if operand == VARIES else operand


@native
def lanes_waiting_for(block: Block, warp: int, kind: int) -> int:
    found = 0
    left = ALL_LANES
    while left:
        site = block.sites[warp + lowest_bit(left)]
        lanes = lanes_holding(block.sites, warp, site)
        if block.launch.waits[site].kind == kind:
            found |= lanes
        left &= ~lanes
    return found


@native
def run_lanes(block: Block, warp: int, lanes: int) -> None:
    while lanes:
        first = lowest_bit(lanes)
        site = block.sites[warp + first]
        end = first + lowest_bit(~((lanes_holding(block.sites, warp, site) & lanes) >> first))
        call(block.launch.waits[site].resume, block, warp + first, warp + end, site)
        lanes &= -1 << end


@native
def count_waiting(block: Block, kind: int) -> int:
    count = 0
    for warp in range(0, block.launch.threads, WARP_SIZE):
        count += count_bits(lanes_waiting_for(block, warp, kind))
    return count


@native
def run_waiting(block: Block, kind: int) -> None:
    for warp in range(0, block.launch.threads, WARP_SIZE):
        run_lanes(block, warp, lanes_waiting_for(block, warp, kind))

"""Decides whether code for whole warps is worth the time that compiling it takes.

That code is optimistic. It is right for a launch in which nothing goes wrong, and gives up on anything else: a fault,
a suspected race, a barrier that some lanes miss, a `printf`. The launch is then undone, and single threads run it and
report what they find. So no report depends on which of the two ran first.
"""

import functools
from typing import TYPE_CHECKING

from cudamagic.backends.cpu.codegen.program import Program
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.preparation import Preparation
from cudamagic.model.launch import Dim3

if TYPE_CHECKING:
    from cudamagic.backends.cpu.warps.preparation import WarpPreparation
    from cudamagic.backends.cpu.warps.program import WarpProgram

_FEWEST_THREADS = 8  # in a block
_SECONDS_TO_COMPILE = 0.0006  # for each instruction
_SECONDS_TO_RUN = 3e-10  # each instruction of a single thread, unoptimised
_FIXED_COST = 120  # in instructions


class WarpTier:
    """A kernel's code for warps of one shape of block, which is compiled once the kernel has earned it."""

    def __init__(self, threads: Program, block: Dim3) -> None:
        self._threads, self._block = threads, block
        self.program: WarpProgram | None = None
        self.is_possible = block.size >= _FEWEST_THREADS and threads.layout.uses.isdisjoint(("heap", "cluster"))
        self.seconds_to_compile = _SECONDS_TO_COMPILE * (threads.size + _FIXED_COST)

    def is_due_for(self, blocks: int) -> bool:
        """Whether a launch starts as warps. Loops make its time hard to foresee, so they count as one round."""
        seconds = blocks * self._block.size * self._threads.size * _SECONDS_TO_RUN
        return self.program is not None or self._threads.seconds + seconds > self.seconds_to_compile

    def is_outgrown(self, seconds: float, share_done: float) -> bool:
        """Whether a launch of single threads that has come so far had better start again as warps."""
        left = seconds * (1 - share_done) / share_done if share_done else self._threads.seconds + seconds
        return left > self.seconds_to_compile

    def prepared(self, single: Preparation) -> "WarpPreparation | None":
        """Compiles the code if need be. None if warps cannot run this kernel, or this launch of it."""
        from cudamagic.backends.cpu.warps.preparation import WarpPreparation
        from cudamagic.backends.cpu.warps.program import WarpProgram

        try:
            self.program = self.program or WarpProgram(self._threads, self._block)
            return WarpPreparation(self.program, single)
        except (Unsupported, OverflowError, ValueError, LookupError, RuntimeError):
            # Inline PTX may have operands that no handler expects. Single threads report that if it is reached.
            self.is_possible = self.program is not None
            return None


warp_tier = functools.lru_cache(maxsize=64)(WarpTier)

"""The order in which a warp runs a kernel's basic blocks, and where its other lanes may be waiting meanwhile.

Lanes that part at a branch each wait at the block that they are bound for. The warp always runs the earliest block at
which any wait, so they meet again as soon as they can. Each loop ends in a latch of its own, where lanes wait for the
others to finish the round.
"""

from collections.abc import Collection, Iterator, Sequence

from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.ptx.analysis import control_flow
from cudamagic.ptx.analysis.control_flow import BRANCHES, BasicBlock
from cudamagic.ptx.syntax import Instruction, Label, Negated, Register, Symbol
from cudamagic.ptx.uses import results


def is_barrier(step: Instruction) -> bool:
    return step.opcode in ("bar", "barrier") and "warp" not in step.modifiers


def ends_in_barrier(block: BasicBlock) -> bool:
    return bool(block.instructions) and is_barrier(block.instructions[-1])


def without_guards(statements: Sequence[Instruction | Label]) -> Iterator[Instruction | Label]:
    """Turns each guarded instruction that is no branch into a branch around it."""
    for index, each in enumerate(statements):
        if isinstance(each, Label) or not each.guard or each.opcode in BRANCHES:
            yield each
            continue
        after = Symbol("%unguarded", index)
        opposite = each.guard.predicate if isinstance(each.guard, Negated) else Negated(each.guard)
        assert isinstance(opposite, Register | Negated)
        yield from (Instruction("bra", (), (after,), opposite), each._replace(guard=None), Label(after))


def written_in(blocks: Collection[BasicBlock]) -> set[Register]:
    return {register for block in blocks for step in block.instructions for register in results(step)}


class Schedule:
    def __init__(self, statements: Sequence[Instruction | Label]) -> None:
        blocks = control_flow.basic_blocks(statements, is_barrier)
        for loop in control_flow.loops(blocks):
            if blocks[0] in loop.body:
                raise Unsupported("a loop can be entered in the middle")
            blocks.append(latch := BasicBlock(successors=[loop.header]))
            for block in loop.latches:
                block.successors = [latch if each is loop.header else each for each in block.successors]
        self.loops = {loop.latches[0]: loop for loop in control_flow.loops(blocks)}  # by latch
        self.order = control_flow.forward_order(blocks, self.loops.values())
        self.live = control_flow.live_registers(self.order)
        self.barriers = [block for block in self.order if ends_in_barrier(block)]
        starts = [self.order[0], *(block.successors[0] for block in self.barriers)]
        self.phases = [control_flow.reachable([start], set(self.barriers)) for start in starts]
        """The blocks that may run from the start, and from each barrier, up to the next barrier."""
        self.divergent: set[BasicBlock] = set()
        self.waiting: dict[BasicBlock, set[BasicBlock]] = {block: set() for block in self.order}
        """While each block runs, the blocks at which other lanes may wait."""
        self._rank = {block: index for index, block in enumerate(self.order)}

    def diverge(self, blocks: Collection[BasicBlock]) -> None:
        """Takes note that lanes may part at the ends of these blocks."""
        self.divergent.update(blocks)
        changed = True
        while changed:
            changed = False
            for block in self.order:
                for targets in self._outcomes(block):
                    occupied = self.left_waiting(block).union(targets)
                    for chosen in self.candidates(block, targets):
                        later = {each for each in occupied if self._rank[each] > self._rank[chosen]}
                        changed |= not later <= self.waiting[chosen]
                        self.waiting[chosen] |= later

    def _outcomes(self, block: BasicBlock) -> list[list[BasicBlock]]:
        if block in self.divergent or not block.successors:
            return [block.successors]
        return [[each] for each in block.successors]

    def left_waiting(self, block: BasicBlock) -> set[BasicBlock]:
        """Where other lanes may wait once `block` has run. A barrier opens only if they have all returned."""
        if ends_in_barrier(block):
            return {each for each in self.waiting[block] if each.leaves_at_once}
        return self.waiting[block]

    def candidates(self, block: BasicBlock, targets: Sequence[BasicBlock]) -> list[BasicBlock]:
        """The blocks that may run after `block` has sent its lanes to `targets`, earliest first."""
        last = max((self._rank[each] for each in targets), default=len(self.order))
        possible = (each for each in self.left_waiting(block).union(targets) if self._rank[each] <= last)
        return sorted(possible, key=self._rank.__getitem__)

    def bystanders(self, block: BasicBlock) -> list[BasicBlock]:
        """Where lanes that have not returned may wait while `block` runs."""
        return sorted((each for each in self.waiting[block] if not each.leaves_at_once), key=self._rank.__getitem__)

    def blended(self, block: BasicBlock) -> set[Register]:
        """The registers that `block` sets while waiting lanes still need their old values."""
        others = self.waiting[block]
        return {each for each in written_in([block]) if any(each in self.live[other] for other in others)}

    def phase_mates(self, block: BasicBlock) -> set[BasicBlock]:
        """The blocks that other threads may run with no barrier between them and `block`."""
        return set().union(*(phase for phase in self.phases if block in phase))

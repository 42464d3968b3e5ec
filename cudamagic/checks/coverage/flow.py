"""A function's control flow: what is known to be true at each instruction, and which loops it is in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from cudamagic.ptx.analysis.control_flow import basic_blocks, forward_order, loop_body, loops, predecessors
from cudamagic.ptx.syntax import Instruction, Label, Negated, Register


class Fact(NamedTuple):
    predicate: Register
    holds: bool


Facts = frozenset[Fact]


@dataclass(eq=False)
class Block:
    instructions: list[Instruction] = field(default_factory=list)
    entries: list[tuple["Block", Facts]] = field(default_factory=list)  # with what taking that edge shows
    successors: list["Block"] = field(default_factory=list)
    loop: set["Block"] = field(default_factory=set)  # the blocks of the loops that start here
    facts: Facts = frozenset()  # true on every path to here
    looping: set[Register] = field(default_factory=set)  # the predicates that keep the enclosing loops going
    left: set[Register] = field(default_factory=set)  # those that kept the loops going which it comes out of
    halvings: Fraction = Fraction(1)  # the chance of getting here without looping, if each branch were a coin toss

    @property
    def certain(self) -> bool:
        """Whether `facts` are enough to get here. In the body of `if (a || b)` they are not, as neither is a fact."""
        return self.halvings == Fraction(1, 2 ** len(self.facts))


def guard_facts(instruction: Instruction, *, taken: bool = True) -> Facts:
    """What follows from an instruction under `@p` being carried out, or skipped."""
    guard = instruction.guard
    predicate = guard.predicate if isinstance(guard, Negated) else guard
    if not isinstance(predicate, Register):
        return frozenset()
    return frozenset({Fact(predicate, taken != isinstance(guard, Negated))})


def blocks_of(statements: Sequence[Instruction | Label]) -> list[Block]:
    """The reachable blocks, each after all that can lead to it without going round a loop."""
    blocks = _linked(statements)
    rank = {block: index for index, block in enumerate(blocks)}
    for block in blocks[1:]:
        forward = [edge for edge in block.entries if rank.get(edge[0], len(blocks)) < rank[block]]
        block.halvings = sum((source.halvings / len(source.successors) for source, _ in forward), Fraction())
        block.facts = frozenset.intersection(*(source.facts | shown for source, shown in forward))
    loop_tests: list[set[Register]] = []
    before = predecessors(blocks)
    for head in blocks:
        for latch, shown in head.entries:
            if rank.get(latch, -1) >= rank[head]:
                loop_tests.append({fact.predicate for fact in (latch.facts | shown) - head.facts})
                for block in loop_body(head, [latch], before):
                    head.loop.add(block)
                    block.looping |= loop_tests[-1]
    for block in blocks:
        decided = {fact.predicate for fact in block.facts} - block.looping
        block.left = set().union(*(tests for tests in loop_tests if tests & decided)) - block.looping
    return blocks


def _linked(statements: Sequence[Instruction | Label]) -> list[Block]:
    """The function's basic blocks in forward order, with the facts that each edge shows. A `trap` leaves it."""
    plain = basic_blocks([_trap_as_exit(each) if isinstance(each, Instruction) else each for each in statements])
    blocks = {each: Block(each.instructions) for each in forward_order(plain, loops(plain))}
    for source, block in blocks.items():
        for number, successor in enumerate(source.successors, 1):
            shown = guard_facts(source.branch, taken=number < len(source.successors)) if source.branch else Facts()
            block.successors.append(blocks[successor])
            blocks[successor].entries.append((block, shown))
    return list(blocks.values())


def _trap_as_exit(instruction: Instruction) -> Instruction:
    return instruction._replace(opcode="exit") if instruction.opcode == "trap" else instruction

"""A function's control-flow graph: its basic blocks, their loops and order, and the registers that are live in each."""

import collections
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self, TypeVar

from cudamagic.ptx.syntax import Instruction, Label, Operand, Register
from cudamagic.ptx.uses import has_result, items, registers, results

BRANCHES = ("bra", "brx", "ret", "exit")


class _Node(Protocol):
    """A basic block, or what a back end has made of one."""

    @property
    def successors(self) -> Sequence[Self]: ...


_NodeT = TypeVar("_NodeT", bound=_Node)


@dataclass(eq=False)
class BasicBlock:
    """It leaves the function if it has no successors. After a guarded branch, the last successor is the way on."""

    instructions: list[Instruction] = field(default_factory=list)  # without the branch
    branch: Instruction | None = None  # only one that chooses among the successors
    successors: list["BasicBlock"] = field(default_factory=list)

    @property
    def leaves_at_once(self) -> bool:
        return not (self.instructions or self.successors)


class Loop(NamedTuple):
    header: BasicBlock
    latches: list[BasicBlock]  # those that lead back to the header
    body: set[BasicBlock]  # with the header and the latches


def basic_blocks(
    statements: Sequence[Instruction | Label], ends_block: Callable[[Instruction], bool] = lambda each: False
) -> list[BasicBlock]:
    """Those that can be reached, in the order of the text, and as few as there can be. None leads to the first."""
    labelled: dict[Operand, BasicBlock] = collections.defaultdict(BasicBlock)
    tables: dict[Operand, tuple[Operand, ...]] = {
        each.symbol: each.targets for each in statements if isinstance(each, Label) and each.targets
    }
    blocks, end = [BasicBlock()], BasicBlock()
    for each in statements:
        current = blocks[-1]
        if isinstance(each, Label):
            blocks.append(labelled[each.symbol])
            current.successors = [blocks[-1]]
        elif each.opcode in BRANCHES:
            names = (name for last in each.operands[-1:] for name in tables.get(last, items(last)))
            blocks.append(BasicBlock())
            current.successors = ([labelled[name] for name in names] or [end]) + blocks[-1:] * bool(each.guard)
            current.branch = each if len(current.successors) > 1 else None
        else:
            current.instructions.append(each)
            if ends_block(each):
                blocks.append(BasicBlock())
                current.successors = [blocks[-1]]
    return _simplified([BasicBlock(successors=blocks[:1]), *blocks, end], ends_block)


def _simplified(blocks: list[BasicBlock], ends_block: Callable[[Instruction], bool]) -> list[BasicBlock]:
    def past_jumps(block: BasicBlock) -> BasicBlock:
        seen = set()
        while not block.instructions and len(block.successors) == 1 and block not in seen:
            seen.add(block)
            block = block.successors[0]
        return block

    for block in blocks:
        block.successors = [past_jumps(each) for each in block.successors]
    kept = reachable(blocks[:1])
    ways_in = collections.Counter(each for block in kept for each in block.successors)
    for block in blocks:
        while block in kept and len(block.successors) == 1 and ways_in[following := block.successors[0]] == 1:
            if following is block or (block.instructions and ends_block(block.instructions[-1])):
                break
            block.instructions += following.instructions
            block.branch, block.successors = following.branch, following.successors
            kept.remove(following)
    return [block for block in blocks if block in kept]


def reachable(starts: Iterable[BasicBlock], ends: Collection[BasicBlock] = ()) -> set[BasicBlock]:
    """A path may reach one of `ends`, but does not go on from there."""
    found = set(starts)
    pending = list(found)
    while pending:
        if (block := pending.pop()) not in ends:
            pending += (new := set(block.successors) - found)
            found |= new
    return found


def predecessors(blocks: Iterable[_NodeT]) -> dict[_NodeT, list[_NodeT]]:
    found = collections.defaultdict(list)
    for block in blocks:
        for successor in block.successors:
            found[successor].append(block)
    return found


def back_edges(entry: _NodeT) -> list[tuple[_NodeT, int]]:
    """Every cycle has one of these: a block, and the index of its successor."""
    edges = []
    seen, on_path, path = {entry}, {entry}, [(entry, iter(enumerate(entry.successors)))]
    while path:
        block, remaining = path[-1]
        index, successor = next(remaining, (0, None))
        if successor is None:
            on_path.remove(path.pop()[0])
        elif successor in on_path:
            edges.append((block, index))
        elif successor not in seen:
            seen.add(successor)
            on_path.add(successor)
            path.append((successor, iter(enumerate(successor.successors))))
    return edges


def loop_body(header: _NodeT, latches: Iterable[_NodeT], before: Mapping[_NodeT, list[_NodeT]]) -> set[_NodeT]:
    """`before` is what `predecessors` gives."""
    body, pending = {header}, list(latches)
    while pending:
        if (block := pending.pop()) not in body:
            body.add(block)
            pending += before[block]
    return body


def loops(blocks: Sequence[BasicBlock]) -> list[Loop]:
    """The body of a loop that can be entered in the middle takes in the function's first block."""
    latches, before = collections.defaultdict(list), predecessors(blocks)
    for latch, index in back_edges(blocks[0]):
        latches[latch.successors[index]].append(latch)
    return [Loop(header, ends, loop_body(header, ends, before)) for header, ends in latches.items()]


def forward_order(blocks: Sequence[BasicBlock], all_loops: Iterable[Loop]) -> list[BasicBlock]:
    """Each block comes after all that lead to it without going round a loop, and a loop's blocks stay together.

    Within those rules, the order of `blocks` is kept.
    """
    by_header = {loop.header: loop for loop in all_loops}
    rank = {block: index for index, block in enumerate(blocks)}
    forward = {
        block: [each for each in block.successors if each not in by_header or block not in by_header[each].latches]
        for block in blocks
    }
    missing = collections.Counter(each for successors in forward.values() for each in successors)
    order, ready, within = [], {blocks[0]}, [set(blocks)]
    while ready:
        while ready.isdisjoint(within[-1]):
            within.pop()
        block = min(ready & within[-1], key=rank.__getitem__)
        ready.remove(block)
        order.append(block)
        within += [by_header[block].body] if block in by_header else []
        missing.subtract(forward[block])
        ready.update(each for each in forward[block] if not missing[each])
    return order


def live_registers(blocks: Sequence[BasicBlock]) -> dict[BasicBlock, set[Register]]:
    """The registers that each block, or what follows it, may read before setting them."""
    live: dict[BasicBlock, set[Register]] = {block: set() for block in blocks}
    sets: dict[BasicBlock, set[Register]] = {block: set() for block in blocks}
    for block in blocks:
        for step in (*block.instructions, *filter(None, [block.branch])):
            live[block].update(set(registers(step.guard, *step.operands[has_result(step) :])) - sets[block])
            sets[block].update(() if step.guard else results(step))
    before, pending = predecessors(blocks), dict.fromkeys(blocks)
    while pending:
        block, _ = pending.popitem()
        for each in before[block]:
            if new := live[block] - live[each] - sets[each]:
                live[each] |= new
                pending[each] = None
    return live

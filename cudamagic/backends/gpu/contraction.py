"""Where in a PTX function a new branch could change the bits of a result.

The assembler fuses a `mul` and an `add` that name no rounding mode into one operation, with one rounding, if both end
up in one basic block. For a product with several uses, its choice depends on which of them are in that block, and it
may move or repeat any of them after a later branch.
https://docs.nvidia.com/cuda/parallel-thread-execution/#floating-point-instructions-mul
"""

import bisect

from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.syntax import Function, Instruction, Label, Symbol

_ROUNDINGS = frozenset({"rn", "rz", "rm", "rp"})
_ENDS_IN_A_PRODUCT = frozenset({"approx", "full"})  # as `div.approx` does, which multiplies by a reciprocal
_TRANSPARENT = frozenset({"mov", "neg", "abs", "selp"})


class FusibleSpans:
    """The text from each fusible product to its sum, or to the function's end if the product has several uses."""

    def __init__(self, function: Function) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        for start, end in sorted(_spans(function)):
            if self._ends and start < self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(end)

    def end_of(self, position: int) -> int | None:
        """The first place after `position` at which a branch is harmless; None if it is harmless at `position`."""
        index = bisect.bisect_left(self._starts, position) - 1
        return self._ends[index] if index >= 0 and position < self._ends[index] else None


def _is_unrounded(instruction: Instruction) -> bool:
    is_float = any(each.startswith(("f", "bf")) for each in instruction.types)
    return is_float and _ROUNDINGS.isdisjoint(instruction.modifiers)


def _spans(function: Function) -> list[tuple[int, int]]:
    instructions = function.instructions
    products = [
        each
        for each in instructions
        if (each.opcode == "mul" or not _ENDS_IN_A_PRODUCT.isdisjoint(each.modifiers)) and _is_unrounded(each)
    ]
    flow = DefUse(instructions if products else ())
    loops = _loops(function) if products else []

    spans = []
    for product in products:
        reached = dict.fromkeys([product])
        pending = [product]
        for instruction in pending:
            for user in flow.users(instruction):
                if user not in reached:
                    reached[user] = None
                    pending += [user] * (user.opcode in _TRANSPARENT)
        uses = [each for each in reached if each is not product and each.opcode not in _TRANSPARENT]
        for total in (each for each in uses if each.opcode in ("add", "sub") and _is_unrounded(each)):
            span = min(product.start, total.start), max(product.end, total.end)
            if total.start < product.start:  # it adds the last round's product, and unrolling brings them together
                around = [loop for loop in loops if loop[0] <= span[0] and span[1] <= loop[1]]
                span = min(around, key=lambda loop: loop[1] - loop[0], default=span)
            spans.append((span[0], function.end - 1) if uses[1:] else span)
    return spans


def _loops(function: Function) -> list[tuple[int, int]]:
    """From just before the instruction that a branch goes back to, to the end of that branch."""
    heads: dict[Symbol, int] = {}
    labels, loops = [], []
    for statement in function.body.statements:
        if isinstance(statement, Label):
            labels.append(statement.symbol)
            continue
        heads.update(dict.fromkeys(labels, statement.start - 1))
        labels.clear()
        if statement.opcode == "bra" and isinstance(target := statement.operands[0], Symbol) and target in heads:
            loops.append((heads[target], statement.end))
    return loops

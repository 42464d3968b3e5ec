"""Removes the parts of inlined library code that constants rule out, which a `-G` build keeps.

CUDA's headers choose by sizes and options that are known when compiling: one `__pipeline_memcpy_async` brings
thousands of instructions, of which it runs a few dozen. The user's own branches stay, for the trace and the profile.
"""

import heapq
import operator
from collections.abc import Callable, Sequence

from cudamagic.ptx.analysis.control_flow import BRANCHES
from cudamagic.ptx.syntax import BITS, Instruction, Integer, Label, Negated, Operand, Register, typed
from cudamagic.ptx.uses import items, results

_Known = dict[Operand, int | None]
"""The bits of each register that has been set so far; None if it may have several values."""

_OPERATIONS: dict[tuple[str, ...], Callable[..., int]] = {
    ("mov",): int,
    ("cvt",): int,
    ("not",): operator.invert,
    ("and",): operator.and_,
    ("or",): operator.or_,
    ("xor",): operator.xor,
    ("add",): operator.add,
    ("sub",): operator.sub,
    ("mul", "lo"): operator.mul,
    ("selp",): lambda chosen, otherwise, condition: chosen if condition else otherwise,
    **{("setp", name): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_SOURCES = {"mov": 1, "cvt": 1, "not": 1, "selp": 3}  # the others have two
_WHOLE_NUMBERS = frozenset({"pred", *(f"{kind}{bits}" for kind in "bsu" for bits in (8, 16, 32, 64))})


def without_dead_branches(statements: Sequence[Instruction | Label]) -> list[Instruction | Label]:
    """Starts by assuming that every register keeps its first value, and goes through the code until that settles."""
    labels: dict[Operand, int] = {
        each.symbol: index for index, each in enumerate(statements) if isinstance(each, Label)
    }
    known: _Known = {}
    before = None
    while known != before:
        before = dict(known)
        reached = _sweep(statements, labels, known)
    return [each for index in sorted(reached) if (each := reached[index])]


def _sweep(
    statements: Sequence[Instruction | Label], labels: dict[Operand, int], known: _Known
) -> dict[int, Instruction | Label | None]:
    """What each statement that can be reached becomes, by its index."""
    reached: dict[int, Instruction | Label | None] = {}
    pending = [0]
    while pending:
        index = heapq.heappop(pending)
        while index < len(statements) and index not in reached:
            step = reached[index] = statements[index]
            index += 1
            if isinstance(step, Label):
                for target in step.targets:
                    heapq.heappush(pending, labels[target])
                continue
            if step.opcode not in BRANCHES:
                for register in results(step):
                    value = _result(step, known)
                    known[register] = value if known.get(register, value) == value else None
                continue
            is_taken = _bits(step.guard, known) if step.guard and step.in_library else None
            if is_taken == 0:
                reached[index - 1] = None
                continue
            if is_taken:
                step = reached[index - 1] = step._replace(guard=None)
            for name in (each for last in step.operands[-1:] for each in items(last)):
                heapq.heappush(pending, labels.get(name, 0))
            if not step.guard:
                break
    return reached


def _bits(operand: Operand, known: _Known) -> int | None:
    if isinstance(operand, Negated):
        return None if (value := known.get(operand.predicate)) is None else 1 - value
    return operand.value if isinstance(operand, Integer) else known.get(operand)


def _result(step: Instruction, known: _Known) -> int | None:
    target, values = step.operands[0], [_bits(each, known) for each in step.operands[1:]]
    numbers = [each for each in values if each is not None]
    if len(numbers) < len(values) or not isinstance(target, Register):
        return None
    operation = _OPERATIONS.get((step.opcode, *(each for each in step.modifiers if each not in _WHOLE_NUMBERS)))
    if not (operation and step.types) or len(numbers) != _SOURCES.get(step.opcode, 2):
        return None
    result = operation(*(typed(each, step.types[-1]) for each in numbers))
    return (result if step.opcode == "setp" else typed(result, step.types[0])) % (1 << BITS[target.type])

"""Which instructions set and read each register, and what may flow between registers. Order is ignored."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from cudamagic.ptx.syntax import Instruction, Operand, Register
from cudamagic.ptx.uses import has_result, registers, results

T = TypeVar("T")


class DefUse:
    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.instructions = instructions
        self.definitions: dict[Register, list[Instruction]] = defaultdict(list)
        for instruction in instructions:
            for register in results(instruction):
                self.definitions[register].append(instruction)

    @functools.cached_property
    def readers(self) -> dict[Register, list[Instruction]]:
        readers = defaultdict(list)
        for each in self.instructions:
            for register in registers(each.guard, *each.operands[has_result(each) :]):
                readers[register].append(each)
        return readers

    def only_definition(self, operand: Operand | None) -> Instruction | None:
        definitions = self.definitions.get(operand, ()) if isinstance(operand, Register) else ()
        return definitions[0] if len(definitions) == 1 else None

    def computed_from(self, starts: Iterable[Register]) -> set[Register]:
        """`starts`, and every register that may flow into one of them."""
        found, pending = set(), list(starts)
        while pending:
            if (register := pending.pop()) not in found:
                found.add(register)
                for each in self.definitions.get(register, ()):
                    pending += registers(*each.operands[1:])
        return found

    def users(self, instruction: Instruction) -> list[Instruction]:
        return [user for register in results(instruction) for user in self.readers[register]]


def spread(facts: dict[Operand | None, set[T]], steps: Iterable[Instruction]) -> None:
    """Adds the facts of each step's inputs to those of its results, round loops too. `facts` is a `defaultdict`."""
    flows_to: dict[Operand | None, list[Register]] = defaultdict(list)
    for step in steps:
        for register in registers(*step.operands[1:]):
            flows_to[register] += results(step)
    pending = list(facts)
    while pending:
        source = pending.pop()
        for register in flows_to[source]:
            if not facts[source] <= facts[register]:
                facts[register] |= facts[source]
                pending.append(register)

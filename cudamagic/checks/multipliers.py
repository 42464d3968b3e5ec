"""Which arguments a kernel uses as strides: those that it multiplies by, or adds over and over, to make an address."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from cudamagic import ptx
from cudamagic.model.build import Kernel
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.pointers import loaded_parameters, parameter_starts
from cudamagic.ptx.analysis.promotion import flattened
from cudamagic.ptx.parser import parse_kernel
from cudamagic.ptx.syntax import Instruction, Integer, Memory, Operand, PtxError
from cudamagic.ptx.uses import registers, results

_LINEAR = frozenset({"mov", "cvt", "cvta", "add", "sub", "neg", "shl", "selp", "mul", "mad", "or"})


@functools.lru_cache(maxsize=64)
def multipliers(optimised_ptx: str, kernel: Kernel) -> dict[int, set[int]] | None:
    """For each pointer argument, the arguments that are its strides, all by their offsets in the parameter bytes.

    None if the PTX cannot be read. The order of instructions is ignored.
    """
    try:
        function = parse_kernel(optimised_ptx, kernel)
        instructions = flattened(ptx.parse(optimised_ptx), function).routines[0].instructions
    except PtxError:
        return None
    flow = _Flow(instructions, parameter_starts(function, kernel))
    found: dict[int, set[int]] = defaultdict(set)
    for instruction in instructions:
        for place in instruction.operands if instruction.space != "param" else ():
            if isinstance(place, Memory):
                # wmma takes the stride of its tile as a last operand.
                given = flow.terms[instruction.operands[-1]] if instruction.opcode == "wmma" else set()
                for pointer in flow.terms[place.base]:
                    found[pointer] |= flow.factors[place.base] | given
    return dict(found)


class _Flow:
    def __init__(self, instructions: Sequence[Instruction], starts: dict[str, int]) -> None:
        self.terms = loaded_parameters(instructions, starts)  # the arguments that a register is a sum of
        self.factors: dict[Operand | None, set[int]] = defaultdict(set)  # those that an index in it is multiplied by
        linear = [each for each in instructions if _is_linear(each)]
        self._flow = DefUse(linear)
        increments = {each: self._increments(each) for each in linear}
        known = -1
        while known < (known := sum(map(len, (*self.terms.values(), *self.factors.values())))):
            for instruction in linear:
                self._compute(instruction, increments[instruction])

    def _compute(self, instruction: Instruction, increments: list[Operand]) -> None:
        sources = instruction.operands[1:]
        multiplied = increments
        if instruction.opcode in ("mul", "mad") and not any(isinstance(each, Integer) for each in sources[:2]):
            multiplied = [*sources[:2], *increments]
        factors = set().union(*(self.factors[each] for each in sources), *(self.terms[each] for each in multiplied))
        terms = set().union(*(self.terms[each] for each in sources if each not in multiplied))
        for register in results(instruction):
            self.factors[register] |= factors
            self.terms[register] |= terms

    def _increments(self, instruction: Instruction) -> list[Operand]:
        """What a loop adds here, in each round, to a value that it carries from one round to the next."""
        if instruction.opcode not in ("add", "sub"):
            return []
        result, *sources = instruction.operands
        steps = [each for each in sources if result not in self._flow.computed_from(registers(each))]
        return steps if len(steps) < len(sources) else []


def _is_linear(instruction: Instruction) -> bool:
    is_integer = all(kind[0] in "bsu" and kind != "bf16" for kind in instruction.types)
    return instruction.opcode in _LINEAR and is_integer and "hi" not in instruction.modifiers

"""Finds where the threads of a block may part, and the instructions that all are sure to reach alike."""

import collections
from collections.abc import Sequence

from cudamagic.backends.cpu.codegen.dataflow import PURE
from cudamagic.ptx.analysis.definitions import spread
from cudamagic.ptx.analysis.promotion import PARAMETER
from cudamagic.ptx.syntax import Instruction, Label, Operand, Register, Symbol
from cudamagic.ptx.uses import leaves, results

_SAME_IN_A_BLOCK = (PARAMETER, "%ntid", "%ctaid", "%nctaid")
_OF_THE_THREAD = ("%tid", "%laneid", "%warpid")
_ALIKE = PURE | {"div", "rem", "min", "max"}  # for the same operands


def depending_on_thread(steps: Sequence[Instruction]) -> set[Operand | None]:
    """The registers that are computed from a thread's index or an atomic's result, or are loaded from such a place."""
    facts: dict[Operand | None, set[bool]] = collections.defaultdict(set)
    for step in steps:
        names = (each.name for each in step.operands if isinstance(each, Symbol))
        if step.opcode == "atom" or any(name.startswith(_OF_THE_THREAD) for name in names):
            facts.update({register: {True} for register in results(step)})
    spread(facts, (each for each in steps if each.opcode not in ("bar", "barrier")))  # whose votes all threads get
    return {register for register, depends in facts.items() if depends}


def reached_by_all(statements: list[Instruction | Label]) -> set[int]:
    """Of a kernel's instructions, by `id`.

    Where threads may part, they meet again at the end of the shortest stretch of code that no jump leaves.
    """
    if any(isinstance(each, Instruction) and each.opcode in ("call", "brx") for each in statements):
        return set()
    labels: dict[Operand, int] = {each.symbol: at for at, each in enumerate(statements) if isinstance(each, Label)}
    steps = {at: each for at, each in enumerate(statements) if isinstance(each, Instruction)}
    targets = {at: labels.get(each.operands[0], at) for at, each in steps.items() if each.opcode == "bra"}
    targets |= {at: len(statements) for at, each in steps.items() if each.opcode in ("ret", "exit")}
    parted: set[int] = set()
    varying: set[Register] = set()

    def varies(*operands: Operand | None) -> bool:
        return any(
            not leaf.name.startswith(_SAME_IN_A_BLOCK) if isinstance(leaf, Symbol) else leaf in varying
            for operand in operands
            for leaf in leaves(operand)
        )

    known = None
    while known != (len(parted), len(varying)):
        known = len(parted), len(varying)
        for at, step in steps.items():
            if at not in parted and varies(step.guard):
                parted.update(_stretch(at, targets))
            if at in parted or step.opcode not in _ALIKE or varies(*step.operands[1:]):
                varying.update(results(step))
    return {id(step) for at, step in steps.items() if at not in parted}


def _stretch(start: int, targets: dict[int, int]) -> range:
    stretch = range(start, start + 1)
    while outside := [targets[at] for at in stretch if targets.get(at, at) not in stretch]:
        stretch = range(min(stretch[0], *outside), max(stretch[-1], *outside) + 1)
    return stretch

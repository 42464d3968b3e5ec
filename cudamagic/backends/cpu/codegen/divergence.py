"""Finds the instructions that all of a block's threads are sure to reach alike."""

from cudamagic.backends.cpu.codegen.dataflow import PURE
from cudamagic.ptx.analysis.promotion import PARAMETER
from cudamagic.ptx.syntax import Instruction, Label, Operand, Register, Symbol
from cudamagic.ptx.uses import leaves, results

_SAME_IN_A_BLOCK = (PARAMETER, "%ntid", "%ctaid", "%nctaid")
_ALIKE = PURE | {"div", "rem", "min", "max"}  # for the same operands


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

"""Keeps a warp's single threads in step wherever a user could tell: at `printf`, and at a race that is not reported.

So lines come out statement by statement across a warp, and lanes that update one counter all read it before any of
them writes it, as on a GPU.
"""

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter
from cudamagic.backends.cpu.codegen.hooks import Hooks
from cudamagic.backends.cpu.runtime.records import CONVERGENCE, LOCAL, RACE
from cudamagic.ptx.syntax import Instruction


def is_taken_together(writer: RoutineWriter, step: Instruction) -> bool:
    variant = writer.layout.variant
    if not variant.has_lanes:
        return False
    if step.opcode != "st" or id(step) not in writer.flow.updated:
        return step.opcode == "vprintf"
    origin = writer.flow.origin(step.operands[0])
    is_unreported = writer.layout.waives(RACE, step) or not (variant.sanitize or variant.trace)
    return is_unreported and not (origin and origin.space == LOCAL) and step.space not in ("local", "param")


class InStep(Hooks):
    def line(self, step: Instruction) -> None:
        if is_taken_together(self._writer, step):
            self._writer.wait(CONVERGENCE)

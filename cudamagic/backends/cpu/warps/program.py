"""The passes from a kernel's PTX to code for whole warps, in order."""

import ctypes

from cudamagic.backends.cpu import jit
from cudamagic.backends.cpu.codegen.executable import Executable
from cudamagic.backends.cpu.codegen.layout import Layout
from cudamagic.backends.cpu.codegen.program import Program, routines_of
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.runtime import records
from cudamagic.backends.cpu.warps.accesses import AccessWriter
from cudamagic.backends.cpu.warps.assembly import ENTRY, Assembler
from cudamagic.backends.cpu.warps.schedule import without_guards
from cudamagic.model.launch import Dim3
from cudamagic.ptx.syntax import Memory
from cudamagic.rounding import round_up

_MOST_COPIED = 20_000  # instructions, since warps make no calls
_FULLY_OPTIMISED = 3000
_MOST_INSTRUCTIONS = 40_000


class WarpProgram(Executable):
    """Raises `Unsupported` for a kernel that warps cannot run."""

    def __init__(self, threads: Program, block: Dim3) -> None:
        module, kernel, variant = threads.layout.module, threads.layout.kernel, threads.layout.variant
        flat = routines_of(module, kernel, _MOST_COPIED)
        routine = flat.routines[0]
        routine.statements = list(without_guards(routine.statements))
        if len(routine.statements) > _MOST_INSTRUCTIONS:
            raise Unsupported("it is too long")
        own = (operand for step in routine.instructions if not step.in_library for operand in step.operands)
        if threads.layout.is_a_librarys and not any(isinstance(each, Memory) for each in own):
            # As in a sort of Thrust's, no access is the user's, and so no race can be.
            variant = variant._replace(sanitize=False)
        self.layout = Layout(module, kernel, flat.variables, variant)
        writer = AccessWriter(self.layout, routine, block, threads.layout.sites)
        self.stack_bytes, self.loops = round_up(writer.variables_end, self.layout.frame_alignment), threads.loops
        assembler = Assembler(writer, self.stack_bytes, may_skip_barriers=threads.layout.counted_loops > 0)
        effort = jit.Effort.FULL if len(routine.statements) <= _FULLY_OPTIMISED else jit.Effort.LIGHT
        self._code = jit.Code(assembler.module(), effort)
        self.waits = (records.Wait * len(self.layout.sites))()
        self.waits[records.STARTING].resume = self._code.address(ENTRY)
        self.site_flags = (ctypes.c_int64 * len(self.layout.sites))()
        self.barriers, self.row_bytes = len(writer.schedule.barriers), assembler.row_bytes
        self.inputs = writer.survey.inputs()
        self.granule_shifts = {
            each: writer.granule_shift(each) for each in self.layout.globals if writer.survey.is_watched(each)
        }
        """What the code assumes of the race filter, for the arrays that it expects to have cells there."""

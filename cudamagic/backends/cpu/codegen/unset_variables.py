"""Which of the user's variables a thread might read before it has set them."""

from collections.abc import Iterator
from typing import NamedTuple

from cudamagic.backends.cpu.codegen.depots import stack_variables
from cudamagic.backends.cpu.codegen.variables import Part, variables_of
from cudamagic.ptx.analysis.control_flow import basic_blocks, live_registers
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.inlining import Routine
from cudamagic.ptx.analysis.provenance import Provenance
from cudamagic.ptx.syntax import Memory, Module, Register, Symbol
from cudamagic.ptx.uses import registers

_LARGE_LIBRARY = 1500  # instructions


class InFrame(NamedTuple):
    """The bytes of a variable that lie in one of a routine's frame variables."""

    symbol: Symbol
    offsets: range
    variable: Part


def unset_registers(module: Module, routine: Routine) -> dict[Register, Part]:
    """The registers that some path reads before setting them, each with the variable that it stands for."""
    blocks = basic_blocks(routine.statements)
    live = live_registers(blocks)[blocks[0]]
    flow = DefUse(routine.instructions if live else ())
    named = ((register, _variable_in(module, flow, register)) for register in sorted(live))
    return {register: variable for register, variable in named if variable}


def _variable_in(module: Module, flow: DefUse, register: Register) -> Part | None:
    """The register in which paths meet has no name. One that it is copied to has, or one that is copied to it."""
    reached = [register]
    for each in reached:
        copies = [step for step in flow.readers[each] if step.opcode == "mov" and not step.in_library]
        for step in (step for step in flow.readers[each] if not step.in_library):
            if variable := variables_of(module).held(step, each):
                return variable
        sources = (step.operands[1] for step in flow.definitions[each] if step.opcode == "mov" and not step.in_library)
        linked = (*(step.operands[0] for step in copies), *sources)
        reached += [other for other in dict.fromkeys(linked) if isinstance(other, Register) and other not in reached]
    return None


def stack_parts(module: Module, routine: Routine) -> Iterator[InFrame]:
    """The user's variables that live in memory.

    Those that a large library works on are left to it. Labels would be slow to compile, and too coarse: CUB scans
    a partly filled tile by adding each unset item and subtracting it again.
    """
    is_large = sum(each.in_library for each in routine.instructions) > _LARGE_LIBRARY or "3cub" in module.text
    lent = _lent(routine) if is_large and routine.frame_variables else set()
    for symbol, part in routine.frame_variables.items():
        function, is_part, offset = part.name.partition("+")
        if symbol in lent or not (is_part and part.size and _is_users(module, function)):
            continue
        for each in stack_variables(module, function):
            start = each.start - int(offset)
            if offsets := range(max(start, 0), min(start + each.type.size, part.size)):
                yield InFrame(symbol, offsets, Part(each.name, each.type, declared=each.declared))


def _lent(routine: Routine) -> set[object]:
    """The frame variables that a library's code touches, or whose addresses are stored, as for a call."""
    steps = routine.instructions
    pointers = [at.base for step in steps if step.in_library for at in step.operands if isinstance(at, Memory)]
    pointers += registers(*(step.operands[1] for step in steps if step.opcode == "st"))

    def variable(symbol: Symbol) -> Symbol | None:
        return whole if (whole := symbol._replace(offset=0)) in routine.frame_variables else None

    provenance = Provenance(DefUse(steps), variable, pointers)
    return {derived.root for derived in map(provenance.of, pointers) if derived}


def _is_users(module: Module, function: str) -> bool:
    return any(
        each.location and each.location.file in module.user_files for each in module.functions[function].instructions
    )

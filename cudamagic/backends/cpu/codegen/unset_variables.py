"""Which of the user's variables a thread might read before it has set them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cudamagic.backends.cpu.codegen.depots import is_users, stack_variables
from cudamagic.backends.cpu.codegen.variables import Part, variables_of
from cudamagic.ptx.analysis.control_flow import Loop, basic_blocks, live_registers, loops
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.inlining import Routine, instance_of
from cudamagic.ptx.analysis.provenance import Provenance
from cudamagic.ptx.syntax import Instruction, Memory, Module, Register, Symbol
from cudamagic.ptx.uses import leaves, registers, results

_LARGE_LIBRARY = 1500  # instructions


class InFrame(NamedTuple):
    """The bytes of a variable that lie in one of a routine's frame variables."""

    symbol: Symbol
    offsets: range
    variable: Part
    is_inlined: bool  # then its line does not tell which loops it lies in


def unset_registers(module: Module, routine: Routine) -> dict[Register, Part]:
    """The registers that some path reads before setting them, each with the variable that it stands for."""
    blocks = basic_blocks(routine.statements)
    live = live_registers(blocks)[blocks[0]]
    flow = DefUse(routine.instructions if live else ())
    named = ((register, next(_variables_in(module, flow, register), None)) for register in sorted(live))
    return {register: variable for register, variable in named if variable}


def _variables_in(module: Module, flow: DefUse, register: Register) -> Iterator[Part]:
    """The register in which paths meet has no name. One that it is copied to has, or one that is copied to it."""
    if result := _missing_result(module, flow, register):
        yield result
        return
    reached = [register]
    for each in reached:
        copies = [step for step in flow.readers[each] if step.opcode == "mov" and not step.in_library]
        for step in (step for step in flow.readers[each] if not step.in_library):
            if variable := variables_of(module).held(step, each):
                yield variable
        sources = (step.operands[1] for step in flow.definitions[each] if step.opcode == "mov" and not step.in_library)
        linked = (*(step.operands[0] for step in copies), *sources)
        reached += [other for other in dict.fromkeys(linked) if isinstance(other, Register) and other not in reached]


def _missing_result(module: Module, flow: DefUse, register: Register) -> Part | None:
    """A function's result, if the register is returned without any variable having held it: a `return` is missing."""
    variables, reached = variables_of(module), [register]
    for each in reached:
        for step in (
            step for step in flow.readers[each] if step.opcode in ("mov", "cvt", "st") and not step.in_library
        ):
            if variables.held(step, each):
                return None
            if result := variables.returned(step):
                never_set = None if flow.definitions[register] else variables.unassigned(step)
                return never_set if never_set and never_set.type == result.type else result  # as in `int r; return r;`
            reached += [copy for copy in results(step) if copy not in reached]
    return None


def born_again(
    module: Module, routine: Routine, in_registers: dict[Register, Part], in_frame: list[InFrame]
) -> Iterator[tuple[Instruction, dict[Register, Part], list[InFrame]]]:
    """The first branch of each loop, with those of the variables that every round of it declares anew."""
    flow = DefUse(routine.instructions)
    positions = {id(step): index for index, step in enumerate(flow.instructions)}
    for loop in loops(basic_blocks(routine.statements)) if in_registers or in_frame else ():
        if not (branch := loop.header.branch) or branch.in_library or not branch.guard:
            continue
        scope, fresh = _Scope.of(loop, branch, flow.instructions[: positions[id(branch)]]), dict[Register, Part]()
        for register, variable in in_registers.items():
            # A variable of the loop may only be a copy of one from outside it.
            if all(scope.declares(register, each) for each in _variables_in(module, flow, register)):
                copies = [register]
                for each in copies:  # those that carry it to the start of the round
                    moves = (step for step in flow.readers[each] if step.opcode == "mov")
                    earlier = (step.operands[0] for step in moves if positions[id(step)] < positions[id(branch)])
                    copies += [copy for copy in earlier if isinstance(copy, Register) and copy not in copies]
                fresh |= dict.fromkeys(copies, variable)
        yield (
            branch,
            fresh,
            [each for each in in_frame if not each.is_inlined and scope.declares(each.symbol, each.variable)],
        )


class _Scope(NamedTuple):
    """What follows the first branch of a loop, within the loop."""

    instance: int  # of the function that has the branch
    file: int
    lines: range
    called: set[int]  # the instances of the functions that are inlined in it

    @classmethod
    def of(cls, loop: Loop, branch: Instruction, before: Sequence[Instruction]) -> "_Scope":
        """The branch may have a line of a function that the compiler inlined, so the steps `before` it count too."""
        assert branch.location
        own, (file, first, *_) = instance_of(next(iter(registers(branch.guard)))), branch.location

        def lines_of(steps: Iterable[Instruction]) -> Iterator[int]:
            for step in (step for step in steps if step.opcode != "mov"):  # a move where paths meet may have any line
                if step.location and step.location.file == file and own in _instances(step):
                    yield step.location.line

        inside = [step for block in loop.body for step in block.instructions]
        last = max([first, *lines_of(inside)])
        first = max([first, *(line for line in lines_of(before) if line <= last)])
        called = {each for step in inside for each in _instances(step) if each > own}
        return cls(own, file, range(first + 1, last + 1), called)

    def declares(self, name: Register | Symbol, variable: Part) -> bool:
        if instance_of(name) != self.instance:
            return instance_of(name) in self.called
        return variable.declared[0] == self.file and variable.declared[1] in self.lines


def _instances(step: Instruction) -> set[int]:
    return {instance_of(leaf) for each in step.operands for leaf in leaves(each)}


def stack_parts(module: Module, routine: Routine) -> Iterator[InFrame]:
    """The user's variables that live in memory.

    Those that a large library works on are left to it. Labels would be slow to compile, and too coarse: CUB scans
    a partly filled tile by adding each unset item and subtracting it again.
    """
    is_large = sum(each.in_library for each in routine.instructions) > _LARGE_LIBRARY or "3cub" in module.text
    lent = _lent(routine) if is_large and routine.frame_variables else set()
    for symbol, part in routine.frame_variables.items():
        function, is_part, offset = part.name.partition("+")
        if symbol in lent or not (is_part and part.size and is_users(module, module.functions[function])):
            continue
        for each in stack_variables(module, function):
            start = each.start - int(offset)
            if offsets := range(max(start, 0), min(start + each.type.size, part.size)):
                yield InFrame(symbol, offsets, Part(each.name, each.type, declared=each.declared), each.is_inlined)


def _lent(routine: Routine) -> set[object]:
    """The frame variables that a library's code touches, or whose addresses are stored, as for a call."""
    steps = routine.instructions
    pointers = [at.base for step in steps if step.in_library for at in step.operands if isinstance(at, Memory)]
    pointers += registers(*(step.operands[1] for step in steps if step.opcode == "st"))

    def variable(symbol: Symbol) -> Symbol | None:
        return whole if (whole := symbol._replace(offset=0)) in routine.frame_variables else None

    provenance = Provenance(DefUse(steps), variable, pointers)
    return {derived.root for derived in map(provenance.of, pointers) if derived}

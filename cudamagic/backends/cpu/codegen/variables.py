"""Which of the user's variables an instruction assigns.

`-G` code gives a variable a new register at each assignment, and copies it from one to another where paths meet. The
debugging entries list all of these registers. A variable whose address is taken lives in its function's depot instead.
"""

import bisect
import collections
import functools
import re
from typing import NamedTuple

from cudamagic.backends.cpu.codegen.depots import described, stack_variables
from cudamagic.compiler.register_variables import RegisterVariables
from cudamagic.compiler.symbols import path_of
from cudamagic.diagnostics import Span
from cudamagic.model.ctype import CType, Opaque, Pointer, Scalar
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.marks import NAMED_REGISTER
from cudamagic.ptx.syntax import Function, Instruction, Module, Register
from cudamagic.ptx.uses import DEPOT

_PROMOTED = re.compile(rf"({DEPOT}\d+(?:\+\d+)?)@(\d+)")


class Part(NamedTuple):
    """A variable, from `offset` bytes into it on."""

    name: str
    type: CType
    offset: int = 0
    declared: tuple[int, int] = (0, 0)  # see `Entry.declared`
    is_result: bool = False  # it stands for what the function `name` returns

    def span(self, module: Module) -> Span | None:
        """Of its declaration."""
        file, line = self.declared
        return Span.compiled(module.files.get(file, ""), line) if line else None


class Variables:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._in_registers = RegisterVariables(module.text)
        self._functions = sorted((each for each in module.functions.values() if each.defined), key=lambda f: f.start)
        self._assignments = functools.cache(self._find_assignments)
        self._declared = functools.cache(lambda function: list(self._in_registers.of(function.name)))
        self._on_stack = functools.cache(lambda function: stack_variables(module, function))

    def function_of(self, instruction: Instruction) -> Function:
        """The one in whose text it stands, wherever it has been inlined."""
        return self._functions[bisect.bisect(self._functions, instruction.start, key=lambda each: each.start) - 1]

    def assigned(self, instruction: Instruction, register: Register) -> list[Part]:
        if slot := _PROMOTED.fullmatch(register.name):
            part = None if instruction.in_library else self.in_frame(slot[1], int(slot[2]), instruction)
            return [part] if part else []
        if instruction.in_library:
            return []
        if register.name.startswith(NAMED_REGISTER):
            return [Part(register.name.removeprefix(NAMED_REGISTER), Opaque("", 0))]
        return self._assignments(self.function_of(instruction)).get((instruction.start, register.name), [])

    def held(self, instruction: Instruction, register: Register) -> Part | None:
        """The variable whose value a register of this instruction has. Of several, the one declared first."""
        return min(self.holders(instruction, register), key=lambda each: each.declared, default=None)

    def holders(self, instruction: Instruction, register: Register) -> list[Part]:
        """All the variables whose value a register of this instruction has."""
        if slot := _PROMOTED.fullmatch(register.name):
            return list(filter(None, [self.in_frame(slot[1], int(slot[2]), instruction)]))
        found = (each for each in self._declared(self.function_of(instruction)) if register.name in each.registers)
        return [Part(each.name, each.type, declared=each.declared) for each in found]

    def returned(self, instruction: Instruction) -> Part | None:
        """The result of its function, if the instruction stores that."""
        function, (types, entries) = self.function_of(instruction), described(self._module)
        text, entry = self._module.text[instruction.start : instruction.end], entries.get(function.name)
        if not entry or not any(f"[{each.name}" in text for each in function.results):
            return None
        return Part(path_of(function.name)[-1], types.of(entry), declared=entry.declared, is_result=True)

    def unassigned(self, instruction: Instruction) -> Part | None:
        """A variable of its function that has no place, since nothing ever sets it."""
        function = self.function_of(instruction)
        on_stack = {each.name for each in self._on_stack(function.name)}
        found = (each for each in self._declared(function) if not each.registers and each.name not in on_stack)
        return next((Part(each.name, each.type, declared=each.declared) for each in found), None)

    def scalar_named(self, instruction: Instruction, name: str) -> Part | None:
        """The number or pointer, not on the stack, that a name on the instruction's line most likely means."""
        function, place = self.function_of(instruction), instruction.location
        on_stack = {each.declared for each in self._on_stack(function.name) if each.name == name}
        earlier = (
            each for each in self._declared(function) if each.name == name and place and each.declared <= place[:2]
        )
        last = max(earlier, key=lambda each: each.declared, default=None)
        is_scalar = last and isinstance(last.type, Scalar | Pointer) and last.declared not in on_stack
        return Part(name, last.type, declared=last.declared) if last and is_scalar else None

    def in_frame(self, name: str, offset: int, instruction: Instruction | None = None) -> Part | None:
        """What lies `offset` bytes into a variable of a frame, as `inlining.py` names those."""
        function, _, start = name.partition("+")
        function = self.function_of(instruction).name if instruction and function.startswith(DEPOT) else function
        offset += int(start or 0)
        found = (each for each in self._on_stack(function) if 0 <= offset - each.start < each.type.size)
        return next((Part(each.name, each.type, offset - each.start, each.declared) for each in found), None)

    def _find_assignments(self, function: Function) -> dict[tuple[int, str], list[Part]]:
        """By the instruction's start and the register's name."""
        flow, found = DefUse(function.instructions), collections.defaultdict(list)
        by_name = {register.name: register for register in flow.definitions}
        for variable in self._declared(function):
            own = {by_name[name] for name in variable.registers if name in by_name}
            for register in own:
                for each in flow.definitions[register]:
                    if not _copies(each, own, flow, set()):
                        found[each.start, register.name].append(Part(variable.name, variable.type))
        return found


variables_of = functools.lru_cache(maxsize=4)(Variables)


def _copies(instruction: Instruction, own: set[Register], flow: DefUse, seen: set[Register]) -> bool:
    """Whether it only moves the value of one of these registers, perhaps by way of one in which paths meet."""
    source = instruction.operands[-1]
    if instruction.opcode != "mov" or not isinstance(source, Register):
        return False
    if source in own or source in seen:
        return True
    definitions = flow.definitions.get(source, [])
    return len(definitions) > 1 and all(_copies(each, own, flow, seen | {source}) for each in definitions)

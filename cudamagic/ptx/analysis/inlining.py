"""Flattens a kernel and what it calls into a few routines.

Afterwards every register, label and frame variable of a routine has a name of its own, and an instruction's location
is the user's line. In CUDA's own headers, and in built-in functions, that line is the location's `inlined_at`.
"""

import bisect
import collections
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cudamagic.ptx.analysis.calls import Call, callees, reached
from cudamagic.ptx.analysis.device_calls import device_call_name, lower_device_call
from cudamagic.ptx.syntax import (
    Function,
    Instruction,
    Label,
    Location,
    Memory,
    Module,
    Negated,
    Operand,
    Pair,
    Register,
    Symbol,
    Variable,
    Vector,
)
from cudamagic.ptx.uses import DEPOT, is_stack_pointer, is_strong, offset_taken, rounds_down_in_library

SYSTEM_CALLS = ("vprintf", "malloc", "free", "__assertfail", "__cudamagic_host")
"""Functions that the driver provides, and one for statements. A call becomes an instruction of the same name."""

WIDENED = "widened"
"""A modifier of ours. CUDA's headers do a narrow atomic on the aligned word around it, which may overhang the array.
The element itself is checked first, by an instruction of ours, `probe`."""

_INSTANCE_SHIFT = 24  # in the scope of a name
_ALWAYS_INLINED = 150  # instructions
MOST_COPIED = 1000
_VECTOR_BYTES = 16  # the widest access to local memory

PartStarts = Callable[[Module, Function, int], list[int] | None]
"""Where to cut a function's depot, of so many bytes, into a variable for each stack variable; None to keep it whole."""


@dataclass(eq=False)
class Routine:
    function: Function
    statements: list[Instruction | Label] = field(default_factory=list)
    frame_variables: dict[Symbol, Variable] = field(default_factory=dict)

    @property
    def instructions(self) -> list[Instruction]:
        return [statement for statement in self.statements if isinstance(statement, Instruction)]


class Flattener:
    def __init__(
        self, module: Module, kernel: Function, part_starts: PartStarts | None = None, most_copied: int = MOST_COPIED
    ) -> None:
        """A long function stays a call if its further copies would have more than `most_copied` instructions."""
        self.module, self._part_starts, self._most_copied = module, part_starts, most_copied
        self.variables = dict(module.variables)  # with those that functions declare outside their frames
        self.indirect_targets: list[Function] = []
        self.recursive = False
        self._user_files = module.user_files
        self._instances = itertools.count(1)
        self._reached = [each for each in reached(module, kernel) if each.defined]
        widening = (each for each in self._reached if any(self._widens(each, step) for step in each.instructions))
        self._below_widening = set(reached(module, *(callee for each in widening for callee in callees(module, each))))
        self._inlined = self._choose_inlined(kernel)
        self.routines = [self._routine(function) for function in self._reached if function not in self._inlined]

    def _choose_inlined(self, kernel: Function) -> set[Function]:
        called = {each: [callee for callee in callees(self.module, each) if callee.defined] for each in self._reached}
        kept = {kernel}
        for call in (each for function in self._reached for each in function.instructions if each.opcode == "call"):
            target = Call.of(call).target
            if not isinstance(target, Symbol):
                self.indirect_targets = self.module.pointed_to
            elif call.guard and target.name in self.module.functions:
                kept.add(self.module.functions[target.name])
        kept.update(self.indirect_targets)
        calls = collections.Counter(callee for each in called.values() for callee in each)
        sizes: dict[Function, int] = {}

        def measure(function: Function, callers: tuple[Function, ...]) -> int:
            """The instructions that a call of `function` becomes."""
            if function in callers:
                self.recursive = True
                kept.add(function)
            elif function not in sizes:
                inside = sum(measure(callee, (*callers, function)) for callee in called[function])
                size = sizes[function] = len(function.body.statements) + inside
                if size > _ALWAYS_INLINED and size * (calls[function] - 1) > self._most_copied:
                    kept.add(function)
            return 0 if function in kept else sizes[function]

        measure(kernel, ())
        return set(self._reached) - kept

    def _widens(self, function: Function, step: Instruction) -> bool:
        """Whether the instruction rounds the address of a narrow atomic down to its word."""
        return "atomic" in function.name and rounds_down_in_library(step, self._user_files) in (2, 4)

    def _routine(self, function: Function) -> Routine:
        routine = Routine(function)
        if not function.is_kernel:
            routine.frame_variables = {Symbol(each.name): each for each in function.results + function.parameters}
        self._copy(function, routine, {}, None, None, function in self._below_widening)
        return routine

    def _copy(
        self,
        function: Function,
        routine: Routine,
        interface: dict[Operand, Operand],
        end: Symbol | None,
        line: Location | None,
        widened: bool,
    ) -> None:
        """Appends a copy of `function` whose `ret` goes to `end`. `line` is the user's that called it."""
        names = _Renamer(next(self._instances), interface)
        for variable in function.body.variables:
            if variable.space in ("local", "param"):
                cut = self._part_starts if variable.name.startswith(DEPOT) else None
                starts = cut(self.module, function, variable.size) if cut else None
                routine.frame_variables |= names.declare(variable, function, starts)
            else:
                self.variables[variable.name] = variable
                names.known[Symbol(variable.name, variable.scope)] = Symbol(variable.name)
        for statement in function.body.statements:
            if isinstance(statement, Label):
                names.known[statement.symbol] = names.fresh(statement.symbol)
        for statement in function.body.statements:
            if isinstance(statement, Label):
                routine.statements.append(
                    Label(names.fresh(statement.symbol), tuple(map(names.fresh, statement.targets)))
                )
                continue
            place = self.module.users_place(statement)
            is_users = place is not None and place is statement.location
            if place and place.line:
                line = place._replace(inlined_at=None) if place.inlined_at else place
            copy = names.instruction(statement, line if is_users else Location(0, 0, 0, line))
            if copy is None:
                continue
            if self._widens(function, statement) and isinstance(element := copy.operands[1], Register):
                widened, way = True, "read" if "load" in function.name else "write"
                routine.statements.append(copy._replace(opcode="probe", modifiers=(way,), operands=(Memory(element),)))
            elif widened and copy.opcode in ("ld", "atom") and is_strong(copy):
                copy = copy._replace(modifiers=(*copy.modifiers, WIDENED))
            if copy.opcode == "ret" and end:
                routine.statements.append(copy._replace(opcode="bra", modifiers=(), operands=(end,)))
            elif copy.opcode == "call":
                self._call(copy, routine, line, widened)
            else:
                routine.statements.append(copy)

    def _call(self, instruction: Instruction, routine: Routine, line: Location | None, widened: bool) -> None:
        call = Call.of(instruction)
        callee = self.module.functions.get(call.target.name) if isinstance(call.target, Symbol) else None
        if callee and (name := device_call_name(callee)):
            routine.statements += lower_device_call(name, callee, call, instruction, -next(self._instances))
        elif callee and callee in self._inlined:
            end = Symbol("return", -next(self._instances))
            formal: list[Operand] = [
                Register(each.name, each.type) if each.space == "reg" else Symbol(each.name)
                for each in callee.results + callee.parameters
            ]
            interface = dict(zip(formal, call.results + call.arguments, strict=False))
            self._copy(callee, routine, interface, end, line, widened)
            routine.statements.append(Label(end))
        elif callee and not callee.defined and callee.name in SYSTEM_CALLS:
            routine.statements += self._system_call(callee, call, instruction)
        else:
            routine.statements.append(instruction)

    def _system_call(self, callee: Function, call: Call, model: Instruction) -> Iterator[Instruction]:
        def step(opcode: str, modifiers: tuple[str, ...], *operands: Operand) -> Instruction:
            return model._replace(opcode=opcode, modifiers=modifiers, operands=operands)

        scope = -next(self._instances)
        arguments = [Register(each.name, each.type, scope) for each in callee.parameters]
        for register, argument in zip(arguments, call.arguments, strict=False):
            assert isinstance(argument, Symbol)
            yield step("ld", ("param", register.type), register, Memory(argument))
        result = Register("result", callee.results[0].type if callee.results else "b64", scope)
        yield step(callee.name, (), result, *arguments)
        for variable in call.results:
            assert isinstance(variable, Symbol)
            yield step("st", ("param", result.type), Memory(variable), result)


def instance_of(name: Register | Symbol) -> int:
    """The copy of a function that a name belongs to. A callee's has a higher number than its caller's."""
    return name.scope >> _INSTANCE_SHIFT


class _Renamer:
    """Gives the names of one copy of a function scopes that no other copy has."""

    def __init__(self, instance: int, interface: dict[Operand, Operand]) -> None:
        self.known = dict(interface)
        self._first_scope = instance << _INSTANCE_SHIFT
        self._starts: list[int] = []
        self._parts: list[Symbol] = []

    def fresh(self, symbol: Symbol) -> Symbol:
        return Symbol(symbol.name, self._first_scope + symbol.scope)

    def declare(self, variable: Variable, function: Function, starts: list[int] | None) -> dict[Symbol, Variable]:
        """A depot becomes a variable for each of its parts, at whose start any vector fits."""
        symbol = Symbol(variable.name, variable.scope)
        if starts is None:
            self.known[symbol] = self.fresh(symbol)
            return {self.fresh(symbol): variable}
        self._starts = starts
        self._parts = [self.fresh(Symbol(f"{variable.name}+{start}")) for start in starts]
        return {
            part: variable._replace(
                name=f"{function.name}+{start}",
                size=end - start if 0 <= start < variable.size else 0,
                align=max(math.gcd(start, variable.align), _VECTOR_BYTES),
            )
            for part, start, end in zip(self._parts, starts, [*starts[1:], variable.size], strict=True)
        }

    def instruction(self, original: Instruction, location: Location | None) -> Instruction | None:
        opcode, modifiers, operands = original.opcode, original.modifiers, original.operands
        if self._parts and operands and is_stack_pointer(operands[0]):
            return None
        if self._parts and (offset := offset_taken(original)) is not None:
            opcode, operands = "mov", (self._operand(operands[0]), self._parts[self._starts.index(offset)])
        else:
            operands = tuple(map(self._operand, operands))
        guard = self._operand(original.guard) if original.guard else None
        assert guard is None or isinstance(guard, Register | Negated)
        return Instruction(opcode, modifiers, operands, guard, location, original.start, original.end)

    def _operand(self, operand: Operand) -> Operand:
        if operand not in self.known:
            self.known[operand] = self._renamed(operand)
        return self.known[operand]

    def _renamed(self, operand: Operand) -> Operand:
        match operand:
            case Register(name, type_, scope):
                return Register(name, type_, self._first_scope + scope)
            case Symbol(name, scope, offset) if offset:
                whole = self._operand(Symbol(name, scope))
                return whole._replace(offset=offset) if isinstance(whole, Symbol) else operand
            case Memory(base, offset) if self._parts and is_stack_pointer(base):
                part = bisect.bisect(self._starts, offset) - 1
                return Memory(self._parts[part], offset - self._starts[part])
            case Memory(base, offset) if base:
                renamed = self._operand(base)
                return Memory(renamed, offset) if isinstance(renamed, Register | Symbol) else operand
            case Negated(predicate):
                return Negated(self._operand(predicate))
            case Pair(first, second):
                return Pair(self._operand(first), self._operand(second))
            case Vector(items):
                return Vector(tuple(map(self._operand, items)))
        return operand

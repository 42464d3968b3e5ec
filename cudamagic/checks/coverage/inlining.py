"""A kernel's code with the user's functions in place of their calls, where the compiler has left those in."""

import itertools
from collections.abc import Iterator, Mapping

from cudamagic.ptx.syntax import (
    BITS,
    Function,
    Instruction,
    Label,
    Memory,
    Module,
    Negated,
    Operand,
    Pair,
    Register,
    Symbol,
    Vector,
)
from cudamagic.ptx.uses import items

MOST_INLINED = 2000
"""Statements, in all. The calls that come after so many are left as they are."""

Statement = Instruction | Label


def inlined(module: Module, kernel: Function) -> list[Statement]:
    """Each instruction has a `start` of its own, which is no longer a place in the text."""
    statements = enumerate(_Inliner(module).expand(kernel, {}, (kernel,)))
    return [each._replace(start=index) if isinstance(each, Instruction) else each for index, each in statements]


class _Inliner:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._copies = itertools.count()
        self._room = MOST_INLINED

    def expand(
        self, function: Function, passed: Mapping[Symbol, str], callers: tuple[Function, ...]
    ) -> Iterator[Statement]:
        """`passed` names the registers that stand for the function's parameters and results."""
        copy, body = next(self._copies), function.body.statements
        labels = {each.symbol for each in body if isinstance(each, Label)}
        end = Symbol(f"end of {copy}")
        callees = {each: callee for each in function.instructions if (callee := self._callee(each, callers))}
        carried = {symbol: f"{symbol} of {copy}" for call in callees for symbol in _passed_by(call)}
        for original in body:
            statement = _renamed(original, copy, labels) if copy else original
            if isinstance(statement, Label):
                yield statement
            elif isinstance(original, Instruction) and (callee := callees.get(original)):
                own = (Symbol(each.name) for each in (*callee.results, *callee.parameters))
                given = dict(zip(own, map(carried.__getitem__, _passed_by(original)), strict=True))
                yield from self.expand(callee, given, (*callers, callee))
            elif statement.opcode == "ret" and copy:
                yield statement._replace(opcode="bra", operands=(end,))
            else:
                yield from _through_registers(statement, {**passed, **carried}) or [statement]
        yield Label(end)

    def _callee(self, call: Instruction, callers: tuple[Function, ...]) -> Function | None:
        """None unless it is a call that can be inlined."""
        if call.opcode != "call" or call.guard:
            return None
        name = next((operand.name for operand in call.operands if isinstance(operand, Symbol)), "")
        callee = self._module.functions.get(name)
        if callee is None or callee in callers or len(callee.body.statements) > self._room:
            return None
        parameters = {Symbol(each.name) for each in callee.parameters}
        is_users = any(each.location and each.location.file in self._module.user_files for each in callee.instructions)
        if not is_users or any(parameters.intersection(each.operands) for each in callee.instructions):
            return None  # it is the library's, or takes the address of a parameter
        self._room -= len(callee.body.statements)
        return callee


def _passed_by(call: Instruction) -> list[Symbol]:
    """Its results, then its arguments."""
    lists = (operand.items for operand in call.operands if isinstance(operand, Vector))
    return [item for each in lists for item in each if isinstance(item, Symbol)]


def _through_registers(instruction: Instruction, names: Mapping[Symbol, str]) -> list[Instruction]:
    """The moves that do what a load or store of one of `names` does; none for any other instruction."""
    if instruction.space != "param" or instruction.opcode not in ("ld", "st"):
        return []
    stores = instruction.opcode == "st"
    address, values = instruction.operands[:: 1 if stores else -1]
    if not isinstance(address, Memory) or address.base not in names:
        return []
    assert isinstance(address.base, Symbol)
    kind, moves = instruction.types[0], []
    for lane, value in enumerate(items(values)):
        carrier = Register(f"{names[address.base]} + {address.offset + lane * BITS[kind] // 8}", f"b{BITS[kind]}")
        operands = (carrier, value) if stores else (value, carrier)
        moves.append(instruction._replace(opcode="mov", modifiers=(kind,), operands=operands))
    return moves


def _renamed(statement: Statement, copy: int, labels: set[Symbol]) -> Statement:
    """With registers and labels that no other copy of a function has."""

    def label(symbol: Symbol) -> Symbol:
        return symbol._replace(name=f"{symbol.name} of {copy}") if symbol in labels else symbol

    def rename(operand: Operand) -> Operand:
        match operand:
            case Register():
                return operand._replace(name=f"{operand.name} of {copy}")
            case Symbol():
                return label(operand)
            case Memory(base=Register() as base):
                return operand._replace(base=base._replace(name=f"{base.name} of {copy}"))
            case Negated():
                return Negated(rename(operand.predicate))
            case Pair():
                return Pair(rename(operand.first), rename(operand.second))
            case Vector():
                return Vector(tuple(map(rename, operand.items)))
        return operand

    if isinstance(statement, Label):
        return Label(label(statement.symbol), tuple(map(label, statement.targets)))
    guard = statement.guard and rename(statement.guard)
    assert guard is None or isinstance(guard, Register | Negated)
    return statement._replace(operands=tuple(map(rename, statement.operands)), guard=guard)

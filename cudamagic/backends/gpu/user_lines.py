"""Which of the user's lines an instruction of the PTX works for."""

from cudamagic.diagnostics import Span
from cudamagic.ptx.analysis.calls import reached
from cudamagic.ptx.syntax import Function, Instruction, Location, Module, Symbol


def users_lines(module: Module, kernel: str, instruction: Instruction) -> list[Span]:
    """Several if it is in a library's function, which `kernel` calls from several places."""
    holder = next(each for each in module.functions.values() if each.start <= instruction.start < each.end)
    functions = reached(module, module.functions.get(kernel, holder), holder)
    calls = [each for function in functions for each in function.instructions if each.opcode == "call"]
    spans: dict[tuple[str | None, int], Span] = {}
    pending, seen = [instruction], set()
    for current in pending:
        if place := _users_place(module, current):
            span = Span.compiled(module.files[place.file], place.line, place.column)
            spans.setdefault((span.file, span.line), span)
        elif (caller := next(each for each in functions if each.start <= current.start < each.end)) not in seen:
            seen.add(caller)
            callers = [call for call in calls if Symbol(caller.name) in call.operands]
            pending += callers or _neighbours(module, caller, current)
    return list(spans.values())


def _users_place(module: Module, instruction: Instruction) -> Location | None:
    place = instruction.location
    while place and not (place.line and place.file in module.user_files):
        place = place.inlined_at
    return place


def _neighbours(module: Module, function: Function, instruction: Instruction) -> list[Instruction]:
    """An access that the optimiser made of several has no line, but the code just before it is for one of them."""
    return [each for each in function.instructions if each.start < instruction.start and _users_place(module, each)][
        -1:
    ]

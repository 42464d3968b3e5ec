"""Which names an instruction reads and sets, and how."""

from collections.abc import Container, Iterator

from cudamagic.ptx.syntax import Instruction, Integer, Memory, Negated, Operand, Pair, Register, Symbol, Vector

DEPOT = "__local_depot"  # the variable that holds all of a function's stack variables
_ORDERINGS = frozenset({"volatile", "relaxed", "acquire", "release", "mmio"})
_WITHOUT_RESULT = frozenset({"bra", "brx", "call", "bar", "barrier", "nanosleep", "stackrestore"})


def items(operand: Operand) -> tuple[Operand, ...]:
    """The elements of a vector; anything else is one."""
    return operand.items if isinstance(operand, Vector) else (operand,)


def spelt(operand: Operand) -> str:
    """The text of a register, a symbol, an integer or a negated predicate."""
    if isinstance(operand, Negated):
        return f"!{spelt(operand.predicate)}"
    assert isinstance(operand, Register | Symbol | Integer)
    return str(operand.value) if isinstance(operand, Integer) else operand.name


def leaves(operand: Operand | None) -> Iterator[Register | Symbol]:
    match operand:
        case Register() | Symbol():
            yield operand
        case Memory():
            yield from leaves(operand.base)
        case Negated():
            yield from leaves(operand.predicate)
        case Pair():
            yield from (*leaves(operand.first), *leaves(operand.second))
        case Vector():
            for item in operand.items:
                yield from leaves(item)


def registers(*operands: Operand | None) -> Iterator[Register]:
    for operand in operands:
        if isinstance(operand, Register):
            yield operand
        else:
            yield from (leaf for leaf in leaves(operand) if isinstance(leaf, Register))


def has_result(instruction: Instruction) -> bool:
    if not instruction.operands or isinstance(instruction.operands[0], Memory):
        return False
    return instruction.opcode not in _WITHOUT_RESULT or "red" in instruction.modifiers


def results(instruction: Instruction) -> list[Register]:
    return list(registers(instruction.operands[0])) if has_result(instruction) else []


def is_strong(instruction: Instruction) -> bool:
    """Whether an access is meant to meet other threads' accesses."""
    return instruction.opcode in ("atom", "red", "mbarrier") or not _ORDERINGS.isdisjoint(instruction.modifiers)


def rounds_down_in_library(instruction: Instruction, user_files: Container[int]) -> int:
    """The number to a multiple of which it rounds an address down, if it is from CUDA's headers; else 0."""
    place = instruction.location
    if instruction.name != "and.b64" or not place or (place.line and place.file in user_files):
        return 0
    mask = instruction.operands[2]
    return max(-mask.value, 0) if isinstance(mask, Integer) else 0


def is_stack_pointer(operand: Operand | None) -> bool:
    return isinstance(operand, Register) and operand.name in ("%SP", "%SPL")


def offset_taken(instruction: Instruction) -> int | None:
    """`add.u64 d, %SP, offset` is how the compiler takes a stack variable's address."""
    if instruction.opcode != "add" or instruction.modifiers != ("u64",):
        return None
    _, base, offset = instruction.operands
    return offset.value if is_stack_pointer(base) and isinstance(offset, Integer) else None

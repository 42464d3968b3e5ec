"""What state space a pointer is in, and conversions between spaces and between the blocks of a cluster."""

from dataclasses import replace

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter, engine_instruction
from cudamagic.backends.cpu.instructions.movement import SPACES
from cudamagic.backends.cpu.instructions.values import Value, put, read, select, sources
from cudamagic.backends.cpu.runtime import records
from cudamagic.ptx.syntax import BITS, Instruction, Symbol


def _number(pointer: Value) -> Value:
    """Of the allocation."""
    return pointer >> records.NUMBER_SHIFT


def is_shared(pointer: Value) -> Value:
    return _number(pointer) - records.DYNAMIC_SHARED < records.WHOLE_STACK - records.DYNAMIC_SHARED


def _is_local(pointer: Value) -> Value:
    return _number(pointer) - records.WHOLE_STACK < records.PARAMETERS - records.WHOLE_STACK


def _is_constant(emitter: RoutineWriter, pointer: Value) -> Value:
    found = pointer.resize(1).like(0)
    for name, variable in emitter.layout.variables.items():
        if variable.space == "const":
            found |= _number(pointer).equals(_number(read(emitter, Symbol(name), "u64")))
    return found


def _own_rank(emitter: RoutineWriter) -> Value:
    return Value(emitter, "i64", emitter.block_field("rank")).repeated(emitter.lanes)


def _rank_field(pointer: Value) -> Value:
    """Its block's rank + 1, or 0 for the thread's own block."""
    return (pointer & records.RANK_BITS) >> records.RANK_SHIFT


def _rank(emitter: RoutineWriter, pointer: Value) -> Value:
    field = _rank_field(pointer)
    return select(field.equals(0), _own_rank(emitter), field - 1)


def _shared_address(emitter: RoutineWriter, pointer: Value) -> Value:
    """The inverse of `RoutineWriter.generic`. It fits in 32 bits."""
    address = pointer & 0xFFFFFFFF
    return address + (_rank_field(pointer) << records.SHARED_RANK_SHIFT) if emitter.layout.maps_blocks else address


def _generic(emitter: RoutineWriter, operation: Instruction) -> Value:
    """The first operand after the destination, as a generic pointer."""
    source = operation.operands[1]
    address = read(emitter, source, *operation.types).resize(64)
    return replace(address, text=emitter.generic(address.text, operation.space, emitter.flow.origin(source)))


@engine_instruction("cvta", types=["u64"], modifiers=f"to {SPACES}", lanewise=True)
def convert_address(emitter: RoutineWriter, operation: Instruction) -> None:
    """Only shared addresses differ from generic ones."""
    if "to" not in operation.modifiers:
        put(emitter, operation, _generic(emitter, operation))
        return
    (pointer,) = sources(emitter, operation, "u64")
    put(emitter, operation, _shared_address(emitter, pointer) if operation.space == "shared" else pointer)


@engine_instruction("isspacep", modifiers=SPACES, lanewise=True)
def is_in_space(emitter: RoutineWriter, operation: Instruction) -> None:
    """A kernel's parameters lie in global memory, as do all pointers that lie nowhere else."""
    (pointer,) = sources(emitter, operation, "u64")
    match operation.space:
        case "shared" if "shared::cluster" in operation.modifiers:
            found = is_shared(pointer)
        case "shared":
            found = is_shared(pointer) & _rank(emitter, pointer).equals(_own_rank(emitter))
        case "local":
            found = _is_local(pointer)
        case "param":
            found = _number(pointer).equals(records.PARAMETERS)
        case "const":
            found = _is_constant(emitter, pointer)
        case _:
            found = ~(is_shared(pointer) | _is_local(pointer) | _is_constant(emitter, pointer))
    put(emitter, operation, found, "pred")


@engine_instruction("mapa", modifiers="shared::cluster")
def map_to_block(emitter: RoutineWriter, operation: Instruction) -> None:
    """The address of the same shared variable in another block of the cluster."""
    emitter.layout.uses.add("cluster")
    field = read(emitter, operation.operands[2], "u32").resize(64) + 1
    pointer = (_generic(emitter, operation) & ~records.RANK_BITS) | (field << records.RANK_SHIFT)
    if operation.space:
        pointer = _shared_address(emitter, pointer)
    put(emitter, operation, pointer.resize(BITS[operation.types[0]]))


@engine_instruction("getctarank", modifiers="shared::cluster")
def rank_of_block(emitter: RoutineWriter, operation: Instruction) -> None:
    put(emitter, operation, _rank(emitter, _generic(emitter, operation)).resize(32), "u32")

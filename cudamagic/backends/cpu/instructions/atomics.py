"""Atomics and fences."""

import functools
import itertools
from collections.abc import Callable

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter, engine_instruction
from cudamagic.backends.cpu.codegen.writer import SINK
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.instructions.addresses import is_shared
from cudamagic.backends.cpu.instructions.movement import SCOPES, SPACES
from cudamagic.backends.cpu.instructions.values import Value, read, select
from cudamagic.backends.cpu.runtime.records import GLOBAL, READS, STRONG, WRITES
from cudamagic.ptx.analysis.inlining import WIDENED
from cudamagic.ptx.syntax import BITS, Instruction, Memory, Operand, Register
from cudamagic.ptx.uses import items

ORDERINGS = "relaxed acquire release acq_rel"
_OPERATIONS = ("add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec")


def update(e: RoutineWriter, space: str | None, place: Operand, bits: int, change: Callable[[str], str]) -> str:
    """Replaces an integer in memory by `change` of it, and returns what it was."""
    checked = e.check(place, space, bits // 8, READS | WRITES | STRONG)
    is_private = space == "shared" or (checked.origin is not None and checked.origin.space != GLOBAL)
    old, new = update_at(e, checked.host, bits, change, is_private)
    e.observe(checked, e.value(f"icmp ne i{bits} {old}, {new}"))
    return old


def update_at(
    e: RoutineWriter, host: str, bits: int, change: Callable[[str], str], is_private: bool
) -> tuple[str, str]:
    """Returns the old and the new value. Memory that `is_private` is reached by no other core."""
    kind = f"i{bits}"
    pointer = e.value(f"inttoptr i64 {host} to {kind}*")
    attempt, done = e.name("b"), e.name("b")
    e.do(f"br label %{attempt}")
    e.enter(attempt)
    old = e.value(f"load volatile {kind}, {kind}* {pointer}")
    new = change(old)
    if is_private:
        e.do(f"store {kind} {new}, {kind}* {pointer}")
    else:
        outcome = e.value(f"cmpxchg {kind}* {pointer}, {kind} {old}, {kind} {new} seq_cst seq_cst")
        e.do(f"br i1 {e.value(f'extractvalue {{{kind}, i1}} {outcome}, 1')}, label %{done}, label %{attempt}")
        e.enter(done)
    return old, new


@engine_instruction(
    "atom red",
    modifiers=f"{SPACES} {SCOPES} {ORDERINGS} {' '.join(_OPERATIONS)} noftz L2::cache_hint v2 v4 v8 {WIDENED}",
)
def atomic(e: RoutineWriter, op: Instruction) -> None:
    """A vector must be aligned as a whole, but each of its elements is updated by itself."""
    result, place, value, *_ = op.operands if op.opcode == "atom" else (SINK, *op.operands)
    if not isinstance(place, Memory):
        raise Unsupported
    if "release" in op.modifiers or "acq_rel" in op.modifiers:
        e.fence()
    values, bits = items(value), BITS[op.types[0]]
    if len(values) > 1:
        e.check(place, op.space, op.nbytes, READS | WRITES | STRONG)
    for index, (target, each) in enumerate(zip(itertools.cycle(items(result)), values, strict=False)):
        element = place._replace(offset=place.offset + index * bits // 8)
        old = update(e, op.space, element, bits, functools.partial(changed, e, op, place, each))
        e.write(target, f"b{bits}", old)


def changed(e: RoutineWriter, op: Instruction, place: Memory, value: Operand, held: str) -> str:
    """What an element becomes."""
    (type_,) = op.types
    raw = f"b{BITS[type_]}"
    operand = read(e, value, raw)
    old = Value(e, operand.type, held)
    opcode = next(modifier for modifier in op.modifiers if modifier in _OPERATIONS)

    def computed(*modifiers: str) -> Value:
        scratch = Register("%atomic", raw)
        e.write(scratch, raw, held)
        e.execute(Instruction(opcode, (*modifiers, type_), (scratch, scratch, value)))
        return read(e, scratch, raw)

    match opcode:
        case "exch":
            return operand.text
        case "cas":
            return select(old.equals(operand), read(e, op.operands[3], raw), old).text
        case "inc":
            return select(old >= operand, 0, old + 1).text
        case "dec":
            return select(old - 1 >= operand, operand, old - 1).text
    # Single-precision sums flush subnormals in global memory, but not in shared memory.
    origin = e.flow.origin(place)
    if type_ != "f32" or op.space == "shared" or (origin and origin.space != GLOBAL):
        return computed().text
    if op.space or origin:
        return computed("ftz").text
    return select(is_shared(Value(e, "i64", e.address(place, None))), computed(), computed("ftz")).text


@engine_instruction("probe", modifiers="read write")
def probe(e: RoutineWriter, op: Instruction) -> None:
    """See `WIDENED`."""
    e.check(op.operands[0], None, 1, WRITES if "write" in op.modifiers else READS)


@engine_instruction("membar fence", modifiers=None)
def fence(e: RoutineWriter, op: Instruction) -> None:
    e.fence()

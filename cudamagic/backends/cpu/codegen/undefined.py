"""Follows what a shuffle takes from an absent lane through a routine's registers, up to where it is stored.

Correct code often takes such a value and drops it, or computes with it in lanes whose results nobody wants. So each
register that may hold one has a companion for its absence (see `inactive_lanes.py`). The trail is given up at a
branch, in a local array, at a call, at any other warp function, and where the value is packed with a defined one.
"""

import collections
import functools

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter
from cudamagic.backends.cpu.codegen.divergence import reached_by_all
from cudamagic.backends.cpu.codegen.writer import UNLIKELY
from cudamagic.backends.cpu.runtime import inactive_lanes
from cudamagic.backends.cpu.runtime.records import ALL_LANES, LOCAL
from cudamagic.ptx.syntax import BITS, Instruction, Integer, Memory, Operand, Register
from cudamagic.ptx.uses import items, registers, results

_STORES = frozenset({"st", "atom", "red"})
_ACROSS_LANES = frozenset({"vote", "match", "redux", "bar", "barrier", "mma", "wmma", "movmatrix", "ldmatrix"})
_UNCHANGED_BY_ZERO = frozenset({"add", "or", "xor"})
_ABSORBING = {"mul": 0, "mad": 0, "fma": 0, "and": 0, "or": 1}
_PACKINGS = frozenset({"shf", "prmt", "bfi", "cvt"})  # of their first two operands
_FIELD_MAKERS = frozenset({"shl", "shr", "and"})
_FIELD_KEEPERS = frozenset({"mov", "cvt", "or"})


def find_suspects(writer: RoutineWriter) -> None:
    """Gives each register that may be undefined its companion."""
    pending = [each for each in writer.routine.instructions if each.opcode == "shfl"]
    if pending and writer.routine.function.is_kernel and writer.layout.variant.whole_warps:
        certain = reached_by_all(writer.routine.statements)
        pending = [each for each in pending if not (id(each) in certain and _names_all_lanes(writer, each))]
    readers = collections.defaultdict(list)
    for step in writer.routine.instructions if pending else ():
        for register in registers(*_sources(writer, step)) if step.opcode not in _ACROSS_LANES else ():
            readers[register].append(step)
    while pending:
        step = pending.pop()
        for register in _set_by(writer, step)[: 1 if step.opcode == "shfl" else None]:
            if register not in writer.absences:
                writer.absences[register] = Register(f"{register.name}?", "b32", register.scope)
                pending += readers[register]


def _names_all_lanes(writer: RoutineWriter, shuffle: Instruction) -> bool:
    mask = shuffle.operands[-1]
    is_known = isinstance(mask, Integer) or mask in writer.invariants
    return is_known and writer.read(mask, "b32") == str(ALL_LANES)


def follow(writer: RoutineWriter, step: Instruction) -> None:
    """Comes before the instruction's own code. A shuffle sees to its result itself."""
    companions = [writer.absences[each] for each in _set_by(writer, step) if each in writer.absences]
    if step.opcode in _STORES:
        _check_store(writer, step)
    if companions and step.opcode != "shfl":
        word = "0" if step.opcode in _ACROSS_LANES else _of_result(writer, step)
        for companion in companions:
            writer.write(companion, "b32", word)


def _variable(writer: RoutineWriter, place: Operand) -> Register | None:
    """A local variable that is passed by reference stays in memory, but is followed as if it were a register."""
    origin = writer.flow.origin(place)
    if origin and writer.flow.is_plain_variable(origin):
        return Register(f"%frame+{origin.offset}", "b32")
    return None


def _set_by(writer: RoutineWriter, step: Instruction) -> list[Register]:
    variable = _variable(writer, step.operands[0]) if step.opcode == "st" else None
    return [variable] if variable else results(step)


def _sources(writer: RoutineWriter, step: Instruction) -> tuple[Operand, ...]:
    variable = _variable(writer, step.operands[1]) if step.opcode == "ld" else None
    return (variable,) if variable else step.operands[1:]


def _check_store(writer: RoutineWriter, store: Instruction) -> None:
    place, *values = store.operands[store.opcode == "atom" :]
    origin = writer.flow.origin(place)
    if not isinstance(place, Memory) or (origin and origin.space == LOCAL):
        return
    word = _of_operands(writer, *values)
    if not _UNCHANGED_BY_ZERO.isdisjoint(store.modifiers):
        word = _unless_it_may_be_added(writer, word)
    word = _either(writer, word, _of_operands(writer, place))
    if word != "0":
        arguments = writer.site("access")[0], writer.address(place, store.space), writer.convert((word, "i32"), "i64")
        with writer.when(writer.value(f"icmp ne i32 {word}, 0"), UNLIKELY):
            writer.runtime_rarely(inactive_lanes.store_undefined, "%block", "%thread", *arguments)


def _of_result(writer: RoutineWriter, step: Instruction) -> str:
    sources = _sources(writer, step)
    words = [_of_operands(writer, each) for each in sources]
    if set(words) <= {"0"}:
        return "0"
    if step.opcode in _PACKINGS or (step.opcode == "or" and _joins_fields(writer, step)):
        return _of_all(writer, *sources[:2])
    if step.opcode in ("mov", "st"):
        return _of_all(writer, *items(sources[0]))
    if step.opcode == "selp":
        chosen = writer.value(f"select i1 {writer.read(sources[2], 'pred')}, i32 {words[0]}, i32 {words[1]}")
        words = [chosen, words[2]]
    if step.opcode in _ABSORBING:
        words[:2] = [
            _unless_absorbed(writer, words[0], step, sources[1], words[1]),
            _unless_absorbed(writer, words[1], step, sources[0], words[0]),
        ]
        words[2:] = [_unless_it_may_be_added(writer, addend) for addend in words[2:]]
    if step.opcode in _UNCHANGED_BY_ZERO or step.name == "max.u32":
        words = [_unless_it_may_be_added(writer, each) for each in words]
    return functools.reduce(functools.partial(_either, writer), words)


def _joins_fields(writer: RoutineWriter, step: Instruction) -> bool:
    """Whether an `or` has an operand that was shifted or masked, unlike a reduction's or a condition's."""
    pending = list(registers(*step.operands[1:]))
    seen = set(pending)
    while pending:
        for definition in writer.flow.definitions.get(pending.pop(), ()):
            if definition.opcode in _FIELD_MAKERS:
                return True
            if definition.opcode in _FIELD_KEEPERS:
                pending += (new := set(registers(*definition.operands[1:])) - seen)
                seen |= new
    return False


def _of_operands(writer: RoutineWriter, *operands: Operand) -> str:
    words = (writer.absence_of(each) for each in registers(*operands))
    return functools.reduce(functools.partial(_either, writer), words, "0")


def _of_all(writer: RoutineWriter, *parts: Operand) -> str:
    """Bits are not told apart, and those that are used later may be just the defined ones."""
    words = [writer.absence_of(each) for each in registers(*parts)] or ["0"]
    return functools.reduce(lambda one, other: writer.call("i32", "llvm.umin.i32", f"i32 {one}", f"i32 {other}"), words)


def _either(writer: RoutineWriter, one: str, other: str) -> str:
    if "0" in (one, other):
        return other if one == "0" else one
    return writer.call("i32", "llvm.umax.i32", f"i32 {one}", f"i32 {other}")


def _unless_it_may_be_added(writer: RoutineWriter, word: str) -> str:
    if word == "0":
        return word
    flag = writer.value(f"and i32 {word}, {inactive_lanes.MAY_BE_ADDED}")
    return writer.value(f"select i1 {writer.value(f'icmp eq i32 {flag}, 0')}, i32 {word}, i32 0")


def _unless_absorbed(writer: RoutineWriter, word: str, step: Instruction, factor: Operand, factors_word: str) -> str:
    """Code without branches drops a value by a factor of 0, or by a condition that settles the outcome alone."""
    if word == "0":
        return word
    bits = BITS[step.types[0]]
    value = writer.read(factor, f"b{bits}" if bits > 1 else "pred")
    if "f" in step.types[0]:
        value = writer.value(f"shl i{bits} {value}, 1")  # a zero of either sign
    absorbs = writer.value(f"icmp eq i{bits} {value}, {_ABSORBING[step.opcode]}")
    absorbs = writer.value(f"and i1 {absorbs}, {writer.value(f'icmp eq i32 {factors_word}, 0')}")
    return writer.value(f"select i1 {absorbs}, i32 0, i32 {word}")

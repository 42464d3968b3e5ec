"""The barrier objects that live in shared memory.

https://docs.nvidia.com/cuda/parallel-thread-execution/#parallel-synchronization-and-communication-instructions-mbarrier
"""

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter, engine_instruction
from cudamagic.backends.cpu.instructions.atomics import ORDERINGS, update
from cudamagic.backends.cpu.instructions.movement import SCOPES, SPACES
from cudamagic.backends.cpu.runtime import pending_copies
from cudamagic.backends.cpu.runtime.records import READS, STRONG, WRITES
from cudamagic.ptx.syntax import Instruction, Integer, Operand

# An object holds the arrivals still pending, those that each phase expects, the bytes awaited, and its phase.
_COUNT = (1 << 20) - 1
_EXPECTED_SHIFT = 20
_BYTES_SHIFT = 40
_PHASE = 1 << 63
_OUTSTANDING = _PHASE - (1 << _BYTES_SHIFT) + _COUNT

_ANYWHERE = f"{SPACES} {SCOPES} {ORDERINGS}"


def _count(e: RoutineWriter, operand: Operand, factor: int) -> str:
    return e.value(f"mul i64 {e.convert((e.read(operand, 'u32'), 'i32'), 'i64')}, {factor}")


def _advance(e: RoutineWriter, place: Operand, space: str | None, step: str) -> str:
    """Adds `step` to an object, and starts its next phase if nothing is outstanding. Returns what it held."""

    def change(old: str) -> str:
        counts = e.value(f"and i64 {e.value(f'add i64 {old}, {step}')}, {_PHASE - 1}")
        state = e.value(f"or i64 {counts}, {e.value(f'and i64 {old}, {_PHASE}')}")
        expected = e.value(f"and i64 {e.value(f'lshr i64 {state}, {_EXPECTED_SHIFT}')}, {_COUNT}")
        next_phase = e.value(f"or i64 {e.value(f'xor i64 {state}, {_PHASE}')}, {expected}")
        is_complete = e.value(f"icmp eq i64 {e.value(f'and i64 {state}, {_OUTSTANDING}')}, 0")
        return e.value(f"select i1 {is_complete}, i64 {next_phase}, i64 {state}")

    e.fence()
    return update(e, space, place, 64, change)


@engine_instruction("mbarrier", modifiers=f"init inval {SPACES}")
def create(e: RoutineWriter, op: Instruction) -> None:
    if "init" in op.modifiers:
        state = _count(e, op.operands[1], (1 << _EXPECTED_SHIFT) + 1)
        e.write_memory(e.check(op.operands[0], op.space, 8, WRITES | STRONG), "i64", state)


@engine_instruction("mbarrier", modifiers=f"expect_tx complete_tx {_ANYWHERE}")
def await_bytes(e: RoutineWriter, op: Instruction) -> None:
    place, nbytes = op.operands
    if "expect_tx" in op.modifiers:
        _advance(e, place, op.space, _count(e, nbytes, 1 << _BYTES_SHIFT))
    else:
        complete_bytes(e, place, op.space, nbytes)


def complete_bytes(e: RoutineWriter, place: Operand, space: str | None, nbytes: Operand) -> None:
    _advance(e, place, space, _count(e, nbytes, -1 << _BYTES_SHIFT))


@engine_instruction("mbarrier", modifiers=f"arrive arrive_drop expect_tx noComplete {_ANYWHERE}")
def arrive(e: RoutineWriter, op: Instruction) -> None:
    token, place, count = (*op.operands, Integer(1))[:3]
    arrival = -1 - (("arrive_drop" in op.modifiers) << _EXPECTED_SHIFT)
    if "expect_tx" in op.modifiers:
        step = e.value(f"add i64 {_count(e, count, 1 << _BYTES_SHIFT)}, {arrival}")
    else:
        step = _count(e, count, arrival)
    e.write(token, "b64", _advance(e, place, op.space, step))


@engine_instruction("cp", modifiers=f"async mbarrier arrive noinc {SPACES}")
def arrive_after_copies(e: RoutineWriter, op: Instruction) -> None:
    """The copies are already made. Without `noinc`, this adds an arrival as well as making one."""
    e.track_copies(pending_copies.hand_copies_over, "%thread")
    _advance(e, op.operands[0], op.space, "-1" if "noinc" in op.modifiers else "0")


@engine_instruction("mbarrier", modifiers=f"test_wait try_wait parity {_ANYWHERE}")
def test(e: RoutineWriter, op: Instruction) -> None:
    passed, place, token, *_ = op.operands
    state = e.read_memory(e.check(place, op.space, 8, READS | STRONG), "i64")
    awaited = e.read(token, "b64")
    if "parity" in op.modifiers:
        awaited = e.value(f"shl i64 {awaited}, 63")
    is_complete = e.value(f"icmp slt i64 {e.value(f'xor i64 {state}, {awaited}')}, 0")
    with e.when(is_complete):
        e.track_copies(pending_copies.finish_handed_over)
    e.write(passed, "pred", is_complete)


@engine_instruction("mbarrier", modifiers="pending_count")
def pending_count(e: RoutineWriter, op: Instruction) -> None:
    count, token = op.operands
    e.write(count, "b32", e.value(f"and i32 {e.read(token, 'b32')}, {_COUNT}"))

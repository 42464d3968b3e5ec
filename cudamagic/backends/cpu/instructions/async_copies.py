"""Asynchronous copies. They are made at once, and `pending_copies.py` finds a use that comes before the wait.

https://docs.nvidia.com/cuda/parallel-thread-execution/#data-movement-and-conversion-instructions-asynchronous-copy
"""

from cudamagic.backends.cpu.codegen.accesses import Access, RoutineWriter, engine_instruction
from cudamagic.backends.cpu.emitter import Unsupported
from cudamagic.backends.cpu.instructions.mbarrier import complete_bytes
from cudamagic.backends.cpu.instructions.movement import CACHE_HINTS, SPACES
from cudamagic.backends.cpu.runtime import pending_copies
from cudamagic.backends.cpu.runtime.records import RACE, READS, WRITES
from cudamagic.ptx.syntax import Instruction, Integer, Operand, Register

_BULK_BYTES = 16


@engine_instruction("cp", modifiers="async commit_group wait_group wait_all")
def commit_or_wait(e: RoutineWriter, op: Instruction) -> None:
    if "wait_group" not in op.modifiers:
        e.track_copies(pending_copies.commit_copies, "%thread")
    if "commit_group" not in op.modifiers:
        e.track_copies(pending_copies.wait_for_copies, "%thread", e.read(op.operands[0], "b64") if op.operands else "0")


def copy_operands(op: Instruction) -> tuple[Operand, Operand, int, Operand | None]:
    """The destination, the source, the number of bytes, and what limits those that are read."""
    destination, source, size, *limit = op.operands[:-1] if "L2::cache_hint" in op.modifiers else op.operands
    if not isinstance(size, Integer):
        raise Unsupported
    return destination, source, size.value, limit[0] if limit else None


@engine_instruction("cp", modifiers=f"async {SPACES} {CACHE_HINTS}")
def copy(e: RoutineWriter, op: Instruction) -> None:
    destination, source, nbytes, limit = copy_operands(op)
    wanted = str(nbytes) if limit is None else _bytes_wanted(e, limit, nbytes)
    if wanted == str(nbytes):
        data = e.read_memory(e.check(source, "global", nbytes, READS), f"i{8 * nbytes}")
    else:
        data = _read_prefix(e, source, nbytes, wanted)
    _write(e, e.check(destination, "shared", nbytes, WRITES), data, queue="%thread")


def _bytes_wanted(e: RoutineWriter, limit: Operand, nbytes: int) -> str:
    """`limit` is their number, or a predicate that asks for none."""
    if isinstance(limit, Integer) or (isinstance(limit, Register) and limit.type != "pred"):
        return e.read(limit, "u32")
    return e.value(f"select i1 {e.read(limit, 'pred')}, i32 0, i32 {nbytes}")


def _read_prefix(e: RoutineWriter, source: Operand, nbytes: int, wanted: str) -> str:
    """The first `wanted` bytes, then zeros. The rest may lie past the end of the array, and is not touched."""
    bits = f"i{8 * nbytes}"
    start, origin, data = e.address(source, "global"), e.flow.origin(source), "0"
    for index in range(nbytes):
        before = e.label
        with e.when(e.value(f"icmp ugt i32 {wanted}, {index}")):
            if not index:  # the source must be aligned as for a whole copy
                is_aligned = e.value(f"icmp eq i64 {e.value(f'and i64 {start}, {nbytes - 1}')}, 0")
                with e.when(e.value(f"xor i1 {is_aligned}, true")):
                    e.check_pointer(start, origin, nbytes, READS)
            byte = e.read_memory(e.check_pointer(e.value(f"add i64 {start}, {index}"), origin, 1, READS), "i8")
            placed = e.value(f"shl {bits} {e.convert((byte, 'i8'), bits)}, {8 * index}")
            inside = e.label
        data = e.value(f"or {bits} {data}, {e.value(f'phi {bits} [0, %{before}], [{placed}, %{inside}]')}")
    return data


def _write(e: RoutineWriter, target: Access, data: str, queue: str) -> None:
    e.write_memory(target, f"i{8 * target.nbytes}", data)
    if not e.layout.waives(RACE, e.instruction):
        e.track_copies(
            pending_copies.begin_copy, "%thread", queue, e.allocation(target), target.host, str(target.nbytes)
        )


@engine_instruction("cp", modifiers="async bulk commit_group wait_group read")
@engine_instruction("cp", modifiers="async bulk prefetch L2 global L2::cache_hint")
def bulk_without_effect(e: RoutineWriter, op: Instruction) -> None:
    """A bulk group holds only copies to global memory, which are not followed."""


@engine_instruction("cp", modifiers=f"async bulk mbarrier::complete_tx::bytes bulk_group {SPACES} {CACHE_HINTS}")
def copy_in_bulk(e: RoutineWriter, op: Instruction) -> None:
    spaces = [each.partition("::")[0] for each in op.modifiers if each in SPACES.split()]
    places, size = op.operands[:2], e.convert((e.read(op.operands[2], "u32"), "i32"), "i64")
    starts = [e.address(place, space) for place, space in zip(places, spaces, strict=True)]
    before, following = e.label, e.name("%v")
    test, step, again, done = (e.name("b") for _ in range(4))
    e.do(f"br label %{test}")
    e.enter(test)
    offset = e.value(f"phi i64 [0, %{before}], [{following}, %{again}]")
    e.do(f"br i1 {e.value(f'icmp ult i64 {offset}, {size}')}, label %{step}, label %{done}")
    e.enter(step)
    destination, source = (e.value(f"add i64 {start}, {offset}") for start in starts)
    data = e.read_memory(e.check_pointer(source, e.flow.origin(places[1]), _BULK_BYTES, READS), "i128")
    target = e.check_pointer(destination, e.flow.origin(places[0]), _BULK_BYTES, WRITES)
    _write(e, target, data, queue=e.launch_field("threads"))
    e.do(f"br label %{again}")
    e.enter(again)
    e.do(f"{following} = add i64 {offset}, {_BULK_BYTES}")
    e.do(f"br label %{test}")
    e.enter(done)
    if "bulk_group" not in op.modifiers:
        complete_bytes(e, op.operands[3], "shared", op.operands[2])

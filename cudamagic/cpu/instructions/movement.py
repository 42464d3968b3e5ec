"""Moves, loads and stores."""

from cudamagic.cpu.emitter import LLVM_TYPES, Unsupported
from cudamagic.cpu.instructions.values import join, put, read
from cudamagic.cpu.runtime import records
from cudamagic.cpu.runtime.records import CONVERGENCE, LOCAL, READS, SHARED, STRONG, WRITES
from cudamagic.cpu.translation.accesses import RoutineWriter, engine_instruction
from cudamagic.cpu.translation.dataflow import is_strong
from cudamagic.ptx.syntax import BITS, Instruction, Operand
from cudamagic.ptx.uses import items

SPACES = "global local const param param::entry param::func shared shared::cta shared::cluster"
SCOPES = "cta cluster gpu sys"
CACHE_HINTS = (
    "ca cg cs lu cv wb wt nc L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate "
    "L2::evict_normal L2::evict_first L2::evict_last L2::cache_hint L2::64B L2::128B L2::256B"
)
_ACCESS = f"{SPACES} {SCOPES} {CACHE_HINTS} weak volatile relaxed acquire release mmio v2 v4 v8"


@engine_instruction("mov")
def move(e: RoutineWriter, op: Instruction) -> None:
    """Between a register and a vector, it packs or unpacks."""
    (type_,) = op.types
    destinations, sources = map(items, op.operands)
    part = BITS[type_] // max(len(destinations), len(sources))
    if len(destinations) > 1:
        for destination, field in zip(destinations, read(e, sources[0], f"b{BITS[type_]}").split(part), strict=True):
            e.write(destination, f"b{part}", field.text)
    elif len(sources) > 1:
        put(e, op, join([read(e, source, f"b{part}") for source in sources]), f"b{BITS[type_]}")
    else:
        e.write(destinations[0], type_, e.read(sources[0], type_))


def _strength(e: RoutineWriter, op: Instruction, place: Operand) -> int:
    """Old warp-synchronous code counts on lanes making each volatile access together, so they do."""
    origin = e.flow.origin(place)
    if "volatile" in op.modifiers and not (origin and origin.space == LOCAL):
        e.wait(CONVERGENCE)
        if origin and origin.space == SHARED and not e.layout.signals and not e.flow.has_atomics(origin):
            return records.IN_STEP
    return STRONG if is_strong(op) or id(op) in e.flow.validated else 0


@engine_instruction("ld ldu", modifiers=_ACCESS)
def load(e: RoutineWriter, op: Instruction) -> None:
    (type_,) = op.types
    destinations, place = items(op.operands[0]), op.operands[1]
    count, element = len(destinations), LLVM_TYPES[type_]
    checked = e.check(place, op.space, count * BITS[type_] // 8, READS | _strength(e, op, place))
    if count == 1:
        e.write(destinations[0], type_, e.read_memory(checked, element))
        return
    vector = f"<{count} x {element}>"
    loaded = e.read_memory(checked, vector)
    for index, destination in enumerate(destinations):
        e.write(destination, type_, e.value(f"extractelement {vector} {loaded}, i32 {index}"))


@engine_instruction("st", modifiers=_ACCESS)
def store(e: RoutineWriter, op: Instruction) -> None:
    (type_,) = op.types
    place, sources = op.operands[0], items(op.operands[1])
    count, element = len(sources), LLVM_TYPES[type_]
    if "release" in op.modifiers:
        e.fence()
    checked = e.check(place, op.space, count * BITS[type_] // 8, WRITES | _strength(e, op, place))
    if count == 1:
        e.write_memory(checked, element, e.read(sources[0], type_))
        return
    vector, value = f"<{count} x {element}>", "zeroinitializer"
    for index, source in enumerate(sources):
        value = e.value(f"insertelement {vector} {value}, {element} {e.read(source, type_)}, i32 {index}")
    e.write_memory(checked, vector, value)


@engine_instruction(
    "prefetch prefetchu applypriority discard createpolicy nanosleep pmevent setmaxnreg griddepcontrol", modifiers=None
)
def hint(e: RoutineWriter, op: Instruction) -> None:
    """These only affect speed."""


@engine_instruction("cp", modifiers=f"async commit_group wait_group wait_all {SPACES} {CACHE_HINTS}")
def copy_asynchronously(e: RoutineWriter, op: Instruction) -> None:
    """The copy is made at once, so there is never anything to wait for."""
    if not op.space:
        return
    destination, source, size, *rest = op.operands
    rest = rest[:-1] if "L2::cache_hint" in op.modifiers else rest
    text = e.read(size, "u32")
    if not text.isdigit():
        raise Unsupported
    nbytes = int(text)
    bits = f"i{8 * nbytes}"
    wanted = text
    if rest and getattr(rest[0], "type", "") == "pred":
        wanted = e.value(f"select i1 {e.read(rest[0], 'pred')}, i32 0, i32 {nbytes}")
    elif rest:
        wanted = e.read(rest[0], "u32")
    data = e.read_memory(e.check(source, "global", nbytes, READS), bits) if wanted == text else None
    data = data or _read_prefix(e, source, nbytes, wanted)
    e.write_memory(e.check(destination, "shared", nbytes, WRITES), bits, data)


def _read_prefix(e: RoutineWriter, source: Operand, nbytes: int, wanted: str) -> str:
    """The first `wanted` bytes, then zeros. The rest may lie past the end of the array, and is not touched."""
    bits = f"i{8 * nbytes}"
    start, origin, data = e.address(source, "global"), e.flow.origin(source), "0"
    for index in range(nbytes):
        before = e.label
        with e.when(e.value(f"icmp ugt i32 {wanted}, {index}")):
            byte = e.read_memory(e.check_pointer(e.value(f"add i64 {start}, {index}"), origin, 1, READS), "i8")
            placed = e.value(f"shl {bits} {e.convert((byte, 'i8'), bits)}, {8 * index}")
            inside = e.label
        data = e.value(f"or {bits} {data}, {e.value(f'phi {bits} [0, %{before}], [{placed}, %{inside}]')}")
    return data

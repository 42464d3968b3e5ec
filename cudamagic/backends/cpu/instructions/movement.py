"""Moves, loads and stores."""

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter, engine_instruction
from cudamagic.backends.cpu.codegen.layout import Origin
from cudamagic.backends.cpu.emitter import LLVM_TYPES
from cudamagic.backends.cpu.instructions.values import join, put, read
from cudamagic.backends.cpu.runtime import records
from cudamagic.backends.cpu.runtime.records import CONVERGENCE, LOCAL, READS, SHARED, STRONG, WRITES
from cudamagic.ptx.analysis.inlining import WIDENED
from cudamagic.ptx.syntax import BITS, Instruction, Operand
from cudamagic.ptx.uses import is_strong, items

SPACES = "global local const param param::entry param::func shared shared::cta shared::cluster"
SCOPES = "cta cluster gpu sys"
CACHE_HINTS = (
    "ca cg cs lu cv wb wt nc L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate "
    "L2::evict_normal L2::evict_first L2::evict_last L2::cache_hint L2::64B L2::128B L2::256B"
)
_ACCESS = f"{SPACES} {SCOPES} {CACHE_HINTS} weak volatile relaxed acquire release mmio v2 v4 v8 {WIDENED}"


@engine_instruction("mov", lanewise=True)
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


def counts_on_step(e: RoutineWriter, op: Instruction, origin: Origin | None) -> bool:
    """Whether an access is volatile for the sake of its own warp, in a kernel that has no lock or flag."""
    if "volatile" not in op.modifiers or origin is None or origin.space != SHARED:
        return False
    return not (e.layout.signals or e.flow.has_atomics(origin))


def _strength(e: RoutineWriter, op: Instruction, place: Operand) -> int:
    """Old warp-synchronous code counts on lanes making each volatile access together, so they do."""
    origin = e.flow.origin(place)
    if "volatile" in op.modifiers and not (origin and origin.space == LOCAL):
        e.wait(CONVERGENCE)
        if counts_on_step(e, op, origin):
            return records.IN_STEP
        if op.in_library and (not origin or origin.space == SHARED):  # CUDA 12's CUB counts on it too
            return STRONG | records.IN_STEP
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
    "prefetch prefetchu applypriority discard createpolicy nanosleep pmevent setmaxnreg griddepcontrol",
    modifiers=None,
    lanewise=True,
)
def hint(e: RoutineWriter, op: Instruction) -> None:
    """These only affect speed."""

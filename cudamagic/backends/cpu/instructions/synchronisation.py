"""Barriers, and the instructions by which the lanes of a warp work together."""

import functools
import re

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter, engine_instruction
from cudamagic.backends.cpu.codegen.writer import is_literal
from cudamagic.backends.cpu.instructions.formats import canonical
from cudamagic.backends.cpu.instructions.values import Value, read, select
from cudamagic.backends.cpu.runtime import barriers, records
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.ptx.syntax import BITS, Instruction, Module, Operand, Pair, Register

_LANES = f"<{WARP_SIZE} x i32>"
_FLAGS = f"<{WARP_SIZE} x i1>"
_TAKES_A_WIDTH = re.compile(r"\d__shfl(_up|_down|_xor)?(_sync)?[A-Za-z\d]")  # in a mangled name
IDENTITIES = {"add": 0, "or": 0, "xor": 0, "and": -1, "umin": -1, "umax": 0, "smin": 2**31 - 1, "smax": -(2**31)}


@engine_instruction("bar", modifiers="warp sync")
def warp_or_block_barrier(e: RoutineWriter, op: Instruction) -> None:
    if "warp" in op.modifiers:
        e.exchange([], e.read(op.operands[0], "b32"))
    else:
        barrier(e, op)


@engine_instruction("bar barrier", modifiers="cta sync arrive red popc and or aligned")
def barrier(e: RoutineWriter, op: Instruction) -> None:
    votes = "red" in op.modifiers
    number, *count = op.operands[1:-1] if votes else op.operands
    operand = e.read(number, "u32")
    if count or not is_literal(operand):
        threads = e.value(f"and i32 {e.read(count[0], 'u32')}, 4095") if count else "0"
        shifted = e.value(f"shl i32 {threads}, {records.BARRIER_COUNT_SHIFT}")
        operand = e.value(f"or i32 {e.value(f'urem i32 {operand}, {records.BARRIERS}')}, {shifted}")
    if votes:
        vote = e.value(f"select i1 {e.read(op.operands[-1], 'pred')}, i32 {1 << records.BARRIER_VOTE_SHIFT}, i32 0")
        operand = e.value(f"or i32 {operand}, {vote}")
    is_aligned = op.opcode == "bar" or "aligned" in op.modifiers
    kind = records.ALIGNED_BARRIER if is_aligned else records.BARRIER
    if "arrive" in op.modifiers:
        kind = records.ARRIVAL
        e.layout.uses.add("counts")
    e.wait(kind, operand)
    if "popc" in op.modifiers:
        e.write(op.operands[0], "u32", e.convert((e.get("votes"), "i64"), "i32"))
    elif votes:
        test = f"eq i64 {e.get('voters')}" if "and" in op.modifiers else "ne i64 0"
        e.write(op.operands[0], "pred", e.value(f"icmp {test}, {e.get('votes')}"))


@engine_instruction("barrier", modifiers="cluster arrive wait release relaxed acquire aligned")
def cluster_barrier(e: RoutineWriter, op: Instruction) -> None:
    e.layout.uses.update(("cluster", "counts"))
    if "wait" in op.modifiers:
        e.wait(records.CLUSTER)
        e.set("acquired", 1)
    else:
        e.fence()
        e.runtime(barriers.arrive_in_cluster, "%block", "%thread")


@engine_instruction("activemask")
def active_mask(e: RoutineWriter, op: Instruction) -> None:
    e.wait(records.CONVERGENCE)
    e.write(op.operands[0], "b32", _members(e))


def _members(e: RoutineWriter) -> str:
    return e.convert((e.get("members"), "i64"), "i32")


def _with_mask(e: RoutineWriter, op: Instruction) -> tuple[Operand, ...]:
    """The operands. Before compute capability 7.0 there are forms without `sync`, for whichever lanes are active."""
    if "sync" in op.modifiers:
        return op.operands
    active = Register("%active", "b32")
    e.execute(Instruction("activemask", ("b32",), (active,)))
    return *op.operands, active


def split_results(operand: Operand) -> tuple[Operand, Operand | None]:
    return (operand.first, operand.second) if isinstance(operand, Pair) else (operand, None)


def _row(e: RoutineWriter, table: str, word: int = 0) -> str:
    """What every lane offered; 0 for a lane that took no part."""
    first = e.value(f"getelementptr i32, i32* {table}, i32 {word * WARP_SIZE}")
    return e.value(f"load {_LANES}, {_LANES}* {e.value(f'bitcast i32* {first} to {_LANES}*')}, align 4")


def _splat(e: RoutineWriter, value: str) -> str:
    first = e.value(f"insertelement {_LANES} zeroinitializer, i32 {value}, i32 0")
    return e.value(f"shufflevector {_LANES} {first}, {_LANES} zeroinitializer, {_LANES} zeroinitializer")


def _lanes_equal_to(e: RoutineWriter, row: str, value: str) -> str:
    return e.value(f"bitcast {_FLAGS} {e.value(f'icmp eq {_LANES} {row}, {_splat(e, value)}')} to i32")


def source_lane(shuffle: Instruction, lane: Value, distance: Value, limits: Value) -> tuple[Value, Value]:
    """The lane that a shuffle reads, and whether the one that it names is in range. If not, it reads its own."""
    step, segment = distance & 31, (limits >> 8) & 31
    first, within = lane & segment, segment ^ 31
    if "idx" in shuffle.modifiers:
        source = first | (step & within)
    else:
        source = lane.apply(
            "sub" if "up" in shuffle.modifiers else "add" if "down" in shuffle.modifiers else "xor", step
        )
    in_range = source.compare("sge" if "up" in shuffle.modifiers else "sle", first | (limits & within))
    return select(in_range, source, lane), in_range


def checks_width(e: RoutineWriter, shuffle: Instruction) -> bool:
    """Only `__shfl_sync` and its kin take a width. In PTX, as CUB writes it, any segment mask is legal."""
    is_wanted = e.layout.variant.sanitize and shuffle.in_library and not e.layout.waives(records.BAD_WIDTH, shuffle)
    return is_wanted and any(shuffle.start in each for each in _shuffle_functions(e.layout.module))


@functools.lru_cache(maxsize=4)
def _shuffle_functions(module: Module) -> list[range]:
    """Where the text of each lies."""
    return [range(each.start, each.end) for each in module.functions.values() if _TAKES_A_WIDTH.search(each.name)]


def width_of(limits: Value) -> tuple[Value, Value]:
    """The width from which CUDA's headers made `(32 - width) << 8 | clamp`, and whether CUDA leaves it undefined."""
    width = (WARP_SIZE - (limits.with_sign() >> 8)).with_sign(False)
    return width, (width - 1 >= WARP_SIZE) | ((width & width - 1) > 0)


@engine_instruction("shfl", modifiers="sync up down bfly idx")
def shuffle(e: RoutineWriter, op: Instruction) -> None:
    """https://docs.nvidia.com/cuda/parallel-thread-execution/#data-movement-and-conversion-instructions-shfl-sync"""
    destination, value, distance, limits, mask = _with_mask(e, op)
    result, flag = split_results(destination)
    companion = e.absences.get(result) if isinstance(result, Register) else None
    distance = e.original(distance)
    table = e.exchange([e.read(value, "b32"), *([e.absence_of(value)] if companion else [])], e.read(mask, "b32"))
    e.layout.sites[-1].offers_absence = companion is not None
    source, in_range = source_lane(op, Value(e, "i32", e.lane()), read(e, distance, "b32"), read(e, limits, "b32"))
    chosen = source.resize(64).text
    if checks_width(e, op):
        width, is_undefined = width_of(read(e, limits, "b32"))
        e.report_if(is_undefined.text, records.BAD_WIDTH, "mask", width.with_sign().resize(64).text)
    if "idx" in op.modifiers and is_literal(e.read(distance, "b32")) and e.layout.variant.sanitize:
        # Other shuffles often read absent lanes and ignore what they get, but not a broadcast from a fixed one.
        named = e.read(mask, "b64")
        is_named = e.value(f"trunc i64 {e.value(f'lshr i64 {named}, {chosen}')} to i1")
        both = e.value(f"or i64 {e.value(f'shl i64 {named}, 32')}, {chosen}")
        e.report_if(e.value(f"xor i1 {is_named}, true"), records.SOURCE_NOT_IN_MASK, "mask", both)
    offer = e.value(f"getelementptr i32, i32* {table}, i64 {chosen}")
    e.take_from_lane(chosen)
    e.write(result, "b32", e.value(f"load i32, i32* {offer}"))
    if companion:
        absences = e.hoister.value(f"getelementptr i32, i32* {table}, i64 {WARP_SIZE}")
        absence = e.value(f"getelementptr i32, i32* {absences}, i64 {chosen}")
        e.write(companion, "b32", e.value(f"load i32, i32* {absence}"))
    if flag:
        e.write(flag, "pred", in_range.text)


@engine_instruction("elect", modifiers="sync")
def elect(e: RoutineWriter, op: Instruction) -> None:
    e.exchange([], e.read(op.operands[1], "b32"))
    leader = e.call("i32", "llvm.cttz.i32", f"i32 {_members(e)}", "i1 false")
    result, flag = split_results(op.operands[0])
    e.write(result, "b32", leader)
    if flag:
        e.write(flag, "pred", e.value(f"icmp eq i32 {leader}, {e.lane()}"))


@engine_instruction("vote", modifiers="sync all any uni ballot")
def vote(e: RoutineWriter, op: Instruction) -> None:
    destination, predicate, mask = _with_mask(e, op)
    table = e.exchange([e.convert((e.read(predicate, "pred"), "i1"), "i32")], e.read(mask, "b32"))
    ballot = _lanes_equal_to(e, _row(e, table), "1")
    if "ballot" in op.modifiers:
        e.write(destination, "b32", ballot)
        return
    every, some = e.value(f"icmp eq i32 {ballot}, {_members(e)}"), e.value(f"icmp ne i32 {ballot}, 0")
    result = (
        every if "all" in op.modifiers else some if "any" in op.modifiers else e.value(f"icmp eq i1 {every}, {some}")
    )
    e.write(destination, "pred", result)


@engine_instruction("match", modifiers="sync any all")
def match(e: RoutineWriter, op: Instruction) -> None:
    destination, value, mask = op.operands

    def words() -> list[str]:
        whole = e.read(value, "b64")
        return [
            e.convert((e.value(f"lshr i64 {whole}, {shift}"), "i64"), "i32")
            for shift in range(0, BITS[op.types[0]], 32)
        ]

    table = e.exchange(words(), e.read(mask, "b32"))
    alike = members = _members(e)
    for index, word in enumerate(words()):
        alike = e.value(f"and i32 {alike}, {_lanes_equal_to(e, _row(e, table, index), word)}")
    result, flag = split_results(destination)
    if "any" in op.modifiers:
        e.write(result, "b32", alike)
        return
    unanimous = e.value(f"icmp eq i32 {alike}, {members}")
    e.write(result, "b32", e.value(f"select i1 {unanimous}, i32 {members}, i32 0"))
    if flag:
        e.write(flag, "pred", unanimous)


@engine_instruction("redux", types=["s32", "u32", "b32"], modifiers="sync add min max and or xor")
def reduce(e: RoutineWriter, op: Instruction) -> None:
    destination, value, mask = op.operands
    e.write(destination, op.types[0], _reduced(e, reduction(op), e.read(value, "b32"), mask))


def reduction(redux: Instruction) -> str:
    """LLVM's name for what a `redux` of integers computes."""
    (type_,) = redux.types
    operation = next(modifier for modifier in redux.modifiers if modifier not in ("sync", type_))
    return type_[0] + operation if operation in ("min", "max") else operation


@engine_instruction("redux", types=["f32"], modifiers="sync min max abs NaN")
def reduce_floats(e: RoutineWriter, op: Instruction) -> None:
    """Reduces integers that sort as the floats do. A NaN becomes one that always loses, or with `.NaN` wins."""
    destination, operand, mask = op.operands
    value = abs(read(e, operand, "f32")) if "abs" in op.modifiers else read(e, operand, "f32")
    operation = "smin" if "min" in op.modifiers else "smax"
    loser = IDENTITIES[operation]
    key = select(value.is_nan(), ~loser if "NaN" in op.modifiers else loser, _in_order(value.bits()))
    winner = Value(e, "i32", _reduced(e, operation, key.text, mask))
    e.write(destination, "f32", canonical(_in_order(winner).as_float()).text)


def _in_order(pattern: Value) -> Value:
    """From a float's pattern to a signed integer that sorts as the float does, or back."""
    return select(pattern.with_sign() < 0, pattern ^ (2**31 - 1), pattern)


def _reduced(e: RoutineWriter, operation: str, word: str, mask: Operand) -> str:
    row = _row(e, e.exchange([word], e.read(mask, "b32")))
    present = e.value(f"bitcast i32 {_members(e)} to {_FLAGS}")
    values = e.value(f"select {_FLAGS} {present}, {_LANES} {row}, {_LANES} {_splat(e, str(IDENTITIES[operation]))}")
    return e.call("i32", f"llvm.vector.reduce.{operation}.v32i32", f"{_LANES} {values}")

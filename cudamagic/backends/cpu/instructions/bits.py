"""Logic, shifts and bit fields. https://docs.nvidia.com/cuda/parallel-thread-execution/#logic-and-shift-instructions"""

from cudamagic.backends.cpu.emitter import Emitter, Unsupported, instruction
from cudamagic.backends.cpu.instructions.values import (
    INTEGERS,
    LONG_WORDS,
    UNTYPED,
    WORDS,
    Value,
    chosen,
    join,
    put,
    select,
    sources,
)
from cudamagic.ptx.syntax import Instruction, Integer

# For each value of the selector's low two bits, the ordinary selector that the mode stands for.
_PERMUTATION_MODES = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


def shift_left(value: Value, count: Value) -> Value:
    """By any unsigned count, as is `shift_right`."""
    return select(count < value.width, value << (count & value.width - 1).resize(value.width), 0)


def shift_right(value: Value, count: Value) -> Value:
    if value.signed:
        return value >> count.min(value.width - 1).resize(value.width)
    return select(count < value.width, value >> (count & value.width - 1).resize(value.width), 0)


def limit_count(operation: Instruction, count: Value) -> Value:
    return count.min(32) if "clamp" in operation.modifiers else count & 31


def _low_ones(model: Value, count: Value) -> Value:
    return ~shift_left(model.like(-1), count)


def _extend(value: Value, length: Value) -> Value:
    """Its low `length` bits, with their sign if it has one."""
    spare = value.width - length.min(value.width)
    return shift_right(shift_left(value, spare), spare)


def _leading_zeros(value: Value) -> Value:
    return value.intrinsic("ctlz", Value(value.writer, "i1", "false")).bits().resize(32)


@instruction("and or xor", types=("pred", *UNTYPED))
def logic(emitter: Emitter, operation: Instruction) -> None:
    a, b = sources(emitter, operation, *operation.types * 2)
    put(emitter, operation, a.apply(operation.opcode, b))


@instruction("not cnot", types=("pred", *UNTYPED))
def negate(emitter: Emitter, operation: Instruction) -> None:
    (a,) = sources(emitter, operation, *operation.types)
    put(emitter, operation, ~a if operation.opcode == "not" else a.equals(0).resize(a.width))


@instruction("lop3", types=["b32"])
def truth_table(emitter: Emitter, operation: Instruction) -> None:
    a, b, c, _ = sources(emitter, operation, *["b32"] * 4)
    table = operation.operands[-1]
    if not isinstance(table, Integer):
        raise Unsupported
    result = a.like(0)
    for row in range(8):
        if table.value >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    put(emitter, operation, result)


@instruction("shl shr", types=UNTYPED + INTEGERS)
def shift(emitter: Emitter, operation: Instruction) -> None:
    a, count = sources(emitter, operation, *operation.types, "u32")
    left = operation.opcode == "shl"
    constant = operation.operands[2]
    if isinstance(constant, Integer) and 0 <= constant.value < a.width:
        put(emitter, operation, a << constant.value if left else a >> constant.value)
    else:
        put(emitter, operation, shift_left(a, count) if left else shift_right(a, count))


@instruction("shf", types=["b32"], modifiers="l r clamp wrap")
def funnel_shift(emitter: Emitter, operation: Instruction) -> None:
    low, high, count = sources(emitter, operation, *["b32"] * 3)
    both, count = join([low, high]), limit_count(operation, count).resize(64)
    put(emitter, operation, (both << count >> 32 if "l" in operation.modifiers else both >> count).resize(32))


@instruction("popc clz", types=["b32", "b64"])
def count_bits(emitter: Emitter, operation: Instruction) -> None:
    (a,) = sources(emitter, operation, *operation.types)
    put(emitter, operation, a.intrinsic("ctpop").resize(32) if operation.opcode == "popc" else _leading_zeros(a), "u32")


@instruction("brev", types=["b32", "b64"])
def reverse_bits(emitter: Emitter, operation: Instruction) -> None:
    (a,) = sources(emitter, operation, *operation.types)
    put(emitter, operation, a.intrinsic("bitreverse"))


@instruction("bfind", types=LONG_WORDS, modifiers="shiftamt")
def find_top_bit(emitter: Emitter, operation: Instruction) -> None:
    (a,) = sources(emitter, operation, *operation.types)
    if a.signed:
        a = select(a < 0, ~a, a)
    zeros = _leading_zeros(a)
    found = zeros if "shiftamt" in operation.modifiers else a.width - 1 - zeros
    put(emitter, operation, select(a.equals(0), -1, found), "u32")


@instruction("fns", types=["b32"])
def find_nth_set_bit(emitter: Emitter, operation: Instruction) -> None:
    """Counts set bits upward from `base`, or downward for a negative offset, which is upward in the mirrored mask."""
    mask, base, offset = sources(emitter, operation, "b32", "u32", "s32")
    downward = offset < 0
    mask = select(downward, mask.intrinsic("bitreverse"), mask)
    start = select(downward, 31 - base, base)
    candidates = mask & shift_left(select(offset.equals(0), 1, mask.like(-1)), start)
    wanted = abs(offset).bits().max(1)
    place = mask.like(0)
    for step in (16, 8, 4, 2, 1):  # the last place that has fewer than `wanted` candidates below it
        below = (candidates & _low_ones(mask, place + step)).intrinsic("ctpop")
        place = select(below < wanted, place + step, place)
    put(emitter, operation, select(candidates.intrinsic("ctpop") < wanted, -1, select(downward, 31 - place, place)))


@instruction("bfe", types=LONG_WORDS)
def extract_field(emitter: Emitter, operation: Instruction) -> None:
    a, start, length = sources(emitter, operation, *operation.types, "u32", "u32")
    if a.width == 32:
        start, length = start & 0xFF, length & 0xFF
    put(emitter, operation, _extend(shift_right(a, start), length))


@instruction("bfi", types=["b32", "b64"])
def insert_field(emitter: Emitter, operation: Instruction) -> None:
    field, into, start, length = sources(emitter, operation, *operation.types * 2, "u32", "u32")
    if into.width == 32:
        start, length = start & 0xFF, length & 0xFF
    mask = shift_left(_low_ones(into, length), start)
    put(emitter, operation, (into & ~mask) | (shift_left(field, start) & mask))


@instruction("bmsk", types=["b32"], modifiers="clamp wrap")
def field_mask(emitter: Emitter, operation: Instruction) -> None:
    start, length = (limit_count(operation, each) for each in sources(emitter, operation, "u32", "u32"))
    put(emitter, operation, shift_left(_low_ones(start, length), start))


@instruction("szext", types=WORDS, modifiers="clamp wrap")
def extend_field(emitter: Emitter, operation: Instruction) -> None:
    a, length = sources(emitter, operation, *operation.types, "u32")
    put(emitter, operation, _extend(a, limit_count(operation, length)))


@instruction("prmt", types=["b32"], modifiers=" ".join(_PERMUTATION_MODES))
def permute_bytes(emitter: Emitter, operation: Instruction) -> None:
    low, high, selector = sources(emitter, operation, *["b32"] * 3)
    both, selector = join([low, high]), selector.resize(64)
    if mode := chosen(operation, _PERMUTATION_MODES):
        selector = both.like(mode) >> (selector & 3) * 16
    picked = []
    for index in range(4):
        nibble = selector >> 4 * index
        byte = (both >> (nibble & 7) * 8).resize(8).with_sign()
        picked.append(select((nibble & 8).equals(0), byte, byte >> 7))
    put(emitter, operation, join(picked))

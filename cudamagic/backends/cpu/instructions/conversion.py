"""`cvt`. https://docs.nvidia.com/cuda/parallel-thread-execution/#data-movement-and-conversion-instructions-cvt"""

import math

from cudamagic.backends.cpu.emitter import Emitter, Unsupported, instruction
from cudamagic.backends.cpu.instructions.floating import rounded
from cudamagic.backends.cpu.instructions.formats import (
    FORMATS,
    HALVES,
    NATIVE,
    TO_WHOLE,
    canonical,
    clamp,
    encode,
    flush,
    format_of,
    pack,
    rounding,
    sum_rounded_to_odd,
    unpack,
)
from cudamagic.backends.cpu.instructions.values import INTEGERS, Value, chosen, join, put, select, sources
from cudamagic.ptx.syntax import BITS, Instruction

_INTEGERS = ("s8", "u8", *INTEGERS)
_FLOATS = (*NATIVE, *HALVES, "tf32", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "e2m1x2")
_SMALLEST_SCALE, _NAN_SCALE = 2.0**-127, 0xFF
_PACKED_FIELDS = {f"{sign}{width}": (width, sign == "s") for sign in "su" for width in (2, 4, 8, 16)}


@instruction("cvt", types=_INTEGERS, modifiers="sat")
def between_integers(emitter: Emitter, operation: Instruction) -> None:
    target, source = operation.types
    (value,) = sources(emitter, operation, source)
    width = BITS[target]
    put(
        emitter,
        operation,
        value.saturate(width, target[0] == "s") if "sat" in operation.modifiers else value.resize(width),
    )


@instruction("cvt", types=(*_INTEGERS, "b32"), modifiers="pack sat s2 u2 s4 u4")
def pack_integers(emitter: Emitter, operation: Instruction) -> None:
    if not (field := chosen(operation, _PACKED_FIELDS)):
        raise Unsupported
    high, low, *rest = sources(emitter, operation, "s32", "s32", *["b32"] * ("b32" in operation.types))
    pair = join([low.saturate(*field), high.saturate(*field)])
    put(emitter, operation, pair.resize(32) | rest[0] << pair.width if rest else pair, "b32")


@instruction("cvt", types=_INTEGERS + _FLOATS, modifiers="rn rz rm rp rni rzi rmi rpi ftz sat relu satfinite")
def convert(emitter: Emitter, operation: Instruction) -> None:
    target, source = operation.types
    count = 2 if target.endswith("x2") and not source.endswith("x2") else 1
    operands = sources(emitter, operation, *[source] * count)
    if source in _INTEGERS:
        values = [_from_integer(operands[0], target, rounding(operation))]
    else:  # of two operands, the first fills the upper half
        values = [_prepare(operation, each) for operand in reversed(operands) for each in unpack(operand, source)]
    if target in _INTEGERS:
        put(emitter, operation, _to_integer(values[0], target, source))
    else:
        results = [_to_float(operation, clamp(value, operation)) for value in values]
        put(emitter, operation, pack(results, target))


@instruction("cvt", types=["tf32", "f32"], modifiers="rna satfinite")
def to_tf32_ties_away(emitter: Emitter, operation: Instruction) -> None:
    """A GPU does this one in integer arithmetic, so that a NaN keeps what is left of its payload."""
    (value,) = sources(emitter, operation, "f32")
    last_place = 1 << 32 - FORMATS["tf32"].width
    pattern = select(abs(value) < math.inf, value.bits() + last_place // 2, value.bits()) & -last_place
    if "satfinite" in operation.modifiers:
        pattern = select(abs(pattern.as_float()) < math.inf, pattern, pattern - last_place)
    put(emitter, operation, pattern)


@instruction("cvt", types=["ue8m0x2", "f32", "bf16x2"], modifiers="rn rz rp satfinite")
def convert_scales(emitter: Emitter, operation: Instruction) -> None:
    """A ue8m0 number, the scale of a block of small floats, is a float's exponent field alone."""
    target, source = operation.types
    operands = sources(emitter, operation, *[source] * (2 if source == "f32" else 1))
    if target == "ue8m0x2":
        fields = [_to_scale(operation, each.resize(32)) for one in reversed(operands) for each in unpack(one, source)]
    else:
        fields = [_scale_to_bfloat(each.resize(16)) for each in operands[0].split(8)]
    put(emitter, operation, join(fields))


def _to_scale(operation: Instruction, value: Value) -> Value:
    magnitude, fraction_bits = abs(value), FORMATS["f32"].fraction_bits
    pattern = magnitude.bits()
    if "rp" in operation.modifiers:
        pattern = select(magnitude > _SMALLEST_SCALE, pattern + ((1 << fraction_bits) - 1), pattern)
    exponent = pattern >> fraction_bits
    if "satfinite" in operation.modifiers:
        exponent = select(value.is_nan(), exponent, exponent.min(_NAN_SCALE - 1))
    return exponent.resize(8)


def _scale_to_bfloat(scale: Value) -> Value:
    bfloat = FORMATS["bf16"]
    smallest = 1 << bfloat.fraction_bits - 1  # a subnormal
    return select(scale.equals(_NAN_SCALE), bfloat.nan, (scale << bfloat.fraction_bits).max(smallest))


def _from_integer(value: Value, target: str, mode: str) -> Value:
    """A float that rounds to the target as the integer itself does."""
    if target in NATIVE and mode == "rn":
        return value.to_float(BITS[target])
    if value.width < 64:
        return value.to_float(64)
    high, low = (value >> 32).to_float(64) * 2.0**32, (value & 0xFFFFFFFF).to_float(64)
    if target == "f64":
        return select(value.equals(0), 0, rounded("fadd", mode, high, low))
    return sum_rounded_to_odd(high, low)


def _prepare(operation: Instruction, value: Value) -> Value:
    target, source = operation.types
    if "ftz" in operation.modifiers and source == "f32" and target != "f16":
        value = flush(value, FORMATS["f32"])
    whole = chosen(operation, TO_WHOLE)
    truncated_anyway = whole == "trunc" and target in _INTEGERS
    return value.intrinsic(whole) if whole and not truncated_anyway else value


def _to_integer(value: Value, target: str, source: str) -> Value:
    width = BITS[target]
    result = value.to_integer(width, signed=target[0] == "s")
    return select(value.is_nan(), 1 << (width - 1), result) if width == 64 or source == "f64" else result


def _to_float(operation: Instruction, value: Value) -> Value:
    target, mode = operation.types[0], rounding(operation)
    format_ = format_of(target)
    if target == "f64":  # as for `printf`: a GPU's sums and products would have made no negative NaN
        return canonical(value).resize(64)
    if target == "f32" and (mode == "rn" or value.width == 32):
        result = value.resize(format_.width)
    else:
        result = encode(value.resize(64), format_, mode, "satfinite" in operation.modifiers)
        if target == "tf32":  # it lies in the upper bits of a float
            return result.resize(32) << 32 - format_.width
        if target == "f32":
            result = result.as_float()
    return flush(result, format_) if target == "f32" and "ftz" in operation.modifiers else result

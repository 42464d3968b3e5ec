"""Floating-point formats, and rounding into them in software.

Half, bfloat16, tf32, fp8, fp6 and fp4 values are computed as doubles and then rounded once. LLVM's own `half` is
avoided: on some hosts it calls a runtime library that the JIT does not have.
"""

import math
import sys
from dataclasses import dataclass

from cudamagic.backends.cpu.instructions.values import Value, join, outlined, select
from cudamagic.ptx.syntax import BITS, Instruction

TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
"""Each modifier that rounds to an integer, and its LLVM intrinsic."""

_DOUBLE_FRACTION = 52
_DOUBLE_BIAS = 1023


@dataclass(frozen=True)
class Format:
    name: str
    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True
    has_nan: bool = True

    def __str__(self) -> str:
        return self.name

    @property
    def width(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, 1 - self.bias)

    @property
    def nan(self) -> int:
        """The pattern of the one NaN that a GPU makes. A format without any takes NaN to its largest value."""
        return (1 << (self.width - 1)) - 1

    @property
    def largest(self) -> int:
        """The pattern of the largest finite value."""
        return self.nan - (1 << self.fraction_bits if self.has_infinity else self.has_nan)


FORMATS = {
    each.name: each
    for each in (
        Format("e2m1", 2, 1, has_infinity=False, has_nan=False),
        Format("e2m3", 2, 3, has_infinity=False, has_nan=False),
        Format("e3m2", 3, 2, has_infinity=False, has_nan=False),
        Format("e4m3", 4, 3, has_infinity=False),
        Format("e5m2", 5, 2),
        Format("f16", 5, 10),
        Format("bf16", 8, 7),
        Format("tf32", 8, 10),
        Format("f32", 8, 23),
        Format("f64", 11, 52),
    )
}
NATIVE = ("f32", "f64")
HALVES = ("f16", "bf16", "f16x2", "bf16x2")


def format_of(type_: str) -> Format:
    return FORMATS[type_.removesuffix("x2")]


def rounding(operation: Instruction) -> str:
    return next((each for each in operation.modifiers if each in ("rz", "rm", "rp")), "rn")


def _power_of_two(biased_exponent: Value) -> Value:
    return (biased_exponent << _DOUBLE_FRACTION).as_float()


@outlined
def decode(pattern: Value, format_: Format) -> Value:
    """The float that a pattern narrower than a float stands for."""
    word, single = pattern.bits().resize(32), FORMATS["f32"]
    magnitude = word & format_.nan
    if format_.exponent_bits == single.exponent_bits:
        value = (magnitude << 32 - format_.width).as_float()
    else:
        exponent = (magnitude >> format_.fraction_bits).max(1)
        digits = (magnitude - (exponent - 1 << format_.fraction_bits)).with_sign().to_float(32)
        value = (
            digits
            * (exponent + (single.bias - format_.bias - format_.fraction_bits) << single.fraction_bits).as_float()
        )
    value = select(magnitude > format_.largest, math.nan, value)
    if format_.has_infinity:
        value = select(magnitude.equals(format_.largest + 1), math.inf, value)
    return select(word > format_.nan, -value, value)


@outlined
def encode(value: Value, format_: Format, mode: str = "rn", finite: bool = False) -> Value:
    """The pattern that a double rounds to. With `finite`, the largest value stands in for infinity."""
    negative = value.bits().with_sign() < 0
    magnitude = abs(value)
    if format_.has_infinity and not finite:
        # This changes nothing, but the product overflows if the format does, which `runtime/float_flags.py` sees.
        largest = math.ldexp(2 - 2.0**-format_.fraction_bits, format_.bias)
        magnitude = select(magnitude * (sys.float_info.max / largest) < magnitude, 0, magnitude)
    lowest = _DOUBLE_BIAS + 1 - format_.bias
    exponent = (magnitude.bits() >> _DOUBLE_FRACTION).max(lowest)
    in_last_places = magnitude * _power_of_two(2 * _DOUBLE_BIAS + format_.fraction_bits - exponent)
    if mode == "rn":
        toward_zero = negative.like(0)
        digits = in_last_places.intrinsic("rint")
    else:
        toward_zero = {"rz": negative.like(1), "rm": ~negative, "rp": negative}[mode]
        digits = select(toward_zero, in_last_places.intrinsic("floor"), in_last_places.intrinsic("ceil"))
    # The leading digit, and any carry out of it, add into the exponent field.
    pattern = (exponent - lowest << format_.fraction_bits) + digits.to_integer(32, signed=True).resize(64)
    stays_finite = negative.like(1) if finite else toward_zero & (magnitude < math.inf)
    pattern = pattern.min(select(stays_finite, format_.largest, pattern.like(format_.largest + 1)))
    pattern |= negative.resize(64) << format_.width - 1
    return select(value.is_nan(), format_.nan, pattern).resize(format_.width)


def unpack(value: Value, type_: str) -> list[Value]:
    """The numbers that a register of a floating type holds, lowest first."""
    if type_ in NATIVE:
        return [value]
    format_ = format_of(type_)
    fields = value.split(_field_width(type_))
    return [
        each.as_float() if format_.name in NATIVE else decode(each.resize(format_.width), format_).resize(64)
        for each in fields
    ]


def pack(patterns: list[Value], type_: str) -> Value:
    """A register of a floating type, from its numbers' patterns, lowest first."""
    return join([each.bits().resize(_field_width(type_)) for each in patterns]) if len(patterns) > 1 else patterns[0]


def _field_width(type_: str) -> int:
    """An fp6 number takes a whole byte."""
    return BITS[type_] // 2 if type_.endswith("x2") else format_of(type_).width


def signed_zero(value: Value) -> Value:
    return value.like(0).intrinsic("copysign", value)


def flush(value: Value, format_: Format) -> Value:
    """What `.ftz` does: a subnormal becomes a zero of the same sign.

    A value that is yet to be rounded stays if, at the format's full precision, it rounds up to a normal.
    """
    half_step = 2.0 ** -(format_.fraction_bits + 2) if value.width > format_.width else 0
    return select(abs(value) < format_.smallest_normal * (1 - half_step), signed_zero(value), value)


def clamp(value: Value, operation: Instruction) -> Value:
    """Applies `.sat`, which takes NaN to 0, or `.relu`, which keeps it."""
    if "sat" in operation.modifiers:
        return select(value > 0, select(value < 1, value, 1), 0)
    if "relu" in operation.modifiers:
        return select(value.compare("ugt", 0), value, 0)
    return value


def canonical(value: Value) -> Value:
    """A float's NaN as a GPU makes it: positive, where x86 makes a negative one."""
    if value.type != "float":
        return value
    return select(value.is_nan(), FORMATS["f32"].nan, value.bits()).as_float()


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum, and exactly what it lacks (Knuth's TwoSum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def sum_rounded_to_odd(a: Value, b: Value) -> Value:
    """A sum of doubles that sets its last bit if it is inexact, and so can be rounded again as if it were exact."""
    total, error = two_sum(a, b)
    pattern = total.bits()
    overshot = (pattern ^ error.bits()) >> 63
    return select(error.order("ne", 0), (pattern - overshot) | 1, pattern).as_float()

"""The instructions that a GPU only approximates. Here they are within a unit in the last place.

They call no C library, so they work on vectors, and give the same bits on every host.
"""

import math
from collections.abc import Callable

from cudamagic.backends.cpu.emitter import Emitter, instruction
from cudamagic.backends.cpu.instructions.floating import elementwise
from cudamagic.backends.cpu.instructions.formats import FORMATS, HALVES, canonical, flush, signed_zero
from cudamagic.backends.cpu.instructions.values import Value, outlined, select
from cudamagic.ptx.syntax import Instruction

_FAR = 200  # 2^200 overflows a float, and 2^100 does not


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for each in reversed(coefficients[:-1]):
        total = total.intrinsic("fma", x, each)
    return total


def _exp2(x: Value) -> Value:
    """2^n times a Taylor series in the rest. The power is made of two factors, as the result may be subnormal."""
    format_ = FORMATS[f"f{x.width}"]
    x = select(x < -_FAR, -_FAR, select(x > _FAR, _FAR, x))
    magic = 1.5 * 2**format_.fraction_bits  # adding it leaves the nearest integer in the low bits
    shifted = x + magic
    series = [math.log(2) ** n / math.factorial(n) for n in range(8 if x.width == 32 else 12)]
    result = _polynomial(x - (shifted - magic), series)
    whole = (shifted.bits() - x.like(magic).bits()).with_sign()
    for part in (half := whole >> 1, whole - half):
        result *= (part + format_.bias << format_.fraction_bits).as_float()
    return result


@outlined
def _log2(x: Value) -> Value:
    """The exponent, and for the rest m the series of atanh in (m - 1) / (m + 1)."""
    wide, double = x.resize(64), FORMATS["f64"]
    exponent = (wide.bits() - wide.like(math.sqrt(0.5)).bits()).with_sign() >> double.fraction_bits
    rest = (wide.bits() - (exponent << double.fraction_bits)).as_float()
    ratio = (rest - 1) / (rest + 1)
    series = _polynomial(ratio * ratio, [2 / math.log(2) / n for n in range(1, 15, 2)])
    result = (ratio * series + exponent.resize(32).to_float(64)).resize(32)
    return select(x > 0, select(x < math.inf, result, x), select(x.equals(0), -math.inf, x.like(math.nan)))


@outlined
def _sine(x: Value, turns_ahead: float) -> Value:
    """A Taylor series within a quarter turn of the nearest zero."""
    half_turns = x.resize(64) * (1 / math.pi)
    half_turns = half_turns + 2 * turns_ahead if turns_ahead else half_turns
    whole = half_turns.intrinsic("rint")
    angle = select(whole.equals(0), half_turns, half_turns - whole) * math.pi
    result = angle * _polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(8)])
    is_even = (whole * 0.5).intrinsic("rint").equals(whole * 0.5)
    return select(is_even, result, -result).resize(32)


@outlined
def _tanh(x: Value) -> Value:
    wide = x.resize(64)
    result = 1 - 2 / (_exp2(wide * (2 / math.log(2))) + 1)
    return select(abs(wide) < 2.0**-13, wide, result).resize(x.width)


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "rcp": lambda x: 1 / x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: (1 / x.resize(64).intrinsic("sqrt")).resize(x.width),
    "sin": lambda x: _sine(flush(x, FORMATS["f32"]), 0),
    "cos": lambda x: _sine(x, 0.25),
    "lg2": _log2,
    "ex2": _exp2,
    "tanh": _tanh,
}


@instruction("rcp sqrt rsqrt sin cos lg2", types=["f32"], modifiers="approx ftz")
@instruction("ex2 tanh", types=("f32", *HALVES), modifiers="approx ftz")
@instruction("rsqrt", types=["f64"], modifiers="approx")
def function(emitter: Emitter, operation: Instruction) -> None:
    elementwise(emitter, operation, 1, lambda x: canonical(_FUNCTIONS[operation.opcode](x)))


@instruction("rcp rsqrt", types=["f64"], modifiers="approx ftz")
def first_guess(emitter: Emitter, operation: Instruction) -> None:
    """These read and write only the upper word of a double."""

    def upper_word(x: Value) -> Value:
        return (x.bits() & -(1 << 32)).as_float()

    elementwise(emitter, operation, 1, lambda x: upper_word(_FUNCTIONS[operation.opcode](upper_word(x))))


@instruction("div", types=["f32"], modifiers="approx full ftz")
def divide(emitter: Emitter, operation: Instruction) -> None:
    def compute(a: Value, b: Value) -> Value:
        if "full" in operation.modifiers:
            return canonical(a / b)
        # `.approx` multiplies by the reciprocal, which is flushed to zero for a divisor this large.
        return canonical(select(abs(b) > 2.0**126, a * signed_zero(b), a / b))

    elementwise(emitter, operation, 2, compute)

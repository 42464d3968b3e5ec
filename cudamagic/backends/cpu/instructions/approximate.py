"""The instructions that a GPU only approximates. Here they are as accurate as the host's C library."""

from collections.abc import Callable

from cudamagic.backends.cpu.emitter import Emitter, instruction
from cudamagic.backends.cpu.instructions.floating import elementwise
from cudamagic.backends.cpu.instructions.formats import FORMATS, HALVES, canonical, flush, signed_zero
from cudamagic.backends.cpu.instructions.values import Value, select
from cudamagic.ptx.syntax import Instruction


def _tanh(x: Value) -> Value:
    x.writer.define("tanhf", "declare float @tanhf(float)")
    return Value(x.writer, "float", x.writer.call("float", "tanhf", str(x.resize(32)))).resize(x.width)


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "rcp": lambda x: 1 / x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: (1 / x.resize(64).intrinsic("sqrt")).resize(x.width),
    "sin": lambda x: flush(x, FORMATS["f32"]).intrinsic("sin"),
    "cos": lambda x: x.intrinsic("cos"),
    "lg2": lambda x: x.intrinsic("log2"),
    "ex2": lambda x: x.intrinsic("exp2"),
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

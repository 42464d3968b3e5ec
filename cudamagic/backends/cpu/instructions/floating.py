"""Floating-point arithmetic in every precision, rounding mode and packing.

https://docs.nvidia.com/cuda/parallel-thread-execution/#floating-point-instructions
"""

import functools
from collections.abc import Callable

from cudamagic.backends.cpu.emitter import Emitter, Unsupported, instruction
from cudamagic.backends.cpu.instructions.formats import (
    HALVES,
    NATIVE,
    canonical,
    clamp,
    encode,
    flush,
    format_of,
    pack,
    rounding,
    signed_zero,
    sum_rounded_to_odd,
    two_sum,
    unpack,
)
from cudamagic.backends.cpu.instructions.values import Value, put, select, sources
from cudamagic.ptx.syntax import Instruction

_OPERATIONS = {  # LLVM's name, and the number of operands
    "add": ("fadd", 2),
    "sub": ("fsub", 2),
    "mul": ("fmul", 2),
    "div": ("fdiv", 2),
    "fma": ("fma", 3),
    "mad": ("fma", 3),
    "sqrt": ("sqrt", 1),
    "rcp": ("fdiv", 1),
}
_HOST_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}  # as C's FLT_ROUNDS numbers them
_DIRECTED = """define internal {type} @{name}({parameters}) noinline nounwind strictfp {{
  call void @llvm.set.rounding(i32 {mode}) strictfp
  %result = call {type} @{intrinsic}({parameters}, metadata !"round.dynamic", metadata !"fpexcept.strict") strictfp
  call void @llvm.set.rounding(i32 {nearest}) strictfp
  ret {type} %result
}}"""


def rounded(name: str, mode: str, *operands: Value) -> Value:
    """An IEEE operation, by its LLVM name. For most directed ones, the host's mode is switched around it."""
    first, *rest = operands
    if mode == "rn":
        return first.intrinsic(name, *rest) if name in ("fma", "sqrt") else first.apply(name, *rest)
    if name == "fma" and first.width == 32:  # every `expf` has one, and a switch takes longer than all the rest
        return _directed_fma(first, rest[0], rest[1], mode)
    writer, type_ = first.writer, first.llvm_type
    intrinsic, function = f"llvm.experimental.constrained.{name}.{first.suffix}", f"{name}.{mode}.{first.suffix}"
    parameters = ", ".join(f"{type_} %x{index}" for index in range(len(operands)))
    modes = {"mode": _HOST_MODES[mode], "nearest": _HOST_MODES["rn"]}
    writer.define("llvm.set.rounding", "declare void @llvm.set.rounding(i32)")
    writer.define(intrinsic, f"declare {type_} @{intrinsic}({parameters}, metadata, metadata)")
    writer.define(
        function, _DIRECTED.format(type=type_, name=function, parameters=parameters, intrinsic=intrinsic, **modes)
    )
    return first.call(function, *rest)


def _directed_fma(a: Value, b: Value, c: Value, mode: str) -> Value:
    """Rounds to nearest, and steps to the next float if that went the wrong way. A double holds the exact product."""
    if mode == "rm":
        return -_directed_fma(-a, b, -c, "rp")  # which also gives an exact zero its sign
    nearest = a.intrinsic("fma", b, c)
    total, error = two_sum(a.resize(64) * b.resize(64), c.resize(64))
    missing = total - nearest.resize(64) + error  # NaN unless the operands are finite
    pattern = nearest.bits().with_sign()
    away_from_zero = (pattern >> 31) | 1
    if mode == "rp":
        return select(missing > 0, pattern + away_from_zero, pattern).as_float()
    return select(select(pattern < 0, missing > 0, missing < 0), pattern - 1, pattern).as_float()


def _underflows(name: str, mode: str, a: Value, b: Value, *addend: Value) -> Value:
    """`.ftz` judges a result at full precision, before the coarser step of subnormals can round it up to a normal."""
    doubled = rounded(name, mode, a * 2, b, *(c * 2 for c in addend))
    return abs(doubled) < 2 * format_of("f32").smallest_normal


def _flushes(operation: Instruction, type_: str) -> bool:
    """The assembler accepts `.ftz` on an exact reciprocal of a double, and ignores it."""
    return "ftz" in operation.modifiers and (type_ != "f64" or "approx" in operation.modifiers)


def numbers(operation: Instruction, register: Value, type_: str) -> list[Value]:
    """What an instruction sees in one of its operands."""
    found = unpack(register, type_)
    return [flush(each, format_of(type_)) for each in found] if _flushes(operation, type_) else found


def elementwise(emitter: Emitter, operation: Instruction, count: int, compute: Callable[..., Value]) -> None:
    """Applies `compute` to the `count` operands: to each half of packed ones, and to halves as doubles."""
    type_ = operation.types[0]
    format_ = format_of(type_)
    operands = [numbers(operation, each, type_) for each in sources(emitter, operation, *[type_] * count)]
    results = [clamp(result, operation) for result in map(compute, *operands)]
    if _flushes(operation, type_):
        results = [flush(result, format_) for result in results]
    put(emitter, operation, pack([encode(each, format_) if type_ in HALVES else each for each in results], type_))


@instruction("add sub mul fma mad", types=NATIVE, modifiers="rn rz rm rp ftz sat")
@instruction("add sub mul fma", types=["f32x2"], modifiers="rn rz rm rp ftz")
@instruction("div rcp sqrt", types=NATIVE, modifiers="rn rz rm rp ftz")
@instruction("add sub mul", types=HALVES, modifiers="rn ftz sat")
def arithmetic(emitter: Emitter, operation: Instruction) -> None:
    name, count = _OPERATIONS[operation.opcode]
    mode = rounding(operation)

    def compute(*operands: Value) -> Value:
        if operation.opcode == "rcp":
            operands = (operands[0].like(1), *operands)
        result = rounded(name, mode, *operands)
        if "ftz" in operation.modifiers and result.type == "float" and name in ("fmul", "fma", "fdiv"):
            result = select(_underflows(name, mode, *operands), signed_zero(result), result)
        # The check would slow sums and products, whose NaN usually comes from an operand.
        return canonical(result) if name in ("fdiv", "sqrt") else result

    elementwise(emitter, operation, count, compute)


@instruction("fma", types=HALVES, modifiers="rn ftz sat relu")
def fused_halves(emitter: Emitter, operation: Instruction) -> None:
    elementwise(emitter, operation, 3, lambda a, b, c: sum_rounded_to_odd(a * b, c))


@instruction("add sub fma", types=["f32", "f16", "bf16"], modifiers="rn rz rm rp sat")
def mixed_precision(emitter: Emitter, operation: Instruction) -> None:
    """The last operand and the result are floats, and the other operands are halves."""
    if len(operation.types) != 2:
        raise Unsupported
    name, count = _OPERATIONS[operation.opcode]
    half = operation.types[1]
    *halves, last = sources(emitter, operation, *[half] * (count - 1), "f32")
    widened = (unpack(each, half)[0].resize(32) for each in halves)
    put(emitter, operation, clamp(rounded(name, rounding(operation), *widened, last), operation))


@instruction("abs neg", types=NATIVE + HALVES, modifiers="ftz")
def change_sign(emitter: Emitter, operation: Instruction) -> None:
    elementwise(emitter, operation, 1, abs if operation.opcode == "abs" else Value.__neg__)


@instruction("copysign", types=NATIVE)
def copy_sign(emitter: Emitter, operation: Instruction) -> None:
    elementwise(emitter, operation, 2, lambda sign, magnitude: magnitude.intrinsic("copysign", sign))


@instruction("min max", types=NATIVE + HALVES, modifiers="ftz NaN xorsign abs")
def extreme(emitter: Emitter, operation: Instruction) -> None:
    """Unlike LLVM's minnum and maxnum, these put -0 below +0 and ignore a signalling NaN too."""
    smaller = operation.opcode == "min"

    def compute(a: Value, b: Value) -> Value:
        x, y = (abs(a), abs(b)) if "abs" in operation.modifiers else (a, b)
        tied = x.bits().apply("or" if smaller else "and", y.bits()).as_float()
        result = select(x.equals(y), tied, select((x < y if smaller else x > y) | y.is_nan(), x, y))
        if "xorsign" in operation.modifiers:
            result = result.intrinsic("copysign", (a.bits() ^ b.bits()).as_float())
        return select(a.compare("uno", b), a + b, result) if "NaN" in operation.modifiers else result

    elementwise(emitter, operation, len(operation.operands) - 1, lambda *each: functools.reduce(compute, each))

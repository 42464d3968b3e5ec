"""Where an infinity or a NaN was born."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cudamagic.backends.cpu.faults.naming import Thread, line_of
from cudamagic.backends.cpu.runtime.non_finite import IS_NAN, WAS_DIVIDED_BY
from cudamagic.diagnostics import Finding, Span, labelled, rule
from cudamagic.model.dtypes import dtype_named

NOT_FINITE = "not-finite"

_SPELLINGS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "adding {0} * {1}",
    "mad": "adding {0} * {1}",
    "rcp": "1 / {0}",
    "cvt": "converting {0}",
    "ex2": "exp2({0})",
    "lg2": "log2({0})",
}
_BINARY_FUNCTIONS = ("pow", "fmod", "fdivide")
_LIMITS = {
    "f16": ("half", "65504"),
    "bf16": ("bfloat16", "3.4e38"),
    "f32": ("float", "3.4e38"),
    "f64": ("double", "1.8e308"),
}


class Birth(NamedTuple):
    span: Span | None
    thread: Thread
    operation: str  # its name, the type of its operands and that of its result: "expf.f32.f32"
    operands: tuple[int, int]  # the bits of the first two
    flags: int  # those of `runtime/non_finite.py`
    variable: str  # that its line assigns; may be empty


@rule(NOT_FINITE, "warning")
def not_finite(birth: Birth, use: Span | None, array: str, *, is_printed: bool) -> Iterator[Finding]:
    """An operation overflowed to infinity, or gave a NaN, and that spoiled a result.

    The operation is named, with its thread and operands. An infinity that the code or its input spells out, as in
    `-INFINITY`, is no finding. Nor is one that the arithmetic recovers from, as in `1 / (1 + expf(-x))`.

    Setup:
        x, p = np.array([90, 100], "f4"), np.zeros(2, "f4")
    Wrong:
        %%cuda_launch --grid 1 --block 2
        __global__ void softmax(const float* x, float* p) {
            p[threadIdx.x] = expf(x[threadIdx.x]) / (expf(x[0]) + expf(x[1]));
        }
    Right:
        %%cuda_launch --grid 1 --block 2
        __global__ void softmax(const float* x, float* p) {
            float top = fmaxf(x[0], x[1]);
            p[threadIdx.x] = expf(x[threadIdx.x] - top) / (expf(x[0] - top) + expf(x[1] - top));
        }
    """
    name, operand_type, result_type = birth.operation.split(".")
    values = [_number(bits, operand_type) for bits in birth.operands]
    arguments = "{0}, {1}" if any(each in name for each in _BINARY_FUNCTIONS) else "{0}"
    spelled = _SPELLINGS.get(name, f"{name}({arguments})").format(*(f"{each:g}" for each in values))
    outcome = "NaN" if birth.flags & IS_NAN else "infinity"
    message = f"{spelled} gives {outcome} on {line_of(birth.span)}"
    message += f", which sets {birth.variable}" if birth.variable else ""
    message += f", in {birth.thread}; {'dividing by it gives 0, which' if birth.flags & WAS_DIVIDED_BY else 'that'}"
    message += f" spoils what {line_of(use)} {'prints' if is_printed else 'stores'}{f' in {array}' if array else ''}"
    related = labelled(use, "the spoiled result") if use != birth.span else ()
    yield Finding(message, _remedy(name, values, result_type.removesuffix("x2"), birth), birth.span, related)


def _number(bits: int, type_: str) -> float:
    """The value of an operand's bits. For a packed pair, it is the one that is further from 0."""
    data, kind = (bits % 2**64).to_bytes(8, "little"), type_.removesuffix("x2")
    numbers = np.frombuffer(data, dtype_named("bfloat16") if kind == "bf16" else f"<f{int(kind[1:]) // 8}")
    return float(max(numbers[: 1 + (kind != type_)].tolist(), key=abs))


def _remedy(name: str, values: list[float], type_: str, birth: Birth) -> str:
    kind, limit = _LIMITS[type_]
    if any(map(math.isinf, values)):
        return "an operand is infinite already, as where a whole row is masked: test for that case, and skip it"
    if "exp" in name or name == "ex2":
        return f"a {kind} ends at {limit}: subtract the maximum from each argument first, as in expf(x - largest)"
    if "log" in name or name == "lg2":
        return "a logarithm needs a positive argument: keep it above 0, as in logf(fmaxf(x, 1e-30f))"
    if "rsqrt" in name:
        return "its argument must be positive: add a small number, as in rsqrtf(x + 1e-5f)"
    if "sqrt" in name:
        return "its argument must not be negative, which rounding alone can make it: write sqrtf(fmaxf(x, 0.0f))"
    if ("div" in name and not values[1]) or (name == "rcp" and not values[0]):
        return "the divisor is 0: test for that, or add a small number to it, as in x / (d + 1e-8f)"
    if birth.flags & IS_NAN:
        return "the function is not defined there: clamp its argument with fminf and fmaxf"
    if kind == "half":
        wider = f"make {birth.variable} a float" if birth.variable else "convert the operands first"
        return f"a half ends at {limit}, so compute and accumulate in float: {wider}; or scale the values down"
    return f"a {kind} ends at {limit}: scale the values down{', or compute in double' * (kind != 'double')}"

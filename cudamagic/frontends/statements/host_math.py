"""Gives the statements' PTX the host's mathematics. In `-G` PTX, each function of <cmath> is a function by that name.

CUDA's own are within a few last places of the host's, which is enough for `int stages = log2(4096)` to be 11.
"""

import re

# The result's type and then the parameters'. T is f64, and f32 in the form whose name ends in f.
_SIGNATURES = {
    "T T": "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp10 exp2 expm1 j0 j1 lgamma log log10 log1p"
    " log2 logb round sin sinh sqrt tan tanh tgamma y0 y1",
    "T T T": "atan2 fdim fmax fmin fmod hypot nextafter pow remainder",
    "T T s32": "ldexp scalbn",
    "T T s64": "scalbln",
    "T s32 T": "jn yn",
    "s32 T": "ilogb",
    "s64 T": "llrint llround lrint lround",
}
_FORMS = (("", "f64"), ("f", "f32"))
_TYPES = {
    name + suffix: signature.replace("T", real).split()
    for signature, names in _SIGNATURES.items()
    for name in names.split()
    for suffix, real in _FORMS
}
_APPROXIMATE = re.compile(r"\b(div|rcp|sqrt)\.(?:approx|full)(?:\.ftz)?\.f32")
_FLUSHING = re.compile(r"(?<!\.approx)\.ftz(?=\.)")


def host_function(name: str) -> str | None:
    """The PTX of a function that does with the host's C library what CUDA's function of that name does."""
    if types := _TYPES.get(name):
        operands = ", ".join(f"%p{index}" for index in range(len(types) - 1))
        return _function(name, types[0], types[1:], f"libm.{name}.{'.'.join(types)} %result, {operands};")
    if name == "powi":  # pow(double, int)
        body = ".reg .f64 %power; cvt.rn.f64.s32 %power, %p1; libm.pow.f64.f64.f64 %result, %p0, %power;"
        return _function(name, "f64", ["f64", "s32"], body)
    for suffix, real in _FORMS:
        if name == f"sincos{suffix}":
            parts = (("sin", "%p1"), ("cos", "%p2"))
            body = "".join(f"libm.{each}{suffix}.{real}.{real} %v, %p0; st.{real} [{to}], %v;" for each, to in parts)
            return _function(name, None, [real, "u64", "u64"], f".reg .{real} %v; {body}")
    return None


def without_fast_math(code: str) -> str:
    """Undoes what `--use_fast_math`, `--ftz` and `--prec-div` do to arithmetic. `-G` never fuses a multiply-add."""
    return _FLUSHING.sub("", _APPROXIMATE.sub(r"\1.rn.f32", code))


def _function(name: str, result: str | None, parameters: list[str], body: str) -> str:
    """`body` finds the arguments in %p0, %p1 and so on, and sets %result."""
    numbered = list(enumerate(parameters))
    declared = ", ".join(f".param .b{type_[1:]} p{index}" for index, type_ in numbered)
    loads = "".join(f".reg .{type_} %p{index}; ld.param.{type_} %p{index}, [p{index}];\n" for index, type_ in numbered)
    if result is None:
        return f".func {name}({declared})\n{{\n{loads}{body}\nret;\n}}"
    body = f".reg .{result} %result; {body}\nst.param.{result} [result], %result;"
    return f".func (.param .b{result[1:]} result) {name}({declared})\n{{\n{loads}{body}\nret;\n}}"

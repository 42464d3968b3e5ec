"""Adds to the statements' PTX a record of arithmetic that goes wrong, and a hook before each printf.

Their literals move to a table, so that trying another block size does not translate them again, and what a launch
calls is kept from being inlined, so that many launches translate sooner.
"""

import functools
import re
from typing import NamedTuple

from cudamagic import ptx
from cudamagic.frontends.statements.extraction import PRINTING
from cudamagic.ptx.editing import edited
from cudamagic.ptx.syntax import Instruction, Integer, Module, Register, Symbol
from cudamagic.ptx.uses import spelt

TABLE = "__cudamagic_watched"
"""Sixteen bytes for each watched instruction: its operands when it last went wrong. The first row is an input."""
ROW = 16
LITERALS = "__cudamagic_literals"

_USERS_CODE = re.compile(r"\.loc .*?\n}", re.DOTALL)  # up to the end of its function
# Not 0 and 1, which the compiler folds anyway, nor 64-bit arithmetic, which makes addresses.
_LITERAL = re.compile(
    r"^\t((?:(?:mov|st|st\.param)\.(?P<wide>[bu]64)|(?:mov|st|add|sub|mul|div|rem|setp|shl|shr)(?:\.\w+)*?"
    r"\.(?P<type>[sub]32|f32|f64))\s[^;]*, )(?P<value>-?(?![01];)\d+|0[fd][0-9A-F]+);",
    re.MULTILINE,
)

# If the table starts with an instruction's number, its result is changed by this whenever it wraps.
_DISTURBANCE = 1 << 30
_MOST_NEGATIVE = 1 << 24  # further from 2^32, an unsigned dividend may be a real size
# The engine copies a small function into each of its calls, unless one is predicated. Past a few launches, translating
# those copies takes longer than all the calls will.
_MOST_INLINED_LAUNCHES = 3
_PART_OF_A_LAUNCH = re.compile(
    r"cudaGetParameterBufferV2|cudaLaunchDeviceV2|_ZN11__cudamagic(9configure|4dim3C|4seenEi[a-z]$)"
)
_OF_NOTE = re.compile(r"\.loc |vprintf")
_WRAPPING = {"add.s32": "+", "sub.s32": "-", "mul.lo.s32": "*", "shl.b32": "<<", "cvt.u32.u64": "cut"}
_IN_64_BITS = {"+": "add.s64 %e, %a, %b;", "-": "sub.s64 %e, %a, %b;", "*": "mul.lo.s64 %e, %a, %b;"}


class Watched(NamedTuple):
    operator: str  # a value of _WRAPPING, or "/"
    line: int


class Instrumented(NamedTuple):
    module: Module
    watched: tuple[Watched, ...]


@functools.lru_cache(maxsize=32)
def instrument(text: str) -> tuple[Instrumented, bytes]:
    """With the contents of its table of literals."""
    literals = bytearray(8)

    def load(found: re.Match[str]) -> str:
        type_, value = found["wide"] or found["type"], found["value"]
        offset = len(literals)
        literals.extend((int(value[2:], 16) if value[1:2] in ("f", "d") else int(value) % 2**64).to_bytes(8, "little"))
        return f"{{ .reg .{type_} %literal; ld.global.{type_} %literal, [{LITERALS}+{offset}]; {found[1]}%literal; }}"

    text = _USERS_CODE.sub(lambda code: _LITERAL.sub(load, code[0]), text)
    return _watch(f"{text}.global .align 8 .b8 {LITERALS}[{len(literals)}];\n"), bytes(literals)


@functools.lru_cache(maxsize=32)
def _watch(text: str) -> Instrumented:
    """Only the user's own lines have a location, so library code is left alone."""
    module = ptx.parse(text)
    edits = []
    watched: list[Watched] = []
    has_many_launches = text.count("cudaLaunchDeviceV2,") > _MOST_INLINED_LAUNCHES
    for function in module.functions.values():
        code = text[function.start : function.end]
        for instruction in function.instructions if function.name != PRINTING and _OF_NOTE.search(code) else ():
            original, replacement = text[instruction.start : instruction.end], None
            if Symbol("vprintf") in instruction.operands and PRINTING in module.functions:
                replacement = f"call.uni {PRINTING}, (); {original}"
            elif has_many_launches and _is_part_of_a_launch(instruction):
                replacement = f"{{ .reg .pred %always; mov.pred %always, 1; @%always {original} }}"
            elif instruction.location and not instruction.guard and (operator := _operator(instruction)):
                watched.append(Watched(operator, instruction.location.line))
                watch = _watch_division if operator == "/" else _watch_wrapping
                replacement = watch(instruction, original, len(watched))
            if replacement:
                edits.append((instruction.start, instruction.end, replacement))
    table = f".global .align 16 .b8 {TABLE}[{ROW * (len(watched) + 1)}];\n"
    return Instrumented(ptx.parse(edited(text, edits) + table), tuple(watched))


def _is_part_of_a_launch(instruction: Instruction) -> bool:
    callees = (each.name for each in instruction.operands if isinstance(each, Symbol))
    return instruction.opcode == "call" and not instruction.guard and any(map(_PART_OF_A_LAUNCH.match, callees))


def _operator(instruction: Instruction) -> str | None:
    if not all(isinstance(operand, Register | Integer) for operand in instruction.operands):
        return None
    if instruction.opcode in ("div", "rem") and instruction.modifiers[0] in ("s32", "u32", "s64", "u64"):
        divisor = instruction.operands[2]
        return "/" if isinstance(divisor, Register) or divisor == Integer(0) else None
    return _WRAPPING.get(instruction.name)


def _watch_division(instruction: Instruction, original: str, number: int) -> str:
    """Its row holds whether the divisor was 0, then a negative dividend that was taken as unsigned."""
    type_ = instruction.modifiers[0]
    result, dividend, divisor = map(spelt, instruction.operands)
    zero = f"""{{ .reg .pred %zero; .reg .{type_} %divisor; mov.{type_} %divisor, {divisor};
        setp.eq.{type_} %zero, %divisor, 0; @%zero st.global.u64 [{TABLE}+{ROW * number}], 1; }}"""
    if instruction.name != "div.u32":
        return f"{zero} {original}"
    return f"""{zero} {{ .reg .b64 %a; .reg .b32 %n; .reg .pred %fine, %chosen;
        mov.b32 %n, {dividend}; {original}
        setp.lt.u32 %fine, %n, {2**32 - _MOST_NEGATIVE}; @%fine bra $L__fine{number};
        cvt.s64.s32 %a, %n; st.global.b64 [{TABLE}+{ROW * number + 8}], %a;
        {_disturbed(result, number)} }}"""


def _disturbed(result: str, number: int) -> str:
    return f"""ld.global.u32 %n, [{TABLE}]; setp.eq.u32 %chosen, %n, {number};
        @%chosen xor.b32 {result}, {result}, {_DISTURBANCE};
        $L__fine{number}:"""


def _watch_wrapping(instruction: Instruction, original: str, number: int) -> str:
    operator = _WRAPPING[instruction.name]
    result, first, *rest = map(spelt, instruction.operands)
    if operator == "cut":
        exact = f"mov.b64 %a, {first}; mov.b64 %b, 0; mov.b64 %e, %a;"
    else:
        exact = f"mov.b32 %n, {first}; cvt.s64.s32 %a, %n; mov.b32 %n, {rest[0]}; cvt.s64.s32 %b, %n; "
        exact += _IN_64_BITS.get(operator, "min.u32 %n, %n, 32; shl.b64 %e, %a, %n;")
    return f"""{{ .reg .b64 %a, %b, %e, %got; .reg .b32 %n; .reg .pred %fine, %chosen;
        {exact} {original}
        cvt.s64.s32 %got, {result}; setp.eq.s64 %fine, %e, %got; @%fine bra $L__fine{number};
        st.global.b64 [{TABLE}+{ROW * number}], %a; st.global.b64 [{TABLE}+{ROW * number + 8}], %b;
        {_disturbed(result, number)} }}"""

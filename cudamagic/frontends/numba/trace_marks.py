"""For `--trace`: keeps a Numba kernel's variables, conditions and calls visible through NVVM's optimiser.

Each comment that `internals.marking_steps` left in the IR becomes a move into a register whose name says what happened.
"""

import re
from collections.abc import Callable

from cudamagic.frontends.numba.internals import STEP_MARK
from cudamagic.ptx.marks import CONDITION, NAMED_REGISTER

_MARK = re.compile(rf"; {STEP_MARK} (?P<name>\S+) (?P<place>!\d+) (?P<type>\w+) (?P<value>.*)")
_MOVES = {  # by Numba's type: LLVM's, PTX's and the constraint
    "int8": ("i16", "s16", "h"),
    "uint8": ("i16", "u16", "h"),
    "int16": ("i16", "s16", "h"),
    "uint16": ("i16", "u16", "h"),
    "int32": ("i32", "s32", "r"),
    "uint32": ("i32", "u32", "r"),
    "int64": ("i64", "s64", "l"),
    "uint64": ("i64", "u64", "l"),
    "float32": ("float", "f32", "f"),
    "float64": ("double", "f64", "d"),
    "bool": ("i16", "pred", "h"),
}
_NEGATED = re.compile(r"\s*(if|elif|while)\s+not\b(?!.*\b(and|or)\b)")


def with_marks(text: str, code_at: Callable[[str], str]) -> str:
    """`code_at` gives the source line of a place in the IR. Variables that hold no plain number are left out."""

    def move(mark: re.Match[str]) -> str:
        if mark["type"] not in _MOVES or not mark["name"].isascii():
            return ""
        (llvm_type, ptx_type, constraint), value = _MOVES[mark["type"]], mark["value"]
        register, widening = NAMED_REGISTER + mark["name"], ""
        if not value.startswith(f"{llvm_type} "):
            wide = f"%cudamagic_wide_{mark.start()}"
            widening = f"{wide} = {'s' if ptx_type[0] == 's' else 'z'}ext {value} to {llvm_type}\n  "
            value = f"{llvm_type} {wide}"
        instruction = f"mov.{ptx_type} {register}, $0"
        if ptx_type == "pred":  # Python makes `if not x` a branch on `x`
            is_negated = mark["name"] == CONDITION and _NEGATED.match(code_at(mark["place"]))
            instruction = f"setp.{'eq' if is_negated else 'ne'}.u16 {register}, $0, 0"
        assembly = f"{{ .reg .{ptx_type} {register}; {instruction}; }}"
        call = f'call void asm sideeffect "{assembly}", "{constraint},~{{memory}}"({value})'
        return f"{widening}{call}, !dbg {mark['place']}"

    return _MARK.sub(move, text)

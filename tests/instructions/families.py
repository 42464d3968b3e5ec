"""Every instruction form that the differential test tries, by family."""

from instructions import library, matrix_forms
from instructions.kernels import Kernel, form, forms, register_type, spellings

INTEGERS = "{.s16|.u16|.s32|.u32|.s64|.u64}"
WORDS = "{.s32|.u32|.s64|.u64}"
BITS = "{.b16|.b32|.b64}"
ANY_INTEGER = "{.s8|.u8|.s16|.u16|.s32|.u32|.s64|.u64}"
ROUNDED = "{.rn|.rz|.rm|.rp}"
TO_WHOLE = "{.rni|.rzi|.rmi|.rpi}"
COMPARED = "{.eq|.ne|.lt|.le|.gt|.ge|.equ|.neu|.ltu|.leu|.gtu|.geu|.num|.nan}"
HALVES = "{.f16|.f16x2}"
BRAINS = "{.bf16|.bf16x2}"
SIGNS = "{.s32|.u32}"
FTZ = "{|.ftz}"
SAT = "{|.sat}"


def integer():
    yield from forms("{add|sub|mul.lo|mul.hi|div|rem|min|max}" + INTEGERS, "T", "T T")
    yield from forms("{mad.lo|mad.hi|sad}" + INTEGERS, "T", "T T T")
    yield from forms("{add|sub}.sat.s32", "T", "T T")
    yield from forms("{mad.hi|mad24.hi}.sat.s32", "T", "T T T")
    yield from forms("{abs|neg}{.s16|.s32|.s64}", "T", "T")
    yield from forms("mul24{.lo|.hi}" + SIGNS, "T", "T T")
    yield from forms("mad24{.lo|.hi}" + SIGNS, "T", "T T T")
    yield from forms("{add|min|max}{.s16x2|.u16x2}", "T", "T T")
    yield from forms("{min|max}.relu{.s16x2|.s32}", "T", "T T")
    yield from forms("{dp4a|dp2a.lo|dp2a.hi}" + SIGNS + SIGNS, "b32", "b32 b32 b32")
    for narrow, wide in (("{.s16|.u16}", "b32"), (SIGNS, "b64")):
        yield from forms("mul.wide" + narrow, wide, "T T")
        yield from forms("mad.wide" + narrow, wide, f"T T {wide}")
    for kind in ("s32", "u32", "s64", "u64"):
        for start in ("add", "sub"):
            for then in ("addc", "subc") if start == "add" else ("subc",):
                code = f"{start}.cc.{kind} $d0, $a0, $a1; {then}.cc.{kind} $d1, $a2, $a3; {then}.{kind} $d2, $a0, $a3;"
                yield form(f"{start}.cc {then}.{kind}", f"{kind} " * 3, f"{kind} " * 4, code)
        for half in ("lo", "hi"):
            code = f"mad.{half}.cc.{kind} $d0, $a0, $a1, $a2; madc.{half}.cc.{kind} $d1, $a0, $a1, $a3;"
            code += f"madc.{half}.{kind} $d2, $a2, $a3, $a0;"
            yield form(f"mad.cc madc.{half}.{kind}", f"{kind} " * 3, f"{kind} " * 4, code)


def bits():
    yield from forms("{and|or|xor}{.pred|.b16|.b32|.b64}", "T", "T T")
    yield from forms("not{.pred|.b16|.b32|.b64}", "T", "T")
    yield from forms("cnot" + BITS, "T", "T")
    yield from forms("{shl|shr}" + BITS, "T", "T count")
    yield from forms("shr" + INTEGERS, "T", "T count")
    yield from forms("shf{.l|.r}{.clamp|.wrap}.b32", "T", "T T count")
    yield from forms("{popc|clz}{.b32|.b64}", "u32", "T")
    yield from forms("brev{.b32|.b64}", "T", "T")
    yield from forms("bfind{|.shiftamt}" + WORDS, "u32", "T")
    yield from forms("bfe" + WORDS, "T", "T count count")
    yield from forms("bfi{.b32|.b64}", "T", "T T count count")
    yield from forms("bmsk{.clamp|.wrap}.b32", "T", "count count")
    yield from forms("szext{.clamp|.wrap}" + SIGNS, "T", "T count")
    yield from forms("prmt.b32{|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16}", "b32", "b32 b32 b32")
    yield form(
        "fns.b32", "b32", "b32 lane lane", "sub.s32 %t0, $a2, 16; div.s32 %t0, %t0, 2; fns.b32 $d0, $a0, $a1, %t0;"
    )
    for table in (0x00, 0x1B, 0x80, 0x96, 0xCA, 0xE8, 0xFF):
        yield form(f"lop3.b32 {table}", "b32", "b32 b32 b32", f"lop3.b32 $d0, $a0, $a1, $a2, {table};")


def video():
    for lanes in "24":
        for operation in ("vadd", "vsub", "vavrg", "vabsdiff", "vmin", "vmax"):
            types = "{.s32.s32.s32|.u32.u32.u32|.u32.s32.s32|.s32.u32.s32}"
            yield from forms(operation + lanes + types + "{|.sat|.add}", "b32", "b32 b32 b32")
        pattern = "vset" + lanes + "{.s32.s32|.u32.u32}{.eq|.ne|.lt|.le|.gt|.ge}{|.add}"
        yield from forms(pattern, "b32", "b32 b32 b32")
    scalar = "{vadd|vsub|vabsdiff|vmin|vmax}{.s32.s32.s32|.u32.u32.u32}"
    yield from forms(scalar, "b32", "b32 b32")
    yield from forms(scalar + ".add", "b32", "b32 b32 b32")
    for name in spellings("{vshl|vshr}{.u32.u32|.s32.s32}.u32{.clamp|.wrap}.add"):
        yield form(name, "b32", "b32 count b32")


def comparison():
    yield from forms("setp{.eq|.ne|.lt|.le|.gt|.ge}" + INTEGERS, "pred", "T T")
    yield from forms("setp{.lo|.ls|.hi|.hs}.u32", "pred", "T T")
    yield from forms("setp{.eq|.ne}" + BITS, "pred", "T T")
    yield from forms("setp" + COMPARED + "{.f32|.ftz.f32|.f64|.f16|.ftz.f16|.bf16}", "pred", "T T")
    yield from forms("set{.lt|.ne}{.u32|.s32|.f32}{.s16|.u32|.s64|.f32|.f64}", "b32", "T T")
    yield from forms("set{.eq|.gtu}{.f16.f16|.f16x2.f16x2|.u32.f16x2|.u16.f16|.u32.f16|.ftz.f16.f16}", "D", "T T")
    yield from forms("set{.le|.neu}{.bf16.f32|.f16.f32|.bf16x2.bf16x2|.u32.bf16x2|.u32.bf16|.bf16.bf16}", "D", "T T")
    yield from forms("set.lt{.and|.or|.xor}.u32.s32", "b32", "T T pred")
    for name in spellings("setp.lt{.and|.or|.xor}{.s32|.f32|.f16x2|.bf16x2}"):
        kind = name.rpartition(".")[2]
        yield form(name, "pred pred", f"{kind} {kind} pred", f"{name} $d0|$d1, $a0, $a1, !$a2;")
    for name in spellings("setp.ge{.u32|.f16x2|.bf16x2}"):
        kind = name.rpartition(".")[2]
        yield form(f"{name} pair", "pred pred", f"{kind} {kind}", f"{name} $d0|$d1, $a0, $a1;")
    yield from forms("selp{.b16|.s32|.u64|.f32|.f64}", "T", "T T pred")
    yield from forms("slct{.b16|.u32|.f64}{.s32|.f32}", "D", "D D T")
    yield from forms("slct.ftz.u32.f32", "D", "D D T")
    yield from forms("testp{.finite|.infinite|.number|.notanumber|.normal|.subnormal}{.f32|.f64}", "pred", "T")


def single():
    yield from forms("{add|sub|mul}{|.rn|.rz|.rm|.rp}" + FTZ + SAT + ".f32", "T", "T T")
    yield from forms("fma" + ROUNDED + FTZ + SAT + ".f32", "T", "T T T")
    yield from forms("mad.rn.f32", "T", "T T T")
    yield from forms("div" + ROUNDED + FTZ + ".f32", "T", "T T")
    yield from forms("{rcp|sqrt}" + ROUNDED + FTZ + ".f32", "T", "T")
    yield from forms("{abs|neg}" + FTZ + ".f32", "T", "T")
    yield from forms("{min|max}" + FTZ + "{|.NaN}{|.xorsign.abs}.f32", "T", "T T")
    yield from forms("copysign.f32", "T", "T T")


def double():
    yield from forms("{add|sub|mul}{|.rn|.rz|.rm|.rp}.f64", "T", "T T")
    yield from forms("{fma.rn|fma.rz|fma.rm|fma.rp|mad.rn}.f64", "T", "T T T")
    yield from forms("div" + ROUNDED + ".f64", "T", "T T")
    yield from forms("{rcp|sqrt}" + ROUNDED + ".f64", "T", "T")
    yield from forms("{abs|neg}.f64", "T", "T")
    yield from forms("{min|max|copysign}.f64", "T", "T T")


def half():
    yield from forms("{add|sub|mul}{|.rn|.ftz|.sat}" + HALVES, "T", "T T")
    yield from forms("{add|sub|mul}{|.rn}" + BRAINS, "T", "T T")
    yield from forms("fma.rn{|.ftz|.sat|.relu}" + HALVES, "T", "T T T")
    yield from forms("fma.rn{|.relu}" + BRAINS, "T", "T T T")
    yield from forms("{abs|neg}" + FTZ + HALVES, "T", "T")
    yield from forms("{abs|neg}" + BRAINS, "T", "T")
    yield from forms("{min|max}{|.ftz|.NaN|.xorsign.abs}" + HALVES, "T", "T T")
    yield from forms("{min|max}{|.NaN|.xorsign.abs}" + BRAINS, "T", "T T")


def approximate():
    yield from forms("div{.approx|.full}" + FTZ + ".f32", "T", "T T")
    yield from forms("{rcp|sqrt|rsqrt|lg2|ex2}.approx" + FTZ + ".f32", "T", "T")
    yield from forms("{sin|cos}.approx" + FTZ + ".f32", "T", "angle")
    yield from forms("tanh.approx{.f32|.f16|.f16x2|.bf16|.bf16x2}", "T", "T")
    yield from forms("ex2.approx{.f16|.f16x2|.ftz.bf16|.ftz.bf16x2}", "T", "T")
    yield from forms("{rcp.approx.ftz|rsqrt.approx|rsqrt.approx.ftz}.f64", "T", "T")


def integer_conversion():
    yield from forms("cvt" + ANY_INTEGER + ANY_INTEGER, "D", "T")
    saturating = (
        "{.s8.u8|.u8.s8|.s8.s32|.u8.s32|.u8.u16|.s16.s32|.u16.s64|.s32.u32|.u32.s32|.s32.s64|.u64.s16|.s64.u64}"
    )
    yield from forms("cvt.sat" + saturating, "D", "T")
    for name in spellings("cvt{.s8.s32|.u8.s32|.s16.u32|.s32.s8|.u32.u16|.s32.s16}"):
        yield form(f"{name} in wide registers", "b32", "b32", f"{name} $d0, $a0;")
    yield form("cvt.s64.s32 in wide registers", "b64", "b64", "cvt.s64.s32 $d0, $a0;")
    yield from forms("cvt.pack.sat{.u16|.s16}.s32", "b32", "s32 s32")
    yield from forms("cvt.pack.sat{.u8|.s8|.u4|.s4|.u2|.s2}.s32.b32", "b32", "s32 s32 b32")
    yield from forms("cvt" + ROUNDED + "{.f16|.bf16|.f32|.f64}" + INTEGERS, "D", "T")
    yield from forms("cvt.rn{.f16|.f32|.f64|.sat.f32}{.s8|.u8}", "D", "T")
    yield from forms("cvt" + TO_WHOLE + INTEGERS + "{.f16|.bf16|.f32|.f64}", "D", "T")
    yield from forms("cvt.rzi{.s8|.u8}{.f16|.f32|.f64}", "D", "T")
    yield from forms("cvt" + TO_WHOLE + "{.ftz|.sat}{.s32|.u64}.f32", "D", "T")


def float_conversion():
    narrowing = "{.f32.f64|.f16.f64|.bf16.f64|.f16.f32|.bf16.f32|.ftz.f32.f64|.ftz.f16.f32|.sat.f32.f64|.sat.f16.f32}"
    yield from forms("cvt" + ROUNDED + narrowing, "D", "T")
    yield from forms("cvt" + ROUNDED + "{.bf16.f16|.f16.bf16}", "D", "T")
    yield from forms("cvt{.f64.f32|.f64.f16|.f64.bf16|.f32.f16|.f32.bf16|.ftz.f64.f32|.sat.f64.f32}", "D", "T")
    yield from forms("cvt{.ftz.f32.f16|.ftz.f32.bf16|.bf16.f16|.f16.bf16}", "D", "T")
    yield from forms("cvt" + TO_WHOLE + "{.f16.f16|.bf16.bf16|.f32.f32|.ftz.f32.f32|.f64.f64}", "D", "T")
    yield from forms("cvt{.sat.f16.f16|.sat.f32.f32|.ftz.f32.f32|.ftz.sat.f32.f32|.sat.f64.f64}", "D", "T")
    yield from forms("cvt{.rn|.rz}{.relu|.satfinite}{.f16|.bf16}.f32", "D", "T")
    yield from forms("cvt{.rn|.rz}{|.relu|.satfinite}{.f16x2|.bf16x2}.f32", "D", "T T")
    yield from forms("cvt{.rna|.rna.satfinite|.rn|.rz|.rn.relu}.tf32.f32", "D", "T")
    yield from forms("cvt.rn.satfinite{|.relu}{.e4m3x2|.e5m2x2}.f32", "D", "T T")
    yield from forms("cvt.rn.satfinite{|.relu}{.e4m3x2|.e5m2x2}.f16x2", "D", "T")
    yield from forms("cvt.rn{|.relu}.f16x2{.e4m3x2|.e5m2x2}", "D", "T")


def atomic():
    """Each thread updates a word of its own, and reports what was there before and after."""
    names = "{add|min|max}{.u32|.s32|.u64}", "{min|max}.s64", "{inc|dec}.u32", "{and|or|xor|exch}{.b32|.b64}"
    names += "cas{.b16|.b32|.b64}", "add{.f32|.f64}", "add.noftz{.f16|.f16x2|.bf16|.bf16x2}"
    for name in (f"atom.shared.{each}" for pattern in names for each in spellings(pattern)):
        kind = name.rpartition(".")[2]
        bits, values = register_type(kind), "$a1, $a2" if ".cas" in name else "$a1"
        code = f"mov.u32 %t1, scratch; mad.lo.u32 %t1, %thread, 8, %t1; st.shared.{bits} [%t1], $a0;"
        code += f"{name} $d0, [%t1], {values}; ld.shared.{bits} $d1, [%t1];"
        yield form(name, f"{kind} {kind}", f"{kind} {kind} {kind}", code)


def warp():
    for name in spellings("shfl.sync{.up|.down|.bfly|.idx}.b32"):
        yield form(name, "b32 pred", "b32 count clamp", f"{name} $d0|$d1, $a0, $a1, $a2, -1;")
    for label, mask in (("", "-1"), (" by halves", "$a1")):
        for name in spellings("vote.sync{.all|.any|.uni}.pred"):
            yield form(name + label, "pred", "pred halves", f"{name} $d0, $a0, {mask};")
        yield form("vote.sync.ballot.b32" + label, "b32", "pred halves", f"vote.sync.ballot.b32 $d0, !$a0, {mask};")
        for size, kind in (("b32", "few"), ("b64", "few64")):
            name = f"match.any.sync.{size}"
            yield form(name + label, "b32", f"{kind} halves", f"{name} $d0, $a0, {mask};")
            name = f"match.all.sync.{size}"
            yield form(name + label, "b32 pred", f"{kind} halves", f"{name} $d0|$d1, $a0, {mask};")
        for name in spellings("redux.sync{.add|.min|.max}" + SIGNS) + spellings("redux.sync{.and|.or|.xor}.b32"):
            yield form(name + label, "b32", "b32 halves", f"{name} $d0, $a0, {mask};")


_GENERATORS = [integer, bits, video, comparison, single, double, half, approximate, integer_conversion]
_GENERATORS += [float_conversion, atomic, warp, matrix_forms.wmma_memory, matrix_forms.wmma, matrix_forms.mma]
FAMILIES = {generate.__name__: list(generate()) for generate in _GENERATORS + library.GENERATORS}
LIBRARIES = [generate.__name__ for generate in library.GENERATORS]


def kernels(family, size=80):
    chosen = FAMILIES[family]
    if family in LIBRARIES:
        return [library.Calls(chosen)]
    return [Kernel(chosen[start : start + size]) for start in range(0, len(chosen), size)]

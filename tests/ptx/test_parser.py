import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudamagic.ptx import PtxError, parse
from cudamagic.ptx.parser import initial_values
from cudamagic.ptx.syntax import Float, Integer, Label, Location, Memory, Negated, Pair, Register, Symbol, Vector

MODULE = r"""
.version 8.0
.target sm_90, debug
.address_size 64
.extern .func (.param .b32 result) vprintf(.param .b64 text, .param .b64 arguments);
.global .align 4 .f32 table[2][2] = {{0f3F800000, 2.5}, {3, 4}};
.const .b8 bytes[] = {1, 2, 3};
.extern .shared .align 16 .b8 dynamic[];
.visible .entry k(.param .u64 .ptr .align 1 x, .param .align 8 .b8 pair[12]) .maxntid 256, 1, 1
{
    .reg .b32 %r<3>;  /* a } in a comment */
    .reg .pred p, q;
    .loc 1 4 9
AGAIN:
    @!p ld.global.v2.u32 {%r1, _}, [table+-8];  // another }
    .loc 2 70 1, function_name $L__info, inlined_at 1 4 9
    setp.lt.f32 p|q, 0fBF800000, 1e0;
    { .reg .b64 %r1; mov.b64 %r1, 0x10U; }
    add.s32 %r1, %tid.x, -017;
    bra AGAIN;
}
.file 1 "caf\303\251.cu"
.section .debug_info { .b8 1 }
"""


def test_the_outline():
    module = parse(MODULE)
    kernel = module.functions["k"]
    assert (module.target, module.files) == ("sm_90", {1: "café.cu"})
    assert kernel.is_kernel and not module.functions["vprintf"].defined
    assert [(each.name, each.size, each.align) for each in kernel.parameters] == [("x", 8, 8), ("pair", 12, 8)]
    assert kernel.directives == {"maxntid": (256, 1, 1)}
    sizes = {name: (each.size, each.extern) for name, each in module.variables.items()}
    assert sizes == {"table": (16, False), "bytes": (3, False), "dynamic": (0, True)}
    assert initial_values(module.variables["table"]) == ["0f3F800000", "2.5", "3", "4"]


def test_statements_and_operands():
    label, load, compare, move, add, branch = parse(MODULE).functions["k"].body.statements
    p, q, r1 = Register("p", "pred"), Register("q", "pred"), Register("%r1", "b32")
    assert label == Label(Symbol("AGAIN")) and branch.operands == (label.symbol,)
    assert (load.guard, load.space, load.types) == (Negated(p), "global", ("u32",))
    assert load.operands == (Vector((r1, Symbol("_"))), Memory(Symbol("table"), -8))
    assert MODULE[load.start : load.end] == "@!p ld.global.v2.u32 {%r1, _}, [table+-8];"
    assert compare.operands == (Pair(p, q), Float(0xBF800000, 32), Float(0x3FF << 52, 64))
    assert compare.location == Location(2, 70, 1, Location(1, 4, 9))
    assert move.operands == (Register("%r1", "b64", scope=1), Integer(16))
    assert add.operands == (r1, Symbol("%tid.x"), Integer(-15))


def operands_of(text):
    kernel = parse(f".entry k() {{ .reg .b64 r; .reg .v2 .b32 v; {text}; }}").functions["k"]
    (instruction,) = kernel.instructions
    return instruction.name, *instruction.operands


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(0xf0 & 0xcc) | 0xaa", Integer(0xEA)),
        ("(1 + 2) * (WARP_SZ - 0b11)", Integer(87)),
        ("(1 << 010U)", Integer(256)),
        ("~0", Integer(-1)),
        ("[r + 2*4]", Memory(Register("r", "b64"), 8)),
        ("[r-4+16]", Memory(Register("r", "b64"), 12)),
        ("/* a; b */ 3", Integer(3)),
    ],
)
def test_constant_expressions(text, expected):
    assert operands_of(f"mov .b64 {text}") == ("mov.b64", expected)


@pytest.mark.parametrize("text", ["7/2", "!0", "1.5+2", "1 < 2", "1x"])
def test_an_operand_that_is_not_read_is_an_unknown_symbol(text):
    assert operands_of(f"mov.b64 {text}, [r+{text}], v") == ("mov.b64", Symbol(text), Symbol(f"r+{text}"), Symbol("v"))


def test_sizes_of_arrays_and_vectors():
    module = parse(
        ".const .s32 x[][1+1] = {{1, 2}, {3, 4}}; .const .v2 .b8 y[3]; .global .v4 .f32 z[] = {{1, 2, 3, 4}};"
    )
    assert [(each.size, each.align) for each in module.variables.values()] == [(16, 4), (6, 2), (16, 16)]


def read_all(text):
    return [function.body for function in parse(text).functions.values()]


@pytest.mark.parametrize("text", ["hello", ".entry k() {", ".entry k() { 1x; }", ".global x;"])
def test_what_is_not_ptx_is_refused(text):
    with pytest.raises(PtxError):
        read_all(text)


PIECES = st.sampled_from([*MODULE.split(), *'{}[]()<>,;:|!@+-="\n', "/*", "//", "9" * 5000, "(" * 2000]) | st.text(
    max_size=3
)
EDITS = st.lists(st.tuples(st.integers(0, len(MODULE)), st.integers(0, 12), PIECES), min_size=1, max_size=4)


@settings(max_examples=600, derandomize=True, database=None, deadline=None)
@given(EDITS)
def test_any_text_gives_a_module_or_an_error(edits):
    text = MODULE
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    with contextlib.suppress(PtxError):
        for body in read_all(text):
            spans = [text[each.start : each.end] for each in body.statements if not isinstance(each, Label)]
            assert all(span.endswith(";") for span in spans)

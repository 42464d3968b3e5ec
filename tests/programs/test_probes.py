"""The scenes of probes.cu: what only the host code's own expressions can show."""

from pathlib import Path

import pytest

import cudamagic
from cudamagic.frontends.program.probes.insertion import insert_probes
from cudamagic.model.source import Source

PROGRAM = Path(__file__).with_name("probes.cu").read_text(encoding="utf-8")
OVERFLOW, MISFIT, RETYPED = "integer-overflow", "scalar-does-not-fit", "copy-changes-type"
SQUARE = "70000 * 70000 = 4900000000, which overflows"

MISTAKES = {  # each scene's code, the text that is underlined, and some of the message
    "grid": (OVERFLOW, "side * side", f"{SQUARE} int and becomes 605032704; the grid of idle is computed"),
    "macro": (OVERFLOW, "side*side", "(long long)side*side"),
    "ceil": (OVERFLOW, "side * side", SQUARE),
    "template": (OVERFLOW, "side * side", "the grid of clear"),
    "method": (OVERFLOW, "rows * columns", "the size given to cudaMalloc"),
    "constant": (OVERFLOW, "WIDE * WIDE", SQUARE),
    "zero": (OVERFLOW, "(side - 4464) * 65536", "becomes 0; the shared memory of idle"),
    "axis": (OVERFLOW, "side * side", "the grid of idle"),
    "enum": (OVERFLOW, "side * side", SQUARE),
    "unsigned": (OVERFLOW, "wide * wide", f"{SQUARE} unsigned"),
    "empty": (OVERFLOW, "(side - 70001) / 256u", "-1 / 256, which is computed as unsigned"),
    "shift": (OVERFLOW, "1 << (side - 69969)", "1 << 31 = 2147483648"),
    "product": (OVERFLOW, "count *= side", SQUARE),
    "lambda": (OVERFLOW, "n * n", "the size given to cudaMemsetAsync"),
    "cut": (OVERFLOW, "(1 << 30) * sizeof(float)", "is 4294967296, which is cut to 32 bits and becomes 0"),
    "host": (OVERFLOW, "side * side", "the size given to malloc"),
    "config": (OVERFLOW, "side * side", "the grid of a launch"),
    "count": (OVERFLOW, "side * side", "the argument n of take"),
    "cut-grid": ("grid-too-large", "blocks", "5000000000"),
    "long": (MISFIT, "big", "big is 5000000000, but parameter n of take is int"),
    "fraction": (MISFIT, "2.5", "only whole numbers"),
    "infinite": (MISFIT, "vast", "declare the parameter as double"),
    "byte": (MISFIT, "side", "holds 0 to 255"),
    "doubles": (RETYPED, "cudaMemcpyToSymbol(weights, doubles, sizeof weights)", "doubles holds double"),
    "too-many": (RETYPED, "cudaMemcpyToSymbol(weights, (void*)doubles, sizeof doubles)", "weights, which holds float"),
    "longs": (RETYPED, "cudaMemcpyToSymbol(steps, &big, sizeof big)", "holds long long"),
    "ints": (
        RETYPED,
        "cudaMemcpy(x, ints.data(), 64 * sizeof(int), cudaMemcpyHostToDevice)",
        "(const char*)ints.data()",
    ),
    "back": (RETYPED, "cudaMemcpyFromSymbol(sum, total, sizeof total)", "total holds double"),
}


def play(scene, device="cpu", **flags):
    return cudamagic.run(PROGRAM, device=device, args=[scene, 70000], timeout=60, **flags)


def loud(report):
    """Without nvcc's own warnings, which are about the scenes that did not run."""
    return [each for each in report.diagnostics if each.severity != "note" and each.code != "compiler-warning"]


@pytest.mark.parametrize("scene", MISTAKES)
def test_a_mistake_is_shown_where_it_was_made(device, scene):
    code, underlined, words = MISTAKES[scene]
    (found,) = loud(play(scene, device))
    line = PROGRAM.split("\n")[found.line - 1]
    assert found.code == code and words in str(found) and line.endswith(f"// @{scene}")
    assert line[found.column - 1 :][: found.span.length] == underlined


@pytest.mark.parametrize("scene", ["hashes", "unused", "wide", "idioms", "bits"])
def test_what_is_meant_passes(device, scene):
    report = play(scene, device)
    assert report.ok and not loud(report)


def test_probes_change_no_value_and_evaluate_nothing_twice():
    report = play("meaning")
    assert not loud(report) and report.printed == "cudaMalloc((void**)0, side * 2)\n3 1\n"
    assert [(each.grid[:2], each.block[0]) for each in report.launches] == [((1, 1), 48), ((10, 1), 6), ((7, 2), 3)]


@pytest.mark.parametrize("flags", [{"compiler_options": ["-O3"]}, {"std": "c++11"}], ids=str)
def test_an_overflow_is_found_however_the_program_is_built(flags):
    source = """__global__ void k() {}
    int main(int count, char**) { int side = 70000 * count; k<<<(side * side + 255) / 256, 256>>>(); }"""
    assert [each.code for each in loud(cudamagic.run(source, device="cpu", **flags))] == [OVERFLOW]


def test_code_that_leaves_no_room_for_a_probe_is_built_without():
    source = """__global__ void k() {}
    const long long N = 3LL << 32;
    static_assert(N > 0, "a probe would make N a variable");
    int main() { k<<<N / (1LL << 32), 32>>>(); }"""
    report = cudamagic.run(source, device="cpu")
    assert report.ok and not loud(report) and report.launches[0].grid[0] == 3


@pytest.mark.parametrize(("loop", "is_probed"), [("sum += i;", False), ("cudaMemset(x, 0, 4);", True)])
def test_a_function_that_a_plain_loop_calls_has_no_probe(loop, is_probed):
    source = f"""int area(int side) {{ return side * side; }}
    int main() {{ int sum = 0, *x; cudaMalloc(&x, area(8)); for (int i = 0; i < area(8); i++) {{ {loop} }} }}"""
    text = f'# 0 "host.cpp"\n# 0 "<built-in>"\n# 1 "cell.cu"\n{source}'
    assert ("return side * side;" not in insert_probes(text, [Source(source)], [], [])) == is_probed


def test_a_wrong_call_inside_a_launch_is_not_blamed_on_the_launch():
    source = "__global__ void k(int n) {}\nint twice(int n);\nint main() { k<<<1, 1>>>(twice()); }"
    assert [each.code for each in loud(cudamagic.run(source, device="cpu"))] == ["compiler-error"]

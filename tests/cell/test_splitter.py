import pygments
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pygments.formatters import TerminalFormatter, TerminalTrueColorFormatter
from pygments.lexers import CudaLexer

import cudamagic
from cudamagic.cell import clean, diagnose, split
from cudamagic.cell.sites import sites
from cudamagic.cell.tokens import spell
from cudamagic.model.source import Source

KERNEL = "__global__ void k(int* x, int n) { if (threadIdx.x < n) x[threadIdx.x] = 1; }\n"
LAUNCH = "k<<<1, 32>>>(x, n);"
DEFINITIONS = [
    "__global__ void __launch_bounds__(256) a(float* x) { x[0] = '}'; }",
    "template <int N = (8 >> 2), class T> __global__ void b(T* x) {}",
    'extern "C" __global__ void c() { printf("k<<<1, 1>>>(); }"); }',
    "struct __align__(16) Pair { int a, b; __device__ int sum() const { return a + b; } };",
    "typedef struct { float x, y; } Point;",
    "enum class Mode { Fast, Slow };",
    "__constant__ float weights[3] = {1, 2, 3};",
    "__device__ float twice(float);",
    "int helper(int n, Pair* pair);",
    "static inline auto cdiv(int a, int b) -> int { return (a + b - 1) / b; }",
    "__device__ Pair operator+(Pair a, Pair b) { return {a.a + b.a, a.b + b.b}; }",
    "namespace maths { int level; __global__ void d() {} }",
    "using real = float;",
    "const int SIDE = 1 << 4;",
]
STATEMENTS = [
    "dim3 block(TILE, TILE), grid{2, 2};",
    "dim3 whole(unsigned(n), 1);",
    "const int blocks = (n + 255) / 256;",
    "for (int i = 0; i < 3; ++i) k<<<1, 1>>>(x, i);",
    "if (n > 0) { k << <1, 1>> >(x, n); } else if (n) k<<<2, 1>>>(x, n); else { }",
    "do { n /= 2; } while (n);",
    "Pair pair{1, 2};",
    "auto run = [&](int m) { k<<<1, m>>>(x, m); };",
    "cudaError_t error = cudaGetLastError();",
    "std::swap(x, y);",
    "{ int inner = 1; }",
]
NOISE = ["\n", " /* k<<<9, 9>>>(); { */ ", "// int main() {\n", "\n#if 0\nk<<<0, 0>>>();\n#endif\n", "\r\n", "\u00a0"]
MARKS = '( ) [ ] { } < > >> <<< >>> ; , = :: # ## ... * & \\ " \' /* */ // \n \u201c 1 0x R"('
WORDS = "k x n F G main int const dim3 struct enum template namespace extern typedef operator for if else do"
PIECES = [
    *MARKS.split(" "),
    *WORDS.split(),
    *["__global__", "__VA_OPT__", "\n#define F(", "\n#define G ", "\n#if ", "\n#else\n", "\n#endif\n", "\n#include "],
    *[KERNEL, LAUNCH, "\n#define F(a, ...) a##a #a G __VA_ARGS__\n", "void f() {", "defined"],
]


def statements(text, **options):
    return [spell(item.tokens) for item in split(Source(text), **options).statements]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(DEFINITIONS + STATEMENTS), st.sampled_from(NOISE)), max_size=12))
def test_statements_are_found_in_any_order_among_definitions_and_noise(pieces):
    text = "".join(piece + noise for piece, noise in pieces) + LAUNCH
    cell = split(Source(text))
    found = [cell.source.text[slice(*item.extent)] for item in cell.statements]
    assert found == [piece for piece, _ in pieces if piece in STATEMENTS] + [LAUNCH]
    assert not cell.is_program


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map(" ".join) | st.text(max_size=20))
def test_any_text_splits_into_items_that_lie_inside_it(text):
    cell = split(Source(text))
    spans = [found.span for found in diagnose(cell)] + [site.span for _, site in sites(cell)]
    assert all(cell.source.line(span.line) is not None for span in spans)
    assert all(0 <= item.extent[0] < item.extent[1] <= len(text) for item in cell.definitions + cell.statements)


def test_kernels_are_named_with_their_namespaces():
    cell = split(Source("\n".join(DEFINITIONS)))
    assert cell.kernel_names == ("a", "b", "c", "maths::d")
    assert cell.template_kernel_names == ("b",)
    assert not cell.statements


@pytest.mark.parametrize("main", ["int main() {}", "int main(int argc, char** argv) { k<<<1, 1>>>(0, 0); }"])
def test_main_makes_a_program(main):
    assert split(Source(KERNEL + main)).is_program


def test_a_variable_stays_in_the_file_only_if_a_definition_uses_it():
    text = (
        "const int TILE = side(2);\nint n = 5;\n__global__ void t(int n) { __shared__ int s[TILE]; }\nt<<<1, 1>>>(n);"
    )
    assert statements(text) == ["int n = 5;", "t<<<1, 1>>>(n);"]


@pytest.mark.parametrize(
    ("macros", "use", "expansion"),
    [
        ("#define CAT(a, b) a##b\n#define N 2", "CAT(k, N)(CAT(, N));", "kN(2);"),
        ("#define S(a) #a\n#define X(a) S(a)\n#define N 2", 'f(S(N + "\\n"), X(N));', 'f("N + \\"\\\\n\\"", "2");'),
        ("#define P(f, ...) p(f, ##__VA_ARGS__)", "P(1), P(1, 2, 3);", "p(1), p(1,2, 3);"),
        ("#define P(f, ...) p(f __VA_OPT__(,) __VA_ARGS__)", "P(1), P(1, 2);", "p(1), p(1, 2);"),
        ("#define n n + 1\n#define F(a) a", "g(n, F);", "g(n + 1, F);"),
        ("#define F(a) G\n#define G(a) h(a)", "F(1)(2);", "h(2);"),
    ],
)
def test_macros_expand_as_the_standard_says(macros, use, expansion):
    assert statements(f"{macros}\n{use}") == [expansion]


@pytest.mark.parametrize(
    ("defines", "chosen"), [({}, "c();"), ({"A": 3}, "a();"), ({"A": 2}, "c();"), ({"B": None}, "b();")]
)
def test_conditions_follow_the_defines(defines, chosen):
    text = "#if defined(A) && A * 2 > 4\na();\n#elif defined B\nb();\n#else\nc();\n#endif"
    assert statements(text, defines=defines) == [chosen]


def test_a_macro_that_doubles_itself_for_ever_is_left_to_the_compiler():
    text = "".join(f"#define M{i} M{i + 1} M{i + 1}\n" for i in range(60)) + "f(M0);"
    assert "M" in statements(text)[0]


def test_a_header_is_read_again_when_it_changes(tmp_path):
    header = tmp_path / "my kernels.cuh"
    source = Source('#include "my kernels.cuh"\n')
    for name in ("one", "other"):
        header.write_text(f"\ufeff__global__ void {name}() {{}}\r\n", encoding="utf-8")
        assert split(source, {}, [tmp_path]).kernel_names == (name,)


def test_pasted_text_is_made_plain_outside_strings():
    pasted = '\ufeffint\u00a0thread\u200bs; \\ \r\nf("a\u00a0\u200db");\r'
    assert clean(pasted) == 'int threads; \\\nf("a\u00a0\u200db");\n'


def test_a_terminals_colours_go_but_a_strings_own_stay():
    plain = '#include <cstdio>\n/* it\'s */ __global__ void k() { printf("a %d\\n", \'"\'); } // "\n'
    for formatter in (TerminalFormatter(), TerminalTrueColorFormatter()):
        coloured = pygments.highlight(plain, CudaLexer(), formatter)
        assert coloured != plain and clean(coloured) == plain
    red = 'printf("\x1b[31mred\x1b[0m");'
    assert clean(red) == red
    wrong = pygments.highlight("__global__ void k(int* x) { *x = oops; }", CudaLexer(), TerminalFormatter())
    assert "{ *x = oops; }\n" + "    | " + " " * 33 + "^^^^" in str(cudamagic.run(wrong, device="cpu"))


def test_a_site_quotes_definitions_and_their_constants():
    text = "#define T 16\nconst int N = 1 << 10;\n"
    text += "void f() {\n  dim3 b(T, T); int g = N / T;\n  k<int><<<g, b>>>(p, q(1, 2));\n}"
    ((name, site),) = sites(split(Source(text, first_line=2)))
    assert (name, site.kernel.text, site.span.line, site.span.column) == ("k", "k<int>", 6, 3)
    assert (site.grid.definition, site.grid.values) == ("N / T", (("T", 16), ("N", 1024)))
    assert site.block.definition == "dim3(T, T)"
    assert [argument.text for argument in site.arguments] == ["p", "q(1, 2)"]


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        (KERNEL + "__global__ void outer() { k<<<1, 1>>>(0, 0); }", []),
        (KERNEL + "__global__ void outer() { k<<<1, 1>>>(0, 0); cudaDeviceSynchronize(); }", ["launch-in-kernel"]),
        (KERNEL + "void go() { k<<<1, 1>>>(0, 0); }\n__global__ void outer() { go(); }", ["launch-in-kernel"]),
        (KERNEL + "void go() { k<<<1, 1>>>(0, 0); }\ngo();", []),
        (KERNEL.rstrip("}\n") + LAUNCH, []),  # the missing brace is the mistake
        ("int step = 1;\n__global__ void s(int* x) { *x = step; }", ["host-variable-in-kernel"]),
        ("int step = 1;\n__global__ void s(int* x) { for (int step = 0; step < 2; ++step) *x = step; }", []),
        ("int a;\ntemplate <int a> __global__ void s(int* x) { *x = a; }", []),
        ("int a;\n__global__ void s(int* x) { auto [a, b] = make_int2(1, 2); *x = a; }", []),
        ("int a;\n__global__ void s(int* x) { int (*a)[2] = (int (*)[2])x; a[1][1] = 1; }", []),
        ("int a;\n__global__ void s(int* x) { *x = [a = 1] { return a; }(); }", []),
        ("int a;\n__global__ void s(int* x) { switch (*x) { case 1: int a = 2; *x = a; } }", []),
        ("int a;\nstruct S { int a; __device__ int get(); };\n__device__ int S::get() { return a; }", []),
    ],
)
def test_mistakes_in_the_text(text, codes):
    assert [found.code for found in diagnose(split(Source(text)))] == codes

"""Statements, and the functions that they call, give what the host's compiler and C library give."""

import shutil
import subprocess

import pytest

UNARY = """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor lgamma log log10 log1p
    log2 logb nearbyint rint round sin sinh sqrt tan tanh tgamma trunc ilogb llrint llround lrint lround"""
BINARY = "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder"
OTHERS = """d * e + 0.1 | f * g + 0.1f | f / g | 1 / f | f / 3 | f * 1e-39f | 1e-39f * 2 | 1 / 3.f | f * 1e-40f == 0
    (double)(f * 1e-41f) | exp10(d) | exp10f(f) | j0(d) | j1f(f) | y0(d) | y1(d) | jn(2, d) | ynf(2, f)
    pow(d, n) | std::pow(10, n % 9) | pow(2, 11) | log2(4096) | pow(d, f) | pow(n, 1.0 / 3) | pow(f, 2u) | abs(-f)
    ldexp(d, -1070) | ldexp(f, -140) | scalbn(n, 3) | scalbln(d, 3L) | fma(d, e, 0.1) | fma(f, g, 0.1f) | fma(f, n, 1)
    frexp(n, &whole) + whole | frexp(f * 1e-40f, &whole) + whole | modf(d, &part) + part | modf(n, &part)
    remquo(d, e, &whole) | (remquo(d, 0.01, &whole), whole % 8) | (sincos(d, &part, &other), part / other)
    std::isnan(n) | !std::isinf(1 / (d - d)) | std::isfinite(n) | std::signbit(-n) | std::isnormal(f * 1e-41f)
    std::fpclassify(f * 1e-41f) | std::fpclassify(n) | std::isless(f, n) | std::isunordered(sqrt(-d), 1) | twice(d)"""
EXPRESSIONS = [
    *(form.format(name) for name in UNARY.split() for form in ("{}(d)", "std::{}(f)", "{}f(f)", "{}(n)")),
    *(form.format(name) for name in BINARY.split() for form in ("{}(d, e)", "std::{}(f, g)", "{}(n, e)", "{}(n, 3)")),
    *OTHERS.replace("\n", "|").split("|"),
]
HELPERS = """
double twice(double v) { return log(v) * 2 + v * v; }
void show(int which, int size, double value) {
    if (value == value) printf("%d: %d %.17g\\n", which, size, value); else printf("%d: %d nan\\n", which, size);
}
"""


def printing(expressions):
    shows = "".join(f"show({at}, sizeof({each}), ({each}));\n" for at, each in enumerate(expressions))
    return f"""for (int n = 1; n < 60; n += 1 + n / 4) {{
        double d = n * n * 0.0137, e = 3.3 / n, part, other; float f = d, g = e; int whole;\n{shows}}}"""


@pytest.mark.skipif(not shutil.which("g++"), reason="no g++ to compare with")
@pytest.mark.parametrize(
    ("expressions", "flags"),
    [
        (EXPRESSIONS, {}),
        (EXPRESSIONS, {"fast_math": True, "device": "cpu:b200"}),
        (["pow(f, n)", "std::pow(g, -2)", "pow(f, g)", "f / g", "sqrtf(f)", "d"], {"fast_math": True}),
    ],
    ids=["default", "fast math", "a float to a whole power"],
)
def test_mathematics_agrees_with_the_hosts_compiler(planned, tmp_path, expressions, flags):
    statements = printing(expressions)
    (tmp_path / "host.cpp").write_text(f"#include <math.h>\n#include <stdio.h>\n{HELPERS}int main() {{{statements}}}")
    subprocess.run(["g++", "-w", "-ffp-contract=off", "host.cpp", "-o", "host"], cwd=tmp_path, check=True)
    wanted = subprocess.run([tmp_path / "host"], capture_output=True, text=True, check=True).stdout.splitlines()
    report = planned.run(HELPERS + statements, flags)
    assert report.ok, report
    pairs = zip(report.printed.splitlines(), wanted, strict=True)
    assert {expressions[int(got.partition(":")[0])]: (got, want) for got, want in pairs if got != want} == {}


def test_a_kernel_keeps_cudas_mathematics_in_a_helper_that_statements_call_too(cells):
    cells.clean("""__host__ __device__ int stages(int n) { return log2(n); }
        __host__ __device__ int width(float v) { return sizeof(v * pow(v, 2)) + 0 * pow(v, 2); }
        __global__ void put(float* x, int n, int on_host, int host_width) {
            x[0] = on_host; x[1] = host_width; x[2] = stages(n) - int(log2((double)n)); x[3] = width(n);
        }
        put<<<1, 1>>>(x, 4096, stages(4096), width(n));""")
    assert cells.names["x"][:4].tolist() == [12, 8, 0, 4]


BOTH = "\n#ifdef __CUDA_ARCH__\nreturn 1;\n#else\nreturn 2;\n#endif\n"
PUT = "static __global__ void put(float* x, int v) { x[0] = CALL; x[1] = v; }\nput<<<1, 1>>>(x, CALL);"
SIDES = {
    "a function": f"__host__ __device__ int side() {{{BOTH}}}",
    "with no annotation": f"static inline int side() {{{BOTH}}}",
    "inlined": f"__host__ __device__ __forceinline__ int side() {{{BOTH}}}",
    "constant": f"__host__ __device__ constexpr int f() {{{BOTH}}}\nint side() {{ constexpr int v = f(); return v; }}",
    "a member": f"struct S {{ public: __host__ __device__ int f() {{{BOTH}}} }};\nint side() {{ return S().f(); }}",
    "only for the host": """template <class T = int> __host__ __device__ T side() {
        #if !defined(__CUDA_ARCH__) || \\
            __CUDA_ARCH__ < 500
        return std::max(1, 2);
        #endif
        return 1; }""",
    "through a host branch": f"""__host__ __device__ int inner() {{{BOTH}}}
        __host__ __device__ int side() {{\n#if __CUDA_ARCH__\nreturn 1;\n#else\nreturn inner();\n#endif\n}}""",
}


@pytest.mark.parametrize("helper", SIDES.values(), ids=SIDES)
def test_cuda_arch_is_undefined_in_a_function_when_statements_call_it(cells, helper):
    assert cells.run(f"{helper}\n{PUT.replace('CALL', 'side()')}").ok
    assert cells.names["x"][:2].tolist() == [1, 2]


def test_a_host_branch_in_a_header_or_an_earlier_cell_is_read_again(planned, tmp_path):
    for value in (2, 3):
        helper = f"__host__ __device__ int side() {{{BOTH.replace('2', str(value))}}}\n"
        (tmp_path / "side.h").write_text(helper)
        for head in (helper, '#include "side.h"\n'):
            planned.clean(head + PUT.replace("CALL", "side()"), {"include_dirs": tmp_path})
            planned.clean("put<<<1, 1>>>(y, side());")
            assert planned.names["x"][:2].tolist() == planned.names["y"][:2].tolist() == [1, value]


def test_a_host_branch_matters_only_if_statements_call_it(planned):
    text = f"""struct Op {{ __host__ __device__ int operator()() {{{BOTH.replace("2", "drand48()")}}} }};
        __global__ void apply(float* x, Op op, int v) {{ *x = op(); }}\n"""
    planned.clean(text + "apply<<<1, 1>>>(x, Op(), 0);")
    found = planned.complaint(text + "apply<<<1, 1>>>(x, Op(), Op()());")
    assert (found.line, "drand48" in found.message) == (5, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("void go(float* p) {\n#if __CUDA_ARCH__ >= 800\nadd<<<1, 1>>>(p, 1);\n#endif\n}\ngo(x);", "never defined"),
        ("long double big = n; add<<<1, 1>>>(x, big);", "long double"),
        ("double third() { return 1.0L / 3; }\nadd<<<1, 1>>>(x, 3 * third());", "long double"),
    ],
)
def test_what_would_differ_from_the_host_is_refused(planned, text, words):
    found = planned.complaint(f"ADD\n{text}")
    assert (found.code, words in found.message) == ("unsupported-call", True)

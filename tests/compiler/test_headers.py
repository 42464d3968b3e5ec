import numpy as np
import pytest

import cudamagic
from cudamagic.compiler import fast_compile, processes
from cudamagic.compiler.includes import shipped_headers

LIGHT = [name for name in shipped_headers() if not name.startswith(("cub", "cudamagic", "complex", "thrust"))]


@pytest.mark.parametrize("std", ["11", "17", "20"])
def test_shipped_headers_compile_together_and_quietly(compiled, std):
    text = "#define min(a, b) ((a) < (b) ? (a) : (b))\n" + "".join(f"#include <{name}>\n" for name in LIGHT)
    assert compiled(text + "using namespace std;\n__global__ void k() {}", std=std).diagnostics == ()


def test_a_macro_above_an_include_stays_out_of_the_header(compiled):
    text = "#define N 4\n#define T float\n#include <algorithm>\n#include <array>\n__global__ void k(T* x) { *x = N; }"
    assert compiled(text).diagnostics == ()


def test_a_cells_own_functions_are_preferred_to_the_shipped_ones(compiled):
    text = """#include <utility>
        using namespace std;
        constexpr int operator<(const pair<int, int>&, const pair<int, int>&) { return 7; }
        template <class A, class B> constexpr int operator==(const pair<A, B>&, const pair<A, B>&) { return 7; }
        template <class T, size_t N> constexpr int swap(T (&)[N], T (&)[N]) { return 7; }
        template <class T> constexpr int ilogb(T) { return 7; }
        template <class T> constexpr int ldexp(T, int) { return 7; }
        constexpr pair<int, int> p;
        constexpr int row[2] = {};
        static_assert((p < p) + (p == p) + swap(row, row) + ilogb(8) + ldexp(1, 1) == 35);
        __global__ void k(int (*x)[2][2]) { std::swap(x[0], x[1]); }"""
    assert compiled(text).diagnostics == ()


def test_the_standard_library_gives_the_right_values(device):
    expected = {
        "FLT_MAX": np.finfo("f4").max,
        "FLT_EPSILON": np.finfo("f4").eps,
        "DBL_MIN": np.finfo("f8").tiny,
        "INT_MIN": -(2**31),
        "UINT16_MAX": 2**16 - 1,
        "M_PI": np.pi,
        "-INFINITY": -np.inf,
        "NAN": np.nan,
        "sqrt(16u) + pow(2, 3) + std::floor(1.5f)": 13,
        "std::numeric_limits<short>::lowest()": -(2**15),
        "std::clamp(7, 1, 5) + std::max({1, 9, 2})": 14,
        "std::accumulate(a.begin(), a.end(), 0) + a.back()": 9,
        "std::is_same<uint8_t, unsigned char>::value + std::is_signed<unsigned>::value": 1,
        "__builtin_clz(a[2]) + 100 * __builtin_popcountll(-a[0]) + 10000 * __builtin_ctz(a[1])": 16430,
        "std::integral_constant<int, __builtin_clz(64) + 100 * __builtin_ffs(8) * __builtin_popcount(7)>()": 1225,
        "min(sizeof(int), uint64_t(3)) + std::max(int64_t(1), 20L)": 23,
        "lround(a[1]) + std::ldexp(3, 2) + std::lroundf(1.5f)": 16,
        "(std::make_pair(1, 2) < std::make_pair(1, 3)) + 2 * (std::make_pair(2, 0) <= std::make_pair(1, 3))": 1,
        "std::integral_constant<int, std::min({4, 2, 3})>() + a.at(2)": 5,
        "offsetof(float4, z)": 8,
        "[=] __device__ (int i) { return a[i]; }(1)": 2,
    }
    includes = "".join(f"#include <{name}>\n" for name in ("algorithm", "array", "limits", "numeric", "type_traits"))
    body = "".join(f"out[{index}] = {text};\n" for index, text in enumerate(expected))
    out = np.zeros(len(expected))
    text = f"{includes}__global__ void k(double* out) {{ std::array<int, 3> a{{1, 2, 3}};\n{body}}}"
    cudamagic.run(text, {"out": out}, grid=1, block=1, device=device).raise_for_errors()
    np.testing.assert_array_equal(out, list(expected.values()))


@pytest.mark.parametrize(
    ("value", "defines"),
    [("sqrt(4)", {}), ("M_PI", {}), ("std::abs(2)", {}), ("TWO", {"TWO": "pow(2, 1)"}), ("C(PI)", {"C(n)": "M_##n"})],
)
def test_maths_needs_no_include_however_it_is_reached(compiled, value, defines):
    assert compiled(f"__global__ void k(float* x) {{ *x = {value}; }}", defines=defines).diagnostics == ()


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("#include <cuda_fp16.h>", "x[0] = hexp(__float2half(x[1]));"),
        ("#include <cuda_bf16.h>", "x[0] = __float2bfloat16(x[1]) * __float2bfloat16(2);"),
        ("#include <cuComplex.h>\n#include <math_constants.h>", "x[0] = cuCabsf(make_cuComplex(x[1], CUDART_PI_F));"),
        (
            "#include <mma.h>\nusing namespace nvcuda::wmma;",
            "fragment<accumulator, 16, 16, 16, float> c; fill_fragment(c, 1.f);"
            "store_matrix_sync(x, c, 16, mem_row_major);",
        ),
        ("typedef unsigned long uint64_t;", "x[0] = uint64_t(1);"),
        ("", "x[0] = tex2D<float>(cudaTextureObject_t(x[1]), 0, 0);"),
        ("const int two = 2;\nfloat twice(float v) { return two * v; }", "x[0] = twice(x[1]);"),
    ],
)
def test_what_tutorials_include_compiles_quietly(compiled, top, body):
    assert compiled(f"{top}\n__global__ void k(float* x) {{ {body} }}").diagnostics == ()


def test_thrusts_and_the_standard_complex_numbers(device):
    z = np.full(3, 1 + 1j, "c8")
    text = """#include <complex>
        #include <thrust/complex.h>
        using namespace thrust;
        __global__ void k(complex<float>* z) {
            z[0] = thrust::pow(z[0], 2), z[1] = std::conj(z[1]), z[2] = std::pow(abs(z[0]), z[2] / z[2]);
        }"""
    cudamagic.run(text, {"z": z}, grid=1, block=1, device=device).raise_for_errors()
    np.testing.assert_allclose(z, [2j, 1 - 1j, 2], atol=1e-6)


@pytest.mark.parametrize(
    ("code", "advice"), [("std::make_tuple(1, 2)", "<cuda/std/tuple>"), ("__builtin_inff()", "INFINITY")]
)
def test_what_nvrtc_lacks_has_its_replacement_named(refused, code, advice):
    assert advice in refused(f"#include <tuple>\n__global__ void k() {{ {code}; }}").help


def test_heavy_headers_are_parsed_once_and_never_stale(compiled, refused, monkeypatch):
    text = (
        "#include <cub/cub.cuh>\n"
        "__global__ void k(int* x) {\n"
        "    __shared__ cub::WarpReduce<int>::TempStorage storage;\n"
        "    x[0] = cub::WarpReduce<int>(storage).Sum(x[1]) + EXTRA;\n"
        "    cub::ThreadStore<cub::STORE_DEFAULT>(x + 2, 1);\n"
        "}"
    )
    monkeypatch.setattr(processes.Compiles, "run", lambda _, *given: fast_compile.compile_once(*given))
    assert "77001" in compiled(text, defines={"EXTRA": 77001}).ptx

    used, run_nvrtc = [], fast_compile.run_nvrtc

    def watched(text, headers, flags, names):
        used.append(any(flag.startswith("--use-pch") for flag in flags))
        return run_nvrtc(text, headers, flags, names)

    monkeypatch.setattr(fast_compile, "run_nvrtc", watched)
    build = compiled(text, defines={"EXTRA": 77002})
    assert "77002" in build.ptx
    assert "77002" in build.debug_ptx
    assert (build.diagnostics, [each.name for each in build.variables]) == ((), ["storage"])
    found = refused(text)
    assert (found.line, found.column) == (4, 54)
    assert used == [True] * 4


@pytest.mark.parametrize("top", ["", "#include <algorithm>\n#include <array>", "#include <mma.h>"])
def test_macros_with_common_names_stay_out_of_headers(compiled, refused, top):
    defines = {"T": "int", "N": 77001, "size": 4, "n": 1, "first": 0, "TWICE(v)": "(2 * (v))"}
    text = f"{top}\n__global__ void k(T* x) {{ x[size] = TWICE(N); }}"
    build = compiled(text, defines=defines)
    assert ("154002" in build.ptx, build.diagnostics) == (True, ())
    assert '"oops" is undefined' in refused(text.replace("x[size]", "oops"), defines=defines).message

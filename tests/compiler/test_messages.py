import pytest

from cudamagic.compiler import unit
from cudamagic.compiler.error_hints import missing_host_include
from cudamagic.compiler.log import Message


def kernel(body):
    return f"__global__ void k(float* x, int* n) {{\n{body}\n}}"


@pytest.mark.parametrize("before", ["    ", "\t\t", "/* é */ ", "/* 日本語 🙂 */\t", 'printf("añb"); ', "\u00a0\u00a0"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_error_is_where_the_editor_shows_it(refused, before, newline):
    found = refused("\ufeff" + kernel(f"{before}x[0] = oops;").replace("\n", newline), first_line=2)
    assert (found.code, found.line, found.column, found.file) == ("compiler-error", 3, len(before) + 8, None)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (kernel("x[threadidx.x] = 1; x[1] = threadidx.x;"), 2, "did you mean threadIdx?"),
        (kernel("x[0] = 1\nx[1] = 2;"), 3, "lacks its `;`"),
        (kernel("if (*n) {"), 1, 'expected a "}"'),
        (kernel("half h = 1; x[0] = h;"), 2, "#include <cuda_fp16.h>"),
        (kernel("atomicAdd(x[0], 1.f);"), 2, "takes an address"),
        (kernel("atomicMax(x, 1.f);"), 2, "atomicCAS"),
        (kernel("x[0] = x[1] ^ 2;"), 2, "powf"),
        (kernel("x[0] = x[1] % 2;"), 2, "fmodf"),
        (kernel("int i = threadIdx;"), 2, "threadIdx.x"),
        (kernel("x[0] = 1 + threadIdx;"), 2, "threadIdx.x"),
        (kernel("__shared__ int count = 0;"), 2, "let one thread set it"),
        (kernel("__shared__ int tile[*n];"), 2, "extern __shared__"),
        ("__global__ int k() {}", 1, "pointer parameter"),
        ("```cuda\n" + kernel("") + "\n```", 1, "delete those lines"),
        (kernel("x[1][2] = 0;"), 2, "row * width"),
        (kernel("atomicAdd((long long*)x, 1);"), 2, "unsigned long long"),
        (kernel("x[threadIdx.\u0445] = 0;"), 2, "U+0445"),
        ("01 __global__ void k() {}", 1, "line numbers"),
        (kernel("int größe = 1;"), 2, "only the letters"),
        (kernel("std::cout << 1;"), 2, "printf"),
        (kernel("exit(1);"), 2, "only on the host"),
        (kernel('asm("nonsense.b32;");'), 2, "nonsense"),
        ("#define N 10;\n" + kernel("float a[N];"), 3, "ends #define N"),
        ("_global_ void k() {}", 1, "__global__"),
        ("#include &lt;stdio.h&gt;", 1, "a web page's way"),
        ("#include\n" + kernel(""), 1, "lost the text"),
        ("Here is the corrected kernel:\n" + kernel(""), 1, "text of the page"),
        (kernel("") + "\nnvcc k.cu -o k", 4, "for a terminal"),
        (kernel("  ..."), 2, "left out"),
        (kernel("x[0] = x[1] ** 2;"), 2, "powf"),
        (kernel("*n = len(x);"), 2, "pass its length"),
        (kernel("*n = x.size;"), 2, "pass its length"),
        (kernel("if (True) *n = 1;"), 2, "true or false"),
        (kernel("x[0] = np.sqrt(2);"), 2, "sqrtf"),
        ("#include <helper_cuda.h>", 1, "cuda-samples"),
        ('\n#include "absent.cuh"', 2, "-I DIR"),
        ("#include <cublas_v2.h>\n__global__ void k(cublasHandle_t handle) {}", 2, "whole program"),
        ("\n__device__ float f(float);\n" + kernel("x[0] = f(1);"), 2, "does not define it"),
        ("#include <algorithm>\nstruct A {};\n" + kernel("std::min(A(), A());"), 4, "algorithm"),
    ],
)
def test_one_cause_gives_one_error_that_helps(refused, text, line, words):
    found = refused(text)
    assert (found.code, found.line) == ("compiler-error", line)
    assert words in str(found)


@pytest.mark.parametrize(
    ("body", "column", "mended"),
    [
        ("printf(\u201chi\u201d);", 8, 'printf("hi");'),
        ("x[0] = 2 \u2013 1; // \u2013", 10, "x[0] = 2 - 1; // \u2013"),
        ("x[0] = 1\uff1b", 9, "x[0] = 1;"),
    ],
)
def test_typographic_characters_are_named_and_mended(refused, body, column, mended):
    found = refused(kernel(body))
    assert (found.code, found.line, found.column) == ("typographic-character", 2, column)
    assert found.help.endswith(mended)


@pytest.mark.parametrize(
    ("text", "help"),
    [
        ('namespace "std" has no member "array"', "add #include <array>"),
        ('identifier "printf" is undefined', "add #include <cstdio>"),
        ('identifier "array" is undefined', ""),
    ],
)
def test_a_program_is_told_its_missing_header_only_for_a_name_of_the_library(text, help):
    assert missing_host_include(Message("error", None, text)) == help


def test_invisible_characters_do_no_harm(compiled):
    assert compiled(kernel("x[0]\u00a0=\u200b 1;\u3000// \u201cfine\u201d")).diagnostics == ()


def test_a_warning_comes_again_from_the_cache(compiled):
    for _ in range(2):
        (found,) = compiled(kernel("x[0, *n] = 1;")).diagnostics
        assert (found.code, found.line) == ("compiler-warning", 2)
        assert "row * width" in found.help


def test_an_error_in_a_header_names_the_header(refused, folder):
    (folder / "aide é.cuh").write_bytes("\ufeff// 注\r\n\t__device__ int f() { return oops; }\r\n".encode())
    found = refused('#include "aide é.cuh"')
    assert (found.file, found.line, found.column) == (str(folder / "aide é.cuh"), 2, 30)


def test_static_shared_memory_over_the_limit_names_the_arrays(refused):
    body = (
        "__shared__ float small[100];\n__shared__ float big[13000];\nbig[*n] = small[*n] = 1; *x = big[1] + small[1];"
    )
    found = refused(kernel(body))
    assert (found.code, found.line, found.column) == ("static-shared-too-large", 3, 18)
    assert "52400 bytes" in found.message
    assert "big: 52000, small: 400" in found.message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"names": ["absent"]}, "absent names no kernel"),
        ({"compiler_options": ["--nonsense"]}, "--nonsense"),
        ({"compiler_options": ["-dlto"]}, "no code to run"),
        ({"std": "99"}, "--std"),
    ],
)
def test_bad_options_are_named(refused, options, words):
    assert words in refused(kernel(""), **options).message


def test_options_are_taken_in_each_form_that_nvrtc_documents(compiled):
    options = ["--ftz", "true", "--prec-div", "true", "--fmad false", "--ptxas-options", "-O3", "--dopt", "on"]
    build = compiled("__global__ void k(float* x) { *x = x[0] * x[1] + x[2] / x[3]; }", compiler_options=options)
    assert "div.rn.ftz" in build.ptx and "fma" not in build.ptx
    assert build.kernels[0].parameters[0].name == "x" and not build.diagnostics


def test_a_source_over_the_limit_is_refused_uncompiled(refused):
    assert refused("x" * (unit.MAX_SOURCE_CHARACTERS + 1)).code == "source-too-large"

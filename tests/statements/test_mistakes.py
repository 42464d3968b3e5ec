"""Each mistake gives one diagnostic, at its place, in the user's terms."""

import numpy as np
import pytest

NAMES = {"big": 2**40 + 1024, "side": 70_000, "zero": 0, "wide": np.zeros(1000), "word": "4", "a": 2.0}
NAMES["pair"] = (2, 3)
TEMPLATE = "template <class T> __global__ void put(T* x, T value) {}\n"
TILED = "template <int TILE, class T = float> __global__ void tiled(float* x) {}\n"
SAXPY = "__global__ void saxpy(float a, const float* x, float* y, int n) {}\n"

# The statements, the code, where the diagnostic starts, and what it says.
MISTAKES = [
    ("dim3 g(big / 256); add<<<g, 256>>>(x, n);", "grid-too-large", "g, 256", "4294967300"),
    ("int b = big / 256; add<<<b, 256>>>(x, n);", "grid-too-large", "b, 256", "4294967300"),
    ("const long N = 1L << 42; int b = N / 256 + 4; add<<<b, 1>>>(x, n);", "integer-overflow", "N /", "17179869188"),
    ("add<<<(side * side + 255) / 256, 256>>>(x, n);", "integer-overflow", "side *", "(long long)side * side"),
    ("unsigned m = side;\nm *= side; add<<<m / 256, 256>>>(x, n);", "integer-overflow", "m *=", "4900000000"),
    ("dim3 b(256);\nadd<<<(n - n - 1) / b.x + 1, b>>>(x, n);", "integer-overflow", "(n - n", "negative number -1"),
    ("#define W 70000\nadd<<<W * W / 256, 256>>>(x, n);", "integer-overflow", "W *", "4900000000"),
    ("void go(float* p, int m) { add<<<4, 256>>>(p, m); }\ngo(x, big);", "integer-overflow", "go", "big"),
    ("int b = n / 1024; add<<<b, 1024>>>(x, n);", "size-not-positive", "b, 1024", "n / 1024, where n = 1000"),
    ("for (int i = 0; i < 9; i++) add<<<4 - n, 256>>>(x, n);", "size-not-positive", "4 - n", "-996"),
    ("add<<<n / 256.0, 256>>>(x, n);", "size-not-whole", "n /", "3.90625"),
    ("add<<<n / zero, 256>>>(x, n);", "division-by-zero", "n /", "zero is 0"),
    ("#define B (16, 16)\nadd<<<4, B>>>(x, n); add<<<4, B>>>(y, n);", "comma-for-dim3", "B", "dim3(16, 16)"),
    ("auto b = (16, 8); add<<<4, b>>>(x, n);", "comma-for-dim3", "(16", "dim3(16, 8)"),
    ("add(x, n);", "missing-launch", "add", "add<<<blocks, threads>>>(x, n)"),
    ("add[4, 256](x, n)", "missing-launch", "add", "add<<<4, 256>>>"),
    ("add<<<256>>>(x, n);", "malformed-launch", "<<<", "1 value"),
    ("add<<<4, 256>>(x, n);", "malformed-launch", "<<<", "not closed"),
    ("add<<<4, 256>>>>(x, n);", "malformed-launch", "<<<", "four angle brackets"),
    ("%%writefile add.cu", "compiler-error", "%%", "line for the notebook"),
    ("add<<<2, 2, 16, 17>>>(x, n);", "malformed-launch", "17", "dim3(a, b)"),
    ("add&lt;&lt;&lt;4, 256&gt;&gt;&gt;(x, n);", "malformed-launch", "&lt", "web page"),
    ("for (;;) { add<<<4, 256>>>(x, n);", "unclosed-bracket", "{", "never closed"),
    ("add<<<4, 256>>>(x, n); dim3 g((n + 255) // 256);", "python-in-statements", "//", "comment"),
    ("add<<<4, 2**8>>>(x, n);", "python-in-statements", "**", "1 << b"),
    ("add<<<4, 256>>>(x[10:], n);", "python-in-statements", "[10", "offset"),
    ("add<<<n / blockDim.x, 256>>>(x, n);", "thread-variable-on-host", "n /", "blockDim.x"),
    ('add<<<4, 256>>>(y, n); printf("%f", x[0]);', "device-data-on-host", "x[0]", "cudaMemcpy(&value, x"),
    ("__managed__ int done;\nwhile (!done) add<<<4, 256>>>(x, n);", "device-data-on-host", "done", "variable done"),
    ("add<<<4, 256>>>(x, n); cudaHostUnregister(x);", "unsupported-call", "cudaHostUnregister", "leave it out"),
    ("add<<<4, 256>>>(x, omp_get_wtime());", "unsupported-call", "omp_get_wtime", "std::chrono"),
    ("try { add<<<4, 256>>>(x, n); } catch (...) {}", "unsupported-call", "try", "leave try and catch out"),
    ("add<<<4, 256>>>(new, n);", "compiler-error", "new", "keyword of C++"),
    ("add<<<4, 256>>>(n, x);", "wrong-argument", "n, x", "exchange n and x"),
    ("add<4, 256>(x, n);", "missing-launch", "add", "write add<<<4, 256>>>(x, n)"),
    ("add<<<(n + 255) / 256.0, 256>>>(x, n);", "size-not-whole", "(n", "divide integers"),
    ("void go() { add<<<4, 256>>>(x, 9); }", "compiler-error", "x, 9", "only launch statements"),
    ("void go() { add<<<4, 256>>>(nullptr, pair.x); }", "compiler-error", "pair.x", "only launch statements"),
    (TILED + "tiled<<<1, 1>>>(x);", "compiler-error", "tiled", "tiled<TILE><<<"),
    (TILED + "int t = n / 4; tiled<t><<<1, 1>>>(x);", "compiler-error", "t><", "constant"),
    ("add<<<4, 256>>>(float* x, int n);", "malformed-launch", "<<<", "without their types"),
    ("cudaError_t e = add<<<4, 256>>>(x, n);", "malformed-launch", "<<<", "no value"),
    ("float h[9]; add<<<1, 9>>>(h, 9);", "host-pointer-to-kernel", "h, 9", "add is given h, a pointer to host"),
    ("add<<<1, 9>>>((float*)64, 9);", "not-a-device-pointer", "(float*)64", "given to add"),
    ("for (int i = 0; i < 9; i++) add<<<4, 256>>>(wide + i, 9);", "wrong-element-type", "wide", "astype(np.float32)"),
    ("void go(float* p) { add<<<4, 256>>>(p, 9); }\ngo(wide);", "compiler-error", "wide", "astype(np.float32)"),
    (TEMPLATE + "put<<<1, 1>>>(x, a);", "compiler-error", "put", "(float)a"),
    ("add<<<4, 256>>>(x, big);", "scalar-does-not-fit", "big", "1099511628800"),
    ("for (int i = 0; i < 3; i++) add<<<4, 256>>>(x, i / a);", "scalar-does-not-fit", "i / a", "0.5"),
    (SAXPY + "saxpy<<<4, 256>>>(x, y, n);", "wrong-argument-count", "saxpy", "none for a"),
    ("add<<<4, 256>>>(x, sied); add<<<4, 256>>>(y, sied);", "unknown-name", "sied", "side?"),
    ("add<<<4, 256>>>(d_x, n);", "unknown-name", "d_x", "x?"),
    ("add<<<word, 256>>>(x, n);", "unusable-variable", "word", "str"),
    ('if (n % 256) { fprintf(stderr, "odd n"); return 2; }', "statements-failed", "return", "2 after printing: odd n"),
    ("float h[3]; double d[2] = {};\nh[n / 333] = d[n & 1];", "statements-failed", "h[n", "h[3], but h has 3 elements"),
    ("int sizes[2] = {}; add<<<4, 256>>>(x, sizes[n]);", "statements-failed", "sizes[n", "has 2 elements"),
]


@pytest.mark.parametrize(("statements", "code", "place", "words"), MISTAKES, ids=[each[0][-40:] for each in MISTAKES])
def test_mistake(planned, statements, code, place, words):
    found = planned.complaint(f"ADD\n{statements}", **NAMES)
    assert (found.code, words in f"{found.message} {found.help}") == (code, True), found
    lines = statements.rstrip().split("\n")
    assert (found.line, found.column) == (len(lines) + 1, lines[-1].index(place) + 1), found


def test_a_wrong_launch_stops_those_before_it(cells):
    found = cells.complaint("ADD\nfor (int threads = 512; threads <= 2048; threads *= 2) add<<<2, threads>>>(x, n);")
    assert "2048" in found.message
    assert not cells.names["x"].any()


def test_a_kernel_that_swallows_the_launch_is_told_of_its_brace(planned):
    found = planned.complaint("__global__ void k(float* x) {\n if (x) { *x = 1;\n}\nk<<<1, 1>>>(x);")
    assert (found.code, found.line) == ("unclosed-bracket", 1)

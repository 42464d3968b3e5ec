"""One mistake has one code, whichever front end makes it and whichever engine finds it.

A row of `LAUNCHES` is a launch, which every front end can write. A row of `HOST_CODE` is C++, for statements and for a
program. Those that compile are scenes of one program, which is built once for each device.
"""

import re
import runpy
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from compilers import needs_nvcc

import cudamagic

KERNELS = {
    "fill": """__global__ void fill(float* x, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) x[i] = 1;
    }""",
    "unguarded": "__global__ void unguarded(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }",
    "peek": "__global__ void peek(float* x) { x[threadIdx.x] = x[threadIdx.x + 256]; }",
    "bounded": "__global__ void __launch_bounds__(64) bounded(float* x) { x[threadIdx.x] = 1; }",
    "stage": """__global__ void stage(float* x) {
        extern __shared__ float tile[];
        tile[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
    }""",
    "add_up": "__global__ void add_up(float* x) { x[0] += threadIdx.x; }",
    "unsynced": """__global__ void unsynced(float* x) {
        __shared__ float tile[64];
        tile[threadIdx.x] = 0;
        __syncthreads();
        tile[threadIdx.x] = threadIdx.x;
        x[threadIdx.x] = tile[63 - threadIdx.x];
    }""",
    "unwritten": """__global__ void unwritten(float* x) {
        __shared__ float tile[64];
        if (threadIdx.x < 32) tile[threadIdx.x] = threadIdx.x;
        __syncthreads();
        x[threadIdx.x] = tile[threadIdx.x];
    }""",
    "uncleared": """__global__ void uncleared(float* x) {
        float sums[2];
        sums[0] = 0;
        sums[threadIdx.x % 2] += 1;
        x[threadIdx.x] = sums[threadIdx.x % 2];
    }""",
    "root": "__global__ void root(float* x) { x[threadIdx.x] = sqrtf(x[threadIdx.x] - 1); }",
    "divergent": """__global__ void divergent(float* x) {
        if (threadIdx.x < 16) { x[threadIdx.x] = 1; __syncthreads(); } else { __syncthreads(); x[threadIdx.x] = 2; }
    }""",
    "half_warp": """__global__ void half_warp(float* x) {
        x[threadIdx.x] = __shfl_sync(0xffff, x[threadIdx.x], 0);
    }""",
    "divide": "__global__ void divide(float* x, int n) { x[threadIdx.x] = threadIdx.x / n; }",
    "insist": "__global__ void insist(float* x) { assert(x[threadIdx.x] > 0); }",
    "tally": "__global__ void tally(const float* x, float* bins) { atomicAdd(bins + (int)x[threadIdx.x], 1); }",
    "skewed": "__global__ void skewed(float* x) { *(double*)(x + 1) = 1; }",
}
PYTHON_KERNELS = """
import math
from numba import cuda, float32, int32

@cuda.jit
def fill(x, n):
    i = cuda.grid(1)
    if i < n:
        x[i] = 1

@cuda.jit
def unguarded(x):
    x[cuda.grid(1)] = 1

@cuda.jit
def peek(x):
    x[cuda.threadIdx.x] = x[cuda.threadIdx.x + 256]

@cuda.jit
def stage(x):
    tile, i = cuda.shared.array(0, float32), cuda.threadIdx.x
    tile[i] = x[i]
    cuda.syncthreads()
    x[i] = tile[cuda.blockDim.x - 1 - i]

@cuda.jit
def add_up(x):
    x[0] += cuda.threadIdx.x

@cuda.jit
def unsynced(x):
    tile, i = cuda.shared.array(64, float32), cuda.threadIdx.x
    tile[i] = 0
    cuda.syncthreads()
    tile[i] = i
    x[i] = tile[63 - i]

@cuda.jit
def unwritten(x):
    tile, i = cuda.shared.array(64, float32), cuda.threadIdx.x
    if i < 32:
        tile[i] = i
    cuda.syncthreads()
    x[i] = tile[i]

@cuda.jit
def root(x):
    x[cuda.threadIdx.x] = math.sqrt(x[cuda.threadIdx.x] - 1)

@cuda.jit
def divergent(x):
    i = cuda.threadIdx.x
    if i < 16:
        x[i] = 1
        cuda.syncthreads()
    else:
        cuda.syncthreads()
        x[i] = 2

@cuda.jit
def half_warp(x):
    x[cuda.threadIdx.x] = cuda.shfl_sync(0xFFFF, x[cuda.threadIdx.x], 0)

@cuda.jit
def insist(x):
    assert x[cuda.threadIdx.x] > 0
"""
DEFINITIONS = (
    "#include <cassert>\n#include <cstdio>\n__constant__ float weights[4];\n" + "\n".join(KERNELS.values()) + "\n"
)
N = 256  # the floats in `x`, which starts as zeros


class Launch(NamedTuple):
    code: str | None  # None if it is right
    kernel: str
    grid: object
    block: object
    numbers: tuple = ()  # the arguments after the first
    shared: int = 0
    first: object = "x"

    def values(self):
        return (arrays().get(self.first, self.first), *self.numbers)

    def chevrons(self, in_cpp):
        sizes = [f"dim3{size}" if in_cpp and isinstance(size, tuple) else size for size in (self.grid, self.block)]
        arguments = ", ".join(map(str, (self.first, *self.numbers)))
        return f"{self.kernel}<<<{sizes[0]}, {sizes[1]}, {self.shared}>>>({arguments})"


LAUNCHES = {
    "right": Launch(None, "fill", 8, 32, (N,)),
    "right-shared": Launch(None, "stage", 1, N, shared=4 * N),
    "2048-threads": Launch("block-too-large", "fill", 1, 2048, (N,)),
    "block-33x33": Launch("block-too-large", "fill", 1, (33, 33), (N,)),
    "grid-y": Launch("grid-too-large", "fill", (1, 65536), N, (N,)),
    "grid-of-64-bits": Launch("grid-too-large", "fill", 2**32 + 8, 32, (N,)),
    "no-blocks": Launch("size-not-positive", "fill", 0, 32, (N,)),
    "negative-block": Launch("size-not-positive", "fill", 8, -32, (N,)),
    "fractional-grid": Launch("size-not-whole", "fill", 7.5, 32, (N,)),
    "short-grid": Launch("grid-too-small", "fill", 7, 32, (N,)),
    "launch-bounds": Launch("over-launch-bounds", "bounded", 1, 128),
    "a-megabyte-shared": Launch("shared-too-large", "stage", 1, N, shared=1 << 20),
    "shared-in-elements": Launch("shared-too-small", "stage", 1, N, shared=N),
    "shared-forgotten": Launch("shared-too-small", "stage", 1, N),
    "long-for-int": Launch("scalar-does-not-fit", "fill", 8, 32, (2**32 + N,)),
    "fraction-for-int": Launch("scalar-does-not-fit", "fill", 8, 32, (N - 0.5,)),
    "write-past-the-end": Launch("out-of-bounds", "unguarded", 9, 32),
    "read-past-the-end": Launch("out-of-bounds", "peek", 1, 32),
    "misaligned": Launch("misaligned-access", "skewed", 1, 1),
    "global-race": Launch("race", "add_up", 1, 64),
    "shared-race": Launch("race", "unsynced", 1, 64),
    "unwritten-shared": Launch("unwritten-shared", "unwritten", 1, 64),
    "unset-value": Launch("unset-value", "uncleared", 1, 32),
    "not-finite": Launch("not-finite", "root", 1, 32),
    "divergent-barrier": Launch("divergent-barrier", "divergent", 1, 64),
    "lane-outside-mask": Launch("bad-warp-mask", "half_warp", 1, 32),
    "division-by-zero": Launch("division-by-zero", "divide", 1, 32, (0,)),
    "assertion": Launch("assertion-failed", "insist", 1, 32),
}
# In C++ these do not compile, so each is a program of its own.
ILL_FORMED = {
    "argument-missing": Launch("wrong-argument-count", "fill", 8, 32),
    "first-argument-missing": Launch("wrong-argument-count", "fill", 8, 32, first=N),
    "argument-too-many": Launch("wrong-argument-count", "fill", 8, 32, (N, 1)),
    "doubles-for-floats": Launch("wrong-element-type", "fill", 8, 32, (N,), first="doubles"),
    "number-for-pointer": Launch("wrong-argument", "fill", 8, 32, (N,), first=N),
}
LAUNCHES |= ILL_FORMED

ALLOCATE = "float* y; cudaMalloc(&y, 64 * sizeof(float));"
STREAMS = "cudaStream_t both[2]; for (auto& each : both) cudaStreamCreate(&each);"
EVENTS = "cudaEvent_t a, b; cudaEventCreate(&a); cudaEventCreate(&b); float ms;"
TIMED = "cudaEventRecord(a); fill<<<8, 32>>>(x, 256); cudaEventRecord(b);"
ROWS = "int w = 16; float h[64] = {};"
CAPTURE = (
    f"{STREAMS} cudaStreamBeginCapture(both[0], cudaStreamCaptureModeGlobal); fill<<<8, 32, 0, both[0]>>>(x, 256);"
)
INSTANTIATE = """cudaGraph_t graph; cudaGraphExec_t ready;
    cudaStreamEndCapture(both[0], &graph); cudaGraphInstantiate(&ready, graph);"""
HOST_CODE = {
    "right-host": (
        None,
        f"""{ALLOCATE} float h[64]; fill<<<2, 32>>>(y, 64);
        cudaMemcpy(h, y, sizeof h, cudaMemcpyDeviceToHost);
        cudaMemcpyToSymbol(weights, h, sizeof weights); cudaFree(y);""",
    ),
    "wrapping-seed": (
        None,
        """unsigned seed = 12345; for (int i = 0; i < 9; i++) seed = seed * 1664525u + 1013904223u;
        divide<<<1, 32>>>(x, seed % 100 + 1);""",
    ),
    "bits-on-purpose": (
        None,
        """unsigned keys[4] = {}; int one = 0; cudaMemcpyToSymbol(weights, keys, sizeof keys);
        cudaMemcpy(x, &one, sizeof one, cudaMemcpyHostToDevice);
        int bits[4] = {}; cudaMemcpy(x, (const char*)bits, sizeof bits, cudaMemcpyHostToDevice);""",
    ),
    "overflowed-grid": ("integer-overflow", "int side = 70000; fill<<<(side * side + 255) / 256, 256>>>(x, 256);"),
    "overflowed-constants": ("integer-overflow", "const int side = 70000; fill<<<side * side / 256, 256>>>(x, 256);"),
    "overflowed-shared": ("integer-overflow", "int side = 65536; stage<<<1, 256, side * side + 1024>>>(x);"),
    "overflowed-argument": ("integer-overflow", "int side = 65536; fill<<<8, 32>>>(x, side * side + 256);"),
    "overflowed-set": ("integer-overflow", "int side = 65536; cudaMemset(x, 0, (side * side + 1) * sizeof(float));"),
    "overflowed-allocation": ("integer-overflow", "int side = 65536; float* y; cudaMalloc(&y, side * side + 64);"),
    "cut-bytes": (
        "integer-overflow",
        "int n = 1 << 30; int bytes = n * sizeof(float); float* y; cudaMalloc(&y, bytes);",
    ),
    "cut-grid": (
        "grid-too-large",
        "long long wide = (1LL << 32) + 8; int blocks = wide; fill<<<blocks, 32>>>(x, 256);",
    ),
    "empty-input": ("integer-overflow", "int n = 0; dim3 block(32); fill<<<(n - 1) / block.x + 1, block>>>(x, n);"),
    "doubles-into-constant": ("copy-changes-type", "double h[4] = {}; cudaMemcpyToSymbol(weights, h, sizeof weights);"),
    "ints-into-floats": ("copy-changes-type", "int h[256] = {}; cudaMemcpy(x, h, sizeof h, cudaMemcpyHostToDevice);"),
    "floats-into-doubles": (
        "copy-changes-type",
        "double h[256]; cudaMemcpy(h, x, 256 * sizeof(float), cudaMemcpyDeviceToHost);",
    ),
    "constant-into-doubles": (
        "copy-changes-type",
        "double h[2][2]; cudaMemcpyFromSymbol(h, weights, sizeof weights);",
    ),
    "device-doubles-into-floats": (
        "copy-changes-type",
        "double* d; cudaMalloc(&d, 1024); cudaMemset(d, 0, 1024); cudaMemcpy(x, d, 1024, cudaMemcpyDeviceToDevice);",
    ),
    "set-in-elements": ("size-in-elements", "int n = 256; cudaMemset(x, 0, n);"),
    "copy-in-elements": (
        "size-in-elements",
        f"{ALLOCATE} float h[64] = {{}}; cudaMemcpy(y, h, 64, cudaMemcpyDefault);",
    ),
    "sizeof-array-pointer": ("sizeof-pointer", "cudaMemset(x, 0, sizeof(x));"),
    "sizeof-own-pointer": ("sizeof-pointer", f"{ALLOCATE} cudaMemset(y, 0, sizeof(y));"),
    "set-too-long": ("copy-out-of-bounds", "cudaMemset(x, 0, 256 * sizeof(double));"),
    "copy-too-long": (
        "copy-out-of-bounds",
        f"{ALLOCATE} cudaMemcpy(y, x, 256 * sizeof(float), cudaMemcpyDeviceToDevice);",
    ),
    "symbol-too-long": ("copy-out-of-bounds", "float h[8] = {}; cudaMemcpyToSymbol(weights, h, sizeof h);"),
    "host-array-too-short": (
        "copy-out-of-bounds",
        "float* h = (float*)malloc(256); cudaMemcpy(h, x, 256 * sizeof(float), cudaMemcpyDeviceToHost);",
    ),
    "allocation-too-short": ("out-of-bounds", f"{ALLOCATE} unguarded<<<3, 32>>>(y);"),
    "wrong-direction": (
        "wrong-copy-direction",
        f"{ALLOCATE} float h[64]; cudaMemcpy(h, y, sizeof h, cudaMemcpyHostToDevice);",
    ),
    "host-pointer": ("host-pointer-to-kernel", "float h[32]; unguarded<<<1, 32>>>(h);"),
    "device-pointer": ("device-pointer-on-host", f"{ALLOCATE} y[0] = 1; unguarded<<<1, 32>>>(y);"),
    "launch-after-free": ("use-after-free", f"{ALLOCATE} cudaFree(y); unguarded<<<1, 32>>>(y);"),
    "set-after-free": ("use-after-free", f"{ALLOCATE} cudaFree(y); cudaMemset(y, 0, 64 * sizeof(float));"),
    "free-of-device-memory": ("wrong-free", f"{ALLOCATE} unguarded<<<1, 32>>>(y); free(y);"),
    "free-of-managed-memory": ("wrong-free", "float* y; cudaMallocManaged(&y, 64); free(y);"),
    "managed-after-free": ("use-after-free", 'float* y; cudaMallocManaged(&y, 64); cudaFree(y); printf("%g", *y);'),
    "pinned-to-cudaFree": ("runtime-error-ignored", "float* y; cudaMallocHost(&y, 64); cudaFree(y);"),
    "freed-twice": ("runtime-error-ignored", f"{ALLOCATE} cudaFree(y); cudaFree(y);"),
    "freed-in-the-middle": ("runtime-error-ignored", f"{ALLOCATE} cudaFree(y + 1);"),
    "a-petabyte": ("runtime-error-ignored", "float* y; cudaMalloc(&y, size_t(1) << 50);"),
    "two-streams": (
        "stream-race",
        f"{STREAMS} fill<<<8, 32, 0, both[0]>>>(x, 256); fill<<<2, 32, 0, both[1]>>>(x, 64);",
    ),
    "a-half-for-each-stream": (
        None,
        f"{STREAMS} for (int i = 0; i < 2; i++) unguarded<<<4, 32, 0, both[i]>>>(x + 128 * i);",
    ),
    "histogram-cleared-apart": (
        "stream-race",
        f"""{STREAMS} {ALLOCATE} cudaMemsetAsync(y, 0, 64 * sizeof(float), both[0]);
        tally<<<1, 32, 0, both[1]>>>(x, y);""",
    ),
    "a-histogram-for-each-stream": (
        None,
        f"""{STREAMS} {ALLOCATE} for (int i = 0; i < 2; i++) {{
        cudaMemsetAsync(y + 32 * i, 0, 32 * sizeof(float), both[i]); tally<<<1, 32, 0, both[i]>>>(x, y + 32 * i); }}""",
    ),
    "pinned-rewritten": (
        "missing-synchronize",
        """float* h; cudaMallocHost(&h, sizeof(float)); *h = 1;
        cudaMemcpyAsync(x, h, sizeof(float), cudaMemcpyHostToDevice); *h = 2;""",
    ),
    "event-not-awaited": (
        "missing-synchronize",
        f"{EVENTS} {TIMED} cudaEventElapsedTime(&ms, a, b);",
    ),
    "clock-not-awaited": (
        "clock-without-wait",
        'clock_t start = clock(); fill<<<8, 32>>>(x, 256); printf("%ld", long(clock() - start));',
    ),
    "set-to-one": ("memset-not-a-byte", "cudaMemset(x, 1, 256 * sizeof(float));"),
    "set-swapped": ("memset-not-a-byte", "cudaMemset(x, 256 * sizeof(float), 0);"),
    "set-of-no-elements": (None, "int n = 0; cudaMemset(x, 0xFF, n * sizeof(float));"),
    "width-in-elements": (
        "size-in-elements",
        f"{ROWS} cudaMemcpy2D(x, w * sizeof(float), h, w * sizeof(float), w, 4, cudaMemcpyHostToDevice);",
    ),
    "first-column": (
        None,
        f"{ROWS} cudaMemcpy2D(x, w * sizeof(float), h, w * sizeof(float), sizeof(float), 4, cudaMemcpyHostToDevice);",
    ),
    "shifted-in-place": ("output-overlaps-input", "cudaMemcpy(x + 1, x, 8 * sizeof(float), cudaMemcpyDeviceToDevice);"),
    "half-to-half": (None, "cudaMemcpy(x + 8, x, 8 * sizeof(float), cudaMemcpyDeviceToDevice);"),
    "rows-shifted-in-place": (
        "output-overlaps-input",
        "cudaMemcpy2D(x + 14, 64, x, 64, 16, 4, cudaMemcpyDeviceToDevice);",
    ),
    "column-to-column": (None, "cudaMemcpy2D(x + 12, 64, x, 64, 16, 4, cudaMemcpyDeviceToDevice);"),
    "query-thrown-away": (
        "missing-synchronize",
        f"{EVENTS} {TIMED} cudaEventQuery(b); cudaEventElapsedTime(&ms, a, b);",
    ),
    "query-polled": (None, f"{EVENTS} {TIMED} while (cudaEventQuery(b)) {{}} cudaEventElapsedTime(&ms, a, b);"),
    "query-in-a-for": (None, f"{EVENTS} {TIMED} for (; cudaEventQuery(b);) {{}} cudaEventElapsedTime(&ms, a, b);"),
    "query-cast": (
        None,
        f"""{EVENTS} {TIMED} int busy; do {{ busy = (int)cudaEventQuery(b); }} while (busy);
        cudaEventElapsedTime(&ms, a, b);""",
    ),
    "graph-never-launched": ("graph-never-launched", f"{CAPTURE} {INSTANTIATE}"),
    "graph-launched": (None, f"{CAPTURE} {INSTANTIATE} cudaGraphLaunch(ready, both[0]);"),
    "events-never-recorded": (
        "runtime-error-ignored",
        f"{EVENTS} cudaEventElapsedTime(&ms, a, b);",
    ),
}

# Where a front end differs on purpose, the code that it gives.
EXCEPTIONS = {
    # A Numba kernel's parameter takes the type of its argument.
    ("long-for-int", "numba"): None,
    ("fraction-for-int", "numba"): None,
    ("doubles-for-floats", "numba"): None,
    ("number-for-pointer", "numba"): "numba-error",
    # Working programs leave a grid such as `n / 256.0 + 1` to be rounded down, so only what is left out is reported.
    ("fractional-grid", "program"): "grid-too-small",
}

SCENES = {name: f"{row.chevrons(in_cpp=True)};" for name, row in LAUNCHES.items()}
SCENES |= {name: text for name, (_, text) in HOST_CODE.items()}


def program(names):
    return "\n".join(
        [
            f"#include <cstdlib>\n#include <cstring>\n#include <ctime>\n{DEFINITIONS}int main(int, char** argv) {{",
            "float* x; double* doubles = nullptr;",
            f"cudaMalloc(&x, {N} * sizeof(float)); cudaMemset(x, 0, {N} * sizeof(float));",
            *(f'if (!strcmp(argv[1], "{name}")) {{ {SCENES[name]} }}' for name in names),
            "cudaDeviceSynchronize(); }",
        ]
    )


def arrays():
    return {"x": np.zeros(N, np.float32), "doubles": np.zeros(N)}


def by_flags(name, device):
    row = LAUNCHES[name]
    flags = {"kernel": row.kernel, "grid": row.grid, "block": row.block, "shared": row.shared}
    return cudamagic.run(DEFINITIONS, device=device, args=row.values(), **flags).diagnostics


def by_statements(name, device):
    return cudamagic.run(DEFINITIONS + SCENES[name], arrays(), device=device).diagnostics


def by_program(name, device):
    """nvcc's warnings are left out, since most are about the scenes that do not run."""
    source = program([name] if name in ILL_FORMED else [each for each in SCENES if each not in ILL_FORMED])
    report = cudamagic.run(source, device=device, args=[name], timeout=60)
    return [each for each in report.diagnostics if each.code != "compiler-warning"]


def by_module(name, device):
    row = LAUNCHES[name]
    kernel = cudamagic.compile(DEFINITIONS, device=device)[row.kernel]
    try:
        with warnings.catch_warnings(action="ignore"):
            return kernel[row.grid, row.block, row.shared](*row.values()).diagnostics
    except cudamagic.CudaMagicError as error:
        return error.diagnostics


@pytest.fixture(scope="module")
def numba_kernels(working_numba, tmp_path_factory):
    """They are defined in a file, since Numba's line numbers need one."""
    path = tmp_path_factory.mktemp("numba") / "kernels.py"
    path.write_text(PYTHON_KERNELS)
    return runpy.run_path(str(path))


FRONT_ENDS = {"flags": by_flags, "module": by_module, "statements": by_statements, "program": by_program}
HOSTS = ["statements", pytest.param("program", marks=needs_nvcc)]
IN_NUMBA = re.findall(r"def (\w+)", PYTHON_KERNELS)


def check(diagnostics, name, front_end, code):
    code = EXCEPTIONS.get((name, front_end), code)
    assert [each.code for each in diagnostics if each.severity != "note"] == ([code] if code else []), diagnostics


@pytest.mark.parametrize("front_end", ["flags", "module", *HOSTS])
@pytest.mark.parametrize("name", LAUNCHES)
def test_a_launch(device, front_end, name):
    check(FRONT_ENDS[front_end](name, device), name, front_end, LAUNCHES[name].code)


@pytest.mark.parametrize("name", [name for name, row in LAUNCHES.items() if row.kernel in IN_NUMBA])
def test_a_numba_launch(device, numba_kernels, name):
    row = LAUNCHES[name]
    report = cudamagic.run(row.chevrons(in_cpp=False), numba_kernels | arrays(), device=device)
    check(report.diagnostics, name, "numba", row.code)


@pytest.mark.parametrize("front_end", HOSTS)
@pytest.mark.parametrize("name", HOST_CODE)
def test_host_code(device, front_end, name):
    check(FRONT_ENDS[front_end](name, device), name, front_end, HOST_CODE[name][0])


@pytest.mark.parametrize(
    ("statements", "advice"),
    [
        (SCENES["two-streams"], "call cudaDeviceSynchronize();"),
        (f"{ALLOCATE} float h[64] = {{}}; cudaMemcpy(&y, h, sizeof h, cudaMemcpyHostToDevice);", "remove the &"),
        ("float* h = new float; cudaMemcpy(&h, x, sizeof(float), cudaMemcpyDeviceToHost);", "remove the & before h"),
        ("std::vector<float> h(4); cudaMemcpy(&h, x, 4 * sizeof(float), cudaMemcpyDeviceToHost);", "write h.data()"),
        ("__device__ float* kept;\ncudaMemcpyToSymbol(kept, x, sizeof(float*));", "write &x"),
        (f"{STREAMS} fill<<<8, 32, both[0]>>>(x, 256);", "<<<grid, block, 0, stream>>>"),
        (CAPTURE, "call cudaStreamEndCapture"),
        (SCENES["set-swapped"], "write x, 0, 256 * sizeof(float)"),
    ],
)
def test_advice_can_be_followed(device, statements, advice):
    assert advice in cudamagic.run(DEFINITIONS + statements, arrays(), device=device).diagnostics[0].help


@pytest.mark.parametrize(
    "name", [name for name, row in LAUNCHES.items() if re.search("too-large|size-not", row.code or "")]
)
def test_the_sizes_alone(device, name):
    row = LAUNCHES[name]
    check(cudamagic.check_launch(row.grid, row.block, row.shared, device=device), name, "check_launch", row.code)


@pytest.mark.parametrize(
    ("declaration", "addresses", "code"),
    [
        ("int n = 256", "&x, &n", None),
        ("size_t n = 256", "&x, &n", None),
        ("struct { int n; } both = {256}", "&x, &both", None),
        ("float n = 256", "&x, &n", "wrong-argument"),
        ("short n = 256", "&x, &n", "wrong-argument"),
        ("int n = 256", "&x", "wrong-argument-count"),
    ],
)
def test_arguments_by_their_addresses_in_statements(device, declaration, addresses, code):
    launch = f"{declaration}; void* given[] = {{{addresses}}}; cudaLaunchKernel((void*)fill, 8, 32, given);"
    names = arrays()
    check(cudamagic.run(DEFINITIONS + launch, names, device=device).diagnostics, "", "statements", code)
    assert names["x"].sum() == (0 if code else N)


@needs_nvcc
def test_a_programs_host_code_writes_past_memory_that_it_shares():
    source = """#include <cstdlib>
    int main(int, char** argv) {
        float *managed, *pinned;
        cudaMallocManaged(&managed, 10 * sizeof(float));
        cudaMallocHost(&pinned, 10 * sizeof(float));
        managed[atoi(argv[1])] = pinned[atoi(argv[2])] = 1;
        cudaFree(managed);
    }"""
    for indices, lines in (([9, 9], []), ([10, 9], [4]), ([9, 10], [5])):
        found = cudamagic.run(source, device="cpu", args=indices).diagnostics
        assert [(each.code, each.line) for each in found] == [("out-of-bounds", line) for line in lines]

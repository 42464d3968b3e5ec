"""What the launch rules say, in each way of writing a launch."""

import numpy as np
import pytest
from compilers import needs_nvcc

import cudamagic

KERNELS = """
__global__ void fill(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = 1; }
"""
SHARED = """
__global__ void k(float* x, int n) {
    extern __shared__ float s[];
    int t = threadIdx.x;
    %s
    __syncthreads();
    x[t] = s[(int)x[0]];
}
"""


def ours(found):
    return found.severity != "note" and found.code != "compiler-warning"


@pytest.fixture
def said(notebook):
    """The diagnostics of a cell that holds `fill`; the notebook has `x` and its size `n`."""
    notebook.run_cell("n = 1000; x = np.zeros(n, 'f4')")

    def run(statements="", flags="--check-only --device cpu", notes=False):
        notebook.run_cell(f"%%cuda_launch -o report {flags}\n{KERNELS}{statements}")
        return [found for found in notebook.user_ns.pop("report").diagnostics if notes or ours(found)]

    return run


# the device, then the name and value of what stands in the grid's place and in the block's
FOUNDING = {
    "swapped": ("h100", "blockSize", (8, 8), "gridSize", (33, 33), "block-too-large", ["1089", "1024", "look swapped"]),
    "legal swap": ("h100", "threads", (256,), "blocks", (4,), "swapped-launch", ["look swapped"]),
    "64 x 64": ("h100", "g", (2, 2), "b", (64, 64), "block-too-large", ["4096", "1024", "32 x 32"]),
    "z": ("gtx295", "g", (7, 7, 21), "b", (16, 16), "grid-has-no-z", ["2.0", "1.3", "fold z into y", "(7, 147)"]),
    "64 bits": ("h100", "g", (2**32 + 8, 3), "b", (32,), "grid-too-large", ["4294967304", "to 8", "stride", "split"]),
    "2048": ("h100", "g", (2,), "b", (2048,), "block-too-large", ["2048", "1024", "multiprocessor"]),
}


@pytest.mark.parametrize("style", ["flags", "statements", pytest.param("program", marks=needs_nvcc)])
@pytest.mark.parametrize("mistake", FOUNDING)
def test_founding_mistakes(notebook, said, mistake, style):
    model, first, grid, second, block, code, words = FOUNDING[mistake]
    device = f"--device cpu:{model}"
    sizes = ", ".join(f"{name}({', '.join(map(str, size))})" for name, size in ((first, grid), (second, block)))
    launch = f"dim3 {sizes};\nfill<<<{first}, {second}>>>(x, n);\n"
    if style == "flags":
        notebook.user_ns.update({first: grid, second: block})
        (found,) = said(flags=f"{device} --check-only --grid {first} --block {second}")
    elif style == "statements":
        (found,) = said(launch, f"{device} --check-only")
    else:
        (found,) = said(f"int main() {{\nint n = 1000; float* x; cudaMalloc(&x, 4 * n);\n{launch}}}", device)
    assert found.code == code
    assert [word for word in words if word not in str(found)] == [], found


@pytest.mark.parametrize(
    ("statements", "fix"),
    [
        ("fill<<<256, (n + 255) / 256>>>(x, n);", "fill<<<(n + 255) / 256, 256>>>"),
        ("int B = 256, G = (n + B - 1) / B; fill<<<B, G>>>(x, n);", "fill<<<G, B>>>"),
        ("dim3 b(256), g(ceil(n / float(b.x))); fill<<<b, g>>>(x, n);", "fill<<<g, b>>>"),
        ("int TPB = 250, numBlocks = 4; fill<<<TPB, numBlocks>>>(x, n);", "fill<<<numBlocks, TPB>>>"),
    ],
)
def test_legal_swaps(said, statements, fix):
    (found,) = said(statements)
    assert found.code == "swapped-launch"
    assert found.help.endswith(fix)


@pytest.mark.parametrize(
    "statements",
    [
        "int blocks = 1000; fill<<<1, blocks>>>(x, n);",
        "int blocks = 64; fill<<<blocks, (n + blocks - 1) / blocks>>>(x, n);",
        "int threadBlocks = 4, blockSize = 256; fill<<<threadBlocks, blockSize>>>(x, n);",
        "int blocksPerGrid = 256, threadsPerBlock = 4; fill<<<blocksPerGrid, threadsPerBlock>>>(x, n);",
        "int block = 4, threadsPerBlocks = 256; fill<<<block, threadsPerBlocks>>>(x, n);",
        "fill<<<1, 1>>>(x, n); fill<<<4, 256>>>(x, n);",
        "fill<<<2, 256>>>(x, n); fill<<<2, 256>>>(x + 512, n - 512);",
        "for (int m = n; m > 0; m /= 2) fill<<<(m + 31) / 32, 32>>>(x, m);",
    ],
)
def test_unusual_launches_that_are_right(said, statements):
    assert said(statements) == []


def test_numbers_alone_only_hint_at_a_swap(said):
    (note,) = said("fill<<<256, 4>>>(x, n);", notes=True)
    assert note.code == "partial-warp"
    assert note.help.endswith("if grid and block are swapped, write fill<<<4, 256>>>")


@pytest.mark.parametrize(
    ("statements", "code", "words"),
    [
        ("fill<<<n / 2000, 256>>>(x, n);", "size-not-positive", "write (n + 1999) / 2000"),
        ("int t = 256; fill<<<(float)n / t, t>>>(x, n);", "size-not-whole", "write (n + t - 1) / t"),
        ("fill<<<n / 256.0, 256>>>(x, n);", "size-not-whole", "write (n + 255) / 256"),
        ("fill<<<dim3(4, 0, 0), 256>>>(x, n);", "size-not-positive", "write dim3(4, 1, 1)"),
        ("fill<<<4 - n, 256>>>(x, n);", "size-not-positive", "-996 blocks (from 4 - n, where n = 1000)"),
        ("fill<<<ceil(n / 256), 256>>>(x, n);", "grid-too-small", "before ceil sees it"),
        ("fill<<<4, dim3(16, 16)>>>(x, n);", "grid-too-small", "write fill<<<(n + 255) / 256, 256>>>"),
        ("#define TILE 64\nfill<<<4, dim3(TILE, TILE)>>>(x, n);", "block-too-large", "set TILE to 32"),
        ("for (int i = 1; i < 99; i++) fill<<<i, 2048>>>(x, n);", "block-too-large", "2048"),
        ("for (int i = 9; i >= 0; i--) fill<<<i, 1024>>>(x, n);", "size-not-positive", "0 blocks"),
        ("for (int i = 1; i < 99; i++) fill<<<dim3(1, 1000 * i), 1024>>>(x, n);", "grid-too-large", "66000"),
        ("for (int m = n; m > 300; m--) fill<<<m / 256, 256>>>(x, m);", "grid-too-small", "232 elements"),
        ("int b = n / 256;\nfill<<<b, 256>>>(x, n);\nfill<<<b, 256>>>(x, n);", "grid-too-small", "232 elements"),
    ],
)
def test_one_cause_gives_one_diagnostic(said, statements, code, words):
    (found,) = said(statements)
    assert found.code == code
    assert words in str(found)


@pytest.mark.parametrize(
    ("body", "needed"),
    [
        ("s[t] = x[t];", 512),
        ("s[blockDim.x - 1 - t] = x[t];", 512),
        ("s[t] = 0, s[t + blockDim.x] = x[t];", 1024),
        ("if (blockIdx.x * blockDim.x + t < n) s[t] = x[t];", 512),
        ("((double*)s)[t] = x[t];", 1024),
        ("if (t < 32) s[t] = x[t];", None),
        ("if (t % 32 == 0) s[t / 32] = x[t];", None),
        ("s[t % 32] = x[t];", None),
        ("if (t >= 200 && t < 210) s[t] = x[t];", None),
        ("if (n < 0) s[t] = x[t];", None),
        ("if (x[t] > 5) s[t] = x[t];", None),
        ("if (t < 8 || x[t] > 5) s[t] = x[t];", None),
        ("if (x[t] > 5) return; s[t] = 1;", None),
        ("for (int i = t; i < n / 32; i += blockDim.x) s[i] = x[i];", None),
        ("if (t >= 96) s[t - 96] = x[t];", None),
    ],
)
def test_shared_memory_is_refused_only_if_certain_to_be_too_small(body, needed):
    def found(shared):
        names = {"x": np.zeros(128, "f4"), "n": 128}
        report = cudamagic.run(SHARED % body, names, grid=1, block=128, shared=shared, device="cpu", check_only=True)
        return [each for each in report.diagnostics if each.severity == "error"]

    if needed:
        (error,) = found(128)
        assert error.code == "shared-too-small"
        assert f"needs {needed} bytes" in error.message
        assert len(found(needed - 1)) == 1
    assert found(needed or 128) == []


@pytest.mark.parametrize(("arguments", "ok"), [("0>>>(x, 0)", True), ("0>>>(x, 200)", False), ("224>>>(x, 200)", True)])
def test_shared_memory_that_depends_on_an_argument(arguments, ok):
    text = """__global__ void k(float* x, unsigned char first) {
            extern __shared__ float s[];
            int t = threadIdx.x;
            if (first && t >= first) s[t - first] = x[t];
            __syncthreads();
            x[t] = first ? s[0] : 0;
        }
        k<<<1, 256, """
    report = cudamagic.run(f"{text}{arguments};", {"x": np.zeros(256, "f4")}, device="cpu", check_only=True)
    assert report.ok == ok, report

"""The warning for a grid that is too small, on the kernels of textbook.cu: a miss and a false alarm both fail."""

import re
from pathlib import Path

import numpy as np
import pytest

import cudamagic

MACROS, *FUNCTIONS = re.split(r"\n(?=__global__|__device__)", Path(__file__).with_name("textbook.cu").read_text())
TILE = (16, 16)
ONE_A_THREAD = """add early_return unsigned_size inclusive constant_size relu clip either evens gather scatter histogram
    total backwards convolve particles helper reduce reduce_warp peek diagonal to_the_end checked prefix forces
    called"""

# kernel, its sizes, block, a grid that is enough, one that is not, and the elements that it misses
GUARDED = [
    *((name, {}, 256, 4, 3, 232) for name in ONE_A_THREAD.split()),
    *((name, {}, 256, 4, 1, 744) for name in ONE_A_THREAD.split()),
    ("add", {"n": 257}, 256, 2, 1, 1),
    ("block_each", {}, 1, 1000, 100, 900),
    ("flat_image", {"w": 50, "h": 20}, 256, 4, 3, 232),
    ("interior", {}, 256, 4, 3, 231),
    ("halo_tiles", {}, 128, 8, 7, 116),
    ("from_one", {"n": 1026}, 256, 4, 3, 256),
    ("matvec", {"h": 300, "w": 9}, 128, 3, 2, 44),
    ("row_each", {"h": 300, "w": 9}, 128, 3, 2, 44),
    ("row_each", {"h": 300, "w": 9}, 128, 3, 1, 172),
    ("row_sums", {"h": 30, "w": 900}, 256, 30, 4, 26),
    ("warp_each", {"h": 100}, 256, 13, 12, 4),
    ("scan_step", {"gap": 4}, 256, 4, 3, 232),
    ("reduce_two", {"n": 2000}, 256, 4, 3, 464),
    ("four_each", {"n": 4000}, 256, 4, 3, 928),
    ("four_apart", {"n": 4000}, 256, 4, 3, 928),
    ("vectors", {"n": 4000}, 256, 4, 3, 232),
    ("reverse", {"n": 2000}, 256, 4, 3, 232),
    ("grid_2d_flat", {}, 128, (4, 2), (3, 2), 232),
    *((name, {"w": 100, "h": 40}, TILE, (7, 3), (6, 2), 928) for name in ("paint", "rgb", "blur", "mandelbrot")),
    *((name, {"w": 100, "h": 40}, TILE, (7, 3), (3, 7), 2080) for name in ("paint", "rgb", "blur", "mandelbrot")),
    ("paint", {"w": 100, "h": 40}, TILE, (7, 3), 21, 2400),
    ("paint", {"w": 100, "h": 40}, 256, (1, 40), 16, 3900),
    ("rows_on_x", {"w": 100, "h": 40}, TILE, (3, 7), (7, 3), 2080),
    *((name, {"n": 100}, TILE, (7, 7), (6, 6), 784) for name in ("square_image", "matmul", "tiled")),
    *((name, {"n": 100}, TILE, (7, 7), 1, 9744) for name in ("square_image", "matmul", "tiled")),
    ("transpose", {"w": 100, "h": 40}, (32, 8), (4, 2), (3, 2), 160),
    ("volume", {"w": 20, "h": 20, "d": 10}, (8, 8, 4), (3, 3, 3), (3, 3, 2), 800),
    ("stride_y", {"w": 100, "h": 40}, TILE, (7, 1), (6, 1), 4),
]

# kernel, its sizes, block, grid: fewer threads than elements, and right all the same
ENOUGH = [
    *((name, {}, 32, grid) for name in ("stride", "stride_while", "share_each", "reduce_stride") for grid in (1, 31)),
    ("stride_2d", {"w": 100, "h": 40}, TILE, (2, 2)),
    ("block_stride", {}, 64, 1),
    ("stride_unrolled", {}, 128, 2),
    ("stride_by_argument", {"threads": 512}, 256, 2),
    ("stride_by_argument", {"threads": 768}, 256, 3),
    ("some_each", {"each": 8}, 128, 1),
    ("vectors_loose", {"n": 4096}, 256, 4),
    ("pairs_loose", {"n": 1024}, 256, 2),
    ("reverse_loose", {"n": 1024}, 256, 2),
    ("from_offset", {"start": 0}, 256, 2),
    ("thread_zero_mops_up", {"n": 1030}, 256, 4),
    *(("search", {}, 256, grid) for grid in (1, 3)),
    ("called_twice", {}, 256, 2),
    ("lone_thread", {}, 1, 1),
    ("every_third", {"step": 3}, 167, 2),
    ("downsample", {"n": 1025}, 256, 2),
    ("fold", {"half": 500}, 256, 2),
    ("fold_loose", {"half": 256}, 256, 1),
    *(("tree_step", {"n": 1024, "gap": gap}, 512 // gap, 1) for gap in (1, 8, 512)),
    *(("odd_even", {"n": n, "phase": phase}, 256, 2) for n in (1024, 1025) for phase in (0, 1)),
    ("bitonic", {"n": 1024, "j": 4}, 256, 4),
    ("halo", {}, 256, 4),
    ("triangle", {"n": 100}, TILE, (7, 7)),
    ("edges", {"w": 100, "h": 40}, 128, 1),
    ("only_flat_guard", {"w": 96, "h": 32}, TILE, (6, 2)),
    ("clear_bins", {"bins": 64}, 64, 2),
    ("interior", {"n": 1025}, 256, 4),
    ("thread_each", {}, 1000, 1),
    ("unguarded", {}, 32, 1),
    ("add", {"n": 0}, 32, 1),
    ("add", {"n": -5}, 32, 1),
]


def source_of(kernel):
    return "\n".join(
        [MACROS, *(text for text in FUNCTIONS if text.startswith(("__dev", f"__global__ void {kernel}(")))]
    )


def warnings_of(kernel, sizes, block, grid, elements=10**6):
    arrays = {name: np.zeros(elements, "f4") for name in "abc"}
    arrays |= {"k": np.zeros(elements, "i4"), "p": np.zeros((elements, 3), "f4")}
    names = {"n": 1000, **arrays, **sizes}
    report = cudamagic.run(source_of(kernel), names, grid=grid, block=block, device="cpu", check_only=True)
    assert report.ok, report
    return [found for found in report.diagnostics if found.code == "grid-too-small"]


@pytest.mark.parametrize(("kernel", "sizes", "block", "enough", "short", "missed"), GUARDED)
def test_a_short_grid_is_counted(kernel, sizes, block, enough, short, missed):
    assert warnings_of(kernel, sizes, block, enough) == []
    (warning,) = warnings_of(kernel, sizes, block, short)
    assert re.search(rf"no thread reaches {missed} elements?\b", warning.message), warning
    suggested = eval(re.search(r"\[(.*)\]$", warning.help)[1], {"n": 1000, **sizes})
    assert warnings_of(kernel, sizes, suggested[1], suggested[0]) == []


@pytest.mark.parametrize(("kernel", "sizes", "block", "grid"), ENOUGH)
def test_a_right_launch_is_left_alone(kernel, sizes, block, grid):
    assert warnings_of(kernel, sizes, block, grid) == []


@pytest.mark.parametrize(
    ("kernel", "sizes", "block", "grid", "elements"),
    [("add", {}, 256, 2, 512), ("scan_pairs", {"n": 1024}, 256, 2, 1024), ("diagonal", {"n": 64}, 32, 1, 64 * 32)],
)
def test_a_guard_wider_than_the_array_is_not_the_grids_fault(kernel, sizes, block, grid, elements):
    assert warnings_of(kernel, sizes, block, grid, elements) == []


def test_an_index_without_the_block_is_named():
    (warning,) = warnings_of("thread_each", {}, 256, 4)
    assert "744 elements" in warning.message
    assert "blockIdx.x * blockDim.x + threadIdx.x" in warning.help


def test_an_index_that_steps_by_less_than_the_block_is_named():
    (warning,) = warnings_of("crowded", {}, 256, 4)
    assert "732 elements" in warning.message
    assert "by only 4 from one block to the next" in warning.help


@pytest.mark.parametrize("work", ["if (i < n) atomicAdd(c + i, 1);", "if (threadIdx.x < 16 && i < n) c[i] = 1;"])
def test_blocks_are_not_said_to_repeat_each_other_if_they_add_or_keep_apart(work):
    text = f"__global__ void k(float* c, int n) {{ int i = blockIdx.x * 16 + threadIdx.x; {work} }}"
    names = {"c": np.zeros(1000, "f4"), "n": 1000}
    report = cudamagic.run(text, names, grid=59, block=64, device="cpu", check_only=True)
    assert report.ok and "repeat each other" not in str(report)


@pytest.mark.parametrize(("place", "warns"), [("blockIdx.x", True), ("(blockIdx.x == 2 ? n : 3) & 15", False)])
def test_a_constant_bound_on_blocks_is_a_size_only_if_each_block_has_its_own_element(place, warns):
    text = f"__global__ void k(float* c, int n) {{ if (blockIdx.x < 46) atomicAdd(&c[{place}], 1); }}"
    report = cudamagic.run(text, {"c": np.zeros(46, "f4"), "n": 7}, grid=3, block=32, device="cpu", check_only=True)
    assert report.ok and ("grid-too-small" in str(report)) == warns


def test_exchanged_axes_are_named():
    (warning,) = warnings_of("paint", {"w": 100, "h": 40}, TILE, (3, 7))
    assert "x and y look exchanged" in warning.help


@pytest.mark.parametrize(
    ("body", "launch", "warns"),
    [
        ("int i = from + threadIdx.x; if (i < n) c[i] = 1;", "rest<<<1, 256>>>(c, n, 768);", False),
        ("int i = GX; if (i >= from && i < n) c[i] = 1;", "rest<<<4, 256>>>(c, n, 768);", False),
        ("for (int i = from; i < n; i++) c[i] = 1;", "rest<<<1, 1>>>(c, n, 768);", False),
        ("c[threadIdx.x] = 1;", "rest<<<1, 232>>>(tail, n, 0);", False),
        ("", "cudaMemset(c + 768, 0, 232 * 4);", False),
        ("int i = from + GX; if (i < n) c[i] = 1;", "rest<<<4, 256>>>(c, n, 1);", True),
        ("for (int i = 0; i < n; i++) c[i] = 1;", "rest<<<1, 1>>>(c, n, 0);", True),
    ],
)
def test_a_short_launch_is_right_if_another_step_does_the_rest(body, launch, warns):
    c = np.zeros(1000, "f4")
    text = f"""{source_of("inclusive")}
        __global__ void rest(float* c, int n, int from) {{ {body} }}
        inclusive<<<n / 256, 256>>>(c, n); {launch}"""
    report = cudamagic.run(text, {"c": c, "tail": c[768:], "n": 1000}, device="cpu", check_only=True)
    assert (report.ok, "grid-too-small" in [found.code for found in report.diagnostics]) == (True, warns), report


@pytest.mark.parametrize(("length", "warns"), [(128, False), (256, False), (129, True), (258, True)])
def test_an_inclusive_guard_asks_for_one_more_thread_only_if_the_array_is_sized_for_it(length, warns):
    text = "__global__ void k(float* c, int n) { int i = blockIdx.x * 32 + threadIdx.x; if (i > n) return; c[i] = 1; }"
    names = {"c": np.zeros(length, "f4"), "n": 128}
    report = cudamagic.run(text, names, grid=4, block=32, device="cpu", check_only=True)
    assert ("grid-too-small" in [found.code for found in report.diagnostics]) == warns

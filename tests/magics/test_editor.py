"""What the editor is told: completions, explanations, and marks with their fixes."""

import numpy as np
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.utils.capture import capture_output

from cudamagic.flags.table import FLAGS, by_name
from cudamagic.magics.cursor import locate
from cudamagic.magics.glossary import look_up

HEAD = "%%cuda_launch\n__global__ void fill(float* pixels, int width) {\n    "


@pytest.fixture
def offered(notebook):
    """The whole text after each completion, with | where the cursor is; else at the end."""
    notebook.user_ns |= {"sample_count": 1, "photo": np.zeros(1), "phrase": "no kernel can take it"}

    def complete(typed):
        before, _, after = typed.partition("|")
        with provisionalcompleter():
            return {
                before[: each.start] + each.text for each in notebook.Completer.completions(before + after, len(before))
            }

    return complete


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("%%cuda_launch --gr", {"%%cuda_launch --grid"}),
        (
            "%cuda_launch k --s",
            {f"%cuda_launch k {flag}" for flag in by_name(FLAGS) if flag.startswith("--s")},
        ),
        ("%%cuda_launch --device rtx4", {"%%cuda_launch --device rtx4090"}),
        ("%%cuda_launch --device=cpu:t", {"%%cuda_launch --device=cpu:t4"}),
        ("%cuda_device h2", {"%cuda_device h200"}),
        ("%cuda_device --l", {"%cuda_device --list"}),
        ("%%cuda_launch --raises bad-fl", {"%%cuda_launch --raises bad-flag"}),
        ("%cuda_explain bad-fl", {"%cuda_explain bad-flag"}),
        ("%%cuda --compiler", {"%%cuda --compiler-args"}),
        ("%%cuda_launch --size sample_c", {"%%cuda_launch --size sample_count"}),
        ("%%cuda_launch --args (photo, sa", {"%%cuda_launch --args (photo, sample_count"}),
        ("%%cuda_launch --size photo.nby", {"%%cuda_launch --size photo.nbytes"}),
        ("%%cuda_launch --show photo,ph", {"%%cuda_launch --show photo,photo"}),
        ("%%cuda_launch --grid 1 \\\n  --blo", {"%%cuda_launch --grid 1 \\\n  --block"}),
        ("%%cuda_launch --timeout ", set()),
        ("%%cuda_launch sie|\n__global__ void sieve() {}", {"%%cuda_launch sieve"}),
        ("for _ in x:\n    %cuda_launch k<<<1, 1>>>(ph", {"for _ in x:\n    %cuda_launch k<<<1, 1>>>(photo"}),
        ("%cuda_enable nu", {"%cuda_enable numba"}),
        ("phra", {"phrase"}),
    ],
)
def test_tab_completes(offered, typed, completed):
    assert offered(typed) == completed


def test_two_dashes_offer_the_flags_alone(offered):
    assert offered("%%cuda_launch --") == {f"%%cuda_launch {flag}" for flag in by_name(FLAGS) if flag[:2] == "--"}


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("thr", {"threadIdx"}),
        ("blockDim.", {"blockDim.x", "blockDim.y", "blockDim.z"}),
        ("pix", {"pixels"}),
        ("ph", {"photo"}),
        ("photo.s", {"photo.size", "photo.shape"}),
        ("lat|;\n int later;", {"later"}),
        ("__syncw", {"__syncwarp"}),
        ("isinst", set()),
        ("// thr", set()),
        ('printf("thr', set()),
    ],
)
def test_cuda_code_gets_cudas_the_cells_and_the_notebooks_names(offered, typed, completed):
    assert offered(HEAD + typed) == {HEAD + each for each in completed}


def test_earlier_cells_names_are_offered(offered, cell):
    cell("%%cuda_launch\n__device__ int tabulate() { return 1; }")
    cell("%%cuda_launch\n__global__ void tabular() {}")
    assert offered(HEAD + "tabul") == {HEAD + "tabulate", HEAD + "tabular"}
    assert offered("%cuda_launch tabul") == {"%cuda_launch tabular"}


@pytest.mark.parametrize(
    ("typed", "signature"),
    [
        ("%%cuda_launch --gr|id 4", "--grid EXPR"),
        ("%%cuda_launch --quiet --block (4, |", "--block EXPR"),
        (HEAD + "int i = blockIdx.|x;", "uint3 blockIdx"),
        (HEAD + "__syncthreads|();", "void __syncthreads()"),
        (HEAD + "atomicAdd(&pixels[f(0)], wid|th);", "T atomicAdd(T* address, T value)"),
        (HEAD + "atomicAdd(pixels, 1); wid|th", None),
    ],
)
def test_shift_tab_explains_a_flag_or_a_built_in(typed, signature):
    entry = look_up(locate(typed.replace("|", ""), typed.index("|")))
    assert (entry and entry.signature) == signature


@pytest.mark.parametrize(
    ("flags", "body", "launch", "marked", "code"),
    [
        ("", "", "k<<<1, 1>>>(x); k<<<dim3(1), dim3(33, 33)>>>(x); // é", "dim3(33, 33)", "k<<<dim3(2, 2), "),
        ("--block (33, 33) --quiet --grid=1", "", "", "(33, 33)", "--grid (2, 2) --block "),
        ("--blok 1 --grid 1", "", "", "--blok", "--block"),
        ("--grid 1 --block 1", "x[threadidx.x] = 1;", "", "threadidx", "threadIdx"),
        ("--grid 1 --block 1", "x[0] = __half(1.f);", "", "__half", "#include <cuda_fp16.h>"),
    ],
)
def test_a_mark_points_at_the_mistake_and_its_fix_mends_the_cell(cell, notebook, flags, body, launch, marked, code):
    lines = [f"%%cuda_launch {flags}", f"__global__ void k(float* x) {{ {body} }}", launch]
    with capture_output() as shown:
        assert not notebook.run_cell("\n".join(lines)).success
    mark = shown.outputs[0].metadata["cudamagic"]["marks"][0]
    assert lines[mark["line"] - 1][mark["start"] : mark["end"]] == marked
    assert mark["fix"]["code"].startswith(code)
    lines[mark["fix"]["line"] - 1] = mark["fix"]["replacement"]
    assert cell("\n".join(lines)).error is None


@pytest.mark.parametrize("line", ["# each thread's pixel", "x[0] = 1; # set it", "# if (x[0] < 1) x[0] = 1;", "#TODO"])
def test_a_python_comment_is_told_to_use_slashes(cell, line):
    assert (
        "help: in C++, # starts no comment: write //"
        in cell(f"%%cuda_launch\n__global__ void k(float* x) {{\n{line}\n}}").text
    )


def test_advice_on_speed_has_no_button_and_yields_to_an_error(cell, notebook):
    source = "%%cuda_launch --grid 1 --block 40\n__global__ void k(float* x) { x[threadIdx.x + SKIP] = 1; }"
    with capture_output() as shown:
        notebook.run_cell(source.replace("SKIP", "0"))
    (mark,) = shown.outputs[0].metadata["cudamagic"]["marks"]
    assert "partial-warp" in mark["message"] and mark["fix"] is None
    failed = cell(source.replace("SKIP", "40")).text
    assert "out-of-bounds" in failed and "partial-warp" not in failed

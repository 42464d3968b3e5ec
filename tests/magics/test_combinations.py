"""Features that meet in one session: ways to launch, flags, defaults and kinds of value."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudamagic

PUT = "__global__ void put(const float* x, float* y, float a) { y[0] = x ? x[1] + a : V; }\n"
LAUNCHES = ("put --grid 1 --block 1", "put<<<1, 1>>>(x, y, a)")


@pytest.fixture
def names(cell, notebook):
    cell('%config CudaMagics.device = "cpu"')
    with ThreadPoolExecutor(1) as pool:
        notebook.user_ns.update(x=None, y=np.zeros(1, "f4"), a=0.0, pool=pool)
        assert not cell(f"%%cuda_launch -D V=1\n{PUT}").error
        yield notebook.user_ns


@pytest.mark.parametrize("mistake", ["--blok 1", "--device nosuch", "--rtol 1", "--tune UNUSED=[1]"])
def test_a_cell_with_a_wrong_flag_still_replaces_its_kernel(cell, names, mistake):
    assert cell(f"%%cuda_launch -D V=2 {mistake}\n{PUT}").error
    cell(f"%cuda_launch {LAUNCHES[0]}")
    assert names["y"][0] == 2


@pytest.mark.parametrize("broken", [PUT.replace("a)", "a"), "float V;\n" + PUT])
def test_a_kernel_that_was_refused_is_not_launched(cell, names, broken):
    assert cell(f"%%cuda_launch\n{broken}").error
    assert all(cell(f"%cuda_launch {launch}").error for launch in LAUNCHES)


@pytest.mark.parametrize("launch", LAUNCHES)
def test_a_default_yields_to_the_flag_of_the_kernels_cell(cell, names, launch):
    cell('%config CudaMagics.defines = {"V": 2}')
    cell(f"%cuda_launch {launch}")
    assert names["y"][0] == 1
    cell(f"%cuda_launch {launch} -D V=2")
    assert names["y"][0] == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("%cuda_launch put --blocks 2", "did you mean --grid?"),
        ("%cuda_launch put --threadsPerBlock 2", "did you mean --block?"),
        ("%cuda_launch put --size {a}", "not $n or {n}"),
        ("%cuda_launch put --size $a", "not $n or {n}"),
        ("%cuda_launch put --size 1 --args x y a", "put commas between"),
        ("%cuda_launch putt --size 1", "did you mean put?"),
        ("%%cuda_launch other\nput<<<1, 1>>>(x, y, a);", "do not launch other"),
        ("%%cuda_launch put\nint main() {}", "the name put would be ignored"),
        ("%%cuda_launch --cooperative\nint main() {}", "--cooperative would be ignored"),
        ("%%cuda_launch put --size 1\n#define V 2", "no kernel of this cell"),
    ],
)
def test_a_kernels_name_and_its_cell_must_agree(cell, names, text, said):
    shown = cell(text)
    assert shown.error and said in shown.text


def test_show_knows_an_array_by_any_of_its_names(cell, names):
    names["y"][0], names["out"] = 9, names["y"]
    assert not cell(f"%cuda_launch {LAUNCHES[0]} --show out").error
    assert names["y"][0] == 1


def test_a_headers_kernel_is_tuned_on_an_executor_with_a_null_pointer(cell, names, tmp_path):
    (tmp_path / "put.cuh").write_text(PUT)
    cell(f'%%cuda_launch -D V=1 -I {tmp_path}\n#include "put.cuh"')
    shown = cell(f"%cuda_launch {LAUNCHES[0]} --tune a=[0.5] --expect y=1 --executor pool")
    assert not shown.error, shown.text


def test_overlapping_arrays_overlap_on_an_executor(cell, names):
    both = np.zeros(2, "f4")
    names.update(x=both, y=both[1:])
    twice = f"{LAUNCHES[1]}; {LAUNCHES[1]}"
    shown = cell(f"%cuda_launch --tune a=[1.0] --expect y=2 --executor pool {twice}")
    assert not shown.error, shown.text


@pytest.mark.parametrize("launch", ["jitted --size 1", "jitted[int(np.ceil(a)) // 1, 1](y, a)"])
def test_a_numba_kernel_is_tuned_on_an_executor(cell, names, working_numba, launch):
    cell("from numba import cuda\n@cuda.jit\ndef jitted(y, a):\n    if cuda.grid(1) == 0:\n        y[0] = a")
    shown = cell(f"%cuda_launch {launch} --tune a=[1.0] --expect y=1 --executor pool")
    assert not shown.error, shown.text


def test_an_array_without_a_variable_is_named_by_its_parameter(cell, names):
    del names["y"]
    launch = '%cuda_launch put --grid 1 --block 1 --args (None, np.zeros(1, "f4"), 0) --show y'
    assert not cell(f"{launch} --expect y=1").error
    assert "wrong-result" in cell(f"{launch} --expect y=2").text


def test_flags_find_a_template_in_its_namespace_and_give_it_a_variable(cell, names):
    names["count"] = 7
    cell(f"%%cuda_launch put<count> --grid 1 --block 1\nnamespace maths {{ template <int V> {PUT} }}")
    assert names["y"][0] == 7


def test_a_module_leaves_out_statements_and_keeps_launch_keywords_for_its_launches():
    y = np.zeros(1, "f4")
    module = cudamagic.compile(f"{PUT}{LAUNCHES[1]};", defines={"V": 1}, device="cpu", shared=16, show="y")
    assert (module.put[1, 1](None, y, 0).launches[0].shared, y[0]) == (16, 1)


def test_a_file_that_a_group_refuses_replaces_no_kernel(cell, names):
    assert cell(f"%%cuda_group_save -n put.cu\n{PUT.replace('V', '2')}").error
    cell(f"%cuda_launch {LAUNCHES[0]}")
    assert names["y"][0] == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PUT, "Make %%cuda_launch the first line"),
        (f"z = 1\n%%cuda_launch\n{PUT}", "Move the lines above it"),
        ("put(x, y, a)", "Launch it with %cuda_launch put<<<"),
        ("raise AssertionError('Torch not compiled with CUDA enabled')", "leave out .cuda()"),
        (f"source = '''{PUT}''' +", ""),
    ],
)
def test_python_that_was_meant_as_cuda_is_told_so(names, notebook, capsys, text, said):
    assert not notebook.run_cell(text).success
    hints = [line for line in capsys.readouterr().err.splitlines() if line.startswith("cudamagic:")]
    assert [said in each for each in hints] == [True] * bool(said)


def test_arguments_by_name_are_refused_and_not_passed_by_position(cell, names):
    assert "in the order of the parameters: x, y, a" in cell("%cuda_launch put<<<1, 1>>>(y=y, x=y, a=a)").text


def test_a_launcher_of_an_earlier_cell_can_be_tuned(cell, names):
    cell(f"%%cuda_launch -D V=1\n{PUT}void call(float* y, float a) {{ put<<<1, 1>>>(y - 1, y, a); }}")
    assert "2 of 2 configurations work" in cell("%cuda_launch --tune step=[1, 2] call(y, step)").text
    assert "1 of 1 configuration works" in cell("%cuda_launch --tune f=[call] f(y, 1)").text
    assert "call it: %cuda_launch call(...)" in cell("%cuda_launch call --args (y, 1)").text


def test_a_wrong_kernel_that_runs_again_is_not_said_to_write_nothing(cell, names):
    for _ in range(2):
        shown = cell(f"%cuda_launch {LAUNCHES[0]} --expect y=5").text
        assert "wrong-result" in shown and "perhaps no thread" not in shown


def test_flags_for_launches_warn_where_statements_make_none(cell, names):
    shown = cell("%cuda_launch --profile cudaMemset(y, 0, y.nbytes)").text
    assert "nothing-launched" in shown and "Ran (" in shown

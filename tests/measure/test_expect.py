import numpy as np
import pytest

import cudamagic

TWICE = (
    "__global__ void twice(float* y, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] *= 2; }"
)


def run(notebook, device, flags, setup="y = np.arange(1, 1001, dtype='f4'); n = 1000"):
    notebook.run_cell(setup).raise_error()
    result = notebook.run_cell(f"%%cuda_launch -o report --device {device} {flags}\n{TWICE}")
    assert result.success == notebook.user_ns["report"].ok
    return notebook.user_ns["report"]


def codes(report):
    return [found.code for found in report.diagnostics if found.severity != "note"]


def test_the_reference_is_taken_before_the_launch(notebook, device):
    assert "y matches its reference: 1,000 elements, with no difference" in str(
        run(notebook, device, "--size n --expect y=2*y")
    )
    assert codes(run(notebook, device, "--size n --expect y=y")) == ["wrong-result"]


@pytest.mark.parametrize("more", ["", "--tune block=[64]"])
def test_each_reference_for_one_array_counts(notebook, more):
    setup = "y = z = np.ones(8, 'f4'); n = 8"
    for references in ("--expect y=2 --expect z=3", "--expect y=3 --expect z=2"):
        assert "where 3 is expected" in str(run(notebook, "cpu", f"--size n {references} {more}", setup))


def test_a_mismatch_says_how_many_which_and_where_and_leaves_the_array_written(notebook, device):
    report = run(notebook, device, "--size n --args (y, 900) --expect y=2*y")
    assert not report.ok
    assert report.diagnostics[-1].message == (
        "y differs from the reference in 100 of 1,000 elements, in the tail, from element 900 on; "
        "the worst is y[999] = 1000.0, where 2000.0 is expected"
    )
    assert notebook.user_ns["y"][0] == 2


def test_nan_passes_only_with_a_warning_and_never_alone(notebook, device):
    report = run(notebook, device, "--size n --expect y=2*y", "y = np.float32([1, np.nan]); n = 2")
    assert report.ok and codes(report) == ["expected-nan"]
    report = run(notebook, device, "--size n --expect y=2*y", "y = np.full(2, np.nan, 'f4'); n = 2")
    assert codes(report) == ["wrong-result"]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--size n --expect z=y", "flag-does-not-apply"),
        ("--size n --expect y=y[1:]", "incomparable-reference"),
        ("--size n --expect y=None", "bad-expression"),
        ("--size n --expect y=[[1],[1,2]]", "bad-expression"),
        ("--size n --expect y=1/0", "bad-expression"),
        ("--size n --rtol 0.1", "flag-does-not-apply"),
        ("--expect y=y", "flag-does-not-apply"),
    ],
)
def test_a_bad_request_is_refused_before_the_launch(notebook, flags, code):
    assert codes(run(notebook, "cpu", flags)) == [code]
    assert notebook.user_ns["y"][0] == 1


def test_numbers_flat_references_and_structs(device):
    def twice(y, want):
        return cudamagic.run(TWICE, {"y": y, "n": y.nbytes // 4}, size=64, device=device, expect={"y": want})

    assert twice(np.ones((4, 4), "f4"), 2).ok
    assert twice(np.ones((4, 4), "f4"), np.full(16, 2)).ok
    pairs = np.ones(4, [("a", "f4"), ("b", "f4")])
    source = "struct P { float a, b; }; __global__ void k(P* p) { p[threadIdx.x].b = 3; }"
    report = cudamagic.run(source, {"p": pairs}, grid=1, block=4, device=device, expect={"p": pairs})
    assert report.diagnostics[-1].message.startswith("p['b'] differs from the reference in 4 of 4")


@pytest.mark.gpu
def test_device_arrays_on_both_sides():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    y = cupy.ones(1000, "f4")
    for want, ok in ((torch.full((1000,), 2.0, device="cuda"), True), (y, False), (cupy.full(1000, 8), True)):
        assert cudamagic.run(TWICE, {"y": y, "n": 1000}, size=1000, device="gpu", expect={"y": want}).ok == ok


def test_a_part_of_an_array_is_compared_alone(notebook, device):
    setup = "y = np.arange(1, 1001, dtype='f4').reshape(10, 100); n = 200"
    launch = "--size n --expect"
    report = run(notebook, device, f"{launch} y[:n//100]=2*y[:2] --expect y[2:, 1]=y[2:,1] --expect y[0,3]=8", setup)
    assert report.ok and "y[:n//100] matches its reference: 200 elements" in str(report), report
    report = run(notebook, device, f"{launch} y[1:3,5]=2*y[1:3,5]", setup)
    assert "y[1:3,5][1] = 206.0" in report.diagnostics[-1].message and report.why.index == (2, 5), report
    for part, words in (("y[10]", "out of bounds"), ("y[5:5]", "no elements"), ("y[y>3]", "slices"), ("y[:m]", "'m'")):
        (error,) = run(notebook, device, f"{launch} {part}=0", setup).diagnostics
        assert (error.code, part in error.message, words in error.message) == ("bad-expression", True, True), error


@pytest.mark.parametrize("launch", ["twice<<<1, 32>>>(y, 4)", "twice --grid 1 --block 32 --args (y, 4)"])
def test_the_module_of_a_line_magic_has_the_kernel_that_it_launched(notebook, device, launch):
    run(notebook, device, "--size n", "y = np.ones(4, 'f4'); n = 4")
    notebook.run_cell(f"%cuda_launch -o line --device {device} {launch}").raise_error()
    notebook.run_cell(f"%%cuda_launch --device {device}\n{TWICE.replace('*= 2', '= 0')}").raise_error()
    notebook.user_ns["line"].module.twice[1, 32](notebook.user_ns["y"], 4)
    assert (notebook.user_ns["y"] == 8).all()

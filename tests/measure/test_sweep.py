"""`--sweep` over problems, and `--tune` over kernels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import cudamagic
from cudamagic.model.measurements import Timing, Trial
from cudamagic.model.observations import Totals

KERNELS = """
__global__ void strided(const float* x, float* y, int n) {
    int t = blockIdx.x * 64 + threadIdx.x, i = t % 32 * (n / 32) + t / 32;
    y[i] = 2 * x[i];
}
__global__ void direct(const float* x, float* y, int n) { int i = blockIdx.x * 64 + threadIdx.x; y[i] = 2 * x[i]; }
__global__ void short_of(const float* x, float* y, int n) {
    int i = blockIdx.x * 64 + threadIdx.x;
    y[i] = 2 * x[i % 256];
}
"""
FLAGS = "--grid n//64 --block 64 --expect y=2*x[:n]"


@pytest.fixture
def run(notebook):
    def cell(flags, body=KERNELS):
        notebook.run_cell(f"%%cuda_launch -o report {flags}\n{body}")
        return notebook.user_ns["report"]

    notebook.run_cell("x = np.arange(1, 1025, dtype='f4'); y = np.zeros(1024, 'f4')")
    return cell


def rows(report):
    return [(*row.values.values(), row.error and row.error.code) for row in report.tuning]


def test_kernels_by_sizes_are_verified_and_ranked_by_traffic(notebook, run):
    for _ in range(2):  # the second time, y starts with the right answer
        report = run(f"--device cpu {FLAGS} --tune kernel=[strided, short_of, direct] --sweep n=[256, 1024]")
        assert report.ok and not [each for each in report.diagnostics if each.severity != "note"], report
        assert rows(report) == [
            *((256, name, None) for name in ("short_of", "direct", "strided")),
            *((1024, "direct", None), (1024, "strided", None), (1024, "short_of", "wrong-result")),
        ]
    best = report.tuning[3]
    assert (best.problem, best.totals.global_bytes, best.totals.flops) == ({"n": 1024}, 8192, 1024)
    assert report.launches[0].kernel == "direct" and notebook.user_ns["y"][-1] == 2048
    html = report._repr_html_()
    assert all("* 8 KiB" in each and "With n=1024, kernel=short_of: y differs" in each for each in (str(report), html))
    assert 'alt="Traffic' in html


@pytest.mark.gpu
def test_a_gpu_gives_times_and_throughput_beside_the_peer(notebook, run):
    notebook.user_ns["on_gpu"] = pytest.importorskip("cupy").ones(1024, "f4")
    report = run(f"--device gpu {FLAGS} --tune kernel=[strided, direct] --sweep n=[256, 1024] --vs 2*on_gpu[:n]")
    assert report.ok and all(row.seconds and row.peer_timing and row.totals for row in report.tuning), report
    assert "B/s" in str(report) and "--vs 2*on_gpu[:n]" in str(report) and 'alt="Throughput' in report._repr_html_()


def test_an_earlier_cells_kernels_are_compared_by_a_statement(run):
    run("", KERNELS)
    report = run("--device cpu --tune K=[strided, direct] --expect y=2*x", "K<<<16, 64>>>(x, y, 1024);")
    assert rows(report) == [("direct", None), ("strided", None)] and "first by traffic is K=direct" in str(report)


def test_a_new_kernel_is_compared_with_an_earlier_cells(notebook, run):
    run("", KERNELS)
    notebook.user_ns["n"] = 1024
    new = "__global__ void lazy(const float* x, float* y, int n) { y[0] = 2 * x[0]; }\n"
    report = run("--device cpu --grid 16 --block 64 --tune kernel=[lazy, direct] --expect y=2*x --trace (15, 0)", new)
    assert rows(report) == [("direct", None), ("lazy", "wrong-result")] and report.traces[0].kernel == "direct"
    assert run("--device cpu", "lazy<<<1, 1>>>(x, y, n);").ok


def test_a_problem_that_nothing_solves_fails_the_cell(notebook, run):
    report = run(f"short_of --device cpu {FLAGS} --sweep n=[256, 1024]")
    assert not report.ok and report.diagnostics[-1].message.startswith("with n=1024: y differs")
    assert not notebook.user_ns["y"].any()


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(1)])
def test_from_python_a_reference_is_a_function_of_the_swept_names(executor):
    names = {"x": np.arange(1, 1025, dtype="f4"), "y": np.zeros(1024, "f4")}
    source, expect = KERNELS + "direct<<<n / 64, 64>>>(x, y, n);", {"y": lambda n: 2 * names["x"][:n]}
    report = cudamagic.run(source, names, sweep={"n": [64, 512]}, expect=expect, device="cpu", executor=executor)
    assert rows(report) == [(64, None), (512, None)] and report.matches[0].elements == 512


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("direct --sweep n=[]", "bad-expression"),
        ("direct --sweep n=[64] --sweep m=[1]", "flag-does-not-apply"),
        ("direct --sweep n=[64] --tune n=[64]", "flag-does-not-apply"),
        ("--sweep n=[64] --tune kernel=[direkt]", "unknown-name"),
    ],
)
def test_a_bad_sweep_changes_nothing(notebook, run, flags, code):
    assert [each.code for each in run(f"{flags} {FLAGS}").diagnostics] == [code] and not notebook.user_ns["y"].any()


def test_timed_rows_show_throughput_for_the_problems_own_work():
    def row(kernel, n, seconds):
        timings = {"timing": Timing(seconds, seconds, seconds, 5), "peer_timing": Timing(1e-3, 1e-3, 1e-3, 5)}
        totals = Totals(n * n, 0, {"float": 2 * n**3 * (4 if kernel == "wasteful" else 1)})
        return Trial({"n": n, "kernel": kernel}, ran=True, totals=totals, nbytes=n * n, swept=("n",), **timings)

    trials = [row(*each) for n in (100, 1000) for each in (("lean", n, 2e-3), ("wasteful", n, 4e-3))]
    report = cudamagic.Report(True, tuning=tuple(trials))
    assert all(words in str(report) for words in ("* 2 ms", "1 TFLOP/s", "500 GFLOP/s", "0.25x", "2 TFLOP/s"))
    assert 'alt="Throughput' in report._repr_html_()
    ranked = cudamagic.Report(True, tuning=tuple(replace(each, swept=()) for each in trials[2:]))
    assert "500 GFLOP/s" in str(ranked) and "0.50x" in ranked._repr_html_()


def test_arrays_are_swept_by_their_indices(run):
    (found,) = run("direct --grid 16 --block 64 --sweep x=[x, 2 * x]").diagnostics
    assert found.code == "bad-expression" and "--sweep i=[0, 1]" in found.help
    report = run("direct --grid 16 --block 64 --sweep i=[0, 1] --args ([x, 2 * x][i], y, 1024) --expect y=2*x*(i+1)")
    assert rows(report) == [(0, None), (1, None)]

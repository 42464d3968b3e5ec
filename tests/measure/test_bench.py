import numpy as np
import pytest

import cudamagic
from cudamagic.measure import bench

SAXPY = """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""


def saxpy(library, n):
    return {"a": 2.0, "x": library.ones(n, dtype=library.float32), "y": library.zeros(n, dtype=library.float32), "n": n}


def test_without_a_gpu_it_runs_once_and_points_to_profile():
    names = saxpy(np, 100)
    report = cudamagic.run(SAXPY, names, size=100, bench=True, device="cpu")
    assert report.ok and report.bench is None and (names["y"] == 2).all()
    assert "timing needs a GPU" in str(report) and "--profile" in str(report)


@pytest.mark.parametrize(
    ("body", "passes"), [("y[i] += a * x[i]", 3), ("y[i] = a * x[i]", 2), ("atomicAdd(y, x[i])", 3)]
)
def test_traffic_counts_an_array_for_each_way_that_it_goes(monkeypatch, body, passes):
    moved = []
    monkeypatch.setattr("cudamagic.pipeline.steps.run", lambda state, job: moved.append(bench.bytes_moved(job)))
    cudamagic.run(SAXPY.replace("y[i] += a * x[i]", body), saxpy(np, 100), size=100, device="cpu")
    assert moved == [passes * 400]


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_arrays_end_as_after_one_run(library):
    names = saxpy(pytest.importorskip(library), 1 << 22)
    report = cudamagic.run(SAXPY, names, size=1 << 22, bench=True, device="gpu", expect={"y": 2})
    assert report.ok, report
    timing = report.bench.timing
    assert 0 < timing.low <= timing.median <= timing.high and timing.runs >= 5
    assert report.launches[0].seconds == timing.median
    assert 0 < report.bench.bandwidth < report.device.peak_bandwidth
    assert "of the peak" in str(report) and "of the peak" in report._repr_html_()


@pytest.mark.gpu
def test_each_timed_run_starts_afresh_and_prints_nothing():
    source = """
    __device__ int runs;
    __global__ void once(int* x) { assert(runs++ == 0 && (*x)++ == 0); printf("ran\\n"); }
    once<<<1, 1>>>(x);
    """
    report = cudamagic.run(source, {"x": np.zeros(1, "i4")}, bench=True, device="gpu")
    assert report.ok and report.printed == "ran\n", report


@pytest.mark.gpu
def test_a_fault_names_its_line_and_spares_device_arrays():
    names = saxpy(pytest.importorskip("cupy"), 1000)
    source = SAXPY.replace("y[i] +=", "y[i] = 1, y[i + 4000000000L] +=")
    report = cudamagic.run(source, names, size=1000, bench=True, device="gpu")
    assert (report.diagnostics[-1].code, report.diagnostics[-1].line) == ("out-of-bounds", 4), report
    assert not names["y"].any()


@pytest.mark.gpu
@pytest.mark.parametrize("peer", ["cupy.add(y,a*x,out=y)", "ty.add_(tx,alpha=a)", "(lambda: a * x + y)"])
def test_a_peer_is_timed_and_leaves_no_trace(notebook, peer):
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    names = saxpy(cupy, 1 << 22)
    notebook.user_ns.update(names, cupy=cupy, tx=torch.ones(1 << 22).cuda(), ty=torch.zeros(1 << 22).cuda())
    assert notebook.run_cell(f"%%cuda_launch -o report --size n --vs {peer}\n{SAXPY}").success
    assert notebook.user_ns["report"].bench.speedup > 0
    assert (names["y"] == 2).all() and not notebook.user_ns["ty"].any()


@pytest.mark.gpu
def test_a_peer_on_the_host_is_refused():
    names = saxpy(np, 100)
    report = cudamagic.run(SAXPY, names, size=100, device="gpu", vs=lambda: names["x"] * 2)
    assert "computes on the host" in report.diagnostics[-1].message and not names["y"].any()


@pytest.mark.gpu
@pytest.mark.parametrize(("peer", "words"), [("y", "computes nothing"), ("np.ones(9).sum", "computes on the host")])
def test_a_peer_that_gives_the_gpu_no_work_is_refused(notebook, peer, words):
    notebook.user_ns.update(saxpy(pytest.importorskip("cupy"), 100))
    notebook.run_cell(f"%%cuda_launch -o report --size n --vs {peer}\n{SAXPY}")
    assert words in notebook.user_ns["report"].diagnostics[-1].message


@pytest.mark.gpu
def test_a_wrong_result_is_not_called_partly_written():
    report = cudamagic.run(SAXPY, saxpy(pytest.importorskip("cupy"), 100), size=100, device="gpu", expect={"y": 9})
    assert "differs" in str(report) and "partly" not in str(report)

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudamagic
from cudamagic.measure import constants
from cudamagic.model.source import Source

FILL = "__global__ void fill(int* y, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] += %s; }\n"
LAUNCH = "fill<<<1, 64>>>(y, n);"


def tune(notebook, flags, cell, magic="%%"):
    notebook.run_cell("y = np.zeros(64, 'i4'); n = 64")
    notebook.run_cell(f"{magic}cuda_launch -o report {flags}\n{cell}")
    return notebook.user_ns["report"]


def reasons(report):
    return {tuple(row.values.values()): row.error and row.error.code for row in report.tuning}


@pytest.mark.parametrize(
    ("flags", "cell"),
    [
        ("", FILL % "V" + LAUNCH),
        ("", "#define V 9  // to be tuned\n" + FILL % "V" + LAUNCH),
        ("", "#ifndef V\n#define V 9\n#endif\n" + FILL % "V" + LAUNCH),
        ("-D V=9", FILL % "V" + LAUNCH),
        ("", "constexpr int V = 9;\n" + FILL % "V" + LAUNCH),
        ("", "template <int V> " + FILL % "V" + "fill<V><<<1, 64>>>(y, n);"),
        ("fill<V> --size n", "template <int V> " + FILL % "V"),
        ("", FILL % "gridDim.x" + "fill<<<V, 64>>>(y, n);"),
        ("", FILL % "gridDim.x" + "int V = 9; fill<<<V, 64>>>(y, n);"),
        ("--grid V --block 64", FILL % "gridDim.x"),
        ("--size n", (FILL % "V").replace("int n", "int n, int V")),
    ],
)
def test_a_value_reaches_the_cell_however_it_uses_the_name(notebook, device, flags, cell):
    report = tune(notebook, f"{flags} --device {device} --tune V=[1,2] --expect y=2", cell)
    assert reasons(report) == {(1,): "wrong-result", (2,): None}, report
    assert report.ok and (notebook.user_ns["y"] == 2).all() and "V" not in notebook.user_ns


@pytest.mark.parametrize(
    "written",
    [
        "#define V @ /* over\n two lines */",
        "constexpr int U = 1, V = @;",
        "const int V{@};",
        "enum Sizes { U, V = @, W };",
        "using V = @;",
        "typedef @ V;",
        "template <int V = @> void f();",
        "dim3 grid(4), V(@);",
    ],
)
def test_a_constant_is_replaced_however_it_is_written(written):
    assert constants.with_values(Source(written.replace("@", "-2 * 4")), {"V": 7}).text == written.replace("@", "7")


@pytest.mark.parametrize(
    "text", ["int V = blockDim.x;", "for (int V = 0;;);", "f(U, V = 1);", "return V(1);", "/*\n#define V 1\n*/"]
)
def test_what_is_no_constant_is_left(text):
    assert constants.with_values(Source(text), {"V": 7}).text == text


def test_a_tuple_replaces_a_dim3(notebook):
    cell = (FILL % "blockDim.y").replace(
        "i < n", "i < n && !threadIdx.y"
    ) + "dim3 block(n, 1); fill<<<1, block>>>(y, n);"
    report = tune(notebook, "--device cpu --tune block=[(64,1),(64,2)] --expect y=2", cell)
    assert reasons(report) == {((64, 1),): "wrong-result", ((64, 2),): None}, report


def test_a_name_that_changes_nothing_is_pointed_out(notebook):
    cell = "template <int V> " + FILL % "V" + "fill<1><<<1, B>>>(y, n);"
    report = tune(notebook, "--device cpu --tune V=[1,2] --tune B=[64,128]", cell)
    (found,) = [each for each in report.diagnostics if each.severity == "warning"]
    assert found.message.startswith("--tune V changes nothing")


def test_an_earlier_cells_kernel_is_tuned(notebook, device):
    notebook.run_cell("%%cuda_launch\n#define V 9\n" + FILL % "V")
    report = tune(notebook, f"--device {device} --tune V=[1,2] --expect y=2", LAUNCH)
    assert reasons(report) == {(1,): "wrong-result", (2,): None}, report


def test_each_failure_is_a_row_and_the_sweep_goes_on(notebook, device):
    cell = """
    __global__ void k(volatile int* y) {
        static_assert(V != 1, "no");
        if (V == 2) y[4000000000L] = 1;
        while (V == 3) y[1] += 1;
        y[0] = V;
    }"""
    flags = (
        f"--device {device} --grid 1 --tune V=range(1,6) --tune block=[1,2048] --timeout 1 --expect y=np.eye(64)[0]*5"
    )
    report = tune(notebook, flags, cell)
    found = reasons(report)
    assert [found[v, 1] for v in range(1, 6)] == ["compiler-error", "out-of-bounds", "timeout", "wrong-result", None]
    assert found[5, 2048] == "block-too-large"
    assert report.ok and report.tuning[0].values == {"V": 5, "block": 1} and notebook.user_ns["y"][0] == 5
    assert (report.tuning[0].seconds is None) == (device == "cpu")
    assert "1 of 10 configurations works" in str(report) and "block-too-large" in report._repr_html_()


def test_without_a_gpu_rows_have_resources_and_no_times(notebook):
    report = tune(notebook, "--device cpu --size n --tune block=[32,256]", FILL % "1")
    assert [(row.values["block"], row.occupancy.fraction, row.seconds) for row in report.tuning] == [
        (256, 1, None),
        (32, 0.5, None),
    ]
    assert report.tuning[0].registers > 0 and "timing needs a GPU" in str(report)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--tune W=[1]", "flag-does-not-apply"),
        ("--tune V=[]", "bad-expression"),
        ("--tune V=iter(int,1)", "sweep-too-large"),
        ("--tune V=[1] --executor 3", "bad-expression"),
        ("--tune V=[1,2] --expect y=3", "no-configuration-works"),
    ],
)
def test_a_bad_sweep_changes_nothing(notebook, flags, code):
    report = tune(notebook, f"--device cpu {flags}", FILL % "V" + LAUNCH)
    assert [found.code for found in report.diagnostics] == [code] and not notebook.user_ns["y"].any()


def test_stop_keeps_the_rows_so_far(notebook, monkeypatch):
    def progress(self, activity, done=0, total=0):
        if activity == "Tuning" and done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("cudamagic.pipeline.state.Transcript.progress", progress)
    report = tune(notebook, "--device cpu --size n --tune block=range(32,1024,32)", FILL % "1")
    assert report.diagnostics[-1].code == "interrupted" and not report.ok
    assert [row.ok for row in report.tuning] == [True, True] and not notebook.user_ns["y"].any()


def test_a_dask_cluster_tries_the_configurations(notebook, device, monkeypatch):
    monkeypatch.setitem(notebook.user_ns, "__spec__", None)  # `reset` took it, and multiprocessing reads it
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        notebook.user_ns["pool"] = client.get_executor()
        flags = (
            f"--device {device} --executor pool --grid int(np.ceil(n/B)) --block B --tune B=[32,2048] --tune V=[1,2]"
        )
        report = tune(notebook, f"{flags} --expect y=2", FILL % "V")
        assert any(client.run(lambda: "cudamagic.measure.trial" in __import__("sys").modules).values())
    assert [reasons(report)[each] for each in ((32, 1), (32, 2), (2048, 2))] == [
        "wrong-result",
        None,
        "block-too-large",
    ]
    assert {row.device for row in report.tuning} == {str(report.device)} and (notebook.user_ns["y"] == 2).all()


def test_an_executor_that_is_shut_down_is_named():
    pool = ThreadPoolExecutor()
    pool.shutdown()
    names = {"y": np.zeros(64, "i4"), "n": 64}
    report = cudamagic.run(FILL % "V" + LAUNCH, names, tune={"V": [1]}, executor=pool, device="cpu")
    assert [found.code for found in report.diagnostics] == ["executor-failed"]


def test_refused_configurations_are_not_said_to_be_alike(notebook):
    report = tune(notebook, "--size n --tune n=[None,'a']", FILL % 1)
    assert [found.code for found in report.diagnostics] == ["no-configuration-works"]

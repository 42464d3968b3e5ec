import ml_dtypes
import numpy as np
import pytest
from tracing.kernels import MATMUL, TOTAL, matrices, vectors

import cudamagic
from cudamagic.display.element_sets import spelt
from cudamagic.measure.mismatch_patterns import resemblances
from cudamagic.model.build import Kernel
from cudamagic.model.launch import Configuration, Dim3
from cudamagic.runtime.process.launch_history import likely_blocks


def test_an_element_of_a_matmul_comes_from_a_row_and_a_column(device):
    names = matrices()
    report = cudamagic.run(MATMUL, names, why=("c", (3, 6)), device=device)
    why = report.why
    assert (why.block[:2], why.thread[:2], why.line, why.value) == ((1, 0), (2, 3), 11, names["c"][3, 6])
    assert why.inputs == {"a": [(3, k) for k in range(8)], "b": [(k, 6) for k in range(8)]}
    assert "From a[3, :]" in str(report) and 'alt="From b"' in report._repr_html_()


def test_it_is_followed_through_atomics_shuffles_and_an_earlier_launch(device):
    report = cudamagic.run(TOTAL, vectors(), why="out", device=device)
    assert (report.why.kernel, report.why.line, set(report.why.inputs)) == ("total", 13, {"source", "out"})
    for words in ("updated atomically", "__shfl_down_sync", "In launch 1, of twice", "all of source but source[5184]"):
        assert words in str(report)


def test_an_element_that_nobody_wrote_says_so():
    report = cudamagic.run(MATMUL, matrices(), why=("a", 9))
    assert (report.why.index, report.why.thread, report.why.inputs) == ((1, 1), None, {})
    assert "No thread wrote it" in str(report)


def test_a_failed_expect_explains_its_worst_element(device):
    names = matrices(depth=3)
    want = names["a"] @ names["b"]
    report = cudamagic.run(MATMUL, names, expect={"c": want}, device=device)
    row, column = np.unravel_index(np.abs(names["c"] - want).argmax(), (8, 8))
    assert not report.ok and (report.why.index, report.why.value) == ((row, column), names["c"][row, column])
    assert f"From a[{row}, 0:3], a[{row}, 4:7]" in str(report)


def test_a_failed_expect_follows_statements_that_read_results(device):
    launch = "twice<<<64, 128>>>(source, x);"
    reading = "float one; cudaMemcpy(&one, source, 4, cudaMemcpyDeviceToHost); twice<<<63 * one, 128>>>(source, x);"
    report = cudamagic.run(TOTAL.replace(launch, reading), vectors(), expect={"x": 2}, device=device)
    assert (report.why.index, report.why.thread) == ((8064,), None) and "No thread wrote it" in str(report)


def test_past_its_limit_of_launches_it_says_where_it_stopped():
    loop = "for (int i = 0; i < 300; i++) twice<<<1, 128>>>(x, x);"
    report = cudamagic.run(TOTAL.partition("twice<<<")[0] + loop, vectors(), why=("x", 5), device="cpu")
    assert "not followed through launch 44" in report.why.note and len(str(report)) < 6000


def test_a_failed_expect_recognises_a_transposed_answer():
    names = matrices()
    report = cudamagic.run(MATMUL, names, expect={"c": (names["a"] @ names["b"]).T})
    assert "c is the reference transposed" in report.diagnostics[0].help + report.diagnostics[-1].help


@pytest.mark.parametrize(
    ("why", "code", "words"),
    [
        (("c", (8, 0)), "no-such-element", "c[0, 0] to c[7, 7]"),
        ("c[64]", "no-such-element", "c[0] to c[63]"),
        ("c", "no-such-element", "2 numbers"),
        ("c[1, 2, 3]", "no-such-element", "2 numbers"),
        ("c[3, :]", "bad-expression", "no single element"),
        (("c", 1.5), "bad-expression", "no single element"),
        ("c[k]", "unknown-name", "k"),
        ("d[0]", "flag-does-not-apply", "choose among a, b, c"),
    ],
)
def test_a_bad_element_is_refused_before_anything_runs(why, code, words):
    names = matrices()
    (error,) = (each for each in cudamagic.run(MATMUL, names, why=why).diagnostics if each.severity == "error")
    assert error.code == code and words in str(error) and not names["c"].any()


WANT = np.random.default_rng(1).random((12, 20), "f4")
COUNTS = (WANT * 1000).astype(int)


@pytest.mark.parametrize(
    ("got", "want", "words"),
    [
        (WANT.T.reshape(12, 20), WANT, "transposed"),
        (WANT.T.ravel(), WANT.ravel(), "transposed"),
        (WANT.ravel()[::-1], WANT.ravel(), "in reverse order"),
        (np.roll(WANT.ravel(), 1), WANT.ravel(), "element i holds what belongs at i-1"),
        (np.roll(COUNTS, (-1, 2), (0, 1)), COUNTS, "[i, j] holds what belongs at [i+1, j-2]"),
        (WANT / 8, WANT, "scaled by 0.125 (1/8)"),
        (COUNTS * 3, COUNTS, "scaled by 3"),
        (-WANT, WANT, "sign changed"),
        (COUNTS + 1, COUNTS, "offset by 1"),
        (WANT + WANT[::-1], WANT, "plus what it held before"),
        ((WANT * 2).astype(ml_dtypes.bfloat16), WANT, "scaled by 2"),
        (WANT < 0.5, WANT >= 0.5, ""),
        (WANT * WANT, WANT, ""),
        (np.zeros_like(WANT), WANT, ""),
        (np.where(WANT > 0.9, np.nan, WANT), WANT, ""),
        (np.where(WANT > 0.5, 2 * WANT, WANT), WANT, ""),
    ],
)
def test_resemblances(got, want, words):
    found = " ".join(resemblances("c", got, want, WANT[::-1].reshape(got.shape), (got != want).ravel()))
    assert words in found and bool(found) == bool(words)


def test_a_single_sum_that_was_not_cleared_is_recognised():
    got, want, before = (np.array([each], "f4") for each in (7.5, 5, 2.5))
    assert "set it to zero first" in resemblances("total", got, want, before, np.ones(1, bool))[0]
    assert resemblances("total", got, want, 0 * before, np.ones(1, bool)) == []


def test_slices_name_exactly_the_marked_elements():
    random = np.random.default_rng(2)
    for _ in range(200):
        mask = random.random(random.integers(1, 4, random.integers(1, 4))) < random.random()
        text = spelt("m", mask).partition(" (")[0]
        if mask.any() and "..." not in text:
            named, m = np.zeros(mask.size, bool), np.arange(mask.size).reshape(mask.shape)
            for part in eval(f"[{text.removeprefix('all of m but ')}]", {"m": m}):
                named[part] = True
            assert np.array_equal(named ^ text.startswith("all"), mask.ravel())


@pytest.mark.parametrize(
    ("grid", "block", "shape", "place", "writer"),
    [
        ((4096,), (256,), (1024, 1024), (500, 300), 500 // 16 * 64 + 300 // 16),
        ((64, 64), (16, 16), (1024 * 1024,), (500 * 1024 + 300,), 500 // 16 * 64 + 300 // 16),
        ((8, 8, 5), (256,), (5, 512, 512), (3, 500, 300), 3 * 64 + 500 // 64 * 8 + 300 // 64),
        ((132,), (128,), (10**6,), (777_777,), 777_777 // 128 % 132),
    ],
)
def test_the_usual_writers_are_guessed_so_that_few_blocks_are_replayed(grid, block, shape, place, writer):
    found = likely_blocks(Configuration(Kernel("k"), Dim3(*grid), Dim3(*block)), shape, place)
    assert writer in found and len(found) < 64


def test_it_says_where_host_code_took_part():
    source = """__global__ void twice(const float* x, float* y) { *y = 2 * *x; }
        float* x; float value;
        cudaMalloc(&x, 4);
        cudaMemcpy(&value, given, 4, cudaMemcpyDeviceToHost);
        cudaMemcpy(x, &value, 4, cudaMemcpyHostToDevice);
        twice<<<1, 1>>>(x, y);"""
    names = {"given": np.ones(1, "f4"), "y": np.zeros(1, "f4")}
    shown = str(cudamagic.run(source, names, why="y", device="cpu"))
    assert "computed by host code" in shown and "only constants" not in shown


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"block": 64}, "ended at the error out-of-bounds"),
        ({"block": 32, "grid": 2, "sanitize": True}, "--allow race"),
        ({"block": 32, "check_only": True, "trace": (0, 0)}, "nothing for --why and --trace to show"),
    ],
)
def test_a_cell_without_a_result_says_so(device, flags, said):
    source, x = "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }", np.ones(32, np.float32)
    report = cudamagic.run(source, {"x": x}, device=device, why="x[3]", **{"grid": 1, **flags})
    (note,) = (each for each in report.diagnostics if each.code == "nothing-to-explain")
    assert report.why is None and said in f"{note.message} {note.help}" and note.message in str(report)


def test_an_element_that_several_threads_read_is_named_once():
    source = """__global__ void total(const int* x, int* sum) { atomicAdd(sum, x[0]); }"""
    names = {"x": np.full(1, 5, np.int32), "sum": np.zeros(1, np.int32)}
    report = cudamagic.run(source, names, device="cpu", grid=1, block=3, why="sum[0]")
    assert "3 threads read x[0] -> 5\n" in str(report), report


def test_a_replay_that_gives_another_value_says_so():
    count = "__global__ void count(int* y) { y[0] += 1; }\ncount<<<2, THREADS>>>(y);"
    raced, alone = (
        cudamagic.run(
            count.replace("2, THREADS", shape), {"y": np.zeros(1, "i4")}, why=("y", 0), allow="race", device="cpu"
        )
        for shape in ("2, 64", "1, 1")
    )
    assert raced.why.value < 128 and "A replay gives 128" in str(raced)
    assert alone.why.value == 1 and "A replay gives" not in str(alone)


def test_memory_from_an_earlier_launchs_new_is_not_blamed_on_the_kernel():
    source = """__device__ float* p;
    __global__ void make() { p = new float(3); }
    __global__ void use(float* y) { y[0] = *p; delete p; }
    make<<<1, 1>>>(); use<<<1, 1>>>(y);"""
    report = cudamagic.run(source, {"y": np.zeros(1, "f4")}, why=("y", 0), device="cpu")
    assert report.why.value == 3 and "malloc or new is not kept" in report.why.note

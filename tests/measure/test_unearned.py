"""`--expect` and `--tune` call a result right only if this run earned it, and leave correct cells alone."""

import gc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import cudamagic
from cudamagic.measure import earlier_contents, reruns, trial, whole_numbers

RAMP = np.arange(1, 65, dtype="f4")
RANDOM = np.random.default_rng(3)
CLEAN, STALE, WRONG = [], ["stale-result"], ["wrong-result"]


def cell(body):
    head = "__global__ void k(const float* x, float* y) { int i = threadIdx.x;"
    return f"{head} {body} }}\nk<<<1, threads>>>(x, y);"


def codes(report):
    return [each.code for each in report.diagnostics if each.severity != "note" and each.code != "compiler-warning"]


@pytest.fixture
def run(device):
    def report_of(body, y, want, threads=64, x=RAMP, **flags):
        names = {"x": x, "y": y, "threads": threads}
        return cudamagic.run(cell(body), names, expect={"y": want}, device=device, **flags)

    return report_of


@pytest.mark.parametrize(
    ("body", "want", "threads", "words"),
    [
        ("y[i] = x[i];", RAMP, 48, "did not write 16 of 64 elements, in the tail, from element 48 on"),
        ("y[i] = x[i];", RAMP.reshape(8, 8), 63, "did not write y[7, 7]"),
        ("y[i] = 1;", np.ones(64, "f4"), 48, "16 of 64"),
        ("", RAMP, 64, "everywhere"),
        ("if (i % 63) y[i] = x[i];", RAMP, 64, "at the two ends"),
        ("y[i] = 0; for (int k = 0; k < x[i]; k++) y[i] += x[0];", RAMP, 48, "16 of 64"),
    ],
)
def test_an_answer_that_was_there_already_is_no_pass(run, body, want, threads, words):
    report = run(body, want.copy(), want, threads)
    assert codes(report) == STALE
    assert words in str(report)
    assert "matches its reference:" not in str(report)
    assert codes(run(body, want.copy(), want, threads, allow="stale-result")) == CLEAN


@pytest.mark.parametrize(
    ("first", "second", "first_codes"),
    [
        ("y[i] = x[i];", "if (i < 63) y[i] = x[i];", CLEAN),
        ("y[i] = x[i];", "y[i] = fmaxf(y[i], 2 - x[i]);", CLEAN),
        ("if (i < 32) y[i] = x[i];", "if (i >= 32) y[i] = x[i];", WRONG),
        ("y[i] += x[i] / 2;", "y[i] += x[i] / 2;", WRONG),
    ],
)
def test_an_edit_gets_no_credit_for_an_earlier_run(run, first, second, first_codes):
    y = np.zeros(64, "f4")
    assert codes(run(first, y, RAMP)) == first_codes
    assert codes(run(second, y, RAMP)) == STALE
    assert codes(run("y[i] = x[i];", y, RAMP)) == CLEAN


def test_a_stale_intermediate_array_is_named(device):
    source = """__global__ void twice(const float* a, float* b) { b[threadIdx.x] = 2 * a[threadIdx.x]; }
    twice<<<1, threads>>>(x, middle);
    twice<<<1, 64>>>(middle, y);"""
    names = {"x": RAMP, "middle": np.zeros(64, "f4"), "y": np.zeros(64, "f4")}
    for threads, wanted in ((64, CLEAN), (64, CLEAN), (32, STALE), (32, STALE)):
        names["y"][:] = 0
        report = cudamagic.run(source, {**names, "threads": threads}, expect={"y": 4 * RAMP}, device=device)
        assert codes(report) == wanted
    assert "left in middle;" in str(report)


@pytest.mark.parametrize(
    ("body", "start", "want"),
    [
        ("y[i] = x[i];", 0 * RAMP, RAMP),
        ("if (i % 63) y[i] = 1;", 0 * RAMP + 5, np.where(RAMP % 63 == 1, 5, 1)),
        ("if (i % 2) y[i] = x[i];", 0 * RAMP, RAMP * (RAMP % 2 == 0)),
        ("if (y[i] < 0) y[i] = 0;", RAMP - 20, np.maximum(RAMP - 20, 0)),
        ("if (y[i] == 7) y[i] = 8;", RAMP, np.where(RAMP == 7, 8, RAMP)),
        ("y[i] = fminf(fmaxf(y[i], 5), 9);", RAMP, RAMP.clip(5, 9)),
        ("atomicMin((int*)y, __float_as_int(x[i]));", np.float32([99]), 1),
        ("if (x[i] < 0) y[0] = 1;", np.float32([0]), 0),
    ],
)
def test_a_correct_cell_stays_clean_when_it_is_run_again(run, body, start, want):
    y = start.copy()
    assert [codes(run(body, y, want)) for _ in range(3)] == [CLEAN] * 3
    assert codes(run(body, y.copy(), want)) == CLEAN  # as after a run without --expect


def test_old_values_that_were_never_an_earlier_runs_output_may_stay(run):
    y, want = RAMP.copy(), np.where(RAMP % 63 == 1, RAMP, -RAMP)
    assert [codes(run("if (i % 63) y[i] = -x[i];", y, want)) for _ in range(2)] == [CLEAN] * 2


def test_two_cells_may_each_fill_a_part(run):
    y, x = np.zeros(64, "f4"), RAMP * np.pi
    want = np.sin(x.astype("f8")) + 1e-7  # tiny, so the kernel's rounding is large beside it
    want[::2] += 1
    body = "if (i / 32 == %d) y[i] = sinf(x[i]) + (i + 1) %% 2;"
    assert codes(run(body % 0, y, want * (RAMP <= 32), x=x)) == CLEAN
    assert codes(run(body % 1, y, want, x=x)) == CLEAN


def test_an_accumulator_and_an_unchanged_input_are_clean(device):
    source = "__global__ void add(float* x, float* y) { y[threadIdx.x] += x[threadIdx.x]; }\nadd<<<1, 64>>>(x, y);"
    x, y = RAMP.copy(), np.zeros(64, "f4")
    for _ in range(3):
        assert codes(cudamagic.run(source, {"x": x, "y": y}, expect={"y": y + x, "x": RAMP}, device=device)) == CLEAN


def test_structs_and_views_of_one_buffer(device):
    source = """struct P { float a; int b; };
    __global__ void k(const P* from, P* to) { to[threadIdx.x].b = from[threadIdx.x].a; }
    k<<<1, threads>>>(whole, part);"""
    whole = np.zeros(16, [("a", "f4"), ("b", "i4")])
    whole["a"] = RAMP[:16]
    names, want = {"whole": whole, "part": whole[8:]}, whole[8:].copy()
    want["b"] = RAMP[:8]
    for threads, wanted in ((8, CLEAN), (8, CLEAN), (7, STALE)):
        report = cudamagic.run(source, {**names, "threads": threads}, expect={"part": want}, device=device)
        assert codes(report) == wanted
    assert "wrong in part['b'][7]" in str(report)


@pytest.mark.parametrize("shape", [(), (0,), (1, 1)])
@pytest.mark.parametrize("dtype", ["f4", "c8", "i1", "?", np.dtype([("a", "i1"), ("b", "f8", 2)], align=True)])
def test_any_shape_and_type_can_be_stale(shape, dtype):
    y = np.ones(shape, dtype)
    source = "__global__ void k(void* y) {}\nk<<<1, 1>>>(y);"
    assert codes(cudamagic.run(source, {"y": y}, expect={"y": y.copy()}, device="cpu")) == STALE * y.size


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_device_arrays(library):
    module = pytest.importorskip(library)
    y = module.zeros(64, "f4") if library == "cupy" else module.zeros(64, device="cuda")
    for threads, wanted in ((64, CLEAN), (64, CLEAN), (48, STALE)):
        names = {"x": RAMP, "y": y, "threads": threads}
        assert codes(cudamagic.run(cell("y[i] = x[i];"), names, expect={"y": RAMP}, device="gpu")) == wanted
    assert y.tolist() == RAMP.tolist()


def test_a_fresh_output_needs_no_second_run_and_its_record_ends_with_it(run, monkeypatch):
    monkeypatch.delattr(reruns, "rerun")
    y = np.ones(64, "f4")
    key = id(y)
    assert codes(run("y[i] = x[i] / 3;", y, RAMP / 3)) == CLEAN
    assert key in earlier_contents._known
    del y
    gc.collect()
    assert key not in earlier_contents._known


@pytest.mark.parametrize("small", [1e-3, 1e-30])
@pytest.mark.parametrize("write", ["=", "+="])
def test_small_elements_that_no_thread_wrote_are_wrong(run, small, write):
    want = np.where(RAMP % 16 == 1, 1000, small).astype("f4")
    report = run(f"if (i % 16 == 0) y[i] {write} 1000;", np.zeros(64, "f4"), want)
    assert codes(report) == WRONG
    assert "60 of 64" in str(report)
    assert "no thread wrote them" in str(report)
    assert codes(run(f"y[i] {write} i % 16 ? 0 : 1000;", np.zeros(64, "f4"), want)) == CLEAN  # a sum that cancelled
    assert codes(run(f"if (i % 16 == 0) y[i] {write} 1000;", np.zeros(64, "f4"), want, atol=0.01)) == CLEAN


def test_small_elements_are_missed_neither_on_a_second_run_nor_when_stale(run):
    x = np.where(RAMP == 9, 1e-6, RAMP / 7).astype("f4")
    want, y = x.astype("f8") * (1 + 3e-7), np.zeros(64, "f4")
    assert [codes(run("if (i != 8) y[i] = x[i];", y, want, x=x)) for _ in range(2)] == [WRONG] * 2
    assert codes(run("if (i != 8) y[i] = x[i];", y.copy(), want, x=x)) == WRONG
    assert codes(run("y[i] = x[i];", y, want, x=x)) == CLEAN
    assert codes(run("if (i != 8) y[i] = x[i];", y, want, x=x)) == STALE


@pytest.mark.parametrize(("threads", "wanted"), [(64, CLEAN), (48, WRONG)])
def test_an_update_smaller_than_the_tolerance_must_still_be_made(run, threads, wanted):
    assert codes(run("y[i] -= 1e-5f * x[i];", RAMP.copy(), RAMP - 1e-5 * RAMP, threads)) == wanted


@pytest.mark.parametrize(
    ("got", "want", "whole_inputs", "is_wrong"),
    [
        (np.float32([99_999]), [100_000], False, True),
        (np.float32([2**23 + 1]), np.float32([2**23]), True, True),
        (np.float32([20_001, 20_001.5]), np.float32([20_000, 20_000.5]), False, True),
        (np.float64([1e12 + 1]), [10**12], False, True),
        (np.float16([1500, 4000]), [1501, 4001], True, True),
        (np.array([100, 3], ml_dtypes.bfloat16), [101, 3], True, True),
        (np.float32([5_000_001]), np.float32([5_000_003]), False, False),  # whole by chance
        (np.float16([1500]), np.float16([1501]), False, False),
        (np.float32([2**24 + 2]), [2**24 + 1], True, False),
        (np.float32([1_000_001, 5000.25]), [1_000_000, 5000], True, False),  # as from an FFT
        (np.float32([1_000_001, -3e7]), [1_000_000, -3e7], True, False),  # terms past 2^24 that cancel
    ],
)
def test_whole_numbers_are_exact_where_arithmetic_is(got, want, whole_inputs, is_wrong):
    assert whole_numbers.different(got, np.asarray(want), lambda: whole_inputs).tolist() == [0] * is_wrong


@pytest.mark.parametrize("start", [2**22, 2**23])
@pytest.mark.parametrize(
    ("term", "a", "wanted"),
    [
        ("x[i] * 1.1f", 1, CLEAN),
        ("x[i] * a", 1.1, CLEAN),
        ("x[i] / (a + 9) * 11", 1, CLEAN),
        ("x[i] > 0.5f ? x[i] * a : 0", 1, WRONG),
    ],
)
def test_a_sum_of_fractions_of_whole_inputs_may_be_rounded(device, start, term, a, wanted):
    source = f"""__global__ void k(const float* x, float* y, float a) {{ int i = threadIdx.x; atomicAdd(y, {term}); }}
    k<<<1, 100>>>(x, y, a);"""
    values = {"x": np.ones(100, "f4"), "y": np.float32([start]), "a": a}
    report = cudamagic.run(source, values, expect={"y": np.float64([start + 110])}, device=device)
    assert values["y"][0] == start + 100 and codes(report) == wanted


def test_a_count_that_is_one_short_is_wrong_unless_a_tolerance_is_given(run):
    ones, body = np.ones(64, "f4"), "if (i) atomicAdd(y, x[i]);"
    assert codes(run(body, np.float32([2**22]), np.float32(2**22 + 64), x=ones)) == WRONG
    assert codes(run(body, np.float32([2**22]), np.float32(2**22 + 64), x=ones, rtol=1e-5)) == CLEAN


@pytest.mark.parametrize(("element", "dtype"), [("float", "f4"), ("__half", "f2")])
def test_a_matmuls_rounding_passes_twice_and_its_largest_error_is_shown(device, element, dtype):
    source = f"""#include <cuda_fp16.h>
    __global__ void matmul(const {element}* a, {element}* c) {{
        float sum = 0;
        for (int k = 0; k < 64; k++) sum += float(a[blockIdx.x * 64 + k]) * float(a[k * 64 + threadIdx.x]);
        c[blockIdx.x * 64 + threadIdx.x] = sum;
    }}
    matmul<<<64, 64>>>(a, c);"""
    a, c = (10 * RANDOM.standard_normal((64, 64))).astype(dtype), np.zeros((64, 64), dtype)
    want = a.astype("f8") @ a.astype("f8")
    for _ in range(2):
        report = cudamagic.run(source, {"a": a, "c": c}, expect={"c": want}, device=device)
        assert codes(report) == CLEAN
    error = abs(c - want)
    words = "the largest error is {:.2g}, in c[{}, {}]".format(error.max(), *divmod(error.argmax(), 64))
    assert words in str(report)
    assert words in report._repr_html_()


def reasons(report):
    return {next(iter(row.values.values())): row.error and row.error.code for row in report.tuning}


@pytest.mark.parametrize("remote", [False, True])
def test_a_sweep_gives_no_row_credit_for_an_earlier_run(run, remote):
    y, want, body = -RAMP, np.where(RAMP == 1, -1, RAMP), "if (i) y[i] = x[i];"
    assert codes(run(body, y, want)) == CLEAN
    with ThreadPoolExecutor(1) as pool:
        report = run(body, y, want, tune={"threads": [32, 64]}, executor=pool if remote else None)
    assert reasons(report) == {32: "stale-result", 64: None}
    assert codes(report) == CLEAN
    assert report.tuning[0].largest_error == 0
    assert "largest error" in str(report).partition("Tuning")[2].splitlines()[1]


SLOW = """__global__ void k(float* y) {
    float sum = 0;
    for (int k = 0; k < 100000; k++) sum = sum * 0.5f + y[0];
    y[blockIdx.x + 1] = sum;
}
k<<<BLOCKS, 1>>>(y);"""


def test_a_sweep_runs_each_configuration_to_its_last_block(device):
    report = cudamagic.run(SLOW, {"y": np.zeros(2000, "f4")}, tune={"BLOCKS": [1, 2000]}, device=device)
    assert reasons(report) == {1: None, 2000: "out-of-bounds"}
    assert "1 of 2 configurations works (no result was checked" in str(report)


def test_a_sweep_that_runs_nothing_calls_nothing_working():
    report = cudamagic.run(SLOW, {"y": np.zeros(9, "f4")}, tune={"BLOCKS": [1, 2]}, check_only=True)
    assert [row.ran for row in report.tuning] == [False, False]
    assert "2 of 2 configurations pass the launch checks, but did not run" in str(report)


def test_without_a_timeout_a_configuration_whose_blocks_never_finish_hangs(monkeypatch):
    monkeypatch.setattr(trial, "STALL_SECONDS", 0.2)
    source = "__global__ void k(volatile int* y) { while (V) y[0] += 1; }\nk<<<1, 1>>>(y);"
    assert reasons(cudamagic.run(source, {"y": np.zeros(1, "i4")}, tune={"V": [1]}, device="cpu")) == {1: "timeout"}


@pytest.mark.parametrize(
    "source",
    [
        "__global__ void k(const T* x) { static __shared__ T s; s = *x; const T t = s; }\nk<<<1, 1>>>(x);",
        "typedef T real;\n__global__ void k(real const* x) {}\nk<<<1, 1, sizeof(T)>>>(x);",
        "template <typename T> __global__ void k(const T* x) {}\nk<T><<<1, 1, sizeof(T)>>>(x);",
        "template <class U> __global__ void k(const U* x) {}\nk<T><<<1, 1>>>(x);",
        "template <class U> __global__ void k(const U* x) {}\nint n = 1;\nusing T = int;\nk<T><<<1, n>>>(x);",
    ],
)
@pytest.mark.parametrize("types", [["float", "double"], [np.float32, np.dtype("f8")]])
def test_a_type_can_be_tuned(source, types):
    report = cudamagic.run(source, {"x": RAMP}, tune={"T": types}, device="cpu")
    assert [(row.values["T"], row.ok) for row in report.tuning] == list(zip(types, [True, False], strict=True)), report


def test_a_wrong_count_is_seen_beside_a_rounded_mean(device):
    source = "__global__ void k(float* y, int count) { y[0] = count, y[1] = 1 / 3.0f; }\nk<<<1, 1>>>(y, count);"
    for count, codes in ((50_000, []), (50_001, ["wrong-result"])):
        values = {"y": np.zeros(2, "f4"), "count": count}
        report = cudamagic.run(source, values, device=device, expect={"y": np.array([50_000, 1 / 3])})
        assert [each.code for each in report.diagnostics if each.severity != "note"] == codes


@pytest.mark.parametrize(("last", "ok"), [(np.sin(np.pi), True), (1e-9, False)])
def test_a_border_whose_reference_is_a_rounded_zero_need_not_be_written(device, last, ok):
    source = "__global__ void k(float* y) { y[threadIdx.x + 1] = sinpif((threadIdx.x + 1) / 33.0f); }\nk<<<1, 32>>>(y);"
    want = np.append(np.sin(np.pi * np.arange(33) / 33), last)
    assert cudamagic.run(source, {"y": np.zeros(34, "f4")}, device=device, expect={"y": want}).ok == ok

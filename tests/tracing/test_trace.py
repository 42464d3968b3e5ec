import numpy as np
import pytest
from tracing.kernels import MATMUL, TOTAL, matrices, vectors

import cudamagic
from cudamagic.display.folding import Fold, fold
from cudamagic.model.traces import TraceStep


def values(trace, name):
    return [step.values[name] for step in trace.steps if name in step.values]


def test_a_trace_has_variables_accesses_and_branches(device):
    names = matrices()
    report = cudamagic.run(MATMUL, names, trace=((1, 0), (2, 3)), device=device)
    (trace,) = report.traces
    assert (trace.kernel, trace.block[:2], trace.thread[:2]) == ("matmul", (1, 0), (2, 3))
    assert values(trace, "row") == [3] and values(trace, "column") == [6]
    assert values(trace, "sum")[1:] == pytest.approx(np.cumsum(names["a"][3] * names["b"][:, 6]), 1e-5)
    assert [step.condition for step in trace.steps if step.line == 5] == [True, True, False]
    assert f"a[26] -> {names['a'][3, 2]:.6g}" in str(report) and "c[30] &lt;- " in report._repr_html_()
    assert ("replay on the CPU engine" in str(report)) == (device == "gpu")
    np.testing.assert_allclose(names["c"], names["a"] @ names["b"], 1e-5)


def test_calls_are_entered_lanes_named_and_loops_folded_around_the_odd_pass(device):
    report = cudamagic.run(TOTAL, vectors(), trace=(1, 0), device=device)
    assert [trace.kernel for trace in report.traces] == ["twice", "total"]
    steps, text = report.traces[1].steps, str(report)
    assert {step.function for step in steps if step.depth} == {"warp_sum"} and steps[-1].lanes == (0,)
    assert "in warp_sum, v = 126" in text and "lane 0 alone" in text and "more passes" in text
    assert "i = 5184" in text and "i = 8128" in text and "i = 4032" not in text


def test_a_trace_leads_up_to_a_fault():
    report = cudamagic.run(TOTAL, vectors(n=8193), trace=(0, 0), device="cpu")
    assert not report.ok and values(report.traces[-1], "i")[-1] == 8192


def test_the_flags_take_python_and_may_be_repeated(notebook):
    notebook.user_ns.update(matrices(), last=3)
    assert notebook.run_cell(
        f"%%cuda_launch -o r --trace (0, 5) --trace (last, (1, 2)) --why c[last][-1]\n{MATMUL}"
    ).success
    report = notebook.user_ns["r"]
    assert [(each.block[:2], each.thread[:2]) for each in report.traces] == [((0, 0), (1, 1)), ((1, 1), (1, 2))]
    assert report.why.index == (3, 7)


@pytest.mark.parametrize(
    ("trace", "code", "words"),
    [
        (((2, 0), 0), "no-such-thread", "blocks (0, 0) to (1, 1)"),
        ((0, 16), "no-such-thread", "--trace (1, 0)"),
        ([(0, 0), (0, -1)], "no-such-thread", "threads (0, 0) to (3, 3)"),
        (5, "bad-expression", "(BLOCK, THREAD)"),
        (0, "bad-expression", "(BLOCK, THREAD)"),
        ((0, 1.5), "bad-expression", "whole number"),
        ([(0, 0)] * 33, "flag-does-not-apply", "at most 32"),
    ],
)
def test_a_bad_thread_is_refused_before_anything_runs(trace, code, words):
    names = matrices()
    (error,) = (each for each in cudamagic.run(MATMUL, names, trace=trace).diagnostics if each.severity == "error")
    assert error.code == code and words in str(error) and not names["c"].any()


@pytest.mark.parametrize("room", [5, 20, 90])
def test_folding_accounts_for_every_step(room):
    lines = [1, *[2, *[3, 4] * 50, 3, 5] * 40, 2, 6]
    rows = fold([TraceStep(line, None, "k", 0, (0,)) for line in lines], room)
    covered = [index for row in rows for index in (row.steps if isinstance(row, Fold) else [row])]
    assert len(rows) <= room and covered == list(range(len(lines)))


def test_a_map_shows_what_the_thread_and_its_block_read(device):
    report = cudamagic.run(MATMUL, matrices(), trace=((1, 0), (2, 3)), map=True, device=device)
    for text in (str(report), report._repr_html_()):
        assert "the thread: a[3, 2], a[3, 6]" in text and "its block: b[:, 4:8]" in text
    assert 'alt="Reads of a around thread (2, 3) of block (1, 0)' in report._repr_html_()


def test_lanes_have_the_values_of_branches_that_the_traced_thread_skipped():
    trace = cudamagic.run(TOTAL, vectors(), trace=(1, 0), device="cpu").traces[1]
    skipped = next(number for number, step in enumerate(trace.steps) if step.values.get("i") == 5184 + 128)
    assert set(trace.lane_values[skipped]["s"]) == set(range(1, 32))

"""What planning rests on, what it caches, and its limits."""

import _thread
import gc
import re
import threading
import weakref

import numpy as np
import pytest

import cudamagic
from cudamagic import ptx
from cudamagic.backends.cpu import jit
from cudamagic.backends.cpu.machine import Machine
from cudamagic.compiler import builder, processes
from cudamagic.devices.models import DEFAULT_MODEL
from cudamagic.frontends.statements import ending_rules, extraction, recording
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.pipeline import reporting
from cudamagic.runtime.process import messages

CHECK_ONLY = {"check_only": True}
ENDLESS = "ADD\nadd<<<4, 256>>>(x, n); while (n) {}"


def test_nvrtc_lowers_a_launch_to_two_calls_with_the_arguments_stored_between():
    """No manual promises this, and statements.cuh rests on it."""
    text = """
        extern "C" __device__ __noinline__ void* cudaGetParameterBufferV2(void* f, dim3, dim3, unsigned) { return f; }
        extern "C" __device__ __noinline__ int cudaLaunchDeviceV2(void*, struct CUstream_st*) { return 0; }
        template <class T> __global__ void child(char a, T b) {}
        extern "C"
        #ifdef CUDAMAGIC_DEBUG_BUILD
        __global__
        #endif
        void parent(char a, double b) { child<<<3, 5, 7>>>(a, b); }"""
    build = builder.build(Source(text), DEFAULT_MODEL, Options())
    parent = ptx.parse(build.debug_ptx).functions["parent"]
    code = build.debug_ptx[parent.start : parent.end]
    configuration, arguments, _ = re.split("cudaGetParameterBufferV2|cudaLaunchDeviceV2", code)
    assert "_Z5childIdEvcT_" in configuration
    assert re.findall(r"st\.param\.b32\s+\[[^]]*\], (\d+);", configuration) == list("3115117")
    assert re.findall(r"st\.[bfu](\d+)\s+\[%rd\d+(\+\d+)?\]", arguments) == [("8", ""), ("64", "+8")]
    assert "child<double>" in [kernel.name for kernel in build.kernels]


@pytest.fixture
def work(monkeypatch, tmp_path):
    """The compiles and translations since the last look."""
    monkeypatch.setenv("CUDAMAGIC_CACHE_DIR", str(tmp_path))
    done = []

    def count(module, name):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: done.append(name) or original(*arguments))

    count(processes.Compiles, "run")
    count(jit, "Code")
    return done


def test_only_what_changed_is_compiled_again(planned, work):
    text = "__global__ void k(float* x, float a) { *x = a; }\nk<<<(n + 63) / 64, 64>>>(x, 2.5f);"
    assert planned.shapes(text, CHECK_ONLY) == [(16, 64)]
    work.clear()
    assert planned.shapes(text, CHECK_ONLY, n=100) == [(2, 64)]
    assert not work
    edited = "// edited\n" + text.replace("*x = a;", "if (a > 0)\n*x = a * a;")
    assert planned.shapes(edited, CHECK_ONLY) == [(2, 64)]
    assert planned.shapes(text.replace("64", "32").replace("2.5f", "4.f"), CHECK_ONLY) == [(5, 32)]
    assert set(work) == {"run"}


def test_an_edited_kernel_runs_under_the_statements_compiled_before(cells, monkeypatch):
    text = """template <int N> __global__ void k(float* x, int n) { *x += N; }
        k<2><<<1, 1>>>(x, n * n);"""
    cells.clean(text)
    monkeypatch.delattr(extraction, "extract")
    edited = text.replace("*x += N;", "\n*x *= N + 5;")
    cells.clean(edited)
    assert cells.names["x"][0] == 14
    found = cells.complaint(edited, n=70_000)
    assert (found.code, found.line) == ("integer-overflow", 3)


def test_an_edited_helper_is_not_taken_for_a_kernels_body(planned):
    text = "__device__ __host__ int two() { return 2; }\n__global__ void k() {}\nk<<<two(), 1>>>();"
    assert [planned.shapes(text.replace("2;", size), CHECK_ONLY) for size in ("2;", "3;")] == [[(2, 1)], [(3, 1)]]


def test_ten_thousand_launches(cells):
    report = cells.clean(
        "__global__ void k(float* x, int i) { *x += i % 2; }\nwhile (n--) k<<<1, 1>>>(x, n);", n=10_000
    )
    assert (len(report.launches), cells.names["x"][0]) == (10_000, 5000)


@pytest.mark.parametrize(
    ("statements", "limit"),
    [
        ("while (n) add<<<4, 256>>>(x, n);", "1,000,000 launches"),
        ('while (n) puts("");', "100,000 prints"),
    ],
)
def test_limits(planned, statements, limit):
    found = planned.complaint(f"ADD\n{statements}")
    assert (found.code, limit in found.message) == ("statements-too-long", True), found


def test_an_endless_loop_meets_the_timeout_or_the_limit(planned, monkeypatch):
    assert planned.complaint(ENDLESS, {"timeout": 0.1}).code == "timeout"
    for module in (recording, ending_rules):
        monkeypatch.setattr(module, "MAX_SECONDS", 0.1)
    found = planned.complaint(ENDLESS, {"timeout": 60})
    assert (found.code, found.column) == ("statements-too-long", 24)


def test_stop_while_planning(planned, monkeypatch):
    launch = Machine.launch

    def stopped_soon(*arguments, **keywords):
        threading.Timer(0.2, _thread.interrupt_main).start()
        return launch(*arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(Machine, "launch", stopped_soon)
        assert planned.complaint(ENDLESS).code == "interrupted"
    assert planned.shapes("ADD\nadd<<<4, 256>>>(x, n);", CHECK_ONLY) == [(4, 256)]


def test_stop_waits_neither_for_all_steps_to_be_sent_nor_for_them_to_be_listed(cells, monkeypatch):
    thresholds, sent, dumps = gc.get_threshold(), [], messages.dumps

    def stopped_at_once(batch):
        sent.append(gc.get_threshold())
        _thread.interrupt_main()
        return dumps(batch)

    text = "__global__ void k(float* x, int i) { *x += i; }\nfor (int i = 0; i < 100; i++) k<<<1, 1>>>(x, i);"
    monkeypatch.setattr(messages, "STEPS_IN_A_BATCH", 7)
    monkeypatch.setattr(reporting, "LISTED_AFTER_STOP", 10)
    assert (len(cells.clean(text).launches), cells.names["x"][0]) == (100, 4950)
    monkeypatch.setattr(messages, "dumps", stopped_at_once)
    report = cells.run(text)
    assert (len(sent), len(report.launches), cells.names["x"][0]) == (1, 10, 4950)
    assert "Only the first 10 launches are listed" in str(report)
    assert sent[0] != thresholds == gc.get_threshold()


def test_a_stopped_cell_leaves_none_of_its_steps_for_the_garbage_collector(planned, monkeypatch):
    states = []

    def stopped(state, *_):
        states.append(weakref.ref(state))
        raise KeyboardInterrupt

    monkeypatch.setattr("cudamagic.pipeline.steps.check", stopped)
    gc.disable()
    try:
        assert planned.complaint("ADD\nadd<<<4, 256>>>(x, n);").code == "interrupted"
        assert states[0]() is None
    finally:
        gc.enable()


def test_the_stream_of_another_library_counts_as_the_default_one():
    x = np.zeros(1, np.float32)
    source = "__global__ void k(float* x) { *x += 1; }\nk<<<1, 1, 0, (cudaStream_t)handle>>>(x); k<<<1, 1>>>(x);"
    report = cudamagic.run(source, {"x": x, "handle": 0x55D0_1234_5670}, device="cpu")
    assert report.ok and x[0] == 2, report

"""The scenes of tour.cu, on both engines. It is built once for each device."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import cudamagic
from cudamagic.api import cells
from cudamagic.model.options import Options
from cudamagic.model.source import Source

TOUR_FILE = Path(__file__).with_name("tour.cu")
TOUR = TOUR_FILE.read_text(encoding="utf-8")


def play(scene, device="cpu", *arguments, timeout=60, **flags):
    return cudamagic.run(TOUR, device=device, args=[scene, *arguments], timeout=timeout, **flags)


def line_of(label):
    (number,) = (number for number, line in enumerate(TOUR.split("\n"), 1) if line.endswith(f"// @{label}"))
    return number


def loud(report):
    return [found for found in report.diagnostics if found.severity != "note"]


def only(report, code):
    assert [found.code for found in loud(report)] == [code], report
    assert report.ok == (loud(report)[0].severity != "error")
    return loud(report)[0]


def has_ended(pid):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if "zombie" in Path(f"/proc/{pid}/status").read_text():
                return True
        except OSError:
            return True
        time.sleep(0.02)
    return False


@pytest.mark.parametrize(
    ("scene", "printed"),
    [
        ("memory", "symbols 80 11\nshared with the host 13 12 13\npitched 512 1 2\nstruct 1\nafter a reset 7\n"),
        ("streams", "stream 21 1\ngraph 8\nthreads 99 99\n"),
        ("codes", "101 2 1 1 13 12 1 400 400 400 0 "),
        ("printing", "host goes on\nkernel says 1\nhost has waited\nkernel says 2\n"),
        ("fresh", "0 0\n"),
        ("opt-in", ""),
        ("side-by-side", "127 128"),
        ("main-ends-first", "7"),
        ("closes-all", "7"),
    ],
)
def test_correct_programs_print_what_cuda_would(device, scene, printed):
    report = play(scene, device)
    assert report.ok and not loud(report), report
    assert report.printed == "started\n" + printed


@pytest.mark.parametrize(
    ("scene", "code", "words"),
    [
        ("block-2048", "block-too-large", ["2048", "1024", "multiprocessor"]),
        ("block-64x64", "block-too-large", ["4096", "32 x 32"]),
        ("swapped", "block-too-large", ["1089", "<<<gridSize, blockSize>>>"]),
        ("cut", "grid-too-large", ["4294967304", "2147483647", "stride"]),
        ("short-grid", "grid-too-small", ["232", "(n + 255) / 256"]),
        ("no-opt-in", "shared-needs-opt-in", ["60000", "cudaFuncSetAttribute"]),
        ("host-pointer", "host-pointer-to-kernel", ["is given host"]),
        ("device-pointer", "device-pointer-on-host", ["cells", "byte 12"]),
        ("direction", "wrong-copy-direction", ["write cudaMemcpyDeviceToHost"]),
        ("long-copy", "copy-out-of-bounds", ["1024 bytes", "cells", "32"]),
        ("short-host-array", "copy-out-of-bounds", ["small", "4 times"]),
        ("copy-to-variable", "runtime-error-ignored", ["factors", "use cudaMemcpyToSymbol"]),
        ("freed", "use-after-free", ["cells", "cudaFree"]),
        ("freed-in-loop", "use-after-free", ["cells"]),
        ("changed-in-loop", "host-pointer-to-kernel", ["host"]),
        ("freed-twice", "runtime-error-ignored", ["already freed"]),
        ("deleted", "wrong-free", ["managed", "use cudaFree"]),
        ("ampersand", "wrong-copy-direction", ["remove the &"]),
        ("no-ampersand", "runtime-error-ignored", ["write (void**)&d"]),
        ("ignored", "runtime-error-ignored", ["cudaErrorInvalidDevice"]),
        ("checked", "program-failed", ["status 3", "cudaSetDevice"]),
        ("insist", "assertion-failed", ["value > 0"]),
    ],
)
def test_a_mistake_is_named_at_its_line(device, scene, code, words):
    report = play(scene, device)
    found = only(report, code)
    assert found.line == line_of(scene)
    assert [word for word in words if word not in str(found)] == [], found
    assert report.printed.startswith("started\n")


@pytest.mark.parametrize(
    ("scene", "statement"),
    [
        ("block-2048", "fill<<<2, 2048>>>(x, 4096);"),
        ("block-64x64", "dim3 tile(64, 64);\nfill<<<1, tile>>>(x, 64);"),
        ("swapped", "dim3 blockSize(8, 8), gridSize(33, 33);\nfill<<<blockSize, gridSize>>>(x, 64);"),
        ("cut", "long long width = (1LL << 32) + 8;\ndim3 grid(width, 3);\nvisit<<<grid, 32>>>();"),
    ],
)
def test_a_statement_gets_the_same_diagnosis(scene, statement):
    kernels = "__global__ void fill(int* x, int n) {}\n__global__ void visit() {}\n"
    (stated,) = loud(cudamagic.run(kernels + statement, {"x": np.zeros(4096, np.int32)}, device="cpu"))
    assert only(play(scene), stated.code).message == stated.message


@pytest.mark.parametrize(("scene", "writer"), [("no-wait", "fill"), ("no-wait-for-copy", "cudaMemcpyAsync")])
def test_a_result_that_is_not_waited_for(scene, writer):
    found = only(play(scene), "missing-synchronize")
    assert found.line == line_of(scene) and f"waiting for {writer}," in found.message


@pytest.mark.parametrize(
    ("copy", "code", "words"),
    [
        ("elements", "size-in-elements", "write n * 4"),
        ("pointer", "sizeof-pointer", "times sizeof(*x)"),
        ("back", "size-in-elements", "64 bytes are 16 of the 64 elements"),
    ],
)
def test_a_copy_that_is_miscounted(device, copy, code, words):
    found = only(play("unset", device, copy), code)
    assert found.line == line_of(copy) and words in str(found)


def test_an_input_that_was_not_filled(device):
    found = only(play("unset", device, "nothing"), "unset-memory")
    assert "void twice" in TOUR.splitlines()[found.line - 1] and "nothing has filled" in found.message


@pytest.mark.parametrize("how", ["pieces", "unused", "unread"])
def test_an_input_may_be_filled_in_pieces_or_not_matter(how):
    assert not loud(play("unset", "cpu", how))


def test_map_tells_who_wrote_each_element(device):
    (owners,) = play("strided", device, map=True).owners
    assert owners.array == "cells" and owners.blocks.tolist() == [index // 64 for index in range(1024)]


def test_show_is_refused():
    only(play("nothing", show=["cells"]), "flag-does-not-apply")


def test_a_slow_kernel_is_told_from_an_endless_one():
    class PressesStop:
        def printed(self, text):
            pass

        def progress(self, activity, done=0, total=0):
            if total == 1_000_000 and done and "left" in activity:
                signal.raise_signal(signal.SIGINT)

    report = cells.execute(Source(TOUR), {}, Options(device="cpu", args=["slow"], timeout=60), listener=PressesStop())
    assert "of 1,000,000 blocks" in only(report, "interrupted").help


def test_static_constructors_can_use_cuda_and_threads(device, monkeypatch):
    monkeypatch.setenv("TOUR_EARLY", "1")
    report = play("early", device)
    assert (report.printed, report.diagnostics) == ("started\n31", ())


def test_a_refused_launch_does_not_run_and_nor_do_those_after_it(device):
    report = play("refused-then-more", device)
    assert [(launch.kernel, launch.ran) for launch in report.launches] == [("visit", False)]


def test_an_old_card_has_its_own_limits_and_properties():
    source = """#include <stdio.h>
    __global__ void layer() {}
    int main() {
        cudaDeviceProp card;
        cudaGetDeviceProperties(&card, 0);
        printf("%s %d.%d %d %d", card.name, card.major, card.minor, card.maxThreadsPerBlock, card.clockRate > 0);
        layer<<<dim3(7, 7, 21), dim3(16, 16)>>>();
    }"""
    report = cudamagic.run(source, device="cpu:gtx295")
    statement = cudamagic.run(
        "__global__ void layer() {}\nlayer<<<dim3(7, 7, 21), dim3(16, 16)>>>();", device="cpu:gtx295"
    )
    assert [(found.code, found.message) for found in loud(report)] == [
        (loud(statement)[0].code, loud(statement)[0].message)
    ]
    assert report.printed == f"{report.device.name} 1.3 512 1"


@pytest.mark.parametrize(
    ("scene", "code", "label"),
    [
        ("overrun", "out-of-bounds", "overrun"),
        ("race", "race", "race"),
        ("host-pointer-in-struct", "host-pointer-to-kernel", "through"),
    ],
)
def test_the_sanitizer_finds_the_kernels_line(device, scene, code, label):
    found = only(play(scene, device), code)
    assert line_of(label) in [span.line for span in (found.span, *found.related)]


def test_the_sanitizer_raises_no_false_alarm(device):
    report = play("memory", device, sanitize=True)
    assert not loud(report), report
    assert any("every" in sentence for sentence in report.checked), report


def test_the_sanitizer_can_be_turned_off():
    assert play("race", sanitize=False).ok


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("scene", "code", "label"),
    [
        ("overrun", "out-of-bounds", "overrun"),
        ("duplicate", "out-of-bounds", "duplicate"),
        ("far", "out-of-bounds", "far"),
        ("host-pointer-in-struct", "host-pointer-to-kernel", "through"),
    ],
)
def test_a_fault_on_a_gpu_gets_its_line_without_the_sanitizer(scene, code, label):
    report = play(scene, "gpu", sanitize=False)
    assert only(report, code).line == line_of(label)
    assert report.printed == "started\n" and "second run" in report.checked[0]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("step", "code", "words"), [(1, "stray-write", "cells[8]"), (50_000_000, "gpu-fault", "scatter")]
)
def test_a_fault_that_comes_from_the_data_is_not_guessed_at(step, code, words):
    assert only(play("scatter", "gpu", step), "out-of-bounds").line
    found = only(play("scatter", "gpu", step, sanitize=False), code)
    assert words in found.message and "--no-sanitize" in found.help


def test_profile_counts_by_line(device):
    profile = play("strided", device, profile=True).profiles[-1]
    assert [(line.line, line.sectors, line.ideal_sectors) for line in profile.lines] == [(line_of("strided"), 32, 4)]


def test_every_launch_is_listed(device):
    report = play("many", device)
    launches = report.launches
    assert report.printed.endswith("4999")
    assert len(launches) == 5001 and all(launch.ran for launch in launches)
    assert launches[1].kernel == "put<int>" and launches[1].seconds > 0 and launches[1].line == line_of("many")


def test_a_call_that_the_cpu_engine_lacks_is_named():
    found = only(play("unsupported"), "needs-gpu")
    assert "cudaIpcGetMemHandle" in found.message and found.line == line_of("unsupported")


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        ("null", "null pointer"),
        ("throw", "Trouble"),
        ("assert", "argc == 99"),
        ("divide", "zero"),
        ("recursion", "stack"),
    ],
)
def test_a_crash_keeps_the_output_and_gives_the_line(scene, words):
    report = play(scene)
    found = only(report, "program-crashed")
    assert words in found.message and found.line == line_of(scene)
    assert report.printed.startswith("started\n")


def test_exit_status():
    assert "status 7" in only(play("exit"), "program-failed").message


def test_arguments_stay_text():
    assert play("arguments", "cpu", "a b", "é", "$HOME; *", 5).printed == "started\n[a b][é][$HOME; *][5]"


def test_standard_input():
    report = play("input")
    assert report.ok and [found.code for found in report.diagnostics] == ["no-input"]
    assert [found.code for found in play("input", stdin=0).diagnostics] == ["bad-expression"]


def test_output_is_bounded():
    report = play("flood")
    only(report, "output-truncated")
    assert 999_000 < len(report.printed) <= 1_000_000


def test_a_timeout_names_the_kernel():
    assert play("nothing").ok  # so that the time is not spent on starting the server
    found = only(play("endless-kernel", timeout=2), "timeout")
    assert found.message.startswith("spin ") and found.line == line_of("endless-kernel")


def test_output_streams_and_stop_ends_the_program():
    class PressesStop:
        def printed(self, text):
            if "." in text:  # it has no newline after it
                signal.raise_signal(signal.SIGINT)

        def progress(self, *_):
            pass

    options = Options(device="cpu", args=["endless"], timeout=60)
    report = cells.execute(Source(TOUR), {}, options, listener=PressesStop())
    only(report, "interrupted")
    assert has_ended(report.printed.split()[1])
    assert play("nothing").ok


def test_stop_ends_an_endless_kernel(device):
    class PressesStop:
        def printed(self, text):
            pass

        def progress(self, activity, *_):
            if "spin" in activity:
                signal.raise_signal(signal.SIGINT)

    options = Options(device=device, args=["endless-kernel"], timeout=60)
    report = cells.execute(Source(TOUR), {}, options, listener=PressesStop())
    only(report, "interrupted")
    assert [launch.kernel for launch in report.launches] == ["fill", "spin"]
    assert play("opt-in", device).ok


def test_the_program_ends_with_a_killed_notebook():
    notebook = f"""
import os, signal, sys
from cudamagic.api import cells
class Dies:
    def printed(self, text):
        print(text, flush=True)
        if "." in text:
            os.kill(os.getpid(), signal.SIGKILL)
    def progress(self, *_): pass
source = cells.Source(open({str(TOUR_FILE)!r}).read())
cells.execute(source, {{}}, cells.Options(device="cpu", args=["endless"]), listener=Dies())
"""
    done = subprocess.run([sys.executable, "-c", notebook], stdout=subprocess.PIPE, text=True, timeout=120)
    assert done.returncode == -signal.SIGKILL
    assert has_ended(done.stdout.split()[1])


def test_runs_leave_no_descriptor_open():
    play("nothing")
    before = len(os.listdir("/proc/self/fd"))
    assert [play(scene).ok for scene in ("nothing", "null", "exit")] == [True, False, False]
    assert len(os.listdir("/proc/self/fd")) == before

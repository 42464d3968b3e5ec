"""The scenes of calls.cu, under plain nvcc and on both engines."""

import subprocess
from pathlib import Path

import pytest

import cudamagic
from cudamagic.compiler.nvcc import find_nvcc

CALLS = Path(__file__).with_name("calls.cu")
MISTAKEN = ["settings", "allocations", "copies", "launches", "captures"]
CORRECT = ["graphs", "heap", "reset", "host_code"]


def play(scene, device, **flags):
    return cudamagic.run(CALLS.read_text(encoding="utf-8"), device=device, args=[scene], timeout=30, **flags)


def loud(report):
    return [found for found in report.diagnostics if found.severity != "note"]


@pytest.mark.gpu
def test_the_answers_are_those_of_nvidias_runtime(tmp_path):
    program = tmp_path / "calls"
    subprocess.run([find_nvcc().command, "-arch=native", CALLS, "-o", program], check=True, timeout=120)
    scenes = [*MISTAKEN, *CORRECT, "between_processes"]
    running = {scene: subprocess.Popen([program, scene], stdout=subprocess.PIPE, text=True) for scene in scenes}
    assert {scene: each.communicate(timeout=60)[0] for scene, each in running.items()} == dict.fromkeys(scenes, "done")


@pytest.mark.parametrize("scene", MISTAKEN)
def test_mistaken_calls_get_the_same_answers(device, scene):
    report = play(scene, device)
    assert report.printed == "done", report


@pytest.mark.parametrize("scene", CORRECT)
def test_correct_calls_raise_no_alarm(device, scene):
    report = play(scene, device)
    assert (report.printed, loud(report)) == ("done", []), report


@pytest.mark.gpu
@pytest.mark.parametrize(("scene", "sanitize"), [("between_processes", None), ("graphs", True)])
def test_what_only_a_gpu_does_raises_no_alarm(scene, sanitize):
    report = play(scene, "gpu", sanitize=sanitize)
    assert (report.printed, loud(report)) == ("done", []), report


def test_a_courses_usual_options(device, tmp_path):
    source = """int main() {
        cudaDeviceProp card = {0};
        cudaPitchedPtr block;
        cudaExtent extent = make_cudaExtent(4, 4, 4);
        void visit();
        visit();
        return cudaGetDeviceProperties(&card, 0) || cudaMalloc3D(&block, extent) || cudaMemset3D(block, 0, extent);
    }"""
    (tmp_path / "visit.cpp").write_text("__global__ void k() {}\nvoid visit() { k<<<1, 1>>>(); }")
    options = f"--default-stream=per-thread -Xptxas -O3 -Xcompiler -g -Xlinker -lm -x cu {tmp_path / 'visit.cpp'}"
    report = cudamagic.run(source, device=device, std="c++14", compiler_options=options.split())
    assert report.ok and [launch.kernel for launch in report.launches] == ["k"], report

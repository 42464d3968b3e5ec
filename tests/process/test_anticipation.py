"""A worker starts on a new build before the notebook has planned and checked its launches."""

from dataclasses import replace

import numpy as np
from cpu.launching import compiled, launch

import cudamagic
from cudamagic.backends.cpu.codegen.program import program_for
from cudamagic.backends.cpu.machine import translate_ahead
from cudamagic.backends.gpu.checked_build import READS_AND_WRITES
from cudamagic.model.job import Job
from cudamagic.runtime.process import devices, gpu_builds

FILL = "__global__ void fill(int* x) { x[threadIdx.y * blockDim.x + threadIdx.x] = %d; }\n"


def test_the_launch_finds_what_was_made_ahead(monkeypatch):
    x = np.zeros(32, np.int32)
    launch(compiled(FILL % 1), x, block=32)
    edited = compiled(FILL % 2)
    symbols = [edited.kernels[0].symbol]
    translate_ahead(edited, symbols, sanitize=True)
    translations = program_for.cache_info().misses
    launch(edited, x, block=32)
    assert program_for.cache_info().misses == translations and set(x) == {2}

    card = replace(devices.resolve("cpu")[0], ordinal=0)
    gpu_builds.assemble_ahead(edited, symbols, card)
    monkeypatch.delattr(gpu_builds, "Assembly")
    assert gpu_builds.gpu_build(Job(edited, card, (), (), is_open=True), READS_AND_WRITES).image()


def test_a_wrong_guess_or_a_refused_launch_leaves_no_trace(device):
    for value, block, filled in [(3, "32", 32), (4, "dim3(3, 5)", 15), (5, "4096", 0), (6, "1", 1)]:
        x = np.zeros(32, np.int32)
        report = cudamagic.run(f"{FILL % value}fill<<<1, {block}>>>(x);", {"x": x}, device=device)
        assert report.ok == bool(filled), str(report)
        assert x.tolist() == [value] * filled + [0] * (32 - filled)

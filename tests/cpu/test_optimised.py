"""Optimised code takes short cuts that the small launches of other tests never reach."""

import struct

import numpy as np
import pytest
from cpu.launching import DEVICE, compiled, described, launch, only_fault

from cudamagic.backends.cpu import jit
from cudamagic.backends.cpu.codegen import program, widening
from cudamagic.backends.cpu.machine import Machine
from cudamagic.model.launch import Configuration, Dim3

WARP_CODE = {
    "sum": "for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d);",
    "maximum": "float f = v; for (int d = 16; d; d >>= 1) f = fmaxf(f, __shfl_xor_sync(~0u, f, d)); v = f;",
    "scan": "for (int d = 1; d < 32; d *= 2) { int n = __shfl_up_sync(~0u, v, d); if (t % 32 >= d) v += n; }",
    "doubles": "double f = v; for (int d = 4; d; d--) f = f * 2 - __shfl_down_sync(~0u, f, d, 8); v = f;",
    "any lane": "for (int i = 0; i < 9; i++) v = v * 7 + t + __shfl_sync(~0u, v, v >> 3);",
    "division by zero": "for (int i = 0; i < 4; i++) v = t + 99999 / (__shfl_sync(~0u, v, t + i) % 3);",
    "lanes that part": "for (int i = 0; i < 3 + t % 32 / 16; i++) v += __shfl_xor_sync(i < 3 ? ~0u : ~0u << 16, v, 5);",
    "a kept condition": """bool odd = v & 1;
        for (int i = 0; i < 3; i++) { v += __shfl_xor_sync(~0u, v, 9); v ^= __shfl_xor_sync(~0u, v, 2); }
        if (odd) v = -v;""",
    "many registers": """int a = v, b = v + 1, c = v * 2, d = v * 3, e = v * 4, f = v * 5, g = v * 6, h = v * 7, j = v;
        for (int i = 0; i < 5; i++) {
            v += __shfl_xor_sync(~0u, v, 1) + __shfl_xor_sync(~0u, v, 17);
            if (i % 2) { a += v; b ^= a; c += b; d ^= c; e += d; f ^= e; g += f; h ^= g; j += h; }
        }
        v += a + b + c + d + e + f + g + h + j;""",
}


def optimise(monkeypatch, *, at_once):
    monkeypatch.setattr(program, "_SECONDS_TO_OPTIMISE", 0 if at_once else 1e9)
    program.program_for.cache_clear()


@pytest.mark.parametrize("body", WARP_CODE.values(), ids=WARP_CODE)
def test_lanes_run_together_give_what_they_give_one_by_one(monkeypatch, body):
    built = compiled(f"__global__ void k(int* x) {{ int t = threadIdx.x, v = x[t]; {body} x[t] = v; }}")
    before = np.random.default_rng(0).integers(0, 1000, 80, np.int32)
    install, texts, results = program.Program._install, [], []

    def record(self, translation, effort):
        texts.append(translation.text)
        install(self, translation, effort)

    monkeypatch.setattr(program.Program, "_install", record)
    for at_once in (False, True):
        optimise(monkeypatch, at_once=at_once)
        results.append(before.copy())
        assert not launch(built, results[-1], block=before.size, sanitize=False).diagnostics
    assert results[0].tolist() == results[1].tolist() != before.tolist()
    assert ["@warp" in text for text in texts] == [False, jit.host_has(widening.PROCESSOR_FEATURE)]


def test_a_lane_that_faults_after_a_shuffle_is_named(monkeypatch):
    built = compiled(f"__global__ void k(int* x) {{ int t = threadIdx.x, v = x[t]; {WARP_CODE['division by zero']} }}")
    reports = []
    for at_once in (False, True):
        optimise(monkeypatch, at_once=at_once)
        reports.append(only_fault(launch(built, np.where(np.arange(64) == 45, 3, 1).astype(np.int32), block=64)))
    assert reports[0].code == "division-by-zero" and reports[0] == reports[1]


ENDLESS = {
    "one way round": "for (unsigned v = *x;; v = v * 3 + 1) x[1] = v;",
    "around a short loop": "for (;;) for (int i = 0; i < 4; i++) x[i] += i;",
    "two ways round": "unsigned v = *x; top: x[1] = ++v; if (v & 1) goto top; x[2] = v; goto top;",
    "entered in the middle": "if (*x) goto middle; for (;;) { x[1]++; middle: x[2]++; }",
    "shuffles": "for (unsigned v = 1; v; v = __shfl_xor_sync(~0u, v, 1)) {}",
}


@pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)
def test_an_optimised_loop_can_be_stopped(monkeypatch, body):
    optimise(monkeypatch, at_once=True)
    source = f"__global__ void k(unsigned* x) {{ {body} }}"
    assert launch(source, np.zeros(4, np.uint32), block=32, budget=0.05, sanitize=False).stopped


def test_each_shape_of_block_has_its_own_indices_and_bounds(monkeypatch):
    optimise(monkeypatch, at_once=True)
    built = compiled("""__global__ void k(int* x) {
        __shared__ int tile[8][8];
        tile[threadIdx.y][threadIdx.x] = threadIdx.x + 10 * threadIdx.y + 100 * threadIdx.z;
        x[(threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x] = tile[threadIdx.y][threadIdx.x];
    }""")
    machine, found = Machine(built, DEVICE, sanitize=False), np.zeros(72, np.int32)
    parameters = struct.pack("Q", machine.attach(found.ctypes.data, described(found)))

    def run(block):
        return machine.launch(Configuration(built.kernels[0], Dim3(1), block), parameters)

    for block in (Dim3(8, 8), Dim3(5, 3, 2), Dim3(1, 7), Dim3(1, 1, 9), Dim3(2, 1, 2)):
        assert not run(block).diagnostics
        z, y, x = np.indices(block[::-1]).reshape(3, -1)
        assert found[: block.size].tolist() == (x + 10 * y + 100 * z).tolist()
    assert only_fault(run(Dim3(8, 9))).code == "out-of-bounds"

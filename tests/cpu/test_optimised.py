"""Optimised code takes short cuts that the small launches of other tests never reach."""

import struct

import numpy as np
import pytest
from cpu.launching import DEVICE, compiled, described, launch, only_fault

from cudamagic.backends.cpu.codegen import program
from cudamagic.backends.cpu.machine import Machine
from cudamagic.backends.cpu.warps import tier
from cudamagic.model.launch import Configuration, Dim3


@pytest.fixture(autouse=True, params=["single threads", "warps"])
def optimised_at_once(request, monkeypatch):
    monkeypatch.setattr(program, "_SECONDS_TO_OPTIMISE", 0)
    monkeypatch.setattr(tier, "_SECONDS_TO_COMPILE", 0 if request.param == "warps" else 1e9)
    program.program_for.cache_clear()


ENDLESS = {
    "one way round": "for (unsigned v = *x;; v = v * 3 + 1) x[1] = v;",
    "around a short loop": "for (;;) for (int i = 0; i < 4; i++) x[i] += i;",
    "two ways round": "unsigned v = *x; top: x[1] = ++v; if (v & 1) goto top; x[2] = v; goto top;",
    "entered in the middle": "if (*x) goto middle; for (;;) { x[1]++; middle: x[2]++; }",
    "shuffles": "for (unsigned v = 1; v; v = __shfl_xor_sync(~0u, v, 1)) {}",
}


@pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)
def test_an_optimised_loop_can_be_stopped(body):
    source = f"__global__ void k(unsigned* x) {{ {body} }}"
    assert launch(source, np.zeros(4, np.uint32), block=32, budget=0.05, sanitize=False).stopped


def test_each_shape_of_block_has_its_own_indices_and_bounds():
    built = compiled("""__global__ void k(int* x) {
        __shared__ int tile[8][8];
        tile[threadIdx.y][threadIdx.x] = threadIdx.x + 10 * threadIdx.y;
        x[(threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x] =
            tile[threadIdx.y][threadIdx.x] + 100 * threadIdx.z;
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

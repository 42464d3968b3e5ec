"""The CPU engine's sample of a GPU launch. Host memory stands in for the card's, so this needs no GPU."""

import ctypes
import struct
from dataclasses import replace

import numpy as np
import pytest

from cudamagic.arguments.textures import texture_over
from cudamagic.compiler.builder import build
from cudamagic.devices.models import DEFAULT_MODEL
from cudamagic.model.job import Array
from cudamagic.model.launch import Address, Configuration, Dim3, Launch, Relocation
from cudamagic.model.options import Options
from cudamagic.model.poison import POISON
from cudamagic.model.source import Source
from cudamagic.model.waivers import Waivers
from cudamagic.runtime.process.cpu_precheck import DeviceMemory, Precheck, Wanted
from cudamagic.runtime.process.mirror import PIECE_BYTES, Mirror

SOURCE = "__global__ void scatter(int* to, const int* at) { to[at[blockIdx.x * 32 + threadIdx.x]] = threadIdx.x; }"
THREADS = 1 << 24


class Fetches(list):
    def __call__(self, destination, source, nbytes):
        self.append(nbytes)
        ctypes.memmove(destination, source, nbytes)


def test_a_mirror_fetches_only_what_is_touched():
    values, fetches = np.arange(1 << 20, dtype="i4"), Fetches()
    with Mirror([(values.ctypes.data, values.nbytes)], fetches) as mirror:
        word = ctypes.c_int()
        ctypes.memmove(ctypes.byref(word), mirror.place(values[700_000:].ctypes.data), 4)
    assert (word.value, fetches) == (700_000, [PIECE_BYTES])


@pytest.mark.parametrize(
    ("index", "value", "codes"),
    [(0, 0, []), (32, 1, ["race"]), (THREADS - 1, THREADS, ["out-of-bounds"])],
    ids=["correct", "race between neighbouring blocks", "overrun in the last block"],
)
def test_a_large_launch_is_sampled_on_its_real_data(index, value, codes):
    built = build(Source(SOURCE), DEFAULT_MODEL, Options())
    arrays = {"to": np.zeros(THREADS, "i4"), "at": np.arange(THREADS, dtype="i4")}
    arrays["at"][index] = value
    described = [(each.ctypes.data, Array(name, each.dtype, each.shape, each.nbytes)) for name, each in arrays.items()]
    configuration = Configuration(built.kernels[0], Dim3(THREADS // 32), Dim3(32))
    launch = Launch(configuration, struct.pack("QQ", *(address for address, _ in described)))
    precheck, fetches = Precheck(DEFAULT_MODEL, Wanted(None, False, False, Waivers())), Fetches()
    precheck.count(configuration.grid.size)

    verdict = precheck.run(built, launch, DeviceMemory(dict(enumerate(described)), {}, fetches))

    assert [each.code for each in verdict.execution.diagnostics] == codes
    assert codes or precheck.coverage().endswith("of 524,288 blocks on the CPU engine")
    assert codes or 0 < sum(fetches) < arrays["at"].nbytes / 4
    assert not arrays["to"].any()


TILES = """__global__ void tiles(int* x, int use) {
    __shared__ int s[32];
    int i = blockIdx.x * 32 + threadIdx.x, v = blockIdx.x == gridDim.x - 1 ? %s : 0;
    x[i] += use ? v + 1 : 1;
}"""


@pytest.mark.parametrize(("read", "code"), [("s[threadIdx.x]", "unwritten-shared"), ("x[32]", "race")])
def test_a_sample_follows_a_bad_read_and_takes_waivers(read, code):
    built, x = build(Source(TILES % read), DEFAULT_MODEL, Options()), np.zeros(THREADS, "i4")
    memory = DeviceMemory(dict(enumerate([(x.ctypes.data, Array("x", x.dtype, x.shape, x.nbytes))])), {}, Fetches())
    configuration = Configuration(built.kernels[0], Dim3(THREADS // 32), Dim3(32))

    def codes(use, *allowed):
        precheck = Precheck(DEFAULT_MODEL, Wanted(None, False, False, Waivers(frozenset(allowed))))
        launch = Launch(configuration, struct.pack("Qi", x.ctypes.data, use))
        execution = precheck.run(built, launch, memory).execution
        assert execution.blocks_run >= 2
        return [each.code for each in execution.diagnostics]

    assert (codes(0), codes(1), codes(1, code)) == ([], [code], [])


def test_an_assertion_that_the_gpu_has_too_is_left_to_it():
    built = build(Source("__global__ void k() { assert(threadIdx.x > 0); }"), DEFAULT_MODEL, Options())
    launch = Launch(Configuration(built.kernels[0], Dim3(1), Dim3(1)), b"")
    precheck = Precheck(DEFAULT_MODEL, Wanted(None, False, False, Waivers()))
    verdict = precheck.run(built, launch, DeviceMemory({}, {}, Fetches()))
    assert (verdict.execution.diagnostics, [each.code for each in verdict.suspicions]) == ((), ["assertion-failed"])


@pytest.mark.parametrize(("last", "code"), [(POISON, "unset-memory"), (0xBF800000, "not-finite")])
def test_the_sample_is_audited_on_the_mirror(last, code):
    source = "__global__ void root(float* x) { x += blockIdx.x * 32 + threadIdx.x; *x = sqrtf(*x); }"
    built, x = build(Source(source), DEFAULT_MODEL, Options()), np.zeros(THREADS, "u4")
    x[-2:] = last
    memory = DeviceMemory({0: (x.ctypes.data, Array("x", x.dtype, x.shape, x.nbytes))}, {}, Fetches())
    launch = Launch(Configuration(built.kernels[0], Dim3(THREADS // 32), Dim3(32)), struct.pack("Q", x.ctypes.data))

    verdict = Precheck(DEFAULT_MODEL, Wanted(None, False, False, Waivers())).run(built, launch, memory)

    (found,) = verdict.execution.diagnostics
    assert found.code == code and "thread (30, 0, 0) of block (524287, 0, 0)" in found.message
    assert x[-1] == last and sum(memory.fetch) < x.nbytes / 4


@pytest.mark.parametrize(
    ("shape", "codes", "coverage"),
    [((4, 8), [], "in every block"), ((32,), ["bad-texture"], ""), (None, [], "only the GPU can follow")],
    ids=["an image", "the wrong shape", "an object that the GPU made"],
)
def test_only_a_texture_that_is_an_array_of_the_notebook_is_judged(shape, codes, coverage):
    source = "__global__ void k(cudaTextureObject_t image, float* out) { *out = tex2D<float>(image, 1, 1); }"
    built, (image, out) = build(Source(source), DEFAULT_MODEL, Options()), np.ones((2, 32), "f4")
    plain = Array("image", image.dtype, shape or image.shape, image.nbytes)
    arrays = {0: (image.ctypes.data, replace(plain, texture=texture_over(plain))), 1: (out.ctypes.data, plain)}
    relocations = (Relocation(0, Address(0)),) if shape else ()
    launch = Launch(Configuration(built.kernels[0], Dim3(1), Dim3(1)), struct.pack("QQ", 1, arrays[1][0]), relocations)
    precheck = Precheck(DEFAULT_MODEL, Wanted(None, False, False, Waivers()))
    precheck.count(1)

    verdict = precheck.run(built, launch, DeviceMemory(arrays, {}, Fetches()))

    assert ([each.code for each in verdict.execution.diagnostics], verdict.suspicions) == (codes, ())
    assert coverage in precheck.coverage()

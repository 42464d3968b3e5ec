"""What can be known without a card: where checks go, that the result assembles, and how findings are worded."""

import bisect
import os
from pathlib import Path

import numpy as np
import pytest

from cudamagic import ptx
from cudamagic.backends.gpu.address_map import UNBOUNDED, Bounds, Extent, address_map
from cudamagic.backends.gpu.assembler import Assembly
from cudamagic.backends.gpu.checked_build import IN_PLACE, READS_AND_WRITES, WRITES, add_bounds_tests
from cudamagic.backends.gpu.monitor import Violation
from cudamagic.backends.gpu.printf_buffer import PRINTF_COUNTER, limit_printing
from cudamagic.backends.gpu.user_lines import users_lines
from cudamagic.compiler.builder import build
from cudamagic.compiler.flags import assembler_options
from cudamagic.devices.models import DEFAULT_MODEL, model
from cudamagic.model.job import Array
from cudamagic.model.launch import Address, Configuration, Dim3, Launch, Relocation
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.ptx.analysis.provenance import Argument, Dynamic
from cudamagic.runtime.process import gpu_faults, violations

KERNELS = Path(__file__).with_name("kernels.cu").read_text()
SOURCE = """#include <cuda_fp16.h>
__constant__ float table[4];
__global__ void k(float* x, __half* h) {
    __shared__ float tile[4][8];
    extern __shared__ int spare[];
    int i = threadIdx.x;
    tile[i][i] = table[i];
    spare[i] = 1;
    atomicAdd(x + i, 1);
    ((float4*)x)[i] = float4{};
    h[i] = 1.f;
    __syncthreads();
    printf("%d %f", spare[0], tile[0][i]);
}"""


@pytest.fixture(scope="module")
def built():
    return build(Source(SOURCE), DEFAULT_MODEL, Options())


def checked(built, variants=(WRITES,), device=DEFAULT_MODEL):
    return add_bounds_tests(built.ptx, dict.fromkeys(built.kernels, variants), device)


@pytest.fixture(scope="module")
def writes(built):
    """By the user's line, without those that pass printf its arguments."""
    module = ptx.parse(built.ptx)
    return {
        span.line: site
        for site in checked(built).sites.values()
        for span in users_lines(module, built.kernels[0].symbol, site.access.instruction)
        if site.access.space != "local"
    }


def test_every_write_is_held_to_what_it_was_derived_from(writes):
    assert [writes[line].root.space for line in (7, 8)] == ["shared", "shared"]
    assert [writes[line].root for line in (9, 10, 11)] == [Argument(0), Argument(0), Argument(8)]
    assert writes[10].access.width == 16


def test_printing_is_limited_in_a_checked_build(built):
    text = limit_printing(checked(built).ptx)
    assert PRINTF_COUNTER in text
    assert Assembly(text, ()).cubin().startswith(b"\x7fELF")


@pytest.mark.parametrize("card", ["t4", "h100", "b200"])
def test_every_variant_of_many_kernels_assembles(card):
    device = model(card)
    built = build(Source(KERNELS), device, Options())
    module = checked(built, (IN_PLACE, WRITES, READS_AND_WRITES), device)
    assert Assembly(module.ptx, ()).cubin().startswith(b"\x7fELF")

    def roots(name):
        (symbol,) = (each.symbol for each in built.kernels if each.name == name)
        tested = add_bounds_tests(built.ptx, {each: [WRITES] for each in built.kernels if each.name == name}, device)
        return {site.root for site in tested.sites.values() if site.function == symbol}

    assert roots("walking_pointers") == roots("one_based") == roots("aligned_up") == {Argument(8)}
    assert roots("either_array") == {Dynamic.SEVERAL}
    assert Dynamic.LOADED in roots("loaded_pointer")
    assert Argument(0) not in roots("distance_between_arrays")


def test_a_bare_kernel_stays_only_if_its_address_is_taken():
    source = "__global__ void a(int* x) { *x = 1; } __global__ void b(int* x) { *x = 2; } __device__ auto chosen = a;"
    text = checked(build(Source(source), DEFAULT_MODEL, Options())).ptx
    assert set(ptx.parse(text).functions) == {"_Z1aPi", "_Z1aPi$writes", "_Z1bPi$writes"}
    assert Assembly(text, ()).cubin().startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ["s", "entry"])
def test_a_kernel_may_be_named_like_part_of_its_ptx_header(name):
    text = checked(
        build(Source(f'extern "C" __global__ void {name}(int* x) {{ *x = 1; }}'), DEFAULT_MODEL, Options())
    ).ptx
    assert set(ptx.parse(text).functions) == {f"{name}$writes"}
    assert Assembly(text, ()).cubin().startswith(b"\x7fELF")


def test_the_assembler_is_given_the_options_that_change_results():
    flags = ["-DN=4", "--fmad", "false", "--ptxas-options=-O1,-v", "-maxrregcount=32", "--use_fast_math"]
    assert assembler_options(flags) == ("--fmad=false", "-O1", "-v", "--maxrregcount=32")


def test_the_address_map_gives_a_pointer_to_the_nearest_array():
    base = 1 << 40
    first, second, third = (Bounds(base + start, base + end) for start, end in ((0, 100), (200, 300), (300, 400)))
    around = Bounds(base - 1000, base + 1000)
    rows = np.frombuffer(address_map(Extent(each, around) for each in (second, third, first)), "u8").reshape(-1, 4)

    def bounds(offset):
        return Bounds(*rows[bisect.bisect(rows[:, 0].tolist(), base + offset) - 1, 2:].tolist())

    assert [bounds(each) for each in (-1000, 0, 149, 151, 299, 301, 1000)] == [first] * 3 + [second] * 2 + [third] * 2
    assert bounds(300) == Bounds(second.start, third.end)
    assert bounds(-1001) == bounds(1001) == UNBOUNDED


DATA = Bounds(1 << 40, (1 << 40) + 40)


@pytest.mark.parametrize(
    ("line", "bounds", "offset", "words"),
    [
        (7, Bounds(0, 128), 144, "writes tile[4][4], but tile has 4 x 8 elements: thread (4, 0, 0) of block (1, 0, 0)"),
        (8, Bounds(0, 16), 16, "the launch gives spare 16 bytes of shared memory"),
        (9, DATA, 40, "line 9 writes x[10], but x (here data) has 10 elements"),
        (11, UNBOUNDED, -UNBOUNDED.start, "null pointer"),
    ],
)
def test_a_failed_test_is_worded_in_the_users_names(built, writes, line, bounds, offset, words):
    configuration = Configuration(built.kernels[0], Dim3(2), Dim3(32), 16)
    launch, data = (
        Launch(configuration, bytes(16), (Relocation(0, Address(0)),)),
        Array("data", np.dtype("f4"), (10,), 40),
    )
    violation = Violation(writes[line], True, Dim3(2), Dim3(32), 1, 4, bounds.start + offset, bounds, 3)
    (error,) = violations.diagnose(violation, built, launch, [(DATA, data)], {0: data})
    assert words in error.message
    assert "and 2 more" in error.message


def test_the_lowest_thread_that_failed_an_assertion_is_named():
    lines = b"".join(
        b"cell.cu:2: void k(T) [with T = int]: block: [%s], thread: [%s] Assertion `x[i] > 0` failed.\n" % each
        for each in ((b"0,1,0", b"1,0,0"), (b"3,0,0", b"31,0,0"), (b"3,0,0", b"30,0,0"))
    )
    (error,) = gpu_faults.failed_assertion(lines)
    assert error.message == "assert(x[i] > 0) failed on line 2: thread (30, 0, 0) of block (3, 0, 0)"


def test_a_narrow_atomic_is_tested_by_its_element_and_the_users_own_word_as_a_whole():
    source = """#include <cuda/atomic>
    __global__ void k(unsigned char* x, unsigned char* y, float* z) {
        float product = z[0] * z[1];
        cuda::atomic_ref<unsigned char>(x[threadIdx.x]).fetch_add(1);
        z[2] = product + z[3];
        atomicCAS((unsigned*)((size_t)(y + threadIdx.x) & ~3), 0, 1);
    }"""
    module = checked(build(Source(source), DEFAULT_MODEL, Options()), (READS_AND_WRITES,))
    narrow = [site for site in module.sites.values() if site.access.element]
    assert [(site.root, site.access.width, site.access.writes) for site in narrow] == [
        (Argument(0), 1, False),
        (Argument(0), 1, True),
    ]
    assert [site.access.width for site in module.sites.values() if site.access.instruction.opcode == "atom"] == [1, 4]
    assert Assembly(module.ptx, ()).cubin().startswith(b"\x7fELF")


def test_each_row_of_a_matrix_in_shared_memory_is_tested():
    source = """__global__ void k(unsigned* x) {
        __shared__ alignas(16) short tile[16][8];
        unsigned row = __cvta_generic_to_shared(tile[threadIdx.x]), a = x[0], b = x[1];
        asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(a), "r"(b));
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(a) : "r"(row));
        x[2] = a;
    }"""
    module = checked(build(Source(source), model("h100"), Options()), (READS_AND_WRITES,), model("h100"))
    rows = [
        (site.root.size, site.access.writes, site.access.lanes) for site in module.sites.values() if site.access.lanes
    ]
    assert rows == [(256, True, 16), (256, False, 8)]
    assert Assembly(module.ptx, ()).cubin().startswith(b"\x7fELF")


def test_assembling_needs_no_temporary_file(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    os.utime(tmp_path, (0, 0))
    text = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { ret; }\n"
    assert Assembly(text, []).cubin().startswith(b"\x7fELF")
    assert tmp_path.stat().st_mtime == 0

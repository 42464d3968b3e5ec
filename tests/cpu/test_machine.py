import importlib
import os
import pkgutil
import signal
import struct
import threading

import numpy as np
import pytest
from cpu.launching import DEVICE, assembled, compiled, described, launch, only_fault

import cudamagic.backends.cpu.runtime
from cudamagic.backends.cpu import dispatch
from cudamagic.backends.cpu.codegen import program
from cudamagic.backends.cpu.machine import Machine
from cudamagic.backends.cpu.runtime import native
from cudamagic.model.launch import Configuration, Dim3

ENDLESS = {
    "arithmetic": "__global__ void k(unsigned* x) { for (;;) *x = *x * 3 + 1; }",
    "barriers": "__global__ void k(unsigned* x) { for (;;) { __syncthreads(); if (!threadIdx.x) ++*x; } }",
    "shuffles": "__global__ void k(unsigned* x) { for (int v = 1; v; v = __shfl_sync(~0u, v, 0)) {} }",
    "a counted wait": "__global__ void k(unsigned* x) { for (long n = 0; !atomicAdd(x, 0) && n >= 0; n++) {} }",
    "recursion": """__device__ int f(int n) { return n ? f(n - 1) + f(n - 1) : 1; }
                    __global__ void k(unsigned* x) { *x = f(100); }""",
}


@pytest.mark.parametrize("source", ENDLESS.values(), ids=ENDLESS)
def test_any_loop_can_be_stopped(source):
    execution = launch(source, np.zeros(1, np.uint32), grid=3, block=32, budget=0.05, sanitize=False)
    assert execution.stopped and not execution.diagnostics and not execution.blocks_run


def test_the_largest_grid_can_be_stopped():
    execution = launch("__global__ void k() {}", grid=2**31 - 1, block=1024, budget=0.05)
    assert execution.stopped and 0 < execution.blocks_run < 2**31 - 1


def test_an_interrupt_ends_the_kernel_and_is_raised():
    x = np.zeros(1, np.uint32)
    built = compiled(ENDLESS["arithmetic"])

    def press_stop_once_it_runs():
        while not x[0]:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press_stop_once_it_runs, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        launch(built, x, budget=None)
    last = x[0]
    assert launch("__global__ void k() {}").blocks_run == 1
    assert x[0] == last


def test_an_interrupt_as_the_kernel_is_handed_to_its_thread_ends_it_too(monkeypatch):
    start, started = dispatch.in_background, []

    def start_and_press_stop(work):
        started.append(start(work))
        signal.raise_signal(signal.SIGINT)
        return started[-1]

    monkeypatch.setattr(dispatch, "in_background", start_and_press_stop)
    long_loop = "__global__ void k(unsigned* x) { for (int i = 0; i < 1 << 28; i++) *x = *x * 3 + 1; }"
    x = np.zeros(1, np.uint32)
    with pytest.raises(KeyboardInterrupt):
        launch(long_loop, x, budget=None)
    assert [each.done() for each in started] == [True]


def test_no_two_native_functions_share_a_symbol():
    package = cudamagic.backends.cpu.runtime
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    symbols = [native.symbol(each) for functions in native._FUNCTIONS.values() for each in functions]
    assert len(set(symbols)) == len(symbols) > 100


SLOW_BLOCKS = """
__global__ void k(unsigned* x, unsigned long long shared_from) {
    unsigned v = blockIdx.x + 1;
    for (int i = 0; i < 20000; i++) v = v * v + 1 + blockIdx.x;
    x[blockIdx.x < shared_from ? blockIdx.x : blockIdx.x - 7] += v;
}"""


def test_several_cores_compute_what_one_does():
    alone, together = np.zeros((2, 400), np.uint32)
    assert launch(SLOW_BLOCKS, alone, 400, grid=400, cores=1).blocks_run == 400
    assert launch(SLOW_BLOCKS, together, 400, grid=400, cores=4).blocks_run == 400
    assert alone.all() and np.array_equal(alone, together)


def test_a_race_is_reported_alike_on_any_number_of_cores():
    faults = {
        only_fault(launch(SLOW_BLOCKS, np.zeros(400, np.uint32), 300, grid=400, cores=cores))
        for cores in (1, 2, 4, 8, 8)
    }
    (fault,) = faults
    assert "x[293]" in fault.message and "(293, 0, 0)" in fault.message and "(300, 0, 0)" in fault.message


def test_the_first_block_to_deadlock_is_not_the_quickest():
    source = """__global__ void k(unsigned* x) {
        for (int i = 0; i < (blockIdx.x ? 1 : 1000000); i++) x[threadIdx.x + 2 * blockIdx.x] += i;
        if (threadIdx.x) __syncwarp(); else __syncthreads();
    }"""
    fault = only_fault(launch(source, np.zeros(4, np.uint32), grid=2, block=2, cores=2))
    assert fault.message.startswith("block (0, 0, 0) can never finish")


def test_blocks_that_wait_for_more_than_the_device_holds_are_deadlocked():
    source = """__global__ void k(volatile unsigned* arrived) {
        if (threadIdx.x == 0) { atomicAdd((unsigned*)arrived, 1); while (*arrived < gridDim.x) {} }
    }"""
    resident = DEVICE.multiprocessors
    assert not launch(source, np.zeros(1, np.uint32), grid=resident, block=1024).diagnostics
    fault = only_fault(launch(source, np.zeros(1, np.uint32), grid=resident + 3, block=1024))
    assert fault.code == "deadlock" and "3 blocks cannot start" in fault.help


@pytest.mark.parametrize("most_fully_optimised", [10**6, 0], ids=["fully", "lightly"])
def test_a_kernel_optimised_in_mid_launch_carries_on(monkeypatch, most_fully_optimised):
    monkeypatch.setattr(program, "_FULLY_OPTIMISED", most_fully_optimised)
    program.program_for.cache_clear()
    source = """__global__ void k(int* x, volatile int* done) {
        __shared__ int ring[64];
        __shared__ bool more;
        int v = threadIdx.x, turns = 0;
        do {
            ring[threadIdx.x] = v;
            __syncthreads();
            v = ring[(threadIdx.x + 1) % 64];
            turns++;
            if (threadIdx.x == 0) { more = !*done; x[0]++; }
            __syncthreads();
        } while (more || turns % 64);
        x[threadIdx.x] = v;
    }"""
    x, done = np.zeros(64, np.int32), np.zeros(1, np.int32)
    install, efforts = program.Program._install, []

    def install_then_finish(self, translation, effort):
        install(self, translation, effort)
        efforts.append(effort.name)
        done[0] = len(efforts) > 1

    monkeypatch.setattr(program.Program, "_install", install_then_finish)
    assert not launch(source, x, done, block=64).diagnostics
    assert efforts == ["NONE", "FULL" if most_fully_optimised else "LIGHT"]
    assert np.array_equal(x, np.arange(64))


def test_plain_addresses_are_checked_against_their_alias():
    built = compiled("__global__ void k(int** table, long i) { table[0][i] = 7; }")
    machine, alias = Machine(built, DEVICE), 0x7000_0000_0000
    x, table = np.zeros(4, np.int32), np.array([alias], np.uint64)
    machine.attach(x.ctypes.data, described(x), alias=alias)
    machine.attach(table.ctypes.data, described(table, "table"), alias=alias + (1 << 20))

    def store(index):
        configuration = Configuration(built.kernels[0], Dim3(1), Dim3(1))
        return machine.launch(configuration, struct.pack("Qq", alias + (1 << 20), index))

    assert not store(3).diagnostics and x[3] == 7
    assert "x[4]" in only_fault(store(4)).message
    assert "x[-1]" in only_fault(store(-1)).message
    machine.detach(alias)
    assert only_fault(store(0)).code == "bad-pointer" and store(0).address == alias


def test_a_variable_keeps_its_alignment_in_any_frame():
    source = """struct alignas(64) Line { int v[16]; };
    __device__ int deep(int n) { Line own; own.v[n] = 1; return (size_t)&own % 64 + (n ? deep(n - 1) : own.v[n]); }
    __global__ void k(int* x) { *x = deep(3); }"""
    x = np.zeros(1, np.int32)
    assert not launch(source, x).diagnostics and x[0] == 1


def test_variables_start_with_their_initial_values():
    source = """struct Entry { char tag; const float* place; };
    __device__ float table[3] = {1.5f, -2, 4};
    __device__ Entry entry = {3, table + 2};
    __constant__ double scale = 0.25;
    __global__ void k(double* out) { *out = entry.tag * *entry.place * scale + table[1]; }"""
    out = np.zeros(1)
    assert not launch(source, out).diagnostics
    assert out[0] == 1


@pytest.mark.parametrize(
    ("statement", "words"),
    [("bra NOWHERE;", "NOWHERE"), ("frobnicate.b32 %r, 1;", "frobnicate.b32"), ("add.s32 %r, 1;", "add.s32")],
)
def test_ptx_that_cannot_run_is_a_diagnostic(statement, words):
    fault = only_fault(launch(assembled(f".entry k() {{ .reg .b32 %r; {statement} ret; }}")))
    assert fault.code == "unsupported-instruction" and words in fault.message


def test_a_missing_instruction_matters_only_when_reached():
    source = '__global__ void k(unsigned* x) {\nif (*x) asm volatile("mov.u32 %0, %%pm0;" : "=r"(*x)); }'
    assert not launch(source, np.zeros(1, np.uint32)).diagnostics
    assert only_fault(launch(source, np.ones(1, np.uint32))).line == 2


def test_allocation_numbers_are_used_again():
    built = compiled("__global__ void k(int* x) { ++*x; }")
    machine, x = Machine(built, DEVICE), np.zeros(1, np.int32)
    array, configuration = described(x), Configuration(built.kernels[0], Dim3(1), Dim3(1))
    for turn in range(60_000):
        pointer = machine.attach(x.ctypes.data, array)
        if turn % 10_000 == 0:
            assert not machine.launch(configuration, struct.pack("Q", pointer)).diagnostics
        machine.detach(pointer)
    assert x[0] == 6


def test_a_launch_that_must_reach_its_end_tells_its_race_first_and_then_runs_once(monkeypatch):
    monkeypatch.setattr("cudamagic.backends.cpu.runner._SECONDS_UNTOLD", 0)
    source = r"""__global__ void k(int* x) {
        if (!threadIdx.x && blockIdx.x < 2) printf("%d\n", blockIdx.x);
        x[0] = threadIdx.x;
        x[1 + blockIdx.x * 32 + threadIdx.x] += 1;
    }"""
    x, told, printed = np.zeros(1 + 64 * 32, np.int32), [], []
    execution = launch(source, x, grid=64, block=32, budget=None, survived=told.extend, printed=printed.append)
    assert [each.code for each in told] == ["race"] and list(execution.diagnostics) == told
    assert (x[1:] == 1).all() and "".join(printed) == "0\n1\n"

"""Loops of very many launches and reads, which take shorter ways through the planner and the worker."""

import numpy as np
import pytest

import cudamagic
from cudamagic.runtime.process.mailbox import MAILBOX_BYTES, Mailbox

KERNELS = """
__global__ void mix(unsigned* to, const unsigned* from, int step) { to[threadIdx.x] = from[threadIdx.x] * 3 + step; }
__global__ void add(char small, unsigned* x, long long big, int at) { x[at] += small + big; }
"""
LOOPS = """
for (int step = 0; step < 700; step++) add<<<1, 1>>>(step % 5, a, step, step % 4);
for (int step = 0; step < 600; step++) {
    mix<<<1, 4>>>(step % 2 ? a : b, step % 2 ? b : a, step);
    add<<<1, 1>>>(1, step % 2 ? a : b, 0, step == wrong ? 4 : 0);
}
"""


def test_each_launch_of_a_long_loop_has_its_own_arguments(device):
    a, b = np.zeros(4, np.uint32), np.zeros(4, np.uint32)
    arrays = [np.zeros(4, np.uint32), np.zeros(4, np.uint32)]
    for step in range(700):
        arrays[0][step % 4] += step % 5 + step
    for step in range(600):
        arrays[1 - step % 2][:] = arrays[step % 2] * 3 + step + np.array([1, 0, 0, 0], np.uint32)
    for _ in range(2):  # on a GPU, the CPU engine takes part only the first time
        a[:] = b[:] = 0
        report = cudamagic.run(KERNELS + LOOPS, {"a": a, "b": b, "wrong": -1}, device=device)
        assert report.ok, str(report)
        assert [each.ran for each in report.launches] == [True] * 1900
        assert [a.tolist(), b.tolist()] == [each.tolist() for each in arrays]


@pytest.mark.gpu
@pytest.mark.parametrize("wrong", [401, 591])  # in a graph, and after the last
def test_a_bad_write_late_in_a_long_loop_is_named(wrong):
    a, b = np.zeros(4, np.uint32), np.zeros(4, np.uint32)
    (found,) = cudamagic.run(KERNELS + LOOPS, {"a": a, "b": b, "wrong": wrong}, device="gpu").diagnostics
    assert (found.code, found.line) == ("out-of-bounds", 3)
    assert "x[4], but x (here a) has 4 elements" in found.message
    assert not a.any()


@pytest.mark.gpu
def test_a_loop_that_is_queued_as_graphs_gives_what_single_launches_give():
    cell = """__global__ void mix(unsigned* x, int step, const int* far) {
            extern __shared__ unsigned old[];
            unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
            old[threadIdx.x] = x[i];
            __syncthreads();
            x[i + *far] = old[blockDim.x - 1 - threadIdx.x] * 3 + step + i;
        }
        __global__ void watch(int* far, int step, int wrong) {
            if (step == wrong) *far = 4;
            if (step % 400 == 399) printf("%d ", step);
        }
        for (int step = 0; step < 1200; step++) {
            mix<<<step % 7 ? 1 : 2, 4, 16>>>(x, step, far);
            mix<<<2, 4, 16>>>(x, -step, far);
            watch<<<1, 1>>>(far, step, wrong);
        }"""
    x, expected = np.zeros(8, np.uint32), np.zeros(8, np.int64)
    for step in range(1200):
        for n, added in ((4 if step % 7 else 8, step), (8, -step)):
            expected[:n] = (expected[:n].reshape(-1, 4)[:, ::-1].ravel() * 3 + added + np.arange(n)) % 2**32

    def run(wrong, **flags):
        x[:] = 0
        return cudamagic.run(cell, {"x": x, "far": np.zeros(1, np.int32), "wrong": wrong}, device="gpu", **flags)

    for sanitize in (None, None, False):
        report = run(-1, sanitize=sanitize)
        assert (report.ok, report.printed, x.tolist()) == (True, "399 799 1199 ", expected.tolist()), str(report)
    early, late = ([each.message for each in run(wrong).diagnostics if each.severity == "error"] for wrong in (22, 701))
    assert early == late and "x[8]" in late[0]


def test_a_repeated_copy_is_checked_again_once_its_memory_is_freed(device):
    cell = """__global__ void count(int* x) { ++*x; }
        int *counter, seen;
        cudaMalloc(&counter, sizeof(int));
        cudaMemset(counter, 0, sizeof(int));
        for (int round = 0; round < 300; round++) {
            if (round < freed) count<<<1, 1>>>(counter);
            if (round == freed) cudaFree(counter);
            cudaMemcpy(&seen, counter, sizeof seen, cudaMemcpyDeviceToHost);
            if (seen != round + 1) exit(1);
            if (round % 100 == 0) printf("%d ", seen);
        }"""
    report = cudamagic.run(cell, {"freed": 300}, device=device)
    assert (report.ok, report.printed) == (True, "1 101 201 ")
    (found,) = cudamagic.run(cell, {"freed": 7}, device=device).diagnostics
    assert (found.code, found.line) == ("use-after-free", 8)


def test_a_message_is_in_the_mailbox_only_if_its_sender_is_told_so():
    memory = memoryview(bytearray(MAILBOX_BYTES))
    sender, receiver = Mailbox(memory), Mailbox(memory)
    receiver.create()
    for message in (b"short", bytes(MAILBOX_BYTES), b"", b"again"):
        receiver.open()
        is_delivered = sender.put(message)
        assert receiver.take() == (message if is_delivered else b"")
    receiver.open()
    assert receiver.take() == b""  # it gave up, so the sender must use the socket
    assert not sender.put(b"late")


def test_each_round_of_a_reading_loop_has_its_own_numbers_and_copies(device):
    cell = """struct Scale { int factor; };
        __global__ void add(Scale scale, int* sum, const int* more, int step) { *sum += scale.factor * step + *more; }
        __global__ void put(int* out, const int* sum, int at) { out[at] = *sum; }
        int *sum, *more;
        cudaMalloc(&sum, sizeof(int));
        cudaMalloc(&more, sizeof(int));
        for (int step = 0; step < 150; step++) {
            int seen, extra = step / 70;
            cudaMemset(sum, 0, sizeof(int));
            cudaMemcpy(more, &extra, sizeof extra, cudaMemcpyHostToDevice);
            add<<<1, 1>>>(scale, sum, more, step);
            put<<<1, 1>>>(out, sum, step == wrong ? 150 : step);
            cudaMemcpy(&seen, sum, sizeof seen, cudaMemcpyDeviceToHost);
            if (seen != 3 * step + extra) exit(1);
        }"""
    out = np.zeros(150, np.int32)
    names = {"out": out, "scale": {"factor": 3}}
    report = cudamagic.run(cell, names | {"wrong": 135}, device=device)
    assert [(each.code, each.line) for each in report.diagnostics if each.severity == "error"] == [("out-of-bounds", 3)]
    assert not out.any() and sum(each.ran for each in report.launches) == 272
    for _ in range(2):  # on a GPU, the CPU engine leaves more to the quickest way the second time
        report = cudamagic.run(cell, names | {"wrong": -1}, device=device)
        assert report.ok, str(report)
        assert out.tolist() == [3 * step + step // 70 for step in range(150)]


READING = """
__global__ void mix(unsigned* to, const unsigned* from, short step) { *to = *from * 3 + step; }
unsigned *a, *b, *seen = new unsigned, expected = 0;
cudaMalloc(&a, sizeof *a);
cudaMalloc(&b, sizeof *b);
cudaMemset(a, 0, sizeof *a);
for (int step = 0; step < 60; step++) {
    if (step == 50 && mistake == 1) cudaFree(b);
    if (step == 50 && mistake == 2) delete seen;
    int number = step == 50 && mistake == 3 ? 70000 : step, threads = step == 50 && mistake == 4 ? 2048 : 1;
    mix<<<1, threads>>>(step == 50 && mistake == 5 ? &expected : b, a, number);
    cudaMemcpy(seen, b, sizeof *b, cudaMemcpyDeviceToHost);
    if (*seen != (expected = expected * 3 + step)) exit(1);
    unsigned* older = a;
    a = b, b = older;
    if (step % 25 == 0) printf("%d ", step);
}
"""


@pytest.mark.parametrize(
    ("mistake", "codes"),
    [
        (0, []),
        (1, ["use-after-free"]),
        (2, ["runtime-error-ignored"]),
        (3, ["scalar-does-not-fit"]),
        (4, ["block-too-large"]),
        (5, ["host-pointer-to-kernel"]),
    ],
)
def test_a_late_round_of_a_reading_loop_is_checked_for_whatever_is_new(device, mistake, codes):
    report = cudamagic.run(READING, {"mistake": mistake}, device=device)
    assert [each.code for each in report.diagnostics if each.severity != "note"] == codes, str(report)
    assert report.printed == ("0 25 " if codes else "0 25 50 ")
    assert sum(each.ran for each in report.launches) == {0: 60, 2: 51}.get(mistake, 50)

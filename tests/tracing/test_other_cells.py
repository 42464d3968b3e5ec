"""The explaining flags, for Numba's kernels and for whole programs."""

import numpy as np
import pytest
from compilers import needs_nvcc

import cudamagic

PROGRAM = """__global__ void fill(int* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = 2 * i;
}
int main() { int* d; cudaMalloc(&d, 400); fill<<<4, 32>>>(d, 100); cudaDeviceSynchronize(); }"""


@needs_nvcc
def test_a_program_is_traced_and_profiled(device):
    report = cudamagic.run(PROGRAM, trace=(3, 2), profile=True, device=device)
    last = report.traces[0].steps[-1]
    assert (last.writes[0].element, last.writes[0].value, last.lanes) == ("x[98]", 196, (0, 1, 2, 3))
    assert report.profiles[0].totals.global_bytes == 13 * 32
    assert cudamagic.run(PROGRAM, trace=(4, 0), device=device).diagnostics[-1].code == "no-such-thread"
    assert cudamagic.run(PROGRAM, why=("d", 0), device=device).diagnostics[-1].code == "flag-does-not-apply"


@pytest.fixture(scope="module")
def kernels(working_numba):
    from numba import cuda

    @cuda.jit(device=True)
    def square(value):
        return value * value

    @cuda.jit
    def rows(a, out):
        i = cuda.grid(1)
        total = 0.0
        for k in range(a.shape[1]):
            total += square(a[i, k])
        if not i > 3:
            out[i] = total

    @cuda.jit
    def first(a, out):
        out[cuda.grid(1)] = a[cuda.grid(1), 0]

    return {"rows": rows, "first": first}


@pytest.fixture
def names(kernels):
    return {**kernels, "a": np.arange(24, dtype="f4").reshape(8, 3), "out": np.zeros(8, "f4")}


def test_a_numba_kernel_has_its_variables_calls_and_conditions(names, device):
    report = cudamagic.run("rows<<<1, 8>>>(a, out)", names, trace=(0, 3), why=("out", 1), device=device)
    steps = report.traces[0].steps
    assert [step.values["total"] for step in steps if "total" in step.values] == [0, 81, 181, 302]
    assert next((step.function, step.values) for step in steps if step.depth) == ("square", {"value": 9})
    assert [step.condition for step in steps if step.condition is not None] == [True, True, True, False, True]
    assert steps[-1].lanes == (0, 1, 2, 3) and report.why.inputs == {"a": [(1, 0), (1, 1), (1, 2)]}


@pytest.mark.parametrize(("source", "launch"), [("kernel<<<1, 8>>>(a, out)", {}), ("", {"grid": 1, "block": 8})])
def test_numba_kernels_are_compared(names, source, launch):
    tune, expect = {"kernel": [names["rows"], names["first"]]}, {"out": names["a"][:, 0]}
    report = cudamagic.run(source, names, tune=tune, expect=expect, device="cpu", **launch)
    assert [row.ok for row in report.tuning] == [True, False] and "kernel=first" in str(report), report

"""Both builds of a cell or a program see the device's own architecture."""

import numpy as np
import pytest
from compilers import needs_nvcc

import cudamagic
from cudamagic.compiler.toolkit import find_toolkit

MACROS = """__global__ void k(int* y) {
#ifdef __CUDA_ARCH__
    y[0] = __CUDA_ARCH__;
#endif
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || defined(__CUDA_ARCH_FEAT_SM100_ALL) || defined(__CUDA_ARCH_FEAT_SM120_ALL)
    y[1] = 1;
#endif
#if defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ >= 1000
    y[2] = 1;
#endif
}
"""
MAIN = """#include <cstdio>
int main() {
    int *d, y[3];
    cudaMalloc(&d, sizeof y);
    cudaMemset(d, 0, sizeof y);
    k<<<1, 1>>>(d);
    cudaMemcpy(y, d, sizeof y, cudaMemcpyDeviceToHost);
    printf("%d %d %d", y[0], y[1], y[2]);
    cudaFree(d);
}
"""
needs_families = pytest.mark.skipif(find_toolkit().version < (12, 9), reason="families came with CUDA 12.9")


@pytest.mark.parametrize(
    ("model", "options", "seen"),
    [
        ("gtx295", [], [130, 0, 0]),
        ("p100", [], [600, 0, 0]),
        ("t4", [], [750, 0, 0]),
        ("b200", [], [1000, 0, 0]),
        ("rtx5090", [], [1200, 0, 0]),
        ("h100", ["-arch=sm_90a"], [900, 1, 0]),
        ("h100", ["-gencode", "arch=compute_80,code=sm_80", "-gencode=arch=compute_90a,code=sm_90a"], [900, 1, 0]),
        ("sm_90a", [], [900, 1, 0]),
        ("sm_107", [], [1070, 0, 0]),
        pytest.param("sm_120f", [], [1200, 0, 1], marks=needs_families),
        ("a100", ["-arch=sm_90a"], [800, 0, 0]),
        pytest.param("rtx5090", ["--gpu-architecture", "compute_120a"], [1200, 1, 1], marks=needs_families),
        pytest.param("sm_103", ["-arch=sm_100f"], [1030, 0, 1], marks=needs_families),
        ("rtx5090", ["-arch=sm_100f"], [1200, 0, 0]),
    ],
)
def test_a_cell_sees_the_devices_macros(model, options, seen):
    y = np.zeros(3, np.int32)
    report = cudamagic.run(MACROS + "k<<<1, 1>>>(y);", {"y": y}, device=f"cpu:{model}", compiler_options=options)
    assert {each.code for each in report.diagnostics} <= {"registers-unknown"}
    assert y.tolist() == seen


@needs_nvcc
@pytest.mark.parametrize(
    ("model", "options", "printed"),
    [
        ("h100", ["-arch=sm_90a"], "900 1 0"),
        ("b200", ["-gencode arch=compute_100f,code=sm_100"], "1000 0 1"),
        ("sm_100a", [], "1000 1 1"),
        ("sm_107", [], "1070 0 0"),
        ("a100", ["-arch=sm_90a"], "800 0 0"),
    ],
)
def test_a_program_sees_the_devices_macros(model, options, printed):
    report = cudamagic.run(MACROS + MAIN, device=f"cpu:{model}", compiler_options=options)
    assert {each.code for each in report.diagnostics} <= {"registers-unknown"}
    assert report.printed == printed


@pytest.mark.gpu
@pytest.mark.parametrize("sanitize", [True, False])
def test_a_card_takes_the_branch_of_its_own_features(sanitize):
    y = np.zeros(3, np.int32)
    options = [f"-gencode=arch=compute_{each}a,code=sm_{each}a" for each in (90, 100, 120)]
    assert cudamagic.run(
        MACROS, {"y": y}, grid=1, block=1, device="gpu", sanitize=sanitize, compiler_options=options
    ).ok
    assert y[1] == (y[0] in (900, 1000, 1200))


@pytest.mark.parametrize(("model", "option"), [("h100", "-arch=sm_90a"), ("b200", "-arch=sm_100a")])
def test_code_that_needs_a_suffix_gets_it_unless_it_tests_for_one(model, option):
    source = '__global__ void k() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }\nk<<<1, 128>>>();'
    assert cudamagic.run(source, device=f"cpu:{model}").ok
    source = f"#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n#endif\n{source}"
    (error,) = cudamagic.run(source, device=f"cpu:{model}").diagnostics
    assert f"-X {option}" in error.help
    assert cudamagic.run(source, device=f"cpu:{model}", compiler_options=[option]).ok


OLD_BRANCHES = """
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600
__device__ double atomicAdd(double* total, double value) {
    unsigned long long seen, old = 0;
    do {
        seen = old;
        old = atomicCAS((unsigned long long*)total, seen, __double_as_longlong(value + __longlong_as_double(seen)));
    } while (seen != old);
    return __longlong_as_double(old);
}
#endif
__global__ void k(double* sum, int* count) {
    int value = threadIdx.x;
#if __CUDA_ARCH__ < 700
    value = 2 * __shfl_xor(value, 1);
#endif
    atomicAdd(sum, double(value));
    atomicAdd(count, 1);
}
"""


@pytest.mark.parametrize("header", ["cuda_fp16.h", "cooperative_groups.h"])
def test_the_branches_for_an_old_card_run_on_its_model(header):
    values = {"sum": np.zeros(1), "count": np.zeros(1, np.int32)}
    report = cudamagic.run(f"#include <{header}>{OLD_BRANCHES}", values, grid=1, block=32, device="cpu:sm_52")
    assert report.ok, report.diagnostics
    assert (values["sum"][0], values["count"][0]) == (992, 32)


@needs_nvcc
@pytest.mark.parametrize("header", ["cuda_fp16.h", "thrust/device_ptr.h"])
def test_they_run_in_a_program_too(header):
    main = """#include <cstdio>
    __managed__ double sum;
    __managed__ int count;
    int main() { k<<<1, 32>>>(&sum, &count); cudaDeviceSynchronize(); printf("%g %d", sum, count); }"""
    report = cudamagic.run(f"#include <{header}>{OLD_BRANCHES}{main}", device="cpu:sm_52")
    assert (report.ok, report.printed) == (True, "992 32"), report.diagnostics


def test_a_local_array_is_named_and_bounded_on_a_blackwell_model():
    source = "__global__ void k(int* x) { int a[4] = {}, b[2] = {1, 2}; *x = a[*x] + b[1]; }"
    report = cudamagic.run(source, {"x": np.array([4], np.int32)}, grid=1, block=1, device="cpu:b200")
    assert any("reads a[4], but a has 4 elements" in each.message for each in report.diagnostics)

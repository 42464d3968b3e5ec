"""cuBLAS, cuFFT and cuRAND's host API: NumPy's on the CPU engine and in statements, NVIDIA's in a program on a GPU."""

from pathlib import Path

import numpy as np
import pytest
from compilers import needs_nvcc

import cudamagic
from cudamagic.compiler.nvcc import find_nvcc
from cudamagic.runtime.libraries import sobol

SOURCE = Path(__file__).with_name("libraries.cu").read_text(encoding="utf-8")
STATEMENTS = """#include <cublas_v2.h>
#include <cufft.h>
#include <curand.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
void multiply(cublasHandle_t handle, const float* a, const float* b, float* c, int lda) {
    float one = 1, zero = 0;
    cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 2, 8, &one, b, 4, a, lda, &zero, c, 4);
}
curandGenerator_t generator;
curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT);
curandGenerateNormal(generator, a, a.size, 100, 1);
cublasHandle_t handle;
if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) exit(1);
multiply(handle, a, b, c, lda);
twice<<<1, 8>>>(c);
float norm;
cublasSnrm2(handle, 8, c, 1, &norm);
printf("%f", norm);
cufftHandle plan;
cufftPlan2d(&plan, 2, 4, CUFFT_R2C);
cufftExecR2C(plan, c, (cufftComplex*)spectrum);
"""


def play(scene, device):
    report = cudamagic.run(SOURCE, device=device, args=[scene], timeout=60)
    assert report.printed.endswith("done"), report
    return report, [found for found in report.diagnostics if found.severity != "note"]


def arrays():
    a, c = np.zeros((2, 8), np.float32), np.zeros((2, 4), np.float32)
    b, spectrum = np.arange(32, dtype=np.float32).reshape(8, 4), np.zeros((2, 3), np.complex64)
    return {"a": a, "b": b, "c": c, "spectrum": spectrum}


@pytest.mark.parametrize("scene", ["vectors", "matrices", "transforms", "random_numbers", "captured", "mistakes"])
def test_calls_get_nvidias_answers_and_raise_no_alarm(device, scene):
    if "gpu" in device and not all(map(find_nvcc().find_library, ("cublas", "cufft", "curand"))):
        pytest.skip("NVIDIA's libraries are not installed")
    report, found = play(scene, device)
    printed = [line for line in report.printed.splitlines() if "** On entry to" not in line]  # cuBLAS's own complaints
    assert (printed, found) == (["done"], []), report


def test_what_the_libraries_cannot_see_is_named():
    report, found = play("unnoticed", "cpu")
    messages = {each.code: each.message for each in found}
    assert {*messages} == {"library-out-of-bounds", "host-pointer-to-kernel", "stream-race", "missing-synchronize"}, (
        report
    )
    assert "lda = 8" in messages["library-out-of-bounds"] and "wide has 16" in messages["library-out-of-bounds"]


def test_statements_call_the_libraries_between_kernels(device):
    given = arrays()
    report = cudamagic.run(STATEMENTS, given | {"lda": 8}, device=device)
    a, b, c, spectrum = given.values()
    assert report.ok and abs(a.mean() - 100) < 2 and 0.3 < a.std() < 2, report
    np.testing.assert_allclose(c, 2 * a @ b, rtol=1e-5)
    np.testing.assert_allclose(spectrum, np.fft.rfft2(c), atol=0.1)
    assert float(report.printed) == pytest.approx(np.linalg.norm(c))


@pytest.mark.parametrize(("lda", "code"), [(2, "runtime-error-ignored"), (9, "library-out-of-bounds")])
def test_a_wrong_leading_dimension_in_statements_is_named(lda, code):
    (found,) = cudamagic.run(STATEMENTS, arrays() | {"lda": lda}, device="cpu").diagnostics
    assert (found.code, found.line) == (code, 7) and f"ldb = {lda}" in found.message


def test_each_dimension_of_sobols_points_is_evenly_spread():
    cells = sobol.points(256, 256, 50) >> 56
    assert (np.sort(cells) == np.arange(256)).all() and len({row.tobytes() for row in cells}) == 50


def test_a_repeated_call_sees_a_new_factor_a_new_mode_and_freed_memory():
    source = """cublasHandle_t handle;
    cublasCreate(&handle);
    float factor, *y;
    cudaMalloc(&y, 8);
    cudaMemcpy(y, x, 8, cudaMemcpyDefault);
    for (int i = 0; i < 5; i++) {
        factor = i < 2 ? 2 : 3;
        if (i == 4 && mistake == 1) cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE);
        if (i == 4 && mistake == 2) cudaFree(y);
        cublasSscal(handle, 2, &factor, y, 1);
    }
    cudaMemcpy(x, y, 8, cudaMemcpyDefault);"""
    x = np.ones(2, np.float32)
    reports = [cudamagic.run(source, {"x": x, "mistake": each}, device="cpu") for each in range(3)]
    codes = [[each.code for each in report.diagnostics if each.severity == "error"] for report in reports]
    assert codes == [[], ["host-pointer-to-kernel"], ["use-after-free"]] and x.tolist() == [108, 108], reports


@pytest.mark.gpu
def test_what_a_library_writes_to_fresh_memory_is_kept():
    """Fresh memory is marked as unset in the background, and NVIDIA's cuBLAS does not wait for that."""
    if not find_nvcc().find_library("cublas"):
        pytest.skip("NVIDIA's cuBLAS is not installed")
    source = r"""#include <cublas_v2.h>
    #include <cstdio>
    __global__ void unused() {}
    int main() {
        for (int round = 0; round < 4; round++) {
            float *x, given = 3, found = 0;
            size_t n = 1 << 28;
            cudaMalloc(&x, n * sizeof(float));
            cublasSetVector(1, sizeof(float), &given, 1, x + n - 1, 1);
            cudaMemcpy(&found, x + n - 1, sizeof(float), cudaMemcpyDeviceToHost);
            printf("%g ", found);
            cudaFree(x);
        }
    }"""
    assert cudamagic.run(source, device="gpu").printed == "3 3 3 3 "


PRODUCTS = """#include <cublas_v2.h>
#include <cuda_fp16.h>
cublasHandle_t handle; cublasCreate(&handle);
float one = 1, zero = 0, h[16] = {}, *a, *c, *fresh;
cudaMalloc(&a, sizeof h); cudaMalloc(&c, sizeof h); cudaMalloc(&fresh, sizeof h);
cudaMemcpy(a, h, sizeof h, cudaMemcpyHostToDevice);
auto product = [&](const float* left, float* beta, float* out, int size = 4) {
    cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &one, left, 4, a, 4, beta, out, 4);
};
"""
FETCH = "cudaMemcpy(h, c, sizeof h, cudaMemcpyDeviceToHost);"
USES = {
    "right": (None, f"product(a, &zero, c); {FETCH}"),
    "input never copied": ("unset-memory", f"product(fresh, &zero, c); {FETCH}"),
    "output never cleared": ("unset-memory", f"product(a, &one, c); {FETCH}"),
    "passed on": ("unset-memory", f"product(a, &one, fresh); product(fresh, &zero, c); {FETCH}"),
    "a sum for the host": ("unset-memory", "cublasSasum(handle, 16, fresh, 1, h);"),
    "only timed": (None, "for (int i = 0; i < 3; i++) product(fresh, &zero, c);"),
    "warmed up": (None, f"product(fresh, &zero, c); product(a, &zero, c); {FETCH}"),
    "warmed up in managed memory": (
        None,
        "float* m; cudaMallocManaged(&m, sizeof h); product(fresh, &zero, m); product(a, &zero, m);",
    ),
    "left in managed memory": ("unset-memory", "float* m; cudaMallocManaged(&m, sizeof h); product(fresh, &zero, m);"),
    "cleared in a loop": (
        None,
        f"for (int i = 0; i < 6; i++) {{ product(fresh, &zero, c); cudaMemset(c, 0, sizeof h); }} {FETCH}",
    ),
    "another part is fetched": (
        None,
        "cudaMemset(c, 0, sizeof h); product(fresh, &zero, c + 8, 2); cudaMemcpy(h, c, 32, cudaMemcpyDeviceToHost);",
    ),
    "a factor of 0": (None, f"one = 0; product(c, &zero, c); {FETCH}"),
    "in place": ("output-overlaps-input", "product(a, &zero, a);"),
    "blocks of one matrix": (None, "product(a + 8, &one, a + 2, 2);"),
    "batches overlap": (
        "output-overlaps-input",
        """cublasSgemmStridedBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2,
        &one, a, 2, 4, a, 2, 4, &zero, c, 2, 2, 4);""",
    ),
}


def complaints(report):
    return [each.code for each in report.diagnostics if each.severity != "note" and each.code != "compiler-warning"]


@pytest.mark.parametrize("name", USES)
def test_what_a_product_reads_and_writes_in_statements(device, name):
    code, use = USES[name]
    assert complaints(cudamagic.run(PRODUCTS + use, device=device)) == [code] * bool(code)


@needs_nvcc
def test_what_a_product_reads_and_writes_in_a_program():
    includes, _, start = PRODUCTS.partition("cublasHandle_t")
    scenes = "\n".join(f'if (std::string(argv[1]) == "{name}") {{ {use} }}' for name, (_, use) in USES.items())
    source = f"#include <string>\n{includes}int main(int, char** argv) {{ cublasHandle_t{start}{scenes} }}"
    for name, (code, _) in USES.items():
        assert complaints(cudamagic.run(source, device="cpu", args=[name])) == [code] * bool(code), name


@pytest.mark.parametrize(
    ("factor", "inputs", "compute", "code"),
    [
        ("float", "f2", "32F", None),
        ("half", "f2", "16F", None),
        ("float", "f2", "16F", "wrong-argument"),
        ("double", "f2", "32F", "wrong-argument"),
        ("float", "f4", "32F", "wrong-element-type"),
    ],
)
def test_types_that_a_call_is_only_told_of(factor, inputs, compute, code):
    statements = f"""{PRODUCTS} {factor} alpha = 1.f, beta = 0.f;
    cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 4, &alpha, x, CUDA_R_16F, 4, x, CUDA_R_16F, 4,
        &beta, y, CUDA_R_16F, 4, CUBLAS_COMPUTE_{compute}, CUBLAS_GEMM_DEFAULT);"""
    names = {"x": np.ones(16, inputs), "y": np.zeros(16, "f2")}
    assert complaints(cudamagic.run(statements, names, device="cpu")) == [code] * bool(code)
    assert (names["y"] == (0 if code else 4)).all()

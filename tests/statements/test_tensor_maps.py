"""`cuTensorMapEncodeTiled` in statements. Its checks need no GPU; a map that works needs one with TMA."""

import numpy as np
import pytest

import cudamagic

# Each block fetches a tile of 8 rows and 32 columns, adds 1, and stores it through the same map.
KERNELS = r"""
#include <cuda.h>
#include <cudaTypedefs.h>
__device__ void bump(const CUtensorMap* map) {
    __shared__ alignas(128) float tile[8][32];
    __shared__ alignas(8) unsigned long long barrier;
    unsigned at = __cvta_generic_to_shared(tile), gate = __cvta_generic_to_shared(&barrier), is_there = 0;
    int column = blockIdx.x * 32, row = blockIdx.y * 8;
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(gate) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 1024;" :: "r"(gate) : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" :: "r"(at), "l"(map), "r"(column), "r"(row), "r"(gate) : "memory");
    }
    __syncthreads();
    while (!is_there) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(is_there) : "r"(gate) : "memory");
    }
    tile[threadIdx.x / 32][threadIdx.x % 32] += 1;
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (threadIdx.x == 0) {
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                     :: "l"(map), "r"(column), "r"(row), "r"(at) : "memory");
        asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    }
}
__global__ void by_value(const __grid_constant__ CUtensorMap map) { bump(&map); }
__global__ void by_pointer(const CUtensorMap* map) { bump(map); }
"""
SETUP = """CUtensorMap map{}; void* tensor = x; int rank = 2; auto type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
uint64_t sizes[] = {64, 16}, strides[] = {64 * sizeof(float)}; uint32_t box[] = {32, 8}, steps[] = {1, 1};
auto swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;
"""
ENCODE = """
CUresult status = encode(&map, type, rank, tensor, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
    swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE, CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
assert(status == CUDA_SUCCESS);
"""
LAUNCH = "by_value<<<dim3(2, 2), 256>>>(map);"
WAYS = {
    "directly": "\n#define encode cuTensorMapEncodeTiled",
    "through the runtime": """void* found; cudaDriverEntryPointQueryResult result;
        cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &found, cudaEnableDefault, &result);
        assert(result == cudaDriverEntryPointSuccess);
        auto encode = reinterpret_cast<PFN_cuTensorMapEncodeTiled>(found);""",
    "by version, beside a query": """PFN_cuTensorMapEncodeTiled_v12000 encode; cudaDeviceProp properties;
        cudaGetDeviceProperties(&properties, 0);
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault);""",
    "through the driver": """decltype(&cuTensorMapEncodeTiled) encode; CUdriverProcAddressQueryResult result; cuInit(0);
        cuGetProcAddress("cuTensorMapEncodeTiled", (void**)&encode, 12000, CU_GET_PROC_ADDRESS_DEFAULT, &result);""",
}


@pytest.fixture
def x():
    return np.arange(16 * 64, dtype="f4").reshape(16, 64)


@pytest.fixture
def hopper():
    report = cudamagic.run("cudaDeviceProp p; cudaGetDeviceProperties(&p, 0); return p.major < 9;", device="gpu")
    if not report.ok:
        pytest.skip("the GPU has no tensor maps")


def source(before="", way="directly", after=LAUNCH):
    return f"{KERNELS}{SETUP}{before}\n{WAYS[way]}{ENCODE}{after}"


def loud(report):
    return [each for each in report.diagnostics if each.severity != "note"]


@pytest.mark.parametrize("way", WAYS)
def test_the_cpu_engine_asks_for_a_gpu_at_the_call(x, way):
    text = source(way=way)
    (error,) = loud(cudamagic.run(text, {"x": x}, device="cpu:h100"))
    assert error.code == "needs-gpu" and "status = encode(" in text.splitlines()[error.line - 1]


MISTAKES = {
    "sizes[1] = 17;": ("copy-out-of-bounds", "4352 bytes of x"),
    "sizes[0] = 16, sizes[1] = 64;": ("copy-out-of-bounds", "sizes [16, 64] and strides [256]"),
    "tensor = x + 4;": ("copy-out-of-bounds", "from byte 16"),
    "tensor = x + 1;": ("runtime-error-ignored", "byte 4"),
    "tensor = sizes;": ("runtime-error-ignored", "not in device memory"),
    "cudaMalloc(&tensor, 4096); cudaFree(tensor);": ("use-after-free", "tensor"),
    "type = CU_TENSOR_MAP_DATA_TYPE_FLOAT16;": ("copy-changes-type", "4 bytes"),
    "rank = 0;": ("runtime-error-ignored", "rank is 0"),
    "strides[0] = 100;": ("runtime-error-ignored", "globalStrides[0] is 100"),
    "box[1] = 257;": ("runtime-error-ignored", "boxDim[1] is 257"),
    "box[0] = 3;": ("runtime-error-ignored", "12 bytes"),
    "swizzle = CU_TENSOR_MAP_SWIZZLE_64B;": ("runtime-error-ignored", "at most 16"),
    'cuGetProcAddress("cuMemAlloc", &tensor, 12000, 0);': ("unsupported-call", "cuMemAlloc"),
}


@pytest.mark.parametrize("change", MISTAKES)
def test_a_mistake_is_named_before_the_driver_is_asked(x, change):
    code, words = MISTAKES[change]
    (error,) = loud(cudamagic.run(source(change), {"x": x}, device="cpu:h100"))
    assert (error.code, words in f"{error.message} {error.help}") == (code, True), error


def test_an_older_card_has_no_tensor_maps(x):
    (error,) = loud(cudamagic.run(SETUP + WAYS["directly"] + ENCODE, {"x": x}, device="cpu:a100"))
    assert "compute capability 9.0" in error.message


USES = {
    **{way: source(way=way) for way in WAYS},
    "an allocation": source(
        "cudaMalloc(&tensor, x.nbytes); cudaMemcpy(tensor, x, x.nbytes, cudaMemcpyDefault);",
        after=LAUNCH + "cudaMemcpy(x, tensor, x.nbytes, cudaMemcpyDefault);",
    ),
    "a map in device memory": source(
        after="CUtensorMap* there; cudaMalloc(&there, sizeof map);"
        "cudaMemcpy(there, &map, sizeof map, cudaMemcpyDefault); by_pointer<<<dim3(2, 2), 256>>>(there);"
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize("use", USES)
def test_a_kernel_loads_and_stores_through_a_map(hopper, x, use):
    wanted = x + 1
    report = cudamagic.run(USES[use], {"x": x}, device="gpu", timeout=60)
    assert not loud(report) and (x == wanted).all(), report


@pytest.mark.gpu
@pytest.mark.parametrize("use", ["directly", "an allocation"])
def test_a_map_is_relocated_for_a_benchmark(hopper, x, use):
    wanted = x + 1
    report = cudamagic.run(USES[use], {"x": x}, device="gpu", bench=True, expect={"x": wanted}, timeout=60)
    assert not loud(report) and report.bench.timing.median > 0 and (x == wanted).all(), report


@pytest.mark.gpu
def test_what_only_the_driver_refuses_is_an_error_too(hopper, x):
    (error,) = loud(cudamagic.run(source("type = CUtensorMapDataType(99);"), {"x": x}, device="gpu", timeout=60))
    assert "the driver refuses" in error.message

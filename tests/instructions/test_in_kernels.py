"""What the differential test cannot show: pointers, memory, odd operands, and values that its rows miss."""

import numpy as np
import pytest
from instructions.recording import capability

import cudamagic


@pytest.fixture
def hopper(device):
    if device == "gpu" and capability() < (9, 0):
        pytest.skip("needs compute capability 9.0")
    return "cpu:h100" if device == "cpu" else device


def run(device, source, **flags):
    values = {"out": np.zeros(8, "i8"), "x": np.arange(8, dtype="i4"), "f": np.zeros(8, "f4")}
    report = cudamagic.run(source, values, **{"grid": 1, "block": 1, "device": device, **flags})
    return [each.code for each in report.diagnostics if each.severity == "error"] or values["out"].tolist()


def test_each_pointer_is_in_one_space(hopper):
    source = """__constant__ int table[4];
    __device__ int counter;
    #pragma pack(1)
    struct Packed { char tag; int* pointer; };
    __device__ Packed packed = {1, &counter};
    __global__ void k(long long* out, int* x) {
        __shared__ int tile[100];
        int own[4];
        const void* pointers[] = {out, tile, own, table + 1, packed.pointer, nullptr};
        for (int i = 0; i < 6; i++) {
            const void* p = pointers[x[i]];
            out[i] = __isGlobal(p) + 10 * __isShared(p) + 100 * __isLocal(p) + 1000 * __isConstant(p);
        }
        out[6] = packed.pointer == &counter;
        unsigned size;
        asm("mov.u32 %0, %%total_smem_size;" : "=r"(size));
        out[7] = size;
    }"""
    assert run(hopper, source) == [1, 10, 100, 1000, 1, 1, 1, 512]


def test_a_32_bit_shared_address_keeps_its_block(hopper):
    source = """__global__ void __cluster_dims__(2) k(long long* out) {
        __shared__ int mine;
        mine = 10 + blockIdx.x;
        __cluster_barrier_arrive(), __cluster_barrier_wait();
        void* other = __cluster_map_shared_rank(&mine, 1 - blockIdx.x);
        unsigned cut = __cvta_generic_to_shared(other), mapped, first, second;
        asm("mapa.shared::cluster.u32 %0, %1, 1;" : "=r"(mapped) : "r"(cut));
        asm volatile("ld.shared::cluster.b32 %0, [%1];" : "=r"(first) : "r"(cut) : "memory");
        asm volatile("ld.shared::cluster.b32 %0, [%1];" : "=r"(second) : "r"(mapped) : "memory");
        __cluster_barrier_arrive(), __cluster_barrier_wait();
        out += 4 * blockIdx.x;
        out[0] = first, out[1] = second, out[2] = __cluster_query_shared_rank(other);
        out[3] = __isCtaShared(other) + 10 * __isCtaShared(&mine) + 100 * __isClusterShared(other);
    }"""
    assert run(hopper, source, grid=2) == [11, 11, 1, 110, 10, 11, 0, 110]


def test_atomics(hopper):
    source = """struct __align__(16) Wide { long long low, high; };
    __global__ void k(long long* out, int* x, float* f) {
        out[2] = atomicCAS((Wide*)out, Wide{0, 0}, Wide{3, 4}).high + atomicCAS((Wide*)out, Wide{3, 0}, Wide{}).high;
        __shared__ float sum;
        sum = 0;
        for (int i = 0; i < 2; i++) atomicAdd(x[i] ? f : &sum, 0x1p-149f);
        out[3] = __float_as_int(sum), out[4] = __float_as_int(f[0]);
        atomicAdd((float2*)f + 1, make_float2(5, 6));
        out[5] = atomicAdd((float4*)f, make_float4(1, 1, 1, 1)).w, out[6] = f[2];
    }"""
    assert run(hopper, source) == [3, 4, 4, 1, 0, 6, 6, 0]


def test_a_vector_atomic_is_aligned_as_a_whole():
    source = "__global__ void k(float* f) { atomicAdd((float4*)(f + 1), make_float4(1, 2, 3, 4)); }"
    assert run("cpu:h100", source) == ["misaligned-access"]


def test_inline_assembly_with_constant_expressions(device):
    source = """__global__ void k(long long* out, int* x) {
        int value;
        asm("ld.global.b32 %0, [%1 + 2*4 + (1 << 2)]; /* three; */" : "=r"(value) : "l"(x));
        out[0] = value;
        asm("lop3.b32 %0, %1, 5, 8, (0xf0 & 0xcc) | 0xaa;" : "=r"(value) : "r"(value));
        if (x[0]) asm("mov.b32 %0, 7 / 2;" : "=r"(value));
        out[1] = value;
    }"""
    assert run(device, source)[:2] == [3, 9]


def test_what_ftz_leaves_alone(device):
    source = """__global__ void k(long long* out, int* x) {
        double inverse;
        asm("rcp.rn.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(0x1p1023 * x[1]));
        out[0] = inverse == 0x1p-1023;
        unsigned products;  // a little under the smallest normal, and a little further under it
        asm("mul.ftz.f16x2 %0, %1, %2;" : "=r"(products) : "r"(0x04010400 * x[1]), "r"(0x3bfe3bff));
        out[1] = products;
    }"""
    assert run(device, source)[:2] == [1, 0x04000000]


def test_a_vector_register_is_refused():
    source = """__global__ void k(long long* out, int* x) {
        asm volatile("{ .reg .v2 .b32 v; ld.v2.b32 v, [%1]; st.v2.b32 [%0], v; }" :: "l"(out), "l"(x) : "memory");
    }"""
    assert run("cpu", source) == ["unsupported-instruction"]

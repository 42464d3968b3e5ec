//// named barriers: a producer and a consumer, whose last arrival nobody awaits
// given: out = np.zeros((3, 32), "i4")
// then: (out.T == [3, 23, 43]).all()
__global__ void relay(int* out) {
    __shared__ int slot[32];
    int lane = threadIdx.x % 32;
    for (int round = 0; round < 2; round++) {
        if (threadIdx.x < 32) {
            if (round) asm volatile("bar.sync 2, 64;" ::: "memory");  // deadlock: 64 => 96
            slot[lane] = blockIdx.x * 10 + round + 1;
            asm volatile("bar.arrive 1, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[blockIdx.x * 32 + lane] += slot[lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}
relay<<<3, 64>>>(out);

//// named barriers: a warp arrives once all its lanes have, and a count admits only so many warps
// given: out = np.zeros((2, 128), "i4")
// then: list(out[0, :32]) == list(range(32, 64)) and (out[1] == 64).all()
__global__ void late(int* out) {
    __shared__ int slot[32], flag;
    int t = threadIdx.x;
    if (t == 0) flag = 0;
    __syncthreads();
    if (t < 32) {
        asm volatile("barrier.sync 1, 64;" ::: "memory");
        out[t] = slot[t];
    } else if (t < 64) {
        if (t >= 48) while (!atomicOr(&flag, 0)) {}
        slot[t - 32] = t;
        asm volatile("barrier.arrive 1, 64;" ::: "memory");
    } else {
        atomicExch(&flag, 1);
    }
    __syncthreads();
    asm volatile("{ .reg .pred p; setp.eq.u32 p, 0, 0; bar.red.popc.u32 %0, 2, 64, p; }" : "=r"(out[128 + t]));
}
late<<<1, 128>>>(out);

//// a cluster's barrier opens when all have arrived, whether or not they wait yet
// given: out = np.zeros(1, "i4")
// then: out[0] == 32
__global__ void __cluster_dims__(2) split(int* out) {
    asm volatile("barrier.cluster.arrive;");
    if (blockIdx.x == 0) while (!atomicAdd(out, 0)) {}
    asm volatile("barrier.cluster.wait;");
    if (blockIdx.x == 1) atomicAdd(out, 1);  // deadlock
}
split<<<2, 32>>>(out);

//// a barrier object's pending count, and a bulk prefetch
// given: out = np.zeros(4, "i4")
// then: out[0] == 5
__global__ void pending(int* out) {
    __shared__ unsigned long long barrier;
    unsigned long long token;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], 16;" :: "l"(out));
    asm volatile("mbarrier.init.b64 [%0], 5;" :: "l"(&barrier));
    asm volatile("mbarrier.arrive.noComplete.b64 %0, [%1], 2;" : "=l"(token) : "l"(&barrier));
    asm volatile("mbarrier.pending_count.b64 %0, %1;" : "=r"(*out) : "l"(token));
}
pending<<<1, 1>>>(out);

//// warp sums of a ragged end, with a computed mask and with neutral values
// given: x = integers(50) + 1; out = np.zeros(2, "i4")
// then: list(out) == [x.sum()] * 2
__device__ int warp_sum(unsigned mask, int v) {
    for (int d = 16; d; d /= 2) v += __shfl_down_sync(mask, v, d);
    return v;
}
__global__ void sums(const int* x, int* out, int n) {
    int t = threadIdx.x, v = t < n ? x[t] : 0;
    int padded = warp_sum(0xffffffff, v);
    unsigned mask = __ballot_sync(0xffffffff, t < n);
    if (t >= n) return;
    int masked = warp_sum(mask, v);  // bad-warp-mask: (mask => (0xffffffff
    if (t % 32 == 0) { atomicAdd(out, padded); atomicAdd(out + 1, masked); }
}
sums<<<1, 64>>>(x, out, 50);

//// asynchronous copies, three stages ahead
// given: x = integers(9, 64); out = np.zeros((3, 64), "i4")
// then: (out == x[:6].sum(0)[::-1]).all()
#include <cuda_pipeline.h>
__global__ void stages(const int* x, int* out) {
    __shared__ int stage[4][64];
    int t = threadIdx.x;
    for (int k = -3; k < 6; k++) {
        __pipeline_wait_prior(2);  // race: 2 => 3
        __syncthreads();  // race
        __pipeline_memcpy_async(&stage[(k + 3) % 4][t], x + (k + 3) * 64 + t, 4);
        __pipeline_commit();  // race
        if (k >= 0) out[blockIdx.x * 64 + t] += stage[k % 4][63 - t];
    }
}
stages<<<3, 64>>>(x, out);

//// asynchronous copies, small and in bulk, that report to a barrier
// given: x = integers(3, 64); out = np.zeros((2, 64), "i4")
// then: (out == x.sum(0) + x.sum(0)[::-1]).all()
#include <cuda/barrier>
__global__ void reported(const int* x, int* out) {
    __shared__ __align__(16) int own[64], whole[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    int t = threadIdx.x;
    if (t == 0) init(&barrier, 64);
    for (int k = 0; k < 3; k++) {
        __syncthreads();
        cuda::memcpy_async(own + t, x + k * 64 + t, 4, barrier);
        if (t == 0) cuda::memcpy_async(whole, x + k * 64, cuda::aligned_size_t<16>(256), barrier);
        barrier.arrive_and_wait();  // race: barrier.arrive_and_wait() => __syncthreads()
        out[blockIdx.x * 64 + t] += own[t] + whole[63 - t];
    }
}
reported<<<2, 64>>>(x, out);

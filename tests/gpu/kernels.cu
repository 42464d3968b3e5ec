// Correct kernels that reach memory in many ways. Each is launched as <<<8, 256, 1024>>>(x, y, 2048).
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#define KERNEL(name) __global__ void name(const float* x, float* y, int n)
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

__constant__ float weights[5] = {0.1f, 0.2f, 0.4f, 0.2f, 0.1f};
__device__ float scratch[2048];
__device__ float* saved[2048];

KERNEL(polynomial) { float v = x[INDEX]; y[INDEX] = v * v + 0.3f * v - 1; }

KERNEL(store_between_product_and_sum) {
    int i = INDEX;
    float product = x[i] * x[n - 1 - i];
    scratch[i] = x[i];
    y[i] = product + x[(i + 7) % n];
}

KERNEL(shared_product) {
    int i = INDEX;
    float product = x[i] * 1.7f;
    scratch[i] = product + x[n - 1 - i];
    y[i] = product - x[i / 2] + scratch[i];
}

KERNEL(stencil) {
    __shared__ float tile[260];
    int i = INDEX, t = threadIdx.x;
    tile[t + 2] = x[i];
    if (t < 2) tile[t] = i >= 2 ? x[i - 2] : 0, tile[t + 258] = i + 256 < n ? x[i + 256] : 0;
    __syncthreads();
    float sum = 0;
    for (int k = 0; k < 5; k++) sum += weights[k] * tile[t + k];
    y[i] = sum;
}

KERNEL(tree) {
    extern __shared__ float part[];
    int t = threadIdx.x;
    part[t] = x[INDEX] * x[INDEX];
    for (int step = 128; step; step /= 2) {
        __syncthreads();
        if (t < step) part[t] += part[t + step];
    }
    if (!t) y[blockIdx.x] = part[0];
}

KERNEL(warp_sum) {
    auto warp = cooperative_groups::tiled_partition<32>(cooperative_groups::this_thread_block());
    float v = x[INDEX] * 0.7f;
    for (int step = 16; step; step /= 2) v += warp.shfl_down(v, step);
    if (!warp.thread_rank()) y[INDEX / 32] = v;
}

KERNEL(vectors) {
    if (INDEX >= n / 4) return;
    float4 v = ((const float4*)x)[INDEX];
    ((float4*)y)[INDEX] = {v.x * v.y + v.z, v.y * v.z - v.w, v.x / v.w + 1, sqrtf(v.x) * v.y + 2};
}

KERNEL(walking_pointers) {
    const float* end = x + n;
    float* to = y + INDEX % 16;
    if (INDEX < 16) for (const float* from = x + INDEX; from < end; from += 16, to += 16) *to = *from * 3 + 1;
}

KERNEL(one_based) {
    const float* from = x - 1;
    float* to = y - 1;
    to[INDEX + 1] = from[n - INDEX] * from[INDEX + 1];
}

KERNEL(swapped_buffers) {
    __shared__ float first[256], second[256];
    float *from = first, *to = second;
    int t = threadIdx.x;
    from[t] = x[INDEX];
    for (int step = 1; step < n / 8; step *= 2) {
        __syncthreads();
        to[t] = t >= step ? from[t] + 0.5f * from[t - step] : from[t];
        float* was = from; from = to; to = was;
    }
    y[INDEX] = from[t];
}

KERNEL(either_array) {
    int i = INDEX;
    float* to = x[i] > 0.5f ? y : scratch;
    to[i] = x[i] * x[i] + 1;
}

KERNEL(loaded_pointer) {
    ((float* volatile*)saved)[INDEX] = y + n;
    float* end = ((float* volatile*)saved)[INDEX];
    end[-1 - (int)INDEX] = x[INDEX] * 0.3f + x[n - 1 - INDEX];
}

KERNEL(distance_between_arrays) {
    long long apart = (const char*)y - (const char*)x;
    *(float*)((const char*)(x + INDEX) + apart) = x[INDEX] + 1;
}

KERNEL(aligned_up) {
    float* start = (float*)(((size_t)(y + 1) + 15) & ~(size_t)15);
    if (INDEX < n - 4) start[INDEX] = x[INDEX];
}

KERNEL(local_array) {
    float window[16];
    for (int k = 0; k < 16; k++) window[k] = x[(INDEX + k) % n];
    window[int(x[INDEX] * 15)] *= 1.3f;
    float sum = 0;
    for (int k = 0; k < n / 128; k++) sum += window[k] * window[15 - k];
    y[INDEX] = sum;
}

__device__ __noinline__ void accumulate(float* to, const float* from, int count) {
    for (int k = 0; k < count; k++) *to += from[k] * from[k];
}

KERNEL(calls) {
    __shared__ float held[256];
    float own = 0;
    held[threadIdx.x] = 1;
    accumulate(&own, x, 5);
    accumulate(held + threadIdx.x, &own, 1);
    accumulate(y + INDEX, held + threadIdx.x, 1);
}

KERNEL(heap) {
    if (threadIdx.x) return;
    float* own = (float*)malloc(16 * sizeof(float));
    for (int k = 0; k < 16; k++) own[k] = x[k + blockIdx.x];
    y[blockIdx.x] = own[n % 15] * own[3] + own[4];
    free(own);
}

KERNEL(histogram) { atomicAdd(y + int(x[INDEX] * 63), 1.f); }

KERNEL(halves) {
    __half2 v = __floats2half2_rn(x[INDEX], x[n - 1 - INDEX]);
    ((__half2*)y)[INDEX] = v * v + v;
}

KERNEL(functions) {
    float v = x[INDEX];
    y[INDEX] = sinf(v * 1e6f) * expf(v) + powf(v, 1.5f) * __fdividef(v, 3 + v) + float(cos(v * 1e12) * v + 0.1);
}

KERNEL(asynchronous_copy) {
    __shared__ float tile[256];
    __pipeline_memcpy_async(tile + threadIdx.x, x + INDEX, sizeof(float));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    y[INDEX] = tile[255 - threadIdx.x] * tile[threadIdx.x] + 1;
}

KERNEL(tensor_cores) {
    using namespace nvcuda::wmma;
    __shared__ __align__(32) __half tile[256];
    tile[threadIdx.x] = x[INDEX];
    __syncthreads();
    if (threadIdx.x >= 32) return;
    fragment<matrix_a, 16, 16, 16, __half, row_major> a;
    fragment<matrix_b, 16, 16, 16, __half, col_major> b;
    fragment<accumulator, 16, 16, 16, float> c;
    fill_fragment(c, 0);
    load_matrix_sync(a, tile, 16);
    load_matrix_sync(b, tile, 16);
    mma_sync(c, a, b, c);
    store_matrix_sync(y + 16 * blockIdx.x, c, n / 16, mem_row_major);
}

KERNEL(register_tiles) {
    float sums[8][8] = {};
    for (int k = 0; k < n / 64; k++)
        for (int row = 0; row < 8; row++)
            for (int column = 0; column < 8; column++) sums[row][column] += x[k * 64 + row + threadIdx.x % 8] * x[k * 32 + column];
    if (INDEX < 32)
        for (int row = 0; row < 8; row++)
            for (int column = 0; column < 8; column++) {
                float& out = y[INDEX * 64 + row * 8 + column];
                out = 0.7f * sums[row][column] + 0.3f * out;
            }
}

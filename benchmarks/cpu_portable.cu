// The kernels of cpu_beside_pocl.py. Each is compiled as CUDA for the engine and as OpenCL C for PoCL.

#ifdef __CUDACC__
#include <mma.h>
#define KERNEL(name) extern "C" __global__ void name(const float* a, const float* b, float* c, int n)
#define LOCAL(axis) (int)(axis ? threadIdx.y : threadIdx.x)
#define GROUP(axis) (int)(axis ? blockIdx.y : blockIdx.x)
#define GLOBAL(axis) (GROUP(axis) * (int)(axis ? blockDim.y : blockDim.x) + LOCAL(axis))
#else
#define KERNEL(name) __kernel void name(__global const float* a, __global const float* b, __global float* c, int n)
#define LOCAL(axis) (int)get_local_id(axis)
#define GROUP(axis) (int)get_group_id(axis)
#define GLOBAL(axis) (int)get_global_id(axis)
#define __shared__ __local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define atomicAdd atomic_add
#endif

KERNEL(saxpy) {
    int i = GLOBAL(0);
    if (i < n) c[i] = 2 * a[i] + b[i];
}

KERNEL(stencil) {
    int x = GLOBAL(0), y = GLOBAL(1), i = y * n + x;
    if (x < 1 || y < 1 || x > n - 2 || y > n - 2) return;
    c[i] = (a[i - n] + a[i - 1] + a[i + 1] + a[i + n]) * 0.25f;
}

KERNEL(naive_matmul) {
    int column = GLOBAL(0), row = GLOBAL(1);
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

KERNEL(tiled_matmul) {
    __shared__ float left[16][16], right[16][16];
    int x = LOCAL(0), y = LOCAL(1), column = GLOBAL(0), row = GLOBAL(1);
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// A block of 16 x 16 threads makes 64 x 64 elements.
KERNEL(register_matmul) {
    __shared__ float left[64 * 8], right[8 * 64];
    int x = LOCAL(0), y = LOCAL(1), top = GROUP(1) * 64, side = GROUP(0) * 64;
    float sums[4][4] = {{0}};
    for (int start = 0; start < n; start += 8) {
        for (int i = y * 16 + x; i < 64 * 8; i += 256) {
            left[i] = a[(top + i / 8) * n + start + i % 8];
            right[i] = b[(start + i / 64) * n + side + i % 64];
        }
        __syncthreads();
        for (int k = 0; k < 8; k++) {
            float down[4], across[4];
            for (int i = 0; i < 4; i++) down[i] = left[(y * 4 + i) * 8 + k], across[i] = right[k * 64 + x * 4 + i];
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++) sums[i][j] += down[i] * across[j];
        }
        __syncthreads();
    }
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) c[(top + y * 4 + i) * n + side + x * 4 + j] = sums[i][j];
}

// The inputs hold halves. A warp makes 16 x 16 elements; OpenCL has no tensor cores, so there each lane makes 8.
KERNEL(tensor_matmul) {
    int top = GLOBAL(1) * 16, side = GLOBAL(0) / 32 * 16;
#ifdef __CUDACC__
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0.0f);
    for (int k = 0; k < n; k += 16) {
        load_matrix_sync(left, (const half*)a + top * n + k, n);
        load_matrix_sync(right, (const half*)b + k * n + side, n);
        mma_sync(sums, left, right, sums);
    }
    store_matrix_sync(c + top * n + side, sums, n, mem_row_major);
#else
    int column = side + GLOBAL(0) % 16;
    for (int row = top + GLOBAL(0) % 32 / 16; row < top + 16; row += 2) {
        float sum = 0;
        for (int k = 0; k < n; k++)
            sum += vload_half(row * n + k, (__global half*)a) * vload_half(k * n + column, (__global half*)b);
        c[row * n + column] = sum;
    }
#endif
}

KERNEL(tree_reduction) {
    __shared__ float sums[256];
    int t = LOCAL(0);
    sums[t] = a[GLOBAL(0)];
    for (int width = 128; width; width /= 2) {
        __syncthreads();
        if (t < width) sums[t] += sums[t + width];
    }
    if (t == 0) c[GROUP(0)] = sums[0];
}

KERNEL(scan) {
    __shared__ float sums[256];
    int t = LOCAL(0);
    sums[t] = a[GLOBAL(0)];
    for (int distance = 1; distance < 256; distance *= 2) {
        __syncthreads();
        float earlier = t >= distance ? sums[t - distance] : 0;
        __syncthreads();
        sums[t] += earlier;
    }
    c[GLOBAL(0)] = sums[t];
}

KERNEL(bitonic_sort) {
    __shared__ float keys[256];
    int t = LOCAL(0);
    keys[t] = a[GLOBAL(0)];
    __syncthreads();
    for (int size = 2; size <= 256; size *= 2)
        for (int distance = size / 2; distance; distance /= 2) {
            int other = t ^ distance;
            if (other > t) {
                float mine = keys[t], theirs = keys[other];
                if ((mine > theirs) == !(t & size)) keys[t] = theirs, keys[other] = mine;
            }
            __syncthreads();
        }
    c[GLOBAL(0)] = keys[t];
}

KERNEL(gaussians) {
    float x = a[GLOBAL(0)], density = 0;
    for (int k = 0; k < 16; k++) density += exp(-0.5f * (x - 0.1f * k) * (x - 0.1f * k));
    c[GLOBAL(0)] = density;
}

KERNEL(n_body) {
    int i = GLOBAL(0);
    float x = a[i], y = b[i], pull = 0;
    for (int j = 0; j < n; j++) {
        float dx = a[j] - x, dy = b[j] - y, nearness = 1 / sqrt(dx * dx + dy * dy + 0.01f);
        pull += nearness * nearness * nearness;
    }
    c[i] = pull;
}

KERNEL(mandelbrot) {
    float real = 3.0f * GLOBAL(0) / n - 2, imaginary = 2.0f * GLOBAL(1) / n - 1, x = 0, y = 0;
    int rounds = 0;
    for (; rounds < 200 && x * x + y * y < 4; rounds++) {
        float next = x * x - y * y + real;
        y = 2 * x * y + imaginary;
        x = next;
    }
    c[GLOBAL(1) * n + GLOBAL(0)] = rounds;
}

KERNEL(histogram) {
    __shared__ int bins[256];
    bins[LOCAL(0)] = 0;
    __syncthreads();
    for (int i = GLOBAL(0); i < n; i += n / 16) atomicAdd(&bins[(int)(a[i] * 255)], 1);
    __syncthreads();
    c[GLOBAL(0)] = bins[LOCAL(0)];
}

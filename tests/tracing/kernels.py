"""Cells that the tests of `--trace` and `--why` share, so that each is compiled once."""

import numpy as np

MATMUL = """__global__ void matmul(const float* a, const float* b, float* c, int n, int depth) {
    __shared__ float p[4][4], q[4][4];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 4 + y, column = blockIdx.x * 4 + x;
    float sum = 0;
    for (int t = 0; t < n; t += 4) {
        p[y][x] = a[row * n + t + x]; q[y][x] = b[(t + y) * n + column];
        __syncthreads();
        for (int k = 0; k < depth; k++) sum += p[y][k] * q[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}
matmul<<<dim3(2, 2), dim3(4, 4)>>>(a, b, c, 8, depth);"""

TOTAL = """__device__ float warp_sum(float v) {
    for (int d = 16; d > 0; d /= 2)
        v += __shfl_down_sync(~0u, v, d);
    return v;
}
__global__ void total(const float* x, float* out, int n) {
    float s = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        if (i == 5184) continue;
        s += x[i];
    }
    s = warp_sum(s);
    if (threadIdx.x % 32 == 0) atomicAdd(out, s);
}
__global__ void twice(const float* source, float* x) { int i = blockIdx.x * 128 + threadIdx.x; x[i] = 2 * source[i]; }
twice<<<64, 128>>>(source, x);
total<<<2, 64>>>(x, out, n);"""


def matrices(depth=4):
    a, b = np.random.default_rng(0).random((2, 8, 8), "f4")
    return {"a": a.copy(), "b": b.copy(), "c": np.zeros((8, 8), "f4"), "depth": depth}


def vectors(n=8192):
    return {"source": np.ones(8192, "f4"), "x": np.zeros(8192, "f4"), "out": np.zeros(1, "f4"), "n": n}

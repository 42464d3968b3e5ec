// What random statements launch. All arithmetic wraps, so every result is defined.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

struct Span {
    unsigned* data;
    int size;
};
__constant__ unsigned salt[2];

__global__ void fill(unsigned* to, unsigned seed, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) to[i] = (seed + i) * 2654435761u >> 7;
}

__global__ void mix(unsigned* to, const unsigned* from, unsigned factor, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        to[i] = to[i] * factor + (from[n - 1 - i] ^ salt[i % 2]);
}

template <int SHIFT>
__global__ void scramble(Span span, double bias) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < span.size) span.data[i] ^= (span.data[i] >> SHIFT) + (unsigned)bias;
}

__global__ void add_up(unsigned* total, const unsigned* from, int n) {
    extern __shared__ unsigned partial[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    partial[threadIdx.x] = i < n ? from[i] : 0;
    for (int stride = blockDim.x / 2; stride; stride /= 2) {
        __syncthreads();
        if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
    }
    if (threadIdx.x == 0) atomicAdd(total, partial[0]);
}

__global__ void show(const unsigned* from) { printf("kernel %u\n", *from); }

unsigned checksum(const unsigned* values, int n) {
    unsigned sum = 0;
    for (int i = 0; i < n; i++) sum = sum * 31 + values[i];
    return sum;
}

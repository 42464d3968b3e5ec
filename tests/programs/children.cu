// Kernels that launch kernels. The first argument chooses a mistake, or none.
#include <cstdio>

extern __device__ int calls;
__device__ int twice(int);
__global__ void other_file(int* x, int n);
int own_count();
static __device__ int own = 10;

struct Step { char tag; double by; };

__global__ void append(int* x, int digit) { *x = *x * 10 + digit; }
__global__ void nested(int* x) {
    append<<<1, 1, 0, cudaStreamTailLaunch>>>(x, 3);
    append<<<1, 1, 0, cudaStreamFireAndForget>>>(x, 2);
}
__global__ void ordered(int* x) {
    append<<<1, 1, 0, cudaStreamTailLaunch>>>(x, 4);
    append<<<1, 1, 0, cudaStreamTailLaunch>>>(x, 5);
    append<<<1, 1>>>(x, 1);
    nested<<<1, 1>>>(x);
}

__global__ void halve(int* x, int n) {
    x[threadIdx.x] += x[threadIdx.x + n];
    __syncthreads();
    if (threadIdx.x == 0 && n > 1) halve<<<1, n / 2>>>(x, n / 2);
}

__global__ void fill(int* x, Step step) { x[threadIdx.x] = step.tag + step.by * threadIdx.x; }
__global__ void release(int* scratch) { cudaFree(scratch); }
__global__ void staged(int* x) {
    cudaStream_t stream;
    int* scratch;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&scratch, 16);
    fill<<<1, 4, 0, stream>>>(scratch, Step{1, 2.0});
    cudaMemcpyAsync(x, scratch, 16, cudaMemcpyDeviceToDevice, stream);
    cudaMemsetAsync(x + 1, 0, 4, stream);
    release<<<1, 1, 0, stream>>>(scratch);
    cudaStreamDestroy(stream);
    printf("%s\n", cudaGetErrorName(cudaGetLastError()));
}

__global__ void across(int* x) {
    x[0] = twice(own);
    x[1] = calls;
    other_file<<<1, 1>>>(x + 2, 1);
}

__global__ void wrong(int* x, int* local, char mistake) {
    __shared__ int tile[4];
    if (threadIdx.x != 2) return;
    if (mistake == 'b') fill<<<1, 2048>>>(x, Step{});
    if (mistake == 'o') fill<<<1, 65>>>(x, Step{});
    if (mistake == 's') fill<<<1, 4>>>(local ? local : tile, Step{});
    if (mistake == 'r') append<<<1, 64>>>(x, 1);
    if (mistake == 'c') cudaMemsetAsync(x, 0, 260);
    if (mistake == 'h') append<<<1, 1, 0, (cudaStream_t)x>>>(x, 1);
    if (mistake == 'l') other_file<<<1, 1>>>(x, 4);
}

int main(int count, char** words) {
    int* x;
    cudaMallocManaged(&x, 64 * sizeof(int));
    for (int i = 0; i < 64; i++) x[i] = i;
    if (count > 1) {
        wrong<<<1, 4>>>(x, nullptr, words[1][0]);
        return cudaDeviceSynchronize();
    }
    ordered<<<1, 1>>>(x);
    cudaDeviceSynchronize();
    printf("%d\n", x[0]);
    x[0] = 0;
    halve<<<1, 32>>>(x, 32);
    cudaDeviceSynchronize();
    printf("%d\n", x[0]);
    staged<<<1, 1>>>(x);
    cudaDeviceSynchronize();
    printf("%d %d %d %d\n", x[0], x[1], x[2], x[3]);
    across<<<1, 1>>>(x);
    cudaDeviceSynchronize();
    int made;
    cudaMemcpyFromSymbol(&made, calls, sizeof made);
    printf("%d %d %d %d %d\n", x[0], x[1], x[2], made, own_count());
}

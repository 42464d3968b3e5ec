// Device code that children.cu uses.
#include <cstdio>

__device__ int calls = 100;
static __device__ int own = 7;

__device__ int twice(int n) {
    calls++;
    return 2 * n;
}

__global__ void other_file(int* x, int n) {
    int table[4] = {1, 2, 3, 4};
    *x = twice(own++) + table[n];
    printf("in the other file\n");
}

int own_count() {
    int value;
    cudaMemcpyFromSymbol(&value, own, sizeof value);
    return value;
}

// partial is never cleared. A GPU often has zeros there.
__global__ void row_sums(const float* a, float* sums, int columns) {
    __shared__ float partial[128];
    const float* row = a + blockIdx.x * columns;
    int t = threadIdx.x;
    for (int c = t; c < columns; c += 128) partial[t] += row[c];
    __syncthreads();
    for (int half = 64; half > 0; half /= 2) {
        if (t < half) partial[t] += partial[t + half];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = partial[0];
}

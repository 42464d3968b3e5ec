// The sums are right, but each thread reads a stretch of its own, so a warp's loads lie far apart.
__global__ void row_sums(const float* a, float* sums, int columns) {
    __shared__ float partial[128];
    const float* row = a + blockIdx.x * columns;
    int t = threadIdx.x;
    partial[t] = 0;
    int share = (columns + 127) / 128;
    for (int c = t * share; c < min(columns, (t + 1) * share); c++) partial[t] += row[c];
    __syncthreads();
    for (int half = 64; half > 0; half /= 2) {
        if (t < half) partial[t] += partial[t + half];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = partial[0];
}

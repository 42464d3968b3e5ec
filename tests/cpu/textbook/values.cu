//// a histogram in memory from cudaMalloc, counted first by each thread
// given: x = integers(64, 8) % 4; out = np.zeros(4, "i4")
// then: np.array_equal(out, np.bincount(x.ravel()))
__global__ void count(const int* x, int* bins) {
    int mine[4] = {};  // unset-value: = {} =>
    for (int k = 0; k < 8; k++) mine[x[8 * threadIdx.x + k]]++;
    for (int b = 0; b < 4; b++) atomicAdd(&bins[b], mine[b]);
}
int* bins;
cudaMalloc(&bins, 16);
cudaMemset(bins, 0, 16);  // unset-memory
count<<<1, 64>>>(x, bins);
cudaMemcpy(out, bins, 16, cudaMemcpyDeviceToHost);

//// a scale that one thread finds for all, and a sum in a struct
// given: x = floats(32); out = np.zeros(32, "f4")
// then: np.allclose(out, x / x.sum(), rtol=1e-4)
__global__ void normalise(const float* x, float* out) {
    __shared__ float scale;  // unset-value: __shared__ =>
    float2 sums = {0, 0};  // unset-value: = {0, 0} =>
    for (int i = 0; i < 32; i += 2) { sums.x += x[i]; sums.y += x[i + 1]; }
    if (threadIdx.x == 0) scale = 1 / (sums.x + sums.y);
    __syncthreads();
    out[threadIdx.x] = scale * x[threadIdx.x];
}
normalise<<<1, 32>>>(x, out);

//// values that are unset in some threads, which never use them
// given: x = floats(32); out = np.zeros((2, 32, 4), "f4")
// then: np.array_equal(out[0, :9, 0], x[0] + x[:9]) and (out[1, :, 0] == x[0]).all()
__global__ void spread(const float* x, float* padded, float* out) {
    int t = threadIdx.x;
    float first, own;
    if (t == 0) first = x[0];
    first = __shfl_sync(0xffffffff, first, 0);  // unset-value
    if (t < 9) own = padded[t] = x[t];
    padded[32 + t] = padded[t];
    if (t < 9) out[4 * t] = first + own;  // unset-value: t < 9 => t < 10
    float4 point;
    point.x = first;
    ((float4*)out)[32 + t] = point;
}
float* padded;
cudaMalloc(&padded, 256);
cudaMemset(padded, 0, 4);
spread<<<1, 32>>>(x, padded, out);

//// activations that overflow and recover, a mask, and a logarithm
// given: x = 400 * floats(32) - 200; out = np.zeros((4, 32), "f4")
// then: np.isfinite(out[:3]).all() and np.isneginf(out[3, 8:]).all()
__global__ void activate(const float* x, float* out) {
    int t = threadIdx.x;
    float sigmoid = 1 / (1 + expf(-x[t])), ratio = out[t] / out[t], z = 2;
    for (int k = 0; k < 12; k++) z = z * z - 1;
    out[t] = sigmoid + (z < 4) + (isnan(ratio) ? 0 : ratio);  // not-finite: isnan(ratio) => false
    out[32 + t] = -logf(fmaxf(sigmoid, 1e-30f));  // not-finite: 1e-30f => 0.0f
    out[96 + t] = t < 8 ? x[t] : -INFINITY;
    out[64 + t] = expf(out[96 + t] - 200);  // not-finite: - 200 =>
}
activate<<<1, 32>>>(x, out);

//// arg-max in a block that is no power of two, in two parts of dynamic shared memory
// given: x = floats(100); out = np.zeros(1, "i4")
// then: out[0] == x.argmax()
__global__ void best(const float* x, int* out) {
    extern __shared__ float values[];
    extern __shared__ int words[];
    int t = threadIdx.x, *at = words + blockDim.x;  // shared-arrays-overlap: + blockDim.x =>
    values[t] = x[t];
    at[t] = t;
    for (int s = 64; s > 0; s /= 2) {  // reduction-drops-element: 64 => blockDim.x / 2
        __syncthreads();
        if (t < s && t + s < blockDim.x && values[t + s] > values[t]) { values[t] = values[t + s]; at[t] = at[t + s]; }
    }
    if (t == 0) *out = at[0];
}
best<<<1, 100, 800>>>(x, out);

//// counts for each block and for the grid, and a cached load of what is then overwritten
// given: x = integers(64); before = x.copy(); counts = np.zeros(3, "i4")
// then: np.array_equal(x, 2 * before) and counts.tolist() == [32, 32, before.sum() * 2]
__global__ void tally(int* x, int* counts) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    x[i] = 2 * __ldg(&x[i]);
    atomicAdd_block(&counts[blockIdx.x], 1);  // race: blockIdx.x => 0
    atomicAdd(&counts[2], x[i]);  // stale-load: x[i] => __ldg(&x[i])
}
tally<<<2, 32>>>(x, counts);

//// a copy by rows, a copy by columns, and a copy by fours with its tail
// given: x = floats(5, 11); a, b, c = 0 * x, 0 * x, 0 * x
// then: all(np.array_equal(each, x) for each in (a, b, c))
__global__ void copy(const float* x, float* a, float* b, float* c, int height, int width, int n) {
    int t = threadIdx.x;
    int across = width;  // elements-never-written: width => height
    for (int k = 0; t < height && k < width; k++) a[t * across + k] = x[t * across + k];
    for (int k = 0; t < width && k < height; k++) b[k * width + t] = x[k * width + t];
    if (t < n / 4) ((float4*)c)[t] = ((const float4*)x)[t];
    if (t < n % 4) c[n - 1 - t] = x[n - 1 - t];  // tail-dropped
}
copy<<<1, 32>>>(x, a, b, c, 5, 11, 55);

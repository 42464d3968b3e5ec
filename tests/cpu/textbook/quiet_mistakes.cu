//// a sigmoid whose square overflows, and a vector that is scaled before its length is taken
// given: x = np.arange(1, 65, dtype="f4"); out = np.zeros((2, 64), "f4")
// then: np.allclose(out[0], 1 / (1 + np.exp(2.0 * x.astype("f8")))) and np.allclose(out[1], 0.5**0.5)
__global__ void squash(const float* x, float* out) {
    float e = expf(x[threadIdx.x]), v = 1e20f * x[threadIdx.x];
    out[threadIdx.x] = 1 / (1 + e * e) + (e > 1e9f) * (e / (e * e));
    v /= 1e20f;  // not-finite
    float inverse = rsqrtf(v * v + v * v);
    out[64 + threadIdx.x] = v * inverse;
}
squash<<<1, 64>>>(x, out);

//// a late launch's late block, after overflows that do no harm
// given: x = np.full(1 << 16, 100, "f4"); x[50_000] = 5; out = np.zeros_like(x)
// then: np.isfinite(out).all() and out[0] > 9
__global__ void step(const float* x, float* out, int round) {
    int i = blockIdx.x * 256 + threadIdx.x;
    out[i] = 1 / (1 + expf(x[i])) + sqrtf(fabsf(x[i] - round));  // not-finite: fabsf( => (
}
for (int round = 0; round < 7; round++) step<<<256, 256>>>(x, out, round);

//// a variable and a column that only one element of the data puts to the test
// given: x = np.ones(1 << 16, "i4"); x[50_000] = 8; out = np.zeros_like(x)
// then: out[50_000] == 0 and out.sum() == len(x) - 1
__global__ void pick(const int* x, int* out) {
    int i = blockIdx.x * 256 + threadIdx.x, table[2][8] = {};
    int v = 0;  // unset-value: = 0 =>
    if (x[i] < 8) v = x[i];
    table[i % 2][x[i] % 8] = v;  // index-past-row: x[i] % 8 => x[i]
    out[i] = table[i % 2][1] + table[i % 2][0];
}
pick<<<256, 256>>>(x, out);

//// variables that each round declares anew, and others that it carries over
// given: x = np.arange(4, dtype="f4"); out = np.zeros(4, "f4")
// then: out.tolist() == [3, 4, 4, 2]
__device__ float if_small(float a) {
    float result = 0;  // unset-value: = 0 =>
    if (a < 2) result = 1;
    return result;
}
__global__ void rounds(const float* x, float* out) {
    float last;
    for (int i = 0; i < 4; i++) {
        float before = last;
        float bonus = 0;  // unset-value: = 0 =>
        float window[4] = {};  // unset-value: = {} =>
        if (x[i] < 3) bonus = 2;
        for (int j = i; j < 4; j++) window[j] = x[j];
        out[i] = if_small(x[i]) + bonus + window[1] + (i ? before : -1) + (i == 2);
        last = x[i];
    }
}
rounds<<<1, 1>>>(x, out);

//// arrays in structs, constant rows, and loops that run through a whole variable on purpose
// given: out = np.zeros(32, "i4")
// then: np.array_equal(out, np.arange(32) * 2 + 11)
struct Stack {
    int items[4], size;
    __device__ void push(int v) { items[size++] = v; }
};
struct Pair { int first[32], second[32]; };
__global__ void gather(int* out, int count) {
    __shared__ Pair pair;
    __shared__ int tile[4][8];
    int t = threadIdx.x;
    for (int i = t; i < 64; i += 32) ((int*)&pair)[i] = i;
    if (t < 20) tile[0][t] = t;
    if (t >= 20) tile[t / 8][t % 8] = t;
    __syncthreads();
    Stack stack = {};
    for (int i = 0; i < count; i++) stack.push(i);  // index-past-row: < count => <= count
    const int* flat = tile[0];
    out[t] = stack.items[3] + flat[t % 10] * tile[0][t % 1];  // index-past-row: t % 1] => t % 9]
    auto wide = (int (*)[16])tile;
    out[t] += wide[0][t % 10] - t % 10;
    out[t] += pair.first[t];  // index-past-row: [t]; => [t + 1];
    out[t] += tile[1][t % 8] + t / 8 * 8;  // index-past-row: t % 8 => t % 9
}
gather<<<1, 32>>>(out, 4);

//// addresses past a row or a member that mark its end, are moved back, or are used under a guard
// given: out = np.zeros(32, "i4")
// then: (out == 11).all()
struct Counts { int bins[8], rest[24]; };
__device__ int backwards(const int* first, const int* end) { int s = 0; while (end != first) s += *--end; return s; }
__device__ int last(const int* end) { return end[-1]; }
__global__ void ends(int* out, int n) {
    __shared__ int tile[4][8];
    __shared__ Counts counts;
    int t = threadIdx.x;
    int* place = &counts.bins[t];
    if (t < n) *place = 0;
    tile[t / 8][t % 8] = 1;
    __syncthreads();
    if (t < n) atomicAdd(&counts.bins[t], t < 99 ? 1 : out[t]);  // index-past-row: t < n => t <= n
    __syncthreads();
    out[t] = backwards(&tile[t / 8][0], &tile[t / 8][n]);
    out[t] += last(&counts.bins[n]);
    out[t] += *(counts.bins + n - 1) + counts.bins[0];
}
ends<<<1, 32>>>(out, 8);

//// threads that return before a barrier, or leave its loop, and do nothing after it
// given: x = integers(40); out = np.zeros(65, "i4")
// then: out[64] == x.sum() and (out[40:64] == -1).all()
__global__ void total(const int* x, int* out, int n) {
    __shared__ int sums[64];
    int t = threadIdx.x;
    sums[t] = t < n ? x[t] : 0;
    __syncthreads();
    if (t >= n) { out[t] = -1; return; }  // divergent-barrier: return; } => } else
    __syncthreads();
    out[t] = 1;
    for (int half = 32; half && t < half; half /= 2) { sums[t] += sums[t + half]; __syncthreads(); }
    if (t == 0) out[64] = sums[0];  // divergent-barrier: if (t == 0) out[64] => out[t]
}
total<<<1, 64>>>(x, out, 40);

//// a block's counter in memory from malloc
// given: out = np.zeros(2, "f4")
// then: (out == 1 / 64).all()
__global__ void count(float* out) {
    __shared__ int* hits;
    if (threadIdx.x == 0) hits = new int(0);
    __syncthreads();
    atomicAdd(hits, 1);  // race: atomicAdd(hits, 1) => *hits += 1
    __syncthreads();
    if (threadIdx.x == 0) { out[blockIdx.x] = 1.0f / *hits; delete hits; }  // not-finite: / *hits => / (*hits - 64)
}
count<<<2, 64>>>(out);

//// sums in managed memory, in a copy of pinned memory, and in memory that an atomic has cleared
// given: out = np.zeros(3, "i4")
// then: (out == 32).all()
__global__ void clear(int* sum) { atomicAnd(sum, 0); }  // unset-memory: 0); => 1);
__global__ void count(int* sum) { atomicAdd(sum, 1); }
int *managed, *pinned, *sums;
cudaMallocManaged(&managed, 4); cudaMallocHost(&pinned, 4); cudaMalloc(&sums, 8);
*managed = 0;  // unset-memory
*pinned = 0;  // unset-memory
cudaMemcpy(sums, pinned, 4, cudaMemcpyHostToDevice);
clear<<<1, 1>>>(sums + 1);
for (int* sum : {managed, sums, sums + 1}) count<<<1, 32>>>(sum);
cudaMemcpy(out, sums, 8, cudaMemcpyDeviceToHost);
cudaMemcpy(out + 2, managed, 4, cudaMemcpyDefault);

//// a byte before padding, which takes every value
// given: out = np.zeros(256, "f4")
// then: np.array_equal(out, np.arange(256))
struct Sample { float weight; unsigned char label; };
__global__ void weigh(const Sample* s, float* out) { out[threadIdx.x] = s[threadIdx.x].weight * s[threadIdx.x].label; }
Sample* samples;
cudaMallocManaged(&samples, 256 * sizeof(Sample));
for (int i = 0; i < 256; i++) samples[i].weight = 1;
for (int i = 0; i < 256; i++) samples[i].label = i;  // unset-memory: 256 => 250
weigh<<<1, 256>>>(samples, out);

//// arithmetic on padding that is never fetched, and a last element that is
// given: x = floats(2000); out = np.zeros(2001, "f4")
// then: np.allclose(out[:-1], 2 * x) and np.isclose(out[-1], x.sum(), rtol=1e-3)
__global__ void twice(float* d) { d[blockIdx.x * 256 + threadIdx.x] *= 2; }  // not-finite: *= 2 => /= threadIdx.x
__global__ void total(const float* d, float* sum) { atomicAdd(sum, d[blockIdx.x * 250 + threadIdx.x]); }
float *padded, *exact;
cudaMalloc(&padded, 2048 * sizeof(float)); cudaMalloc(&exact, 2000 * sizeof(float));
cudaMemcpy(padded, x, 2000 * sizeof(float), cudaMemcpyHostToDevice);
cudaMemcpy(exact, x, 2000 * sizeof(float), cudaMemcpyHostToDevice);  // unset-memory: 2000 => 1999
twice<<<8, 256>>>(padded);
total<<<8, 250>>>(exact, out + 2000);  // unset-memory: exact => padded + 1
cudaMemcpy(out, padded, 2000 * sizeof(float), cudaMemcpyDeviceToHost);  // unset-memory: padded => padded + 1

//// levels of grey, in a kernel that drops a read of unset shared memory
// given: x = floats(40); out = np.zeros(40, "i4")
// then: out[0] == 255
__global__ void levels(const float* x, int* out) {
    __shared__ float tile[64];
    int t = threadIdx.x;
    if (t < 40) tile[t] = x[t] * 0;
    __syncthreads();
    float v = tile[t];
    if (t < 40) out[t] = 255 * (v + 1) / (tile[0] + 1);  // not-finite: (v + 1) / (tile[0] + 1) => v / tile[0]
}
levels<<<1, 64>>>(x, out);

//// chunks that streams copy into pinned memory, and results that reach the notebook
// given: x = integers(64); out = np.zeros(1, "i4"); last = np.int32(0)
// then: out[0] == x[63]
__global__ void keep(int* out, int v) { *out = v; }
int* pinned;
cudaMallocHost(&pinned, x.nbytes);
cudaStream_t streams[2];
for (int i = 0; i < 2; i++) {
    cudaStreamCreate(&streams[i]);
    cudaMemcpyAsync(pinned + 32 * i, x + 32 * i, 32 * sizeof(int), cudaMemcpyDeviceToHost, streams[i]);
}
cudaDeviceSynchronize();  // missing-synchronize
int value = pinned[63];
cudaMemcpy(&last, x + 63, sizeof last, cudaMemcpyDeviceToHost);
assert(last == value);  // result-not-copied
keep<<<1, 1>>>(out, value);  // result-not-copied: keep => cudaMalloc(&out, 4); keep

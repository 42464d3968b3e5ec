//// tree reduction
// given: x = integers(1000); out = np.zeros(4, "i4")
// then: out.sum() == x.sum()
__global__ void total(const int* x, int* out, int n) {
    extern __shared__ int part[];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    part[t] = i < n ? x[i] : 0;  // out-of-bounds: i < n => i <= n
    __syncthreads();  // race
    for (int s = blockDim.x / 2; s > 0; s >>= 1) {
        if (t < s) part[t] += part[t + s];  // out-of-bounds: t < s => t <= s
        __syncthreads();  // race
    }
    if (t == 0) out[blockIdx.x] = part[0];  // race: out[blockIdx.x] => out[0]
}
total<<<4, 256, 256 * sizeof(int)>>>(x, out, x.size);

//// reduction with the last warp unrolled through volatile
// given: x = integers(256); out = np.zeros(1, "i4")
// then: out[0] == x.sum()
__device__ void last_warp(volatile int* s, int t) {
    s[t] += s[t + 32]; s[t] += s[t + 16]; s[t] += s[t + 8]; s[t] += s[t + 4]; s[t] += s[t + 2]; s[t] += s[t + 1];
}
__global__ void total(const int* x, int* out) {
    __shared__ int part[128];
    int t = threadIdx.x;
    part[t] = x[t] + x[t + 128];
    __syncthreads();
    if (t < 64) part[t] += part[t + 64];
    __syncthreads();  // race
    if (t < 32) last_warp(part, t);
    if (t == 0) *out = part[0];
}
total<<<1, 128>>>(x, out);

//// reduction in one warp with syncwarp
// given: x = integers(64); out = np.zeros(1, "i4")
// then: out[0] == x.sum()
__global__ void total(const int* x, int* out) {
    __shared__ int part[64];
    int t = threadIdx.x, v = x[t] + x[t + 32];
    part[t] = v; part[t + 32] = 0;
    for (int s = 16; s > 0; s /= 2) {
        __syncwarp();  // race
        v += part[t + s];
        __syncwarp();  // race
        part[t] = v;
    }
    if (t == 0) *out = v;
}
total<<<1, 32>>>(x, out);

//// Hillis-Steele scan
// given: x = integers(128); out = np.zeros_like(x)
// then: np.array_equal(out, x.cumsum())
__global__ void scan(const int* x, int* out) {
    __shared__ int s[128];
    int t = threadIdx.x;
    s[t] = x[t];
    for (int d = 1; d < blockDim.x; d *= 2) {
        __syncthreads();  // race
        int add = t >= d ? s[t - d] : 0;  // out-of-bounds: t >= d => t >= d - 1
        __syncthreads();  // race
        s[t] += add;
    }
    out[t] = s[t];
}
scan<<<1, 128>>>(x, out);

//// Blelloch scan
// given: x = integers(256); out = np.zeros_like(x)
// then: np.array_equal(out, x.cumsum() - x)
__global__ void scan(const int* x, int* out, int n) {
    extern __shared__ int s[];
    int t = threadIdx.x, offset = 1;
    s[2 * t] = x[2 * t]; s[2 * t + 1] = x[2 * t + 1];
    for (int d = n >> 1; d > 0; d >>= 1, offset *= 2) {
        __syncthreads();  // race
        if (t < d) s[offset * (2 * t + 2) - 1] += s[offset * (2 * t + 1) - 1];
    }
    if (t == 0) s[n - 1] = 0;
    for (int d = 1; d < n; d *= 2) {
        offset >>= 1;
        __syncthreads();  // race
        if (t < d) {
            int a = offset * (2 * t + 1) - 1, b = a + offset, held = s[a];
            s[a] = s[b]; s[b] += held;
        }
    }
    __syncthreads();
    out[2 * t] = s[2 * t]; out[2 * t + 1] = s[2 * t + 1];
}
scan<<<1, 128, 1024>>>(x, out, 256);

//// bitonic sort
// given: x = integers(128); want = np.sort(x)
// then: np.array_equal(x, want)
__global__ void sort(int* x) {
    __shared__ int s[128];
    int t = threadIdx.x;
    s[t] = x[t];
    __syncthreads();  // race
    for (int k = 2; k <= 128; k *= 2)
        for (int j = k / 2; j > 0; j /= 2) {
            int other = t ^ j;
            if (other > t && (s[t] > s[other]) == ((t & k) == 0)) { int v = s[t]; s[t] = s[other]; s[other] = v; }
            __syncthreads();  // race
        }
    x[t] = s[t];
}
sort<<<1, 128>>>(x);

//// stencil with a halo
// given: x = integers(200); out = np.zeros_like(x)
// then: np.array_equal(out, np.convolve(x, np.ones(5, "i4"), "same"))
__global__ void smooth(const int* x, int* out, int n) {
    __shared__ int s[64 + 4];  // out-of-bounds: 64 + 4 => 64 + 3
    int t = threadIdx.x, i = blockIdx.x * 64 + t;
    s[t + 2] = i < n ? x[i] : 0;
    if (t < 2) {  // unwritten-shared: t < 2 => t < 1
        s[t] = i >= 2 ? x[i - 2] : 0;  // out-of-bounds: i >= 2 => i >= 1
        s[t + 66] = i + 64 < n ? x[i + 64] : 0;
    }
    __syncthreads();  // race
    if (i >= n) return;  // out-of-bounds
    int sum = 0;
    for (int k = 0; k < 5; k++) sum += s[t + k];
    out[i] = sum;
}
smooth<<<4, 64>>>(x, out, 200);

//// tiled matrix product of any size
// given: a = integers(20, 20); b = integers(20, 20); c = np.zeros_like(a)
// then: np.array_equal(c, a @ b)
__global__ void product(const int* a, const int* b, int* c, int n) {
    __shared__ int A[8][8], B[8][8];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 8 + y, col = blockIdx.x * 8 + x, sum = 0;  // unset-value: sum = 0 => sum
    for (int t = 0; t < n; t += 8) {
        A[y][x] = row < n && t + x < n ? a[row * n + t + x] : 0;  // out-of-bounds: row < n => true
        B[y][x] = col < n && t + y < n ? b[(t + y) * n + col] : 0;
        __syncthreads();  // race
        for (int k = 0; k < 8; k++) sum += A[y][k] * B[k][x];  // out-of-bounds: k < 8 => k <= 8
        __syncthreads();  // race
    }
    if (row < n && col < n) c[row * n + col] = sum;  // race: && col < n => 
}
product<<<dim3(3, 3), dim3(8, 8)>>>(a, b, c, 20);

//// private histogram of bytes
// given: x = integers(3000).astype("u1"); bins = np.zeros(256, "u4")
// then: np.array_equal(bins, np.bincount(x, minlength=256))
__global__ void count(const unsigned char* x, unsigned* bins, int n) {
    __shared__ unsigned mine[256];
    for (int b = threadIdx.x; b < 256; b += blockDim.x) mine[b] = 0;  // unwritten-shared
    __syncthreads();  // race
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&mine[x[i]], 1);  // race: atomicAdd(&mine[x[i]], 1) => mine[x[i]]++
    __syncthreads();  // race
    for (int b = threadIdx.x; b < 256; b += blockDim.x)
        atomicAdd(&bins[b], mine[b]);  // race: atomicAdd(&bins[b], mine[b]) => bins[b] += mine[b]
}
count<<<3, 96>>>(x, bins, x.size);

//// n-body in tiles of float4
// given: p = floats(96, 4); pull = np.zeros(96, "f4")
// then: np.allclose(pull, (p[:, 3] / np.sqrt(((p[:, None, :3] - p[:, :3]) ** 2).sum(2) + 1)).sum(1), rtol=1e-4)
__global__ void attract(const float4* p, float* pull, int n) {
    extern __shared__ float4 tile[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 me = p[i];
    float sum = 0;
    for (int start = 0; start < n; start += blockDim.x) {
        tile[threadIdx.x] = p[start + threadIdx.x];
        __syncthreads();  // race
        for (int j = 0; j < blockDim.x; j++) {
            float dx = tile[j].x - me.x, dy = tile[j].y - me.y, dz = tile[j].z - me.z;
            sum += tile[j].w * rsqrtf(dx * dx + dy * dy + dz * dz + 1);
        }
        __syncthreads();  // race
    }
    pull[i] = sum;
}
attract<<<3, 32, 32 * sizeof(float4)>>>(p, pull, 96);

//// softmax by rows
// given: x = floats(3, 100); out = np.zeros_like(x)
// then: np.allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-4)
template <class Op> __device__ float across_block(float v, Op op) {
    __shared__ float warps[2];
    for (int d = 16; d; d /= 2) v = op(v, __shfl_xor_sync(0xffffffff, v, d));  // bad-warp-mask: 0xffffffff => 0xffff
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = v;
    __syncthreads();  // race
    return op(warps[0], warps[1]);
}
__global__ void softmax(const float* x, float* out, int n) {
    x += blockIdx.x * n; out += blockIdx.x * n;
    float top = -INFINITY, sum = 0;  // unset-value: = -INFINITY =>
    for (int i = threadIdx.x; i < n; i += 64) top = fmaxf(top, x[i]);  // out-of-bounds: i < n => i <= n
    top = across_block(top, [](float a, float b) { return fmaxf(a, b); });
    for (int i = threadIdx.x; i < n; i += 64) sum += out[i] = expf(x[i] - top);
    sum = across_block(sum, [](float a, float b) { return a + b; });
    for (int i = threadIdx.x; i < n; i += 64) out[i] /= sum;
}
softmax<<<3, 64>>>(x, out, 100);

//// one dynamic buffer carved into types, with neighbouring bytes
// given: x = integers(64); out = np.zeros_like(x)
// then: np.array_equal(out, (x + x % 2 + x % 3)[::-1])
__global__ void carve(const int* x, int* out) {
    extern __shared__ __align__(8) char bytes[];
    double* whole = (double*)bytes;
    short* thirds = (short*)(whole + 64);
    bool* odd = (bool*)(thirds + 64);
    int t = threadIdx.x;
    whole[t] = x[t]; thirds[t] = x[t] % 3; odd[t] = x[t] % 2;
    __syncthreads();  // race
    out[t] = whole[63 - t] + thirds[63 - t] + odd[63 - t];
}
carve<<<1, 64, 64 * 11>>>(x, out);

//// looping until no thread changes anything
// given: x = integers(64); want = np.sort(x)
// then: np.array_equal(x, want)
__global__ void odd_even_sort(int* x) {
    __shared__ bool changed;
    int t = threadIdx.x;
    do {
        __syncthreads();  // race
        if (t == 0) changed = false;
        for (int phase = 0; phase < 2; phase++) {
            __syncthreads();  // race
            int i = 2 * t + phase;
            if (i + 1 < 64 && x[i] > x[i + 1]) { int v = x[i]; x[i] = x[i + 1]; x[i + 1] = v; changed = true; }
        }
        __syncthreads();
    } while (changed);
}
odd_even_sort<<<1, 32>>>(x);

//// barriers that count, after some threads have returned
// given: x = integers(100); out = np.zeros(3, "i4")
// then: list(out) == [(x > 50).sum(), 1, 0]
__global__ void poll(const int* x, int* out, int n) {
    if (threadIdx.x >= n) return;
    int v = x[threadIdx.x];
    int large = __syncthreads_count(v > 50), any = __syncthreads_or(v > 50);
    int all = __syncthreads_and(v > 50);  // divergent-barrier: __syncthreads_and(v > 50) => v % 2 ? __syncthreads_and(1) : __syncthreads_or(1)
    out[0] = large; out[1] = any; out[2] = all;
}
poll<<<1, 128>>>(x, out, 100);

//// producer and consumer warps on named barriers
// given: out = np.zeros(32, "i4")
// then: np.array_equal(out, 3 * np.arange(32) + 3)
__global__ void relay(int* out) {
    __shared__ int slot[32];
    int lane = threadIdx.x % 32;
    for (int round = 0; round < 3; round++)
        if (threadIdx.x < 32) {
            slot[lane] = lane + round;
            asm volatile("bar.arrive 1, 64;" ::: "memory");  // deadlock
            asm volatile("bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[lane] += slot[lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
}
relay<<<1, 64>>>(out);

//// structs with padding, passed round by a function that recurses through barriers
// given: out = np.zeros(64, "f8")
// then: np.array_equal(out, 2 * np.arange(64)[::-1])
struct Item { char tag; double value; };
__device__ __noinline__ double flip(double value, int times) {
    __shared__ Item items[64];
    items[threadIdx.x].tag = 0; items[threadIdx.x].value = value;
    __syncthreads();
    Item got = items[63 - threadIdx.x];
    __syncthreads();  // race
    return times > 1 ? flip(got.value + got.tag, times - 1) : got.value;  // stack-overflow: times - 1 => times
}
__global__ void mirror(double* out) { out[threadIdx.x] = flip(2 * threadIdx.x, 3); }
mirror<<<1, 64>>>(out);

//// a bulk copy that reports to a barrier object
// given: x = integers(64); out = np.zeros_like(x)
// then: np.array_equal(out, x[::-1])
__global__ void reverse(const int* x, int* out) {
    __shared__ alignas(16) int s[64];
    __shared__ unsigned long long object;
    unsigned to = __cvta_generic_to_shared(s), barrier = __cvta_generic_to_shared(&object), passed = 0;
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
    __syncthreads();
    if (threadIdx.x == 40) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" ::"r"(barrier));  // deadlock: 256 => 512
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
                     ::"r"(to), "l"(x), "r"(barrier) : "memory");
    }
    while (!passed)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(passed) : "r"(barrier) : "memory");
    out[threadIdx.x] = s[63 - threadIdx.x];
}
reverse<<<1, 64>>>(x, out);

//// volatile sums, of each warp and then of the block
// given: x = integers(128); out = np.zeros(5, "i4")
// then: list(out) == [*x.reshape(4, 32).sum(1), x.sum()]
__global__ void totals(const int* x, int* out) {
    volatile __shared__ int lanes[128 + 16], tree[128];
    int t = threadIdx.x;
    lanes[t] = tree[t] = x[t];
    if (t < 16) lanes[128 + t] = 0;
    __syncthreads();
    for (int d = 16; d; d /= 2) lanes[t] += lanes[t + d];
    for (int d = 64; d; d /= 2) {
        if (t < d) tree[t] += tree[t + d];
        __syncthreads();  // race
    }
    if (t == 0) out[4] = tree[0];
    if (t % 32 == 0) out[t / 32] = lanes[t];
}
totals<<<1, 128>>>(x, out);

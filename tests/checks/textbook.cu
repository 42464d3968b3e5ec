// Kernels as courses write them, for the grid-too-small warning. Each is launched well, and most also badly.
#define GX (blockIdx.x * blockDim.x + threadIdx.x)
#define GY (blockIdx.y * blockDim.y + threadIdx.y)
#define GZ (blockIdx.z * blockDim.z + threadIdx.z)

__global__ void add(const float* a, const float* b, float* c, int n) { int i = GX; if (i < n) c[i] = a[i] + b[i]; }
__global__ void early_return(float* c, size_t n) { size_t i = GX; if (i >= n) return; c[i] *= 2; }
__global__ void unsigned_size(float* c, unsigned n) { unsigned i = GX; if (n > i) c[i] = sinf(c[i]); }
__global__ void inclusive(float* c, int n) { int i = GX; if (i <= n - 1) c[i] = 1; }
__global__ void constant_size(float* c) { int i = GX; if (i < 1000) c[i] = 1; }
__global__ void block_each(float* c, int n) { int i = blockIdx.x; if (i < n) c[i] = 1; }
__global__ void thread_each(float* c, int n) { int i = threadIdx.x; if (i < n) c[i] = 1; }
__global__ void flat_image(float* c, int w, int h) { int i = GX; if (i < w * h) c[i] = 1; }
__global__ void relu(const float* a, float* c, int n) { int i = GX; if (i < n) c[i] = a[i] > 0 ? a[i] : 0; }
__global__ void clip(float* c, int n) { int i = GX; if (i < n && c[i] < 0) c[i] = 0; }
__global__ void either(float* c, int n) { int i = GX; if (i < n) { if (i % 2) c[i] = expf(c[i]); else c[i] = 2; } }
__global__ void evens(float* c, int n) { int i = GX; if (i < n && i % 2 == 0) c[i] = 0; }
__global__ void gather(const float* a, const int* k, float* c, int n) { int i = GX; if (i < n) c[i] = a[k[i]]; }
__global__ void scatter(const float* a, const int* k, float* c, int n) { int i = GX; if (i < n) c[k[i]] = a[i]; }
__global__ void histogram(const int* k, float* c, int n) { int i = GX; if (i < n) atomicAdd(&c[k[i] % 16], 1); }
__global__ void total(const float* a, float* c, int n) { int i = GX; if (i < n) atomicAdd(c, a[i]); }
__global__ void backwards(const float* a, float* c, int n) { int i = GX; if (i < n) c[n - 1 - i] = a[i]; }
__global__ void interior(const float* a, float* c, int n) {
    int i = GX;
    if (i > 0 && i < n - 1) c[i] = a[i - 1] + a[i + 1];
}
__global__ void from_one(const float* a, float* c, int n) { int i = GX + 1; if (i < n - 1) c[i] = a[i - 1] + a[i + 1]; }
__global__ void convolve(const float* a, float* c, int n) {
    int i = GX;
    float sum = 0;
    for (int j = -2; j <= 2; j++) if (i + j >= 0 && i + j < n) sum += a[i + j];
    if (i < n) c[i] = sum;
}
__global__ void matvec(const float* a, const float* b, float* c, int h, int w) {
    int row = GX;
    if (row >= h) return;
    float sum = 0;
    for (int j = 0; j < w; j++) sum += a[row * w + j] * b[j];
    c[row] = sum;
}
__global__ void row_each(float* c, int h, int w) {
    int row = GX;
    if (row < h) for (int j = 0; j < w; j++) c[row * w + j] += 1;
}
__global__ void particles(float3* p, int n) { int i = GX; if (i < n) { p[i].x += p[i].y; p[i].z = 0; } }
__device__ __noinline__ float square(float v) { return v * v; }
__global__ void helper(float* c, int n) { int i = GX; if (i < n) c[i] = square(c[i]); }

__global__ void paint(float* c, int w, int h) { int x = GX, y = GY; if (x < w && y < h) c[y * w + x] = x; }
__global__ void rows_on_x(float* c, int w, int h) { int r = GX, q = GY; if (r >= h || q >= w) return; c[r * w + q] = 1; }
__global__ void square_image(float* c, int n) { int x = GX, y = GY; if (x < n && y < n) c[y * n + x] = x; }
__global__ void rgb(const float* a, float* c, int w, int h) {
    int x = GX, y = GY, i = y * w + x;
    if (x < w && y < h) for (int k = 0; k < 3; k++) c[3 * i + k] = 1 - a[3 * i + k];
}
__global__ void volume(float* c, int w, int h, int d) {
    int x = GX, y = GY, z = GZ;
    if (x < w && y < h && z < d) c[(z * h + y) * w + x] = 1;
}
__global__ void blur(const float* a, float* c, int w, int h) {
    int x = GX, y = GY;
    if (x >= w || y >= h) return;
    float sum = 0;
    for (int v = y - 1; v <= y + 1; v++)
        for (int u = x - 1; u <= x + 1; u++) if (u >= 0 && u < w && v >= 0 && v < h) sum += a[v * w + u];
    c[y * w + x] = sum;
}
__global__ void mandelbrot(int* k, int w, int h) {
    int x = GX, y = GY, steps = 0;
    if (x >= w || y >= h) return;
    for (float re = 0, im = 0; steps < 99 && re * re + im * im < 4; steps++) {
        float next = re * re - im * im + x * 3.f / w - 2;
        im = 2 * re * im + y * 2.f / h - 1, re = next;
    }
    k[y * w + x] = steps;
}
__global__ void matmul(const float* a, const float* b, float* c, int n) {
    int row = GY, col = GX;
    if (row >= n || col >= n) return;
    float sum = 0;
    for (int j = 0; j < n; j++) sum += a[row * n + j] * b[j * n + col];
    c[row * n + col] = sum;
}
__global__ void tiled(const float* a, const float* b, float* c, int n) {
    __shared__ float p[16][16], q[16][16];
    int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 16 + ty, col = blockIdx.x * 16 + tx;
    float sum = 0;
    for (int t = 0; t < n; t += 16) {
        p[ty][tx] = row < n && t + tx < n ? a[row * n + t + tx] : 0;
        q[ty][tx] = col < n && t + ty < n ? b[(t + ty) * n + col] : 0;
        __syncthreads();
        for (int j = 0; j < 16; j++) sum += p[ty][j] * q[j][tx];
        __syncthreads();
    }
    if (row < n && col < n) c[row * n + col] = sum;
}
__global__ void transpose(const float* a, float* c, int w, int h) {
    __shared__ float tile[32][33];
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8) if (x < w && y + j < h) tile[threadIdx.y + j][threadIdx.x] = a[(y + j) * w + x];
    __syncthreads();
    x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
    for (int j = 0; j < 32; j += 8) if (x < h && y + j < w) c[(y + j) * h + x] = tile[threadIdx.x][threadIdx.y + j];
}
__global__ void grid_2d_flat(float* c, int n) {
    int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) c[i] = 1;
}
__global__ void only_flat_guard(float* c, int w, int h) { int i = GY * w + GX; if (i < w * h) c[i] = 1; }
__global__ void halo(const float* a, float* c, int n) {
    __shared__ float tile[256];
    int i = blockIdx.x * 254 + threadIdx.x - 1, t = threadIdx.x;
    tile[t] = i >= 0 && i < n ? a[i] : 0;
    __syncthreads();
    if (t > 0 && t < 255 && i < n) c[i] = tile[t - 1] + tile[t + 1];
}
__global__ void downsample(const float* a, float* c, int n) { int i = GX; if (2 * i + 1 < n) c[i] = a[2 * i] + a[2 * i + 1]; }

__device__ float block_sum(float mine) {
    __shared__ float s[256];
    s[threadIdx.x] = mine;
    __syncthreads();
    for (int k = blockDim.x / 2; k > 0; k /= 2) {
        if (threadIdx.x < k) s[threadIdx.x] += s[threadIdx.x + k];
        __syncthreads();
    }
    return s[0];
}
__global__ void reduce(const float* a, float* c, int n) {
    int i = GX;
    float sum = block_sum(i < n ? a[i] : 0);
    if (threadIdx.x == 0) c[blockIdx.x] = sum;
}
__global__ void reduce_two(const float* a, float* c, int n) {
    int i = blockIdx.x * blockDim.x * 2 + threadIdx.x;
    float sum = block_sum((i < n ? a[i] : 0) + (i + blockDim.x < n ? a[i + blockDim.x] : 0));
    if (threadIdx.x == 0) c[blockIdx.x] = sum;
}
__global__ void reduce_stride(const float* a, float* c, int n) {
    float sum = 0;
    for (int i = GX; i < n; i += gridDim.x * blockDim.x) sum += a[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) atomicAdd(c, sum);
}
__global__ void reduce_warp(const float* a, float* c, int n) {
    int i = GX;
    float v = i < n ? a[i] : 0;
    for (int k = 16; k; k /= 2) v += __shfl_down_sync(~0u, v, k);
    if (threadIdx.x % 32 == 0) atomicAdd(c, v);
}
__global__ void row_sums(const float* a, float* c, int h, int w) {
    if (blockIdx.x >= h) return;
    float sum = 0;
    for (int j = threadIdx.x; j < w; j += blockDim.x) sum += a[blockIdx.x * w + j];
    sum = block_sum(sum);
    if (threadIdx.x == 0) c[blockIdx.x] = sum;
}
__global__ void warp_each(const float* a, float* c, int h) {
    int row = GX / 32;
    if (row < h) atomicAdd(&c[row], a[row * 32 + threadIdx.x % 32]);
}
__global__ void fold(float* c, int n, int half) { int i = GX; if (i + half < n) c[i] += c[i + half]; }
__global__ void fold_loose(float* c, int n, int half) { int i = GX; if (i < n && i < half) c[i] += c[i + half]; }
__global__ void tree_step(float* c, int n, int gap) { int i = GX * 2 * gap; if (i + gap < n) c[i] += c[i + gap]; }
__global__ void scan_step(const float* a, float* c, int n, int gap) {
    int i = GX;
    if (i < n) c[i] = a[i] + (i >= gap ? a[i - gap] : 0);
}
__global__ void odd_even(float* c, int n, int phase) {
    int i = 2 * GX + phase;
    if (i + 1 < n && c[i] > c[i + 1]) { float t = c[i]; c[i] = c[i + 1]; c[i + 1] = t; }
}
__global__ void bitonic(float* c, int n, int j) {
    int i = GX, other = i ^ j;
    if (i < n && other > i && c[i] > c[other]) { float t = c[i]; c[i] = c[other]; c[other] = t; }
}

__global__ void stride(float* c, int n) { for (int i = GX; i < n; i += gridDim.x * blockDim.x) c[i] = 1; }
__global__ void stride_while(float* c, int n) { int i = GX; while (i < n) { c[i] += 1; i += gridDim.x * blockDim.x; } }
__global__ void search(float* c, int n) {
    for (int i = GX; i < n; i += gridDim.x * blockDim.x) if (c[i] == 7) { c[i] = 0; break; }
}
__global__ void stride_2d(float* c, int w, int h) {
    for (int y = GY; y < h; y += gridDim.y * blockDim.y)
        for (int x = GX; x < w; x += gridDim.x * blockDim.x) c[y * w + x] = 1;
}
__global__ void stride_y(float* c, int w, int h) {
    int x = GX;
    if (x < w) for (int y = GY; y < h; y += gridDim.y * blockDim.y) c[y * w + x] = 1;
}
__global__ void block_stride(float* c, int n) { for (int i = threadIdx.x; i < n; i += blockDim.x) c[i] = 1; }
__global__ void stride_unrolled(float* c, int n) {
    for (int k = 0; k < 4; k++) { int i = GX + k * gridDim.x * blockDim.x; if (i < n) c[i] = 1; }
}
__global__ void stride_by_argument(float* c, int n, int threads) {
    int i = GX;
    if (i < n) c[i] = 1;
    if (i + threads < n) c[i + threads] = 1;
}
__global__ void four_each(float* c, int n) { for (int k = 0; k < 4; k++) { int i = 4 * GX + k; if (i < n) c[i] = 1; } }
__global__ void four_apart(float* c, int n) {
    for (int k = 0; k < 4; k++) { int i = (blockIdx.x * 4 + k) * blockDim.x + threadIdx.x; if (i < n) c[i] = 1; }
}
__global__ void some_each(float* c, int n, int each) {
    for (int i = GX * each; i < min(n, (GX + 1) * each); i++) c[i] = 1;
}
__global__ void share_each(float* c, int n) {
    int each = (n + gridDim.x * blockDim.x - 1) / (gridDim.x * blockDim.x), first = GX * each;
    for (int i = first; i < first + each && i < n; i++) c[i] = 1;
}
__global__ void vectors(float* c, int n) { int i = GX; if (i < n / 4) ((float4*)c)[i] = make_float4(1, 1, 1, 1); }
__global__ void vectors_loose(float* c, int n) { int i = GX; if (i < n) ((float4*)c)[i] = make_float4(1, 1, 1, 1); }
__global__ void pairs_loose(float* c, int n) { int i = GX; if (i < n) c[2 * i] = c[2 * i + 1] = 1; }
__global__ void reverse(float* c, int n) { int i = GX; if (i < n / 2) { float t = c[i]; c[i] = c[n - 1 - i]; c[n - 1 - i] = t; } }
__global__ void reverse_loose(float* c, int n) { int i = GX; if (i < n) { float t = c[i]; c[i] = c[n - 1 - i]; c[n - 1 - i] = t; } }
__global__ void from_offset(float* c, int n, int start) { int i = start + GX; if (i < n) c[i] = 1; }
__global__ void to_the_end(float* c, int n) { int i = n - 1 - GX; if (i >= 0) c[i] = 1; }
__global__ void lone_thread(float* c, int n) { if (GX == 0) for (int i = 0; i < n; i++) c[i] = i; }
__global__ void every_third(float* c, int n, int step) { int i = GX * step; if (i < n) c[i] = 1; }
__global__ void diagonal(float* c, int n) { int i = GX; if (i < n) c[i * n + i] = 1; }
__global__ void triangle(float* c, int n) { int x = GX, y = GY; if (x < n && y < x) c[y * n + x] = 1; }
__global__ void edges(float* c, int w, int h) { int i = GX; if (i < w) c[i] = 0; if (i < h) c[i * w] = 0; }
__global__ void clear_bins(const int* k, float* c, int n, int bins) {
    __shared__ int s[64];
    if (threadIdx.x < bins) s[threadIdx.x] = 0;
    __syncthreads();
    for (int i = GX; i < n; i += gridDim.x * blockDim.x) atomicAdd(&s[k[i]], 1);
    __syncthreads();
    if (threadIdx.x < bins) atomicAdd(&c[threadIdx.x], s[threadIdx.x]);
}
__global__ void checked(const float* a, float* c, int n) { int i = GX; if (i < n) { assert(a[i] >= 0); c[i] = a[i]; } }
__global__ void prefix(const float* a, float* c, int n) {
    int i = GX;
    float sum = 0;
    if (i < n) { for (int j = 0; j <= i; j++) sum += a[j]; c[i] = sum; }
}
__global__ void forces(const float* a, float* c, int n) {
    int i = GX;
    if (i >= n) return;
    float sum = 0;
    for (int j = 0; j < n; j++) if (j != i) sum += 1 / (a[j] - a[i]);
    c[i] = sum;
}
__global__ void scan_pairs(const float* a, float* c, int n) { int i = GX; if (i < n) c[i] = a[i] + a[i + 512]; }
__global__ void thread_zero_mops_up(float* c, int n) {
    if (GX < n) c[GX] = 1;
    if (GX == 0) for (int j = gridDim.x * blockDim.x; j < n; j++) c[j] = 1;
}
__global__ void peek(const float* a, int n) { int i = GX; if (i < n) printf("%f\n", a[i]); }

__global__ void unguarded(const float* a, float* c) { int i = GX; c[i] = a[i]; }
__device__ __noinline__ int index_of_thread() { return GX; }
__device__ __noinline__ void put(float* c, int i, int n) { if (i < n) c[i] = 1; }
__global__ void called(float* c, int n) { put(c, index_of_thread(), n); }
__global__ void called_twice(float* c, int n) { put(c, GX, n); put(c, GX + 512, n); }
__global__ void crowded(float* c, int n) { int i = blockIdx.x * gridDim.x + threadIdx.x; if (i < n) c[i] = 1; }
__global__ void halo_tiles(float* c, int n) {
    int t = threadIdx.x, i = blockIdx.x * 126 + t;
    if (t < 126 && i < n) c[i] = 1;
}

// Five ever faster products of square matrices, whose side is a multiple of 64. Each takes a block of 256 threads and a
// grid of n * n / 256 blocks or more; a block that has no tile returns at once.

__global__ void naive(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * 256 + threadIdx.x, row = i % n, column = i / n;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

__global__ void coalesced(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * 256 + threadIdx.x, row = i / n, column = i % n;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

__global__ void tiled(const float* a, const float* b, float* c, int n) {
    __shared__ float p[16][16], q[16][16];
    int x = threadIdx.x % 16, y = threadIdx.x / 16;
    int row = blockIdx.x / (n / 16) * 16 + y, column = blockIdx.x % (n / 16) * 16 + x;
    float sum = 0;
    for (int t = 0; t < n; t += 16) {
        p[y][x] = a[row * n + t + x];
        q[y][x] = b[(t + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += p[y][k] * q[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// A block computes a square tile, and each of its threads DOWN x ACROSS elements of that, in registers.
template <int SIDE, int DOWN, int ACROSS>
__device__ __forceinline__ void in_registers(const float* a, const float* b, float* c, int n) {
    __shared__ float p[SIDE][8], q[8][SIDE];
    int tiles = n / SIDE, top = blockIdx.x / tiles * SIDE, left = blockIdx.x % tiles * SIDE;
    if (top >= n) return;
    int x = threadIdx.x % (SIDE / ACROSS) * ACROSS, y = threadIdx.x / (SIDE / ACROSS) * DOWN;
    float sums[DOWN][ACROSS] = {};
    for (int t = 0; t < n; t += 8) {
        for (int part = 0; part < SIDE / 32; part++) {
            int i = part * 256 + threadIdx.x;
            p[i / 8][i % 8] = a[(top + i / 8) * n + t + i % 8];
            q[i / SIDE][i % SIDE] = b[(t + i / SIDE) * n + left + i % SIDE];
        }
        __syncthreads();
        for (int k = 0; k < 8; k++)
            for (int i = 0; i < DOWN; i++)
                for (int j = 0; j < ACROSS; j++) sums[i][j] += p[y + i][k] * q[k][x + j];
        __syncthreads();
    }
    for (int i = 0; i < DOWN; i++)
        for (int j = 0; j < ACROSS; j++) c[(top + y + i) * n + left + x + j] = sums[i][j];
}

__global__ void registers_1d(const float* a, const float* b, float* c, int n) { in_registers<32, 4, 1>(a, b, c, n); }

__global__ void registers_2d(const float* a, const float* b, float* c, int n) { in_registers<64, 4, 4>(a, b, c, n); }

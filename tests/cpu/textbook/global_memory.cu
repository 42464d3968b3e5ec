//// sparse matrix times vector, a warp to a row
// given: starts = np.arange(0, 201, 40, "i4"); cols = integers(200); vals = integers(200); x = integers(100); y = np.zeros(5, "i4")
// then: np.array_equal(y, (vals * x[cols]).reshape(5, 40).sum(1))
__global__ void spmv(const int* starts, const int* cols, const int* vals, const int* x, int* y, int rows) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32, sum = 0;  // unset-value: sum = 0 => sum
    if (row >= rows) return;  // out-of-bounds
    for (int j = starts[row] + lane; j < starts[row + 1]; j += 32) sum += vals[j] * __ldg(&x[cols[j]]);
    for (int d = 16; d; d /= 2) sum += __shfl_down_sync(0xffffffff, sum, d);
    if (lane == 0) y[row] = sum;  // race: if (lane == 0) => 
}
spmv<<<3, 64>>>(starts, cols, vals, x, y, 5);

//// Jacobi steps between two arrays
// given: a = floats(130); b = a.copy(); want = a.copy(); want[1:-1] = (a[:-2] + a[2:]) / 2; want[1:-1] = (want[:-2] + want[2:]) / 2
// then: np.allclose(a, want)
__global__ void relax(const float* from, float* to, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i > 0 && i < n - 1) to[i] = (from[i - 1] + from[i + 1]) / 2;  // out-of-bounds: i < n - 1 => i < n
}
relax<<<3, 64>>>(a, b, 130);
relax<<<3, 64>>>(b, a, 130);  // race: (b, a => (a, a

//// the last block to finish adds up
// given: x = integers(512); parts = np.zeros(8, "i4"); out = np.zeros(1, "i4")
// then: out[0] == x.sum()
__device__ unsigned finished;
__global__ void total(const int* x, int* parts, int* out) {
    __shared__ int sum;
    __shared__ bool last;
    if (threadIdx.x == 0) sum = 0;
    __syncthreads();
    atomicAdd(&sum, x[blockIdx.x * 64 + threadIdx.x]);
    __syncthreads();
    if (threadIdx.x == 0) {
        parts[blockIdx.x] = sum;
        __threadfence();  // race
        last = atomicInc(&finished, gridDim.x) == gridDim.x - 1;  // race: atomicInc(&finished, gridDim.x) => blockIdx.x
    }
    __syncthreads();
    if (last && threadIdx.x < gridDim.x) atomicAdd(out, parts[threadIdx.x]);
    if (last && threadIdx.x == 0) finished = 0;
}
total<<<8, 64>>>(x, parts, out);

//// a spin lock that every thread takes
// given: lock = np.zeros(1, "i4"); count = np.zeros(1, "i4")
// then: count[0] == 192
__global__ void add(int* lock, int* count) {
    while (atomicCAS(lock, 0, 1) != 0) {}  // race
    __threadfence();
    *count += 1;
    __threadfence();
    atomicExch(lock, 0);  // deadlock
}
add<<<3, 64>>>(lock, count);

//// a spin lock around a sum, without fences
// given: lock = np.zeros(1, "i4"); total = np.zeros(1, "i4")
// then: total[0] == 28
struct Lock {
    int* mutex;
    __device__ void lock() { while (atomicCAS(mutex, 0, 1) != 0); }
    __device__ void unlock() { atomicExch(mutex, 0); }
};
__global__ void add(Lock guard, volatile int* total) {
    if (threadIdx.x == 0) { guard.lock(); *total += blockIdx.x; __threadfence(); guard.unlock(); }
}
add<<<8, 32>>>(Lock{lock}, total);

//// scan chained from block to block
// given: x = integers(6); sums = np.zeros(6, "i4"); ready = np.zeros(7, "i4"); ticket = np.zeros(1, "i4")
// then: np.array_equal(sums, x.cumsum())
__global__ void chain(const int* x, int* sums, int* ready, int* ticket) {
    if (threadIdx.x) return;
    int b = atomicAdd(ticket, 1);
    if (b) while (atomicAdd(&ready[b], 0) == 0) {}
    sums[b] = x[b] + (b ? sums[b - 1] : 0);
    __threadfence();
    atomicAdd(&ready[b + 1], 1);  // deadlock: b + 1 => b
}
chain<<<6, 32>>>(x, sums, ready, ticket);

//// a barrier between blocks made by hand
// given: x = np.zeros(4, "i4"); out = np.zeros(4, "i4")
// then: list(out) == [2, 3, 4, 1]
__device__ volatile int arrived;
__global__ void meet(int* x, int* out) {
    if (threadIdx.x == 5) x[blockIdx.x] = blockIdx.x + 1;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd((int*)&arrived, 1);
        while (arrived < gridDim.x) {}  // race
    }
    __syncthreads();
    if (threadIdx.x == 40) out[blockIdx.x] = x[(blockIdx.x + 1) % 4];
}
meet<<<4, 64>>>(x, out);

//// atomics of one's own from compare-and-swap
// given: x = floats(300); top = np.zeros(1, "f4"); sum = np.zeros(1, "f8")
// then: top[0] == x.max() and np.isclose(sum[0], x.sum(dtype="f8"))
__device__ void atomic_max(float* place, float value) {
    int old = *(int*)place, assumed;
    do {
        assumed = old;
        old = atomicCAS((int*)place, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
    } while (assumed != old);
}
__global__ void both(const float* x, float* top, double* sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    atomic_max(top, x[i]);  // race: atomic_max(top, x[i]) => if (x[i] > *top) *top = x[i]
    atomicAdd(sum, (double)x[i]);  // race: atomicAdd => if (i == 0) *sum = 0; atomicAdd
}
both<<<3, 128>>>(x, top, sum, 300);

//// compaction with one atomic for each warp
// given: x = integers(200); kept = np.zeros(200, "i4"); count = np.zeros(1, "i4")
// then: sorted(kept[: count[0]]) == sorted(x[x > 40])
__global__ void keep(const int* x, int* kept, int* count, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;
    if (i < n && x[i] > 40) {
        unsigned active = __activemask();
        int leader = __ffs(active) - 1, start;
        if (lane == leader) start = atomicAdd(count, __popc(active));
        start = __shfl_sync(active, start, leader);  // bad-warp-mask: leader => 0
        kept[start + __popc(active & ((1u << lane) - 1))] = x[i];  // race: start + => 
    }
}
keep<<<2, 128>>>(x, kept, count, 200);

//// breadth-first search by levels
// given: level = np.array([0] + [-1] * 99, "i4"); more = np.zeros(1, "i4")
// then: all(level[i] == (i + 1) // 2 for i in range(9)) and more[0] == 1
__global__ void visit(int* level, int* more, int now, int n) {
    int v = blockIdx.x * blockDim.x + threadIdx.x;
    if (v < n && level[v] == now)
        for (int next = v + 1; next <= v + 2 && next < n; next++)
            if (level[next] == -1) { level[next] = now + 1; *more = 1; }
}
for (int now = 0; now < 4; now++) visit<<<2, 64>>>(level, more, now, 100);

//// shortest paths relaxed with atomicMin
// given: far = np.array([0] + [999] * 63, "i4")
// then: all(far[i] <= i for i in range(4))
__global__ void relax(int* far) {
    int v = threadIdx.x;
    if (v < 63 && far[v] + 1 < far[v + 1]) atomicMin(&far[v + 1], far[v] + 1);
}
for (int round = 0; round < 3; round++) relax<<<1, 64>>>(far);

//// rows through a table of pointers, and a local array
// given: x = integers(4, 9); out = np.zeros(4, "i4"); table = np.zeros(4, "u8")
// then: np.array_equal(out, np.median(x, 1))
__global__ void link(int* x, int** rows) { rows[threadIdx.x] = x + 9 * threadIdx.x; }
__global__ void median(int** rows, int* out) {
    int window[9];  // out-of-bounds: [9] => [8]
    for (int i = 0; i < 9; i++) {
        int v = rows[threadIdx.x][i], j = i;  // out-of-bounds: [i] => [i + 1]
        for (; j > 0 && window[j - 1] > v; j--) window[j] = window[j - 1];  // out-of-bounds: j > 0 => j >= 0
        window[j] = v;
    }
    out[threadIdx.x] = window[4];
}
link<<<1, 4>>>(x, (int**)table);  // bad-pointer: 1, 4 => 1, 3
median<<<1, 4>>>((int**)table, out);

//// a list on the heap, summed by recursion
// given: out = np.zeros(8, "i4")
// then: np.array_equal(out, np.arange(8).cumsum())
struct Node { int value; Node* next; };
__device__ int consume(Node* node) {
    if (!node) return 0;  // bad-pointer
    Node copy = *node;
    delete node;  // bad-call: delete node => delete node; delete node
    return copy.value + consume(copy.next);  // bad-pointer: copy.value => node->value
}
__global__ void lists(int* out) {
    Node* head = nullptr;
    for (int i = 0; i <= threadIdx.x; i++) head = new Node{i, head};
    out[threadIdx.x] = consume(head);
}
lists<<<1, 8>>>(out);

//// a filter in constant memory
// given: x = integers(66); out = np.zeros(64, "i4")
// then: np.array_equal(out, np.convolve(x, [1, 2, 1], "valid") // 4)
__constant__ int taps[3] = {1, 2, 1};
__global__ void filter(const int* x, int* out) {
    int sum = 0, weight = 0;
    for (int k = 0; k < 3; k++) { sum += taps[k] * x[threadIdx.x + k]; weight += taps[k]; }  // out-of-bounds: k < 3 => k < 4
    out[threadIdx.x] = sum / weight;  // division-by-zero: / weight => / (weight - 4)
}
filter<<<1, 64>>>(x, out);

//// copying by fours
// given: x = floats(103); out = np.zeros_like(x)
// then: np.array_equal(out, x)
__global__ void copy(const float* x, float* out, int n) {
    int i = threadIdx.x;
    if (i < n / 4) ((float4*)out)[i] = ((const float4*)x)[i];  // misaligned-access: *)x) => *)(x + 1))
    if (i < n % 4) out[n - 1 - i] = x[n - 1 - i];  // out-of-bounds: out[n - 1 - i] => out[n - i]
}
copy<<<1, 32>>>(x, out, 103);

//// votes, matches and a partial warp
// given: x = integers(40) % 4; out = np.zeros((40, 2), "i4")
// then: all(list(out[i]) == [(w == x[i]).sum(), w.sum()] for i in range(40) for w in [x[i // 32 * 32 :][:32]])
__global__ void tally(const int* x, int2* out, int n) {
    int i = threadIdx.x;
    unsigned mask = __ballot_sync(0xffffffff, i < n);
    if (i < n) out[i] = make_int2(__popc(__match_any_sync(mask, x[i])), __reduce_add_sync(mask, x[i]));  // deadlock: any_sync(mask => any_sync(~0u
    __syncthreads();
}
tally<<<1, 64>>>(x, out, 40);

//// a sieve, whose threads test what others mark
// given: prime = np.ones(1000, bool)
// then: prime[2:].sum() == 168
__global__ void sieve(bool* prime, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x + 2;
    if (i * i < n && prime[i])
        for (int j = i * i; j < n; j += i) prime[j] = false;  // race: = false => = j % 4 == i
}
sieve<<<2, 32>>>(prime, 1000);

//// Floyd-Warshall, which rewrites the pivot row with what it holds
// given: d = integers(16, 16) * ~np.eye(16, dtype=bool); want = np.minimum(d, d[:, 3, None] + d[3])
// then: np.array_equal(d, want)
__global__ void through(int* d, int k) {
    int i = blockIdx.x, j = threadIdx.x;
    d[i * 16 + j] = min(d[i * 16 + j], d[i * 16 + k] + d[k * 16 + j]);
}
through<<<16, 16>>>(d, 3);

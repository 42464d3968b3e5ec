//// a fork and a join by events
// given: x = integers(256); y = integers(256); z = integers(256); start = x.copy()
// then: (z == 5 * start + 2).all()
__global__ void scale(const int* in, int* out, int k, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) out[i] = k * in[i];
}
__global__ void add(int* sum, const int* term) { sum[threadIdx.x] += term[threadIdx.x] + 2; }
cudaStream_t left, right;
cudaEvent_t ready;
cudaStreamCreate(&left); cudaStreamCreate(&right); cudaEventCreate(&ready);
scale<<<2, 32, 0, left>>>(x, y, 2, 256);
scale<<<2, 32, 0, right>>>(x, z, 3, 256);
cudaEventRecord(ready, left);  // stream-race: left => right
cudaStreamWaitEvent(right, ready);  // stream-race
add<<<1, 256, 0, right>>>(z, y);

//// chunks of one array in several streams
// given: x = integers(256); start = x.copy()
// then: (x == start + 1).all()
__global__ void bump(int* d, int first) { d[first + threadIdx.x] += 1; }
int *h, *d;
cudaMallocHost(&h, x.nbytes); cudaMalloc(&d, x.nbytes);
cudaMemcpy(h, x, x.nbytes, cudaMemcpyDeviceToHost);
cudaStream_t streams[4];
for (int s = 0; s < 4; s++) {
    cudaStreamCreateWithFlags(&streams[s], cudaStreamNonBlocking);
    cudaMemcpyAsync(d + 64 * s, h + 64 * s, 64 * sizeof(int), cudaMemcpyHostToDevice, streams[s]);
    bump<<<1, 64, 0, streams[s]>>>(d, 64 * s);  // stream-race: 64 * s => 63 * s
    cudaMemcpyAsync(h + 64 * s, d + 64 * s, 64 * sizeof(int), cudaMemcpyDeviceToHost, streams[s]);
}
cudaDeviceSynchronize();  // stream-race
cudaMemcpy(x, h, x.nbytes, cudaMemcpyHostToDevice);

//// a pinned buffer that is filled again, and read back
// given: x = integers(64)
// then: (x == [1] * 32 + [2] * 32).all()
int* h;
cudaMallocHost(&h, 32 * sizeof(int));
cudaStream_t line;
cudaStreamCreate(&line);
for (int batch = 0; batch < 2; batch++) {
    for (int i = 0; i < 32; i++) h[i] = batch + 1;
    cudaMemcpyAsync(x + 32 * batch, h, 32 * sizeof(int), cudaMemcpyHostToDevice, line);
    cudaStreamSynchronize(line);  // missing-synchronize
}
cudaMemcpyAsync(h, x, 32 * sizeof(int), cudaMemcpyDeviceToHost, line);
cudaStreamSynchronize(line);  // missing-synchronize
assert(h[3] == 1);

//// timing by events and by the host's clock
// given: x = integers(32)
// then: (x == 7).all()
__global__ void fill(int* x) { x[threadIdx.x] = 7; }
cudaEvent_t start, stop;
float ms;
cudaEventCreate(&start); cudaEventCreate(&stop);
cudaEventRecord(start);
for (int i = 0; i < 40; i++) fill<<<1, 32>>>(x);
cudaEventRecord(stop);
cudaEventSynchronize(stop);  // missing-synchronize: stop => start
cudaEventElapsedTime(&ms, start, stop);
clock_t before = clock();
for (int i = 0; i < 40; i++) fill<<<1, 32>>>(x);
cudaDeviceSynchronize();  // clock-without-wait
printf("%ld", clock() - before);

//// the host is timed, then work is queued, and then a kernel is timed
// given: x = integers(32)
// then: (x == 7).all()
__global__ void fill(int* x) { x[threadIdx.x] = 7; }
clock_t begun = clock(), on_host = clock() - begun;
cudaMemsetAsync(x, 0, 128);
begun = clock();
fill<<<1, 32>>>(x);
cudaDeviceSynchronize();
printf("%ld %ld", on_host, clock() - begun);

//// a constant that changes between launches, and a result that is copied back
// given: x = integers(32); start = x.copy()
// then: (x == start + 3).all()
__constant__ int step;
__global__ void advance(int* d) { d[threadIdx.x] += step; }
int* d;
cudaMalloc(&d, x.nbytes);
cudaMemcpy(d, x, x.nbytes, cudaMemcpyHostToDevice);
cudaStream_t side;
cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
for (int k = 1; k <= 2; k++) {
    cudaMemcpyToSymbol(step, &k, sizeof k);
    advance<<<1, 32, 0, side>>>(d);
    cudaStreamSynchronize(side);  // stream-race: (side) => (0)
}
cudaMemcpy(x, d, x.nbytes, cudaMemcpyDeviceToHost);  // result-not-copied

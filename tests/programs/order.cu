// A correct program. With an argument, it leaves out each MEND, and must then get the code that the line names.
#include <chrono>
#include <cstdio>

bool is_mended;
#define MEND(call) do { if (is_mended) call; } while (0)

constexpr int N = 4096;
__global__ void fill(int* x, int value) { x[blockIdx.x * blockDim.x + threadIdx.x] = value; }
__global__ void count(int* total) { atomicAdd(total, 1); }
__global__ void copy(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void rows(float* image, int stride) { image[blockIdx.x * stride + threadIdx.x] = 1; }
struct View { int* data; };
__managed__ int answer;
__global__ void by_name() { answer = 42; }
__global__ void in_struct(View view) { view.data[threadIdx.x] += 1; }
__global__ void in_table(int** table) { table[1][threadIdx.x] = -1; }
double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

int *d, *e, *pinned, host[N];
cudaStream_t a, b, apart;
cudaEvent_t start, stop;

void streams() {
    fill<<<4, 32, 0, apart>>>(d, 1);
    MEND(cudaStreamSynchronize(apart));
    cudaMemcpy(host, d, 512, cudaMemcpyDeviceToHost);  // stream-race
    cudaDeviceSynchronize();

    cudaMemset(e, 0, sizeof(int));
    MEND(cudaStreamSynchronize(0));
    count<<<1, 32, 0, apart>>>(e);  // stream-race
    count<<<2, 32, 0, a>>>(e);
    cudaDeviceSynchronize();

    fill<<<1, 32, 0, a>>>(d, 2);
    MEND(cudaMemsetAsync(e, 0, 4, 0));  // the default stream orders the blocking ones
    copy<<<1, 32, 0, b>>>(d, e);  // stream-race
    cudaDeviceSynchronize();
}

void graph() {
    cudaGraph_t captured;
    cudaGraphExec_t ready;
    cudaEvent_t forked, joined;
    cudaEventCreate(&forked); cudaEventCreate(&joined);
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    cudaEventRecord(forked, a);
    fill<<<1, 32, 0, a>>>(d, 3);
    MEND(cudaEventRecord(forked, a));
    cudaStreamWaitEvent(b, forked);
    copy<<<1, 32, 0, b>>>(d, e);  // stream-race
    cudaEventRecord(joined, b);
    cudaStreamWaitEvent(a, joined);
    cudaStreamEndCapture(a, &captured);
    cudaGraphInstantiate(&ready, captured, 0);
    cudaGraphLaunch(ready, apart);
    MEND(cudaStreamSynchronize(apart));
    cudaMemcpy(host, e, 128, cudaMemcpyDeviceToHost);  // stream-race
    cudaDeviceSynchronize();
}

void isolation() {
    cudaGraph_t captured;
    cudaEventRecord(start, apart);
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    printf("%s\n", cudaGetErrorName(cudaStreamWaitEvent(a, start)));
    printf("%s\n", cudaGetErrorName(cudaStreamEndCapture(a, &captured)));
    cudaGetLastError();
}

void buffers() {
    for (int batch = 0; batch < 2; batch++) {
        for (int i = 0; i < N / 2; i++) pinned[i] = batch;
        cudaMemcpyAsync(d, pinned, N / 2 * sizeof(int), cudaMemcpyHostToDevice, a);  // missing-synchronize
        pinned[N - 1] = batch;  // not under the copy
        MEND(cudaStreamSynchronize(a));
    }
    cudaDeviceSynchronize();

    cudaLaunchHostFunc(a, [](void*) { pinned[0] = 9; }, nullptr);  // in the stream's order, so no mistake
    cudaMemcpyAsync(d, pinned, sizeof(int), cudaMemcpyHostToDevice, a);
    cudaDeviceSynchronize();

    fill<<<N / 256, 256>>>(d, 5);
    cudaMemcpyAsync(pinned, d, N / 2 * sizeof(int), cudaMemcpyDeviceToHost, a);
    cudaMemcpyAsync(pinned + N / 2, d, N / 2 * sizeof(int), cudaMemcpyDeviceToHost, b);
    cudaStreamSynchronize(a);
    host[0] = pinned[0] + pinned[N / 2 - 1];
    MEND(cudaStreamSynchronize(b));
    host[1] = pinned[N - 1];  // missing-synchronize on the CPU
    cudaDeviceSynchronize();
}

void managed() {
    int *x, **table;
    cudaMallocManaged(&x, 128); cudaMallocManaged(&table, 16);
    table[0] = table[1] = x;
    cudaMemset(x, 0, 128);

    by_name<<<1, 1>>>();
    MEND(cudaDeviceSynchronize());
    host[0] = answer;  // missing-synchronize on the CPU
    cudaDeviceSynchronize();

    in_table<<<1, 32>>>(table);
    MEND(cudaDeviceSynchronize());
    host[0] = x[5];  // missing-synchronize on the CPU
    for (int round = 0; round < 10; round++) {
        cudaDeviceSynchronize();
        in_struct<<<1, 32>>>({x});
    }
    MEND(cudaDeviceSynchronize());
    host[0] = x[5];  // missing-synchronize on the CPU
    cudaDeviceSynchronize();
}

double timing() {
    float ms = 0;
    cudaEventRecord(start);
    fill<<<1, 32>>>(d, 6);
    cudaEventRecord(stop);
    MEND(cudaEventSynchronize(stop));
    cudaEventElapsedTime(&ms, start, stop);  // missing-synchronize
    cudaDeviceSynchronize();

    double begun = now();
    fill<<<1, 32>>>(d, 7);  // the launch is timed on purpose
    double launched = now();
    cudaDeviceSynchronize();
    double ended = now();
    fill<<<1, 32>>>(d, 8);  // clock-without-wait
    MEND(cudaDeviceSynchronize());
    double again = now();
    cudaMemcpy(host, d, 128, cudaMemcpyDeviceToHost);
    return ms + begun + launched + ended + again;
}

void layouts() {
    float *image, back[20][50], *d_levels, levels[50] = {};
    size_t pitch;
    cudaMallocPitch(&image, &pitch, sizeof back[0], 20);
    cudaMemset2D(image, pitch, 0, sizeof back[0], 20);
    rows<<<20, 50>>>(image, is_mended ? pitch / sizeof(float) : 50);  // width-for-pitch
    cudaMemcpy2D(back, sizeof back[0], image, pitch, sizeof back[0], 20, cudaMemcpyDeviceToHost);

    cudaMemset(d, is_mended ? -1 : 1, N * sizeof(int));  // memset-not-a-byte
    cudaMemset(d, 0x3f3f3f3f, N * sizeof(int));

    cudaMalloc(&d_levels, sizeof levels);
    rows<<<1, 50>>>(d_levels, 0);  // result-not-copied
    MEND(cudaMemcpy(levels, d_levels, sizeof levels, cudaMemcpyDeviceToHost));
    printf("%g\n", levels[3]);
}

int main(int count, char**) {
    is_mended = count == 1;
    cudaMalloc(&d, N * sizeof(int)); cudaMalloc(&e, N * sizeof(int)); cudaMallocHost(&pinned, N * sizeof(int));
    cudaStreamCreate(&a); cudaStreamCreate(&b);
    cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    cudaEventCreate(&start); cudaEventCreate(&stop);
    managed();
    streams();
    graph();
    MEND(isolation());  // a failed call would excuse the missing result
    buffers();
    timing();
    layouts();
}

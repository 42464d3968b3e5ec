// One build for many tests: the first argument names a scene. Tests find a line by its `// @label`.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <initializer_list>

#define CHECK(call)                                                      \
    do {                                                                 \
        cudaError_t status = (call);                                     \
        if (status != cudaSuccess) {                                     \
            printf("line %d: %s\n", __LINE__, cudaGetErrorName(status)); \
            exit(3);                                                     \
        }                                                                \
    } while (0)
#define SCENE(name) if (!strcmp(scene, name))

struct Holder { int* cells; int count; };
struct Trouble {};

__constant__ int factors[4];
__device__ int total;
__managed__ int visits = 5;

__global__ void fill(int* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = i;
}
__global__ void unguarded(int* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 1; }  // @overrun
__global__ void strided(int* x) { x[threadIdx.x * 32] = 1; }                         // @strided
__global__ void through(Holder holder) { holder.cells[threadIdx.x] = 1; }            // @through
__global__ void far(int* x) { x[threadIdx.x * 50000000] = 1; }                       // @far
__global__ void duplicate(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x]; }  // @duplicate
__global__ void scatter(int* x, const int* places, int step) { x[(places[threadIdx.x] - 1) * step] = 1; }
__global__ void scale(int* x) { atomicAdd(&total, x[threadIdx.x] *= factors[threadIdx.x % 4]); }
__global__ void visit() { atomicAdd(&visits, 1); }
__global__ void greet(int word) { printf("kernel says %d\n", word); }
__global__ void insist(int value) { assert(value > 0); }  // @insist
__global__ void spin(volatile int* x) { while (*x >= 0) *x = (*x + 1) % 10; }
__global__ void crawl(int* x) {
    unsigned state = threadIdx.x;
    for (int i = 0; i < 20000; ++i) state = state * state + 1;
    if (state == 3) atomicAdd(x, 1);
}
__global__ void rows(char* x, size_t pitch) { ((int*)(x + blockIdx.x * pitch))[threadIdx.x] += blockIdx.x; }
__global__ void reverse(int* x) {
    __shared__ int tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    x[threadIdx.x] = tile[63 - threadIdx.x];  // @race
}
__global__ void stage(int* x) {
    extern __shared__ int room[];
    room[threadIdx.x] = 1;
    x[threadIdx.x] = room[threadIdx.x];
}
__global__ void twice(const int* x, int* y, bool reads) { y[threadIdx.x] = reads ? 2 * x[threadIdx.x] : 0; }
template <class T> __global__ void put(T* x, T value) { *x = value; }

// Static constructors run before `main` has looked at its arguments, so the environment names this scene.
struct Early {
    int* cells = nullptr;
    Early() {
        pthread_t thread;
        auto allocate = [](void* place) { return cudaMalloc((void**)place, 32) ? place : nullptr; };
        if (getenv("TOUR_EARLY") && !pthread_create(&thread, nullptr, allocate, &cells)) pthread_join(thread, nullptr);
    }
    ~Early() {
        if (cells) cudaFree(cells);
    }
} early;

int* numbers(int n) {
    int* cells;
    CHECK(cudaMalloc(&cells, n * sizeof(int)));  // @numbers
    fill<<<(n + 63) / 64, 64>>>(cells, n);
    return cells;
}

int fetch(const int* place) {
    int value;
    CHECK(cudaMemcpy(&value, place, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

void* in_thread(void* result) {
    *(int*)result = fetch(numbers(100) + 99);
    return nullptr;
}

void* outlive_main(void*) {
    usleep(20000);
    printf("%d", fetch(numbers(8) + 7));
    return nullptr;
}

int descend(volatile int depth) { return depth < 0 ? 0 : descend(depth + 1) + depth; }  // @recursion

void memory() {
    int *d = numbers(64), given[4] = {1, 2, 3, 4}, sum, *managed, *pinned, *mapped, *symbol;
    CHECK(cudaMemcpyToSymbol(factors, given, sizeof given));
    scale<<<1, 8>>>(d);
    CHECK(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
    CHECK(cudaGetSymbolAddress((void**)&symbol, total));
    put<<<1, 1>>>(symbol, 11);
    printf("symbols %d %d\n", sum, fetch(symbol));

    visit<<<2, 4>>>();
    CHECK(cudaMallocManaged(&managed, 64));
    CHECK(cudaMemPrefetchAsync(managed, 64, 0));
    put<<<1, 1>>>(managed, 12);
    CHECK(cudaHostAlloc(&pinned, 64, cudaHostAllocMapped));
    CHECK(cudaHostGetDevicePointer(&mapped, pinned, 0));
    put<<<1, 1>>>(mapped, 13);
    CHECK(cudaDeviceSynchronize());
    printf("shared with the host %d %d %d\n", visits, *managed, *pinned);

    char* image;
    size_t pitch;
    int host[3][5] = {};
    CHECK(cudaMallocPitch(&image, &pitch, sizeof host[0], 3));
    CHECK(cudaMemset2D(image, pitch, 0, sizeof host[0], 3));
    rows<<<3, 5>>>(image, pitch);
    CHECK(cudaMemcpy2D(host, sizeof host[0], image, pitch, sizeof host[0], 3, cudaMemcpyDeviceToHost));
    printf("pitched %zu %d %d\n", pitch, host[1][0], host[2][4]);

    through<<<1, 8>>>({d, 8});
    printf("struct %d\n", fetch(d + 7));
    CHECK(cudaFreeHost(pinned));
    CHECK(cudaFree(managed));
    CHECK(cudaFree(d));
    CHECK(cudaDeviceReset());
    printf("after a reset %d\n", fetch(numbers(8) + 7));
}

void streams() {
    int *d = numbers(64), *pinned;
    cudaStream_t stream;
    cudaEvent_t start, stop;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    float milliseconds;
    CHECK(cudaMallocHost(&pinned, sizeof(int)));
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&stop));
    CHECK(cudaEventRecord(start, stream));
    put<<<1, 1, 0, stream>>>(d, 21);
    CHECK(cudaMemcpyAsync(pinned, d, sizeof(int), cudaMemcpyDeviceToHost, stream));
    CHECK(cudaEventRecord(stop, stream));
    CHECK(cudaEventSynchronize(stop));
    CHECK(cudaEventElapsedTime(&milliseconds, start, stop));
    printf("stream %d %d\n", *pinned, milliseconds > 0);

    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    visit<<<1, 1, 0, stream>>>();
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&ready, graph, 0));
    for (int i = 0; i < 3; ++i) CHECK(cudaGraphLaunch(ready, stream));
    CHECK(cudaStreamSynchronize(stream));
    printf("graph %d\n", visits);

    pthread_t threads[2];
    int results[2];
    for (int i = 0; i < 2; ++i) pthread_create(&threads[i], nullptr, in_thread, &results[i]);
    for (int i = 0; i < 2; ++i) pthread_join(threads[i], nullptr);
    printf("threads %d %d\n", results[0], results[1]);
}

void codes() {
    int *d = numbers(8), host[8];
    void* huge;
    float milliseconds;
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event));
    cudaError_t statuses[] = {
        cudaSetDevice(99),
        cudaMalloc(&huge, size_t(1) << 50),
        cudaFree(host),
        cudaMemcpy(host, nullptr, 4, cudaMemcpyDeviceToHost),
        cudaMemcpyToSymbol(host, host, 4),
        cudaMemcpy2D(host, 4, d, 4, 8, 2, cudaMemcpyDeviceToHost),
        cudaFuncSetAttribute(stage, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20),
        cudaEventElapsedTime(&milliseconds, event, event),
        cudaPeekAtLastError(),
        cudaGetLastError(),
        cudaGetLastError(),
    };
    for (cudaError_t status : statuses) printf("%d ", status);
}

int main(int argc, char** argv) {
    const char* scene = argv[1];
    int host[256] = {};
    printf("started\n");

    SCENE("memory") memory();
    SCENE("streams") streams();
    SCENE("codes") codes();
    SCENE("arguments") for (int i = 2; i < argc; ++i) printf("[%s]", argv[i]);
    SCENE("input") if (scanf("%d", host) == 1) printf("read %d\n", host[0]);
    SCENE("early") {
        put<<<1, 1>>>(early.cells, 31);
        printf("%d", fetch(early.cells));
    }
    SCENE("fresh") printf("%d %d\n", *(int*)malloc(100), *new int[30]);
    SCENE("printing") {
        greet<<<1, 1>>>(1);
        printf("host goes on\n");
        cudaDeviceSynchronize();
        fprintf(stderr, "host has waited\n");
        greet<<<1, 1>>>(2);
    }
    SCENE("many") {
        int* d = numbers(8);
        for (int i = 0; i < 5000; ++i) {
            put<<<1, 1>>>(d, i);  // @many
            CHECK(cudaGetLastError());
        }
        printf("%d", fetch(d));
    }

    SCENE("block-2048") fill<<<2, 2048>>>(numbers(4096), 4096);  // @block-2048
    SCENE("block-64x64") {
        dim3 tile(64, 64);
        fill<<<1, tile>>>(numbers(64), 64);  // @block-64x64
    }
    SCENE("swapped") {
        dim3 blockSize(8, 8), gridSize(33, 33);
        fill<<<blockSize, gridSize>>>(numbers(64), 64);  // @swapped
    }
    SCENE("cut") {
        long long width = (1LL << 32) + 8;
        dim3 grid(width, 3);
        visit<<<grid, 32>>>();  // @cut
    }
    SCENE("short-grid") {
        int n = 1000, *d = numbers(1024);
        fill<<<n / 256, 256>>>(d, n);  // @short-grid
    }
    SCENE("no-opt-in") stage<<<1, 32, 60000>>>(numbers(32));  // @no-opt-in
    SCENE("refused-then-more") for (int threads = 2048; threads; threads /= 2) visit<<<1, threads>>>();
    SCENE("opt-in") {
        CHECK(cudaFuncSetAttribute(stage, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
        stage<<<1, 32, 60000>>>(numbers(32));
    }

    SCENE("host-pointer") fill<<<1, 32>>>(host, 32);  // @host-pointer
    SCENE("host-pointer-in-struct") through<<<1, 8>>>({host, 8});
    SCENE("device-pointer") printf("%d", numbers(8)[3]);                                   // @device-pointer
    SCENE("direction") cudaMemcpy(host, numbers(8), 32, cudaMemcpyHostToDevice);           // @direction
    SCENE("long-copy") cudaMemcpy(numbers(8), host, sizeof host, cudaMemcpyHostToDevice);  // @long-copy
    SCENE("short-host-array") {
        int* small = (int*)malloc(8);
        cudaMemcpy(small, numbers(8), 8 * sizeof(int), cudaMemcpyDeviceToHost);  // @short-host-array
    }
    SCENE("copy-to-variable") cudaMemcpy(factors, host, 16, cudaMemcpyHostToDevice);  // @copy-to-variable
    SCENE("freed") {
        int* d = numbers(8);
        cudaFree(d);
        fill<<<1, 32>>>(d, 8);  // @freed
    }
    SCENE("freed-in-loop") {
        int* d = numbers(8);
        for (int i = 0; i < 20; ++i) {
            fill<<<1, 32>>>(d, 8);  // @freed-in-loop
            if (i == 10) cudaFree(d);
        }
    }
    SCENE("changed-in-loop") {
        int* d = numbers(8);
        for (int i = 0; i < 20; ++i) fill<<<1, 32>>>(i < 10 ? d : host, 8);  // @changed-in-loop
    }
    SCENE("freed-twice") {
        int* d = numbers(8);
        cudaFree(d);
        cudaFree(d);  // @freed-twice
    }
    SCENE("deleted") {
        int* managed;
        cudaMallocManaged(&managed, 32);
        delete[] managed;  // @deleted
    }
    SCENE("ampersand") {
        int* d = numbers(8);
        cudaMemcpy(&d, host, 8, cudaMemcpyHostToDevice);  // @ampersand
    }
    SCENE("no-ampersand") {
        int* d = nullptr;
        cudaMalloc((void**)d, 8);  // @no-ampersand
    }
    SCENE("ignored") cudaSetDevice(99);        // @ignored
    SCENE("checked") CHECK(cudaSetDevice(99));  // @checked
    SCENE("unsupported") {
        cudaIpcMemHandle_t handle;
        cudaIpcGetMemHandle(&handle, nullptr);  // @unsupported
    }

    SCENE("no-wait") {
        int* managed;
        cudaMallocManaged(&managed, 256 * sizeof(int));
        fill<<<4, 64>>>(managed, 256);
        CHECK(cudaGetLastError());
        printf("%d", managed[0]);  // @no-wait
    }
    SCENE("no-wait-for-copy") {
        int* pinned;
        cudaMallocHost(&pinned, sizeof(int));
        cudaMemcpyAsync(pinned, numbers(8) + 7, sizeof(int), cudaMemcpyDeviceToHost);
        printf("%d", *pinned);  // @no-wait-for-copy
    }
    SCENE("side-by-side") {
        int* managed;
        cudaMallocManaged(&managed, 256 * sizeof(int));
        fill<<<2, 64>>>(managed, 128);
        for (int i = 128; i < 256; ++i) managed[i] = i;
        CHECK(cudaDeviceSynchronize());
        printf("%d %d", managed[127], managed[128]);
    }
    SCENE("unset") {
        int *x, *y = numbers(64), *z, n = 64;
        for (int** each : {&x, &z}) cudaMalloc(each, n * sizeof(int));  // only the launch tells their names
        if (!strcmp(argv[2], "elements")) cudaMemcpy(x, host, n, cudaMemcpyHostToDevice);  // @elements
        if (!strcmp(argv[2], "pointer")) cudaMemcpy(x, host, sizeof(x), cudaMemcpyHostToDevice);  // @pointer
        if (!strcmp(argv[2], "back")) return cudaMemcpy(host, y, n, cudaMemcpyDeviceToHost);  // @back
        for (int at = 0; at < n && !strcmp(argv[2], "pieces"); at += 16) {
            cudaMemcpy(x + at, host, n, cudaMemcpyHostToDevice);
            twice<<<1, 16>>>(x + at, z + at, true);
            fetch(z + at);
        }
        twice<<<1, 64>>>(x, z, strcmp(argv[2], "unread"));  // @nothing
        fetch(strcmp(argv[2], "unused") ? z : y);
    }
    SCENE("main-ends-first") {
        pthread_t thread;
        pthread_create(&thread, nullptr, outlive_main, nullptr);
        pthread_exit(nullptr);
    }
    SCENE("closes-all") {
        for (int descriptor = 3; descriptor < 256; ++descriptor) close(descriptor);
        printf("%d", fetch(numbers(8) + 7));
    }
    SCENE("slow") crawl<<<1000000, 32>>>(numbers(8));

    SCENE("overrun") unguarded<<<1, 128>>>(numbers(100));
    SCENE("far") {
        int* d = numbers(8);
        scatter<<<1, 4>>>(d, numbers(8) + 1, 1);  // it is right, though it would fail on zeros
        far<<<1, 32>>>(d);
    }
    SCENE("duplicate") {
        int *x = numbers(100), *y = numbers(100);
        duplicate<<<1, 128>>>(x, y);
        cudaFree(x);
        cudaFree(y);
    }
    SCENE("scatter") scatter<<<1, 32>>>(numbers(8), numbers(64) + 1, atoi(argv[2]));
    SCENE("race") reverse<<<1, 64>>>(numbers(64));
    SCENE("strided") strided<<<1, 32>>>(numbers(1024));
    SCENE("insist") insist<<<1, 1>>>(0);

    SCENE("exit") exit(7);
    SCENE("null") *(volatile int*)argv[argc] = 1;  // @null
    SCENE("throw") throw Trouble();                // @throw
    SCENE("assert") assert(argc == 99);            // @assert
    SCENE("divide") return 100 / host[argc];       // @divide
    SCENE("recursion") return descend(0);
    SCENE("flood") for (int i = 0; i < 30000; ++i) printf("%50d\n", i);
    SCENE("endless") for (printf("%d .", getpid());;) usleep(1000);
    SCENE("endless-kernel") spin<<<1, 1>>>(numbers(8));  // @endless-kernel
    return 0;
}

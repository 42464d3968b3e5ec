// What NVIDIA's runtime answers to ordinary and mistaken calls. It prints each answer that differs, then "done".
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

void compare(int line, long long found, long long expected) {
    if (found != expected) printf("line %d: %lld, not %lld\n", line, found, expected);
}
void compare_status(int line, cudaError_t found, cudaError_t expected) {
    compare(line, found, expected);
    compare(line, cudaGetLastError(), expected);
}
#define IS(expected, ...) compare(__LINE__, (__VA_ARGS__), expected)
#define OK(...) compare_status(__LINE__, (__VA_ARGS__), cudaSuccess)
#define FAILS(error, ...) compare_status(__LINE__, (__VA_ARGS__), cudaError##error)
#define LAUNCH(...) (__VA_ARGS__, cudaPeekAtLastError())

__constant__ int table[4];
__device__ int counter = 7;

__global__ void nothing() {}
__global__ void __launch_bounds__(128) bounded() {}
__global__ void count() { counter += 1 + table[0]; }
__global__ void put(int* x, int index, int value) { x[index] = value; }
__global__ void borrow(int* succeeded, size_t nbytes) {
    void* block = malloc(nbytes);
    *succeeded = block != nullptr;
    free(block);
}
__global__ void measure_cluster(int* blocks) {
#if __CUDA_ARCH__ >= 900
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(*blocks));
#endif
}

const cudaMemcpyKind UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost, ACROSS = cudaMemcpyDeviceToDevice;
int host[1024], *device, *managed, *pinned, number;
void* pointer;
size_t size;
unsigned flags;
float milliseconds;
cudaStream_t stream, second;
cudaEvent_t start, stop;
cudaGraph_t graph;
cudaGraphExec_t ready;

int fetch(const int* place) {
    OK(cudaMemcpy(&number, place, sizeof number, DOWN));
    return number;
}

void settings() {
    cudaDeviceProp card;
    cudaFuncAttributes kernel;
    char bus[16];
    OK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    OK(cudaGetDeviceFlags(&flags));
    IS(cudaDeviceScheduleBlockingSync | cudaDeviceMapHost, flags);
    FAILS(InvalidValue, cudaSetDeviceFlags(cudaDeviceScheduleSpin | cudaDeviceScheduleYield));
    OK(cudaDeviceSetCacheConfig(cudaFuncCachePreferL1));
    OK(cudaDeviceGetCacheConfig((cudaFuncCache*)&number));
    IS(cudaFuncCachePreferL1, number);
    FAILS(InvalidValue, cudaDeviceSetLimit(cudaLimitStackSize, 1 << 20));
    FAILS(InvalidValue, cudaDeviceGetPCIBusId(bus, 5, 0));
    FAILS(InvalidValue, cudaRuntimeGetVersion(nullptr));
    OK(cudaGetDeviceProperties(&card, 0));
    IS(1, card.memoryPoolsSupported && card.hostRegisterSupported && card.texturePitchAlignment);

    memset(&kernel, 0x55, sizeof kernel);
    FAILS(InvalidValue, cudaFuncSetAttribute(count, cudaFuncAttributePreferredSharedMemoryCarveout, 101));
    OK(cudaFuncSetAttribute(count, cudaFuncAttributePreferredSharedMemoryCarveout, 50));
    OK(cudaFuncGetAttributes(&kernel, count));
    IS(50, kernel.preferredShmemCarveout);
    IS(sizeof table, kernel.constSizeBytes);
    IS(0, kernel.requiredClusterWidth);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, nothing, 256, 60000));
    IS(0, number);
    OK(cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, nothing, 256, 60000));
    IS(1, number > 0);
}

void allocations() {
    FAILS(InvalidValue, cudaMallocManaged(&pointer, 4, 0));
    FAILS(InvalidValue, cudaHostAlloc(&pointer, 4, 16));
    FAILS(InvalidValue, cudaMalloc3D(nullptr, make_cudaExtent(1, 1, 1)));
    OK(cudaMallocPitch(&pointer, &size, 4, 0));
    IS(0, size);
    FAILS(NotSupported, cudaFreeAsync(managed, stream));
    OK(cudaMemset(managed, 0, 4));

    OK(cudaHostRegister(host + 16, 64, 0));
    FAILS(HostMemoryAlreadyRegistered, cudaHostRegister(host, 256, 0));
    FAILS(InvalidValue, cudaHostUnregister(host + 17));
    OK(cudaHostUnregister(host + 16));
    FAILS(HostMemoryNotRegistered, cudaHostUnregister(host + 16));
    FAILS(InvalidValue, cudaHostUnregister(pinned));
    FAILS(InvalidValue, cudaHostGetDevicePointer(&pointer, managed, 0));
    FAILS(InvalidValue, cudaStreamAttachMemAsync(0, managed));
    FAILS(InvalidValue, cudaStreamAttachMemAsync(stream, device));
#if CUDART_VERSION >= 13000
    FAILS(InvalidValue, cudaMemPrefetchAsync(managed, 0, {cudaMemLocationTypeDevice, 0}, 0));
    FAILS(InvalidDevice, cudaMemPrefetchAsync(managed, 4, {cudaMemLocationTypeDevice, 99}, 0));
#endif
}

void copies() {
    OK(cudaMemcpy(nullptr, nullptr, 0, UP));
    OK(cudaMemcpyToSymbol(table, host, 0, 99));
    OK(cudaMemcpyToSymbol(table, device, 4));
    FAILS(InvalidValue, cudaMemcpyToSymbol(table, host, 4, 0, ACROSS));
    FAILS(InvalidDevice, cudaMemcpyPeer(device, 0, device + 1, 99, 4));
    FAILS(InvalidValue, cudaMemcpyPeer(device, 0, host, 0, 4));
    OK(cudaMemcpy2D(device, 0, host, 0, 8, 1, UP));
    FAILS(InvalidValue, cudaMemcpy2D(device, 4, host, 8, 8, 1, UP));
    FAILS(InvalidPitchValue, cudaMemcpy2D(device, 4, host, 8, 8, 2, UP));
    OK(cudaMemset2D(device, 4, 0, 8, 1));
    FAILS(InvalidValue, cudaMemset2D(device, 4, 0, 8, 2));

    cudaPitchedPtr block = make_cudaPitchedPtr(device, 16, 16, 4);
    OK(cudaMemset3D(block, 0, make_cudaExtent(16, 4, 2)));
    FAILS(InvalidValue, cudaMemset3D(block, 0, make_cudaExtent(16, 5, 2)));
    FAILS(InvalidValue, cudaMemset3D(block, 0, make_cudaExtent(17, 1, 2)));
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr(host, 16, 16, 4);
    copy.dstPtr = block;
    copy.kind = UP;
    copy.extent = make_cudaExtent(16, 5, 2);
    FAILS(InvalidPitchValue, cudaMemcpy3D(&copy));
    copy.extent.height = 4;
    OK(cudaMemcpy3D(&copy));
    copy.dstPos.x = 4;
    FAILS(InvalidValue, cudaMemcpy3D(&copy));
    FAILS(InvalidValue, cudaMemcpy3D(nullptr));
}

void launches() {
    FAILS(InvalidValue, LAUNCH(bounded<<<1, 256>>>()));
    FAILS(InvalidValue, cudaLaunchKernel((void*)put, 1, 1, nullptr, 0, 0));
    FAILS(InvalidDeviceFunction, cudaLaunchKernel(nullptr, 1, 1, nullptr, 0, 0));
    FAILS(InvalidValue, cudaLaunchHostFunc(stream, nullptr, nullptr));
    OK(cudaDeviceGetAttribute(&number, cudaDevAttrClusterLaunch, 0));
    if (!number) return;
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cudaLaunchConfig_t config = {4, 1, 0, 0, &cluster, 1};
    OK(cudaLaunchKernelEx(&config, nothing));
    cluster.val.clusterDim = {3, 1, 1};
    FAILS(InvalidClusterSize, cudaLaunchKernelEx(&config, nothing));
    OK(cudaFuncSetAttribute(measure_cluster, cudaFuncAttributeRequiredClusterWidth, 2));
    OK(cudaFuncSetAttribute(measure_cluster, cudaFuncAttributeRequiredClusterHeight, 1));
    OK(cudaFuncSetAttribute(measure_cluster, cudaFuncAttributeRequiredClusterDepth, 1));
    OK(LAUNCH(measure_cluster<<<2, 1>>>(device)));
    IS(2, fetch(device));
}

#define BEGIN(mode) OK(cudaStreamBeginCapture(stream, cudaStreamCaptureMode##mode))
#define SPOILS(error, ...)     \
    BEGIN(Global);             \
    FAILS(error, __VA_ARGS__); \
    FAILS(StreamCaptureInvalidated, cudaStreamEndCapture(stream, &graph))

void captures() {
    FAILS(InvalidValue, cudaEventCreateWithFlags(&start, cudaEventInterprocess));
    FAILS(IllegalState, cudaEventRecordWithFlags(start, stream, cudaEventRecordExternal));
    FAILS(InvalidValue, cudaGraphLaunch(nullptr, stream));
    SPOILS(StreamCaptureUnsupported, cudaDeviceSynchronize());
    SPOILS(StreamCaptureUnsupported, cudaStreamSynchronize(stream));
    SPOILS(StreamCaptureUnsupported, cudaStreamQuery(second));
    SPOILS(StreamCaptureUnsupported, cudaMalloc(&pointer, 4));
    SPOILS(StreamCaptureUnsupported, cudaMallocPitch(&pointer, &size, 4, 4));
    SPOILS(StreamCaptureUnsupported, cudaHostAlloc(&pointer, 4, 0));
    SPOILS(StreamCaptureUnsupported, cudaFreeHost(pinned));
    SPOILS(StreamCaptureUnsupported, cudaFree(device));
    SPOILS(StreamCaptureImplicit, cudaMemcpy(device, host, 4, UP));
    SPOILS(StreamCaptureImplicit, LAUNCH(nothing<<<1, 1>>>()));
    SPOILS(CapturedEvent, (cudaEventRecord(start, stream), cudaEventSynchronize(start)));
    OK(cudaMemset(device, 0, 4));

    BEGIN(Global);
    FAILS(IllegalState, cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(start, stream));
    OK(cudaStreamWaitEvent(second, start));
    OK(LAUNCH(nothing<<<1, 1, 0, second>>>()));
    FAILS(StreamCaptureUnjoined, cudaStreamEndCapture(stream, &graph));
}

// From here on, all is correct.
void graphs() {
    int* scratch;
    OK(LAUNCH(put<<<1, 1>>>(device, 0, 1)));
    BEGIN(Relaxed);
    OK(cudaMalloc(&pointer, 4));
    OK(cudaFree(pointer));
    OK(cudaEventRecordWithFlags(start, stream, cudaEventRecordExternal));
    OK(cudaMallocAsync(&scratch, 64, stream));
    cudaEvent_t mark;
    OK(cudaEventCreate(&mark));
    OK(cudaEventRecord(mark, stream));
    OK(cudaStreamWaitEvent(second, mark));
    OK(LAUNCH(put<<<1, 1, 0, second>>>(scratch, 0, 9)));
    OK(cudaEventRecord(mark, second));
    OK(cudaStreamWaitEvent(stream, mark));
    OK(cudaMemcpyAsync(device, scratch, 4, ACROSS, stream));
    OK(cudaFreeAsync(scratch, stream));
    OK(cudaEventRecordWithFlags(stop, stream, cudaEventRecordExternal));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&ready, graph, 0));
    for (int i = 0; i < 2; ++i) OK(cudaGraphLaunch(ready, stream));
    IS(9, fetch(device));
    OK(cudaEventElapsedTime(&milliseconds, start, stop));
}

void heap() {
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20));
    OK(LAUNCH(borrow<<<1, 1>>>(device, 32 << 20)));
    IS(1, fetch(device));
    OK(LAUNCH(borrow<<<1, 1>>>(device, 128 << 20)));
    IS(0, fetch(device));
}

void reset() {
    int* pooled;
    OK(cudaMallocAsync(&pooled, 4, 0));
    OK(LAUNCH(put<<<1, 1>>>(pooled, 0, 3)));
    OK(LAUNCH(count<<<1, 1>>>()));
    OK(cudaMemcpyFromSymbol(&number, counter, 4));
    IS(8, number);
    OK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
    OK(cudaDeviceReset());
    OK(cudaMemcpyFromSymbol(&number, counter, 4));
    IS(7, number);
    OK(cudaDeviceGetLimit(&size, cudaLimitStackSize));
    IS(1024, size);
    IS(3, fetch(pooled));
    OK(cudaFree(pooled));
}

void host_code() {
    int* later;
    OK(cudaMallocManaged(&later, 1 << 20));
    OK(LAUNCH(put<<<1, 1>>>(later - 1, 1, 5)));  // an array that counts from 1
    IS(65536, fwrite(later + 65536, 4, 65536, tmpfile()));
    OK(cudaDeviceSynchronize());

    std::thread([] { IS(cudaErrorInvalidDevice, cudaSetDevice(99)); }).join();
    std::thread([] { IS(cudaSuccess, cudaGetLastError()); }).join();

    static char text[3000];  // getline grows its block unseen, and where it can, in place
    FILE* file = fmemopen(memset(text, 'x', sizeof text), sizeof text, "r");
    setvbuf(file, nullptr, _IONBF, 0);
    for (int i = 0; i < 50; ++i, rewind(file)) {
        char* line = (char*)malloc(size = 2000);
        ssize_t length = getline(&line, &size, file);
        OK(cudaMemcpy(device, line, length, UP));
    }

    if (!fork()) _exit(0);
    while (wait(nullptr) > 0) {}
}

// The handle is the longest argument that any call takes by value.
void between_processes() {
    int ends[2];
    cudaIpcMemHandle_t handle;
    IS(0, pipe(ends));
    if (!fork()) {
        IS(sizeof handle, read(ends[0], &handle, sizeof handle));
        OK(cudaIpcOpenMemHandle(&pointer, handle, cudaIpcMemLazyEnablePeerAccess));
        IS(4, fetch((int*)pointer));
        exit(0);
    }
    OK(cudaMalloc(&device, 4));
    OK(LAUNCH(put<<<1, 1>>>(device, 0, 4)));
    OK(cudaDeviceSynchronize());
    OK(cudaIpcGetMemHandle(&handle, device));
    IS(sizeof handle, write(ends[1], &handle, sizeof handle));
    wait(&number);
    IS(0, number);
}

int main(int argc, char** argv) {
#define SCENE(name) if (!strcmp(argv[1], #name)) name()
    SCENE(between_processes);
    OK(cudaMalloc(&device, 4096));
    OK(cudaMemset(device, 0, 4096));
    OK(cudaMallocManaged(&managed, 4096));
    OK(cudaMallocHost(&pinned, 4096));
    for (cudaStream_t* each : {&stream, &second}) OK(cudaStreamCreate(each));
    for (cudaEvent_t* each : {&start, &stop}) OK(cudaEventCreate(each));
    SCENE(settings);
    SCENE(allocations);
    SCENE(copies);
    SCENE(launches);
    SCENE(captures);
    SCENE(graphs);
    SCENE(heap);
    SCENE(reset);
    SCENE(host_code);
    printf("done");
}

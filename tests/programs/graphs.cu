// Graphs that are built node by node. It prints each answer that differs from NVIDIA's, then "done".
#include <stdio.h>
#include <string.h>

void compare(int line, long long found, long long expected) {
    if (found != expected) printf("line %d: %lld, not %lld\n", line, found, expected);
}
#define IS(expected, ...) compare(__LINE__, (__VA_ARGS__), expected)
#define OK(...) IS(cudaSuccess, __VA_ARGS__)
#define FAILS(error, ...) IS(cudaError##error, __VA_ARGS__)

__constant__ int offset;
__global__ void add(int* x, int k) { x[threadIdx.x] += k + offset; }

int *data, *pinned, seen;
size_t count;
cudaGraph_t graph, other;
cudaGraphExec_t ready;
cudaGraphNode_t a, b, c, d;

struct Adding : cudaKernelNodeParams {
    int *x, k;
    void* arguments[2] = {&x, &k};
    Adding(int* x, int k) : cudaKernelNodeParams{(void*)add, 1, 32, 0, arguments}, x(x), k(k) {}
    operator const cudaKernelNodeParams*() { return this; }
};

int run(int index = 0) {
    OK(cudaGraphLaunch(ready, 0));
    OK(cudaMemcpy(&index, data + index, sizeof index, cudaMemcpyDeviceToHost));
    return index;
}

void nodes() {
    cudaMemsetParams set = {data, 128, 0x01020304, 4, 31, 2};
    cudaHostNodeParams note = {[](void* from) { seen = *(int*)from; }, pinned};
    cudaMemcpy3DParms down = {};
    down.srcPtr = {data, 8, 2, 1}, down.dstPtr = {pinned, 8, 2, 1}, down.extent = {8, 1, 1};
    down.kind = cudaMemcpyDeviceToHost;
    OK(cudaGraphAddMemcpyNode(&c, graph, nullptr, 0, &down));  // the edges decide the order, not the calls
    OK(cudaGraphAddMemsetNode(&a, graph, nullptr, 0, &set));
    OK(cudaGraphAddKernelNode(&b, graph, &a, 1, Adding(data, 1)));
    OK(cudaGraphAddHostNode(&d, graph, &c, 1, &note));
#if CUDART_VERSION >= 13000
    OK(cudaGraphAddDependencies(graph, &b, &c, nullptr, 1));
#else
    OK(cudaGraphAddDependencies(graph, &b, &c, 1));
#endif
    OK(cudaGraphInstantiate(&ready, graph));
    IS(0x01020304, run(62));
    IS(0, run(63));
    IS(0x01020305, seen);
    OK(cudaGraphGetRootNodes(graph, nullptr, &count));
    IS(1, count);

    cudaGraph_t parent;
    OK(cudaGraphClone(&other, graph));
    OK(cudaGraphNodeFindInClone(&c, b, other));
    OK(cudaGraphKernelNodeSetParams(c, Adding(data, 2)));
    OK(cudaGraphCreate(&parent, 0));
    pinned[8] = 16;
    OK(cudaGraphAddMemcpyNodeToSymbol(&a, parent, nullptr, 0, offset, pinned + 8, 4, 0, cudaMemcpyHostToDevice));
    OK(cudaGraphAddChildGraphNode(&b, parent, &a, 1, other));
    OK(cudaGraphAddKernelNode(&c, parent, &b, 1, Adding(data + 32, 1)));
    OK(cudaGraphDestroy(other));
    OK(cudaGraphInstantiate(&ready, parent));
    IS(0x01020316, run());
}

cudaGraph_t captured(int k, int launches) {
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    while (launches--) add<<<1, 32, 0, stream>>>(data, k);
    OK(cudaStreamEndCapture(stream, &other));
    return other;
}

void updates() {
    cudaGraphExecUpdateResultInfo info;
    cudaKernelNodeParams found;
    OK(cudaGraphInstantiate(&ready, graph = captured(1, 1)));
    OK(cudaGraphGetNodes(graph, &a, &(count = 1)));
    OK(cudaGraphKernelNodeSetParams(a, Adding(data, 10)));
    IS(1, run());
    OK(cudaGraphKernelNodeGetParams(a, &found));
    IS(10, *(int*)found.kernelParams[1]);
    OK(cudaGraphExecKernelNodeSetParams(ready, a, &found));
    IS(11, run());
    OK(cudaGraphExecUpdate(ready, captured(100, 1), &info));
    IS(111, run());
    OK(cudaGraphNodeSetEnabled(ready, a, 0));
    IS(111, run());
    FAILS(GraphExecUpdateFailure, cudaGraphExecUpdate(ready, captured(1, 2), &info));
    IS(cudaGraphExecUpdateErrorTopologyChanged, info.result);
}

int* scratch() {
    cudaMemAllocNodeParams wanted = {};
    wanted.poolProps.allocType = cudaMemAllocationTypePinned;
    wanted.poolProps.location.type = cudaMemLocationTypeDevice;
    wanted.bytesize = 128;
    OK(cudaGraphAddMemAllocNode(&a, graph, nullptr, 0, &wanted));
    OK(cudaGraphAddMemcpyNode1D(&b, graph, &a, 1, wanted.dptr, data, 128, cudaMemcpyDeviceToDevice));
    OK(cudaGraphAddKernelNode(&c, graph, &b, 1, Adding((int*)wanted.dptr, 3)));
    OK(cudaGraphAddMemcpyNode1D(&d, graph, &c, 1, data, wanted.dptr, 128, cudaMemcpyDeviceToDevice));
    return (int*)wanted.dptr;
}

void memory() {
    int* kept = scratch();
    OK(cudaGraphInstantiate(&ready, graph));
    IS(3, run());
    FAILS(InvalidValue, cudaGraphLaunch(ready, 0));
    OK(cudaFree(kept));
    IS(6, run());
    OK(cudaFree(kept));

    OK(cudaGraphCreate(&graph, 0));
    kept = scratch();
    OK(cudaGraphAddMemFreeNode(&a, graph, &d, 1, kept));
    OK(cudaGraphInstantiate(&ready, graph));
    IS(9, run());
    OK(cudaGraphExecKernelNodeSetParams(ready, c, Adding(kept, 1)));
    IS(10, run());
}

void mistakes() {
    cudaMemsetParams set = {data, 0, 0, 3, 8, 1};
    FAILS(InvalidValue, cudaGraphCreate(&other, 1));
    FAILS(InvalidValue, cudaGraphAddEmptyNode(&a, nullptr, nullptr, 0));
    FAILS(InvalidValue, cudaGraphAddEmptyNode(&a, graph, nullptr, 1));
    FAILS(InvalidValue, cudaGraphAddMemsetNode(&a, graph, nullptr, 0, &set));
    FAILS(InvalidValue, cudaGraphAddKernelNode(&a, graph, nullptr, 0, nullptr));
    FAILS(InvalidValue, cudaGraphAddMemFreeNode(&a, graph, nullptr, 0, data));
    OK(cudaGraphGetNodes(graph, nullptr, &count));
    IS(0, count);
    OK(cudaGraphAddEmptyNode(&a, graph, nullptr, 0));
    cudaGraphNode_t twice[] = {a, a};
    FAILS(InvalidValue, cudaGraphAddEmptyNode(&b, graph, twice, 2));
    FAILS(InvalidValue, cudaGraphKernelNodeSetParams(a, Adding(data, 1)));
    OK(cudaGraphCreate(&other, 0));
    FAILS(InvalidValue, cudaGraphAddEmptyNode(&b, other, &a, 1));
    FAILS(InvalidValue, cudaGraphNodeFindInClone(&b, a, other));
}

void missing_edge() {
    OK(cudaGraphAddKernelNode(&a, graph, nullptr, 0, Adding(data, 1)));
    OK(cudaGraphAddEmptyNode(&b, graph, nullptr, 0));
    OK(cudaGraphAddKernelNode(&b, graph, &b, 1, Adding(data + 32, 1)));
    OK(cudaGraphAddMemcpyNode1D(&c, graph, &b, 1, pinned, data, 256, cudaMemcpyDeviceToHost));  // the race
    OK(cudaGraphInstantiate(&ready, graph));
    run();
}

void early_free() {
    int* kept = scratch();
    OK(cudaGraphAddMemFreeNode(&a, graph, &c, 1, kept));
    OK(cudaGraphInstantiate(&ready, graph));
    run();
}

#define SCENE(name) if (!strcmp(argv[1], #name)) name()
int main(int, char** argv) {
    OK(cudaMalloc(&data, 256));
    OK(cudaMemset(data, 0, 256));
    OK(cudaMallocHost(&pinned, 256));
    OK(cudaGraphCreate(&graph, 0));
    SCENE(nodes);
    SCENE(updates);
    SCENE(memory);
    SCENE(mistakes);
    SCENE(missing_edge);
    SCENE(early_free);
    printf("done");
}

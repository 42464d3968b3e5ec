// Scenes for a GPU's default checks, one for each value of argv[1]. The kernels of ../gpu/kernels.cu come before this.
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

__global__ void put(float* cells, const int* at) {
    cells[*at] = 7;  // @put
}

__global__ void put_at(float* cells, int at) {
    cells[at] = 7;  // @put-at
}

struct Table {
    float* rows[2];
};

__global__ void put_through(const Table* table, const int* at) {
    table->rows[0][*at] = 7;  // @through
}

__global__ void peek(const float* cells, float* out, int at) {
    if (blockIdx.x == gridDim.x / 2) out[threadIdx.x] = cells[at + threadIdx.x];  // @peek
}

__global__ void collide(float* cells) {
    cells[0] = threadIdx.x;  // @collide
}

__global__ void scale(float* cells, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) cells[i] = cells[i] * 2 + 1;
}

__global__ void roomy(float* cells) {
    extern __shared__ float room[];
    room[16000 + threadIdx.x] = threadIdx.x;
    cells[threadIdx.x] = room[16000 + threadIdx.x];
}

template <typename T>
T* upload(const std::vector<T>& values) {
    T* copy;
    cudaMalloc(&copy, values.size() * sizeof(T));
    cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
    return copy;
}

std::vector<float> download(const float* cells, int n) {
    std::vector<float> values(n);
    cudaMemcpy(values.data(), cells, n * sizeof(float), cudaMemcpyDeviceToHost);
    return values;
}

void print_digest(void (*kernel)(const float*, float*, int)) {
    std::vector<float> values(2048);
    for (int i = 0; i < 2048; i++) values[i] = (i * 7919 % 2053) / 2053.f;
    float *x = upload(values), *y = upload(values);
    for (int round = 0; round < 5; round++) kernel<<<8, 256, 1024>>>(x, y, 2048);
    unsigned digest = 0, bits;
    for (float value : download(y, 2048)) memcpy(&bits, &value, 4), digest = digest * 31 + bits;
    printf("%x ", digest);
}

int main(int, char** argv) {
    std::string scene = argv[1];
    float* cells = upload(std::vector<float>(1024));
    float* others = upload(std::vector<float>(1024));
    int* at = upload(std::vector<int>{0});
    int beyond = others - cells;
    cudaEvent_t start, end;
    cudaEventCreate(&start);
    cudaEventCreate(&end);

    if (scene == "bits") {
        for (auto kernel : {EVERY_KERNEL}) print_digest(kernel);
    } else if (scene == "new-data" || scene == "loaded-pointer") {
        Table* table = upload(std::vector<Table>{{{cells, others}}});
        for (int round = 0; round < 10; round++) {
            if (round == 9) cudaMemcpy(at, &beyond, sizeof beyond, cudaMemcpyHostToDevice);
            if (scene == "new-data") put<<<1, 1>>>(cells, at);
            else put_through<<<1, 1>>>(table, at);
        }
    } else if (scene == "long-loop") {
        for (int i = 0; i < 2000; i++) put_at<<<1, 1>>>(cells, i);
    } else if (scene == "graph") {
        cudaStream_t stream;
        cudaGraph_t graph;
        cudaGraphExec_t ready;
        cudaStreamCreate(&stream);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        put<<<1, 1, 0, stream>>>(cells, at);
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiate(&ready, graph);
        cudaGraphLaunch(ready, stream);
        cudaMemcpy(at, &beyond, sizeof beyond, cudaMemcpyHostToDevice);
        cudaGraphLaunch(ready, stream);
    } else if (scene == "read" || scene == "timed-read") {
        if (scene == "timed-read") cudaEventRecord(start);
        peek<<<1 << 22, 32>>>(cells, others, 1000);
    } else if (scene == "race") {
        collide<<<1, 64>>>(cells);
    } else if (scene == "events") {
        float milliseconds;
        cudaEventRecord(start);
        for (int n : {1024, 512, 256}) scale<<<n / 256, 256>>>(cells, n);
        cudaEventRecord(end);
        cudaEventSynchronize(end);
        cudaEventElapsedTime(&milliseconds, start, end);
        printf("%g %g %g ", milliseconds, download(cells, 1024)[0], download(cells, 1024)[1023]);
    } else if (scene == "opt-in") {
        cudaFuncSetAttribute(roomy, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10);
        for (int round = 0; round < 5; round++) roomy<<<1, 32, 64 << 10>>>(cells);
        printf("%g ", download(cells, 32)[31]);
    }
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}

// Host arithmetic, arguments and copies. A comment `@name` marks the line that the scene of that name is blamed on.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#define SCENE(name) if (!strcmp(argv[1], name))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define CHECK(call) if ((call) != cudaSuccess) printf("%s\n", #call)

__constant__ float weights[4];
__constant__ int steps[4];
__device__ double total;
__global__ void idle() {}
__global__ void take(int n) {}
__global__ void scale(float by, unsigned mask, unsigned char level) {}
__global__ void sow(int seed) {}
template <class T> __global__ void clear(T* x, int n) { if (threadIdx.x < n) x[threadIdx.x] = 0; }

__host__ __device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
int times(int a, int b) { return a * b; }
void* allocate(size_t bytes) { void* p; cudaMalloc(&p, bytes); return p; }
template <class T> void clear_square(T* x, int side) {
    clear<<<ceil_div(side * side, 256), 256>>>(x, 1);  // @template
}

struct Matrix {
    static const int PAD = 0;  // it has no address
    enum { TILE = 16 };
    int rows, columns;
    unsigned shift : 3;
    float* data;
    Matrix(int r, int c) : rows(r), columns{c}, shift(1) { cudaMalloc(&data, (PAD + count()) * sizeof(float)); }
    int count() const { return rows * columns; }  // @method
};

struct Buffer {  // a copy of it would free its memory
    float* data = (float*)allocate(256);
    ~Buffer() { cudaFree(data); }
    operator float*() const { return data; }
    float* get();
};

const int WIDE = 70000;
const int AREA = WIDE * WIDE;  // @constant
constexpr size_t HUGE_COUNT = size_t(1) << 34;
const int TILE = 4 * 8;
int counter;
int next() { return ++counter; }
float* Buffer::get() { next(); return data; }

int main(int, char** argv) {
    int side = atoi(argv[2]);  // 70000
    long long big = 5000000000;
    double vast = 1e300;
    float* x = (float*)allocate(64 * sizeof(float));

    SCENE("grid") idle<<<(side * side + 255) / 256, 256>>>();  // @grid
    SCENE("macro") idle<<<CEIL_DIV(side*side, 256), 256>>>();  // @macro
    SCENE("ceil") idle<<<ceil((float)(side * side) / 256), 256>>>();  // @ceil
    SCENE("template") clear_square(x, side);
    SCENE("method") Matrix matrix(side, side);
    SCENE("constant") idle<<<AREA / 256, 256>>>();
    SCENE("zero") idle<<<1, 1, (side - 4464) * 65536>>>();  // @zero
    SCENE("axis") {
        dim3 block(16, 16), grid;
        int area = side * side;  // @axis
        grid.x = std::max(1, area / 16);
        idle<<<grid, block>>>();
    }
    SCENE("enum") idle<<<(side * side + Matrix::TILE - 1) / Matrix::TILE, 16>>>();  // @enum
    SCENE("unsigned") {
        unsigned wide = side;
        idle<<<wide * wide / 256, 256>>>();  // @unsigned
    }
    SCENE("empty") idle<<<(side - 70001) / 256u + 1, 256>>>();  // @empty
    SCENE("shift") allocate(1 << (side - 69969));  // @shift
    SCENE("product") {
        int count = 1;
        for (int axis = 0; axis < 2; axis++) count *= side;  // @product
        CHECK(cudaMallocManaged(&x, count));
    }
    SCENE("lambda") {
        auto square = [](int n) { return n * n; };  // @lambda
        cudaMemsetAsync(x, 0, square(side));
    }
    SCENE("cut") {
        int bytes = (1 << 30) * sizeof(float);  // @cut
        cudaMalloc(&x, bytes);
    }
    SCENE("host") free(malloc(side * side * sizeof(float)));  // @host
    SCENE("config") {
        cudaLaunchConfig_t config = {};
        config.blockDim = 256;
        config.gridDim = side * side / 256;  // @config
        cudaLaunchKernelEx(&config, idle);
    }
    SCENE("count") take<<<1, 1>>>(side * side);  // @count
    SCENE("cut-grid") {
        int blocks = big;
        idle<<<blocks, 1>>>();  // @cut-grid
    }

    SCENE("long") take<<<1, 1>>>(big);  // @long
    SCENE("fraction") take<<<1, 1>>>(2.5);  // @fraction
    SCENE("infinite") scale<<<1, 1>>>(vast, 0, 0);  // @infinite
    SCENE("byte") scale<<<1, 1>>>(1, 0, side);  // @byte

    double doubles[4] = {};
    std::vector<int> ints(64);
    SCENE("doubles") cudaMemcpyToSymbol(weights, doubles, sizeof weights);  // @doubles
    SCENE("too-many") cudaMemcpyToSymbol(weights, (void*)doubles, sizeof doubles);  // @too-many
    SCENE("longs") cudaMemcpyToSymbol(steps, &big, sizeof big);  // @longs
    SCENE("ints") cudaMemcpy(x, ints.data(), 64 * sizeof(int), cudaMemcpyHostToDevice);  // @ints
    SCENE("back") {
        float sum[2];
        cudaMemcpyFromSymbol(sum, total, sizeof total);  // @back
    }

    SCENE("hashes") {
        int state = side, mixed = side;
        unsigned lcg = side;
        for (int round = 0; round < 50; round++) {
            state = state * 1103515245 + 12345;
            mixed = mixed * 31 + round;
            lcg *= 747796405u;
            idle<<<(state >> 24 & 3) + 1, (lcg >> 27) + 1>>>();
            idle<<<abs(side * side % 5) + 1, abs(mixed / 100000000) + 1>>>();
            take<<<1, 1>>>(mixed);
            sow<<<1, 1>>>(side * side);
            sow<<<1, 1>>>(big);
        }
    }
    SCENE("unused") {
        int area = side * side, blocks = area / 256;
        if (side > 1000) blocks = 2;
        idle<<<blocks, 1>>>();
        idle<<<std::min(area, 3), 1>>>();
        if (side < 1000) allocate(area);
        printf("%d", times(side, side) != 0);
        allocate(times(4, 4));
    }
    SCENE("wide") {
        size_t huge = size_t(side - 4464) << 16, done = huge;
        unsigned fits = 50000 * (side - 20000), head = 2, tail = -2;
        int difference = size_t(side) - size_t(side + 4);
        idle<<<(huge + 255) / 256 / (1 << 23), fits / 100000000>>>();
        idle<<<head - tail, difference + 5, side > 0 ? 0 : huge>>>();
        idle<<<HUGE_COUNT >> 33, 1, std::min(huge, huge - done)>>>();
    }
    SCENE("idioms") {
        unsigned high = 0xF0000000;
        take<<<1, 1>>>(high);
        take<<<1, 1>>>((int)big);
        take<<<1, 1>>>(std::string::npos);
        take<<<1, 1>>>(side * 0.3333);
        take<<<1, 1>>>(ceil(side / 256.0));
        scale<<<1, 1>>>(INFINITY, -1, -1);
        scale<<<1, 1>>>(1e-60, ~0L, 'a');
        scale<<<1, 1>>>(big, {}, true);
    }
    SCENE("bits") {
        unsigned keys[4] = {};
        int bits = 0;
        float* scratch = (float*)allocate(sizeof doubles);
        cudaMemcpyToSymbol(weights, keys, sizeof keys);
        cudaMemcpyToSymbol(weights, (const char*)doubles, sizeof weights);
        cudaMemcpy(x, &bits, 4, cudaMemcpyHostToDevice);
        clear<<<1, 4>>>((double*)scratch, 4);
        cudaMemcpy(doubles, scratch, sizeof doubles, cudaMemcpyDeviceToHost);
        float pair[2] = {};
        cudaMemcpy(x, pair, sizeof(pair), cudaMemcpyHostToDevice);
        cudaMemset(x, 0, 16 * 4);
        cudaMemset(x, 0, 256);
    }
    SCENE("meaning") {
        float tile[TILE * 2] = {}, *cursor = tile;
        static_assert(ceil_div(TILE, 8) == 4 && sizeof tile == 256, "");
        Matrix matrix(2, 3);
        std::string name = "four";
        auto wait = std::chrono::seconds(3) - std::chrono::seconds(1);
        idle<<<next() - next() + 2, Matrix::TILE * matrix.shift + TILE>>>();
        idle<<<(name + "s").size() << matrix.shift, strlen(1 + name.c_str()) * (1 * wait).count()>>>();
        idle<<<dim3{unsigned(ceil_div(TILE, 5)), 2}, tile + 3 - tile>>>();
        cudaMemcpy(cursor++, x, 4, cudaMemcpyDeviceToHost);
        Buffer buffer;
        float varying[counter], rows[counter][counter];
        cudaMemset(buffer, 0, 256);
        cudaMemcpy(varying, buffer.get(), sizeof varying, cudaMemcpyDeviceToHost);
        cudaMemcpy(rows, buffer, sizeof rows, cudaMemcpyDeviceToHost);
        CHECK(cudaMalloc((void**)0, side * 2));
        printf("%d %d\n", counter, int(cursor - tile));
    }
}

// cuBLAS, cuFFT and cuRAND against plain loops and their manuals. It prints each answer that differs, then "done".
#include <cublas_v2.h>
#include <cufft.h>
#include <curand.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

void compare(int line, double found, double expected, double tolerance) {
    if (!(fabs(found - expected) <= tolerance)) printf("line %d: %g, not %g\n", line, found, expected);
}
#define NEAR(expected, found, tolerance) compare(__LINE__, found, expected, tolerance)
#define IS(expected, ...) NEAR(expected, (__VA_ARGS__), 1e-3)
#define OK(...) IS(0, __VA_ARGS__)
#define WAIT OK(cudaDeviceSynchronize())

template <class T> T* numbers(int count) {
    T* x;
    OK(cudaMallocManaged(&x, count * sizeof(T)));
    for (int i = 0; i < count; ++i) x[i] = T(float(i * 5 % 7 - 3));
    return x;
}
__global__ void fill(float* x, float value) { x[threadIdx.x] = value; }

const cublasOperation_t N = CUBLAS_OP_N, T = CUBLAS_OP_T;
const float one = 1, two = 2, zero = 0;
cublasHandle_t handle;

void vectors() {
    float host[] = {3, 0, -4, 0}, result, *x, *y = numbers<float>(2);
    int index;
    OK(cudaMalloc(&x, 8));
    OK(cublasSetVector(2, 4, host, 2, x, 1));
    OK(cublasSnrm2(handle, 2, x, 1, &result));
    IS(5, result);
    OK(cublasIsamax(handle, 2, x, 1, &index));
    IS(2, index);
    OK(cublasSaxpy(handle, 2, &two, x, -1, y, 1));
    OK(cublasSscal(handle, 1, &two, y, 1));
    OK(cublasSdot(handle, 2, x, 1, y, 1, &result));
    IS(3 * -22 - 4 * 8, result);
    OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasSasum(handle, 2, y, 1, x));
    OK(cublasGetVector(1, 4, x, 1, &result, 1));
    IS(30, result);
}

// Element (i, j) of op(a) * op(b), where both have a leading dimension of 8 and the inner size is 4.
template <class E> double product(const E* a, bool ta, const E* b, bool tb, int i, int j) {
    double sum = 0;
    for (int k = 0; k < 4; ++k) sum += float(a[ta ? k + 8 * i : i + 8 * k]) * float(b[tb ? j + 8 * k : k + 8 * j]);
    return sum;
}

void matrices() {
    float *a = numbers<float>(128), *b = a + 64, *before = numbers<float>(16);
    for (cublasOperation_t ta : {N, T}) for (cublasOperation_t tb : {N, T}) {
        float* c = numbers<float>(16);
        OK(cublasSgemm(handle, ta, tb, 3, 2, 4, &two, a, 8, b, 8, &one, c, 5));
        WAIT;
        for (int i = 0; i < 10; ++i) IS(before[i] + (i % 5 < 3 ? 2 * product(a, ta, b, tb, i % 5, i / 5) : 0), c[i]);
    }
    float *c = numbers<float>(16), **table;
    c[2] = NAN;
    OK(cublasSgemv(handle, T, 4, 3, &one, a, 8, b, 1, &zero, c, 1));
    WAIT;
    IS(product(a, true, b, false, 2, 0), c[2]);
    OK(cublasSgeam(handle, T, N, 3, 2, &two, a, 8, &one, b, 8, c, 3));
    WAIT;
    IS(2 * a[17] + b[10], c[5]);
    OK(cublasSgemmStridedBatched(handle, N, N, 3, 2, 4, &one, a, 8, 32, b, 8, 0, &zero, c, 3, 6, 2));
    WAIT;
    IS(product(a + 32, false, b, false, 2, 1), c[11]);
    float* listed[] = {a, b, b, a, c, c + 6};
    OK(cudaMalloc(&table, sizeof listed));
    OK(cudaMemcpy(table, listed, sizeof listed, cudaMemcpyHostToDevice));
    OK(cublasSgemmBatched(handle, N, N, 3, 2, 4, &one, table, 8, table + 2, 8, &zero, table + 4, 3, 2));
    WAIT;
    IS(product(b, false, a, false, 2, 1), c[11]);

    __half *h = numbers<__half>(64), *out = numbers<__half>(6), factors[] = {2.0f, 0.0f};
    __nv_bfloat16 *brain = numbers<__nv_bfloat16>(64), *brain_out = numbers<__nv_bfloat16>(6);
    OK(cublasHgemm(handle, N, T, 3, 2, 4, factors, h, 8, h, 8, factors + 1, out, 3));
    OK(cublasGemmEx(handle, N, N, 3, 2, 4, &one, h, CUDA_R_16F, 8, h, CUDA_R_16F, 8, &zero, c, CUDA_R_32F, 3, CUDA_R_32F,
                    CUBLAS_GEMM_DEFAULT));
    OK(cublasGemmStridedBatchedEx(handle, N, N, 3, 2, 4, &two, brain, CUDA_R_16BF, 8, 0, brain, CUDA_R_16BF, 8, 0, &zero,
                                  brain_out, CUDA_R_16BF, 3, 6, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    WAIT;
    IS(2 * product(h, false, h, true, 2, 1), float(out[5]));
    IS(product(h, false, h, false, 2, 1), c[5]);
    IS(2 * c[5], float(brain_out[5]));
}

void transforms() {
    cufftHandle plan, back;
    cufftComplex *signal = (cufftComplex*)numbers<float>(24), *spectrum = (cufftComplex*)numbers<float>(24);
    double real = 0, angle = -2 * M_PI / 6;
    for (int i = 0; i < 6; ++i) real += signal[6 + i].x * cos(angle * i) - signal[6 + i].y * sin(angle * i);
    OK(cufftPlan1d(&plan, 6, CUFFT_C2C, 2));
    OK(cufftExecC2C(plan, signal, spectrum, CUFFT_FORWARD));
    WAIT;
    IS(real, spectrum[7].x);
    OK(cufftExecC2C(plan, spectrum, spectrum, CUFFT_INVERSE));
    WAIT;
    IS(6 * signal[8].y, spectrum[8].y);

    int n = 6;  // the columns of a matrix of 6 x 2
    OK(cufftPlanMany(&plan, 1, &n, &n, 2, 1, &n, 1, 6, CUFFT_C2C, 2));
    OK(cufftExecC2C(plan, signal, spectrum, CUFFT_FORWARD));
    WAIT;
    IS(signal[1].x + signal[3].x + signal[5].x + signal[7].x + signal[9].x + signal[11].x, spectrum[6].x);

    double *padded = numbers<double>(2 * 3 * 6), *before = numbers<double>(2 * 3 * 6), sum = 0;
    for (int i = 0; i < 36; ++i) sum += i % 6 < 4 ? padded[i] : 0;
    OK(cufftPlan3d(&plan, 2, 3, 4, CUFFT_D2Z));
    OK(cufftPlan3d(&back, 2, 3, 4, CUFFT_Z2D));
    OK(cufftExecD2Z(plan, padded, (cufftDoubleComplex*)padded));
    WAIT;
    IS(sum, padded[0]);
    OK(cufftExecZ2D(back, (cufftDoubleComplex*)padded, padded));
    WAIT;
    IS(24 * before[33], padded[33]);
    OK(cufftDestroy(plan));
}

void random_numbers() {
    const int n = 4096;
    float *x = numbers<float>(n), sum = 0, squares = 0;
    curandGenerator_t generator;
    OK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT));
    OK(curandSetPseudoRandomGeneratorSeed(generator, 7));
    OK(curandGenerateNormal(generator, x, n, 10, 2));
    WAIT;
    for (int i = 0; i < n; ++i) sum += x[i], squares += (x[i] - 10) * (x[i] - 10);
    NEAR(10, sum / n, 0.2);
    NEAR(4, squares / n, 0.5);
    OK(curandGenerateUniform(generator, x, n / 2));
    OK(curandGenerateUniform(generator, x + n / 2, n / 2));
    WAIT;
    for (int i = 0; i < n; ++i) NEAR(0.5, x[i], 0.5);
    IS(false, x[0] == x[n / 2]);

    const float sobol[] = {0, 0.5, 0.75, 0.25, 0, 0.5, 0.25, 0.75};
    OK(curandCreateGeneratorHost(&generator, CURAND_RNG_QUASI_SOBOL32));
    OK(curandSetQuasiRandomGeneratorDimensions(generator, 2));
    float points[8];
    OK(curandGenerateUniform(generator, points, 8));
    for (int i = 0; i < 8; ++i) IS(sobol[i], points[i]);
}

void captured() {
    float* x = numbers<float>(32);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    OK(cudaStreamCreate(&stream));
    OK(cublasSetStream(handle, stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    OK(cublasSscal(handle, 32, &two, x, 1));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&ready, graph));
    for (int i = 0; i < 2; ++i) OK(cudaGraphLaunch(ready, stream));
    WAIT;
    IS(-12, x[0]);
}

void mistakes() {
    float* x = numbers<float>(64);
    cufftHandle plan;
    curandGenerator_t generator;
    IS(CUBLAS_STATUS_NOT_INITIALIZED, cublasSscal(nullptr, 1, &one, x, 1));
    IS(CUBLAS_STATUS_INVALID_VALUE, cublasSgemm(handle, N, N, 4, 2, 2, &one, x, 2, x, 2, &zero, x + 32, 4));
    IS(CUBLAS_STATUS_INVALID_VALUE, cublasSgemm(handle, N, N, -1, 2, 2, &one, x, 2, x, 2, &zero, x + 32, 4));
    IS(CUBLAS_STATUS_NOT_SUPPORTED, cublasGemmEx(handle, N, N, 2, 2, 2, &one, x, CUDA_R_16F, 2, x, CUDA_R_32F, 2, &zero,
                                                 x + 32, CUDA_R_32F, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    IS(0, strcmp(cublasGetStatusName(CUBLAS_STATUS_INVALID_VALUE), "CUBLAS_STATUS_INVALID_VALUE"));
    IS(CUFFT_INVALID_SIZE, cufftPlan1d(&plan, 0, CUFFT_C2C, 1));
    IS(CUFFT_INVALID_PLAN, cufftDestroy(12345));
    OK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT));
    IS(CURAND_STATUS_LENGTH_NOT_MULTIPLE, curandGenerateNormal(generator, x, 3, 0, 1));
    IS(CURAND_STATUS_TYPE_ERROR, curandSetQuasiRandomGeneratorDimensions(generator, 2));
    OK(cudaGetLastError());
}

// What NVIDIA's libraries do not notice.
void unnoticed() {
    float *wide, *tall, *result = numbers<float>(32), host[32];
    cudaMalloc(&wide, 2 * 8 * sizeof(float));
    cudaMalloc(&tall, 8 * 4 * sizeof(float));
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    fill<<<1, 32, 0, stream>>>(tall, 1);
    cublasScopy(handle, 32, tall, 1, result, 1);
    IS(1, result[0]);
    cublasSgemm(handle, N, N, 2, 4, 8, &one, wide, 8, tall, 8, &zero, result, 4);
    cublasSscal(handle, 32, &two, host, 1);
}

#define SCENE(name) if (!strcmp(argv[1], #name)) name()
int main(int, char** argv) {
    OK(cublasCreate(&handle));
    SCENE(vectors);
    SCENE(matrices);
    SCENE(transforms);
    SCENE(random_numbers);
    SCENE(captured);
    SCENE(mistakes);
    SCENE(unnoticed);
    OK(cublasDestroy(handle));
    printf("done");
}

// Kernels whose floating-point operations are compared with Nsight Compute's count. They take the arguments of matmuls.cu.

#define ELEMENTWISE(name, type, formula)                                            \
    __global__ void name(const float* a, const float* b, float* c, int n) {         \
        int i = blockIdx.x * 256 + threadIdx.x;                                     \
        type x = a[i], y = b[i];                                                    \
        c[i] = formula;                                                             \
    }

ELEMENTWISE(quotient, float, x / y)
ELEMENTWISE(reciprocal, float, 1 / x + y)
ELEMENTWISE(hypotenuse, float, sqrtf(x * x + y * y))
ELEMENTWISE(sigmoid, float, y / (1 + expf(-x)))
ELEMENTWISE(wave, float, sinf(x) * logf(y))
ELEMENTWISE(intrinsics, float, __fdividef(__expf(x), __sinf(y)) + rsqrtf(x) * __logf(y))
ELEMENTWISE(double_quotient, double, x / y + x)
ELEMENTWISE(double_reciprocal, double, 1 / (x + y))
ELEMENTWISE(double_hypotenuse, double, sqrt(x * x + y * y))

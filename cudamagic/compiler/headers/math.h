// NVRTC has the float and double functions built in. This adds the constants, `std::`, and integer arguments.
#ifndef CUDAMAGIC_MATH_H
#define CUDAMAGIC_MATH_H

#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#define INFINITY (__builtin_bit_cast(float, 0x7f800000))
#define NAN (__builtin_bit_cast(float, 0x7fc00000))
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)

namespace cudamagic_math {
// `any` exists for every number type, and `integer` for the integer ones.
template <class _Tp, class... None> struct number {};
template <> struct number<float> { typedef double any; };
template <> struct number<double> { typedef double any; };
#define CUDAMAGIC_INTEGER(type) \
    template <> struct number<type> { typedef double any, integer; };
CUDAMAGIC_INTEGER(bool)
CUDAMAGIC_INTEGER(char)
CUDAMAGIC_INTEGER(signed char)
CUDAMAGIC_INTEGER(unsigned char)
CUDAMAGIC_INTEGER(short)
CUDAMAGIC_INTEGER(unsigned short)
CUDAMAGIC_INTEGER(int)
CUDAMAGIC_INTEGER(unsigned)
CUDAMAGIC_INTEGER(long)
CUDAMAGIC_INTEGER(unsigned long)
CUDAMAGIC_INTEGER(long long)
CUDAMAGIC_INTEGER(unsigned long long)
#undef CUDAMAGIC_INTEGER
}

// As in standard C++, an integer argument counts as a double. A built-in overload that matches exactly is preferred,
// and so is a cell's own template to one with the empty pack `None`.
#define CUDAMAGIC_IN_STD(name) namespace std { using ::name; using ::name##f; }
#define CUDAMAGIC_UNARY(name) \
    template <class _Tp, class... None> \
    __device__ typename cudamagic_math::number<_Tp, None...>::integer name(_Tp x, None...) { return name((double)x); } \
    CUDAMAGIC_IN_STD(name)
#define CUDAMAGIC_ROUNDING_UNARY(name) \
    template <class _Tp, class... None, class = typename cudamagic_math::number<_Tp, None...>::integer> \
    __device__ decltype(name(0.0)) name(_Tp x, None...) { return name((double)x); } \
    CUDAMAGIC_IN_STD(name)
#define CUDAMAGIC_SCALING_BINARY(name) \
    template <class _Tp, class... None> \
    __device__ typename cudamagic_math::number<_Tp, None...>::integer name(_Tp x, int power, None...) { \
        return name((double)x, power); \
    } \
    CUDAMAGIC_IN_STD(name)
#define CUDAMAGIC_BINARY(name) \
    template <class _Tp, class _Up, class... None, class = typename cudamagic_math::number<_Tp, None...>::any> \
    __device__ typename cudamagic_math::number<_Up>::any name(_Tp x, _Up y, None...) { \
        return name((double)x, (double)y); \
    } \
    CUDAMAGIC_IN_STD(name)

CUDAMAGIC_UNARY(acos) CUDAMAGIC_UNARY(acosh) CUDAMAGIC_UNARY(asin) CUDAMAGIC_UNARY(asinh) CUDAMAGIC_UNARY(atan)
CUDAMAGIC_UNARY(atanh) CUDAMAGIC_UNARY(cbrt) CUDAMAGIC_UNARY(ceil) CUDAMAGIC_UNARY(cos) CUDAMAGIC_UNARY(cosh)
CUDAMAGIC_UNARY(erf) CUDAMAGIC_UNARY(erfc) CUDAMAGIC_UNARY(exp) CUDAMAGIC_UNARY(exp2) CUDAMAGIC_UNARY(expm1)
CUDAMAGIC_UNARY(fabs) CUDAMAGIC_UNARY(floor) CUDAMAGIC_UNARY(lgamma) CUDAMAGIC_UNARY(log) CUDAMAGIC_UNARY(log10)
CUDAMAGIC_UNARY(log1p) CUDAMAGIC_UNARY(log2) CUDAMAGIC_UNARY(nearbyint) CUDAMAGIC_UNARY(rint) CUDAMAGIC_UNARY(round)
CUDAMAGIC_UNARY(sin) CUDAMAGIC_UNARY(sinh) CUDAMAGIC_UNARY(sqrt) CUDAMAGIC_UNARY(tan) CUDAMAGIC_UNARY(tanh)
CUDAMAGIC_UNARY(tgamma) CUDAMAGIC_UNARY(trunc) CUDAMAGIC_UNARY(logb)
CUDAMAGIC_ROUNDING_UNARY(ilogb) CUDAMAGIC_ROUNDING_UNARY(llrint) CUDAMAGIC_ROUNDING_UNARY(llround)
CUDAMAGIC_ROUNDING_UNARY(lrint) CUDAMAGIC_ROUNDING_UNARY(lround)
CUDAMAGIC_SCALING_BINARY(ldexp) CUDAMAGIC_SCALING_BINARY(scalbn) CUDAMAGIC_SCALING_BINARY(scalbln)
CUDAMAGIC_BINARY(atan2) CUDAMAGIC_BINARY(copysign) CUDAMAGIC_BINARY(fdim) CUDAMAGIC_BINARY(fmax)
CUDAMAGIC_BINARY(fmin) CUDAMAGIC_BINARY(fmod) CUDAMAGIC_BINARY(hypot) CUDAMAGIC_BINARY(pow)
CUDAMAGIC_BINARY(nextafter) CUDAMAGIC_BINARY(remainder)

enum { FP_NAN, FP_INFINITE, FP_ZERO, FP_SUBNORMAL, FP_NORMAL };  // no macros: CUTLASS has enumerators of these names
// A function that NVRTC lacks, or lacks for these types: each of `x`, and of `y` and `z` if it has them, is any number.
#define CUDAMAGIC_GENERAL(Result, name, parameters, value) \
    template <class _Tp, class _Up = _Tp, class _Vp = _Tp, class = typename cudamagic_math::number<_Tp>::any, \
              class = typename cudamagic_math::number<_Up>::any, class = typename cudamagic_math::number<_Vp>::any, \
              class... None> \
    __device__ Result name parameters { return value; }
#define CUDAMAGIC_TEST_UNARY(name, value) \
    CUDAMAGIC_GENERAL(bool, name, (_Tp x, None...), value) namespace std { using ::name; }
#define CUDAMAGIC_TEST_BINARY(name, value) \
    CUDAMAGIC_GENERAL(bool, name, (_Tp x, _Up y, None...), value) namespace std { using ::name; }
#define CUDAMAGIC_OTHER_NARY(name, Result, parameters, value) \
    CUDAMAGIC_GENERAL(Result, name, parameters, value) namespace std { using ::name; }
CUDAMAGIC_TEST_UNARY(isfinite, isfinite((double)x)) CUDAMAGIC_TEST_UNARY(isinf, isinf((double)x))
CUDAMAGIC_TEST_UNARY(isnan, isnan((double)x)) CUDAMAGIC_TEST_UNARY(signbit, signbit((double)x))
CUDAMAGIC_TEST_UNARY(isnormal, isfinite(x) && fabs((double)x) >= (sizeof x == 4 ? FLT_MIN : DBL_MIN))
CUDAMAGIC_TEST_BINARY(isgreater, (double)x > (double)y) CUDAMAGIC_TEST_BINARY(isgreaterequal, (double)x >= (double)y)
CUDAMAGIC_TEST_BINARY(isless, (double)x < (double)y) CUDAMAGIC_TEST_BINARY(islessequal, (double)x <= (double)y)
CUDAMAGIC_TEST_BINARY(islessgreater, isless(x, y) || isless(y, x))
CUDAMAGIC_TEST_BINARY(isunordered, isnan(x) || isnan(y))
CUDAMAGIC_OTHER_NARY(fpclassify, int, (_Tp x, None...),
    isnan(x) ? FP_NAN : isinf(x) ? FP_INFINITE : !x ? FP_ZERO : isnormal(x) ? FP_NORMAL : FP_SUBNORMAL)
CUDAMAGIC_OTHER_NARY(fma, double, (_Tp x, _Up y, _Vp z, None...), fma((double)x, (double)y, (double)z))
CUDAMAGIC_OTHER_NARY(frexp, double, (_Tp x, int* power, None...), frexp((double)x, power))
CUDAMAGIC_OTHER_NARY(modf, double, (_Tp x, double* whole, None...), modf((double)x, whole))
CUDAMAGIC_OTHER_NARY(remquo, double, (_Tp x, _Up y, int* quotient, None...), remquo((double)x, (double)y, quotient))
#undef CUDAMAGIC_GENERAL
#undef CUDAMAGIC_TEST_UNARY
#undef CUDAMAGIC_TEST_BINARY
#undef CUDAMAGIC_OTHER_NARY
#undef CUDAMAGIC_UNARY
#undef CUDAMAGIC_ROUNDING_UNARY
#undef CUDAMAGIC_SCALING_BINARY
#undef CUDAMAGIC_BINARY

namespace std { using ::abs; }
CUDAMAGIC_IN_STD(fma) CUDAMAGIC_IN_STD(frexp) CUDAMAGIC_IN_STD(modf) CUDAMAGIC_IN_STD(nan) CUDAMAGIC_IN_STD(remquo)
#undef CUDAMAGIC_IN_STD

#endif

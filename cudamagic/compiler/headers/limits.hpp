#ifndef CUDAMAGIC_LIMITS
#define CUDAMAGIC_LIMITS

#include <float.h>
#include <limits.h>
#include <math.h>

namespace std {

// Left incomplete: zeros for a type such as __half would be a silent wrong answer.
template <class T> struct numeric_limits;
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};

#define CUDAMAGIC_INTEGER(T, least, most) \
    template <> struct numeric_limits<T> { \
        static constexpr bool is_specialized = true, is_integer = true, is_exact = true, is_signed = least != 0; \
        static constexpr bool has_infinity = false, has_quiet_NaN = false; \
        static constexpr int radix = 2, digits = CHAR_BIT * sizeof(T) - is_signed, digits10 = digits * 3 / 10; \
        __device__ static constexpr T (min)() { return least; } \
        __device__ static constexpr T lowest() { return least; } \
        __device__ static constexpr T (max)() { return most; } \
        __device__ static constexpr T epsilon() { return 0; } \
        __device__ static constexpr T infinity() { return 0; } \
        __device__ static constexpr T quiet_NaN() { return 0; } \
    };
CUDAMAGIC_INTEGER(char, CHAR_MIN, CHAR_MAX)
CUDAMAGIC_INTEGER(signed char, SCHAR_MIN, SCHAR_MAX)
CUDAMAGIC_INTEGER(unsigned char, 0, UCHAR_MAX)
CUDAMAGIC_INTEGER(short, SHRT_MIN, SHRT_MAX)
CUDAMAGIC_INTEGER(unsigned short, 0, USHRT_MAX)
CUDAMAGIC_INTEGER(int, INT_MIN, INT_MAX)
CUDAMAGIC_INTEGER(unsigned, 0, UINT_MAX)
CUDAMAGIC_INTEGER(long, LONG_MIN, LONG_MAX)
CUDAMAGIC_INTEGER(unsigned long, 0, ULONG_MAX)
CUDAMAGIC_INTEGER(long long, LLONG_MIN, LLONG_MAX)
CUDAMAGIC_INTEGER(unsigned long long, 0, ULLONG_MAX)
#undef CUDAMAGIC_INTEGER

#define CUDAMAGIC_FLOAT(T, PREFIX) \
    template <> struct numeric_limits<T> { \
        static constexpr bool is_specialized = true, is_integer = false, is_exact = false, is_signed = true; \
        static constexpr bool has_infinity = true, has_quiet_NaN = true; \
        static constexpr int radix = 2, digits = PREFIX##_MANT_DIG, digits10 = PREFIX##_DIG; \
        static constexpr int max_digits10 = PREFIX##_DECIMAL_DIG; \
        static constexpr int min_exponent = PREFIX##_MIN_EXP, max_exponent = PREFIX##_MAX_EXP; \
        __device__ static constexpr T (min)() { return PREFIX##_MIN; } \
        __device__ static constexpr T lowest() { return -PREFIX##_MAX; } \
        __device__ static constexpr T (max)() { return PREFIX##_MAX; } \
        __device__ static constexpr T epsilon() { return PREFIX##_EPSILON; } \
        __device__ static constexpr T denorm_min() { return PREFIX##_TRUE_MIN; } \
        __device__ static constexpr T infinity() { return INFINITY; } \
        __device__ static constexpr T quiet_NaN() { return NAN; } \
    };
CUDAMAGIC_FLOAT(float, FLT)
CUDAMAGIC_FLOAT(double, DBL)
#undef CUDAMAGIC_FLOAT

}

#endif

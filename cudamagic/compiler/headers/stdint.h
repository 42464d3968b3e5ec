#ifndef CUDAMAGIC_STDINT_H
#define CUDAMAGIC_STDINT_H

// The 64-bit types are long long, even on Linux: under NVRTC, CUB and cooperative groups declare them so again.
#define CUDAMAGIC_INTEGERS(bits, type) \
    typedef signed type int##bits##_t, int_least##bits##_t, int_fast##bits##_t; \
    typedef unsigned type uint##bits##_t, uint_least##bits##_t, uint_fast##bits##_t; \
    namespace std { \
    using ::int##bits##_t; \
    using ::int_least##bits##_t; \
    using ::int_fast##bits##_t; \
    using ::uint##bits##_t; \
    using ::uint_least##bits##_t; \
    using ::uint_fast##bits##_t; \
    }
CUDAMAGIC_INTEGERS(8, char)
CUDAMAGIC_INTEGERS(16, short)
CUDAMAGIC_INTEGERS(32, int)
CUDAMAGIC_INTEGERS(64, long long)
#undef CUDAMAGIC_INTEGERS

typedef int64_t intptr_t, intmax_t;
typedef uint64_t uintptr_t, uintmax_t;
namespace std {
using ::intmax_t;
using ::intptr_t;
using ::uintmax_t;
using ::uintptr_t;
}

// On Linux, `min(size_t, uint64_t)` has arguments of one type. Here it has two, which would be ambiguous.
// These are templates, so that a cell's own are preferred.
#define CUDAMAGIC_MIXED(A, B) \
    template <class = void> __device__ A min(A a, B b) { return b < a ? b : a; } \
    template <class = void> __device__ A max(A a, B b) { return a < b ? b : a; }
CUDAMAGIC_MIXED(long, long long)
CUDAMAGIC_MIXED(long long, long)
CUDAMAGIC_MIXED(unsigned long, unsigned long long)
CUDAMAGIC_MIXED(unsigned long long, unsigned long)
#undef CUDAMAGIC_MIXED

#define INT8_C(value) value
#define INT16_C(value) value
#define INT32_C(value) value
#define INT64_C(value) value##LL
#define UINT8_C(value) value
#define UINT16_C(value) value
#define UINT32_C(value) value##U
#define UINT64_C(value) value##ULL

#define INT8_MIN (-128)
#define INT8_MAX 127
#define UINT8_MAX 255
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define UINT16_MAX 65535
#define INT32_MIN (-INT32_MAX - 1)
#define INT32_MAX 2147483647
#define UINT32_MAX 4294967295U
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_MAX INT64_C(9223372036854775807)
#define UINT64_MAX UINT64_C(18446744073709551615)
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#define SIZE_MAX ((size_t)UINT64_MAX)

#define PRId8 "d"
#define PRIu8 "u"
#define PRId16 "d"
#define PRIu16 "u"
#define PRId32 "d"
#define PRIi32 "i"
#define PRIu32 "u"
#define PRIx32 "x"
#define PRIX32 "X"
#define PRId64 "lld"
#define PRIi64 "lli"
#define PRIu64 "llu"
#define PRIx64 "llx"
#define PRIX64 "llX"

#endif

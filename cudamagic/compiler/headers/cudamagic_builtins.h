// The built-in functions of GCC that nvcc has and NVRTC lacks. They are templates, so that a cell's own is preferred.
#ifndef CUDAMAGIC_BUILTINS_H
#define CUDAMAGIC_BUILTINS_H

// CUDA's intrinsics cannot be used in a constant, such as `31 - __builtin_clz(TILE)`.
namespace cudamagic_bits {
__device__ constexpr int ones(unsigned long long v) { return v ? 1 + ones(v & (v - 1)) : 0; }
__device__ constexpr int length(unsigned long long v) { return v ? 1 + length(v >> 1) : 0; }
}

#define CUDAMAGIC_COUNT(name, Type, constant, otherwise) \
    template <class = void> __device__ constexpr int name(Type v) { \
        return __builtin_is_constant_evaluated() ? constant : otherwise; \
    }
#define CUDAMAGIC_COUNTS(suffix, Type, wide) \
    CUDAMAGIC_COUNT(__builtin_popcount##suffix, Type, cudamagic_bits::ones(v), __popc##wide(v)) \
    CUDAMAGIC_COUNT(__builtin_clz##suffix, Type, 8 * sizeof v - cudamagic_bits::length(v), __clz##wide(v)) \
    CUDAMAGIC_COUNT(__builtin_ffs##suffix, Type, cudamagic_bits::length(v & (0 - v)), __ffs##wide(v)) \
    CUDAMAGIC_COUNT(__builtin_ctz##suffix, Type, cudamagic_bits::length(v & (0 - v)) - 1, __ffs##wide(v) - 1)
CUDAMAGIC_COUNTS(, unsigned, )
CUDAMAGIC_COUNTS(l, unsigned long, ll)
CUDAMAGIC_COUNTS(ll, unsigned long long, ll)
#undef CUDAMAGIC_COUNTS
#undef CUDAMAGIC_COUNT

#endif

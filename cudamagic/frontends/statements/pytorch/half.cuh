// at::Half and at::BFloat16, which compute as floats. It follows types.cuh, and any header of CUDA's for these.

namespace c10 {

// Two of one type give that type. Any other operand meets a float, by the built-in rules.
#define CUDAMAGIC_OF_TWO(Self, Result, mark) \
    template <class T, class = std::enable_if_t<std::is_same<T, Self>::value>> \
    Result operator mark(T other) const { return float(*this) mark float(other); }
#define CUDAMAGIC_ARITHMETIC(Self, mark) \
    CUDAMAGIC_OF_TWO(Self, Self, mark) \
    Self& operator mark##=(float other) { return *this = float(*this) mark other; }

#define CUDAMAGIC_NARROW_FLOAT(Self) \
    unsigned short x; \
    Self() = default; \
    CUDAMAGIC_ARITHMETIC(Self, +) CUDAMAGIC_ARITHMETIC(Self, -) \
    CUDAMAGIC_ARITHMETIC(Self, *) CUDAMAGIC_ARITHMETIC(Self, /) \
    CUDAMAGIC_OF_TWO(Self, bool, <) CUDAMAGIC_OF_TWO(Self, bool, <=) CUDAMAGIC_OF_TWO(Self, bool, ==) \
    CUDAMAGIC_OF_TWO(Self, bool, >) CUDAMAGIC_OF_TWO(Self, bool, >=) CUDAMAGIC_OF_TWO(Self, bool, !=) \
    Self operator-() const { return -float(*this); }

struct Half {
    CUDAMAGIC_NARROW_FLOAT(Half)
    Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(x) : "f"(value)); }
    operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x));
        return value;
    }
#ifdef __CUDA_FP16_H__
    Half(const __half& value) : x(__half_as_ushort(value)) {}
    operator __half() const { return __ushort_as_half(x); }
#endif
};

struct BFloat16 {
    CUDAMAGIC_NARROW_FLOAT(BFloat16)
    BFloat16(float value) {
        unsigned bits = __float_as_uint(value);
        x = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to the nearest, ties to even
    }
    operator float() const { return __uint_as_float(unsigned(x) << 16); }
#ifdef __CUDA_BF16_H__
    BFloat16(const __nv_bfloat16& value) : x(__bfloat16_as_ushort(value)) {}
    explicit operator __nv_bfloat16() const { return __ushort_as_bfloat16(x); }
#endif
};

// Found by their argument's namespace, so they hide none of CUDA's own.
template <class T, class = std::enable_if_t<std::is_same<T, Half>::value || std::is_same<T, BFloat16>::value>>
T atomicAdd(T* address, std::common_type_t<T> value) {
    T old = *address;
    for (unsigned short expected = ~old.x; expected != old.x;) {
        expected = old.x;
        old.x = atomicCAS(&address->x, expected, (old + value).x);
    }
    return old;
}
inline Half __ldg(const Half* address) { return *address; }
inline BFloat16 __ldg(const BFloat16* address) { return *address; }

}  // namespace c10

#ifdef CUDAMAGIC_HAS_limits
#define CUDAMAGIC_NARROW_LIMITS(T, bits, smallest, largest) \
    template <> struct std::numeric_limits<T> { \
        static constexpr bool is_specialized = true, is_signed = true, is_integer = false, has_infinity = true; \
        static constexpr int digits = bits; \
        static T min() { return smallest; } \
        static T max() { return largest; } \
        static T lowest() { return -largest; } \
        static T epsilon() { return 2.f / (1 << bits); } \
        static T infinity() { return __uint_as_float(0x7f800000); } \
        static T quiet_NaN() { return __uint_as_float(0x7fc00000); } \
    };
CUDAMAGIC_NARROW_LIMITS(c10::Half, 11, 0x1p-14f, 65504.f)
CUDAMAGIC_NARROW_LIMITS(c10::BFloat16, 8, 0x1p-126f, 0x1.fep127f)
#endif

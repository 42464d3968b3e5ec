// nvcc strips CUDA's built-in types from host code, and has the host compiler read them again through this header.
// So here dim3 can gain a constructor that tells the runtime of any value that 32 unsigned bits cannot hold.
// It is included twice, and the toolkit's does something else each time.
#pragma GCC system_header

#if !defined(__CUDA_INTERNAL_COMPILATION__) && __cplusplus >= 201103L

#define __CUDA_INTERNAL_COMPILATION__
#define dim3 cudamagic_plain_dim3
#include <vector_types.h>
#undef dim3
#undef __CUDA_INTERNAL_COMPILATION__

extern "C" int cudamagicCutDim3(const unsigned* kept, const long long* given);

namespace cudamagic {

// The types that the watching constructor takes. Others, such as enums, convert to `unsigned` as they always do.
template <class T> struct number {};
template <> struct number<int> { typedef void type; };
template <> struct number<unsigned> { typedef void type; };
template <> struct number<long> { typedef void type; };
template <> struct number<unsigned long> { typedef void type; };
template <> struct number<long long> { typedef void type; };
template <> struct number<unsigned long long> { typedef void type; };
template <> struct number<float> { typedef void type; };
template <> struct number<double> { typedef void type; };

// Through `long long`, since a float that is out of range converts to `unsigned` in no defined way.
constexpr unsigned kept(long long value) { return (unsigned)value; }

inline int report_cut(long long x, long long y, long long z) {
    const unsigned cut[] = {kept(x), kept(y), kept(z)};
    const long long given[] = {x, y, z};
    return cudamagicCutDim3(cut, given);
}

constexpr int watch(long long x, long long y, long long z) {
    return __builtin_is_constant_evaluated() || (x | y | z) == kept(x | y | z) ? 0 : report_cut(x, y, z);
}

}  // namespace cudamagic

struct dim3 {
    unsigned int x, y, z;

    constexpr dim3(unsigned int vx = 1, unsigned int vy = 1, unsigned int vz = 1) : x(vx), y(vy), z(vz) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return uint3{x, y, z}; }

    template <class X, class Y = unsigned, class Z = unsigned, class = typename cudamagic::number<X>::type,
              class = typename cudamagic::number<Y>::type, class = typename cudamagic::number<Z>::type>
    constexpr dim3(X vx, Y vy = 1, Z vz = 1)
        : x((cudamagic::watch(vx, vy, vz), cudamagic::kept(vx))), y(cudamagic::kept(vy)), z(cudamagic::kept(vz)) {}
};

#endif

#include_next <crt/host_runtime.h>

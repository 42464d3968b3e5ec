#ifndef CUDAMAGIC_ARRAY
#define CUDAMAGIC_ARRAY

#include <utility>

namespace std {

template <class T, size_t N> struct array {
    typedef T value_type;
    T elements[N ? N : 1];

    __device__ constexpr size_t size() const { return N; }
    __device__ constexpr bool empty() const { return N == 0; }
    __device__ CUDAMAGIC_CONSTEXPR void fill(const T& value) {
        for (size_t i = 0; i < N; ++i) elements[i] = value;
    }
#define CUDAMAGIC_ACCESS(specifier, qualifier) \
    __device__ specifier qualifier T& operator[](size_t i) qualifier { return elements[i]; } \
    __device__ specifier qualifier T& at(size_t i) qualifier { return elements[i]; } \
    __device__ specifier qualifier T& front() qualifier { return elements[0]; } \
    __device__ specifier qualifier T& back() qualifier { return elements[N - 1]; } \
    __device__ specifier qualifier T* data() qualifier { return elements; } \
    __device__ specifier qualifier T* begin() qualifier { return elements; } \
    __device__ specifier qualifier T* end() qualifier { return elements + N; }
    CUDAMAGIC_ACCESS(CUDAMAGIC_CONSTEXPR, )
    CUDAMAGIC_ACCESS(constexpr, const)
#undef CUDAMAGIC_ACCESS
};
#if __cplusplus >= 201703L
template <class T, class... Rest> array(T, Rest...) -> array<T, 1 + sizeof...(Rest)>;
#endif

}

#endif

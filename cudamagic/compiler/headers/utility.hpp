// std::move and std::forward are built into NVRTC.
#ifndef CUDAMAGIC_UTILITY
#define CUDAMAGIC_UTILITY

// For what the standard made constexpr after C++11, where such a function can hold only a return.
#if __cplusplus >= 201402L
#define CUDAMAGIC_CONSTEXPR constexpr
#else
#define CUDAMAGIC_CONSTEXPR
#endif

namespace std {

template <class T> __device__ CUDAMAGIC_CONSTEXPR void cudamagic_swap(T& a, T& b) {
    T held = static_cast<T&&>(a);
    a = static_cast<T&&>(b);
    b = static_cast<T&&>(held);
}

template <class T, size_t Length> __device__ void cudamagic_swap(T (&a)[Length], T (&b)[Length]) {
    for (size_t i = 0; i < Length; ++i) cudamagic_swap(a[i], b[i]);
}

// One template for both, so that a cell's own for arrays is preferred.
template <class T> __device__ CUDAMAGIC_CONSTEXPR void swap(T& a, T& b) { cudamagic_swap(a, b); }

template <class T, class U = T> __device__ T exchange(T& object, U value) {
    T old = static_cast<T&&>(object);
    object = static_cast<U&&>(value);
    return old;
}

template <class T, class U> struct pair {
    T first;
    U second;
    __device__ constexpr pair() : first(), second() {}
    __device__ constexpr pair(const T& first, const U& second) : first(first), second(second) {}
    template <class V, class W>
    __device__ constexpr pair(const pair<V, W>& other) : first(other.first), second(other.second) {}
    typedef void cudamagic_pair;
};

// Less specialised than any comparison of pairs that a cell defines, which is therefore preferred.
#define CUDAMAGIC_COMPARE(mark, result) \
    template <class T, class U, class = typename T::cudamagic_pair, class = typename U::cudamagic_pair> \
    __device__ constexpr bool operator mark(const T& a, const U& b) { return result; }
CUDAMAGIC_COMPARE(==, a.first == b.first && a.second == b.second)
CUDAMAGIC_COMPARE(!=, !(a == b))
CUDAMAGIC_COMPARE(<, a.first < b.first || (!(b.first < a.first) && a.second < b.second))
CUDAMAGIC_COMPARE(>, b < a)
CUDAMAGIC_COMPARE(<=, !(b < a))
CUDAMAGIC_COMPARE(>=, !(a < b))
#undef CUDAMAGIC_COMPARE

template <class T, class U> __device__ constexpr pair<T, U> make_pair(T first, U second) { return {first, second}; }

}

#endif

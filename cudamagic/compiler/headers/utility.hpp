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

template <class T> __device__ CUDAMAGIC_CONSTEXPR void swap(T& a, T& b) {
    T held = static_cast<T&&>(a);
    a = static_cast<T&&>(b);
    b = static_cast<T&&>(held);
}

template <class T, size_t N> __device__ void swap(T (&a)[N], T (&b)[N]) {
    for (size_t i = 0; i < N; ++i) swap(a[i], b[i]);
}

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

    __device__ constexpr bool operator==(const pair& b) const { return first == b.first && second == b.second; }
    __device__ constexpr bool operator!=(const pair& b) const { return !(*this == b); }
    __device__ constexpr bool operator<(const pair& b) const {
        return first < b.first || (!(b.first < first) && second < b.second);
    }
    __device__ constexpr bool operator>(const pair& b) const { return b < *this; }
    __device__ constexpr bool operator<=(const pair& b) const { return !(b < *this); }
    __device__ constexpr bool operator>=(const pair& b) const { return !(*this < b); }
};

template <class T, class U> __device__ constexpr pair<T, U> make_pair(T first, U second) { return {first, second}; }

}

#endif

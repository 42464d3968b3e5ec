// Also <numeric> and <functional>: the parts of them that one thread has a use for.
#ifndef CUDAMAGIC_ALGORITHM
#define CUDAMAGIC_ALGORITHM

#include <utility>

namespace std {

// The brackets keep a cell's own min and max macros out.
template <class T> __device__ constexpr const T& (min)(const T& a, const T& b) { return b < a ? b : a; }
template <class T> __device__ constexpr const T& (max)(const T& a, const T& b) { return a < b ? b : a; }

// size_t and uint64_t, like long and int64_t, are one type on Linux and two here.
template <class T, class U> struct cudamagic_alike {};
template <> struct cudamagic_alike<long, long long> { typedef long type; };
template <> struct cudamagic_alike<long long, long> { typedef long long type; };
template <> struct cudamagic_alike<unsigned long, unsigned long long> { typedef unsigned long type; };
template <> struct cudamagic_alike<unsigned long long, unsigned long> { typedef unsigned long long type; };
template <class T, class U>
__device__ constexpr typename cudamagic_alike<T, U>::type (min)(T a, U b) { return b < a ? b : a; }
template <class T, class U>
__device__ constexpr typename cudamagic_alike<T, U>::type (max)(T a, U b) { return a < b ? b : a; }

template <class T> __device__ constexpr const T& clamp(const T& value, const T& low, const T& high) {
    return value < low ? low : high < value ? high : value;
}

template <class Iterator> __device__ CUDAMAGIC_CONSTEXPR Iterator min_element(Iterator first, Iterator last) {
    Iterator best = first;
    for (; first != last; ++first) {
        if (*first < *best) best = first;
    }
    return best;
}

template <class Iterator> __device__ CUDAMAGIC_CONSTEXPR Iterator max_element(Iterator first, Iterator last) {
    Iterator best = first;
    for (; first != last; ++first) {
        if (*best < *first) best = first;
    }
    return best;
}

template <class T> __device__ CUDAMAGIC_CONSTEXPR T (min)(initializer_list<T> all) {
    return *min_element(all.begin(), all.end());
}

template <class T> __device__ CUDAMAGIC_CONSTEXPR T (max)(initializer_list<T> all) {
    return *max_element(all.begin(), all.end());
}

template <class Iterator, class T> __device__ void fill(Iterator first, Iterator last, const T& value) {
    for (; first != last; ++first) *first = value;
}

template <class Iterator, class T> __device__ void iota(Iterator first, Iterator last, T value) {
    for (; first != last; ++first, ++value) *first = value;
}

template <class Input, class Output> __device__ Output copy(Input first, Input last, Output out) {
    for (; first != last; ++first, ++out) *out = *first;
    return out;
}

template <class Iterator, class T> __device__ T accumulate(Iterator first, Iterator last, T sum) {
    for (; first != last; ++first) sum = sum + *first;
    return sum;
}

#define CUDAMAGIC_OPERATOR(name, result, symbol) \
    template <class T = void> struct name { \
        __device__ constexpr result operator()(const T& a, const T& b) const { return a symbol b; } \
    }; \
    template <> struct name<void> { \
        template <class A, class B> \
        __device__ constexpr auto operator()(const A& a, const B& b) const -> decltype(a symbol b) { return a symbol b; } \
    };
CUDAMAGIC_OPERATOR(plus, T, +)
CUDAMAGIC_OPERATOR(minus, T, -)
CUDAMAGIC_OPERATOR(multiplies, T, *)
CUDAMAGIC_OPERATOR(less, bool, <)
CUDAMAGIC_OPERATOR(greater, bool, >)
#undef CUDAMAGIC_OPERATOR

}

#endif

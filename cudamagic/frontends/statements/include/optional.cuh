// std::optional, for types that have a default constructor.

#include <type_traits>

namespace std {

struct nullopt_t {};
constexpr nullopt_t nullopt{};

template <class T> class optional {
    T __value{};
    bool __is_set = false;

public:
    optional() = default;
    optional(nullopt_t) {}
    template <class U, class = enable_if_t<is_convertible<U, T>::value>>
    optional(const U& value) : __value(value), __is_set(true) {}

    bool has_value() const { return __is_set; }
    explicit operator bool() const { return __is_set; }
    void reset() { __is_set = false; }
    T value_or(const T& other) const { return __is_set ? __value : other; }
    T& value() const {
        if (!__is_set) __cudamagic::finish(1, __cudamagic::Throw);
        return const_cast<T&>(__value);
    }
    T& operator*() const { return value(); }
    T* operator->() const { return &value(); }
    friend bool operator==(const optional& one, nullopt_t) { return !one; }
    friend bool operator!=(const optional& one, nullopt_t) { return one.__is_set; }
};

}  // namespace std

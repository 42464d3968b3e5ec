// std::tuple, with get, tie and structured bindings.

#include <type_traits>

namespace std {

template <class... T> class tuple {};
template <class First, class... Rest> class tuple<First, Rest...> {
public:
    First __first;
    tuple<Rest...> __rest;

    tuple() = default;
    tuple(const First& first, const Rest&... rest) : __first(first), __rest(rest...) {}
    template <class... U> tuple(const tuple<U...>& other) : __first(other.__first), __rest(other.__rest) {}
    template <class... U> tuple& operator=(const tuple<U...>& other) {
        return __first = other.__first, __rest = other.__rest, *this;
    }
};

template <class T> struct tuple_size;
template <class... T> struct tuple_size<tuple<T...>> : integral_constant<size_t, sizeof...(T)> {};
template <class... T> struct tuple_size<const tuple<T...>> : integral_constant<size_t, sizeof...(T)> {};

template <size_t At, class T> struct tuple_element;
template <class First, class... Rest> struct tuple_element<0, tuple<First, Rest...>> { typedef First type; };
template <size_t At, class First, class... Rest>
struct tuple_element<At, tuple<First, Rest...>> : tuple_element<At - 1, tuple<Rest...>> {};
template <size_t At, class... T> struct tuple_element<At, const tuple<T...>> {
    typedef const typename tuple_element<At, tuple<T...>>::type type;
};

template <size_t At, class... T> typename tuple_element<At, tuple<T...>>::type& get(tuple<T...>& all) {
    if constexpr (At == 0) return all.__first;
    else return get<At - 1>(all.__rest);
}
template <size_t At, class... T> const typename tuple_element<At, tuple<T...>>::type& get(const tuple<T...>& all) {
    return get<At>(const_cast<tuple<T...>&>(all));
}
template <size_t At, class... T> typename tuple_element<At, tuple<T...>>::type&& get(tuple<T...>&& all) {
    return static_cast<typename tuple_element<At, tuple<T...>>::type&&>(get<At>(all));
}

template <class... T> tuple<T...> make_tuple(T... items) { return {items...}; }
template <class... T> tuple<T&...> tie(T&... variables) { return {variables...}; }

}  // namespace std

// std::tuple of up to six items, with get and tie. Each size has plain members, which gives structured bindings:
// tuple_size cannot be used for that, since the versions of libcu++ declare it in different ways.

#include <type_traits>

namespace std {

template <class... T> class tuple;

#define CUDAMAGIC_UP_TO_1(X) X(0)
#define CUDAMAGIC_UP_TO_2(X) CUDAMAGIC_UP_TO_1(X), X(1)
#define CUDAMAGIC_UP_TO_3(X) CUDAMAGIC_UP_TO_2(X), X(2)
#define CUDAMAGIC_UP_TO_4(X) CUDAMAGIC_UP_TO_3(X), X(3)
#define CUDAMAGIC_UP_TO_5(X) CUDAMAGIC_UP_TO_4(X), X(4)
#define CUDAMAGIC_UP_TO_6(X) CUDAMAGIC_UP_TO_5(X), X(5)
#define CUDAMAGIC_ITEM_CLASS(at) class _T##at
#define CUDAMAGIC_ITEM_TYPE(at) _T##at
#define CUDAMAGIC_ITEM_PARAMETER(at) const _T##at& item##at
#define CUDAMAGIC_ITEM_GIVEN(at) __##at(item##at)
#define CUDAMAGIC_ITEM_COPIED(at) __##at(other.__##at)
#define CUDAMAGIC_ITEM_ASSIGNED(at) __##at = other.__##at
#define CUDAMAGIC_ITEM(at) __##at

#define CUDAMAGIC_TUPLE(EACH, members) \
    template <EACH(CUDAMAGIC_ITEM_CLASS)> class tuple<EACH(CUDAMAGIC_ITEM_TYPE)> { \
    public: \
        members; \
        tuple() = default; \
        tuple(EACH(CUDAMAGIC_ITEM_PARAMETER)) : EACH(CUDAMAGIC_ITEM_GIVEN) {} \
        template <class... U> tuple(const tuple<U...>& other) : EACH(CUDAMAGIC_ITEM_COPIED) {} \
        template <class... U> tuple& operator=(const tuple<U...>& other) { return EACH(CUDAMAGIC_ITEM_ASSIGNED), *this; } \
        template <class Function> void __apply(Function function) const { function(EACH(CUDAMAGIC_ITEM)); } \
    };
CUDAMAGIC_TUPLE(CUDAMAGIC_UP_TO_1, _T0 __0)
CUDAMAGIC_TUPLE(CUDAMAGIC_UP_TO_2, _T0 __0; _T1 __1)
CUDAMAGIC_TUPLE(CUDAMAGIC_UP_TO_3, _T0 __0; _T1 __1; _T2 __2)
CUDAMAGIC_TUPLE(CUDAMAGIC_UP_TO_4, _T0 __0; _T1 __1; _T2 __2; _T3 __3)
CUDAMAGIC_TUPLE(CUDAMAGIC_UP_TO_5, _T0 __0; _T1 __1; _T2 __2; _T3 __3; _T4 __4)
CUDAMAGIC_TUPLE(CUDAMAGIC_UP_TO_6, _T0 __0; _T1 __1; _T2 __2; _T3 __3; _T4 __4; _T5 __5)

template <size_t At, class... T> auto& get(tuple<T...>& all) {
    if constexpr (At == 0) return all.__0;
    else if constexpr (At == 1) return all.__1;
    else if constexpr (At == 2) return all.__2;
    else if constexpr (At == 3) return all.__3;
    else if constexpr (At == 4) return all.__4;
    else return all.__5;
}
template <size_t At, class... T> const auto& get(const tuple<T...>& all) { return get<At>((tuple<T...>&)all); }
template <size_t At, class... T> auto get(tuple<T...>&& all) { return get<At>(all); }

template <class... T> tuple<T...> make_tuple(T... items) { return {items...}; }
template <class... T> tuple<T&...> tie(T&... variables) { return {variables...}; }

}  // namespace std

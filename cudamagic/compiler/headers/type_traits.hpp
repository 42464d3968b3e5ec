// The traits that kernels commonly use. <cuda/std/type_traits> has the rest, and takes far longer to compile.
#ifndef CUDAMAGIC_TYPE_TRAITS
#define CUDAMAGIC_TYPE_TRAITS

namespace std {

template <class T, T Value> struct integral_constant {
    typedef T value_type;
    typedef integral_constant type;
    static constexpr T value = Value;
    __device__ constexpr operator T() const { return Value; }
    __device__ constexpr T operator()() const { return Value; }
};
template <bool Value> using bool_constant = integral_constant<bool, Value>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;
template <class...> using void_t = void;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool Condition, class T = void> using enable_if_t = typename enable_if<Condition, T>::type;

template <bool, class T, class U> struct conditional { typedef T type; };
template <class T, class U> struct conditional<false, T, U> { typedef U type; };
template <bool Condition, class T, class U> using conditional_t = typename conditional<Condition, T, U>::type;

#define CUDAMAGIC_TRANSFORM(name) \
    template <class T> struct name { typedef T type; }; \
    template <class T> using name##_t = typename name<T>::type;
CUDAMAGIC_TRANSFORM(remove_const)
template <class T> struct remove_const<const T> { typedef T type; };
CUDAMAGIC_TRANSFORM(remove_volatile)
template <class T> struct remove_volatile<volatile T> { typedef T type; };
CUDAMAGIC_TRANSFORM(remove_reference)
template <class T> struct remove_reference<T&> { typedef T type; };
template <class T> struct remove_reference<T&&> { typedef T type; };
CUDAMAGIC_TRANSFORM(remove_pointer)
template <class T> struct remove_pointer<T*> { typedef T type; };
template <class T> struct remove_pointer<T* const> { typedef T type; };
template <class T> struct remove_pointer<T* volatile> { typedef T type; };
template <class T> struct remove_pointer<T* const volatile> { typedef T type; };
CUDAMAGIC_TRANSFORM(make_signed)
CUDAMAGIC_TRANSFORM(make_unsigned)
template <> struct make_signed<char> { typedef signed char type; };
template <> struct make_unsigned<char> { typedef unsigned char type; };
template <class T> struct make_signed<const T> { typedef const make_signed_t<T> type; };
template <class T> struct make_unsigned<const T> { typedef const make_unsigned_t<T> type; };
#define CUDAMAGIC_SIGNS(integer) \
    template <> struct make_signed<unsigned integer> { typedef signed integer type; }; \
    template <> struct make_unsigned<signed integer> { typedef unsigned integer type; };
CUDAMAGIC_SIGNS(char) CUDAMAGIC_SIGNS(short) CUDAMAGIC_SIGNS(int) CUDAMAGIC_SIGNS(long) CUDAMAGIC_SIGNS(long long)
#undef CUDAMAGIC_SIGNS
#undef CUDAMAGIC_TRANSFORM

template <class T> struct remove_cv : remove_const<remove_volatile_t<T>> {};
template <class T> using remove_cv_t = typename remove_cv<T>::type;
template <class T> struct remove_cvref : remove_cv<remove_reference_t<T>> {};
template <class T> using remove_cvref_t = typename remove_cvref<T>::type;

template <class T> __device__ T&& declval() noexcept;
template <class T> __device__ T cudamagic_by_value(T);
template <class T> struct decay { typedef decltype(cudamagic_by_value(declval<T>())) type; };
template <class T> using decay_t = typename decay<T>::type;

template <class T, class... Rest> struct common_type : decay<T> {};
template <class T, class U, class... Rest>
struct common_type<T, U, Rest...> : common_type<decltype(true ? declval<T>() : declval<U>()), Rest...> {};
template <class... T> using common_type_t = typename common_type<T...>::type;
template <class T> struct underlying_type { typedef __underlying_type(T) type; };
template <class T> using underlying_type_t = typename underlying_type<T>::type;

template <class T, class U> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class T, class U> struct is_base_of : bool_constant<__is_base_of(T, U)> {};
template <class T, class U> struct is_convertible : bool_constant<__is_convertible_to(T, U)> {};

template <class T, class... Choices> struct cudamagic_among : false_type {};
template <class T, class First, class... Rest>
struct cudamagic_among<T, First, Rest...>
    : bool_constant<is_same<remove_cv_t<T>, First>::value || cudamagic_among<T, Rest...>::value> {};
template <class T, bool Arithmetic> struct cudamagic_signed : false_type {};
template <class T> struct cudamagic_signed<T, true> : bool_constant<(T(-1) < T(1))> {};

#if __cplusplus >= 201402L
template <class T, class U> constexpr bool is_same_v = is_same<T, U>::value;
template <class T, class U> constexpr bool is_base_of_v = is_base_of<T, U>::value;
template <class T, class U> constexpr bool is_convertible_v = is_convertible<T, U>::value;
#define CUDAMAGIC_SHORTHAND(name) template <class T> constexpr bool name##_v = name<T>::value;
#else
#define CUDAMAGIC_SHORTHAND(name)
#endif
#define CUDAMAGIC_PROPERTY(name, ...) \
    template <class T> struct name : bool_constant<(__VA_ARGS__)> {}; \
    CUDAMAGIC_SHORTHAND(name)
CUDAMAGIC_PROPERTY(is_void, cudamagic_among<T, void>::value)
CUDAMAGIC_PROPERTY(is_floating_point, cudamagic_among<T, float, double>::value)
CUDAMAGIC_PROPERTY(is_integral, cudamagic_among<T, bool, char, signed char, unsigned char, short, unsigned short, int,
                                                unsigned, long, unsigned long, long long, unsigned long long>::value)
CUDAMAGIC_PROPERTY(is_arithmetic, is_integral<T>::value || is_floating_point<T>::value)
CUDAMAGIC_PROPERTY(is_signed, cudamagic_signed<T, is_arithmetic<T>::value>::value)
CUDAMAGIC_PROPERTY(is_unsigned, is_arithmetic<T>::value && !is_signed<T>::value)
CUDAMAGIC_PROPERTY(is_const, !is_same<T, remove_const_t<T>>::value)
CUDAMAGIC_PROPERTY(is_pointer, !is_same<T, remove_pointer_t<T>>::value)
CUDAMAGIC_PROPERTY(is_reference, !is_same<T, remove_reference_t<T>>::value)
CUDAMAGIC_PROPERTY(is_enum, __is_enum(T))
CUDAMAGIC_PROPERTY(is_class, __is_class(T))
CUDAMAGIC_PROPERTY(is_empty, __is_empty(T))
CUDAMAGIC_PROPERTY(is_trivially_copyable, __is_trivially_copyable(T))
CUDAMAGIC_PROPERTY(is_standard_layout, __is_standard_layout(T))
#undef CUDAMAGIC_PROPERTY
#undef CUDAMAGIC_SHORTHAND

}

#endif

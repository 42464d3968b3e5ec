// The probes that frontends/program/probes/ inserts into host code. Each returns its last argument as it is.
// This text is added after preprocessing, so it has no directives and uses no library. It is C++11.

extern "C" {  // native/probes.cpp
extern int cudamagic_has_suspects;
// `probes` is the probe's own number and then, for each operand, those of the operations that it may come from, and -1.
[[gnu::cold]] int cudamagic_operation(const int* probes, char mark, long double a, long double b,
                                      long double result, int type);
int cudamagic_size(const int* probes, int use, long double x, long double y, long double z);
int cudamagic_argument(int probe, long double value, int type);
int cudamagic_transfer(int probe, int doubts_count, const void* ends, unsigned long count);
}

namespace cudamagic_probes {

// A number is watched. Any other scalar is passed on by value, since a static constant may have no address, and an
// object by reference.
enum Sort { NUMBER, SCALAR, OBJECT };
template <class T> struct sort { static constexpr Sort value = __is_class(T) || __is_union(T) ? OBJECT : SCALAR; };
template <class T> struct sort<T&> : sort<T> {};
template <class T> struct sort<const T> : sort<T> {};
struct number { static constexpr Sort value = NUMBER; };
template <> struct sort<char> : number {};
template <> struct sort<signed char> : number {};
template <> struct sort<unsigned char> : number {};
template <> struct sort<short> : number {};
template <> struct sort<unsigned short> : number {};
template <> struct sort<int> : number {};
template <> struct sort<unsigned> : number {};
template <> struct sort<long> : number {};
template <> struct sort<unsigned long> : number {};
template <> struct sort<long long> : number {};
template <> struct sort<unsigned long long> : number {};
template <> struct sort<float> : number {};
template <> struct sort<double> : number {};

template <class T> T unevaluated();
template <bool> struct flag {};
template <bool> struct only_if {};
template <> struct only_if<true> { typedef int type; };
template <class T> using Number = typename only_if<sort<T>::value == NUMBER>::type;
template <class T> using Scalar = typename only_if<sort<T>::value == SCALAR>::type;
template <class T> using NoObject = typename only_if<sort<T>::value != OBJECT>::type;
template <class T> using Object = typename only_if<sort<T>::value == OBJECT>::type;

// A type as one number: its size, plus 16 if it is signed, 32 if unsigned and 48 if floating. 0 is any other type.
template <class T, bool = sort<T>::value == NUMBER> struct code { static constexpr int value = 0; };
template <class T> struct code<T, true> {
    static constexpr int value = sizeof(T) + (T(0.5) > 0 ? 48 : T(-1) > 0 ? 32 : 16);
};

// Arithmetic.

template <int... Probes> struct list { static constexpr int numbers[] = {Probes..., -1}; };
template <int... Probes> constexpr int list<Probes...>::numbers[];

typedef long double Value;

// `estimate` is the operation in doubles. Until a result is large or has wrapped, the bridge hears of none.
template <int... Probes, class A, class B, class R>
[[gnu::always_inline]] constexpr R noted(char mark, A a, B b, R result, double estimate) {
    return estimate < 2147483648.0 && estimate >= -2147483648.0 && estimate - result < 256 && result - estimate < 256 &&
                   (__builtin_is_constant_evaluated() || !cudamagic_has_suspects)
               ? result
               : (cudamagic_operation(list<Probes...>::numbers, mark, Value(a), Value(b), result, code<R>::value),
                  result);
}

// `A` and `B` are given, and are references for objects.
struct Times {
    static constexpr char mark = '*';
    [[gnu::always_inline]] static constexpr double estimate(double a, double b) { return a * b; }
    template <class A, class B>
    [[gnu::always_inline]] static constexpr auto of(A a, B b) -> decltype(A(a) * B(b)) { return A(a) * B(b); }
};
struct Plus {
    static constexpr char mark = '+';
    [[gnu::always_inline]] static constexpr double estimate(double a, double b) { return a + b; }
    template <class A, class B>
    [[gnu::always_inline]] static constexpr auto of(A a, B b) -> decltype(A(a) + B(b)) { return A(a) + B(b); }
};
struct Minus {
    static constexpr char mark = '-';
    [[gnu::always_inline]] static constexpr double estimate(double a, double b) { return a - b; }
    template <class A, class B>
    [[gnu::always_inline]] static constexpr auto of(A a, B b) -> decltype(A(a) - B(b)) { return A(a) - B(b); }
};
struct Over {
    static constexpr char mark = '/';
    [[gnu::always_inline]] static constexpr double estimate(double a, double b) { return a / b; }
    template <class A, class B>
    [[gnu::always_inline]] static constexpr auto of(A a, B b) -> decltype(A(a) / B(b)) { return A(a) / B(b); }
};
struct ShiftLeft {
    static constexpr char mark = '<';
    [[gnu::always_inline]] static constexpr double estimate(double a, double b) { return a * (1ull << (int(b) & 63)); }
    template <class A, class B>
    [[gnu::always_inline]] static constexpr auto of(A a, B b) -> decltype(A(a) << B(b)) { return A(a) << B(b); }
};
struct ShiftRight {
    static constexpr char mark = '>';
    [[gnu::always_inline]] static constexpr double estimate(double a, double b) { return a / (1ull << (int(b) & 63)); }
    template <class A, class B>
    [[gnu::always_inline]] static constexpr auto of(A a, B b) -> decltype(A(a) >> B(b)) { return A(a) >> B(b); }
};

template <class T> struct counts { static constexpr bool value = sort<T>::value == NUMBER || __is_enum(T); };

// `a * b` becomes `left(a).with(Times(), b)`. An overloaded `*` would have g++ evaluate `b` first, unlike the built-in.
template <class A, int... Probes> struct Left {
    A a;
    template <class O, class B> using Result = decltype(O::template of<A, B>(unevaluated<A>(), unevaluated<B>()));
    template <class O, class B>
    using is_watched = flag<counts<A>::value && counts<B>::value && sort<Result<O, B>>::value == NUMBER>;

    template <class O, class B, NoObject<B> = 0> [[gnu::always_inline]] constexpr Result<O, B> with(O, B b) const {
        return apply<O, B>(b, is_watched<O, B>());
    }
    template <class O, class B, Object<B> = 0> constexpr Result<O, B&&> with(O, B&& b) const {
        return apply<O, B&&>(static_cast<B&&>(b), flag<false>());
    }

    template <class O, class B> [[gnu::always_inline]] constexpr Result<O, B> apply(B b, flag<false>) const {
        return O::template of<A, B>(A(a), B(b));
    }
    template <class O, class B> [[gnu::always_inline]] constexpr Result<O, B> apply(B b, flag<true>) const {
        return noted<Probes...>(O::mark, a, b, O::template of<A, B>(a, b), O::estimate(double(a), double(b)));
    }
};

template <int... Probes, class T, NoObject<T> = 0> [[gnu::always_inline]] constexpr Left<T, Probes...> left(T a) {
    return {a};
}
template <int... Probes, class T, Object<T> = 0> constexpr Left<T&&, Probes...> left(T&& a) {
    return {static_cast<T&&>(a)};
}

// In `a *= b`.
template <int... Probes, class A, class B> constexpr B factor(A a, B b) {
    return void(left<Probes...>(a).with(Times(), b)), b;
}

// In `int n = a`.
template <int... Probes, class T, Number<T> = 0> [[gnu::always_inline]] constexpr T initialiser(T a) {
    return noted<Probes...>('=', a, 0, a, a);
}
template <int... Probes, class T, Scalar<T> = 0> constexpr T initialiser(T a) { return a; }
template <int... Probes, class T, Object<T> = 0> constexpr T&& initialiser(T&& a) { return static_cast<T&&>(a); }

// Sizes.

template <class T, Number<T> = 0> void check_size(const int* probes, int use, T value, int) {
    cudamagic_size(probes, use, value, 1, 1);
}
template <class T, Number<decltype(T::z)> = 0> void check_size(const int* probes, int use, const T& axes, int) {
    cudamagic_size(probes, use, axes.x, axes.y, axes.z);
}
template <class T> void check_size(const int*, int, const T&, long) {}

template <int... Probes, class T, NoObject<T> = 0> T size(int use, T value) {
    if (cudamagic_has_suspects) check_size(list<Probes...>::numbers, use, value, 0);
    return value;
}
template <int... Probes, class T, Object<T> = 0> T&& size(int use, T&& value) {
    if (cudamagic_has_suspects) check_size(list<Probes...>::numbers, use, value, 0);
    return static_cast<T&&>(value);
}

// A kernel's arguments.

struct Limits {
    double low, high;
    unsigned integer_bytes;  // an integer of at most this size keeps all its bits
    bool must_be_whole;
};

template <class T, Number<T> = 0> T argument(int probe, Limits limits, T value) {
    bool is_floating = T(0.5) > 0;
    double meant = is_floating ? double(value) : double((long long)value);  // size_t(-1) is -1
    bool fits = meant >= limits.low && meant <= limits.high;
    if (is_floating ? !fits || (limits.must_be_whole && value != __builtin_trunc(value))
                    : !fits && sizeof value > limits.integer_bytes)
        cudamagic_argument(probe, value, code<T>::value);
    return value;
}
template <class T, Scalar<T> = 0> T argument(int, Limits, T value) { return value; }
template <class T, Object<T> = 0> T&& argument(int, Limits, T&& value) { return static_cast<T&&>(value); }

// Copies and sets.

// Mirrored by `_End` in runtime/probes.py.
struct End {
    const volatile void* address;
    unsigned long element, bytes;  // a `code`; and the size of the array or the symbol, or 0 for a pointer
};

template <unsigned long N> struct number_of { static constexpr unsigned long value = N; };
template <class T> struct element : code<T> {};
template <class T> struct element<const T> : element<T> {};
template <class T, unsigned long N> struct element<T[N]> : element<T> {};
template <class T, unsigned long N> struct element<const T[N]> : element<T> {};

// These are only asked for their types, so their arguments are not evaluated.
template <class T> element<T> pointee(T*);
code<void> pointee(...);
template <class T> element<T> symbol(const T&);
template <class T> number_of<0> is_array(T* const&);
number_of<1> is_array(...);

inline const volatile void* address(const volatile void* pointer) { return pointer; }
template <class T, Object<T> = 0> const volatile void* address(const T&) { return nullptr; }

inline unsigned long transfer(int probe, int doubts_count, End to, End from, unsigned long count) {
    const End ends[] = {to, from};
    if (doubts_count || (to.element && from.element && to.element != from.element))
        cudamagic_transfer(probe, doubts_count, ends, count);
    return count;
}

}  // namespace cudamagic_probes

// The durations, time points and clocks of <chrono>. It follows time.cuh.

#include <type_traits>

namespace __cudamagic {
constexpr long common_divisor(long a, long b) { return b ? common_divisor(b, a % b) : a; }
}

namespace std {

template <long Numerator, long Denominator = 1> struct ratio {
    static constexpr long num = Numerator / __cudamagic::common_divisor(Numerator, Denominator);
    static constexpr long den = Denominator / __cudamagic::common_divisor(Numerator, Denominator);
};
typedef ratio<1, 1000> milli;
typedef ratio<1, 1000000> micro;
typedef ratio<1, 1000000000> nano;

namespace chrono {

template <class From, class To> using __factor = ratio<From::num * To::den, From::den * To::num>;

template <class To, class From> constexpr To duration_cast(const From& from) {
    typedef __factor<typename From::period, typename To::period> factor;
    typedef common_type_t<typename To::rep, typename From::rep, long> Wide;
    return To(typename To::rep(Wide(from.count()) * Wide(factor::num) / Wide(factor::den)));
}

template <class Rep, class Period = ratio<1>> class duration {
    Rep __count;
    template <class Other> using __loses_nothing = bool_constant<is_floating_point<Rep>::value || is_integral<Other>::value>;

public:
    typedef Rep rep;
    typedef Period period;

    duration() = default;
    template <class Number, class = enable_if_t<is_arithmetic<Number>::value && __loses_nothing<Number>::value>>
    constexpr explicit duration(Number count) : __count(count) {}
    template <class R, class P, class = enable_if_t<
        __loses_nothing<R>::value && (is_floating_point<Rep>::value || __factor<P, Period>::den == 1)>>
    constexpr duration(const duration<R, P>& other) : __count(duration_cast<duration>(other).count()) {}

    static constexpr duration zero() { return duration(0); }
    constexpr Rep count() const { return __count; }
    constexpr duration operator-() const { return duration(-__count); }
    duration& operator+=(const duration& other) { return __count += other.__count, *this; }
    duration& operator-=(const duration& other) { return __count -= other.__count, *this; }
    duration& operator*=(Rep factor) { return __count *= factor, *this; }
    duration& operator/=(Rep divisor) { return __count /= divisor, *this; }
};

typedef duration<long, nano> nanoseconds;
typedef duration<long, micro> microseconds;
typedef duration<long, milli> milliseconds;
typedef duration<long> seconds;
typedef duration<long, ratio<60>> minutes;
typedef duration<long, ratio<3600>> hours;

// The duration that holds both without loss.
template <class A, class B, class P = typename A::period, class Q = typename B::period>
using __common = duration<common_type_t<typename A::rep, typename B::rep>, ratio<
    __cudamagic::common_divisor(P::num, Q::num), P::den / __cudamagic::common_divisor(P::den, Q::den) * Q::den>>;

template <class Clock, class Duration = typename Clock::duration> class time_point {
    Duration __since;

public:
    typedef Duration duration;

    constexpr time_point() : __since(0) {}
    constexpr explicit time_point(const Duration& since) : __since(since) {}
    template <class D> constexpr time_point(const time_point<Clock, D>& other) : __since(other.time_since_epoch()) {}
    constexpr Duration time_since_epoch() const { return __since; }
    time_point& operator+=(const Duration& span) { return __since += span, *this; }
};

template <class To, class C, class D> constexpr time_point<C, To> time_point_cast(const time_point<C, D>& point) {
    return time_point<C, To>(duration_cast<To>(point.time_since_epoch()));
}

#define CUDAMAGIC_BETWEEN(mark, Result) \
    template <class A, class B, class Both = __common<A, B>> constexpr Result operator mark(const A& a, const B& b) { \
        return Result(Both(a).count() mark Both(b).count()); \
    }
#define CUDAMAGIC_OF_POINTS(mark, Result) \
    CUDAMAGIC_BETWEEN(mark, Result) \
    template <class C, class A, class B, class Both = __common<A, B>> \
    constexpr Result operator mark(const time_point<C, A>& a, const time_point<C, B>& b) { \
        return a.time_since_epoch() mark b.time_since_epoch(); \
    }
CUDAMAGIC_BETWEEN(+, Both) CUDAMAGIC_BETWEEN(/, typename Both::rep) CUDAMAGIC_OF_POINTS(-, Both)
CUDAMAGIC_OF_POINTS(==, bool) CUDAMAGIC_OF_POINTS(!=, bool) CUDAMAGIC_OF_POINTS(<, bool)
CUDAMAGIC_OF_POINTS(<=, bool) CUDAMAGIC_OF_POINTS(>, bool) CUDAMAGIC_OF_POINTS(>=, bool)

#define CUDAMAGIC_SCALE(mark) \
    template <class R, class P, class N, class = enable_if_t<is_arithmetic<N>::value>> \
    constexpr duration<common_type_t<R, N>, P> operator mark(const duration<R, P>& span, N number) { \
        return duration<common_type_t<R, N>, P>(span.count() mark number); \
    }
CUDAMAGIC_SCALE(*) CUDAMAGIC_SCALE(/)
template <class R, class P, class N, class = enable_if_t<is_arithmetic<N>::value>>
constexpr duration<common_type_t<R, N>, P> operator*(N number, const duration<R, P>& span) { return span * number; }

template <class C, class A, class B, class Both = __common<A, B>>
constexpr time_point<C, Both> operator+(const time_point<C, A>& point, const B& span) {
    return time_point<C, Both>(point.time_since_epoch() + span);
}

template <__cudamagic::Epoch Since> struct __clock {
    typedef nanoseconds duration;
    typedef long rep;
    typedef nano period;
    typedef chrono::time_point<__clock, nanoseconds> time_point;
    static constexpr bool is_steady = Since == __cudamagic::Boot;

    static time_point now() { return time_point(duration(__cudamagic::nanoseconds_since(Since))); }
};
typedef __clock<__cudamagic::Boot> steady_clock;
typedef __clock<__cudamagic::Year1970> system_clock, high_resolution_clock;

}  // namespace chrono
}  // namespace std

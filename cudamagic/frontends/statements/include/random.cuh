// The usual parts of <random>, which give the numbers that a program gets from GCC's library. It follows time.cuh.

#include <utility>

namespace std {

// The Mersenne Twister, with the constants of [rand.predef] in the C++ standard.
class mt19937 {
    unsigned __state[624] = {}, __next = 0;

public:
    typedef unsigned long result_type;
    static constexpr result_type (min)() { return 0; }
    static constexpr result_type (max)() { return 0xFFFFFFFF; }

    CUDAMAGIC_CONSTEXPR mt19937(result_type value = 5489) { seed(value); }
    CUDAMAGIC_CONSTEXPR void seed(result_type value = 5489) {
        __state[__next = 0] = value;
        for (unsigned i = 1; i < 624; ++i) __state[i] = 1812433253 * (__state[i - 1] ^ __state[i - 1] >> 30) + i;
    }
    result_type operator()() {
        unsigned at = std::exchange(__next, (__next + 1) % 624);
        unsigned bits = (__state[at] & 0x80000000) | (__state[__next] & 0x7FFFFFFF);
        bits = __state[at] = __state[(at + 397) % 624] ^ bits >> 1 ^ (bits & 1 ? 0x9908B0DF : 0);
        bits ^= bits >> 11, bits ^= bits << 7 & 0x9D2C5680, bits ^= bits << 15 & 0xEFC60000;
        return bits ^ bits >> 18;
    }
};

class default_random_engine {
    unsigned long __state;

public:
    typedef unsigned long result_type;
    static constexpr result_type (min)() { return 1; }
    static constexpr result_type (max)() { return 2147483646; }

    constexpr default_random_engine(result_type value = 1) : __state(value % 2147483647 ? value % 2147483647 : 1) {}
    void seed(result_type value = 1) { *this = value; }
    result_type operator()() { return __state = __state * 16807 % 2147483647; }
};

struct random_device {
    typedef unsigned result_type;
    static constexpr result_type (min)() { return 0; }
    static constexpr result_type (max)() { return 0xFFFFFFFF; }
    result_type operator()() { return __cudamagic::nanoseconds_since(__cudamagic::Year1970, false) * 0x9E3779B97F4A7C15 >> 32; }
};

// From 0 to `most`, both included.
template <class Engine> unsigned long __whole_number(Engine& engine, unsigned long most) {
    constexpr unsigned long least = (Engine::min)(), span = (Engine::max)() - least;
    unsigned long count = most + 1, drawn;
    if (most == span) return engine() - least;
    if (most > span) {
        for (;;) {
            unsigned long high = (span + 1) * __whole_number(engine, most / (span + 1));
            if ((drawn = high + (engine() - least)) <= most && drawn >= high) return drawn;
        }
    }
    if (span == 0xFFFFFFFF) {  // Lemire's method
        do drawn = engine() * count; while (unsigned(drawn) < unsigned(-count) % count);
        return drawn >> 32;
    }
    do drawn = engine() - least; while (drawn >= span / count * count);
    return drawn / (span / count);
}

// From 0 to just under 1. A double takes two draws.
template <class T, class Engine> T __fraction(Engine& engine) {
    constexpr double count = (Engine::max)() - (Engine::min)() + 1.0;
    T sum = T(engine() - (Engine::min)()), scale = T(count);
    if (sizeof(T) == 8) sum += T(engine() - (Engine::min)()) * scale, scale *= count;
    return sum < scale ? sum / scale : T(1 - 1.0 / (1L << (sizeof(T) == 8 ? 53 : 24)));
}

template <class T = int> struct uniform_int_distribution {
    T __least, __most;
    constexpr uniform_int_distribution(T least = 0, T most = T(~0UL >> (64 - 8 * sizeof(T) + (T(-1) < T(1)))))
        : __least(least), __most(most) {}
    template <class Engine> T operator()(Engine& engine) {
        return T(__whole_number(engine, (unsigned long)__most - (unsigned long)__least) + __least);
    }
};

template <class T = double> struct uniform_real_distribution {
    T __least, __end;
    constexpr uniform_real_distribution(T least = 0, T end = 1) : __least(least), __end(end) {}
    template <class Engine> T operator()(Engine& engine) { return __fraction<T>(engine) * (__end - __least) + __least; }
};

struct bernoulli_distribution {
    double __chance;
    constexpr bernoulli_distribution(double chance = 0.5) : __chance(chance) {}
    template <class Engine> bool operator()(Engine& engine) { return __fraction<double>(engine) < __chance; }
};

// Marsaglia's polar method, which gives two numbers at a time.
template <class T = double> struct normal_distribution {
    T __mean, __deviation, __spare = 0;
    bool __has_spare = false;
    constexpr normal_distribution(T mean = 0, T deviation = 1) : __mean(mean), __deviation(deviation) {}
    template <class Engine> T operator()(Engine& engine) {
        if (std::exchange(__has_spare, !__has_spare)) return __spare * __deviation + __mean;
        T x, y, square;
        do {
            x = 2 * __fraction<T>(engine) - 1, y = 2 * __fraction<T>(engine) - 1, square = x * x + y * y;
        } while (square > 1 || square == 0);
        T factor = ::sqrt(-2 * ::log(square) / square);
        return __spare = x * factor, y * factor * __deviation + __mean;
    }
};

// Where the engine's numbers are large enough, one of them chooses the places of two items.
template <class It, class Engine> void shuffle(It first, It last, Engine&& engine) {
    unsigned long count = last - first, next = 1;
    bool in_pairs = count && ((engine.max)() - (engine.min)()) / count >= count;
    for (; next < count && (!in_pairs || (count - next) % 2); ++next) {
        std::swap(first[next], first[__whole_number(engine, next)]);
    }
    for (; next < count; next += 2) {
        unsigned long both = __whole_number(engine, (next + 1) * (next + 2) - 1);
        std::swap(first[next], first[both / (next + 2)]), std::swap(first[next + 1], first[both % (next + 2)]);
    }
}

}  // namespace std

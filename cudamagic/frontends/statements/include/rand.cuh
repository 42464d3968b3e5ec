// rand and srand, with the numbers that glibc gives a program: each word is the sum of those 3 and 31 before it.

namespace __cudamagic {

struct Generator {
    unsigned words[31];
    int oldest;
    bool is_seeded;

    unsigned next() {
        unsigned word = words[oldest] += words[oldest < 3 ? oldest + 28 : oldest - 3];
        oldest = oldest == 30 ? 0 : oldest + 1;
        return word;
    }

    void seed(int value) {
        const long long modulus = 2147483647;
        long long word = value ? value : 1;
        for (int i = 0; i < 31; ++i, word = (word * 16807 % modulus + modulus) % modulus) words[i] = word;
        oldest = 3;
        for (int i = 0; i < 310; ++i) next();
        is_seeded = true;
    }
};
static Generator generator;
static unsigned long long state48;  // of drand48, a linear congruential generator

}  // namespace __cudamagic

inline void srand(unsigned seed) { __cudamagic::generator.seed(seed); }
inline int rand() {
    if (!__cudamagic::generator.is_seeded) srand(1);
    return __cudamagic::generator.next() >> 1;
}

template <class = void> void srand48(long seed) { __cudamagic::state48 = (unsigned long long)unsigned(seed) << 16 | 0x330E; }
template <class = void> double drand48() {
    __cudamagic::state48 = (__cudamagic::state48 * 0x5DEECE66D + 11) % (1ull << 48);
    return double(__cudamagic::state48) / (1ull << 48);
}

namespace std {
using ::rand;
using ::srand;
}

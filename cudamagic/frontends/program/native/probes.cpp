// Follows an overflow from the operation that made it to a size. See include/cudamagic_probes.h.
//
// An operation whose result is wrong, or too large for an int, keeps that result as a suspect. A later operation or a
// size takes it up only if the text says that its value may come from there, and its value is that result. So a value
// that was clamped, replaced or reduced by `%` on the way is never reported.
#include <math.h>
#include <string.h>

#include "bridge.h"

extern "C" {
int cudamagic_has_suspects;
int cudamagicCutDim3(const unsigned* kept, const long long* given);
}

namespace {

using Value = long double;  // it holds any 64-bit integer

constexpr int MOST_PROBES = 4096;  // as in probes/table.py
constexpr int UNSIGNED = 32, FLOATING = 48;
constexpr Value TWO_TO_31 = 0x1p31L, TWO_TO_63 = 0x1p63L;
enum Use { BYTES, AXES, ARGUMENT };

// Where a value first went wrong.
struct Overflow {
    int probe;
    bool is_signed, is_cut;  // a cut is a right result, `a`, that was then stored in 32 bits
    Value a, b, result;
};

struct Suspect {
    bool exists, is_wrong;
    Value value, exact;
    Overflow overflow;
};

// Threads share these without a lock. A suspect that is half written matches no value.
Suspect suspects[MOST_PROBES];
Word last_transfers[MOST_PROBES];

// Nobody counts past 2^63, so such a size_t is a negative number.
Value as_meant(Value value) { return value >= TWO_TO_63 ? value - 2 * TWO_TO_63 : value; }
long long whole(Value value) { return fabsl(value) < TWO_TO_63 ? (long long)value : 0; }

// On its way, a value may be rounded to a float, and to a whole number.
bool is_near(Value a, Value b) { return fabsl(a - b) < fmaxl(1, fabsl(b) * 0x1p-23L); }

// Small numbers are left out: 0 has the low bits of every large power of two, and a block's size may by chance.
bool has_low_bits_of(Value a, Value b) { return fabsl(a) > 1024 && unsigned(whole(a)) == unsigned(whole(b)); }

// The suspect that `value` is the wrong result of. If there is none, one that is not wrong, with `value` as exact.
Suspect trace(const int* probes, Value value) {
    for (; *probes >= 0; ++probes) {
        Suspect found = suspects[*probes];
        bool is_same = is_near(value, found.value) || has_low_bits_of(value, found.value);
        if (!found.exists || !is_same || is_near(value, found.exact)) continue;
        if (!found.is_wrong) found.overflow = {*probes, false, true, found.exact, 0, value};
        if (found.overflow.is_cut && found.overflow.probe == *probes) found.overflow.result = value;  // with its sign
        found.is_wrong = true;
        return found;
    }
    return {false, false, value, value, {}};
}

Value apply(char mark, Value a, Value b, bool is_floating) {
    switch (mark) {
        case '*': return a * b;
        case '+': return a + b;
        case '-': return a - b;
        case '/': return is_floating ? a / b : truncl(a / b);
        case '<': return ldexpl(a, int(whole(b)));
        case '>': return floorl(ldexpl(a, -int(whole(b))));
    }
    return a;
}

// Unsigned sums wrap by design, as a ring's counters do, and a hash is reduced by taking its high bits.
bool may_be_meant(char mark, Value b, Value exact, bool is_unsigned) {
    bool is_small_negative = exact < 0 && exact >= -TWO_TO_31;
    return mark == '>' ? b >= 16 : is_unsigned && (mark == '+' || mark == '-') && !is_small_negative;
}

Word word(Value value) { return Word(whole(value)); }

}  // namespace

extern "C" {

int cudamagic_operation(const int* probes, char mark, Value a, Value b, Value result, int type) {
    int kind = type & FLOATING, size = type - kind;
    if (kind != FLOATING) a = as_meant(a), b = as_meant(b), result = as_meant(result);
    const int* second = probes + 1;
    while (*second++ >= 0) {}
    Suspect left = trace(probes + 1, a), right = trace(second, b);
    Value exact = apply(mark, left.exact, right.exact, kind == FLOATING);
    bool inherits = left.is_wrong || right.is_wrong;
    bool may_overflow = kind != FLOATING && size == 4;
    if (!(inherits || may_overflow) || may_be_meant(mark, b, exact, kind == UNSIGNED && !inherits)) exact = result;
    if (mark == '=') result = int(whole(result));
    bool is_wrong = !is_near(result, exact);
    Overflow own = {*probes, kind != UNSIGNED && mark != '=', mark == '=', a, b, result};
    Suspect& suspect = suspects[*probes];
    suspect = {is_wrong || fabsl(exact) >= TWO_TO_31, is_wrong, result, exact,
               left.is_wrong ? left.overflow : right.is_wrong ? right.overflow : own};
    if (suspect.exists) cudamagic_has_suspects = 1;
    return 0;
}

int cudamagic_size(const int* probes, int use, Value x, Value y, Value z) {
    const Value axes[] = {as_meant(x), as_meant(y), as_meant(z)};
    unsigned kept[3];
    long long given[3];
    bool was_cut = false;
    for (int axis = 0; axis < (use == AXES ? 3 : 1); ++axis) {
        Suspect found = trace(probes + 1, axes[axis]);
        const Overflow& overflow = found.overflow;
        kept[axis] = unsigned(whole(axes[axis]));
        given[axis] = whole(found.exact);
        if (!found.is_wrong || (use == ARGUMENT && !overflow.is_signed)) continue;
        if (use == AXES && overflow.is_cut && overflow.result == axes[axis]) {
            was_cut = true;  // the rules about launches judge the size that was meant
            continue;
        }
        dispatch({"cudamagicProbeOverflow", nullptr,
                  {Word(*probes), Word(overflow.probe), overflow.is_signed, overflow.is_cut, word(overflow.a),
                   word(overflow.b), word(overflow.result)}});
    }
    return was_cut ? cudamagicCutDim3(kept, given) : 0;
}

int cudamagic_argument(int probe, Value value, int type) {
    double floating = value;
    Word bits = value < 0 ? word(value) : Word(fminl(value, 2 * TWO_TO_63 - 1));
    if ((type & FLOATING) == FLOATING) {
        if (!isfinite(floating)) return 0;
        memcpy(&bits, &floating, sizeof bits);
    }
    return dispatch({"cudamagicProbeArgument", nullptr, {Word(probe), Word(type), bits}});
}

// A loop that repeats one copy asks only once.
int cudamagic_transfer(int probe, int doubts_count, const Word* ends, Word count) {
    Word digest = count + 1;
    for (int i = 0; i < 6; ++i) digest = digest * 0x9E3779B97F4A7C15 + (doubts_count || i % 3 ? ends[i] : 0);
    if (digest == last_transfers[probe]) return 0;
    last_transfers[probe] = digest;
    return dispatch({"cudamagicProbeTransfer", nullptr, {Word(probe), Word(ends), count}});
}

}  // extern "C"

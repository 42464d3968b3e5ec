// Printing and exiting, as error-checking macros do them. It follows statements.cuh in cells that use them.

// Called before each vprintf of the planning thread. Prints in a row share a record, and the mark parts their texts.
extern "C" __noinline__ void __cudamagic_printing() {
    using namespace __cudamagic;
    if (!__cudamagic_state.prints_left--) finish(0, TooManyPrints);
    if (__cudamagic_state.after_print == __cudamagic_state.cursor) return;
    append(Print, sizeof(Record));
    __cudamagic_state.after_print = __cudamagic_state.cursor;
    printf("\x1e\x1f");
}

#define stdout ((void*)0)
#define stderr ((void*)0)
#define fprintf(stream, ...) printf(__VA_ARGS__)

// Templates, so that a function of the cell's own with one of these names is preferred.
template <class = void> int fflush(void*) { return 0; }
template <class = void> int putchar(int letter) { return printf("%c", letter); }
template <class = void> int fputs(const char* text, void*) { return printf("%s", text); }
template <class = void> int puts(const char* text) { return printf("%s\n", text); }

inline void exit(int status) { __cudamagic::finish(status); }
inline void abort() { __cudamagic::finish(1); }

namespace std {

using ::abort;
using ::exit;
using ::fflush;
using ::fputs;
using ::putchar;
using ::puts;

struct ostream {
    const ostream& operator<<(const char* text) const { return printf("%s", text), *this; }
    const ostream& operator<<(char letter) const { return printf("%c", letter), *this; }
    const ostream& operator<<(int value) const { return printf("%d", value), *this; }
    const ostream& operator<<(unsigned value) const { return printf("%u", value), *this; }
    const ostream& operator<<(long value) const { return printf("%lld", (long long)value), *this; }
    const ostream& operator<<(unsigned long value) const { return printf("%llu", (unsigned long long)value), *this; }
    const ostream& operator<<(long long value) const { return printf("%lld", value), *this; }
    const ostream& operator<<(unsigned long long value) const { return printf("%llu", value), *this; }
    const ostream& operator<<(double value) const { return printf("%g", value), *this; }
};
constexpr ostream cout{}, cerr{};
constexpr char endl = '\n';

}  // namespace std

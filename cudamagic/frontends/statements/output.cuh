// Printing and exiting, as error-checking macros do them. It follows statements.cuh in cells that use them.

// Called before each vprintf of the planning thread. Prints in a row share a record, and the mark parts their texts.
extern "C" __noinline__ void __cudamagic_printing() {
    using namespace __cudamagic;
    if (!__cudamagic_state.prints_left--) finish(0, TooManyPrints);
    if (__cudamagic_state.after_print == __cudamagic_state.cursor) return;
    append(Print, sizeof(Record));
    __cudamagic_state.after_print = __cudamagic_state.cursor;
    printf("\x1e cudamagic: print \x1f");
}

#define stdout ((void*)0)
#define stderr ((void*)1)

// Called before and after a print, which it marks if it is for standard error. Kernels have no log, and one stream.
inline int __cudamagic_mark(const void* stream, int result = 0) {
    if (stream == stderr && __cudamagic_state.cursor) printf("\x1e cudamagic: stderr \x1f");
    return result;
}
#define fprintf(stream, ...) (__cudamagic_mark(stream), __cudamagic_mark(stream, printf(__VA_ARGS__)))

// Templates, so that a function of the cell's own with one of these names is preferred.
template <class = void> int fflush(void*) { return 0; }
template <class = void> int putchar(int letter) { return printf("%c", letter); }
template <class = void> int fputs(const char* text, void* stream) { return fprintf(stream, "%s", text); }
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

}  // namespace std

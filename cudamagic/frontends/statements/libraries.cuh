// Calls of cuBLAS, cuFFT and cuRAND. It follows runtime.cuh and the libraries' types; host_libraries.py adds the rest.

namespace __cudamagic {

// The counts are WORDS and REAL_WORDS of declarations.py.
struct LibraryArguments {
    Word words[24];
    union { float single; double wide; } reals[2];
    int word_count, real_count;

    template <class T> void add(T value) { words[word_count++] = Word(value); }
    void add(float value) { reals[real_count++].single = value; }
    void add(double value) { reals[real_count++].wide = value; }
};

template <class... Arguments> int call_library(int site, const char* name, Arguments... given) {
    LibraryArguments arguments = {};
    bool in_order[] = {(arguments.add(given), true)...};
    return call(site, name, &arguments) + !in_order[0];
}

}  // namespace __cudamagic

#define CUDAMAGIC_LIBRARY_CALL(Status, name, parameters, ...) \
    namespace __cudamagic { namespace runtime { \
    inline Status name CUDAMAGIC_SITE_AND parameters { return Status(call_library(site, #name, __VA_ARGS__)); } \
    } }
// A call that fails ends the cell, so no other status needs a name.
#define CUDAMAGIC_STATUS_CALL(Text, name, parameters, ...) \
    namespace __cudamagic { namespace runtime { \
    inline Text name CUDAMAGIC_SITE_AND parameters { return "CUBLAS_STATUS_SUCCESS"; } \
    } }

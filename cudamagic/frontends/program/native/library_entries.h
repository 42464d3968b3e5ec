// With no GPU, each function of cuBLAS, cuFFT or cuRAND that a program calls is one of these.
#include "bridge.h"

// As for the runtime's entries, one signature serves for all. Real numbers come in registers of their own, and a float
// in the low half of one. The counts are WORDS and REAL_WORDS of declarations.py.
#define SIX(PART, p) PART p##0, PART p##1, PART p##2, PART p##3, PART p##4, PART p##5
#define ALL(PART) SIX(PART, a), SIX(PART, b), SIX(PART, c), SIX(PART, d)
#define LIBRARY_ENTRY(name)                                                              \
    extern "C" Word name(ALL(Word), double x, double y) {                                \
        struct { Word words[24]; double reals[2]; } arguments = {{ALL()}, {x, y}};       \
        return dispatch({#name, __builtin_return_address(0), {Word(&arguments)}});       \
    }

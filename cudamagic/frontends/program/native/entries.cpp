// An entry for each function of the toolkit's runtime. They are weak, so that structs.cpp can replace some.
#include "bridge.h"

#define ENTRY(name)                                                                                            \
    extern "C" __attribute__((weak)) Word name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, \
                                               Word i, Word j, Word k, Word l, Word m, Word n) {               \
        return dispatch({#name, __builtin_return_address(0), {a, b, c, d, e, f, g, h, i, j, k, l, m, n}});     \
    }

ENTRY(cudamagicCutDim3)
#include "entries.inc"

Word cudamagic_forward(Function function, const Frame* frame) {
    const Word* w = frame->words;
    return function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13]);
}

// Launches that Python has checked before go straight to the GPU, so that a program's timing loop times its kernels.
#include <string.h>

#include <mutex>

#include "bridge.h"

namespace {

constexpr int MOST_POINTERS = 16, MOST_KNOWN = 32, MOST_LOGGED = 4096;

// Mirrored by `Repeat` in repeats.py.
struct Repeat {
    Function launch, peek_at_last_error;
    Frame frame;
    Word number, pointer_count;
    struct { Word position, offset, value; } pointers[MOST_POINTERS];
    Word checked_kernel, argument_count;  // if the kernel has a checked copy, which takes `bounds` as one more argument
    Word bounds[2 * MOST_POINTERS];
};

std::mutex mutex;
Repeat known[MOST_KNOWN];
unsigned allowed, logged, history[MOST_LOGGED];
bool forbidden;

// The words are the kernel, the grid and the block in two each (the last half padding), the arguments, the shared
// bytes and the stream.
bool matches(const Repeat& repeat, const Frame& frame) {
    const Word *a = repeat.frame.words, *b = frame.words;
    if (repeat.frame.name != frame.name || repeat.frame.caller != frame.caller) return false;
    if (a[0] != b[0] || a[1] != b[1] || unsigned(a[2] ^ b[2]) || a[3] != b[3] || unsigned(a[4] ^ b[4])) return false;
    char** arguments = reinterpret_cast<char**>(b[5]);
    for (Word i = 0; i < repeat.pointer_count; ++i) {
        const auto& pointer = repeat.pointers[i];
        if (memcmp(arguments[pointer.position] + pointer.offset, &pointer.value, sizeof(Word))) return false;
    }
    return a[6] == b[6];
}

bool launch(const Repeat& repeat, Frame frame) {
    const void* arguments[repeat.argument_count + 1];
    if (repeat.checked_kernel) {
        if (repeat.argument_count)
            memcpy(arguments, reinterpret_cast<void*>(frame.words[5]), repeat.argument_count * sizeof(void*));
        arguments[repeat.argument_count] = repeat.bounds;
        frame.words[0] = repeat.checked_kernel;
        frame.words[5] = reinterpret_cast<Word>(arguments);
    }
    return !unsigned(cudamagic_forward(repeat.launch, &frame));
}

}  // namespace

// A launch that fails has done nothing, so Python can make it again and report it.
bool succeeds_as_repeat(const Frame& frame) {
    std::unique_lock<std::mutex> lock(mutex, std::try_to_lock);
    if (!lock || !allowed || forbidden || logged == MOST_LOGGED) return false;
    for (unsigned i = 0; i < allowed && i < MOST_KNOWN; ++i) {
        if (!matches(known[i], frame)) continue;
        if (!launch(known[i], frame)) return false;
        history[logged++] = known[i].number;
        return true;
    }
    bool asks_for_error = !strcmp(frame.name, "cudaGetLastError") || !strcmp(frame.name, "cudaPeekAtLastError");
    return asks_for_error && !unsigned(cudamagic_forward(known[0].peek_at_last_error, &frame));
}

extern "C" {

void cudamagic_allow_repeat(const Repeat* repeat) {
    std::lock_guard<std::mutex> lock(mutex);
    known[allowed++ % MOST_KNOWN] = *repeat;
}

// Copies out the numbers of the launches repeated since the last call, and returns how many there were.
unsigned cudamagic_take_repeats(unsigned* numbers, bool forget) {
    std::lock_guard<std::mutex> lock(mutex);
    unsigned count = logged;
    memcpy(numbers, history, count * sizeof *history);
    logged = 0;
    if (forget) allowed = 0;
    return count;
}

// After an error, only Python knows what the program must be told.
void cudamagic_forbid_repeats() {
    std::lock_guard<std::mutex> lock(mutex);
    forbidden = true;
}

}  // extern "C"

// The program's own malloc and new, which the linker sends here.
//
// They zero their memory, as a fresh process's mostly is and a heap that Python has used is not. They also note each
// block's size, so that a copy past its end can be refused.
#include <malloc.h>
#include <stdlib.h>

#include <new>

#include "bridge.h"

thread_local void* volatile being_freed;

namespace {

// A table that forgets: a block takes the slot of any other with the same hash. A library may free or grow a block
// unseen, as getline does, and there is no lock. So `size` is believed only while the allocator agrees on `usable`.
struct Block {
    void* volatile start;
    volatile size_t size, usable;
};
constexpr int SLOT_BITS = 12;
Block blocks[1 << SLOT_BITS];

Block& slot(const void* start) { return blocks[(size_t(start) * 0x9E3779B97F4A7C15) >> (64 - SLOT_BITS)]; }

void* note(void* start, size_t size) {
    slot(start).size = size;
    slot(start).usable = malloc_usable_size(start);
    return slot(start).start = start;
}

void forget(void* start) {
    if (slot(start).start == start) slot(start).start = nullptr;
}

}  // namespace

extern "C" {

// The size of the block that starts exactly at `start`; 0 if none is known.
size_t cudamagic_block_size(void* start) {
    const Block& block = slot(start);
    return start && block.start == start && malloc_usable_size(start) == block.usable ? block.size : 0;
}

void* __wrap_calloc(size_t count, size_t size) { return note(calloc(count, size), count * size); }
void* __wrap_malloc(size_t size) { return __wrap_calloc(1, size); }

void* __wrap_realloc(void* start, size_t size) {
    forget(start);
    return note(realloc(start, size), size);
}

void __wrap_free(void* start) {
    forget(start);
    being_freed = start;
    free(start);
    being_freed = nullptr;
}

// new and new[], then delete and delete[], each plain and sized.
void* __wrap__Znwm(size_t size) {
    void* start = __wrap_malloc(size);
    return start ? start : throw std::bad_alloc();
}
void* __wrap__Znam(size_t size) { return __wrap__Znwm(size); }
void __wrap__ZdlPv(void* start) { __wrap_free(start); }
void __wrap__ZdlPvm(void* start) { __wrap_free(start); }
void __wrap__ZdaPv(void* start) { __wrap_free(start); }
void __wrap__ZdaPvm(void* start) { __wrap_free(start); }

}  // extern "C"

// The program's own malloc and new, which the linker sends here.
//
// They zero their memory, as a fresh process's mostly is and a heap that Python has used is not. They also note each
// block's size, so that a copy past its end can be refused. The first blocks get pages of their own, which the system
// maps at their first use. That tells whether the program has ever set such a block.
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <new>

#include "bridge.h"

thread_local void* volatile being_freed;

namespace {

// A table that forgets: a block takes the slot of any other with the same hash. A library may free or grow a block
// unseen, as getline does, and there is no lock. So `size` is believed only while the allocator agrees on `usable`.
struct Block {
    void* volatile start;
    volatile size_t size, usable;
    volatile bool has_own_pages;
};
constexpr int SLOT_BITS = 12;
Block blocks[1 << SLOT_BITS];

Block& slot(const void* start) { return blocks[(size_t(start) * 0x9E3779B97F4A7C15) >> (64 - SLOT_BITS)]; }

void* note(void* start, size_t size, bool has_own_pages = false) {
    slot(start).has_own_pages = has_own_pages;
    slot(start).size = size;
    slot(start).usable = malloc_usable_size(start);
    return slot(start).start = start;
}

void forget(void* start) {
    if (slot(start).start == start) slot(start).start = nullptr;
}

constexpr size_t MOST_WITH_OWN_PAGES = 1024;
std::atomic<size_t> blocks_made;

// Zeros that nothing has touched; null if the system cannot give them.
void* own_pages(size_t size) {
    const size_t page = getpagesize(), whole = (size + page - 1) / page * page;
    void* start = nullptr;
    if (!size || whole < size || posix_memalign(&start, page, whole)) return nullptr;
    if (!madvise(start, whole, MADV_DONTNEED)) return start;
    free(start);
    return nullptr;
}

}  // namespace

extern "C" {

// The size of the block that starts exactly at `start`; 0 if none is known.
size_t cudamagic_block_size(void* start) {
    const Block& block = slot(start);
    return start && block.start == start && malloc_usable_size(start) == block.usable ? block.size : 0;
}

// Whether the block from malloc or new that starts exactly at `start` has been neither written nor read.
bool cudamagic_is_untouched(void* start) {
    const size_t page = getpagesize(), size = cudamagic_block_size(start);
    if (!size || !slot(start).has_own_pages) return false;
    unsigned char mapped[4096];
    for (size_t done = 0, step = sizeof mapped * page; done < size; done += step) {
        const size_t part = size - done < step ? size - done : step;
        if (mincore((char*)start + done, part, mapped)) return false;
        for (size_t index = 0; index * page < part; ++index)
            if (mapped[index] & 1) return false;
    }
    for (size_t at = 0; at < size; ++at)  // a page that was swapped out is not mapped either
        if (((const char*)start)[at]) return false;
    return true;
}

void* __wrap_calloc(size_t count, size_t size) { return note(calloc(count, size), count * size); }

void* __wrap_malloc(size_t size) {
    void* start = blocks_made++ < MOST_WITH_OWN_PAGES ? own_pages(size) : nullptr;
    return start ? note(start, size, true) : __wrap_calloc(1, size);
}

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

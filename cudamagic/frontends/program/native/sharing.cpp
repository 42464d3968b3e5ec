// The program shares its process with Python's descriptors and threads, which it must neither close nor wait for.
// Some of its pages may also be made unreadable, see missing_waits.py. The linker sends its calls here.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bridge.h"

namespace {

constexpr int MOST_DESCRIPTORS = 1024;
bool ours[MOST_DESCRIPTORS];
int living_threads;

struct Start {
    void* (*routine)(void*);
    void* argument;
};

// `pthread_exit` and cancellation unwind the stack, so the destructor sees every end.
void* counted(void* given) {
    struct Life {
        ~Life() { __atomic_fetch_sub(&living_threads, 1, __ATOMIC_SEQ_CST); }
    } life;
    Start start = *static_cast<Start*>(given);
    delete static_cast<Start*>(given);
    return start.routine(start.argument);
}

}  // namespace

void note_our_descriptors() {
    constexpr int MOST_OF_OURS = 64;
    for (int descriptor = 3; descriptor < MOST_OF_OURS; ++descriptor) ours[descriptor] = fcntl(descriptor, F_GETFD) >= 0;
}

extern "C" {

int __wrap_close(int descriptor) {
    if (descriptor < 0 || descriptor >= MOST_DESCRIPTORS || !ours[descriptor]) return close(descriptor);
    errno = EBADF;
    return -1;
}

void __wrap_closefrom(int first) {
    for (int descriptor = first; descriptor < MOST_DESCRIPTORS; ++descriptor) __wrap_close(descriptor);
}

// A system call would fail on such a page without a fault, and so without a word.
size_t __wrap_fwrite(const void* data, size_t size, size_t count, FILE* file) {
    if (size && count) (void)*static_cast<const volatile char*>(data);
    return fwrite(data, size, count, file);
}

int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*routine)(void*), void* argument) {
    __atomic_fetch_add(&living_threads, 1, __ATOMIC_SEQ_CST);
    Start* start = new Start{routine, argument};
    int failure = pthread_create(thread, attributes, counted, start);
    if (failure) {
        __atomic_fetch_sub(&living_threads, 1, __ATOMIC_SEQ_CST);
        delete start;
    }
    return failure;
}

// After `pthread_exit` in `main`, a process ends with its last thread.
void __wrap_pthread_exit(void* result) {
    if (syscall(SYS_gettid) != getpid()) pthread_exit(result);
    while (__atomic_load_n(&living_threads, __ATOMIC_SEQ_CST)) usleep(1000);
    exit(0);
}

}  // extern "C"

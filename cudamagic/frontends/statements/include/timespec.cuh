// clock_gettime. It follows time.cuh.

#ifndef TIME_UTC  // else <cuda/std/ctime> has come first, with CUB or cooperative groups
struct timespec { time_t tv_sec; long tv_nsec; };
#endif
typedef int clockid_t;

#define CLOCK_REALTIME 0
#define CLOCK_MONOTONIC 1
#define CLOCK_PROCESS_CPUTIME_ID 2
#define CLOCK_THREAD_CPUTIME_ID 3
#define CLOCK_MONOTONIC_RAW 4

template <class = void> int clock_gettime(clockid_t id, timespec* result) {
    using namespace __cudamagic;
    bool is_cpu_time = id == CLOCK_PROCESS_CPUTIME_ID || id == CLOCK_THREAD_CPUTIME_ID;
    long nanoseconds = nanoseconds_since(id == CLOCK_REALTIME ? Year1970 : is_cpu_time ? FirstStatement : Boot);
    *result = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    return 0;
}

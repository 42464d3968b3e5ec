// The clocks of <time.h> and <sys/time.h>. It follows runtime.cuh.

namespace __cudamagic {

enum Epoch { Year1970, Boot, FirstStatement };  // as in backend.py

// A clock that times things waits for the work so far, which would otherwise not have started.
inline long nanoseconds_since(Epoch epoch, bool waits = true) {
    long nanoseconds;
    call(0, "cudamagicClock", &nanoseconds, epoch, waits);
    return nanoseconds;
}

}  // namespace __cudamagic

typedef long long time_t;  // as in <cuda/std/ctime>
struct timeval { time_t tv_sec; long tv_usec; };
struct timezone { int tz_minuteswest, tz_dsttime; };

#define CLOCKS_PER_SEC 1000000L

// Takes the place of clock() in the statements' code, so that kernels keep the device's. See extraction.py.
extern "C" __noinline__ long __cudamagic_clock() {
    return __cudamagic::nanoseconds_since(__cudamagic::FirstStatement) / 1000;
}

// Templates, so that a function of the cell's own with one of these names is preferred.
template <class = void> time_t time(time_t* result) {
    time_t seconds = __cudamagic::nanoseconds_since(__cudamagic::Year1970, false) / 1000000000;
    return result ? *result = seconds : seconds;
}
template <class = void> double difftime(time_t end, time_t start) { return end - start; }

template <class = void> int gettimeofday(timeval* result, void* zone) {
    long microseconds = __cudamagic::nanoseconds_since(__cudamagic::Year1970) / 1000;
    *result = {microseconds / 1000000, microseconds % 1000000};
    if (zone) *(timezone*)zone = {};
    return 0;
}

namespace std {
using ::clock;
using ::clock_t;
using ::difftime;
using ::time;
using ::time_t;
}

// The clocks that programs time kernels with, which the linker sends here. See host_clocks.py.
#include <sys/time.h>
#include <time.h>

#include <chrono>

#include "bridge.h"

namespace {

template <class Reading>
Reading noted(Reading reading, const void* caller) {
    note_clock_reading(caller);
    return reading;
}

}  // namespace

#define NOTED(reading) noted(reading, __builtin_return_address(0))

using namespace std::chrono;

extern "C" {

clock_t __wrap_clock() { return NOTED(clock()); }
int __wrap_clock_gettime(clockid_t id, timespec* result) { return NOTED(clock_gettime(id, result)); }
int __wrap_gettimeofday(timeval* result, void* zone) { return NOTED(gettimeofday(result, zone)); }
int __wrap_timespec_get(timespec* result, int base) { return NOTED(timespec_get(result, base)); }
double __wrap_omp_get_wtime() { return NOTED(duration<double>(steady_clock::now().time_since_epoch()).count()); }
long __wrap__ZNSt6chrono3_V212steady_clock3nowEv() { return NOTED(steady_clock::now().time_since_epoch().count()); }
long __wrap__ZNSt6chrono3_V212system_clock3nowEv() { return NOTED(system_clock::now().time_since_epoch().count()); }

}  // extern "C"

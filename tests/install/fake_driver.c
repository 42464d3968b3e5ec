// Stands in for libcuda.so.1 and libnvidia-ml.so.1. FAKE_DRIVER is a version such as 12040, and FAKE_CARD one such as 70.
#include <stdio.h>
#include <stdlib.h>

int cuDriverGetVersion(int* version) { *version = atoi(getenv("FAKE_DRIVER")); return 0; }
int cuInit(unsigned flags) { return 100; }  // CUDA_ERROR_NO_DEVICE
int cuEventElapsedTime(float* milliseconds, char* start, char* end) { *milliseconds = end - start; return 0; }

// cuda-bindings asks for each function by the version of CUDA that it came with. Those that are granted are listed.
int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long long flags, int* status) {
    int is_known = version <= atoi(getenv("FAKE_DRIVER"));
    *function = is_known ? cuInit : NULL;
    if (is_known && getenv("FAKE_LIST")) puts(name);
    return !is_known;
}

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** card) { *card = getenv("FAKE_CARD"); return 0; }
int nvmlDeviceGetCudaComputeCapability(void* card, int* major, int* minor) {
    *major = atoi(card) / 10;
    *minor = atoi(card) % 10;
    return 0;
}

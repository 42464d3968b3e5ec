// What CUDA 13 dropped and courses still use, in terms of what it kept.
#pragma once
#pragma GCC system_header

inline cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
inline cudaError_t cudaThreadExit() { return cudaDeviceReset(); }
inline cudaError_t cudaThreadSetLimit(cudaLimit limit, size_t value) { return cudaDeviceSetLimit(limit, value); }
inline cudaError_t cudaThreadGetLimit(size_t* value, cudaLimit limit) { return cudaDeviceGetLimit(value, limit); }
inline cudaError_t cudaThreadSetCacheConfig(cudaFuncCache config) { return cudaDeviceSetCacheConfig(config); }

inline cudaMemLocation cudamagic_location(int device) {
    cudaMemLocation location = {};
    location.type = device == cudaCpuDeviceId ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
    location.id = device == cudaCpuDeviceId ? 0 : device;
    return location;
}

inline cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t count, int device, cudaStream_t stream = 0) {
    return cudaMemPrefetchAsync(pointer, count, cudamagic_location(device), 0, stream);
}

inline cudaError_t cudaMemAdvise(const void* pointer, size_t count, cudaMemoryAdvise advice, int device) {
    return cudaMemAdvise(pointer, count, advice, cudamagic_location(device));
}

struct cudaDeviceProperties : cudaDeviceProp {
    int clockRate, memoryClockRate, deviceOverlap, kernelExecTimeoutEnabled, computeMode;
    int singleToDoublePrecisionPerfRatio, maxTexture1DLinear, cooperativeMultiDeviceLaunch;
#if __cplusplus >= 201103L && __cplusplus < 201703L  // where a struct with a base cannot be set by `= {0}`
    cudaDeviceProperties() = default;
    cudaDeviceProperties(int) : cudaDeviceProperties(cudaDeviceProperties()) {}
#endif
};

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProperties* prop, int device) {
    cudaError_t status = cudaGetDeviceProperties(static_cast<cudaDeviceProp*>(prop), device);
    if (status != cudaSuccess) return status;
    cudaDeviceGetAttribute(&prop->clockRate, cudaDevAttrClockRate, device);
    cudaDeviceGetAttribute(&prop->memoryClockRate, cudaDevAttrMemoryClockRate, device);
    cudaDeviceGetAttribute(&prop->deviceOverlap, cudaDevAttrGpuOverlap, device);
    cudaDeviceGetAttribute(&prop->kernelExecTimeoutEnabled, cudaDevAttrKernelExecTimeout, device);
    cudaDeviceGetAttribute(&prop->computeMode, cudaDevAttrComputeMode, device);
    cudaDeviceGetAttribute(&prop->singleToDoublePrecisionPerfRatio, cudaDevAttrSingleToDoublePrecisionPerfRatio,
                           device);
    cudaDeviceGetAttribute(&prop->maxTexture1DLinear, cudaDevAttrMaxTexture1DLinearWidth, device);
    prop->cooperativeMultiDeviceLaunch = 0;
    return status;
}

#define cudaDeviceProp cudaDeviceProperties

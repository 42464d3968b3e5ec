// The runtime calls that statements support. It follows statements.cuh in cells that name one.
// Each is logged and handed to Python: see backend.py. One that fails ends the cell, so each returns success.

#ifdef __CUDACC_RTC_MINIMAL__  // otherwise these are built in
typedef enum cudaError { cudaSuccess } cudaError_t;
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
enum cudaMemcpyKind {
    cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault
};
enum cudaFuncAttribute {
    cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
    cudaFuncAttributePreferredSharedMemoryCarveout = 9,
    cudaFuncAttributeNonPortableClusterSizeAllowed = 14
};
#endif

namespace __cudamagic {

struct CallRecord {
    unsigned kind, site;
    const char* name;
    Word arguments[12];
};

template <class... Arguments>
cudaError_t call(int site, const char* name, Arguments... arguments) {
    CallRecord* record = (CallRecord*)append(Call, sizeof(CallRecord));
    record->site = site;
    record->name = name;
    Word* next = record->arguments;
    bool in_order[] = {true, (*next++ = Word(arguments), true)...};
    __cudamagic_host();
    return cudaError_t(!in_order[0]);
}

// Says where a variable of the notebook is, so that a copy from there can be checked against its type.
inline void log_variable(int index, const void* address) {
    Record* record = (Record*)append(Variable, sizeof(Record));
    record->site = index;
    record->length = Word(address);
}

// As in a program, what stands for a device variable in host code is not its address. See pointers.py.
template <class T> Word placeholder(const T& symbol) { return Word(&symbol) ^ Word(1) << 63; }

// The type of an allocation's elements: its size, and then NumPy's letter for its kind, or P for a pointer.
template <class T> constexpr int element(T*) { return sizeof(T) << 8 | 'V'; }
template <class T> constexpr int element(T**) { return 8 << 8 | 'P'; }
constexpr int element(void*) { return 1 << 8 | 'V'; }
#define CUDAMAGIC_ELEMENT(T, kind) constexpr int element(T*) { return sizeof(T) << 8 | kind; }
#define CUDAMAGIC_INTEGER(T) CUDAMAGIC_ELEMENT(T, 'i') CUDAMAGIC_ELEMENT(unsigned T, 'u')
CUDAMAGIC_ELEMENT(float, 'f') CUDAMAGIC_ELEMENT(double, 'f')
CUDAMAGIC_INTEGER(short) CUDAMAGIC_INTEGER(int) CUDAMAGIC_INTEGER(long) CUDAMAGIC_INTEGER(long long)

// For a copy, an array of arrays has the type of its numbers.
template <class T> struct innermost { typedef T type; };
template <class T, size_t N> struct innermost<T[N]> : innermost<T> {};
template <class T> struct innermost<T[]> : innermost<T> {};
template <class T> constexpr int copied() { return element((typename innermost<T>::type*)0); }

// `block` holds the bytes of memory that the host can reach too.
template <class T>
cudaError_t allocate(int site, const char* name, T** pointer, Word first, Word second, Word third, void* block = 0) {
    return call(site, name, pointer, first, second, third, element((T*)0), block);
}

inline cudaError_t release(int site, const char* name, void* pointer, cudaStream_t stream = 0) {
    call(site, name, pointer, stream);
    if (Word(pointer) >> 60 != 0xE) free(pointer);
    return cudaSuccess;
}

// A call in the cell is given its site. Those with no site can be used in headers too.
namespace runtime {

#define CUDAMAGIC_SITE_AND(...) (int site, __VA_ARGS__)
#define CUDAMAGIC_CALL(name, parameters, ...) \
    inline cudaError_t name CUDAMAGIC_SITE_AND parameters { return call(site, #name, __VA_ARGS__); }

#ifdef CUDAMAGIC_WAITS_MATTER
inline cudaError_t wait_for_default_stream() { return call(0, "cudaStreamSynchronize", 0); }
inline cudaError_t cudaDeviceSynchronize() { return call(0, "cudaDeviceSynchronize"); }
#else
inline cudaError_t wait_for_default_stream() { return cudaSuccess; }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
#endif
inline cudaError_t cudaThreadSynchronize() { return runtime::cudaDeviceSynchronize(); }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return runtime::cudaDeviceSynchronize(); }
inline cudaError_t cudaDeviceReset(int site) { return call(site, "cudaDeviceReset"); }
inline cudaError_t cudaProfilerStart() { return cudaSuccess; }
inline cudaError_t cudaProfilerStop() { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }

// No call of the statements returns an error, so only those that code is likely to name by itself are known.
inline const char* describe_error(int error, bool by_name) {
#define CUDAMAGIC_ERROR(number, name, meaning) if (error == number) return by_name ? #name : meaning;
    CUDAMAGIC_ERROR(0, cudaSuccess, "no error")
    CUDAMAGIC_ERROR(1, cudaErrorInvalidValue, "invalid argument")
    CUDAMAGIC_ERROR(2, cudaErrorMemoryAllocation, "out of memory")
    CUDAMAGIC_ERROR(9, cudaErrorInvalidConfiguration, "invalid configuration argument")
    CUDAMAGIC_ERROR(100, cudaErrorNoDevice, "no CUDA-capable device is detected")
    CUDAMAGIC_ERROR(101, cudaErrorInvalidDevice, "invalid device ordinal")
    CUDAMAGIC_ERROR(600, cudaErrorNotReady, "device not ready")
    CUDAMAGIC_ERROR(700, cudaErrorIllegalAddress, "an illegal memory access was encountered")
    CUDAMAGIC_ERROR(701, cudaErrorLaunchOutOfResources, "too many resources requested for launch")
    CUDAMAGIC_ERROR(719, cudaErrorLaunchFailure, "unspecified launch failure")
    CUDAMAGIC_ERROR(801, cudaErrorNotSupported, "operation not supported")
    return by_name ? "cudaErrorUnknown" : "unknown error";
}
inline const char* cudaGetErrorString(cudaError_t error) { return describe_error(error, false); }
inline const char* cudaGetErrorName(cudaError_t error) { return describe_error(error, true); }

template <class T> cudaError_t cudaGetSymbolAddress(void** pointer, const T& symbol) {
    *pointer = (void*)&symbol;
    return cudaSuccess;
}
template <class T> cudaError_t cudaGetSymbolSize(int site, size_t* size, const T& symbol) {
    return call(site, "cudaGetSymbolSize", size, placeholder(symbol));
}

template <class T> cudaError_t cudaMalloc(int site, T** pointer, size_t size) {
    return allocate(site, "cudaMalloc", pointer, size, 0, 0);
}
template <class T> cudaError_t cudaMallocAsync(int site, T** pointer, size_t size, cudaStream_t stream) {
    return allocate(site, "cudaMallocAsync", pointer, size, Word(stream), 0);
}
template <class T> cudaError_t cudaMallocPitch(int site, T** pointer, size_t* pitch, size_t width, size_t height) {
    return allocate(site, "cudaMallocPitch", pointer, Word(pitch), width, height);
}
template <class T> cudaError_t cudaMallocManaged(int site, T** pointer, size_t size, unsigned flags = 1) {
    return allocate(site, "cudaMallocManaged", pointer, size, flags, 0, malloc(size));
}
template <class T> cudaError_t cudaMallocHost(int site, T** pointer, size_t size, unsigned flags = 0) {
    return allocate(site, "cudaMallocHost", pointer, size, flags, 0, malloc(size));
}
template <class T> cudaError_t cudaHostAlloc(int site, T** pointer, size_t size, unsigned flags) {
    return allocate(site, "cudaHostAlloc", pointer, size, flags, 0, malloc(size));
}
template <class T> cudaError_t cudaHostGetDevicePointer(int site, T** mapped, void* pointer, unsigned flags) {
    return call(site, "cudaHostGetDevicePointer", mapped, pointer, flags);
}
inline cudaError_t cudaFree(int site, void* pointer) { return release(site, "cudaFree", pointer); }
inline cudaError_t cudaFreeHost(int site, void* pointer) { return release(site, "cudaFreeHost", pointer); }
inline cudaError_t cudaFreeAsync(int site, void* pointer, cudaStream_t stream) {
    return release(site, "cudaFreeAsync", pointer, stream);
}
// These change only speed, and their later arguments differ between CUDA 12 and 13.
template <class... Rest> cudaError_t cudaMemPrefetchAsync(int site, const void* pointer, size_t size, Rest...) {
    return call(site, "cudaMemPrefetchAsync", pointer, size);
}
template <class... Rest> cudaError_t cudaMemAdvise(int site, const void* pointer, size_t size, int advice, Rest...) {
    return call(site, "cudaMemAdvise", pointer, size, advice);
}
CUDAMAGIC_CALL(cudaMemGetInfo, (size_t* left, size_t* total), left, total)

CUDAMAGIC_CALL(cudaMemset, (void* to, int byte, size_t size), to, byte, size)
CUDAMAGIC_CALL(cudaMemsetAsync, (void* to, int byte, size_t size, cudaStream_t stream = 0), to, byte, size, stream)
CUDAMAGIC_CALL(
    cudaMemset2D, (void* to, size_t pitch, int byte, size_t width, size_t height), to, pitch, byte, width, height
)
// A plain copy's seventh and eighth words are the types of its destination and its source.
#define CUDAMAGIC_COPY_CALL(name, To, From, stream, ...) \
    cudaError_t name(int site, To* to, const From* from, size_t size, __VA_ARGS__) { \
        void* writable = to; \
        return call(site, #name, writable, from, size, kind, stream, 0, copied<To>(), copied<From>()); \
    }
#define CUDAMAGIC_SYNC(To, From) CUDAMAGIC_COPY_CALL(cudaMemcpy, To, From, 0, cudaMemcpyKind kind)
#define CUDAMAGIC_ASYNC(To, From) \
    CUDAMAGIC_COPY_CALL(cudaMemcpyAsync, To, From, stream, cudaMemcpyKind kind, cudaStream_t stream = 0)
inline CUDAMAGIC_SYNC(void, void)
inline CUDAMAGIC_ASYNC(void, void)
template <class To, class From> CUDAMAGIC_SYNC(To, From)
template <class To, class From> CUDAMAGIC_ASYNC(To, From)
#define CUDAMAGIC_ROWS void* to, size_t to_pitch, const void* from, size_t pitch, size_t width, size_t height
CUDAMAGIC_CALL(cudaMemcpy2D, (CUDAMAGIC_ROWS, cudaMemcpyKind kind), to, to_pitch, from, pitch, width, height, kind)
CUDAMAGIC_CALL(
    cudaMemcpy2DAsync, (CUDAMAGIC_ROWS, cudaMemcpyKind kind, cudaStream_t stream = 0),
    to, to_pitch, from, pitch, width, height, kind, stream
)
#define CUDAMAGIC_SYMBOL_REST(usual) \
    size_t size, size_t offset = 0, cudaMemcpyKind kind = usual, cudaStream_t stream = 0
#define CUDAMAGIC_TO_SYMBOL(name, From) \
    cudaError_t name(int site, const T& symbol, const From* from, CUDAMAGIC_SYMBOL_REST(cudaMemcpyHostToDevice)) { \
        return call(site, #name, placeholder(symbol), from, size, offset, kind, stream, copied<T>(), copied<From>()); \
    }
#define CUDAMAGIC_FROM_SYMBOL(name, To) \
    cudaError_t name(int site, To* to, const T& symbol, CUDAMAGIC_SYMBOL_REST(cudaMemcpyDeviceToHost)) { \
        void* writable = to; \
        Word from = placeholder(symbol); \
        return call(site, #name, writable, from, size, offset, kind, stream, copied<To>(), copied<T>()); \
    }
#define CUDAMAGIC_SYMBOL_CALL(name, COPY) template <class T> COPY(name, void) template <class T, class H> COPY(name, H)
CUDAMAGIC_SYMBOL_CALL(cudaMemcpyToSymbol, CUDAMAGIC_TO_SYMBOL)
CUDAMAGIC_SYMBOL_CALL(cudaMemcpyToSymbolAsync, CUDAMAGIC_TO_SYMBOL)
CUDAMAGIC_SYMBOL_CALL(cudaMemcpyFromSymbol, CUDAMAGIC_FROM_SYMBOL)
CUDAMAGIC_SYMBOL_CALL(cudaMemcpyFromSymbolAsync, CUDAMAGIC_FROM_SYMBOL)

CUDAMAGIC_CALL(cudaStreamCreate, (cudaStream_t* stream), stream)
CUDAMAGIC_CALL(cudaStreamCreateWithFlags, (cudaStream_t* stream, unsigned flags), stream, flags)
CUDAMAGIC_CALL(cudaStreamCreateWithPriority, (cudaStream_t* stream, unsigned flags, int rank), stream, flags, rank)
CUDAMAGIC_CALL(cudaDeviceGetStreamPriorityRange, (int* lowest, int* highest), lowest, highest)
CUDAMAGIC_CALL(cudaStreamDestroy, (cudaStream_t stream), stream)
CUDAMAGIC_CALL(cudaStreamQuery, (cudaStream_t stream), stream)
CUDAMAGIC_CALL(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags = 0), stream, event, flags)
inline cudaError_t cudaStreamSynchronize(int site, cudaStream_t stream) {
    return stream ? call(site, "cudaStreamSynchronize", stream) : wait_for_default_stream();
}
inline cudaError_t cudaEventCreate(int site, cudaEvent_t* event, unsigned flags = 0) {
    return call(site, flags ? "cudaEventCreateWithFlags" : "cudaEventCreate", event, flags);
}
CUDAMAGIC_CALL(cudaEventCreateWithFlags, (cudaEvent_t* event, unsigned flags), event, flags)
CUDAMAGIC_CALL(cudaEventDestroy, (cudaEvent_t event), event)
CUDAMAGIC_CALL(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream = 0), event, stream)
CUDAMAGIC_CALL(cudaEventSynchronize, (cudaEvent_t event), event)
CUDAMAGIC_CALL(cudaEventQuery, (cudaEvent_t event), event)
CUDAMAGIC_CALL(cudaEventElapsedTime, (float* time, cudaEvent_t start, cudaEvent_t end), time, start, end)

CUDAMAGIC_CALL(cudaGetDevice, (int* device), device)
CUDAMAGIC_CALL(cudaGetDeviceCount, (int* count), count)
CUDAMAGIC_CALL(cudaSetDevice, (int device), device)
CUDAMAGIC_CALL(cudaSetDeviceFlags, (unsigned flags), flags)
CUDAMAGIC_CALL(cudaDriverGetVersion, (int* version), version)
CUDAMAGIC_CALL(cudaRuntimeGetVersion, (int* version), version)
template <class T> cudaError_t cudaFuncSetAttribute(int site, T* kernel, cudaFuncAttribute attribute, int value) {
    return call(site, "cudaFuncSetAttribute", kernel, attribute, value);
}
template <class T>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int site, int* blocks, T* kernel, int threads, size_t shared) {
    return call(site, "cudaOccupancyMaxActiveBlocksPerMultiprocessor", blocks, kernel, threads, shared);
}
template <class T>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int site, int* grid, int* block, T* kernel, size_t shared = 0, int most = 0) {
    return call(site, "cudaOccupancyMaxPotentialBlockSize", grid, block, kernel, shared, most);
}

#define CUDAMAGIC_LAUNCH(name, is_cooperative) \
    template <class T> cudaError_t name( \
        int site, T* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0, cudaStream_t stream = 0 \
    ) { return call(site, "cudaLaunchKernel", kernel, &grid, &block, arguments, shared, stream, is_cooperative); }
CUDAMAGIC_LAUNCH(cudaLaunchKernel, false)
CUDAMAGIC_LAUNCH(cudaLaunchCooperativeKernel, true)

// The rest needs types that NVRTC's small header lacks. A cell that uses one is compiled again with the whole header.
#ifndef __CUDACC_RTC_MINIMAL__

CUDAMAGIC_CALL(cudaDeviceGetAttribute, (int* value, cudaDeviceAttr attribute, int device), value, attribute, device)
CUDAMAGIC_CALL(cudaPointerGetAttributes, (cudaPointerAttributes* facts, const void* pointer), facts, pointer)
template <class T> cudaError_t cudaFuncGetAttributes(int site, cudaFuncAttributes* facts, T* kernel) {
    return call(site, "cudaFuncGetAttributes", facts, kernel);
}
template <class T> cudaError_t cudaFuncSetCacheConfig(int site, T* kernel, cudaFuncCache preference) {
    return call(site, "cudaFuncSetCacheConfig", kernel, preference);
}

#if __CUDACC_VER_MAJOR__ >= 13  // which dropped some fields that courses still use
struct cudaDeviceProperties : cudaDeviceProp {
    int clockRate, memoryClockRate, deviceOverlap, singleToDoublePrecisionPerfRatio, maxTexture1DLinear;
};
#define CUDAMAGIC_KEEPS_DROPPED_FIELDS
#define cudaDeviceProp cudaDeviceProperties
#endif

inline cudaError_t cudaGetDeviceProperties(int site, cudaDeviceProp* prop, int device) {
    int attributes[cudaDevAttrMax];
    call(site, "cudaGetDeviceProperties", prop, sizeof *prop, &prop->totalGlobalMem, attributes, cudaDevAttrMax, device);
#define CUDAMAGIC_PROPERTY(field, name) prop->field = attributes[cudaDevAttr##name];
#include "properties.inc"
    return cudaSuccess;
}

inline cudaError_t cudaLaunchKernelExC(int site, const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
    dim3 grid = config->gridDim, block = config->blockDim;
    const void* cluster = 0;
    bool is_cooperative = false;
    for (const cudaLaunchAttribute* each = config->attrs; each != config->attrs + config->numAttrs; ++each) {
        if (each->id == cudaLaunchAttributeClusterDimension) cluster = &each->val.clusterDim;
        if (each->id == cudaLaunchAttributeCooperative) is_cooperative = each->val.cooperative;
    }
    return call(
        site, "cudaLaunchKernel", kernel, &grid, &block, arguments, config->dynamicSmemBytes, config->stream,
        is_cooperative, cluster
    );
}
template <class... Parameters, class... Given>
cudaError_t cudaLaunchKernelEx(int site, const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Given&&... given) {
    return [&](Parameters... converted) {
        void* arguments[] = {(void*)&converted..., nullptr};
        return cudaLaunchKernelExC(site, config, (const void*)kernel, arguments);
    }(given...);
}

CUDAMAGIC_CALL(cudaStreamBeginCapture, (cudaStream_t stream, cudaStreamCaptureMode mode), stream, mode)
CUDAMAGIC_CALL(cudaStreamEndCapture, (cudaStream_t stream, cudaGraph_t* graph), stream, graph)

#endif

}  // namespace runtime
}  // namespace __cudamagic

using namespace __cudamagic::runtime;

// The device runtime, for cells whose kernels launch kernels. It follows runtime.cuh.
// The CPU engine answers each __cudamagic_device_ function by its name: see device_calls.py. Their bodies only keep the
// compiler from assuming anything of them. For a GPU, child_launch_log.py puts NVIDIA's functions in their place.
// A call in a kernel is given no site, and so chooses the overloads here.

#line 1 "<device runtime>"  // a library to the engine, which then reports the line of the caller
#ifndef cudaStreamTailLaunch
#define cudaStreamTailLaunch ((cudaStream_t)0x3)
#define cudaStreamFireAndForget ((cudaStream_t)0x4)
#endif

namespace __cudamagic {

template <class T> __forceinline__ void escape(T value) { asm volatile("" ::"l"(Word(value)) : "memory"); }
__forceinline__ void escape(::dim3 sizes) { escape(sizes.x), escape(sizes.y), escape(sizes.z); }

template <class... Arguments> __forceinline__ Word opaque(Arguments... arguments) {
    bool in_order[] = {(escape(arguments), true)...};
    Word result;
    asm volatile("trap; mov.b64 %0, 0;" : "=l"(result)::"memory");
    return result * in_order[0];
}

}  // namespace __cudamagic

// Else the optimiser would drop a parameter that is always given one value.
#define CUDAMAGIC_AS_DECLARED extern "C" __noinline__ __attribute__((used))
#define CUDAMAGIC_DEVICE_CALL(Result, name, parameters, ...) \
    CUDAMAGIC_AS_DECLARED Result __cudamagic_device_##name parameters { \
        return Result(__cudamagic::opaque(__VA_ARGS__)); \
    }
#define CUDAMAGIC_FOR_KERNELS(name, parameters, ...) \
    CUDAMAGIC_DEVICE_CALL(cudaError_t, name, parameters, __VA_ARGS__) \
    namespace __cudamagic { namespace runtime { \
    inline cudaError_t cuda##name parameters { return __cudamagic_device_##name(__VA_ARGS__); } \
    } }

typedef void* __cudamagic_buffer;
CUDAMAGIC_DEVICE_CALL(
    __cudamagic_buffer, GetParameterBufferV2, (void* kernel, dim3 grid, dim3 block, unsigned shared),
    kernel, grid, block, shared
)
CUDAMAGIC_DEVICE_CALL(int, LaunchDeviceV2, (void* parameters, cudaStream_t stream), parameters, stream)

// In the statements' own code, those of statements.cuh take the place of these two. See extraction.py.
CUDAMAGIC_AS_DECLARED void* cudaGetParameterBufferV2(void* kernel, dim3 grid, dim3 block, unsigned shared) {
    return __cudamagic_device_GetParameterBufferV2(kernel, grid, block, shared);
}
CUDAMAGIC_AS_DECLARED int cudaLaunchDeviceV2(void* parameters, cudaStream_t stream) {
    return __cudamagic_device_LaunchDeviceV2(parameters, stream);
}

CUDAMAGIC_FOR_KERNELS(StreamCreateWithFlags, (cudaStream_t* stream, unsigned flags), stream, flags)
CUDAMAGIC_FOR_KERNELS(StreamDestroy, (cudaStream_t stream), stream)
CUDAMAGIC_FOR_KERNELS(StreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags = 0), stream, event, flags)
CUDAMAGIC_FOR_KERNELS(EventCreateWithFlags, (cudaEvent_t* event, unsigned flags), event, flags)
CUDAMAGIC_FOR_KERNELS(EventRecord, (cudaEvent_t event, cudaStream_t stream = 0), event, stream)
CUDAMAGIC_FOR_KERNELS(EventDestroy, (cudaEvent_t event), event)
CUDAMAGIC_FOR_KERNELS(Malloc, (void** pointer, size_t size), pointer, size)
CUDAMAGIC_FOR_KERNELS(Free, (void* pointer), pointer)
CUDAMAGIC_FOR_KERNELS(
    MemcpyAsync, (void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream = 0),
    to, from, size, kind, stream
)
CUDAMAGIC_FOR_KERNELS(MemsetAsync, (void* to, int byte, size_t size, cudaStream_t stream = 0), to, byte, size, stream)

namespace __cudamagic {
namespace runtime {
template <class T> cudaError_t cudaMalloc(T** pointer, size_t size) {
    return __cudamagic_device_Malloc((void**)pointer, size);
}
}  // namespace runtime
}  // namespace __cudamagic

#line 1 "<statements>"

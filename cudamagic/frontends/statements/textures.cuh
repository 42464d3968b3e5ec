// The calls for CUDA arrays, textures and surfaces. It follows runtime.cuh in cells that name one.
#ifndef __CUDACC_RTC_MINIMAL__  // a cell that needs their types is compiled again with the whole header

namespace __cudamagic {

template <class T> struct Channels {
    static constexpr int count = 0, bits = 0, kind = cudaChannelFormatKindNone;
};
#define CUDAMAGIC_CHANNELS(T, number, of) \
    template <> struct Channels<T> { \
        static constexpr int count = number, bits = 8 * sizeof(T) / number, kind = cudaChannelFormatKind##of; \
    };
#define CUDAMAGIC_TEXELS(T, stem, of) \
    CUDAMAGIC_CHANNELS(T, 1, of) CUDAMAGIC_CHANNELS(stem##1, 1, of) \
    CUDAMAGIC_CHANNELS(stem##2, 2, of) CUDAMAGIC_CHANNELS(stem##4, 4, of)
CUDAMAGIC_CHANNELS(char, 1, Signed)
CUDAMAGIC_TEXELS(signed char, char, Signed) CUDAMAGIC_TEXELS(unsigned char, uchar, Unsigned)
CUDAMAGIC_TEXELS(short, short, Signed) CUDAMAGIC_TEXELS(unsigned short, ushort, Unsigned)
CUDAMAGIC_TEXELS(int, int, Signed) CUDAMAGIC_TEXELS(unsigned, uint, Unsigned)
CUDAMAGIC_TEXELS(float, float, Float)

namespace runtime {

inline cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}
template <class T> cudaChannelFormatDesc cudaCreateChannelDesc() {
    constexpr int bits = Channels<T>::bits, count = Channels<T>::count;
    return {bits, bits * (count > 1), bits * (count > 2), bits * (count > 3), cudaChannelFormatKind(Channels<T>::kind)};
}
inline cudaChannelFormatDesc cudaCreateChannelDescHalf() { return {16, 0, 0, 0, cudaChannelFormatKindFloat}; }
inline cudaChannelFormatDesc cudaCreateChannelDescHalf2() { return {16, 16, 0, 0, cudaChannelFormatKindFloat}; }
inline cudaChannelFormatDesc cudaCreateChannelDescHalf4() { return {16, 16, 16, 16, cudaChannelFormatKindFloat}; }
inline cudaExtent make_cudaExtent(size_t width, size_t height, size_t depth) { return {width, height, depth}; }
inline cudaPos make_cudaPos(size_t x, size_t y, size_t z) { return {x, y, z}; }
inline cudaPitchedPtr make_cudaPitchedPtr(void* start, size_t pitch, size_t width, size_t height) {
    return {start, pitch, width, height};
}

inline cudaError_t cudaMalloc3DArray(int site, cudaArray_t* array, const cudaChannelFormatDesc* texel, cudaExtent extent,
                                     unsigned flags = 0) {
    return call(site, "cudaMalloc3DArray", array, texel, &extent, flags, element((void*)0), 0);
}
inline cudaError_t cudaMallocArray(int site, cudaArray_t* array, const cudaChannelFormatDesc* texel, size_t width,
                                   size_t height = 0, unsigned flags = 0) {
    return cudaMalloc3DArray(site, array, texel, {width, height, 0}, flags);
}
inline cudaError_t cudaMalloc3D(int site, cudaPitchedPtr* block, cudaExtent extent) {
    block->xsize = extent.width, block->ysize = extent.height;
    return cudaMallocPitch(site, &block->ptr, &block->pitch, extent.width, extent.height * extent.depth);
}
CUDAMAGIC_CALL(cudaFreeArray, (cudaArray_t array), array)
CUDAMAGIC_CALL(cudaGetChannelDesc, (cudaChannelFormatDesc* texel, cudaArray_const_t array), texel, array)
CUDAMAGIC_CALL(
    cudaArrayGetInfo, (cudaChannelFormatDesc* texel, cudaExtent* extent, unsigned* flags, cudaArray_t array),
    texel, extent, flags, array
)

#define CUDAMAGIC_INTO cudaArray_t to, size_t to_x, size_t to_y
#define CUDAMAGIC_OUT_OF cudaArray_const_t from, size_t x, size_t y
#define CUDAMAGIC_WINDOW size_t width, size_t height, cudaMemcpyKind kind
CUDAMAGIC_CALL(cudaMemcpy3D, (const cudaMemcpy3DParms* copy), copy)
CUDAMAGIC_CALL(cudaMemcpy3DAsync, (const cudaMemcpy3DParms* copy, cudaStream_t stream = 0), copy, stream)
CUDAMAGIC_CALL(
    cudaMemcpyToArray, (CUDAMAGIC_INTO, const void* from, size_t size, cudaMemcpyKind kind),
    to, to_x, to_y, from, size, kind
)
CUDAMAGIC_CALL(cudaMemcpyFromArray, (void* to, CUDAMAGIC_OUT_OF, size_t size, cudaMemcpyKind kind), to, from, x, y, size, kind)
CUDAMAGIC_CALL(
    cudaMemcpy2DToArray, (CUDAMAGIC_INTO, const void* from, size_t pitch, CUDAMAGIC_WINDOW),
    to, to_x, to_y, from, pitch, width, height, kind
)
CUDAMAGIC_CALL(
    cudaMemcpy2DToArrayAsync, (CUDAMAGIC_INTO, const void* from, size_t pitch, CUDAMAGIC_WINDOW, cudaStream_t stream = 0),
    to, to_x, to_y, from, pitch, width, height, kind, stream
)
CUDAMAGIC_CALL(
    cudaMemcpy2DFromArray, (void* to, size_t pitch, CUDAMAGIC_OUT_OF, CUDAMAGIC_WINDOW),
    to, pitch, from, x, y, width, height, kind
)
CUDAMAGIC_CALL(
    cudaMemcpy2DFromArrayAsync, (void* to, size_t pitch, CUDAMAGIC_OUT_OF, CUDAMAGIC_WINDOW, cudaStream_t stream = 0),
    to, pitch, from, x, y, width, height, kind, stream
)
CUDAMAGIC_CALL(
    cudaMemcpy2DArrayToArray, (CUDAMAGIC_INTO, CUDAMAGIC_OUT_OF, CUDAMAGIC_WINDOW = cudaMemcpyDeviceToDevice),
    to, to_x, to_y, from, x, y, width, height, kind
)

CUDAMAGIC_CALL(
    cudaCreateTextureObject,
    (cudaTextureObject_t* texture, const cudaResourceDesc* resource, const cudaTextureDesc* how, const cudaResourceViewDesc* view),
    texture, resource, how, view
)
CUDAMAGIC_CALL(cudaCreateSurfaceObject, (cudaSurfaceObject_t* surface, const cudaResourceDesc* resource), surface, resource)
CUDAMAGIC_CALL(cudaDestroyTextureObject, (cudaTextureObject_t texture), texture)
CUDAMAGIC_CALL(cudaDestroySurfaceObject, (cudaSurfaceObject_t surface), surface)

}  // namespace runtime
}  // namespace __cudamagic

#endif

// The calls that pass structs by value, and the structs whose layout changes from one toolkit to the next.
#include <cuda_runtime_api.h>
#include <string.h>

#include "bridge.h"

namespace {

struct Chevrons {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
    const void* site;
};

// Launches nest when computing the arguments of one makes another.
constexpr int MOST_NESTED = 64;
thread_local Chevrons pending[MOST_NESTED];
thread_local unsigned depth;
thread_local const void* launch_site;

}  // namespace

const void* take_launch_site() {
    const void* site = launch_site;
    launch_site = nullptr;
    return site;
}

extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    pending[depth++ % MOST_NESTED] = {grid, block, shared, stream, __builtin_return_address(0)};
    return 0;
}

// The kernel's stub calls this, and then at once the launch.
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
    if (depth == 0) return cudaErrorMissingConfiguration;
    const Chevrons& top = pending[--depth % MOST_NESTED];
    *grid = top.grid;
    *block = top.block;
    *shared = top.shared;
    *stream = top.stream;
    launch_site = top.site;
    return cudaSuccess;
}

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* pitched, cudaExtent extent) {
    if (!pitched) return cudaMallocPitch(nullptr, nullptr, 0, 0);
    pitched->xsize = extent.width;
    pitched->ysize = extent.height;
    return cudaMallocPitch(&pitched->ptr, &pitched->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaMemset3DAsync(cudaPitchedPtr pitched, int value, cudaExtent extent, cudaStream_t stream) {
    bool too_wide = extent.width > pitched.pitch && (extent.height > 1 || extent.depth > 1);
    bool too_tall = extent.height > pitched.ysize && (pitched.ysize || extent.depth > 1);
    if (extent.width && extent.height && extent.depth && (too_wide || too_tall))
        return cudaError_t(dispatch({"cudamagicBadExtent", __builtin_return_address(0), {}}));
    cudaError_t status = cudaSuccess;
    for (size_t z = 0; z < extent.depth && status == cudaSuccess; ++z) {
        char* slice = static_cast<char*>(pitched.ptr) + z * pitched.ysize * pitched.pitch;
        status = cudaMemset2DAsync(slice, pitched.pitch, value, extent.width, extent.height, stream);
    }
    return status;
}

cudaError_t cudaMemset3D(cudaPitchedPtr pitched, int value, cudaExtent extent) {
    return cudaMemset3DAsync(pitched, value, extent, nullptr);
}

// What --default-stream per-thread calls instead.
cudaError_t cudaMemset3DAsync_ptsz(cudaPitchedPtr pitched, int value, cudaExtent extent, cudaStream_t stream) {
    return cudaMemset3DAsync(pitched, value, extent, stream ? stream : cudaStreamPerThread);
}

cudaError_t cudaMemset3D_ptds(cudaPitchedPtr pitched, int value, cudaExtent extent) {
    return cudaMemset3DAsync(pitched, value, extent, cudaStreamPerThread);
}

#define CUDAMAGIC_PROPERTY(field, name) prop->field = attribute(cudaDevAttr##name);

void cudamagic_fill_properties(cudaDeviceProp* prop, const char* name, size_t memory, int (*attribute)(int)) {
    memset(prop, 0, sizeof *prop);
    strncpy(prop->name, name, sizeof prop->name - 1);
    prop->totalGlobalMem = memory;
#include "../../../runtime/properties.inc"
}

}  // extern "C"

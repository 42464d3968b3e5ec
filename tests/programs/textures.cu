// Prints what textures and surfaces give, a line for each case. textures-on-h200.txt.xz has a real card's output.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <vector>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define POINTS 24
#define SAY(...) (printf("%s: %d\n", #__VA_ARGS__, int(__VA_ARGS__)), cudaGetLastError())

enum Shape { LINE, PLANE, VOLUME, LINES, PLANES, CUBE, CUBES, GATHER, LEVEL, LINEAR, PITCHED };
const cudaMemcpyKind UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost, ACROSS = cudaMemcpyDeviceToDevice;
const cudaChannelFormatKind SIGNED = cudaChannelFormatKindSigned, UNSIGNED = cudaChannelFormatKindUnsigned,
                            FLOAT = cudaChannelFormatKindFloat;

template <class T> __global__ void fetch(cudaTextureObject_t texture, Shape shape, const float4* points, T* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 p = points[i];
    switch (shape) {
    case LINE: out[i] = tex1D<T>(texture, p.x); break;
    case PLANE: case PITCHED: out[i] = tex2D<T>(texture, p.x, p.y); break;
    case VOLUME: out[i] = tex3D<T>(texture, p.x, p.y, p.z); break;
    case LINES: out[i] = tex1DLayered<T>(texture, p.x, p.w); break;
    case PLANES: out[i] = tex2DLayered<T>(texture, p.x, p.y, p.w); break;
    case CUBE: out[i] = texCubemap<T>(texture, p.x, p.y, p.z); break;
    case CUBES: out[i] = texCubemapLayered<T>(texture, p.x, p.y, p.z, p.w); break;
    case GATHER: out[i] = tex2Dgather<T>(texture, p.x, p.y, 1); break;
    case LEVEL: out[i] = tex2DLod<T>(texture, p.x, p.y, p.w); break;
    case LINEAR: out[i] = tex1Dfetch<T>(texture, p.x); break;
    }
}

unsigned draw() {
    static unsigned long long state = 1;
    return (state = state * 6364136223846793005ull + 1442695040888963407ull) >> 32;
}
float between(float low, float high) { return low + (high - low) * (draw() % (1 << 20) / double(1 << 20)); }

cudaChannelFormatDesc format(cudaChannelFormatKind kind, int bits, int channels) {
    return {bits, channels > 1 ? bits : 0, channels > 2 ? bits : 0, channels > 3 ? bits : 0, kind};
}

cudaArray_t array_of(Shape shape, cudaChannelFormatDesc texel, cudaExtent* extent, unsigned flags = 0) {
    const cudaExtent extents[] = {{7}, {7, 5}, {6, 5, 3}, {7, 0, 3}, {7, 5, 3}, {4, 4, 6}, {4, 4, 12}, {7, 5}, {7, 5}};
    flags |= shape == LINES || shape == PLANES || shape == CUBES ? cudaArrayLayered : 0;
    flags |= shape == CUBE || shape == CUBES ? cudaArrayCubemap : shape == GATHER ? cudaArrayTextureGather : 0;
    cudaArray_t array;
    cudaMalloc3DArray(&array, &texel, extents[shape], flags);
    *extent = extents[shape];
    extent->height += !extent->height, extent->depth += !extent->depth;
    return array;
}

void transfer(cudaArray_t array, void* host, size_t texel_bytes, cudaExtent extent, cudaMemcpyKind kind) {
    cudaMemcpy3DParms copy = {};
    (kind == UP ? copy.dstArray : copy.srcArray) = array;
    (kind == UP ? copy.srcPtr : copy.dstPtr) = {host, extent.width * texel_bytes, extent.width, extent.height};
    copy.extent = extent, copy.kind = kind;
    cudaMemcpy3D(&copy);
}

// With `corners`, each channel is 1 at one corner of a cell and else 0, so that a fetch gives the filter's weights.
void sample(Shape shape, cudaChannelFormatDesc texel, int mode, bool normalised, bool filter, bool scaled = false,
            int corners = 0) {
    size_t size = (texel.x + texel.y + texel.z + texel.w) / 8;
    cudaExtent extent = {7, shape == LINEAR ? 1u : 5u, 1};
    cudaArray_t array = shape < LINEAR ? array_of(shape, texel, &extent) : nullptr;
    size_t count = extent.width * extent.height * extent.depth;
    std::vector<unsigned char> data(count * size);
    for (auto& byte : data) byte = draw();
    for (size_t i = 0; texel.f == FLOAT && i < data.size() * 8 / texel.x; ++i) {
        size_t x = i / 4 % extent.width, y = i / 4 / extent.width % extent.height, z = i / 4 / extent.width / extent.height;
        if (texel.x == 16) data[2 * i + 1] &= 0xBF;
        else ((float*)data.data())[i] = corners ? x % 2 + y % 2 * 2 == i % 4 && z % 2 == corners - 1 : between(-8, 8);
    }
    cudaResourceDesc resource = {};
    void* memory = nullptr;
    size_t pitch;
    if (array) {
        transfer(array, data.data(), size, extent, UP);
        resource.res.array.array = array;
    } else {
        cudaMallocPitch(&memory, &pitch, extent.width * size, extent.height);
        cudaMemcpy2D(memory, pitch, data.data(), extent.width * size, extent.width * size, extent.height, UP);
        resource.resType = shape == LINEAR ? cudaResourceTypeLinear : cudaResourceTypePitch2D;
        if (shape == LINEAR) resource.res.linear = {memory, texel, data.size()};
        else resource.res.pitch2D = {memory, texel, extent.width, extent.height, pitch};
    }
    cudaTextureDesc how = {};
    for (int axis = 0; axis < 3; ++axis) how.addressMode[axis] = cudaTextureAddressMode(mode < 4 ? mode : (mode + axis) % 4);
    for (int channel = 0; channel < 4; ++channel) how.borderColor[channel] = corners ? 0 : 0.3f + 0.7f * channel;
    how.normalizedCoords = normalised, how.filterMode = cudaTextureFilterMode(filter);
    how.readMode = cudaTextureReadMode(scaled);
    cudaTextureObject_t texture;
    printf("shape %d, kind %d, %d of %zu bits, mode %d, normalised %d, filter %d, scaled %d, corners %d:", shape, texel.f,
           texel.x, 8 * size, mode, normalised, filter, scaled, corners);
    if (cudaError_t error = cudaCreateTextureObject(&texture, &resource, &how, nullptr)) {
        printf(" error %d\n", error);
        return;
    }

    static float4 *points, *out;
    if (!points) cudaMallocManaged(&points, POINTS * sizeof *points), cudaMallocManaged(&out, POINTS * sizeof *out);
    const size_t sizes[] = {extent.width, extent.height, extent.depth};
    const float odd[] = {NAN, INFINITY, -INFINITY, 1e9f, -1e9f, -1e-9f};
    for (int i = 0; i < POINTS; ++i) {
        for (int axis = 0; axis < 3; ++axis) {
            float at = i % 3 ? between(0, 1) : between(-2, 3), scale = normalised ? 1 : sizes[axis];
            if (i % 4 == 1) at = roundf(at * 2 * sizes[axis]) / (2 * sizes[axis]);  // an edge or a centre
            (&points[i].x)[axis] = shape == CUBE || shape == CUBES ? 2 * at - 1 : at * scale;
        }
        points[i].w = int(draw() % 6) - 1;
        if (i >= POINTS - 6 && mode < 4 && texel.y == 0 && shape == LINE) points[i].x = odd[i % 6];
    }
    bool is_float = texel.f == FLOAT || scaled;
    if (is_float) fetch<<<POINTS / 8, 8>>>(texture, shape, points, out);
    else fetch<<<POINTS / 8, 8>>>(texture, shape, points, (int4*)out);
    cudaDeviceSynchronize();
    for (int i = 0; i < 4 * POINTS; ++i) is_float ? printf(" %.9g", ((float*)out)[i]) : printf(" %d", ((int*)out)[i]);
    printf("\n");
    cudaDestroyTextureObject(texture), cudaFreeArray(array), cudaFree(memory);
}

void fetches() {
    for (int mode = 0; mode < 5; ++mode)
        for (int flags = 0; flags < 4; ++flags) {
            sample(LINE, format(FLOAT, 32, 1), mode, flags & 1, flags & 2);
            for (Shape shape : {PLANE, VOLUME, CUBE, PITCHED}) sample(shape, format(FLOAT, 32, 2), mode, flags & 1, flags & 2);
        }
    for (Shape shape : {LINES, PLANES, CUBES, GATHER, LEVEL, LINEAR})
        for (int mode : {0, 3})
            for (bool filter : {false, true}) sample(shape, format(FLOAT, 32, 4), mode, !mode, filter);
    for (Shape shape : {LINE, PLANE, VOLUME})
        for (int corners : {1, 2})
            for (bool normalised : {false, true}) sample(shape, format(FLOAT, 32, 4), 1, normalised, true, false, corners);
    for (cudaChannelFormatKind kind : {SIGNED, UNSIGNED, FLOAT})
        for (int bits = kind == FLOAT ? 16 : 8; bits <= 32; bits *= 2)
            for (int flags = 0; flags < 4; ++flags) {
                sample(PLANE, format(kind, bits, flags & 1 ? 4 : 2), 3, false, flags & 1, flags & 2);
                sample(flags & 1 ? VOLUME : LINEAR, format(kind, bits, 1), 1, false, flags & 1, flags & 2);
            }
}

template <cudaSurfaceBoundaryMode MODE> __global__ void stamp(cudaSurfaceObject_t surface, Shape shape, int* out) {
    for (int i = 0; i < 30; ++i) {
        int x = 4 * (i * 7 % 11 - 2), y = i * 3 % 8 - 1, z = i % 5 - 1, value = 1000 + i, *seen = out + i;
        switch (shape) {
        case LINE: surf1Dread(seen, surface, x, MODE), surf1Dwrite(value, surface, x, MODE); break;
        case PLANE: surf2Dread(seen, surface, x, y, MODE), surf2Dwrite(value, surface, x, y, MODE); break;
        case VOLUME: surf3Dread(seen, surface, x, y, z, MODE), surf3Dwrite(value, surface, x, y, z, MODE); break;
        case LINES: surf1DLayeredread(seen, surface, x, z, MODE), surf1DLayeredwrite(value, surface, x, z, MODE); break;
        case PLANES: surf2DLayeredread(seen, surface, x, y, z, MODE), surf2DLayeredwrite(value, surface, x, y, z, MODE); break;
        case CUBE: surfCubemapread(seen, surface, x, y, i % 6, MODE), surfCubemapwrite(value, surface, x, y, i % 6, MODE); break;
        default: *seen = surf2Dread<uchar2>(surface, x / 2 * 3, y, MODE).y + surf2Dread<int2>(surface, 2 * x, y, MODE).y;
        }
    }
}

void surfaces() {
    int* out;
    cudaMallocManaged(&out, 30 * sizeof *out);
    for (Shape shape : {LINE, PLANE, VOLUME, LINES, PLANES, CUBE, LEVEL})
        for (bool clamps : {false, true}) {
            cudaExtent extent;
            cudaResourceDesc resource = {};
            cudaArray_t array = resource.res.array.array = array_of(shape, format(SIGNED, 32, 1), &extent, cudaArraySurfaceLoadStore);
            std::vector<int> data(extent.width * extent.height * extent.depth);
            for (size_t i = 0; i < data.size(); ++i) data[i] = 257 * (i + 1);
            transfer(array, data.data(), 4, extent, UP);
            cudaSurfaceObject_t surface;
            cudaCreateSurfaceObject(&surface, &resource);
            if (clamps) stamp<cudaBoundaryModeClamp><<<1, 1>>>(surface, shape, out);
            else stamp<cudaBoundaryModeZero><<<1, 1>>>(surface, shape, out);
            printf("surface %d, clamps %d, status %d:", shape, clamps, cudaDeviceSynchronize());
            transfer(array, data.data(), 4, extent, DOWN);
            data.insert(data.begin(), out, out + 30);
            for (int each : data) printf(" %d", each);
            printf("\n");
            cudaDestroySurfaceObject(surface), cudaFreeArray(array);
        }
}

cudaError_t allocate(cudaChannelFormatDesc texel, size_t width, size_t height, size_t depth, unsigned flags = 0) {
    cudaArray_t array;
    cudaError_t error = cudaMalloc3DArray(&array, &texel, {width, height, depth}, flags);
    return error ? error : cudaFreeArray(array);
}
cudaResourceDesc over(cudaArray_t array) {
    cudaResourceDesc resource = {};
    resource.res.array.array = array;
    return resource;
}
cudaResourceDesc over(void* memory, cudaChannelFormatDesc texel, size_t width, size_t height = 0, size_t pitch = 0) {
    cudaResourceDesc resource = {pitch ? cudaResourceTypePitch2D : cudaResourceTypeLinear};
    if (pitch) resource.res.pitch2D = {memory, texel, width, height, pitch};
    else resource.res.linear = {memory, texel, width};
    return resource;
}
cudaError_t create(cudaResourceDesc resource, int filter = 0, int read = 0, int mode = 0) {
    cudaTextureDesc how = {{cudaTextureAddressMode(mode)}, cudaTextureFilterMode(filter), cudaTextureReadMode(read)};
    cudaTextureObject_t texture;
    cudaError_t error = cudaCreateTextureObject(&texture, &resource, &how, nullptr);
    return error ? error : cudaDestroyTextureObject(texture);
}
cudaError_t create_surface(cudaResourceDesc resource) {
    cudaSurfaceObject_t surface;
    cudaError_t error = cudaCreateSurfaceObject(&surface, &resource);
    return error ? error : cudaDestroySurfaceObject(surface);
}
cudaError_t copy_box(cudaArray_t to, cudaPos at, cudaPitchedPtr from, cudaExtent extent, cudaArray_t other = nullptr) {
    cudaMemcpy3DParms copy = {other, {}, from, to, at, {}, extent, cudaMemcpyDefault};
    return cudaMemcpy3D(&copy);
}

void calls() {
    const cudaChannelFormatDesc real = format(FLOAT, 32, 1), byte = format(UNSIGNED, 8, 1);
    cudaArray_t array, other, line, volume, bytes, none;
    SAY(allocate(format(FLOAT, 32, 3), 4, 4, 0));
    SAY(allocate(format(FLOAT, 8, 1), 4, 4, 0));
    SAY(allocate(format(FLOAT, 64, 1), 4, 4, 0));
    SAY(allocate({8, 16, 0, 0, SIGNED}, 4, 4, 0));
    SAY(allocate({8, 0, 0, 0, cudaChannelFormatKindNone}, 4, 4, 0));
    SAY(allocate(real, 0, 0, 0));
    SAY(allocate(real, 0, 4, 0));
    SAY(allocate(real, 4, 0, 4));
    SAY(allocate(real, 4, 4, 0, cudaArrayLayered));
    SAY(allocate(real, 4, 5, 6, cudaArrayCubemap));
    SAY(allocate(real, 4, 4, 12, cudaArrayCubemap));
    SAY(allocate(real, 4, 4, 8, cudaArrayCubemap | cudaArrayLayered));
    SAY(allocate(real, 4, 4, 4, cudaArrayTextureGather));
    SAY(allocate(real, 4, 4, 0, 0x4000));
    SAY(allocate(real, 131072, 0, 0));
    SAY(allocate(real, 131073, 0, 0));
    SAY(allocate(real, 1, 65537, 0));
    SAY(allocate(real, 32769, 1, 0, cudaArrayTextureGather));
    SAY(allocate(real, 32769, 0, 0, cudaArraySurfaceLoadStore));
    SAY(allocate(real, 16385, 1, 1));
    SAY(allocate(real, 1, 1, 32768));
    SAY(allocate(real, 1, 1, 2049, cudaArrayLayered));
    SAY(cudaMallocArray(nullptr, &real, 4, 4));
    SAY(cudaMallocArray(&none, nullptr, 4, 4));
    SAY(cudaMallocArray(&none, &real, 4, 4, cudaArrayLayered));
    SAY(cudaMallocArray(&array, &real, 4, 3));
    SAY(cudaMallocArray(&other, &real, 4, 3, cudaArraySurfaceLoadStore));
    SAY(cudaMallocArray(&bytes, &byte, 16, 3));
    SAY(cudaMallocArray(&line, &real, 8));
    SAY(cudaMalloc3DArray(&volume, &real, {2, 2, 2}));

    cudaChannelFormatDesc texel;
    cudaExtent extent;
    unsigned flags;
    SAY(cudaArrayGetInfo(&texel, &extent, &flags, other));
    SAY(texel.x + texel.y + texel.f + 100 * (extent.width + 10 * extent.height + 100 * extent.depth + 1000 * flags));
    SAY(cudaArrayGetInfo(nullptr, &extent, nullptr, line));
    SAY(extent.width + 10 * extent.height);
    SAY(cudaArrayGetInfo(&texel, &extent, &flags, nullptr));
    SAY(cudaGetChannelDesc(&texel, bytes));
    SAY(texel.x + texel.f);
    SAY(cudaGetChannelDesc(&texel, nullptr));

    float host[64], back[64] = {}, *memory;
    for (int i = 0; i < 64; ++i) host[i] = i;
    cudaMalloc(&memory, 4096);
    SAY(cudaMemcpy2DToArray(array, 0, 0, host, 16, 16, 3, UP));
    SAY(cudaMemcpy2DToArray(array, 4, 0, host, 16, 16, 3, UP));
    SAY(cudaMemcpy2DToArray(array, 0, 1, host, 16, 16, 3, UP));
    SAY(cudaMemcpy2DToArray(array, 0, 0, host, 8, 16, 3, UP));
    SAY(cudaMemcpy2DToArray(other, 0, 0, host, 16, 6, 3, UP));
    SAY(cudaMemcpy2DToArray(other, 2, 0, host, 16, 4, 3, UP));
    SAY(cudaMemcpy2DToArray(array, 0, 0, host, 16, 16, 3, DOWN));
    SAY(cudaMemcpy2DToArray(array, 0, 0, host, 16, 0, 3, UP));
    SAY(cudaMemcpy2DToArray(array, 0, 0, nullptr, 16, 16, 3, UP));
    SAY(cudaMemcpy2DToArray(nullptr, 0, 0, host, 16, 16, 3, UP));
    SAY(cudaMemcpy2DToArray(line, 0, 0, host, 32, 32, 1, UP));
    SAY(cudaMemcpy2DToArray(volume, 0, 0, host, 8, 8, 2, UP));
    SAY(cudaMemcpyToArray(array, 8, 0, host + 20, 28, UP));
    SAY(cudaMemcpyToArray(other, 0, 0, host, 52, UP));
    SAY(cudaMemcpy2DToArrayAsync(array, 4, 2, host + 40, 16, 8, 1, UP, 0));
    SAY(cudaMemcpy2DArrayToArray(other, 0, 0, array, 0, 0, 16, 3));
    SAY(cudaMemcpy2DArrayToArray(other, 0, 0, array, 0, 0, 16, 3, UP));
    SAY(cudaMemcpyArrayToArray(other, 0, 1, array, 4, 0, 8));
    SAY(cudaMemcpy2DFromArray(back, 20, other, 0, 0, 16, 3, DOWN));
    SAY(cudaMemcpy2DFromArray(back, 20, other, 0, 0, 16, 3, UP));
    SAY(cudaMemcpyFromArray(back + 15, other, 4, 1, 20, DOWN));
    SAY(cudaMemcpy2DFromArray(memory, 16, other, 0, 0, 16, 3, ACROSS));
    SAY(copy_box(volume, {}, {host, 8, 2, 2}, {2, 2, 2}));
    SAY(copy_box(volume, {}, {host, 8, 2, 2}, {8, 2, 2}));
    SAY(copy_box(volume, {}, {host, 32, 8, 2}, {8, 2, 2}));
    SAY(copy_box(volume, {}, {host, 4, 2, 2}, {2, 2, 2}));
    SAY(copy_box(volume, {0, 0, 1}, {host, 8, 2, 2}, {2, 2, 2}));
    SAY(copy_box(volume, {}, {host, 8, 2, 2}, {2, 2, 1}, array));
    SAY(copy_box(volume, {}, {}, {2, 2, 1}));
    SAY(copy_box(volume, {}, {}, {2, 2, 1}, bytes));
    SAY(copy_box(volume, {1, 0, 1}, {}, {1, 2, 1}, array));
    transfer(volume, back + 20, 4, {2, 2, 2}, DOWN);
    printf("copied:");
    for (int i = 0; i < 28; ++i) printf(" %g", back[i]);
    printf("\n");

    SAY(create(over(nullptr)));
    SAY(create(over(array), 2));
    SAY(create(over(array), 0, 2));
    SAY(create(over(array), 0, 0, 4));
    SAY(create({cudaResourceType(7)}));
    SAY(create(over(nullptr, real, 64)));
    SAY(create(over(host, real, 64)));
    SAY(create(over(memory, real, 0)));
    SAY(create(over(memory, real, 6)));
    SAY(create(over(memory, real, 1ull << 33)));
    SAY(create(over(memory, format(FLOAT, 32, 3), 48)));
    SAY(create(over(memory + 1, real, 64)));
    SAY(create(over(memory + 8, real, 64)));
    SAY(create(over(memory + 64, real, 64)));
    SAY(create(over(memory + 128, real, 64)));
    SAY(create(over(memory, real, 4, 4, 16)));
    SAY(create(over(memory, real, 4, 4, 32)));
    SAY(create(over(memory, real, 16, 4, 32)));
    SAY(create(over(memory, real, 0, 4, 32)));
    SAY(create(over(memory, real, 4, 0, 32)));
    SAY(create(over(memory + 8, real, 4, 4, 32)));
    SAY(create_surface(over(array)));
    SAY(create_surface(over(other)));
    SAY(create_surface(over(nullptr)));
    SAY(create_surface(over(memory, real, 64)));

    cudaResourceDesc resource = over(memory, real, 4, 3, 32), told;
    cudaTextureDesc how = {{cudaAddressModeClamp, cudaAddressModeBorder}, cudaFilterModeLinear}, told_how;
    cudaTextureObject_t texture;
    cudaSurfaceObject_t surface;
    SAY(cudaCreateTextureObject(nullptr, &resource, &how, nullptr));
    SAY(cudaCreateTextureObject(&texture, nullptr, &how, nullptr));
    SAY(cudaCreateTextureObject(&texture, &resource, nullptr, nullptr));
    SAY(cudaCreateTextureObject(&texture, &resource, &how, nullptr));
    SAY(cudaGetTextureObjectResourceDesc(&told, texture));
    SAY(told.resType + 10 * told.res.pitch2D.pitchInBytes + 1000 * (told.res.pitch2D.devPtr == memory));
    SAY(cudaGetTextureObjectTextureDesc(&told_how, texture));
    SAY(told_how.addressMode[1] + 10 * told_how.filterMode);
    SAY(cudaDestroyTextureObject(texture));
    SAY(cudaGetTextureObjectResourceDesc(&told, texture));
    SAY(cudaDestroyTextureObject(0));
    SAY(cudaDestroySurfaceObject(0));
    resource = over(other);
    SAY(cudaCreateSurfaceObject(&surface, &resource));
    SAY(cudaGetSurfaceObjectResourceDesc(&told, surface));
    SAY(told.res.array.array == other);
    SAY(cudaDestroySurfaceObject(surface));
    SAY(cudaFreeArray(nullptr));
    SAY(cudaFree(array));
    SAY(cudaFreeArray(array));
    SAY(cudaDestroyTextureObject(texture));
    SAY(cudaDestroySurfaceObject(surface));
}

int main(int, char** arguments) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    if (!strcmp(arguments[1], "fetches")) fetches();
    if (!strcmp(arguments[1], "surfaces")) surfaces();
    if (!strcmp(arguments[1], "calls")) calls();
}

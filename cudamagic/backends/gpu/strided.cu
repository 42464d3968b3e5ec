// Copies between a strided array and its packed, row-major form, a byte of an item being one more axis.

constexpr int MAX_AXES = 65;

struct Layout {
    long long axes, count;
    long long shape[MAX_AXES], strides[MAX_AXES];
};

extern "C" __global__ void copy_strided(char* packed, char* strided, long long to_packed, Layout layout) {
    long long threads = (long long)gridDim.x * blockDim.x;
    for (long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x; index < layout.count; index += threads) {
        long long rest = index, offset = 0;
        for (int axis = layout.axes - 1; axis >= 0; --axis) {
            offset += rest % layout.shape[axis] * layout.strides[axis];
            rest /= layout.shape[axis];
        }
        if (to_packed) packed[index] = strided[offset];
        else strided[offset] = packed[index];
    }
}

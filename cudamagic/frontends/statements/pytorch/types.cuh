// PyTorch's plain types, which kernels can use too, and its macros for dispatch. It follows runtime.cuh.

#include <type_traits>

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_RESTRICT __restrict__
#define C10_WARP_SIZE 32
#define CUDA_KERNEL_ASSERT assert
#define CUDA_KERNEL_LOOP(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)

// A call or a launch that fails ends the statements, so these have nothing left to check.
#define C10_CUDA_CHECK(...) ((void)(__VA_ARGS__))
#define AT_CUDA_CHECK(...) ((void)(__VA_ARGS__))
#define C10_CUDA_KERNEL_LAUNCH_CHECK() ((void)0)

namespace c10 {

struct Half;
struct BFloat16;

// Each element type that has a C++ type here: that type, its name, and its number in values.py.
#define CUDAMAGIC_ELEMENT_TYPES(X) \
    X(unsigned char, Byte, 0) X(signed char, Char, 1) X(short, Short, 2) X(int, Int, 3) X(int64_t, Long, 4) \
    X(Half, Half, 5) X(float, Float, 6) X(double, Double, 7) X(bool, Bool, 11) X(BFloat16, BFloat16, 15) \
    X(unsigned short, UInt16, 27) X(unsigned, UInt32, 28) X(uint64_t, UInt64, 29)

#define CUDAMAGIC_ENUMERATOR(T, name, number) name = number,
enum class ScalarType : signed char {
    CUDAMAGIC_ELEMENT_TYPES(CUDAMAGIC_ENUMERATOR)
    ComplexFloat = 9, ComplexDouble = 10, Float8_e5m2 = 23, Float8_e4m3fn = 24, Undefined = -1
};
typedef ScalarType Dtype;

// The type is that of `t`. A typedef would give its own name to the kernels that are instantiated with it.
template <ScalarType> struct ScalarTypeToCPPType;
#define CUDAMAGIC_ELEMENT_TYPE(T, name, number) \
    constexpr ScalarType k##name = ScalarType::name; \
    template <> struct ScalarTypeToCPPType<k##name> { static T t; };
CUDAMAGIC_ELEMENT_TYPES(CUDAMAGIC_ELEMENT_TYPE)

constexpr ScalarType kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong, kFloat16 = kHalf,
    kFloat32 = kFloat, kFloat64 = kDouble, kU8 = kByte, kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong,
    kF16 = kHalf, kF32 = kFloat, kF64 = kDouble, kComplexFloat = ScalarType::ComplexFloat,
    kComplexDouble = ScalarType::ComplexDouble, kFloat8_e5m2 = ScalarType::Float8_e5m2,
    kFloat8_e4m3fn = ScalarType::Float8_e4m3fn;

#define CUDAMAGIC_IF_SAME(U, name, number) std::is_same<const T, const U>::value ? k##name :
template <class T> struct CppTypeToScalarType {
    static constexpr ScalarType value = CUDAMAGIC_ELEMENT_TYPES(CUDAMAGIC_IF_SAME)
        CUDAMAGIC_IF_SAME(long, Long, 4) CUDAMAGIC_IF_SAME(long long, Long, 4)
        CUDAMAGIC_IF_SAME(unsigned long, UInt64, 29) ScalarType::Undefined;
};

// There is one card, and its number is 0.
enum class DeviceType : signed char { CPU, CUDA };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
typedef signed char DeviceIndex;

struct Device {
    DeviceType __type;

    Device(DeviceType type = kCPU, int = 0) : __type(type) {}
    Device(const char* name) : __type(name[1] == 'u' ? kCUDA : kCPU) {}
    DeviceType type() const { return __type; }
    DeviceIndex index() const { return is_cuda() - 1; }
    bool is_cuda() const { return __type == kCUDA; }
    bool is_cpu() const { return __type == kCPU; }
    friend bool operator==(Device a, Device b) { return a.__type == b.__type; }
    friend bool operator!=(Device a, Device b) { return a.__type != b.__type; }
};

enum class Layout : signed char { Strided };
constexpr Layout kStrided = Layout::Strided;
enum class MemoryFormat : signed char { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

template <class T> class ArrayRef {
    const T* __items = nullptr;
    size_t __size = 0;

public:
    ArrayRef() = default;
    ArrayRef(const T* items, size_t size) : __items(items), __size(size) {}
    ArrayRef(const std::initializer_list<T>& all) : __items(all.begin()), __size(all.size()) {}
    template <size_t Size> ArrayRef(const T (&all)[Size]) : __items(all), __size(Size) {}
    template <class All, class = std::enable_if_t<std::is_same<decltype(std::declval<const All&>().data()), const T*>::value>>
    ArrayRef(const All& all) : __items(all.data()), __size(all.size()) {}

    const T* data() const { return __items; }
    const T* begin() const { return __items; }
    const T* end() const { return __items + __size; }
    size_t size() const { return __size; }
    bool empty() const { return !__size; }
    const T& operator[](size_t index) const { return __items[index]; }
    const T& at(size_t index) const { return __items[index]; }
    const T& front() const { return __items[0]; }
    const T& back() const { return __items[__size - 1]; }
    ArrayRef slice(size_t start, size_t size) const { return {__items + start, size}; }
    ArrayRef slice(size_t start) const { return {__items + start, __size - start}; }
#ifdef CUDAMAGIC_HAS_vector
    std::vector<T> vec() const { return std::vector<T>(begin(), end()); }
#endif

    bool equals(ArrayRef other) const {
        size_t same = 0;
        while (same < __size && same < other.__size && __items[same] == other.__items[same]) ++same;
        return same == __size && same == other.__size;
    }
    friend bool operator==(ArrayRef a, ArrayRef b) { return a.equals(b); }
    friend bool operator!=(ArrayRef a, ArrayRef b) { return !a.equals(b); }
};
typedef ArrayRef<int64_t> IntArrayRef;

#ifdef CUDAMAGIC_HAS_optional
using std::nullopt;
using std::optional;
#endif

namespace cuda {

// A cell's work runs in order, after what is pending on PyTorch's current stream. So all streams are the default one.
struct CUDAStream {
    cudaStream_t stream() const { return 0; }
    operator cudaStream_t() const { return 0; }
    void synchronize() const {}
};
inline CUDAStream getCurrentCUDAStream(int = 0) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = 0) { return {}; }
inline DeviceIndex current_device() { return 0; }
inline void synchronize(int = 0) {}

struct CUDAGuard {
    template <class... Any> CUDAGuard(const Any&...) {}
};
typedef CUDAGuard OptionalCUDAGuard, CUDAStreamGuard;

#ifndef __CUDACC_RTC_MINIMAL__
inline cudaDeviceProp* getCurrentDeviceProperties() {
    static cudaDeviceProp properties;
    return __cudamagic::runtime::cudaGetDeviceProperties(0, &properties, 0), &properties;
}
inline cudaDeviceProp* getDeviceProperties(int) { return getCurrentDeviceProperties(); }
#endif

}  // namespace cuda

typedef cuda::CUDAGuard DeviceGuard, OptionalDeviceGuard, NoGradGuard;

}  // namespace c10

namespace at {

using namespace c10;

template <class T> constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }
template <class T> using opmath_type = std::conditional_t<std::is_class<T>::value, float, T>;
template <class T, bool IsCuda> using acc_type = std::conditional_t<
    std::is_integral<T>::value, int64_t, std::conditional_t<IsCuda, opmath_type<T>, double>
>;

template <class T> struct DefaultPtrTraits { typedef T* PtrType; };
template <class T> struct RestrictPtrTraits { typedef T* __restrict__ PtrType; };

// The last `Axes` axes of a tensor whose sizes and strides are kept elsewhere.
template <class T, size_t Axes, template <class> class = DefaultPtrTraits, class Index = int64_t>
struct TensorAccessor {
    T* __data;
    const Index *__sizes, *__strides;

    T* data() const { return __data; }
    Index size(Index axis) const { return __sizes[axis]; }
    Index stride(Index axis) const { return __strides[axis]; }
    __forceinline__ decltype(auto) operator[](Index index) const {
        T* start = __data + index * __strides[0];
        if constexpr (Axes == 1) return *start;
        else return TensorAccessor<T, Axes - 1, DefaultPtrTraits, Index>{start, __sizes + 1, __strides + 1};
    }
};

// It holds its own sizes and strides, so it can be a kernel's argument.
template <class T, size_t Axes, template <class> class = DefaultPtrTraits, class Index = int64_t>
struct GenericPackedTensorAccessor {
    T* __data;
    Index __sizes[Axes], __strides[Axes];

    T* data() const { return __data; }
    Index size(Index axis) const { return __sizes[axis]; }
    Index stride(Index axis) const { return __strides[axis]; }
    __forceinline__ decltype(auto) operator[](Index index) const {
        return TensorAccessor<T, Axes, DefaultPtrTraits, Index>{__data, __sizes, __strides}[index];
    }
};
template <class T, size_t Axes, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, Axes, Traits, int>;
template <class T, size_t Axes, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, Axes, Traits, Index>;
template <class T, size_t Axes, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, Axes, Traits, int64_t>;

}  // namespace at

namespace torch { using namespace at; }

template <class T> T gpuAtomicAdd(T* address, std::common_type_t<T> value) { return atomicAdd(address, value); }
template <class T> void gpuAtomicAddNoReturn(T* address, std::common_type_t<T> value) { gpuAtomicAdd(address, value); }

#define AT_DISPATCH_SWITCH(type, name, ...) \
    [&] { \
        const at::ScalarType __dispatched = type; \
        switch (__dispatched) { \
            __VA_ARGS__ \
            default: AT_ERROR("\"", name, "\" not implemented for '", __dispatched, "'"); \
        } \
    }()
#define CUDAMAGIC_CASE(chosen, alias, ...) \
    case chosen: { \
        using alias [[maybe_unused]] = decltype(at::ScalarTypeToCPPType<chosen>::t); \
        return __VA_ARGS__(); \
    }
#define AT_DISPATCH_CASE(chosen, ...) CUDAMAGIC_CASE(chosen, scalar_t, __VA_ARGS__)
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) \
    AT_DISPATCH_CASE(at::kDouble, __VA_ARGS__) AT_DISPATCH_CASE(at::kFloat, __VA_ARGS__)
#define AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES(...) \
    AT_DISPATCH_CASE(at::kHalf, __VA_ARGS__) AT_DISPATCH_CASE(at::kBFloat16, __VA_ARGS__)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND_HALF(...) \
    AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__) AT_DISPATCH_CASE(at::kHalf, __VA_ARGS__)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...) \
    AT_DISPATCH_CASE(at::kByte, __VA_ARGS__) AT_DISPATCH_CASE(at::kChar, __VA_ARGS__) \
    AT_DISPATCH_CASE(at::kShort, __VA_ARGS__) AT_DISPATCH_CASE(at::kInt, __VA_ARGS__) \
    AT_DISPATCH_CASE(at::kLong, __VA_ARGS__)
#define AT_DISPATCH_CASE_ALL_TYPES(...) \
    AT_DISPATCH_CASE_INTEGRAL_TYPES(__VA_ARGS__) AT_DISPATCH_CASE_FLOATING_TYPES(__VA_ARGS__)
#define AT_DISPATCH_CASE_INDEX_TYPES(...) \
    CUDAMAGIC_CASE(at::kInt, index_t, __VA_ARGS__) CUDAMAGIC_CASE(at::kLong, index_t, __VA_ARGS__)
// headers.py adds AT_DISPATCH_FLOATING_TYPES and its kin, with their _AND forms, from the cases above.

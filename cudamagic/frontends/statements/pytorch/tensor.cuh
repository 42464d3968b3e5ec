// at::Tensor. It is only the number of a tensor that Python holds, and each use of it is a request: see requests.py.

namespace at {

struct Tensor;

// What dtype() and type() return.
struct TypeMeta {
    ScalarType __type;
    bool __is_cuda;

    operator ScalarType() const { return __type; }
    ScalarType toScalarType() const { return __type; }
    ScalarType scalarType() const { return __type; }
    bool is_cuda() const { return __is_cuda; }
};

// The layout is mirrored in values.py. -1 stands for what is not set.
struct TensorOptions {
    signed char __type = -1, __device = -1, __format = -1;
    bool __requires_grad = false;

    TensorOptions() = default;
    TensorOptions(ScalarType type) : __type((signed char)type) {}
    TensorOptions(TypeMeta type) : __type((signed char)type.__type) {}
    TensorOptions(DeviceType device) : __device((signed char)device) {}
    TensorOptions(Device device) : __device((signed char)device.__type) {}

#define CUDAMAGIC_SETTER(name, parameters, field, value) \
    TensorOptions name parameters const { \
        TensorOptions changed = *this; \
        return changed.field = (signed char)(value), changed; \
    }
    CUDAMAGIC_SETTER(dtype, (ScalarType type), __type, type)
    CUDAMAGIC_SETTER(device, (Device device, int = 0), __device, device.__type)
    CUDAMAGIC_SETTER(memory_format, (MemoryFormat format), __format, format)
    CUDAMAGIC_SETTER(requires_grad, (bool is_required), __requires_grad, is_required)
    template <class T> TensorOptions dtype() const { return dtype(CppTypeToScalarType<T>::value); }
    TensorOptions layout(Layout) const { return *this; }
    TensorOptions pinned_memory(bool) const { return *this; }
    TypeMeta dtype() const { return {__type < 0 ? kFloat : ScalarType(__type)}; }
    Device device() const { return __device > 0 ? kCUDA : kCPU; }
};

inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions device(Device device) { return device; }

struct Scalar {
    double __value;

    Scalar(double value = 0) : __value(value) {}
    template <class T> T to() const { return __value; }
    double toDouble() const { return __value; }
    float toFloat() const { return __value; }
    int64_t toLong() const { return __value; }
    int toInt() const { return __value; }
    bool toBool() const { return __value; }
};

}  // namespace at

namespace __cudamagic {
namespace pytorch {

// One argument of a request. The tags and the layout are mirrored in values.py.
struct Value {
    enum Tag { Nothing, Truth, Integer, Real, Text, Object, Options, List, Array, Letter };
    short tag, element = 0;  // the ScalarType of an Array's items; -1 for tensors
    int count = 0;
    union {
        long long word;
        double real;
        const void* address;
        at::TensorOptions options;
    };

    Value() : tag(List), word(0) {}  // `{}`, the sizes of a tensor without axes
    Value(Tag tag, long long word) : tag(tag), word(word) {}
    template <class T, std::enable_if_t<std::is_integral<T>::value || std::is_enum<T>::value, int> = 0>
    Value(T number) : tag(std::is_same<T, bool>::value ? Truth : Integer), word((long long)number) {}
    Value(char letter) : tag(Letter), word(letter) {}
    Value(double number) : tag(Real), real(number) {}
    Value(at::Scalar number) : tag(Real), real(number.__value) {}
    template <class T, class = decltype(T::x), class = decltype(float(T()))>
    Value(T half) : tag(Real), real(float(half)) {}
    Value(const char* text) : tag(Text), address(text) {}
    template <class T> Value(const T& text, decltype(text.c_str()) = 0) : tag(Text), address(text.c_str()) {}
    Value(const at::Tensor& tensor);
    Value(at::TensorOptions options) : tag(Options), options(options) {}
    Value(at::ScalarType type) : tag(Options), options(type) {}
    Value(at::TypeMeta type) : tag(Options), options(type) {}
    Value(at::DeviceType device) : tag(Options), options(device) {}
    Value(at::Device device) : tag(Options), options(device) {}
    Value(at::MemoryFormat format) : tag(Options), options(at::TensorOptions().memory_format(format)) {}
    Value(std::initializer_list<Value> all) : tag(List), count(all.size()), address(all.begin()) {}
    template <class All, class T = std::remove_reference_t<decltype(*std::declval<const All&>().begin())>,
              class = std::enable_if_t<!std::is_same<T, const char>::value>>  // which is a text
    Value(const All& all) : tag(Array), count(all.size()), address(all.begin()) {
        static_assert(std::is_arithmetic<T>::value || std::is_same<T, const at::Tensor>::value, "no such list");
        element = short(at::CppTypeToScalarType<T>::value);
    }
#ifdef CUDAMAGIC_HAS_optional
    Value(std::nullopt_t) : tag(Nothing), word(0) {}
    template <class T> Value(const std::optional<T>& maybe) : Value(maybe ? Value(*maybe) : Value(Nothing, 0)) {}
#endif
};

// The first argument of a function such as at::max, which a number must not match: a kernel may call CUDA's own.
struct Tensors : Value {
    Tensors(const at::Tensor& tensor) : Value(tensor) {}
    Tensors(std::initializer_list<Value> all) : Value(all) {}
    template <class All, class = decltype(std::declval<const All&>().begin())> Tensors(const All& all) : Value(all) {}
};

// The default of an argument. Python knows it by its address, and nothing reads it.
#define CUDAMAGIC_ABSENT (*(const __cudamagic::pytorch::Value*)__cudamagic::pytorch::absent)
constexpr Word absent = 16;

// Where a request was made. No argument converts to it.
enum class Line : int {};
#define CUDAMAGIC_PLACE \
    __cudamagic::pytorch::Line __line = __cudamagic::pytorch::Line(__builtin_LINE()), \
    const char* __file = __builtin_FILE()
#define CUDAMAGIC_VALUE(name) const __cudamagic::pytorch::Value& name = CUDAMAGIC_ABSENT
#define CUDAMAGIC_VALUES CUDAMAGIC_VALUE(__a), CUDAMAGIC_VALUE(__b), CUDAMAGIC_VALUE(__c), CUDAMAGIC_VALUE(__d)
#define CUDAMAGIC_HERE __line, __file

// `object` is the number of the tensor, or of another of Python's objects, that is asked; 0 for none.
__noinline__ inline long long ask(
    Line line, const char* file, const char* request, long long object, CUDAMAGIC_VALUES, CUDAMAGIC_VALUE(__e)
) {
    long long answer;
    call(0, "cudamagicTorch", &answer, line, file, request, object, &__a, &__b, &__c, &__d, &__e);
    return answer;
}

// For an answer that is an address. One that Python can give only in memory of ours is first a count of bytes.
__noinline__ inline void* locate(Line line, const char* file, const char* request, long long object, Value detail) {
    Word answer = ask(line, file, request, object, detail);
    bool is_a_count = answer && answer < Word(1) << 40;
    return (void*)(is_a_count ? ask(line, file, request, object, detail, Word(malloc(answer))) : answer);
}

inline const char* text(const Value& parts) { return (const char*)locate(Line(), 0, "text", 0, parts); }

[[noreturn]] inline void raise(const Value& message, CUDAMAGIC_PLACE) {
    ask(CUDAMAGIC_HERE, "raise", 0, message);
    __builtin_unreachable();
}
inline void check_failed(const char* condition, const Value& message, CUDAMAGIC_PLACE) {
    ask(CUDAMAGIC_HERE, "check", 0, condition, message);
}

template <class T> T number(Line line, const char* file, long long object) {
    constexpr at::ScalarType type = at::CppTypeToScalarType<T>::value;
    long long bits = ask(line, file, "number", object, type);
    if constexpr (std::is_integral<T>::value) return bits;
    else return __longlong_as_double(bits);
}

}  // namespace pytorch
}  // namespace __cudamagic

#define TORCH_CHECK(condition, ...) \
    if (!(condition)) { __cudamagic::pytorch::check_failed(#condition, {__VA_ARGS__}); }
#define TORCH_CHECK_VALUE TORCH_CHECK
#define TORCH_CHECK_TYPE TORCH_CHECK
#define TORCH_CHECK_INDEX TORCH_CHECK
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define CUDAMAGIC_COMPARED(a, mark, b) \
    TORCH_CHECK((a) mark (b), "Check failed: " #a " " #mark " " #b " (", a, " vs. ", b, ")")
#define TORCH_CHECK_EQ(a, b) CUDAMAGIC_COMPARED(a, ==, b)
#define TORCH_CHECK_NE(a, b) CUDAMAGIC_COMPARED(a, !=, b)
#define TORCH_CHECK_LT(a, b) CUDAMAGIC_COMPARED(a, <, b)
#define TORCH_CHECK_LE(a, b) CUDAMAGIC_COMPARED(a, <=, b)
#define TORCH_CHECK_GT(a, b) CUDAMAGIC_COMPARED(a, >, b)
#define TORCH_CHECK_GE(a, b) CUDAMAGIC_COMPARED(a, >=, b)
#define AT_ERROR(...) __cudamagic::pytorch::raise({__VA_ARGS__})

namespace at {

#define CUDAMAGIC_ASK(request, ...) __cudamagic::pytorch::ask(CUDAMAGIC_HERE, request, __number, ##__VA_ARGS__)

struct Tensor {
    typedef __cudamagic::pytorch::Value __Value;
    long long __number = 0;

    static Tensor __numbered(long long number) {
        Tensor tensor;
        return tensor.__number = number, tensor;
    }

    Tensor() = default;
    // From an array of the notebook, which statements know as a pointer.
    template <class T> Tensor(T* array, CUDAMAGIC_PLACE) { __number = CUDAMAGIC_ASK("array", size_t(array)); }

    bool defined() const { return __number; }

#define CUDAMAGIC_QUERY(Result, name) Result name(CUDAMAGIC_PLACE) const { return Result(CUDAMAGIC_ASK(#name)); }
    CUDAMAGIC_QUERY(int64_t, dim) CUDAMAGIC_QUERY(int64_t, ndimension) CUDAMAGIC_QUERY(int64_t, numel)
    CUDAMAGIC_QUERY(int64_t, element_size) CUDAMAGIC_QUERY(int64_t, itemsize) CUDAMAGIC_QUERY(size_t, nbytes)
    CUDAMAGIC_QUERY(int64_t, storage_offset) CUDAMAGIC_QUERY(ScalarType, scalar_type) CUDAMAGIC_QUERY(bool, is_cuda)
    CUDAMAGIC_QUERY(bool, is_floating_point) CUDAMAGIC_QUERY(bool, is_complex) CUDAMAGIC_QUERY(bool, requires_grad)

    int64_t size(int64_t axis, CUDAMAGIC_PLACE) const { return CUDAMAGIC_ASK("size", axis); }
    int64_t stride(int64_t axis, CUDAMAGIC_PLACE) const { return CUDAMAGIC_ASK("stride", axis); }
    IntArrayRef sizes(CUDAMAGIC_PLACE) const { return __axes(CUDAMAGIC_HERE, "sizes"); }
    IntArrayRef strides(CUDAMAGIC_PLACE) const { return __axes(CUDAMAGIC_HERE, "strides"); }
    bool is_contiguous(const __Value& format = CUDAMAGIC_ABSENT, CUDAMAGIC_PLACE) const {
        return CUDAMAGIC_ASK("is_contiguous", format);
    }
    bool is_same_size(const Tensor& other) const { return sizes() == other.sizes(); }
    bool is_cpu(CUDAMAGIC_PLACE) const { return !is_cuda(CUDAMAGIC_HERE); }
    Device device(CUDAMAGIC_PLACE) const { return DeviceType(is_cuda(CUDAMAGIC_HERE)); }
    DeviceIndex get_device(CUDAMAGIC_PLACE) const { return device(CUDAMAGIC_HERE).index(); }
    Layout layout() const { return kStrided; }
    TypeMeta dtype(CUDAMAGIC_PLACE) const { return {scalar_type(CUDAMAGIC_HERE)}; }
    TypeMeta type(CUDAMAGIC_PLACE) const { return {scalar_type(CUDAMAGIC_HERE), is_cuda(CUDAMAGIC_HERE)}; }
    TensorOptions options(CUDAMAGIC_PLACE) const {
        int bytes = CUDAMAGIC_ASK("options");
        return reinterpret_cast<TensorOptions&>(bytes);
    }

    template <class T = void> T* data_ptr(CUDAMAGIC_PLACE) const {
        constexpr ScalarType type = CppTypeToScalarType<T>::value;
        static_assert(type != ScalarType::Undefined || std::is_void<T>::value, "PyTorch has no data_ptr of this type: "
                      "cast the pointer, as in reinterpret_cast<half*>(x.data_ptr<at::Half>())");
        return (T*)__cudamagic::pytorch::locate(CUDAMAGIC_HERE, "data_ptr", __number, int(type));
    }
    template <class T = void> T* mutable_data_ptr(CUDAMAGIC_PLACE) const { return data_ptr<T>(CUDAMAGIC_HERE); }
    template <class T = void> const T* const_data_ptr(CUDAMAGIC_PLACE) const { return data_ptr<T>(CUDAMAGIC_HERE); }
    template <class T> T* data(CUDAMAGIC_PLACE) const { return data_ptr<T>(CUDAMAGIC_HERE); }
    template <class T> T item(CUDAMAGIC_PLACE) const {
        return __cudamagic::pytorch::number<T>(CUDAMAGIC_HERE, __number);
    }
    Scalar item(CUDAMAGIC_PLACE) const { return item<double>(CUDAMAGIC_HERE); }

    template <class T, size_t Axes> TensorAccessor<T, Axes> accessor(CUDAMAGIC_PLACE) const {
        CUDAMAGIC_ASK("accessor", Axes, sizeof(int64_t));
        return {data_ptr<T>(CUDAMAGIC_HERE), sizes().data(), strides().data()};
    }
#define CUDAMAGIC_PACKED_ACCESSOR(name, DefaultIndex) \
    template <class T, size_t Axes, template <class> class Traits = DefaultPtrTraits, class Index = DefaultIndex> \
    GenericPackedTensorAccessor<T, Axes, Traits, Index> name(CUDAMAGIC_PLACE) const { \
        CUDAMAGIC_ASK("accessor", Axes, sizeof(Index)); \
        GenericPackedTensorAccessor<T, Axes, Traits, Index> packed{data_ptr<T>(CUDAMAGIC_HERE)}; \
        for (size_t axis = 0; axis < Axes; ++axis) { \
            packed.__sizes[axis] = size(axis), packed.__strides[axis] = stride(axis); \
        } \
        return packed; \
    }
    CUDAMAGIC_PACKED_ACCESSOR(packed_accessor32, int) CUDAMAGIC_PACKED_ACCESSOR(packed_accessor64, int64_t)
    CUDAMAGIC_PACKED_ACCESSOR(packed_accessor, int64_t) CUDAMAGIC_PACKED_ACCESSOR(generic_packed_accessor, int64_t)

    // PyTorch itself carries out the operations. headers.py lists those that the cell names.
#define CUDAMAGIC_METHOD(name) \
    Tensor name(CUDAMAGIC_VALUES, CUDAMAGIC_PLACE) const { \
        return __numbered(CUDAMAGIC_ASK("." #name, __a, __b, __c, __d)); \
    }
    CUDAMAGIC_METHODS(CUDAMAGIC_METHOD)

    // These give several tensors, which Python holds as one list.
    static Tensor __element(long long list, int index) {
        return __numbered(__cudamagic::pytorch::ask({}, 0, "element", list, index));
    }
#define CUDAMAGIC_PAIR(name, ...) \
    { \
        long long both = CUDAMAGIC_ASK("." #name, __VA_ARGS__); \
        return std::tuple<T, T>(T::__element(both, 0), T::__element(both, 1)); \
    }
#define CUDAMAGIC_PAIR_METHOD(name) \
    template <class T = Tensor> std::tuple<T, T> name(CUDAMAGIC_VALUES, CUDAMAGIC_PLACE) const \
        CUDAMAGIC_PAIR(name, __a, __b, __c, __d)
#define CUDAMAGIC_AXIS_METHOD(name) \
    template <class T = Tensor> std::tuple<T, T> name(int64_t axis, bool keeps = false, CUDAMAGIC_PLACE) const \
        CUDAMAGIC_PAIR(name, axis, keeps)
#define CUDAMAGIC_SPLIT_METHOD(name) \
    template <class T = Tensor> std::vector<T> name(CUDAMAGIC_VALUES, CUDAMAGIC_PLACE) const { \
        long long list = CUDAMAGIC_ASK("." #name, __a, __b); \
        std::vector<T> parts(__cudamagic::pytorch::ask({}, 0, "length", list)); \
        for (size_t index = 0; index < parts.size(); ++index) parts[index] = __element(list, index); \
        return parts; \
    }
    CUDAMAGIC_PAIRS(CUDAMAGIC_PAIR_METHOD) CUDAMAGIC_PAIRS_ALONG_AN_AXIS(CUDAMAGIC_AXIS_METHOD)
    CUDAMAGIC_SPLITS(CUDAMAGIC_SPLIT_METHOD)

    Tensor __operator(const char* name, const __Value& other) const {
        return __numbered(__cudamagic::pytorch::ask({}, 0, name, __number, other));
    }
#define CUDAMAGIC_OPERATOR(mark, name) \
    Tensor operator mark(const __Value& other) const { return __operator("." #name, other); }
#define CUDAMAGIC_ARITHMETIC_OPERATOR(mark, name, reflected) \
    CUDAMAGIC_OPERATOR(mark, name) CUDAMAGIC_OPERATOR(mark##=, name##_) \
    friend Tensor operator mark(double number, const Tensor& x) { return x.__operator("." #reflected, number); }
    CUDAMAGIC_ARITHMETIC_OPERATOR(+, add, add) CUDAMAGIC_ARITHMETIC_OPERATOR(-, sub, __rsub__)
    CUDAMAGIC_ARITHMETIC_OPERATOR(*, mul, mul) CUDAMAGIC_ARITHMETIC_OPERATOR(/, div, __rtruediv__)
    CUDAMAGIC_OPERATOR(<, lt) CUDAMAGIC_OPERATOR(<=, le) CUDAMAGIC_OPERATOR(>, gt) CUDAMAGIC_OPERATOR(>=, ge)
    CUDAMAGIC_OPERATOR(==, eq) CUDAMAGIC_OPERATOR(!=, ne)
    Tensor operator-() const { return __operator(".neg", CUDAMAGIC_ABSENT); }
    Tensor operator[](int64_t index) const { return __operator(".__getitem__", index); }

    // As in PyTorch, assigning to a temporary, such as `x[0]`, writes its elements.
    Tensor& operator=(const Tensor&) & = default;
    Tensor operator=(const Tensor& other) && { return __operator(".copy_", other); }
    Tensor operator=(double number) && { return __operator(".fill_", number); }
    Tensor(const Tensor&) = default;

    IntArrayRef __axes(__cudamagic::pytorch::Line __line, const char* __file, const char* request) const {
        return {(const int64_t*)__cudamagic::pytorch::locate(CUDAMAGIC_HERE, request, __number, 0), size_t(dim())};
    }
};
typedef ArrayRef<Tensor> TensorList;

#define CUDAMAGIC_TAKING(First, name) \
    inline Tensor name(const __cudamagic::pytorch::First& first, CUDAMAGIC_VALUES, CUDAMAGIC_PLACE) { \
        return Tensor::__numbered(__cudamagic::pytorch::ask(CUDAMAGIC_HERE, "." #name, 0, first, __a, __b, __c, __d)); \
    }
#define CUDAMAGIC_FUNCTION(name) CUDAMAGIC_TAKING(Tensors, name)
#define CUDAMAGIC_FACTORY(name) CUDAMAGIC_TAKING(Value, name)
CUDAMAGIC_FUNCTIONS(CUDAMAGIC_FUNCTION) CUDAMAGIC_FACTORIES(CUDAMAGIC_FACTORY)

#define CUDAMAGIC_AS_METHOD(name) \
    inline auto name(const Tensor& tensor, CUDAMAGIC_VALUES, CUDAMAGIC_PLACE) { \
        return tensor.name(__a, __b, __c, __d, CUDAMAGIC_HERE); \
    }
#define CUDAMAGIC_AS_AXIS_METHOD(name) \
    inline auto name(const Tensor& tensor, int64_t axis, bool keeps = false, CUDAMAGIC_PLACE) { \
        return tensor.name(axis, keeps, CUDAMAGIC_HERE); \
    }
CUDAMAGIC_PAIRS(CUDAMAGIC_AS_METHOD) CUDAMAGIC_SPLITS(CUDAMAGIC_AS_METHOD)
CUDAMAGIC_PAIRS_ALONG_AN_AXIS(CUDAMAGIC_AS_AXIS_METHOD)

inline Device device_of(const Tensor& tensor) { return tensor.device(); }
inline const char* toString(ScalarType type) { return __cudamagic::pytorch::text({type}); }

}  // namespace at

inline __cudamagic::pytorch::Value::Value(const at::Tensor& tensor) : tag(Object), word(tensor.__number) {}

namespace c10 { using at::Scalar, at::TensorOptions, at::toString; }

namespace __cudamagic {
namespace pytorch {

// An array of the notebook, where the statements use it as a tensor. It lasts, since a parameter may refer to it.
template <class T> at::Tensor& variable(T* array, CUDAMAGIC_PLACE) { return *new at::Tensor(array, CUDAMAGIC_HERE); }

}  // namespace pytorch
}  // namespace __cudamagic

#ifdef CUDAMAGIC_HAS_iostream
inline std::ostream& operator<<(std::ostream& out, const __cudamagic::pytorch::Value& value) {
    return out << __cudamagic::pytorch::text({"", value});
}
#endif

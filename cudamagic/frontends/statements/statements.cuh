// Comes before a cell with statements. They run as one thread of the CPU engine, and what they do lands in a log.
// The layouts here are mirrored in log.py. What a launch calls is kept short: it is translated whenever they change.

// NVRTC has no host code, so a host function becomes a device function of the planning thread.
#undef __host__
#define __host__

// Pauses the thread, while Python reads the log and answers the call that ends it.
extern "C" __device__ void __cudamagic_host();

namespace __cudamagic {

typedef unsigned long long Word;

enum Kind { Launch = 1, Call, Print, Variable };
enum Ending {
    Return, Exit, Throw, TooManySteps, TooManyBytes, TooManyPrints, UnknownSize, NoSuchItem, OutsideVector, VectorTooLarge
};

// Ends the statements, for an index that a tuple of the notebook does not have.
inline int no_such_item(int index);

// Remembers the sizes that it was given, before their cut to 32 bits.
struct dim3 : ::dim3 {
    double given[3];

    template <class X = unsigned, class Y = unsigned, class Z = unsigned, class = decltype(double(X()))>
    constexpr dim3(X x = 1, Y y = 1, Z z = 1) : ::dim3(x, y, z), given{double(x), double(y), double(z)} {}
    constexpr dim3(const ::dim3& other) : dim3(other.x, other.y, other.z) {}
    constexpr dim3(uint3 other) : dim3(other.x, other.y, other.z) {}
    // For a tuple of the notebook.
    constexpr int operator[](int at) const { return at == 0 ? x : at == 1 ? y : at == 2 ? z : no_such_item(at); }
};

// A tuple of the notebook whose items a dim3 cannot hold, such as weights or offsets. As a size it is still checked.
template <class T> struct Tuple {
    T x, y, z;

    constexpr Tuple(T x, T y = 1, T z = 1) : x(x), y(y), z(z) {}
    constexpr T operator[](int at) const { return at == 0 ? x : at == 1 ? y : at == 2 ? z : no_such_item(at); }
    constexpr operator dim3() const { return {x, y, z}; }
};

struct Record {
    unsigned kind, site;
    Word length;  // of a launch, with whatever was logged while its arguments were evaluated
};

// The kernel's parameter bytes follow.
struct LaunchRecord : Record {
    Word kernel;
    double shared;
    const void *stream, *unused;
    dim3 grid, block;
};

// The extremes of what one argument of one launch was, before its conversion to the parameter's type.
struct Extremes {
    long long lowest;
    Word highest;
    double lowest_real, highest_real, fraction;
};

struct State {
    char* cursor;
    char* end;
    Extremes* extremes;
    char* after_print;
    Word steps_left, prints_left;
    int ending, status;
    long long index;  // these two say more about a vector's ending
    Word size;
};

}  // namespace __cudamagic

__device__ __cudamagic::State __cudamagic_state;

namespace __cudamagic {

inline void finish(int status, Ending ending = Exit) {
    __cudamagic_state.ending = ending;
    __cudamagic_state.status = status;
    asm volatile("exit;");
}

// Stands for a size that an assignment has left unknown. `token` is the index of its variable in the statements.
inline int unknown_size(int token) { return finish(token, UnknownSize), 0; }

inline int no_such_item(int index) { return finish(index, NoSuchItem), 0; }

// The log starts as zeros, and has room for one more record beyond its end.
inline void* append(Kind kind, Word size) {
    char* record = __cudamagic_state.cursor;
    bool fits = size <= Word(__cudamagic_state.end - record);
    if (!fits | !__cudamagic_state.steps_left--) finish(0, Ending(TooManyBytes - fits));
    __cudamagic_state.cursor = record + ((size + 15) & ~Word(15));
    ((Record*)record)->kind = kind;
    return record;
}

// `k<<<a, b, c>>>` becomes `k<<<1, 1, configure(site, a, b, c)>>>`.
inline int configure(int site, const dim3& grid, const dim3& block, double shared = 0, const void* stream = 0) {
    LaunchRecord* record = (LaunchRecord*)__cudamagic_state.cursor;
    record->site = site;
    record->grid = grid;
    record->block = block;
    record->shared = shared;
    record->stream = stream;
    return 0;
}

inline void note_signed(int slot, long long value) {
    Extremes& extremes = __cudamagic_state.extremes[slot];
    if (value < extremes.lowest) extremes.lowest = value;
    if (value > 0 && Word(value) > extremes.highest) extremes.highest = value;
}
inline void note_unsigned(int slot, Word value) {
    Extremes& extremes = __cudamagic_state.extremes[slot];
    if (value > extremes.highest) extremes.highest = value;
}
inline void note_real(int slot, double value) {
    Extremes& extremes = __cudamagic_state.extremes[slot];
    if (value < extremes.lowest_real) extremes.lowest_real = value;
    if (value > extremes.highest_real) extremes.highest_real = value;
    if (value != double((long long)value)) extremes.fraction = value;
}

// Each argument of a launch passes through one of these.
template <class T> T seen(int, T value) { return value; }
inline ::dim3 seen(int, dim3 value) { return value; }
inline int seen(int slot, int value) { return note_signed(slot, value), value; }
inline long seen(int slot, long value) { return note_signed(slot, value), value; }
inline long long seen(int slot, long long value) { return note_signed(slot, value), value; }
inline unsigned seen(int slot, unsigned value) { return note_unsigned(slot, value), value; }
inline unsigned long seen(int slot, unsigned long value) { return note_unsigned(slot, value), value; }
inline Word seen(int slot, Word value) { return note_unsigned(slot, value), value; }
inline float seen(int slot, float value) { return note_real(slot, value), value; }
inline double seen(int slot, double value) { return note_real(slot, value), value; }

// An array as an argument. Whether it suits the parameter is decided afterwards, by layout.
struct AnyPointer {
    void* address;
    template <class T> operator T*() const { return (T*)address; }
};

// Stands for a Python value that is packed into the parameter afterwards. It reads as zeros.
struct AnyValue {
    template <class T> operator T() const { return *(T*)__cudamagic_state.cursor; }
};

// The element of an array whose type has no name in C++.
template <int Size> struct Element { char bytes[Size]; };

}  // namespace __cudamagic

// NVRTC lowers `<<<>>>` to these two: it stores the arguments in the buffer that the first returns.
// In the planning thread, the low half of a kernel's address is the size of its parameters.
#ifdef CUDAMAGIC_KERNELS_LAUNCH  // then the plain names are those of children.cuh
#define CUDAMAGIC_OWN(name) __cudamagic_##name
#else
#define CUDAMAGIC_OWN(name) name
#endif
extern "C" __noinline__ void* CUDAMAGIC_OWN(cudaGetParameterBufferV2)(void* kernel, dim3 grid, dim3 block, unsigned shared) {
    using __cudamagic::LaunchRecord;
#ifdef CUDAMAGIC_LAUNCHES_AS_TYPED  // some are in a header, which is not rewritten
    if (!((LaunchRecord*)__cudamagic_state.cursor)->site) __cudamagic::configure(0, grid, block, shared);
#endif
    LaunchRecord* record = (LaunchRecord*)append(__cudamagic::Launch, sizeof(LaunchRecord) + unsigned(size_t(kernel)));
    record->kernel = size_t(kernel);
    return record + 1;
}

extern "C" __noinline__ int CUDAMAGIC_OWN(cudaLaunchDeviceV2)(void* parameters, struct CUstream_st*) {
    __cudamagic::LaunchRecord* record = (__cudamagic::LaunchRecord*)parameters - 1;
    record->length = __cudamagic_state.cursor - (char*)record;
#ifdef CUDAMAGIC_SHARES_MEMORY  // the launch must be given managed memory as it is now
    __cudamagic_host();
#endif
    return 0;
}

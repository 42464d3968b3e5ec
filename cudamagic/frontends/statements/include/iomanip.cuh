// The manipulators of <ios> and <iomanip>. It follows iostream.cuh.

namespace std {

// Sets one field of the stream.
template <class T, T ostream::*Field> struct __setting {
    T value;
    friend ostream& operator<<(ostream& stream, __setting setting) { return stream.*Field = setting.value, stream; }
};
#define CUDAMAGIC_SETTING(field) __setting<decltype(ostream::field), &ostream::field>

constexpr CUDAMAGIC_SETTING(__width) setw(int width) { return {width}; }
constexpr CUDAMAGIC_SETTING(__precision) setprecision(int digits) { return {digits}; }
constexpr CUDAMAGIC_SETTING(__real) fixed{'f'}, scientific{'e'}, defaultfloat{'g'};
constexpr CUDAMAGIC_SETTING(__base) dec{'u'}, hex{'x'}, oct{'o'};
constexpr CUDAMAGIC_SETTING(__is_left) left{true}, right{false};
constexpr CUDAMAGIC_SETTING(__spells_bools) boolalpha{true}, noboolalpha{false};

constexpr struct __flush {
    friend ostream& operator<<(ostream& stream, __flush) { return stream; }
} flush{};

}  // namespace std

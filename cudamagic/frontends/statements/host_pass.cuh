// Comes before the cell when its statements are compiled a second time, for the host alone.

// CUDA's pow(float, int) is a float. In standard C++ it is a double.
template <class T, class U, class... None>
auto __cudamagic_pow(T base, U power, None...) -> decltype(pow(base, power)) { return pow(base, power); }
inline double __cudamagic_pow(float base, int power) { return pow(double(base), double(power)); }
namespace std { using ::__cudamagic_pow; }
#define pow(...) __cudamagic_pow(__VA_ARGS__)

// Also <thrust/complex.h>, which NVRTC cannot compile. Both are libcu++'s complex, whose layout is the same.
#ifndef CUDAMAGIC_COMPLEX
#define CUDAMAGIC_COMPLEX

#include <cuda/std/complex>

// Only for complex arguments, and less specialised than libcu++'s own, so `using namespace` makes no call ambiguous.
#define CUDAMAGIC_OF_COMPLEX(name) \
    template <class Z, class = typename Z::value_type> __device__ auto name(const Z& z) { \
        return ::cuda::std::name(z); \
    }
#define CUDAMAGIC_COMPLEX_NAMES \
    using ::cuda::std::complex; \
    using ::cuda::std::polar; \
    CUDAMAGIC_OF_COMPLEX(real) CUDAMAGIC_OF_COMPLEX(imag) CUDAMAGIC_OF_COMPLEX(abs) CUDAMAGIC_OF_COMPLEX(arg) \
    CUDAMAGIC_OF_COMPLEX(norm) CUDAMAGIC_OF_COMPLEX(conj) CUDAMAGIC_OF_COMPLEX(proj) CUDAMAGIC_OF_COMPLEX(sqrt) \
    CUDAMAGIC_OF_COMPLEX(exp) CUDAMAGIC_OF_COMPLEX(log) CUDAMAGIC_OF_COMPLEX(log10) \
    CUDAMAGIC_OF_COMPLEX(sin) CUDAMAGIC_OF_COMPLEX(cos) CUDAMAGIC_OF_COMPLEX(tan) \
    CUDAMAGIC_OF_COMPLEX(sinh) CUDAMAGIC_OF_COMPLEX(cosh) CUDAMAGIC_OF_COMPLEX(tanh) \
    CUDAMAGIC_OF_COMPLEX(asin) CUDAMAGIC_OF_COMPLEX(acos) CUDAMAGIC_OF_COMPLEX(atan) \
    CUDAMAGIC_OF_COMPLEX(asinh) CUDAMAGIC_OF_COMPLEX(acosh) CUDAMAGIC_OF_COMPLEX(atanh) \
    template <class Z, class Power, \
              class = typename ::cuda::std::conditional_t<::cuda::std::is_arithmetic_v<Z>, Power, Z>::value_type> \
    __device__ auto pow(const Z& z, const Power& power) { return ::cuda::std::pow(z, power); }
namespace std { CUDAMAGIC_COMPLEX_NAMES }
namespace thrust { CUDAMAGIC_COMPLEX_NAMES }
#undef CUDAMAGIC_COMPLEX_NAMES
#undef CUDAMAGIC_OF_COMPLEX

#endif

// Comes before every cell: what nvcc's implicit cuda_runtime.h brings in from the C library.
#include <float.h>
#include <limits.h>
#ifndef CUDAMAGIC_NO_MATH
#include <math.h>
#include <cudamagic_builtins.h>
#endif
#include <stdlib.h>
#ifndef CUDAMAGIC_NO_STDINT
#include <stdint.h>
#endif

#ifdef CUDAMAGIC_TYPE_TRAITS_FIRST  // for code that uses it without an #include, as CUDA 12's CUB does
#include <type_traits>
#endif

#ifndef CUDART_VERSION
#define CUDART_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif

// Programmatic dependent launch, which nvcc's headers have and NVRTC's lack. Before 9.0, launches never overlap.
template <class = void> __device__ void cudaGridDependencySynchronize() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
template <class = void> __device__ void cudaTriggerProgrammaticLaunchCompletion() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#ifdef __CUDACC_DEBUG__  // a cell's own text never sees that macro
#define CUDAMAGIC_DEBUG_BUILD
#endif

#if defined(__CUDACC_DEBUG__) && CUDART_VERSION > 13000
#include <cudamagic_dot_products.h>
#endif

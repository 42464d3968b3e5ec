// nvcc includes <cuda_runtime.h> ahead of every source file, and finds this one before the toolkit's.
#pragma once
#pragma GCC system_header

#include_next <cuda_runtime.h>

#if defined(__cplusplus) && CUDART_VERSION >= 13000
#include "cudamagic_dropped.h"
#endif

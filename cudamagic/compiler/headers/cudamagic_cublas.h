// Stands for cuBLAS's headers. Kernels can use only the number types that those include, and files rely on that.
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// PyTorch's own cuBLAS handle. It follows types.cuh and the declarations of cuBLAS.

namespace c10 { namespace cuda {

inline cublasHandle_t getCurrentCUDABlasHandle() {
    static cublasHandle_t handle;
    if (!handle) __cudamagic::runtime::cublasCreate(0, &handle);
    return handle;
}

} }  // namespace c10::cuda

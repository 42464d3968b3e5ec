// The one part of the driver API that statements have: tiled tensor maps, and the ways to look that function up.
// It follows runtime.cuh. The numbers are those of NVIDIA's cuda.h.

#include <cuda.h>

#ifdef __CUDACC_RTC_MINIMAL__  // otherwise these are built in
enum cudaGetDriverEntryPointFlags { cudaEnableDefault, cudaEnableLegacyStream, cudaEnablePerThreadDefaultStream };
enum cudaDriverEntryPointQueryResult { cudaDriverEntryPointSuccess, cudaDriverEntryPointSymbolNotFound };
#endif

#define CUDAAPI
typedef unsigned cuuint32_t;
typedef unsigned long long cuuint64_t;  // uint64_t is this here
enum CUresult { CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_NOT_SUPPORTED = 801, CUDA_ERROR_UNKNOWN = 999 };
enum CUdriverProcAddress_flags { CU_GET_PROC_ADDRESS_DEFAULT };
enum CUdriverProcAddressQueryResult { CU_GET_PROC_ADDRESS_SUCCESS, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND };

#define CUDAMAGIC_TYPE(name) CU_TENSOR_MAP_DATA_TYPE_##name
enum CUtensorMapDataType {
    CUDAMAGIC_TYPE(UINT8), CUDAMAGIC_TYPE(UINT16), CUDAMAGIC_TYPE(UINT32), CUDAMAGIC_TYPE(INT32),
    CUDAMAGIC_TYPE(UINT64), CUDAMAGIC_TYPE(INT64), CUDAMAGIC_TYPE(FLOAT16), CUDAMAGIC_TYPE(FLOAT32),
    CUDAMAGIC_TYPE(FLOAT64), CUDAMAGIC_TYPE(BFLOAT16), CUDAMAGIC_TYPE(FLOAT32_FTZ), CUDAMAGIC_TYPE(TFLOAT32),
    CUDAMAGIC_TYPE(TFLOAT32_FTZ), CUDAMAGIC_TYPE(16U4_ALIGN8B), CUDAMAGIC_TYPE(16U4_ALIGN16B),
    CUDAMAGIC_TYPE(16U6_ALIGN16B)
};
enum CUtensorMapInterleave { CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_INTERLEAVE_16B, CU_TENSOR_MAP_INTERLEAVE_32B };
enum CUtensorMapSwizzle {
    CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B,
    CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B, CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B_FLIP_8B, CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B
};
enum CUtensorMapL2promotion {
    CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_64B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
    CU_TENSOR_MAP_L2_PROMOTION_L2_256B
};
enum CUtensorMapFloatOOBfill { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA };

inline CUresult cuTensorMapEncodeTiled(
    CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address, const cuuint64_t* sizes,
    const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t* steps, CUtensorMapInterleave interleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill
) {
    return CUresult(__cudamagic::call(
        0, "cuTensorMapEncodeTiled", map, type, rank, address, sizes, strides, box, steps, interleave, swizzle,
        promotion, fill
    ));
}
typedef decltype(&cuTensorMapEncodeTiled) PFN_cuTensorMapEncodeTiled, PFN_cuTensorMapEncodeTiled_v12000;

inline CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
inline CUresult cuGetErrorName(CUresult error, const char** text) {
    return *text = error ? "CUDA_ERROR_UNKNOWN" : "CUDA_SUCCESS", CUDA_SUCCESS;
}
inline CUresult cuGetErrorString(CUresult error, const char** text) {
    return *text = error ? "unknown error" : "no error", CUDA_SUCCESS;
}

// Python refuses any other symbol.
inline CUresult cuGetProcAddress(
    const char* symbol, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult* status = 0
) {
    __cudamagic::call(0, "cuGetProcAddress", symbol);
    *function = (void*)cuTensorMapEncodeTiled;
    if (status) *status = CU_GET_PROC_ADDRESS_SUCCESS;
    return CUDA_SUCCESS;
}
inline cudaError_t cudaGetDriverEntryPointByVersion(
    const char* symbol, void** function, unsigned version, cuuint64_t flags, cudaDriverEntryPointQueryResult* status = 0
) {
    if (status) *status = cudaDriverEntryPointSuccess;
    return cudaError_t(cuGetProcAddress(symbol, function, version, flags));
}
inline cudaError_t cudaGetDriverEntryPoint(
    const char* symbol, void** function, cuuint64_t flags, cudaDriverEntryPointQueryResult* status = 0
) {
    return cudaGetDriverEntryPointByVersion(symbol, function, CUDA_VERSION, flags, status);
}

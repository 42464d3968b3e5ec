// Lets the branches that code keeps for old cards compile for a newer one that stands in for them.
#if __CUDA_ARCH__ < 700  // the warp functions without a mask
#define __any(...) __any_sync(__activemask(), __VA_ARGS__)
#define __all(...) __all_sync(__activemask(), __VA_ARGS__)
#define __ballot(...) __ballot_sync(__activemask(), __VA_ARGS__)
#define __shfl(...) __shfl_sync(__activemask(), __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(__activemask(), __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(__activemask(), __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(__activemask(), __VA_ARGS__)
#endif

#if __CUDA_ARCH__ < 600  // code defines its own atomicAdd for double, which must not clash with the compiler's
template <class Total, class Value> __device__ Total cudamagic_atomic_add(Total* total, Value value) {
    return atomicAdd(total, value);
}
#define atomicAdd cudamagic_atomic_add
#endif

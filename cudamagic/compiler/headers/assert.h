// NVRTC has assert built in.
#if defined(NDEBUG)
#undef assert
#define assert(condition) ((void)0)
#define CUDAMAGIC_ASSERT_WAS_OFF
#elif defined(CUDAMAGIC_ASSERT_WAS_OFF)
#undef assert
#define assert(condition) ((condition) ? (void)0 : __assertfail(#condition, __FILE__, __LINE__, __func__, sizeof(char)))
#endif

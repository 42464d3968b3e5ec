// PyTorch's way to join values into a text. It follows include/string.cuh.

namespace c10 {
template <class... T> std::string str(const T&... parts) { return __cudamagic::pytorch::text({parts...}); }
}

// On Linux int64_t is long, and extensions mix the two, as in a kernel's `long*` that is given data_ptr<int64_t>().
typedef long __cudamagic_long;
namespace std { using ::__cudamagic_long; }
#define int64_t __cudamagic_long

// A template for Python's string.Template: the function that holds a cell's statements.
// Only the -G build makes it a kernel. The optimised one still needs it, to instantiate the kernels that it launches.
$types

extern "C"
#ifdef CUDAMAGIC_DEBUG_BUILD
__global__
#else
__device__
#endif
void __cudamagic_statements(const unsigned long long* __cudamagic_inputs) {
    typedef __cudamagic::dim3 dim3;
$variables
    {
$statements
    ;}
}

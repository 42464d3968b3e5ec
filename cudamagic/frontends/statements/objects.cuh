// NVRTC will not lower a launch whose argument has a copy constructor or a destructor of its own, as __half2 has.
// This does what nvcc's host code does with one: it constructs each parameter, then copies its bytes.

namespace __cudamagic {

template <class... Parameters>
struct Launcher {
    char* buffer;

    void put(size_t&) const {}
    template <class T, class... Rest>
    void put(size_t& offset, const T* first, const Rest*... rest) const {
        offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T);
        for (size_t index = 0; index < sizeof(T); ++index) buffer[offset++] = ((const char*)first)[index];
        put(offset, rest...);
    }

    void operator()(Parameters... arguments) const {
        size_t offset = 0;
        put(offset, &arguments...);
        cudaLaunchDeviceV2(buffer, 0);
    }
};

// `k<<<a, b>>>(x)` becomes `launcher(k, configure(site, a, b))(x)`.
template <class... Parameters>
Launcher<Parameters...> launcher(void (*kernel)(Parameters...), int) {
    return {(char*)cudaGetParameterBufferV2((void*)kernel, 1, 1, 0)};
}

}  // namespace __cudamagic

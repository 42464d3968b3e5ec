// snprintf and sprintf. It follows runtime.cuh: Python does the formatting, as it does for printf.

namespace __cudamagic {

// Laid out as the compiler lays out the arguments of printf.
template <size_t Count> struct Arguments {
    Word words[Count + 1];
    size_t size;

    template <class T> void add(T value) {
        size = (size + sizeof(+value) - 1) / sizeof(+value) * sizeof(+value);
        *(decltype(+value)*)((char*)words + size) = +value;
        size += sizeof(+value);
    }
    void add(float value) { add(double(value)); }
};

template <class... T> int format(char* buffer, size_t room, const char* text, T... values) {
    Arguments<sizeof...(T)> arguments{};
    bool in_order[] = {true, (arguments.add(values), true)...};
    int length = !in_order[0];
    call(0, "cudamagicFormat", &length, buffer, room, text, arguments.words);
    return length;
}

}  // namespace __cudamagic

template <class... T> int snprintf(char* buffer, size_t room, const char* text, T... values) {
    return __cudamagic::format(buffer, room, text, values...);
}
template <class... T> int sprintf(char* buffer, const char* text, T... values) {
    return __cudamagic::format(buffer, -1, text, values...);
}

namespace std {
using ::snprintf;
using ::sprintf;
}

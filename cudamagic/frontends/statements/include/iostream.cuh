// std::cout and std::cerr. It follows output.cuh.

namespace std {

struct ostream {
    bool __is_error;
    int __width, __precision;
    char __real, __base;  // printf's letters
    char __fill;
    void* __text;  // the std::string that it writes to, if any
    bool __is_left, __spells_bools;

    // `rest` is what follows the width in printf's conversion. The width lasts for one value.
    template <class... T> ostream& __put(const char* rest, T... value) {
        char conversion[8] = {'%', '*'};
        for (char* next = conversion + 2; *rest;) *next++ = *rest++;
#ifdef CUDAMAGIC_HAS_string
        if (__text || (__width && __fill != ' ')) return *this << __formatted(conversion, 0, value...);
#endif
        fprintf(__is_error ? stderr : stdout, conversion, __is_left ? -__width : __width, value...);
        __width = 0;
        return *this;
    }
    ostream& __whole(unsigned long long value, bool has_sign = false) {
        char rest[] = {'l', 'l', has_sign ? 'd' : __base, 0};
        return __put(rest, value);
    }

    ostream& operator<<(const char* text) { return __put("s", text); }
    ostream& operator<<(char letter) { return __put("c", letter); }
    ostream& operator<<(signed char letter) { return __put("c", letter); }
    ostream& operator<<(unsigned char letter) { return __put("c", letter); }
    ostream& operator<<(bool value) { return __spells_bools ? __put("s", value ? "true" : "false") : __whole(value); }
    ostream& operator<<(int value) { return __base == 'u' ? __whole(value, true) : __whole(unsigned(value)); }
    ostream& operator<<(long value) { return __whole(value, __base == 'u'); }
    ostream& operator<<(long long value) { return __whole(value, __base == 'u'); }
    ostream& operator<<(unsigned value) { return __whole(value); }
    ostream& operator<<(unsigned long value) { return __whole(value); }
    ostream& operator<<(unsigned long long value) { return __whole(value); }
    ostream& operator<<(const void* pointer) { return pointer ? __put("p", pointer) : __whole(0); }
    ostream& operator<<(double value) {
        char rest[] = {'.', '*', __real, 0};
        return __put(rest, __precision, value);
    }
#ifdef CUDAMAGIC_HAS_string
    ostream& operator<<(const string& text) {
        string padding(__width > int(text.size()) ? __width - text.size() : 0, __fill);
        string padded = __is_left ? text + padding : padding + text;
        __width = 0;
        return __text ? (*(string*)__text += padded, *this) : __put("s", padded.c_str());
    }
#endif
    ostream& flush() { return *this; }
    int precision() const { return __precision; }
    int precision(int digits) {
        int earlier = __precision;
        return __precision = digits, earlier;
    }
};
static ostream cout{false, 0, 6, 'g', 'u', ' '}, cerr{true, 0, 6, 'g', 'u', ' '};
constexpr char endl = '\n';

}  // namespace std

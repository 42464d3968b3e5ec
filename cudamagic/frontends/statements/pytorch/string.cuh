// As much of std::string as an extension needs for its options and messages. Its text is never changed or freed.

namespace std {

class string {
    const char* __text = "";

public:
    string() = default;
    string(const char* text) : __text(text) {}

    const char* c_str() const { return __text; }
    size_t size() const { return strlen(__text); }
    size_t length() const { return size(); }
    bool empty() const { return !*__text; }
    char operator[](size_t index) const { return __text[index]; }
    string& operator+=(const string& other) { return *this = *this + other; }

    friend bool operator==(const string& a, const string& b) { return !strcmp(a.__text, b.__text); }
    friend bool operator!=(const string& a, const string& b) { return !(a == b); }
    friend string operator+(const string& a, const string& b) {
        return __cudamagic::pytorch::text({a.__text, b.__text});
    }
};

template <class T> string to_string(T number) { return __cudamagic::pytorch::text({number}); }

}  // namespace std

namespace c10 {
template <class... T> std::string str(const T&... parts) { return __cudamagic::pytorch::text({parts...}); }
}

// std::string. It follows stdlib.cuh, format.cuh and vector.cuh.

#define CUDAMAGIC_HAS_string

namespace std {

class string {
    vector<char> __letters;  // and a zero after them, unless there has never been one

public:
    typedef char value_type, *iterator;
    typedef const char* const_iterator;
    typedef size_t size_type;
    static constexpr size_t npos = size_t(-1);

    string() = default;
    string(const char* text) { append(text, strlen<>(text)); }
    string(const char* text, size_t length) { append(text, length); }
    string(size_t count, char letter) { resize(count, letter); }

    size_t size() const { return __letters.empty() ? 0 : __letters.size() - 1; }
    size_t length() const { return size(); }
    bool empty() const { return !size(); }
    const char* c_str() const { return __letters.empty() ? "" : __letters.data(); }
    const char* data() const { return c_str(); }
    char* data() { return __letters.data(); }
    const char* begin() const { return c_str(); }
    const char* end() const { return begin() + size(); }
    char* begin() { return data(); }
    char* end() { return begin() + size(); }
    __forceinline__ char operator[](size_t index) const { return index == size() ? 0 : __letters[index]; }
    __forceinline__ char& operator[](size_t index) { return __letters[index]; }
    __forceinline__ char front() const { return (*this)[0]; }
    __forceinline__ char back() const { return (*this)[size() - 1]; }

    void resize(size_t length, char letter = 0) {
        __letters.resize(size()), __letters.resize(length, letter), __letters.push_back(0);
    }
    void reserve(size_t length) { __letters.reserve(length + 1); }
    void clear() { __letters.clear(); }
    void push_back(char letter) { resize(size() + 1, letter); }
    void pop_back() { resize(size() - 1); }
    string& append(const char* text, size_t length) {
        if (__letters.empty()) __letters.push_back(0);
        return __letters.insert(end(), text, text + length), *this;
    }
    string& append(size_t count, char letter) { return resize(size() + count, letter), *this; }
    string& append(const string& other) { return append(other.c_str(), other.size()); }
    string& operator+=(const string& other) { return append(other); }
    string& operator+=(char letter) { return append(1, letter); }

    __forceinline__ string substr(size_t start = 0, size_t most = npos) const {
        (*this)[start];  // which checks it
        return string(c_str() + start, most < size() - start ? most : size() - start);
    }
    size_t find(const string& part, size_t start = 0) const {
        for (; start <= size() && part.size() <= size() - start; ++start) {
            if (!memcmp<>(c_str() + start, part.c_str(), part.size())) return start;
        }
        return npos;
    }
    size_t find(char letter, size_t start = 0) const { return find(string(1, letter), start); }
    int compare(const string& other) const {
        int order = memcmp<>(c_str(), other.c_str(), size() < other.size() ? size() : other.size());
        return order ? order : int(size() - other.size());
    }

    friend string operator+(string a, const string& b) { return a += b; }
    friend string operator+(string a, char b) { return a += b; }
    friend string operator+(char a, const string& b) { return string(1, a) += b; }
#define CUDAMAGIC_ORDER(mark) friend bool operator mark(const string& a, const string& b) { return a.compare(b) mark 0; }
    CUDAMAGIC_ORDER(==) CUDAMAGIC_ORDER(!=) CUDAMAGIC_ORDER(<) CUDAMAGIC_ORDER(>) CUDAMAGIC_ORDER(<=) CUDAMAGIC_ORDER(>=)
#undef CUDAMAGIC_ORDER
};

template <class... T> string __formatted(const char* text, T... values) {
    char start[64];
    size_t length = __cudamagic::format(start, sizeof start, text, values...);
    if (length < sizeof start) return string(start, length);
    string whole(length, ' ');
    return __cudamagic::format(whole.data(), length + 1, text, values...), whole;
}

template <class T> string to_string(T number) {
    if (is_floating_point<T>::value) return __formatted("%f", double(number));
    return __formatted(is_unsigned<T>::value ? "%llu" : "%lld", (long long)number);
}

}  // namespace std

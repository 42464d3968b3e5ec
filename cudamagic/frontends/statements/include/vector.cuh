// std::vector, on the statements' heap. Its iterators are plain pointers, and every index is checked.

#include <algorithm>
#include <type_traits>

namespace __cudamagic {

// It traps, where other endings exit, so that the engine says on which line.
__forceinline__ void fail(Ending ending, long long index, Word size) {
    __cudamagic_state.ending = ending;
    __cudamagic_state.index = index;
    __cudamagic_state.size = size;
    asm volatile("trap;");
}

}  // namespace __cudamagic

namespace std {

template <class T> class vector {
    T* __items = nullptr;
    size_t __size = 0, __capacity = 0;

    template <class Iterator> using __if_iterator = enable_if_t<!is_arithmetic<Iterator>::value && !is_enum<Iterator>::value>;

    __forceinline__ T& __checked(size_t index) const {
        if (index >= __size) __cudamagic::fail(__cudamagic::OutsideVector, index, __size);
        return __items[index];
    }
    void __make_room(size_t size) {
        if (size > __capacity) reserve(size > 2 * __capacity ? size : 2 * __capacity);
    }
    void __truncate(size_t size) {
        if (!__has_trivial_destructor(T)) {
            for (size_t i = size; i < __size; ++i) __items[i].~T();
        }
        if (size < __size) __size = size;
    }
    static void __relocate(T* to, T* from) {
        new (to) T(static_cast<T&&>(*from));
        from->~T();
    }

public:
    typedef T value_type, *pointer, *iterator, &reference;
    typedef const T *const_pointer, *const_iterator, &const_reference;
    typedef size_t size_type;
    typedef ptrdiff_t difference_type;

    vector() = default;
    explicit vector(size_t size) { resize(size); }
    vector(size_t size, const T& value) { resize(size, value); }
    template <class Iterator, class = __if_iterator<Iterator>> vector(Iterator first, Iterator last) {
        reserve(last - first);
        for (; first != last; ++first) new (__items + __size++) T(*first);
    }
    vector(initializer_list<T> all) : vector(all.begin(), all.end()) {}
    vector(const vector& other) : vector(other.begin(), other.end()) {}
    vector(vector&& other) { swap(other); }
    ~vector() {
        __truncate(0);
        if (__items) free(__items);
    }

    vector& operator=(const vector& other) {
        if (this != &other) assign(other.begin(), other.end());
        return *this;
    }
    vector& operator=(vector&& other) { return vector(static_cast<vector&&>(other)).swap(*this), *this; }
    vector& operator=(initializer_list<T> all) { return assign(all), *this; }
    void assign(size_t size, T value) { clear(), resize(size, value); }
    void assign(initializer_list<T> all) { assign(all.begin(), all.end()); }
    template <class Iterator, class = __if_iterator<Iterator>> void assign(Iterator first, Iterator last) {
        clear(), reserve(last - first);
        for (; first != last; ++first) new (__items + __size++) T(*first);
    }
    void swap(vector& other) {
        std::swap(__items, other.__items), std::swap(__size, other.__size), std::swap(__capacity, other.__capacity);
    }

    size_t size() const { return __size; }
    size_t capacity() const { return __capacity; }
    bool empty() const { return !__size; }

    // These are inlined so that a bad index is reported on the caller's line.
#define CUDAMAGIC_ACCESS(qualifier) \
    __forceinline__ qualifier T& operator[](size_t index) qualifier { return __checked(index); } \
    __forceinline__ qualifier T& at(size_t index) qualifier { return __checked(index); } \
    __forceinline__ qualifier T& front() qualifier { return __checked(0); } \
    __forceinline__ qualifier T& back() qualifier { return __checked(__size ? __size - 1 : 0); } \
    qualifier T* data() qualifier { return __items; } \
    qualifier T* begin() qualifier { return __items; } \
    qualifier T* end() qualifier { return __items + __size; }
    CUDAMAGIC_ACCESS()
    CUDAMAGIC_ACCESS(const)
#undef CUDAMAGIC_ACCESS
    const T* cbegin() const { return begin(); }
    const T* cend() const { return end(); }

    void reserve(size_t capacity) {
        if (capacity <= __capacity) return;
        T* items = capacity >> 40 ? nullptr : (T*)malloc(capacity * sizeof(T));
        if (!items) __cudamagic::fail(__cudamagic::VectorTooLarge, capacity, sizeof(T));
        for (size_t i = 0; i < __size; ++i) __relocate(items + i, __items + i);
        if (__items) free(__items);
        __items = items, __capacity = capacity;
    }
    void shrink_to_fit() {}
    void clear() { __truncate(0); }
    void resize(size_t size) {
        __truncate(size), __make_room(size);
        for (T *next = end(), *last = __items + size; next != last; ++next) new (next) T();
        __size = size;
    }
    void resize(size_t size, T value) {
        __truncate(size), __make_room(size);
        for (T *next = end(), *last = __items + size; next != last; ++next) new (next) T(value);
        __size = size;
    }

    // What is added is taken by value, since it may be one of the items, which are about to move.
    void push_back(T value) {
        __make_room(__size + 1);
        new (__items + __size++) T(static_cast<T&&>(value));
    }
    template <class... Arguments> T& emplace_back(Arguments&&... arguments) {
        return push_back(T(static_cast<Arguments&&>(arguments)...)), __items[__size - 1];
    }
    __forceinline__ void pop_back() { back(), __truncate(__size - 1); }

    T* insert(const T* place, const T& value) { return insert(place, &value, &value + 1); }
    T* insert(const T* place, size_t count, const T& value) { return __insert(place, vector(count, value)); }
    T* insert(const T* place, initializer_list<T> all) { return __insert(place, all); }
    template <class Iterator, class = __if_iterator<Iterator>> T* insert(const T* place, Iterator first, Iterator last) {
        return __insert(place, vector(first, last));
    }
    T* erase(const T* place) { return erase(place, place + 1); }
    T* erase(const T* first, const T* last) {
        size_t at = first - __items, count = last - first;
        if (at + count > __size) __cudamagic::fail(__cudamagic::OutsideVector, at + count - 1, __size);
        for (size_t i = at; count && i + count < __size; ++i) __items[i] = static_cast<T&&>(__items[i + count]);
        return __truncate(__size - count), __items + at;
    }

    friend bool operator==(const vector& a, const vector& b) {
        size_t same = 0;
        while (same < a.__size && same < b.__size && a.__items[same] == b.__items[same]) ++same;
        return same == a.__size && same == b.__size;
    }
    friend bool operator<(const vector& a, const vector& b) {
        for (size_t i = 0; i < a.__size && i < b.__size; ++i) {
            if (a.__items[i] < b.__items[i]) return true;
            if (b.__items[i] < a.__items[i]) return false;
        }
        return a.__size < b.__size;
    }
    friend bool operator!=(const vector& a, const vector& b) { return !(a == b); }
    friend bool operator>(const vector& a, const vector& b) { return b < a; }
    friend bool operator<=(const vector& a, const vector& b) { return !(b < a); }
    friend bool operator>=(const vector& a, const vector& b) { return !(a < b); }

private:
    T* __insert(const T* place, vector added) {
        size_t at = place - __items, count = added.__size;
        if (at > __size) __cudamagic::fail(__cudamagic::OutsideVector, at, __size);
        __make_room(__size + count);
        for (size_t i = __size; count && i > at; --i) __relocate(__items + i - 1 + count, __items + i - 1);
        for (size_t i = 0; i < count; ++i) new (__items + at + i) T(static_cast<T&&>(added.__items[i]));
        return __size += count, __items + at;
    }
};

#if __cplusplus >= 201703L
template <class T> vector(T*, T*) -> vector<remove_const_t<T>>;
#endif

}  // namespace std

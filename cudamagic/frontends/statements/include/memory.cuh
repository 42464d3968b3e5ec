// std::unique_ptr and std::function: objects that own what they point to.

#include <type_traits>
#include <utility>

namespace std {

template <class T> struct default_delete {
    typedef T item;
    void operator()(T* object) const { delete object; }
};
template <class T> struct default_delete<T[]> {
    typedef T item;
    void operator()(T* items) const { delete[] items; }
};

template <class T, class Deleter = default_delete<T>> class unique_ptr {
    typedef typename default_delete<T>::item Item;
    Item* __owned;
    Deleter __deleter;

public:
    unique_ptr(decltype(nullptr) = nullptr) : __owned(), __deleter() {}
    explicit unique_ptr(Item* owned, Deleter deleter = Deleter()) : __owned(owned), __deleter(deleter) {}
    unique_ptr(unique_ptr&& other) : __owned(other.release()), __deleter(other.__deleter) {}
    template <class Derived> unique_ptr(unique_ptr<Derived>&& other) : __owned(other.release()), __deleter() {}
    ~unique_ptr() { reset(); }
    unique_ptr& operator=(unique_ptr&& other) { return reset(other.release()), *this; }

    Item* get() const { return __owned; }
    Item* release() { return std::exchange(__owned, nullptr); }
    void reset(Item* owned = nullptr) {
        if (Item* old = std::exchange(__owned, owned)) __deleter(old);
    }
    explicit operator bool() const { return __owned; }
    bool operator==(decltype(nullptr)) const { return !__owned; }
    bool operator!=(decltype(nullptr)) const { return __owned; }
    Item* operator->() const { return __owned; }
    // Templates, since `Item` may be void.
    template <class Same = Item> Same& operator*() const { return *__owned; }
    template <class Same = Item> Same& operator[](size_t index) const { return __owned[index]; }
};

template <class T, class Item = typename default_delete<T>::item, class... Arguments>
enable_if_t<is_same<T, Item>::value, unique_ptr<T>> make_unique(Arguments&&... arguments) {
    return unique_ptr<T>(new T(static_cast<Arguments&&>(arguments)...));
}
template <class T, class Item = typename default_delete<T>::item>
enable_if_t<!is_same<T, Item>::value, unique_ptr<T>> make_unique(size_t count) {
    return unique_ptr<T>(new Item[count]());
}

template <class Signature> class function;
template <class Result, class... Parameters> class function<Result(Parameters...)> {
    struct Callable {
        virtual Result call(Parameters... arguments) = 0;
        virtual Callable* copy() const = 0;
        virtual ~Callable() {}
    };
    template <class T> struct Holder : Callable {
        T held;
        Holder(const T& held) : held(held) {}
        Result call(Parameters... arguments) override { return Result(held(static_cast<Parameters&&>(arguments)...)); }
        Callable* copy() const override { return new Holder(held); }
    };
    unique_ptr<Callable> __target;

public:
    function(decltype(nullptr) = nullptr) {}
    template <class T, class = decltype(std::declval<T&>()(std::declval<Parameters>()...))>
    function(T target) : __target(new Holder<T>(target)) {}
    function(const function& other) : __target(other ? other.__target->copy() : nullptr) {}
    function& operator=(function other) { return __target.reset(other.__target.release()), *this; }

    explicit operator bool() const { return bool(__target); }
    Result operator()(Parameters... arguments) const { return __target->call(static_cast<Parameters&&>(arguments)...); }
};

}  // namespace std

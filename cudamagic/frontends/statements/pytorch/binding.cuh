// The part of pybind11 that exports functions. The module's body runs for each call, and calls the one that is wanted.

namespace __cudamagic {
namespace pytorch {

// Each converts the Python object of that number, or ends the statements.
template <class T, class = std::enable_if_t<std::is_arithmetic<T>::value>>
void take(T& value, long long object) { value = number<T>({}, 0, object); }
inline void take(at::Scalar& value, long long object) { value = number<double>({}, 0, object); }
inline void take(at::Tensor& value, long long object) { value.__number = ask({}, 0, "tensor", object); }
inline void take(at::ScalarType& value, long long object) { value = at::ScalarType(ask({}, 0, "dtype", object)); }
inline void take(const char*& value, long long object) { value = (const char*)locate({}, 0, "string", object, 0); }
#ifdef CUDAMAGIC_HAS_string
inline void take(std::string& value, long long object) { value = (const char*)locate({}, 0, "string", object, 0); }
#endif
template <class T> void take(at::ArrayRef<T>& value, long long object) {
    size_t count = ask({}, 0, "length", object);
    T* items = new T[count + 1];
    for (size_t index = 0; index < count; ++index) take(items[index], ask({}, 0, "element", object, index));
    value = {items, count};
}
#ifdef CUDAMAGIC_HAS_vector
template <class T> void take(std::vector<T>& value, long long object) {
    value.resize(ask({}, 0, "length", object));
    for (size_t index = 0; index < value.size(); ++index) take(value[index], ask({}, 0, "element", object, index));
}
#endif
#ifdef CUDAMAGIC_HAS_optional
template <class T> void take(std::optional<T>& value, long long object) {
    if (!ask({}, 0, "is_none", object)) take(*(value = T()), object);
}
#endif

template <class T> void give(const T& result) { ask({}, 0, "give", 0, Value(result)); }
#ifdef CUDAMAGIC_UTILITY
template <class A, class B> void give(const std::pair<A, B>& both) {
    give(both.first), give(both.second), ask({}, 0, "give_tuple", 0, 2);
}
#endif
#ifdef CUDAMAGIC_HAS_tuple
template <class... T> void give(const std::tuple<T...>& all) {
    all.__apply([](const auto&... items) { (give(items), ...); });
    ask({}, 0, "give_tuple", 0, sizeof...(T));
}
#endif

// Takes one argument for each type that is `Missing`, and then calls the function.
template <class... Missing> struct Caller {
    template <class Result, class... Parameters, class... Taken>
    static void call(Result (*function)(Parameters...), Taken&... taken) {
        if constexpr (std::is_void<Result>::value) function(taken...), give(Value(Value::Nothing, 0));
        else give(function(taken...));
    }
};
template <class Next, class... Missing> struct Caller<Next, Missing...> {
    template <class Function, class... Taken> static void call(Function function, Taken&... taken) {
        std::remove_cvref_t<Next> next{};
        take(next, ask({}, 0, "argument", 0, sizeof...(Taken)));
        Caller<Missing...>::call(function, taken..., next);
    }
};

}  // namespace pytorch
}  // namespace __cudamagic

namespace pybind11 {

// It reaches Python as a list of a parameter's name and, if it has one, its default.
struct arg {
    __cudamagic::pytorch::Value __parts[2];
    int __count = 1;

    explicit arg(const char* name) { __parts[0] = name; }
    arg& operator=(const __cudamagic::pytorch::Value& value) { return __parts[1] = value, __count = 2, *this; }
    operator __cudamagic::pytorch::Value() const {
        __cudamagic::pytorch::Value list;
        return list.count = __count, list.address = __parts, list;
    }
};
inline __cudamagic::pytorch::Value none() {
    return __cudamagic::pytorch::Value(__cudamagic::pytorch::Value::Nothing, 0);
}

struct module {
    const char* __doc;

    const char*& doc() { return __doc; }
    template <class Result, class... Parameters, class... Extras>
    module& def(const char* name, Result (*function)(Parameters...), const Extras&... extras) {
        using namespace __cudamagic::pytorch;
        if (ask({}, 0, "define", 0, name, sizeof...(Parameters), {extras...})) Caller<Parameters...>::call(function);
        return *this;
    }
    template <class Lambda, class... Extras, class = decltype(&Lambda::operator())>
    module& def(const char* name, Lambda function, const Extras&... extras) { return def(name, +function, extras...); }
};
typedef module module_;

}  // namespace pybind11

namespace py = pybind11;

namespace torch {
template <class Function> Function* wrap_pybind_function(Function* function) { return function; }
}

// The function has the macro's own name, which is what the cell's text seems to define.
#define PYBIND11_MODULE(name, variable) void (PYBIND11_MODULE)(pybind11::module variable)

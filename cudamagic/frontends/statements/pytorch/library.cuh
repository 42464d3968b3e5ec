// torch::Library, which TORCH_LIBRARY's bodies fill. It follows binding.cuh. See api/operators.py.

#define TORCH_FN(function) (function)

namespace __cudamagic {
namespace pytorch {

// How a schema spells each type, for an operator that is defined by its function alone.
template <class T> const char* schema(T*) {
    static_assert(std::is_arithmetic<T>::value, "give this operator a schema, as in m.def(\"f(Tensor x) -> Tensor\")");
    return std::is_same<T, bool>::value ? "bool" : std::is_integral<T>::value ? "int" : "float";
}
inline const char* schema(void*) { return "()"; }
inline const char* schema(at::Tensor*) { return "Tensor"; }
inline const char* schema(at::Scalar*) { return "Scalar"; }
template <class T> const char* schema(at::ArrayRef<T>*) { return text({schema((T*)0), "[]"}); }
#ifdef CUDAMAGIC_HAS_vector
template <class T> const char* schema(std::vector<T>*) { return text({schema((T*)0), "[]"}); }
#endif
#ifdef CUDAMAGIC_HAS_optional
template <class T> const char* schema(std::optional<T>*) { return text({schema((T*)0), "?"}); }
#endif

}  // namespace pytorch
}  // namespace __cudamagic

namespace torch {

// An implementation is exported as a function named "space::operator key".
struct Library {
    const char *__space, *__key;

    Library& def(const char* schema) { return __cudamagic::pytorch::ask({}, 0, "schema", 0, __space, schema), *this; }
    template <class Result, class... Parameters> Library& def(const char* name, Result (*function)(Parameters...)) {
        using namespace __cudamagic::pytorch;
        for (const char* next = name; *next; ++next) {
            if (*next == '(') return def(name).impl(name, function);
        }
        ask({}, 0, "schema", 0, __space, name, {schema((std::remove_cvref_t<Parameters>*)0)...}, schema((Result*)0));
        return impl(name, function);
    }

    template <class Function> Library& impl(const char* name, Function function) {
        return __export(name, __key, function);
    }
    template <class Function> Library& impl(const char* name, DeviceType device, Function function) {
        return __export(name, device == kCUDA ? "CUDA" : "CPU", function);
    }
    template <class Function> Library& __export(const char* name, const char* key, Function function) {
        pybind11::module().def(__cudamagic::pytorch::text({__space, "::", name, " ", key}), function);
        return *this;
    }
};

}  // namespace torch

"""What statements need in order to call cuBLAS, cuFFT and cuRAND's host API."""

from collections.abc import Collection

from cudamagic.frontends.statements.headers import shipped
from cudamagic.runtime.libraries.declarations import Declaration, functions, header, library_of

# curand_kernel.h includes NVIDIA's curand.h, which has the same types as ours and more, so that one comes first.
_BEFORE = {"curand": "#if __has_include(<curand_kernel.h>)\n#include <./curand.h>\n#endif\n"}


def prelude(words: Collection[str]) -> str:
    """For host code with these `words`: the types of the libraries that it names, and the functions that it calls."""
    if "getCurrentCUDABlasHandle" in words:  # see pytorch/blas.cuh
        words = {*words, "cublasCreate"}
    libraries = sorted({library for word in words if (library := library_of(word))})
    if not libraries:
        return ""
    types = "".join(_BEFORE.get(each, "") + header(each) for each in libraries)
    return (
        types
        + shipped("libraries.cuh")
        + "".join(_defined(each) for each in functions().values() if each.name in words)
    )


def _defined(function: Declaration) -> str:
    macro = "CUDAMAGIC_STATUS_CALL" if "char" in function.result else "CUDAMAGIC_LIBRARY_CALL"
    parameters = ", ".join(f"{kind} {name}" for name, kind in function.parameters.items())
    return f"{macro}({function.result}, {function.name}, ({parameters}), {', '.join(function.parameters)})\n"

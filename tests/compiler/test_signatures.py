import numpy as np

import cudamagic
from cudamagic.arguments.layouts import suits
from cudamagic.model.ctype import FixedArray, Opaque, Pointer, Scalar, Struct


def types(kernel):
    return {parameter.name: parameter.type for parameter in kernel.parameters}


def test_parameters_have_names_types_and_offsets(compiled):
    (kernel,) = compiled(
        "typedef float real;\n"
        "enum Mode { off, on };\n"
        "__global__ void k(char c, const real* __restrict__ x, size_t n, bool b, Mode m, void* p, double) {}"
    ).kernels
    assert [each.offset for each in kernel.parameters] == [0, 8, 16, 24, 28, 32, 40]
    assert (kernel.name, kernel.parameter_bytes, kernel.span.line) == ("k", 48, 3)
    assert types(kernel) == {
        "c": Scalar("char", "char", 1),
        "x": Pointer("const real*", Scalar("real", "float", 4), const=True),
        "n": Scalar("size_t", "uint", 8),
        "b": Scalar("bool", "bool", 1),
        "m": Scalar("Mode", "int", 4, either_sign=True),
        "p": Pointer("void*", None, const=False),
        "": Scalar("double", "float", 8),
    }


def test_structs_have_their_layout(compiled):
    (kernel,) = compiled(
        "struct Base { char tag; };\n"
        "struct Body : Base { double mass; float at[2][3]; Body* next; };\n"
        "union Either { int i; float f; };\n"
        "__global__ void k(Body body, Either either, float4* v) { v->x = 1; }"
    ).kernels
    body, either, vectors = types(kernel).values()
    assert isinstance(body, Struct)
    assert [(field.name, field.offset) for field in body.fields] == [("tag", 0), ("mass", 8), ("at", 16), ("next", 40)]
    assert isinstance(body.fields[2].type, FixedArray)
    assert (body.fields[2].type.count, body.fields[2].type.size) == (2, 24)
    assert either == Opaque("Either", 4)
    assert [field.name for field in vectors.target.fields] == list("xyzw")


def test_half_types_are_numbers(compiled):
    text = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n__global__ void k(half* h, __nv_bfloat16 b) {}"
    found = types(compiled(text).kernels[0])
    assert (found["h"].target.kind, found["h"].target.size, found["b"].kind) == ("float", 2, "bfloat")


def test_templates_namespaces_and_linkage(compiled):
    build = compiled(
        "namespace maths { template <class T, int N> __global__ void scale(T* x) { x[0] *= N; } }\n"
        'extern "C" __global__ void plain(int* x) {}\n'
        "static __global__ void local(int* x) { *x = 1; }\n"
        "namespace { __global__ void unnamed(int* x) { *x = 2; } }",
        names=["maths::scale<double, 2>", "local", "unnamed"],
    )
    scale, *others = build.kernels
    assert scale.name.replace(" ", "") == "maths::scale<double,2>"
    assert scale.symbol == build.named["maths::scale<double, 2>"]
    assert types(scale)["x"].target.size == 8
    assert [kernel.name for kernel in others] == ["plain", "local", "unnamed"]
    assert all(f".entry {kernel.symbol}(" in build.ptx for kernel in build.kernels)


def test_resources_and_attributes(compiled):
    build = compiled(
        "__constant__ float weights[5]; __device__ int calls;\n"
        "__device__ float staged(float v) { __shared__ float row[64]; row[threadIdx.x] = v; return row[calls]; }\n"
        "__global__ void __launch_bounds__(128) __cluster_dims__(2, 1, 1) k(float* x) {\n"
        "    extern __shared__ float rest[];\n"
        "    x[0] = staged(x[1]) + rest[0] + weights[1];\n"
        "}\n"
        "__global__ void bare() {}"
    )
    kernel, bare = build.kernels
    assert (kernel.launch_bound, kernel.cluster, kernel.static_shared) == (128, (2, 1, 1), 256)
    assert kernel.registers > 0
    assert {each.name: each.dynamic for each in kernel.shared_variables} == {"row": False, "rest": True}
    assert (bare.launch_bound, bare.cluster, bare.static_shared, bare.shared_variables) == (None, None, 0, ())
    assert {(each.name, each.space) for each in build.variables} >= {("weights", "const"), ("calls", "global")}


def test_shared_variables_inside_functions_have_their_types_and_lines(compiled):
    build = compiled(
        "#define DECLARE(name) __shared__ char name[3];\n"
        "__shared__ short outer[2];\n"
        "template <class A, class B> struct Two { A a; B b; };\n"
        "__device__ __forceinline__ int inlined(int i) { __shared__ double row[2]; return row[i]; }\n"
        "template <class T> __global__ void k(int* x) {\n"
        "    __shared__ volatile T tile[4][8 + 1], count;\n"
        "    if (*x) { __shared__ __align__(16) Two<int, int> two; two.a = *x; x[1] = two.b; }\n"
        "    DECLARE(made)\n"
        "    *x = tile[*x][1] + count + outer[*x] + inlined(*x) + made[*x];\n"
        "}\n"
        'extern "C" __global__ void plain(int* x) { static __shared__ short tile[72]; *x = tile[*x]; }',
        names=["k<float>"],
    )
    templated, plain = ({each.name: each for each in kernel.shared_variables} for kernel in build.kernels)
    found = {name: (templated[name].type.name, templated[name].span.line) for name in ("tile", "count", "outer", "row")}
    assert found == {
        "tile": ("float[4][9]", 6),
        "count": ("float", 6),
        "outer": ("short[2]", 2),
        "row": ("double[2]", 4),
    }
    assert (templated["two"].type.size, templated["made"].type.size) == (8, 3)
    assert isinstance(templated["two"].type, Struct)
    assert plain["tile"].type.name == "short[72]"
    assert {each.space for each in build.variables} == {"shared"}


def test_a_lambda_is_named_briefly():
    text = "template <class F> __global__ void each(F f) {}\neach<<<1, 32>>>([] __device__ (int v) { return v; });"
    assert [each.kernel for each in cudamagic.run(text, device="cpu", check_only=True).launches] == ["each<lambda>"]


def test_an_enum_takes_arrays_of_either_sign_unless_its_values_tell(compiled):
    text = """enum class Cell : unsigned char { Dead, Alive };
    enum class Spin : signed char { Down = -1, Up = 1 };
    __global__ void k(Cell* cell, Spin* spin) { *cell = Cell::Alive; *spin = Spin::Up; }"""
    targets = [each.type.target for each in compiled(text).kernels[0].parameters]
    suited = [[name for name in ("i1", "u1", "i4") if suits(np.dtype(name), (8,), target)] for target in targets]
    assert suited == [["i1", "u1"], ["i1"]]

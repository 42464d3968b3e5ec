"""A struct that is copied whole out of shared memory is judged field by field, and its padding is not judged."""

import numpy as np
import pytest
from cpu.launching import launch, only_fault

KERNEL = """struct %s S { %s };
__device__ __noinline__ S passed(S p) { return p; }
__device__ __noinline__ void put(S* to, S p) { *to = p; }
__global__ void k(S* out, double* x, char* bytes) {
    __shared__ S s[32], other[32];
    int t = threadIdx.x;
    s[t].a = 1; %s
    %s
}"""
STRUCTS = {
    "dense": ("", "int a, b;"),
    "padding between": ("", "char a; double b;"),
    "padding at the end": ("", "double a; short b;"),
    "fields that share a word": ("", "int a; char b;"),
    "both in one word": ("alignas(4)", "char a, b;"),
    "a vector": ("alignas(16)", "float a, b;"),
    "a vector of two words": ("alignas(8)", "short a; char b;"),
    "many vectors": ("", "char a; alignas(64) int b;"),
    "copied in a loop": ("", "char a; double b; struct {} empty[200];"),
}
COPIES = {
    "to a local": "S p = s[t];",
    "through a call": "S p = passed(s[t]);",
    "through shared memory": "other[t] = s[t]; S p = other[t];",
}
RESULTS = {
    "typed": "out[t] = s[t];",
    "typed, by a local": "S p = passed(s[t]); out[t] = p;",
    "typed, by memcpy": "S p = s[t]; memcpy(out + t, &p, sizeof p);",
    "typed, in words": "for (int i = 0; i < sizeof(S) / 4; i++) ((int*)(out + t))[i] = ((int*)(s + t))[i];",
}


def run(struct, setting, statements):
    arrays = [np.zeros(32 * 64, "f8") for _ in range(3)]
    aligned = [each[-each.ctypes.data % 128 // 8 :] for each in arrays]
    return launch(KERNEL % (*STRUCTS[struct], setting, statements), *aligned, block=32)


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("struct", STRUCTS)
def test_an_unset_field_counts_only_if_it_is_used(struct, copy):
    assert not run(struct, "", f"{copy} x[t] = p.a;").diagnostics
    assert only_fault(run(struct, "", f"{copy} x[t] = p.b;")).code == "unwritten-shared"


@pytest.mark.parametrize("store", RESULTS.values(), ids=RESULTS)
@pytest.mark.parametrize("struct", STRUCTS)
def test_an_unset_field_is_a_result_and_padding_is_not(struct, store):
    assert not run(struct, "s[t].b = 2;", store).diagnostics
    assert only_fault(run(struct, "", store)).code == "unwritten-shared"


@pytest.mark.parametrize("struct", STRUCTS)
def test_padding_is_no_result_in_memory_of_unknown_type(struct):
    assert not run(struct, "s[t].b = 2;", "((S*)bytes)[t] = s[t]; put(out + t, s[t]);").diagnostics


@pytest.mark.parametrize("struct", STRUCTS)
def test_padding_may_be_shuffled_with_its_struct(struct):
    words = "for (int i = 0; i < sizeof(S) / 4; i++) ((int*)&p)[i] = __shfl_xor_sync(~0u, ((int*)&p)[i], 1);"
    assert not run(struct, "s[t].b = 2;", f"S p = s[t]; {words} out[t] = p; x[t] = p.a + p.b;").diagnostics


@pytest.mark.parametrize(
    ("use", "named"),
    [
        ("x[t] = v.x + v.y;", None),
        ("x[t] = v.x + v.w;", "s[3]"),
        ("((float4*)x)[t] = v;", "s[2]"),
        ("((float4*)bytes)[t] = v;", "s[2]"),
    ],
)
def test_a_vector_is_judged_by_its_elements(use, named):
    source = f"""__global__ void k(float* x, char* bytes) {{
        __shared__ alignas(16) float s[128];
        int t = threadIdx.x;
        s[4 * t] = s[4 * t + 1] = 1;
        float4 v = ((float4*)s)[t];
        {use}
    }}"""
    found = launch(source, np.zeros(128, "f4"), np.zeros(128, "f4"), block=32).diagnostics
    assert [(each.code, named in each.message) for each in found] == [("unwritten-shared", True)] * bool(named)

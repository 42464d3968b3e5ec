import pytest

from cudamagic.compiler import listing

TEXT = """#include <cuda_fp16.h>
__global__ void other(int* x) { *x = 77001; }
__global__ void k(float* x, half* h) {
    float v = x[threadIdx.x];
    __syncthreads();
    h[threadIdx.x] = __float2half(v);
}"""


@pytest.mark.parametrize(
    ("language", "instructions"), [("ptx", ("ld.global", "bar", "cvt.rn.f16")), ("sass", ("LDG", "BAR", "F16"))]
)
def test_instructions_stand_beside_their_lines(compiled, folder, language, instructions):
    if language == "sass" and not listing.find_nvdisasm():
        pytest.skip("nvdisasm is not installed")
    build = compiled(TEXT)
    (listed,), diagnostics = listing.listings(build, build.kernels[1:], language)
    assert (listed.kernel, diagnostics) == ("k", [])
    assert [{line for line, text in listed.runs if each in text} for each in instructions] == [{4}, {5}, {6}]
    assert 2 not in dict(listed.runs)


def test_sass_without_a_disassembler_says_how_to_get_one(compiled, monkeypatch):
    monkeypatch.setattr(listing, "find_nvdisasm", lambda: None)
    build = compiled(TEXT)
    listed, (found,) = listing.listings(build, build.kernels, "sass")
    assert (listed, found.code) == ([], "sass-unavailable")
    assert "nvidia-cuda-nvdisasm" in found.help

"""Textures and surfaces in whole programs, held to what an H200 printed."""

import lzma
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cudamagic
from cudamagic.devices.models import model

SOURCE = Path(__file__).with_name("textures.cu")
RECORDED = lzma.decompress(SOURCE.with_name("textures-on-h200.txt.xz").read_bytes()).decode().splitlines()
SCENES = {"fetches": RECORDED[:200], "surfaces": RECORDED[200:214], "calls": RECORDED[214:]}


def tolerance(case):
    """A card drops some low bits of each term, which shows where the result itself has few."""
    if "filter 1" not in case:
        return 0
    return 2**-10 if "kind 2, 16 of" in case else 2**-14 if "kind 0, 8 of" in case else 1e-6 * ("scaled 0" in case)


@pytest.mark.parametrize("scene", SCENES)
def test_the_answers_are_those_of_a_real_card(device, scene):
    report = cudamagic.run(SOURCE.read_text(encoding="utf-8"), device=device, args=[scene], timeout=60)
    assert [each for each in report.diagnostics if each.severity != "note"] == []
    for line, recorded in zip(report.printed.splitlines(), SCENES[scene], strict=True):
        case, _, numbers = recorded.rpartition(":")
        if line != recorded:
            found, expected = (np.array(each.split(), float) for each in (line.removeprefix(case + ":"), numbers))
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance(case), err_msg=case)


def test_only_a_card_that_says_so_reaches_pageable_memory():
    card = model("h100")
    assert not card.reaches_pageable_memory
    assert replace(card, attributes=(0,) * 88 + (1,)).reaches_pageable_memory


def test_the_cpu_engine_refuses_to_make_mipmaps():
    source = """int main() {
        cudaResourceDesc resource = {cudaResourceTypeMipmappedArray};
        cudaTextureDesc how = {};
        cudaTextureObject_t texture;
        cudaCreateTextureObject(&texture, &resource, &how, nullptr);
    }"""
    found = cudamagic.run(source, device="cpu").diagnostics
    assert [each.code for each in found if each.severity == "error"] == ["needs-gpu"]


TOO_LARGE = """#include <cstdio>
#include <cstdlib>
__global__ void fetch(cudaTextureObject_t line, cudaTextureObject_t rows, int x, float y, float* out) {
    *out = tex1Dfetch<float>(line, x) + tex1Dfetch<float>(line, 1 << 20) + tex2D<float>(rows, 0.5f, y);
}
int main(int, char** argv) {
    float *data, *out, filling[128];
    for (int i = 0; i < 128; i++) filling[i] = i;
    cudaMalloc(&data, 512), cudaMallocManaged(&out, 4);
    cudaMemcpy(data, filling, 512, cudaMemcpyHostToDevice);
    cudaResourceDesc linear = {cudaResourceTypeLinear}, pitched = {cudaResourceTypePitch2D};
    linear.res.linear = {data, cudaCreateChannelDesc<float>(), 4096};
    pitched.res.pitch2D = {data, cudaCreateChannelDesc<float>(), 32, 16, 128};
    cudaTextureDesc plain = {}, smooth = {{cudaAddressModeBorder, cudaAddressModeBorder}, cudaFilterModeLinear};
    cudaTextureObject_t line, rows;
    cudaCreateTextureObject(&line, &linear, &plain, nullptr);
    cudaCreateTextureObject(&rows, &pitched, &smooth, nullptr);
    fetch<<<1, 1>>>(line, rows, atoi(argv[1]), atof(argv[2]), out);
    cudaDeviceSynchronize();
    printf("%g", *out);
}"""


def test_a_texture_may_be_larger_than_its_memory(device):
    report = cudamagic.run(TOO_LARGE, device=device, args=["127", "3.5"])
    assert report.ok and report.printed == "223", report


@pytest.mark.parametrize(("x", "y", "name"), [("128", "3.5", "line"), ("127", "3.75", "rows")])
def test_a_fetch_from_beyond_that_memory_is_an_error(x, y, name):
    report = cudamagic.run(TOO_LARGE, device="cpu", args=[x, y])
    (error,) = (each for each in report.diagnostics if each.severity == "error")
    assert (error.code, error.line) == ("out-of-bounds", 4) and f"the texture {name}, which covers" in error.message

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


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("resource.res.linear.sizeInBytes = 512", "copy-out-of-bounds"),
        ("resource.resType = cudaResourceTypeMipmappedArray", "needs-gpu"),
    ],
)
def test_what_the_cpu_engine_refuses_to_make(change, code):
    source = f"""int main() {{
        cudaResourceDesc resource = {{cudaResourceTypeLinear}};
        resource.res.linear.desc = cudaCreateChannelDesc<float>();
        cudaMalloc(&resource.res.linear.devPtr, 256);
        {change};
        cudaTextureDesc how = {{}};
        cudaTextureObject_t texture;
        cudaCreateTextureObject(&texture, &resource, &how, nullptr);
    }}"""
    found = cudamagic.run(source, device="cpu").diagnostics
    assert [each.code for each in found if each.severity == "error"] == [code]

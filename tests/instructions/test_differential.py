"""Holds the CPU engine to what an H100 answered for each instruction form, on edge and random values."""

import os
import re

import ml_dtypes
import numpy as np
import pytest
from instructions import recording
from instructions.engine import run_on_engine
from instructions.families import FAMILIES
from instructions.kernels import spellings
from instructions.library import UNARY
from instructions.operands import column, width

from cudamagic.backends.cpu.warps.tier import warp_tier
from cudamagic.compiler.toolkit import find_toolkit
from cudamagic.devices.models import MODELS

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
TOLERANCES = {  # units in the last place, and an absolute allowance: the table in docs/instructions.md
    r"div\.(approx|full).*": (2, 0),
    r"(rcp|sqrt|rsqrt)\.approx.*f32|rsqrt.approx.f64": (1, 0),
    r"(rcp|rsqrt).approx.ftz.f64": (2**32, 0),
    r"ex2.*f32": (2, 0),
    r"lg2.*|__log(2|10)?f": (2, 2**-22),
    r"(sin|cos)\.approx.*|__(sin|cos)f": (0, 2**-21),
    r"tanh\.approx.f32": (0, 2**-17),
    r"(ex2|tanh).*16(x2)?": (1, 0),
    r"wmma.*f16 inexact": (1, 0),
    r"wmma.*f32 inexact": (0, 2**-19),
    # Functions that the compiler builds from the instructions above, or with a product and a sum that it may fuse.
    r"[jy][01n]f?": (8, 0),
    f"({'|'.join(spellings(UNARY))}|atan2|pow|sincos(pi)?|r?hypot|r?norm[34]d)f?|__exp(10)?f|__fdividef": (4, 0),
    r"h2?(exp|log)(2|10)?": (1, 0),
}


def agreement(form, kind, ours, theirs):
    """Which rows agree. PTX leaves the sign and payload of a NaN open."""
    dtype = DTYPES.get(kind.removesuffix("x2"))
    if dtype is None:
        return ours == theirs
    a, b = (each.astype(f"u{width(kind) // 8}").view(dtype).reshape(len(each), -1) for each in (ours, theirs))
    units, allowance = next((found for name, found in TOLERANCES.items() if re.fullmatch(name, form.name)), (0, 0))
    x, y = (each.view(f"u{each.itemsize}") for each in (a, b))
    with np.errstate(invalid="ignore", over="ignore"):
        near = (np.maximum(x, y) - np.minimum(x, y) <= units) | (abs(a.astype("f8") - b.astype("f8")) < allowance)
        return np.where(np.isfinite(a) & np.isfinite(b), near, (x == y) | (np.isnan(a) & np.isnan(b))).all(axis=1)


def differences(family, answers):
    recorded = recording.load(family)
    assert list(recorded) == [form.name for form in FAMILIES[family]], "record again: see recording.py"
    for form in FAMILIES[family]:
        if re.fullmatch("[jy]nf?", form.name) and find_toolkit().version > (13, 0):
            continue  # the compiler's library has other code for these than that of 13.0, which was recorded
        for kind, ours, theirs in zip(form.results, answers[form.name], recorded[form.name], strict=True):
            for row in np.flatnonzero(~agreement(form, kind, ours, theirs))[:1]:
                operands = ", ".join(hex(column(*each)[row]) for each in form.columns())
                yield f"{form.name} of {operands} (row {row}) gave {ours[row]:#x}, not {theirs[row]:#x}"


@pytest.mark.parametrize("family", FAMILIES)
def test_engine_gives_the_recorded_answers(family):
    assert list(differences(family, recording.answers_of(run_on_engine, family))) == []


@pytest.mark.parametrize("family", ["integer", "bits", "single", "double", "half", "float_conversion", "warp"])
def test_optimised_engine_gives_them_too(family, monkeypatch):
    """A launch this small would otherwise skip LLVM's optimiser."""
    monkeypatch.setattr("cudamagic.backends.cpu.codegen.program._SECONDS_TO_OPTIMISE", 0)
    assert list(differences(family, recording.answers_of(run_on_engine, family))) == []


@pytest.mark.parametrize("family", FAMILIES if "CUDAMAGIC_TEST_SEEDS" in os.environ else ["bits", "single"])
def test_whole_warps_give_them_too(family, monkeypatch):
    monkeypatch.setattr("cudamagic.backends.cpu.warps.tier._SECONDS_TO_COMPILE", 0)
    warp_tier.cache_clear()
    assert list(differences(family, recording.answers_of(run_on_engine, family))) == []
    warp_tier.cache_clear()


@pytest.mark.parametrize("family", ["intrinsics", "simd_intrinsics", "f16_library", "bf16_library", "fp8_library"])
def test_the_compiler_for_blackwell_gives_them_too(family, monkeypatch):
    """From 10.0 on, NVRTC has another code generator, and the headers take other branches."""
    monkeypatch.setattr("instructions.library.model", lambda name: MODELS["b200"])
    assert list(differences(family, recording.answers_of(run_on_engine, family))) == []


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_gpu_gives_the_recorded_answers(family):
    if recording.capability() != (9, 0):
        pytest.skip("the forms and the layouts of fragments are those of compute capability 9.0")
    assert list(differences(family, recording.answers_of(recording.run_on_gpu, family))) == []


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(0x3F800001, 0x3F800000), (0x80000000, 0), (0x7FFFFFFF, 0), (0x7F800000, 0x7FFFFFFF)],
    ids=["last bit", "sign of zero", "NaN for a number", "infinity for NaN"],
)
def test_comparison_notices(ours, theirs):
    exact = FAMILIES["single"][0]
    assert not agreement(exact, "f32", np.array([ours], "u8"), np.array([theirs], "u8")).any()

"""Which compiler is used where several are installed. `.ci/run` makes the environments that some of these need."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from compilers import needs_nvcc

from cudamagic.compiler import nvcc, toolkit
from cudamagic.compiler.targets import architecture_for_card
from cudamagic.devices.models import model
from cudamagic.diagnostics import CudaMagicError

HERE = Path(__file__).parent
PARTS = ("notebook", "kernel", "headers", "nvvm", "ptxas")
ARCHITECTURES = {12: (50, 70, 75, 90, 100, 120), 13: (75, 90, 100, 110, 120)}


def wheels():
    return {
        major: found[0]
        for major, pattern in ((12, "cuda_nvrtc/lib/libnvrtc.so.12"), (13, "cu13/lib/libnvrtc.so.13"))
        if (found := toolkit.in_wheels(pattern))
    }


@pytest.fixture(scope="module")
def compilers_on(tmp_path_factory, driver_folder):
    """What a new process uses on a machine with this driver and this card."""

    def ask(driver, card, *loaded_first):
        machine = {"LD_LIBRARY_PATH": driver_folder, "FAKE_DRIVER": str(driver), "FAKE_CARD": str(card)}
        machine["CUDAMAGIC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
        command = [sys.executable, HERE / "which_compilers.py", *loaded_first]
        return json.loads(subprocess.check_output(command, env=os.environ | machine))

    return ask


@pytest.mark.skipif("CUDAMAGIC_TEST_MAY_INSTALL" not in os.environ, reason="it installs packages; .ci/run allows that")
def test_following_the_advice_for_cuda_12_works(compilers_on, tmp_path):
    assert list(wheels()) == [13]
    old_driver, old_card = (
        re.search("`(.*)`", compilers_on(*each)["advice"])[1] for each in ((12040, 75), (13000, 70))
    )
    assert old_driver == old_card
    subprocess.run(f"{old_driver} -q --no-compile", shell=True, check=True, cwd=tmp_path)
    assert list(wheels()) == [12, 13]
    for machine in ((12040, 75), (13000, 70), (0, 90)):
        assert compilers_on(*machine) == dict.fromkeys(PARTS, 12)


def test_all_parts_come_from_one_version(compilers_on):
    assert compilers_on(13000, 90) == dict.fromkeys(PARTS, toolkit._bindings_major())


@pytest.mark.parametrize(("driver", "card", "major"), [(12040, 75, 12), (13000, 70, 12), (13000, 110, 13)])
def test_the_driver_and_the_card_decide_whatever_is_loaded(compilers_on, driver, card, major):
    if len(wheels()) < 2:
        pytest.skip("needs the wheels of both CUDA 12 and CUDA 13")
    other = wheels()[25 - major]
    assert compilers_on(driver, card, other) == dict.fromkeys(PARTS, major)


@pytest.mark.parametrize(
    ("driver", "cards", "preferred", "chosen"),
    [
        (0, (), 13, 13),
        (0, (), 12, 12),
        (13, (90,), 12, 12),
        (13, (90,), 13, 13),
        (13, (), 13, 13),
        (12, (), 13, 12),
        (12, (90,), 13, 12),
        (13, (70,), 13, 12),
        (13, (90, 70), 13, 12),
        (13, (110,), 12, 13),
        (13, (70, 110), 13, 13),
        (12, (35,), 13, 12),
    ],
)
def test_the_preferred_compiler_yields_to_one_that_suits_better(monkeypatch, driver, cards, preferred, chosen):
    candidates = [
        replace(toolkit.find_toolkit(), version=(major, 9), architectures=ARCHITECTURES[major])
        for major in (preferred, 25 - preferred)
    ]
    monkeypatch.setattr(toolkit, "driver_version", lambda: (driver, 0))
    monkeypatch.setattr(toolkit, "card_architectures", lambda: cards)
    assert toolkit.most_suitable(candidates).version[0] == chosen


@pytest.mark.parametrize(("driver", "chosen"), [(0, 13), (13, 13), (12, 12)])
def test_an_nvrtc_that_lacks_headers_is_used_only_if_no_other_suits(monkeypatch, driver, chosen):
    whole = replace(toolkit.find_toolkit(), version=(13, 0), architectures=ARCHITECTURES[13])
    from_pytorch = replace(whole, version=(12, 8), architectures=ARCHITECTURES[12], headers=(("crt", None),))
    monkeypatch.setattr(toolkit, "driver_version", lambda: (driver, 0))
    monkeypatch.setattr(toolkit, "card_architectures", lambda: (90,))
    assert toolkit.most_suitable([from_pytorch, whole]).version[0] == chosen


def test_a_damaged_nvrtc_is_passed_over_or_named(monkeypatch, tmp_path):
    working, damaged = toolkit.find_toolkit(), tmp_path / "libnvrtc.so.13"
    damaged.write_bytes(b"cut short")
    monkeypatch.setattr(toolkit, "_installed", lambda: [damaged, working.library])
    assert toolkit.find_toolkit.__wrapped__() == working
    monkeypatch.setattr(toolkit, "_installed", lambda: [damaged])
    with pytest.raises(CudaMagicError, match=f"could not be loaded: {damaged}"):
        toolkit.find_toolkit.__wrapped__()


@needs_nvcc
def test_a_program_on_an_old_driver_is_not_sent_to_wheels_that_have_no_nvcc():
    with pytest.raises(CudaMagicError) as caught:
        architecture_for_card(model("t4"), replace(nvcc.find_nvcc(), version=(13, 0)), (12, 4))
    assert "CUDA Toolkit 12" in caught.value.diagnostics[0].help

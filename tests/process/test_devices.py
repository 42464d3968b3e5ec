"""Choosing a device when a card is there but cannot be used."""

from dataclasses import replace

import pytest

from cudamagic.compiler import targets
from cudamagic.devices.models import model
from cudamagic.diagnostics import CudaMagicError
from cudamagic.runtime.process import devices, gpu_context
from cudamagic.runtime.process.messages import Survey, Trouble


@pytest.mark.parametrize(
    ("driver", "card", "words"), [((11, 8), "t4", "supports CUDA 11.8, too old"), ((13, 0), "c2050", "cannot compile")]
)
def test_a_card_that_the_compiler_does_not_suit_is_unusable(monkeypatch, driver, card, words):
    monkeypatch.setattr(targets, "driver_version", lambda: driver)
    trouble = gpu_context._trouble_with(replace(model(card), ordinal=0), make_context=False)
    assert words in trouble.reason and "--device cpu" in trouble.remedy and not trouble.may_pass


def test_a_full_card_is_tried_again_though_another_works(monkeypatch):
    both = tuple(replace(model("t4"), ordinal=ordinal) for ordinal in range(2))
    answers = [Survey(both, {0: Trouble("it is full", "", may_pass=True)}), Survey(both, {})]
    monkeypatch.setattr(devices, "_ask", lambda request: answers.pop(0))
    monkeypatch.setattr(devices, "may_have_gpu", lambda: True)
    monkeypatch.setattr(devices, "_surveys", {})
    assert [devices.resolve(None)[0].ordinal for _ in range(3)] == [1, 0, 0]


def test_an_empty_list_of_visible_devices_is_given_as_the_reason(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(devices, "_has_hardware", lambda: True)
    monkeypatch.setattr(devices, "_has_driver", lambda: True)
    device, (note,) = devices.resolve(None)
    assert not device.is_gpu
    assert "CUDA_VISIBLE_DEVICES='' hides every GPU" in note.message
    with pytest.raises(CudaMagicError, match="no-gpu"):
        devices.resolve("gpu")


def test_a_driver_that_does_not_start_is_given_as_the_reason_once(monkeypatch):
    """The worker really tries the driver: either there is none, or this variable makes it refuse."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,0")
    monkeypatch.setattr(devices, "_has_driver", lambda: True)
    monkeypatch.setattr(devices, "_surveys", {})
    device, (note,) = devices.resolve(None)
    assert not device.is_gpu
    assert "the NVIDIA driver" in note.message
    assert devices.pool.GPU.process is None
    monkeypatch.setattr(devices.pool.GPU, "use", None)
    assert devices.resolve(None)[1] == [note]

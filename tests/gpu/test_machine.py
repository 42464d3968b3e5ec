"""Cards that are hidden, absent or full."""

import numpy as np
import pytest
from in_worker import stack_size

import cudamagic
from cudamagic.runtime.process import devices
from cudamagic.runtime.process.messages import Request

pytestmark = pytest.mark.gpu

MARK = "__global__ void mark(unsigned char* x) { x[0] = 1; }"


def mark(nbytes=1, **flags):
    return cudamagic.run(MARK, {"x": np.zeros(nbytes, "u1")}, grid=1, block=1, quiet=True, **flags)


@pytest.mark.parametrize("visible", ["", "-1", "99"])
def test_hidden_cards(monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    (error,) = mark(device="gpu").diagnostics
    assert error.code == "no-gpu"
    assert "CUDA_VISIBLE_DEVICES" in error.message
    device, (note,) = devices.resolve(None)
    assert not device.is_gpu
    assert note.code == "gpu-not-used"
    monkeypatch.undo()
    assert mark().device.is_gpu


def test_a_card_that_is_not_there():
    (error,) = mark(device="gpu:99").diagnostics
    assert "only gpu:0" in error.message


def test_a_models_name_means_the_real_card():
    card = devices.gpus()[0]
    name = next((word for word in card.name.split() if word[-1].isdigit()), "")
    assert devices.resolve(name)[0] == card
    assert not devices.resolve(f"cpu:{name}")[0].is_gpu


def test_a_snapshot_that_does_not_fit(cupy):
    class Vast:
        """One byte, repeated more often than any card could hold."""

        byte = cupy.zeros(1, "u1")
        __cuda_array_interface__ = byte.__cuda_array_interface__ | {"shape": (1 << 40,), "strides": (0,)}

    source = "__global__ void peek(const unsigned char* x) {}"
    report = cudamagic.run(source, {"x": Vast()}, grid=1, block=1, device="gpu")
    assert report.diagnostics[-1].code == "out-of-memory"
    assert mark(device="gpu").ok


def test_a_large_stack_is_given_back():
    source = """__global__ void deep(int* x) {
        volatile int kept[4096];
        for (int i = 0; i < 4096; i++) kept[i] = i;
        x[0] = kept[x[0]];
    }"""
    usual = devices._ask(Request(stack_size))
    assert cudamagic.run(source, {"x": np.zeros(1, "i4")}, grid=1, block=1, device="gpu").ok
    assert devices._ask(Request(stack_size)) == usual

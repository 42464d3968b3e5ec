from dataclasses import replace

import pytest

import cudamagic
from cudamagic.compiler.targets import architecture_for_card
from cudamagic.compiler.toolkit import find_toolkit
from cudamagic.devices.models import model
from cudamagic.diagnostics import CudaMagicError

TILE = "__global__ void k(float* x) { __shared__ float tile[SIZE]; tile[threadIdx.x] = *x; *x = tile[1]; }"


def toolkit(major, architectures):
    return replace(find_toolkit(), version=(major, 0), architectures=architectures)


def test_a_device_beyond_the_compiler_says_what_was_not_checked(compiled):
    build = compiled(TILE, device="gtx295", defines={"SIZE": 100})
    (kernel,), (note,) = build.kernels, build.diagnostics
    assert (kernel.registers, kernel.static_shared, build.cubin) == (None, 400, b"")
    assert (note.code, note.severity) == ("registers-unknown", "note")


def test_a_device_beyond_the_compiler_keeps_its_own_limits(refused):
    assert "allows 16384" in refused(TILE, device="gtx295", defines={"SIZE": 5000}).message
    report = cudamagic.run("__global__ void k() {}", grid=1, block=1024, device="cpu:gtx295", check_only=True)
    assert {found.code for found in report.diagnostics} >= {"registers-unknown", "block-too-large"}


def test_the_device_decides_which_instructions_exist(compiled, refused):
    text = "__global__ void k(int* x) { *x = __reduce_add_sync(~0u, *x); }"
    assert "redux" in compiled(text, device="a100").ptx
    assert "compute capability 8.0" in refused(text, device="t4").help


def test_a_card_runs_cubins_of_an_earlier_minor_version():
    assert architecture_for_card(model("sm_89"), toolkit(12, (75, 80, 86, 90)), (12, 0)) == 86
    assert architecture_for_card(model("sm_103"), toolkit(12, (90, 100, 101, 120)), (12, 9)) == 100


@pytest.mark.parametrize(
    ("card", "driver", "words"),
    [("t4", (12, 4), "cudamagic[cu12]"), ("t4", (11, 8), "update the driver"), ("v100", (13, 0), "CUDA 12 can")],
)
def test_an_old_driver_or_card_is_told_what_it_needs(card, driver, words):
    with pytest.raises(CudaMagicError) as caught:
        architecture_for_card(model(card), toolkit(13, (75, 80, 90)), driver)
    (found,) = caught.value.diagnostics
    assert found.code == "compiler-unavailable"
    assert words in found.help

"""Programs whose kernels launch kernels, and whose device code is in two files. Neither asks for -rdc."""

from pathlib import Path

import pytest

import cudamagic

SOURCE = Path(__file__).with_name("children.cu").read_text()
HELPERS = str(Path(__file__).with_name("children_helpers.cu"))


def run(device, *args):
    return cudamagic.run(SOURCE, device=device, compiler_options=[HELPERS], args=args, timeout=120)


def line_of(text):
    return SOURCE[: SOURCE.index(text)].count("\n") + 1


def test_streams_recursion_memory_and_linking(device):
    report = run(device)
    assert [each for each in report.diagnostics if each.severity != "note"] == []
    assert report.printed == "12345\n2016\ncudaSuccess\n1 0 5 7\nin the other file\n20 101 16 102 8\n"


@pytest.mark.parametrize(
    ("mistake", "code", "words"),
    [
        ("b", "block-too-large", "2048"),
        ("o", "out-of-bounds", "fill was launched"),
        ("s", "bad-pointer", "local or shared memory"),
        ("r", "race", "append was launched"),
        ("c", "out-of-bounds", "260 bytes"),
        ("h", "bad-call", "did not create"),
        ("l", "out-of-bounds", "table[4]"),
    ],
)
def test_an_error_names_the_parent(mistake, code, words):
    (error,) = (each for each in run("cpu", mistake).diagnostics if each.severity == "error")
    assert error.code == code
    assert words in error.message
    assert "thread 2 of block 0 of the kernel wrong" in error.message
    assert line_of(f"mistake == '{mistake}'") in [span.line for span in (error.span, *error.related)]

"""Stop shows no traceback, wherever it lands, and always ends a loop."""

import pytest

from cudamagic.display import array_summaries, text
from cudamagic.magics import launch
from cudamagic.pipeline import steps

CELL = "%%cuda_launch --device cpu --grid 1 --block 4\n__global__ void bump(int* x) { x[threadIdx.x] += 1; }"


def stop(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("module", "function", "value", "words"),
    [
        (launch, "parse", 0, "stopped"),
        (steps, "check", 0, "stopped before it finished"),
        (array_summaries, "_scan", 1, "first updated in full"),
        (text, "render", 1, "stopped"),
    ],
)
def test_stop_shows_no_traceback(notebook, monkeypatch, capsys, module, function, value, words):
    notebook.run_cell("x = np.zeros(1 << 15, 'i4')")  # large enough to be scanned before the Report is shown
    monkeypatch.setattr(module, function, stop)
    assert not notebook.run_cell(CELL).success
    shown = capsys.readouterr().out
    assert words in shown and "Traceback" not in shown
    assert notebook.user_ns["x"][:4].tolist() == [value] * 4


def test_stop_ends_a_loop_that_catches_errors(notebook, monkeypatch):
    notebook.run_cell("x = np.zeros(4, 'i4')")
    assert notebook.run_cell(CELL).success
    monkeypatch.setattr(steps, "check", stop)
    loop = "for turn in range(3):\n try:\n  %cuda_launch bump<<<1, 4>>>(x)\n except Exception:\n  pass"
    assert not notebook.run_cell(loop).success
    assert notebook.user_ns["turn"] == 0

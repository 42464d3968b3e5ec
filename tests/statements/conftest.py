import numpy as np
import pytest

from cudamagic.api.cells import execute
from cudamagic.api.keywords import options_from
from cudamagic.frontends.statements.history import History
from cudamagic.model.source import Source

ADD = "__global__ void add(float* x, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] += 1; }"


class Cells:
    """Runs cells one after another, as a notebook does. `ADD` in a cell stands for a kernel on one line."""

    def __init__(self, device):
        self.names = {"x": np.zeros(1000, "f4"), "y": np.zeros(1000, "f4"), "n": 1000}
        self._device, self._history, self._count = device, History(), 0

    def run(self, text, flags=None, **names):
        self.names |= names
        self._count += 1
        options = options_from({"device": self._device, **(flags or {})})
        source = Source(text.replace("ADD", ADD))
        return execute(source, self.names, options, history=self._history, name=f"In[{self._count}]")

    def clean(self, text, flags=None, **names):
        report = self.run(text, flags, **names)
        assert report.ok and all(each.severity == "note" for each in report.diagnostics), report
        return report

    def shapes(self, text, flags=None, **names):
        """Of a correct cell's launches: (blocks, threads)."""
        return [(each.grid.size, each.block.size) for each in self.clean(text, flags, **names).launches]

    def complaint(self, text, flags=None, **names):
        """The one diagnostic of a cell that runs nothing."""
        report = self.run(text, flags, **names)
        assert not report.ok and not any(each.ran for each in report.launches), report
        assert len(report.diagnostics) == 1, report
        return report.diagnostics[0]


@pytest.fixture
def cells(device):
    return Cells(device)


@pytest.fixture
def planned():
    """For what is decided before an engine is reached."""
    return Cells("cpu")

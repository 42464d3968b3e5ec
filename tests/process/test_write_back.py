"""Only what the kernels changed is written back, whatever else happens to the array while they run."""

import numpy as np
import pytest

from cudamagic.api.cells import execute
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.runtime.process import copying


class Meanwhile:
    """A listener that acts when a kernel prints: after the arrays were read, and before they are written back."""

    def __init__(self, action):
        self.action = action

    def printed(self, text):
        self.action()

    def progress(self, *_):
        pass


def run_while(action, parameters, body, device, **names):
    source = f'struct P {{ float a, b; }};\n__global__ void k({parameters}) {{ printf("go\\n"); {body} }}'
    report = execute(Source(source), names, Options(grid=1, block=1, device=device), listener=Meanwhile(action))
    report.raise_for_errors()
    return {array.name: array.state for array in report.arrays}


@pytest.mark.parametrize("pointer", ["const float*", "float*"])
def test_an_input_keeps_what_another_process_wrote(device, pointer, tmp_path):
    np.ones(4, "f4").tofile(tmp_path / "data")
    x, other = (np.memmap(tmp_path / "data", "f4") for _ in range(2))
    y = np.zeros(1, "f4")
    states = run_while(lambda: other.fill(5), f"{pointer} x, float* y", "y[0] = x[0];", device, x=x, y=y)
    assert np.fromfile(tmp_path / "data", "f4").tolist() == [5] * 4
    assert (y[0], states) == (1, {"x": "unchanged", "y": "changed"})


@pytest.mark.parametrize("step", [1, 2, -1])
def test_a_partly_written_output_keeps_the_rest(device, step):
    y = np.zeros(8, "f4")[::step][:4]
    run_while(lambda: y.fill(0.1), "float* y", "y[1] = 2;", device, y=y)
    assert y.tolist() == np.array([0.1, 2, 0.1, 0.1], "f4").tolist()


def test_overlapping_arrays_and_other_fields_are_kept(device):
    x, p = np.zeros(4, "f4"), np.zeros(2, [("a", "f4"), ("b", "f4")])

    def interfere():
        x[:], p["b"] = 0.1, 7

    body = "head[0] = 2; tail[2] = 3; p[1].a = 4;"
    run_while(interfere, "float* head, float* tail, P* p", body, device, head=x[:3], tail=x[1:], p=p)
    assert x.tolist() == np.array([2, 0.1, 0.1, 3], "f4").tolist()
    assert p.tolist() == [(0, 7), (4, 7)]


def test_a_write_with_const_cast_away_arrives(device):
    x = np.zeros(2, "f4")
    run_while(lambda: None, "const float* x", "const_cast<float*>(x)[1] = 2;", device, x=x)
    assert x.tolist() == [0, 2]


PADDED = np.dtype([("a", "i1"), ("b", "f8", (2,)), ("c", [("d", "i2"), ("e", "i1")])], align=True)
UNION = np.dtype({"names": ["a", "b"], "formats": ["u2", "u4"], "offsets": [0, 0], "titles": ["A", "B"]})


@pytest.mark.parametrize("dtype", ["?", "f2", "f8", "c16", "S3", "V24", PADDED, UNION])
@pytest.mark.parametrize("shape", [(), (5, 40)])
def test_every_changed_byte_is_stored(dtype, shape, monkeypatch):
    monkeypatch.setattr(copying, "PIECE_BYTES", 64)
    data = np.zeros(shape, dtype)
    before = np.zeros(data.nbytes, "u1")
    after = np.random.default_rng(0).integers(0, 2, data.nbytes, "u1") | (np.arange(data.nbytes) == 0)
    assert not copying.store_changes(data, before, before.copy())
    assert copying.store_changes(data, before, after)
    assert data.reshape(-1).view("u1").tolist() == after.tolist()

"""Runs the course, and the quick start as the README says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from compilers import HAS_NVCC, NO_NVCC
from IPython.utils.capture import capture_output

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def environment(device):
    return os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_lesson(path, device, notebook, monkeypatch, tmp_path, request):
    """The lessons check their own results, with --expect and --raises. An exercise fails, and its solution passes."""
    if "numba" in path.stem:
        request.getfixturevalue("working_numba")
    if "autograd" in path.stem:
        request.addfinalizer(pytest.importorskip("torch").compiler.reset)  # while the notebook still has its names
    if "programs" in path.stem and not HAS_NVCC:
        pytest.skip(NO_NVCC)
    monkeypatch.chdir(tmp_path)
    magics = notebook.magics_manager.registry["CudaMagics"]
    monkeypatch.setattr(magics, "device", device)
    monkeypatch.setattr(magics.notebook, "_runner", None)  # a lesson sees no other test's kernels, and leaves none
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    tags = [tag for cell in cells for tag in cell.metadata.get("tags", ())]
    assert tags.count("exercise") == tags.count("raises-exception") == tags.count("solution") > 0
    warnings, engines = 0, []
    for cell in cells:
        is_exercise = "exercise" in cell.metadata.get("tags", ())
        with capture_output() as shown:
            result = notebook.run_cell(cell.source)
        text = "\n".join([shown.stdout, *(output.data["text/plain"] for output in shown.outputs)])
        assert result.success != is_exercise, f"{cell.source}\n{text}"
        assert "error[compiler-error]" not in text and "error[unexpected-error]" not in text, text
        warnings += 0 if is_exercise else text.count("warning[")
        assert warnings <= ("images" in path.stem), text
        engines += re.findall(r"^(?:Ran|Compiled) \((.*)\)\.$", text, re.MULTILINE)
    assert ("CPU engine, modelling" in engines[0]) == (device == "cpu")
    assert warnings == ("images" in path.stem)  # which shows one on purpose


def test_quick_start(environment, tmp_path):
    command = [sys.executable, "-m", "IPython", EXAMPLES / "quickstart.ipy"]
    shown = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "1089 threads" in shown and "depth changed" in shown
    assert "data:image/" in (tmp_path / "quickstart.html").read_text(encoding="utf-8")

"""Reports as plain data, and the worked example of grading under pytest and nbgrader."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
import numpy as np
import pytest

import cudamagic
from cudamagic.cli import main
from cudamagic.model.plain_data import PUBLIC

EXAMPLE = Path(__file__).parents[1] / "examples" / "grading"
HALVE = "__global__ void halve(float* x) {\n    float v = x[threadIdx.x];\n    x[threadIdx.x] = v / 2;\n}"


def test_a_report_becomes_strict_json():
    x = np.array([np.nan, 4], np.float32)
    report = cudamagic.run(HALVE, {"x": x}, grid=1, block=2, profile=True, map=True, trace=(0, 0), why=("x", (1,)))
    data = report.to_dict()
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    assert (data["ok"], data["launches"][0]["block"], data["why"]["value"]) == (True, [2, 1, 1], 2)
    assert data["why"]["inputs"] == {"x": [[1]]}
    assert {"v": "nan"} in [step["values"] for step in data["traces"][0]["steps"]]
    assert data["owners"] == [{"launch": 0, "array": "x", "blocks": [0, 0]}]
    assert sum(line["sectors"] for line in data["profiles"][0]["lines"]) == 2


def test_plain_data_has_the_public_attributes_and_no_others():
    released = tomllib.loads(Path(__file__).with_name("public_surface.toml").read_text())["attributes"]
    not_data = {"raise_for_errors", "to_dict", "module", "clean"}
    assert {kind: set(names.split()) for kind, names in PUBLIC.items()} == {
        kind: set(names) - not_data for kind, names in released.items()
    }


def test_the_command_writes_json_whatever_happens(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.cu").write_text("__global__ void k() {}\nk<<<1, 2000>>>();\n")
    for file, status, expected in [("a.cu", 1, ("block-too-large", 2)), ("absent.cu", 2, ("unreadable-file", 1))]:
        assert main(["run", file, "--json", "report.json"]) == status
        data = json.loads(Path("report.json").read_text())
        assert (data["ok"], [(each["code"], each["line"]) for each in data["diagnostics"]]) == (False, [expected])
    for target, said in [("no/folder.json", "No such file"), ("./a.cu", "would overwrite")]:
        assert main(["run", "a.cu", "--json", target]) == 2
        assert said in capsys.readouterr().err
    assert Path("a.cu").read_text().startswith("__global__")


def test_pytest_fails_each_bad_submission_for_its_own_fault():
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short", EXAMPLE / "test_row_sums.py"]
    shown = subprocess.run(command, capture_output=True, text=True).stdout
    failures = dict(re.findall(r"^_+ (test_\S+) _+\n(.*?)(?=^[_=]{3})", shown, re.MULTILINE | re.DOTALL))
    assert "error[race]" in failures["test_is_right[racy-1000]"]
    assert "error[unwritten-shared]" in failures["test_is_right[uninitialised-1000]"]
    assert "uncoalesced: it touches" in failures["test_is_coalesced[uncoalesced]"]
    assert [name for name in failures if "correct" in name or "is_right[uncoalesced" in name] == []


def test_nbgrader_gives_partial_credit(tmp_path, monkeypatch):
    pytest.importorskip("nbgrader")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # it runs alembic
    scores = {"uncoalesced": 3}
    course = shutil.copytree(EXAMPLE, tmp_path / "course")

    def nbgrader(*arguments):
        subprocess.run([sys.executable, "-m", "nbgrader", *arguments], cwd=course, check=True)

    nbgrader("generate_assignment", "row-sums")
    released = nbformat.read(course / "release/row-sums/row-sums.ipynb", as_version=4)
    assert not re.search("__shared__|ideal_sectors", str(released))
    for student in scores:
        released.cells[2].source = "%%cuda_launch\n" + (course / f"submissions/{student}.cu").read_text()
        (folder := course / "submitted" / student / "row-sums").mkdir(parents=True)
        nbformat.write(released, folder / "row-sums.ipynb")
    nbgrader("autograde", "row-sums")
    nbgrader("export")
    with open(course / "grades.csv") as grades:
        assert {row["student_id"]: float(row["score"]) for row in csv.DictReader(grades)} == scores

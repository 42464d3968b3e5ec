"""Runs each file of `cases/` as a user would type it.

`setup` makes the notebook's variables, `flags` and `cell` are the cell, and `expect` is one of:

    runs      it succeeds without a warning of ours, and `check` holds
    warning   it succeeds with a warning
    refused   it fails before any kernel runs
    fault     it fails while running

In the last three the diagnostics say everything in `mentions`, and the `fixed_*` version then runs.
"""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from compilers import HAS_NVCC, NO_NVCC

CASES = sorted(Path(__file__).with_name("cases").glob("*.toml"))


def launch(notebook, case, device):
    notebook.run_cell(case["setup"]).raise_error()
    names = notebook.user_ns
    before = {name: value.copy() for name, value in names.items() if isinstance(value, np.ndarray)}
    flags = f"-o report_ --timeout 60 {case['flags']}"
    flags += "" if "--device" in flags else f" --device {device}"
    succeeded = notebook.run_cell(f"%%cuda_launch {flags}\n{case['cell']}").success
    report = names.pop("report_")
    assert succeeded == report.ok
    if not succeeded:
        assert all(np.array_equal(names[name], old) for name, old in before.items())
    return report, [d for d in report.diagnostics if d.severity != "note" and d.code != "compiler-warning"]


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(notebook, device, path):
    case = tomllib.loads(path.read_text(encoding="utf-8"))
    if case["kind"] == "program" and not HAS_NVCC:
        pytest.skip(NO_NVCC)
    if case["expect"] != "runs":
        report, complaints = launch(notebook, case, device)
        assert complaints
        assert report.ok == (case["expect"] == "warning"), report
        assert case["expect"] != "refused" or not any(each.ran for each in report.launches)
        said = re.sub(r"(?<=\d),(?=\d{3})", "", " ".join(f"{d.message} {d.help}" for d in complaints))
        for mention in case["mentions"]:
            assert re.search(rf"(?<!\d){re.escape(mention)}(?!\d)", said, re.IGNORECASE), report
        case |= {key: case.get(f"fixed_{key}", case[key]) for key in ("setup", "cell", "flags")}
    report, complaints = launch(notebook, case, device)
    assert report.ok and not complaints, report
    exec(case["check"], {**notebook.user_ns, "printed": report.printed})

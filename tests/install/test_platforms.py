import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("platform", "running", "checking"),
    [("win32", ["unsupported-platform"], []), ("darwin", ["compiler-unavailable"], ["compiler-unavailable"])],
)
def test_only_running_a_kernel_needs_linux(platform, running, checking):
    command = [sys.executable, Path(__file__).with_name("elsewhere.py"), platform]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    results = json.loads(done.stdout.splitlines()[-1])
    assert (results["check_launch"], results["occupancy"]) == (["block-too-large"], 4)
    assert results["devices"] == results["explain"] == []
    assert results["flags"] == results["statements"] == running
    assert results["check only"] == checking
    assert results["program"] == ["nvcc-unavailable"]

import textwrap

import pytest


@pytest.fixture(autouse=True)
def _needs_numba(working_numba):
    """Every test here compiles with it."""


@pytest.fixture
def cell(notebook, device):
    """Runs Python and magics as one cell, and returns the Report of its last launch."""

    def run(text):
        notebook.user_ns.pop("report", None)
        text = textwrap.dedent(text).strip().replace("%cuda_launch ", f"%cuda_launch -o report --device {device} ")
        result = notebook.run_cell(text, store_history=True)
        if "report" not in notebook.user_ns:
            result.raise_error()
        return notebook.user_ns.get("report")

    run("import math\nfrom numba import cuda, float32, int32")
    return run


@pytest.fixture
def names(notebook):
    return notebook.user_ns

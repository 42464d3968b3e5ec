"""Hidden tests for an exercise. Each file in `submissions` is graded; no GPU is needed.

The exercise: write `row_sums(const float* a, float* sums, int columns)`, in which a block of 128 threads adds up a row.
"""

from pathlib import Path

import numpy as np
import pytest

import cudamagic

SUBMISSIONS = sorted(Path(__file__).with_name("submissions").glob("*.cu"))


@pytest.fixture(params=SUBMISSIONS, ids=lambda path: path.stem)
def submission(request):
    # A comment such as `// cudamagic: allow race` would let a student waive a finding.
    return request.param.read_text().replace("cudamagic:", "")


def run(submission, columns, **flags):
    a = np.random.default_rng(columns).random((8, columns), np.float32)
    names = {"a": a, "sums": np.full(8, np.nan, np.float32), "columns": columns}
    launch = {"kernel": "row_sums", "grid": 8, "block": 128, "device": "cpu:t4", "timeout": 10}
    return cudamagic.run(submission, names, **launch, expect={"sums": a.sum(axis=1)}, rtol=1e-4, **flags)


@pytest.mark.parametrize("columns", [1, 1000])
def test_is_right(submission, columns):
    """Besides a wrong sum, a race, a bad access or a read of unset memory fails this."""
    report = run(submission, columns)
    assert report.ok, str(report)


def test_is_coalesced(submission):
    report = run(submission, 1024, profile=True)
    assert report.ok, str(report)
    lines = report.profiles[0].lines
    sectors, ideal = sum(line.sectors for line in lines), sum(line.ideal_sectors for line in lines)
    assert sectors <= 1.5 * ideal, f"uncoalesced: it touches {sectors} sectors where {ideal} would do\n{report}"

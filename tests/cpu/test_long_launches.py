"""Timing loops, and launches that would take minutes."""

import re

import numpy as np
import pytest

import cudamagic
from cudamagic.backends.cpu.pacing import Pacer

SLOW = r"""__global__ void k(const unsigned* x, unsigned* y, int mode) {
    unsigned v = x[0];
    for (int i = 0; i < 1000000; i++) v = v * 3 + 1;
    y[0] = mode == 1 ? y[0] + v : v;
    if (mode == 2) printf(".");
}
__global__ void bump(unsigned* x) { x[0] += 1; }
"""


def slowly(v):
    return (v * pow(3, 10**6, 2**32) + (pow(3, 10**6, 2**33) - 1) // 2) % 2**32


@pytest.mark.parametrize(
    ("body", "skipped", "result", "printed"),
    [
        ("k<<<1, 1>>>(x, y, 0);", (7, 8), slowly(5), ""),
        ("k<<<1, 1>>>(x, y, 1);", (0,), 10 * slowly(5) % 2**32, ""),
        ("k<<<1, 1>>>(x, y, 2);", (0,), slowly(5), "." * 10),
        ("if (i == 9) bump<<<1, 1>>>(x); k<<<1, 1>>>(x, y, 0);", (6, 7), slowly(6), ""),
        ("if (i == 9) cudaMemset(y, 0, 4); k<<<1, 1>>>(x, y, 0);", (6, 7), slowly(5), ""),
    ],
    ids=["the same", "adds", "prints", "new input", "result cleared"],
)
def test_only_repeats_that_can_change_nothing_are_skipped(body, skipped, result, printed):
    names = {"x": np.full(1, 5, np.uint32), "y": np.zeros(1, np.uint32)}
    report = cudamagic.run(f"{SLOW}for (int i = 0; i < 10; i++) {{ {body} }}", names, device="cpu")
    report.raise_for_errors()
    assert (names["y"][0], report.printed) == (result, printed)
    said = re.search(r"(\d+) repeated launch", str(report))
    assert (int(said[1]) if said else 0) in skipped


def test_a_launch_of_minutes_names_a_size_that_takes_seconds():
    pacer = Pacer(blocks=65536, cores=2)
    paces = [pacer.pace(done, seconds) for done, seconds in ((50, 0.5), (75, 0.75), (100, 1.0))]
    assert paces[:2] == [None, None]
    assert paces[2].outlook.startswith("about 11 min left (1/66 of the work, such as a grid of 1,000 blocks")
    assert "1,000 blocks" in paces[2].advice


def test_blocks_that_each_take_long_give_a_lower_bound():
    assert Pacer(blocks=1000, cores=2).pace(0, 3.0).outlook.startswith("at least 25 min left (even one block is slow")
    assert Pacer(blocks=1, cores=2).pace(0, 3.0) is None

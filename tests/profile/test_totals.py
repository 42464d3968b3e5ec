from pathlib import Path

import numpy as np
import pytest

import cudamagic

FOLDER = Path(__file__).parent
SLOWEST_FIRST = ["naive", "coalesced", "tiled", "registers_1d", "registers_2d"]
N = 128


@pytest.fixture(scope="module")
def report():
    launches = "".join(f"{name}<<<{N * N // 256}, 256>>>(a, b, c, {N});\n" for name in SLOWEST_FIRST)
    arrays = {name: np.ones((N, N), "f4") for name in "abc"}
    source = (FOLDER / "matmuls.cu").read_text() + launches
    return cudamagic.run(source, arrays, device="cpu:t4", profile=True, sanitize=False)


def test_each_matmul_does_the_same_arithmetic_with_less_traffic(report):
    totals = [each.totals for each in report.profiles]
    assert [each.flops for each in totals] == [2 * N**3] * 5
    traffic = [each.weighted_bytes for each in totals]
    assert traffic == sorted(set(traffic), reverse=True)


def test_a_tile_is_fetched_once_and_its_rows_are_read_as_vectors(report):
    tiled = report.profiles[2]
    assert tiled.totals.global_bytes == 4 * (2 * N**3 // 16 + N**2)
    assert not any(line.bank_conflicts for line in tiled.lines)
    warps = tiled.blocks_counted * 256 // 32
    assert sum(line.shared_requests for line in tiled.lines) == warps * N // 16 * (2 + 16 + 4)


def test_loads_of_neighbouring_rounds_are_joined_where_the_assembler_unrolls_the_loop(report):
    assert report.profiles[4].totals.shared_bytes == 3_407_872  # as Nsight Compute counts them


def test_the_card_places_each_kernel_on_the_roofline(report):
    (line,) = (each for each in str(report).splitlines() if each.startswith("coalesced "))
    assert "10.1 MiB" in line and "4.19 MFLOP" in line and "memory-bound: at most 127 GFLOP/s" in line
    assert "no sector is found in a cache" in str(report) and 'alt="Roofline of' in report._repr_html_()

"""A quick share of `long_run.py`: random kernels and statements give what an H200 gave, and no warning."""

import pytest
from compilers import needs_nvcc
from differential.answers import code_digest, kernel_answers, program_answers, recorded, statement_answers

from cudamagic.runtime.process import pool

KERNEL_SEEDS = range(8, 20)
STATEMENT_SEEDS = range(2, 4)


def assert_as_recorded(family, seeds, answers):
    codes, wanted = zip(*(recorded()[family][str(seed)] for seed in seeds), strict=True)
    assert codes == tuple(code_digest(family, seed) for seed in seeds), "the generator has changed: record it again"
    assert [(each.complaint, each.defined) for each in answers] == [("", each) for each in wanted]


def test_kernels_on_both_tiers_of_the_cpu_engine():
    try:
        threads, warps = (kernel_answers(KERNEL_SEEDS, tier=each, device="cpu") for each in ("threads", "warps"))
    finally:
        pool.CPU.close()  # or it would keep to that tier
    assert_as_recorded("kernels", KERNEL_SEEDS, threads)
    assert [each._replace(by_warps=False) for each in warps] == threads
    assert sum(each.by_warps for each in warps) > len(warps) / 2


@pytest.mark.gpu
@pytest.mark.parametrize("seeds", [range(start, start + 20) for start in range(0, 100, 20)], ids=str)
def test_checks_on_a_gpu_leave_kernels_their_bits(seeds):
    bare, checked, repeated = (kernel_answers(seeds, device="gpu", sanitize=each) for each in (False, None, None))
    assert_as_recorded("kernels", seeds, bare)
    assert bare == checked == repeated


def test_statements(device):
    assert_as_recorded("statements", STATEMENT_SEEDS, statement_answers(STATEMENT_SEEDS, device))


@needs_nvcc
def test_the_same_statements_as_a_program(device):
    assert_as_recorded("statements", STATEMENT_SEEDS, program_answers(STATEMENT_SEEDS, device))

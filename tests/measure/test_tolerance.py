import ml_dtypes
import numpy as np
import pytest

from cudamagic.measure.mismatch_location import pattern
from cudamagic.measure.tolerance import differences

RANDOM = np.random.default_rng(7)


def wrong(got, want, rtol=None, atol=None):
    return np.flatnonzero(differences(np.ravel(got), np.ravel(want), rtol, atol).wrong).tolist()


def test_a_long_sum_in_another_order_passes_even_where_it_cancels():
    a, b = RANDOM.standard_normal((128, 4096), "f4"), RANDOM.standard_normal((4096, 128), "f4")
    in_order = np.zeros((128, 128), "f4")
    for k in range(4096):
        in_order += a[:, k, None] * b[k]
    assert not np.allclose(in_order, a @ b, rtol=1e-4, atol=1e-5)
    assert wrong(in_order, a @ b) == []
    assert len(wrong(in_order - a[:, :1] * b[0], a @ b)) > 15000


def test_the_large_end_of_a_ramp_does_not_hide_errors_in_the_small_end():
    ramp = np.arange(1 << 21, dtype="f4")
    assert wrong(ramp + 1, ramp)[:3] == [0, 1, 2]


def test_tiny_values_are_not_matched_by_zeros():
    want = RANDOM.uniform(1e-20, 2e-20, 100).astype("f4")
    assert len(wrong(np.zeros(100, "f4"), want)) == 100


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", ml_dtypes.bfloat16])
def test_each_type_forgives_its_own_rounding_and_little_more(dtype):
    want = RANDOM.uniform(1, 2, 1000)
    assert wrong(want.astype(dtype), want) == []
    slip = {"f8": 1e-7, "f4": 1e-3, "c8": 1e-3}.get(dtype, 0.1)
    assert len(wrong((want * (1 + slip)).astype(dtype), want)) == 1000


def test_integers_are_exact_beyond_a_doubles_precision():
    assert wrong(np.array([2**62, 5]), np.array([2**62 + 1, 5])) == [0]
    assert wrong(np.array([3, 9], "u1"), np.array([4, 7], "u1"), atol=1) == [1]


@pytest.mark.parametrize("tolerance", [{}, {"rtol": 1e30, "atol": 1e30}])
def test_nan_and_infinity_match_only_themselves(tolerance):
    got = np.array([np.nan, 1, np.inf, np.inf, 1, np.nan, -np.inf], "f4")
    want = np.array([1, np.nan, -np.inf, 1, np.inf, np.nan, -np.inf], "f4")
    assert wrong(got, want, **tolerance) == [0, 1, 2, 3, 4]


def test_given_tolerances_are_numpys():
    want = np.array([1, 100, 100], "f4")
    assert wrong(np.nextafter(want, 0), want, rtol=0) == [0, 1, 2]
    assert wrong(np.array([1.4, 101.4, 101.6], "f4"), want, rtol=0.01, atol=0.5) == [2]


def test_the_worst_is_sought_across_chunks():
    want = np.ones(3 << 20, "f4")
    got = want.copy()
    got[[5, 2_000_000, 3_000_000]] = 2, 9, 3
    assert differences(got, want, None, None)[1:3] == (2_000_000, 8)


@pytest.mark.parametrize(
    ("shape", "places", "words"),
    [
        (1000, [np.s_[768:]], "in the tail, from element 768 on"),
        (1000, [np.s_[:10]], "at the start, up to element 9"),
        (1000, [np.s_[100:200]], "in one stretch, from element 100 to 199"),
        (1024, [np.s_[255::256]], "at steps of 256 elements, from element 255"),
        (1000, [np.s_[:2], np.s_[-2:]], "at the two ends"),
        (1000, [np.s_[:]], "everywhere"),
        (1000, [[3, 40, 900]], "scattered between elements 3 and 900"),
        ((40, 50), [np.s_[:, 48:]], "on one edge: the last 2 columns"),
        ((40, 50, 3), [np.s_[32:], np.s_[:, 48:]], "on the edges: the last 8 rows, the last 2 columns"),
        ((40, 50), [np.s_[0], np.s_[:, 0]], "on the edges: the first row, the first column"),
    ],
)
def test_where_the_wrong_elements_lie(shape, places, words):
    mask = np.zeros(shape, bool)
    for place in places:
        mask[place] = True
    assert pattern(mask).place == words

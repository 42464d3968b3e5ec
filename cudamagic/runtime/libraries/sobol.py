"""Sobol's quasi-random sequence. Bratley and Fox, "Algorithm 659", ACM TOMS 14 (1988), describe the construction."""

import functools
import itertools
import random
from collections.abc import Iterator

import numpy as np

from cudamagic.runtime.libraries.operands import Numbers

_BITS = 64


def points(first: int, count: int, dimensions: int) -> Numbers:
    """`count` points from the one at index `first`, as 64-bit fractions, with a row for each dimension."""
    indices = np.arange(count, dtype=np.uint64) + np.uint64(first)
    gray, found = indices ^ indices >> 1, np.zeros((dimensions, count), np.uint64)
    for bit, directions in enumerate(_directions(dimensions).T[: (first + count).bit_length()]):
        found ^= directions[:, None] * (gray >> bit & 1)
    return found


@functools.lru_cache(maxsize=4)
def _directions(dimensions: int) -> Numbers:
    """The first numbers of each dimension are free. They are drawn at random here, so only two match other tables."""
    rows, chance = [[1] * _BITS], random.Random(0)
    for polynomial in itertools.islice(_primitive_polynomials(), dimensions - 1):
        degree = polynomial.bit_length() - 1
        row = [chance.getrandbits(index + 1) | 1 for index in range(degree)]
        while len(row) < _BITS:
            terms = (row[-back] << back for back in range(1, degree + 1) if polynomial >> degree - back & 1)
            row.append(functools.reduce(int.__xor__, terms, row[-degree]))
        rows.append(row)
    return np.array([[number << _BITS - 1 - index for index, number in enumerate(row)] for row in rows], np.uint64)


def _primitive_polynomials() -> Iterator[int]:
    """Those over GF(2), as bits, modulo which the powers of x take every value but 0."""
    for degree in itertools.count(1):
        order = 2**degree - 1
        divisors = [each for each in range(1, order) if order % each == 0]
        for polynomial in range(order + 2, 2 * order + 2, 2):
            if _power_of_x(order, polynomial) == 1 and all(_power_of_x(each, polynomial) != 1 for each in divisors):
                yield polynomial


def _power_of_x(exponent: int, modulus: int) -> int:
    power = 1
    for digit in f"{exponent:b}":
        power = int(f"{power:b}", 4) << int(digit)  # over GF(2), squaring moves each bit to twice its place
        while (excess := power.bit_length() - modulus.bit_length()) >= 0:
            power ^= modulus << excess
    return power

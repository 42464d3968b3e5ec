"""Which elements of a floating result are the wrong whole number, however near to the right one.

Counts, indices and sums of whole numbers are exact in floating point, up to the size at which the type starts to skip
whole numbers. A rounded sum can be whole by chance, though: in float32, every other value near five million is.
"""

import functools
import struct
from collections.abc import Callable, Iterator

import numpy as np

from cudamagic.measure.tolerance import Values, chunks, fraction_bits
from cudamagic.model.ctype import CType, Scalar, members_of
from cudamagic.model.job import Job
from cudamagic.ptx import PtxError, parse
from cudamagic.ptx.syntax import Float, Instruction

_SURE_BITS = 12
"""Values are whole by design if the odds of their being so by chance are 1 in 2 to this power."""
_FINE_ROUNDING = 2**-4
"""Elements that are off by this little are no sign that rounding could put another off by 1."""
_INEXACT = frozenset({"div", "rcp", "sqrt", "rsqrt", "sin", "cos", "tanh", "ex2", "lg2"})
_FORMATS = {2: "e", 4: "f", 8: "d"}


def different(got: Values, want: Values, terms_are_whole: Callable[[], bool]) -> Values:
    """The indices of such elements. `got` and `want` are flat, and within the usual tolerance of each other.

    `terms_are_whole` tells whether the kernels are given, and compute, whole numbers only.
    """
    none = np.empty(0, np.intp)
    ours, theirs = fraction_bits(got.dtype), fraction_bits(want.dtype)
    if ours is None or "c" in (got.dtype.kind, want.dtype.kind):
        return none
    limit = 2.0 ** (min(ours, theirs or ours) + 1)
    found = [none]
    for part in chunks(got.size):
        a, b = got[part].astype(np.float64), want[part].astype(np.float64)
        with np.errstate(invalid="ignore"):
            (at,) = np.nonzero((np.abs(a - b) > _FINE_ROUNDING) & (np.abs(a) < limit) & (np.abs(b) < limit))
        if not is_whole(a[at] - b[at]):  # so there is rounding in this result
            return none
        found.append(part.start + at[(a[at] % 1 == 0)])
    indices = np.concatenate(found)
    if not indices.size:
        return none
    with np.errstate(all="ignore"):
        if want.min() < 0 < want.max() and np.abs(want.astype(np.float64)).max() >= limit / 2:
            return none  # a sum may have passed the limit before its terms cancelled
    # A reference that is exact says much, but a rounded result can still be whole where the type is coarse.
    of_reference = np.inf if theirs is None else _spare_bits(want[indices], theirs)
    of_result = _spare_bits(got[indices], ours)
    # Fractions can have a whole sum, as ten times 1.1 has, so a floating reference says less unless there are none.
    if of_result + min(of_reference, _SURE_BITS - 1 if theirs is None else _SURE_BITS // 2) >= _SURE_BITS:
        return indices
    is_likely = of_result + min(of_reference, _SURE_BITS - 1) >= _SURE_BITS or (is_whole(got) and is_whole(want))
    return indices if is_likely and terms_are_whole() else none


def is_whole(values: Values) -> bool:
    if values.dtype.names:
        return all(is_whole(values[field]) for field in values.dtype.names)
    if fraction_bits(values.dtype) is None:
        return True
    flat = values.reshape(-1)
    return all(np.array_equal(flat[part], np.rint(flat[part])) for part in chunks(flat.size))


def _spare_bits(values: Values, bits: int) -> float:
    """How many bits after the point these values have in all, in a type with so many `bits` of fraction."""
    exponents = np.frexp(values.astype(np.float64))[1]
    return float(np.maximum(bits + 1 - exponents, 0).sum())


def may_make_fractions(job: Job) -> bool:
    """Whether its kernels may make a fraction of whole numbers: by an argument, a constant or an operation."""
    launches = {(each.configuration.kernel, each.parameters) for each in job.launches}
    return any(_in_code(job.build.ptx, symbol) for symbol in {kernel.symbol for kernel, _ in launches}) or any(
        _is_fraction(number)
        for kernel, data in launches
        for parameter in kernel.parameters
        for number in _floats(parameter.type, data[parameter.offset :])
    )


def _floats(ctype: CType, data: bytes) -> Iterator[bytes]:
    for at, member in members_of(ctype):
        if isinstance(member, Scalar) and member.kind in ("float", "bfloat"):
            yield bytes(2 * (member.kind == "bfloat")) + data[at : at + member.size]  # the upper half of a float


def _is_fraction(number: bytes) -> bool:
    return bool(0 < struct.unpack(_FORMATS[len(number)], number)[0] % 1 < 1)


@functools.lru_cache(maxsize=64)
def _in_code(ptx: str, kernel: str) -> bool:
    try:
        functions = [each for each in parse(ptx).functions.values() if each.name == kernel or not each.is_kernel]
        return any(_makes_fraction(step) for each in functions for step in each.instructions)
    except PtxError:
        return True


def _makes_fraction(step: Instruction) -> bool:
    if step.opcode == "setp" or not any(each.startswith(("f", "bf")) for each in step.types):
        return False
    constants = (each.bits.to_bytes(each.width // 8, "little") for each in step.operands if isinstance(each, Float))
    return step.opcode in _INEXACT or step.space == "const" or any(map(_is_fraction, constants))

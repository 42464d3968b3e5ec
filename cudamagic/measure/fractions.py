"""Whether a job's kernels may make a fraction out of arrays of whole numbers, as `1.1f * x[i]` and `sqrtf` do."""

import functools
import struct
from collections.abc import Iterator

from cudamagic.model.ctype import CType, Scalar, members_of
from cudamagic.model.job import Job
from cudamagic.ptx import PtxError, parse
from cudamagic.ptx.syntax import Float, Instruction

_INEXACT = frozenset({"div", "rcp", "sqrt", "rsqrt", "sin", "cos", "tanh", "ex2", "lg2"})
_FORMATS = {2: "e", 4: "f", 8: "d"}


def may_make_fractions(job: Job) -> bool:
    """By a floating argument, a constant in the code, or an operation."""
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

"""Numbers as a parameter's type holds them."""

import math
import struct
from typing import Any

import numpy as np

from cudamagic.arguments.layouts import dtype_for
from cudamagic.arguments.views import is_masked
from cudamagic.model.ctype import Scalar
from cudamagic.model.dtypes import finfo

Number = int | float


def as_number(value: Any) -> Number | None:
    """The plain Python number that `value` stands for: itself, a NumPy scalar, or an array of no dimensions."""
    if type(value) is float or type(value) is int:
        return value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = None if is_masked(value) else value.item()
    # Not a subclass, such as an enumeration of the notebook's, which the worker could not unpickle.
    return next((plain(value) for plain in (bool, int, float) if isinstance(value, plain)), None)


def limits(ctype: Scalar) -> tuple[Number, Number]:
    bits = 8 * ctype.size
    match ctype.kind:
        case "bool":
            return 0, 1
        case "uint":
            return 0, 2**bits - 1
        case "int" | "char":
            return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    largest = float(finfo(dtype_for(ctype)).max)
    return -largest, largest


def is_floating(ctype: Scalar) -> bool:
    return ctype.kind in ("float", "bfloat")


def encode(number: Number, ctype: Scalar) -> bytes | None:
    """The bytes of `number`, or None if it does not fit. A floating type may round it, but not to 0 or infinity."""
    if not is_floating(ctype):
        low, high = limits(ctype)
        if not low <= number <= high or number != int(number):
            return None
        return int(number).to_bytes(ctype.size, "little", signed=low < 0)
    if isinstance(number, int) and number.bit_length() >= 1024:
        return None
    if ctype.size >= 4 and (number == 0 or 2.0**-126 <= abs(number) <= 2.0**127):  # NumPy is slower
        return struct.pack("<f" if ctype.size == 4 else "<d", number)
    with np.errstate(all="ignore"):
        held = np.array(float(number)).astype(dtype_for(ctype))
    lost = math.isinf(held) != math.isinf(number) or (held == 0) != (number == 0)
    return None if lost else held.tobytes()


def integer_type(number: Number) -> str:
    """The narrowest of C++'s usual types that holds a whole number of at most 64 bits."""
    return "int" if -(2**31) <= number < 2**31 else "long long" if number < 2**63 else "unsigned long long"

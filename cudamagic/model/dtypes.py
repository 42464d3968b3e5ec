"""NumPy's element types, with bfloat16 and the 8-bit floats that ml_dtypes adds.

ml_dtypes can take several times as long to import as NumPy, so only those types make a process import it.
"""

import sys
from typing import Any

import numpy as np


def dtype_named(name: str) -> np.dtype[Any]:
    """Raises `TypeError` if there is no such type."""
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401 - it teaches NumPy the names
    return np.dtype(name)


def finfo(dtype: np.dtype[Any] | None) -> Any:
    """`np.finfo`, for the added types too. Raises `ValueError` for a type that is not floating."""
    return sys.modules.get("ml_dtypes", np).finfo(dtype)

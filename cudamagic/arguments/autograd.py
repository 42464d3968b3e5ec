"""Tells PyTorch's autograd of the tensors that kernels write, so that it refuses to use a saved value that is gone."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cudamagic.arguments.views import is_tensor


def note_write(value: Any) -> None:
    """Advance the version counter, which a tensor shares with its views. Any other array is left alone."""
    while isinstance(value, np.ndarray):  # `tensor.numpy()` has the tensor as its base
        value = value.base
    if is_tensor(value):
        write_noter()((value,))


@functools.cache
def write_noter() -> Callable[[tuple[Any]], None]:
    """The quickest function that advances the version counter of the one tensor in a tuple."""
    try:
        advance: Callable[[tuple[Any, ...]], None] = sys.modules["torch"]._C._increment_version
        advance(())
    except (AttributeError, TypeError):  # before PyTorch 2.5
        return lambda tensors: _note_tensor_write(*tensors)
    return advance


def _note_tensor_write(tensor: Any) -> None:
    try:
        sys.modules["torch"].autograd.graph.increment_version(tensor)
    except RuntimeError:  # a tensor made in inference mode has no counter, and older PyTorch raises for that
        if not tensor.is_inference():
            raise

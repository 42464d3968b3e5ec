"""Stands in for a method of one of IPython's objects, where IPython has no hook."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def wrapped(owner: object, method: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile, a call of the method is a call of `wrapper`, with the original method before its arguments."""
    attributes = vars(owner)
    earlier = attributes.get(method)  # another extension's wrapper
    attributes[method] = functools.partial(wrapper, getattr(owner, method))
    try:
        yield
    finally:
        attributes.pop(method, None)
        if earlier is not None:
            attributes[method] = earlier

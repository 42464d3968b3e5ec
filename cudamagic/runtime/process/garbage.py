"""Keeps Python's garbage collector from holding up Stop in a cell of very many launches."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1
_YOUNG_OBJECTS = 50_000


@contextmanager
def postponed() -> Iterator[None]:
    """No full collection starts inside this. Those of young objects, which are short, go on less often.

    A million launches are millions of objects, none of them garbage. A full collection visits them all, cannot be
    interrupted, and is repeated whenever they have grown by a quarter.
    """
    young, middle, full = gc.get_threshold()
    if full == _NEVER:  # another thread's cell is under way, and will restore it
        yield
        return
    try:
        gc.set_threshold(young and max(young, _YOUNG_OBJECTS), middle, _NEVER)
        yield
    finally:
        gc.set_threshold(young, middle, full)

"""Keeps `torch.compile` out of cudamagic's own Python."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """A call ends the compiled graph, as that of any extension does. Otherwise all that it calls would be traced."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        dynamo = sys.modules.get("torch._dynamo")
        result: T = (dynamo.disable(function) if dynamo else function)(*arguments, **keywords)
        return result

    return call

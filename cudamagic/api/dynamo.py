"""Keeps `torch.compile` out of cudamagic's own Python."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """A call ends the compiled graph, as that of any extension does. Otherwise all that it calls would be traced."""

    disabled: Callable[P, T] | None = None

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        nonlocal disabled
        if disabled is None and (dynamo := sys.modules.get("torch._dynamo")):
            disabled = dynamo.disable(function)
        return (disabled or function)(*arguments, **keywords)

    return call

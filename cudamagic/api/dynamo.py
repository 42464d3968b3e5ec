"""Keeps `torch.compile` and tracebacks out of cudamagic's own Python."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from cudamagic.diagnostics import CudaMagicError

P = ParamSpec("P")
T = TypeVar("T")


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """A call ends the compiled graph, as that of any extension does. Otherwise all that it calls would be traced.

    The traceback of a `CudaMagicError` ends at the call, since the mistake is the caller's.
    """

    disabled: Callable[P, T] | None = None

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        nonlocal disabled
        if disabled is None and (dynamo := sys.modules.get("torch._dynamo")):
            disabled = dynamo.disable(function)
        try:
            return (disabled or function)(*arguments, **keywords)
        except CudaMagicError as error:
            error.__traceback__ = None
            raise

    return call

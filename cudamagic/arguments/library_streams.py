"""The streams on which the libraries of arrays queue their work."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from cudamagic.arguments.dlpack import LEGACY_STREAM
from cudamagic.arguments.views import is_array, is_tensor, view_of

Finder = Callable[[], int]


def stream_finders(values: Iterable[Any], ordinal: int) -> list[Finder]:
    """A quick function for each library of the device arrays among `values`, which gives this thread's current stream.

    They are in the order of `values`, except that the legacy stream comes last. There is at least one.
    """
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    finders: dict[object, Finder] = {}
    for value in values:
        if torch and is_tensor(value) and value.is_cuda:
            # What Triton calls too: `torch.cuda.current_stream()` costs as much as a launch.
            finders["torch"] = functools.partial(torch._C._cuda_getCurrentRawStream, ordinal)
        elif cupy and isinstance(value, cupy.ndarray):
            finders["cupy"] = lambda: cupy.cuda.get_current_stream(ordinal).ptr
        elif is_array(value) and (view := view_of(value)).on_device:
            finders[max(view.streams)] = functools.partial(int, max(view.streams))
    return [finders[key] for key in sorted(finders, key=lambda key: key == LEGACY_STREAM)] or [lambda: LEGACY_STREAM]

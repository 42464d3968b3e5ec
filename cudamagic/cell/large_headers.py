"""Tells a library in the user's folders, such as CuTe, from the user's own headers.

A library is treated as CUB is: it is precompiled, and only the compiler reads it. So its macros and functions are
unknown to the checks of a cell's text, and an error inside it is shown at the line that used it.
"""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any

LEAST_BYTES = 400_000
"""Of a header and all that it includes from its own tree."""

Stamp = tuple[int, ...] | None

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)', re.MULTILINE)
_MOST_REMEMBERED = 1024
_verdicts: dict[tuple[str, str], tuple[Mapping[str, Stamp], bool]] = {}


def stamp(path: os.PathLike[str] | str) -> Stamp:
    """Changes whenever the file does, or the path comes to mean another."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
    return None


def are_current(stamps: Mapping[Any, Stamp]) -> bool:
    """Whether no file has changed. Another thread may add to `stamps` meanwhile."""
    return all(stamp(path) == known for path, known in tuple(stamps.items()))


def is_library(path: os.PathLike[str] | str, root: os.PathLike[str] | str) -> bool:
    """`root` is the folder in which the header was found. One with kernels or launches of its own is no library."""
    key = os.path.abspath(path), os.path.abspath(root)
    if key not in _verdicts or not are_current(_verdicts[key][0]):
        if len(_verdicts) >= _MOST_REMEMBERED:
            _verdicts.clear()
        _verdicts[key] = _judged(*key)
    return _verdicts[key][1]


def _judged(first: str, root: str) -> tuple[dict[str, Stamp], bool]:
    """The verdict, after the stamps of the files that were read for it."""
    stamps: dict[str, Stamp] = {}
    pending, size = [first], 0
    while pending and size < LEAST_BYTES:
        if (path := pending.pop()) in stamps:
            continue
        stamps[path], text = stamp(path), ""
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            text = file.read()
        if path == first and ("__global__" in text or "<<<" in text):
            break
        size += len(text)
        for name in _INCLUDE.findall(text):
            places = (os.path.normpath(os.path.join(folder, name)) for folder in (os.path.dirname(path), root))
            pending += [place for place in places if os.path.isfile(place)][:1]
    return stamps, size >= LEAST_BYTES

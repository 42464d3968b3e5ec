"""Precompiled headers, which spare each later edit the seconds that CUB or cooperative groups take to parse.

NVRTC can use one only in the process that made it, with the same options, and it takes 70 to 330 MB. So it is kept as
an open file with no name, which nothing can damage and which goes when the process does, however that ends.
A compiler's process does one compile at a time, so nothing here is locked.
"""

import ctypes
import functools
import os
import time
import weakref
from collections.abc import Callable, Sequence

from cudamagic.children import TemporaryFolder
from cudamagic.compiler.cache import digest
from cudamagic.compiler.nvrtc import Output, library
from cudamagic.compiler.unit import Unit

HEAVY_HEADERS = ("cub/", "thrust/", "cuda/", "cooperative_groups", "curand", "complex")
IDLE_SECONDS = 300.0
"""How long a precompiled header, or a compiler's process, is kept unused. It outlasts the pause between two edits."""
_MOST_HEADERS = 2
_OPEN_FILES = "/proc/self/fd"
_HEAP_BYTES = 1 << 30  # address space, not memory; NVRTC's default is too small for CUB


class _Slot:
    def __init__(self) -> None:
        self.path: str | None = None
        self.last_used = time.monotonic()

    def keep(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        self.path = f"{_OPEN_FILES}/{descriptor}"


_slots: dict[str, _Slot] = {}  # the one that was used last is last


def has_heavy_headers(unit: Unit) -> bool:
    return bool(unit.large) or any(name.startswith(HEAVY_HEADERS) for name in unit.libraries)


def compile_precompiled(
    top: str, rest: str, flags: Sequence[str], run: Callable[[str, Sequence[str]], Output]
) -> Output | None:
    """Compile `top`, which only includes, and `rest`. None means that the unit must be compiled as it stands."""
    if not os.path.isdir(_OPEN_FILES):
        return None
    text, flags = f"{top}#pragma nv_hdrstop\n{rest}", [*flags, "--pch-messages=false"]
    _enlarge_heap()
    key = digest(top, flags)
    slot = _slots[key] = _slots.pop(key, _Slot())
    slot.last_used = time.monotonic()
    if len(_slots) > _MOST_HEADERS:  # first, so that the oldest header's space is free before another is made
        del _slots[next(iter(_slots))]
    if slot.path is None:
        return _make(slot, lambda path: run(text, [*flags, f"--create-pch={path}"]))
    return run(text, [*flags, f"--use-pch={slot.path}"])


def drop_idle_headers(seconds: float = IDLE_SECONDS) -> None:
    """Give back the space of those unused for `seconds`, for a notebook that has moved on to other cells."""
    for key in [key for key, slot in _slots.items() if time.monotonic() - slot.last_used > seconds]:
        del _slots[key]


def _make(slot: _Slot, compile_into: Callable[[str], Output]) -> Output | None:
    """NVRTC writes no file if the headers have an error, and gives up on the whole compile if the disk is full."""
    try:
        with TemporaryFolder() as folder:
            path = os.path.join(folder, "headers.pch")
            output = compile_into(path)
            if os.path.exists(path) and "catastrophic error" not in output.log:
                slot.keep(path)
    except OSError:
        return None
    return output if output.ptx or slot.path else None


@functools.cache
def _enlarge_heap() -> None:
    library().nvrtcSetPCHHeapSize(ctypes.c_size_t(_HEAP_BYTES))

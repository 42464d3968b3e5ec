"""Precompiled headers, which spare each later edit the seconds that CUB or cooperative groups take to parse.

NVRTC can use one only in the process that made it, with the same options, and it takes 70 to 330 MB. So it is kept as
an open file with no name, which nothing can damage and which goes when the process does, however that ends.
A compiler's process does one compile at a time, so nothing here is locked.
"""

import ctypes
import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence

from cudamagic.compiler.cache import MemoryCache, digest
from cudamagic.compiler.nvrtc import Output, library
from cudamagic.compiler.unit import Unit

HEAVY_HEADERS = ("cub/", "thrust/", "cuda/", "cooperative_groups", "curand", "complex")
_OPEN_FILES = "/proc/self/fd"
_HEAP_BYTES = 1 << 30  # address space, not memory; NVRTC's default is too small for CUB


class _Slot:
    def __init__(self) -> None:
        self.path: str | None = None

    def keep(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        self.path = f"{_OPEN_FILES}/{descriptor}"


_slots: MemoryCache[_Slot] = MemoryCache(max_entries=2)
_unfinished: list[str] = []  # the folder that the latest header was made in


def has_heavy_headers(unit: Unit) -> bool:
    return any(name.startswith(HEAVY_HEADERS) for name in unit.libraries)


def compile_precompiled(
    top: str, rest: str, flags: Sequence[str], run: Callable[[str, Sequence[str]], Output]
) -> Output | None:
    """Compile `top`, which only includes, and `rest`. None means that the unit must be compiled as it stands."""
    if not os.path.isdir(_OPEN_FILES):
        return None
    text, flags = f"{top}#pragma nv_hdrstop\n{rest}", [*flags, "--pch-messages=false"]
    _enlarge_heap()
    key = digest(top, flags)
    slot = _slots.get(key) or _Slot()
    _slots.put(key, slot)  # first, so that the oldest header's space is free before another is made
    if slot.path is None:
        return _make(slot, lambda path: run(text, [*flags, f"--create-pch={path}"]))
    return run(text, [*flags, f"--use-pch={slot.path}"])


def remove_unfinished() -> None:
    for folder in _unfinished:
        shutil.rmtree(folder, ignore_errors=True)


def _make(slot: _Slot, compile_into: Callable[[str], Output]) -> Output | None:
    """NVRTC writes no file if the headers have an error, and gives up on the whole compile if the disk is full."""
    try:
        with tempfile.TemporaryDirectory(prefix="cudamagic-") as folder:
            _unfinished[:] = [folder]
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

"""Copies and comparisons of host arrays. One thread cannot fill the memory bus, so large ones take several."""

import ctypes
import functools
import math
import mmap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from cudamagic.children import CORES
from cudamagic.system import libc

NDArray = np.ndarray[Any, Any]

PIECE_BYTES = 4 << 20
MAX_THREADS = 16


def load(data: NDArray, *packed: NDArray, meanwhile: Callable[[], None]) -> None:
    """Fill each of the byte arrays `packed` with the elements of `data`. `meanwhile` is called often, and may raise.

    `data` is read once, so the copies are equal even if another thread is writing to it.
    """

    def copy(source: NDArray, first: NDArray, *others: NDArray) -> bool:
        meanwhile()
        np.copyto(first, source)
        for other in others:
            np.copyto(other, first)
        return True

    _for_each_piece(copy, data, *packed)


def store_changes(data: NDArray, before: NDArray, after: NDArray) -> bool:
    """Write to `data` the numbers that differ between its packed copies `before` and `after`. Return whether any did.

    Nothing else is written, so what another thread or process has put there meanwhile is kept.
    """

    def update(target: NDArray, old: NDArray, new: NDArray) -> bool:
        changed = _differ(old, new)
        if changed:
            _merge(*(piece.view(data.dtype) for piece in (target, old, new)))
        return changed

    return any(_for_each_piece(update, data, before, after))


def differs(before: NDArray, after: NDArray) -> bool:
    """Whether two byte arrays of one length differ."""
    return any(_for_each_piece(_differ, before, after))


def touch(data: NDArray) -> None:
    """Map every page of the bytes `data` into this process."""
    _for_each_piece(lambda piece: bool(piece[:: mmap.PAGESIZE].max()), data)


def _differ(first: NDArray, second: NDArray) -> bool:
    return bool(libc().memcmp(first.ctypes, second.ctypes, ctypes.c_size_t(first.nbytes)))


def _merge(target: NDArray, old: NDArray, new: NDArray) -> None:
    arrays = [each.view(_as_integers(each.dtype)) for each in (target, old, new)]
    if names := arrays[0].dtype.names:
        for name in names:
            _merge(*(each[name] for each in arrays))
        return
    target, old, new = arrays
    changed = old != new
    share = np.count_nonzero(changed) / target.size
    if 0.1 < share < 0.9 and target.flags.c_contiguous:  # with so mixed a mask, indices are twice as fast
        indices = np.flatnonzero(changed)
        target.reshape(-1)[indices] = new.reshape(-1)[indices]
    else:
        np.copyto(target, new, where=True if share == 1 else changed)


@functools.lru_cache(maxsize=64)
def _as_integers(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """An unsigned integer of the same size, or a struct whose fields cover every byte of `dtype`, padding included."""
    if dtype.names is None:
        unit = math.gcd(dtype.itemsize, 8)
        return np.dtype(f"u{unit}" if unit == dtype.itemsize else [("parts", f"u{unit}", dtype.itemsize // unit)])
    fields: list[Any] = []
    end = 0
    for kind, offset, *_ in sorted((dtype.fields or {}).values(), key=lambda field: field[1]):
        if offset >= end and kind.itemsize:  # else it shares bytes with the field before, as in a union
            fields += [("", "u1", (offset - end,))] * (offset > end) + [("", kind)]
            end = offset + kind.itemsize
    fields += [("", "u1", (dtype.itemsize - end,))] * (dtype.itemsize > end)
    return np.dtype([(f"f{number}", *field[1:]) for number, field in enumerate(fields)])


def _for_each_piece(work: Callable[..., bool], data: NDArray, *packed: NDArray) -> list[bool]:
    """Calls `work` with a piece of `data`, and the same piece of each of the byte arrays `packed`."""
    if not data.nbytes:
        return []
    # Items are copied as bits: a struct's padding and a NaN's payload must survive, whatever the type.
    bits = np.dtype(f"u{data.itemsize}" if data.itemsize in (1, 2, 4, 8) else f"V{data.itemsize}")
    pieces = list(_pieces([data.view(bits), *(each.view(bits).reshape(data.shape) for each in packed)]))
    if len(pieces) == 1:
        return [work(*pieces[0])]
    with ThreadPoolExecutor(min(MAX_THREADS, CORES)) as threads:
        return list(threads.map(lambda piece: work(*piece), pieces))


def _pieces(arrays: list[NDArray]) -> Iterator[list[NDArray]]:
    first = arrays[0]
    if first.nbytes <= PIECE_BYTES or first.ndim == 0:
        yield arrays
    elif rows := PIECE_BYTES // (first.nbytes // len(first)):
        for start in range(0, len(first), rows):
            yield [each[start : start + rows] for each in arrays]
    else:
        for row in range(len(first)):
            yield from _pieces([each[row, ...] for each in arrays])

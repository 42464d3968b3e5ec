"""Puts global memory back as it was before a launch, from the pages that `runtime/undo_log.py` has copied."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cudamagic.backends.cpu.block_memory import Workspace
from cudamagic.backends.cpu.runtime.records import Allocation
from cudamagic.backends.cpu.runtime.undo_log import PAGE_SHIFT


class _Extent(NamedTuple):
    """Allocations that overlap, and the host addresses that they cover."""

    allocations: Sequence[Allocation]
    start: int
    end: int

    @property
    def pages(self) -> range:
        return range(self.start >> PAGE_SHIFT, (self.end >> PAGE_SHIFT) + 1)


class Rollback:
    def __init__(self, groups: Sequence[Sequence[Allocation]]) -> None:
        """`groups` are the allocations that a launch may write, those that overlap together."""
        self._extents = [
            _Extent(group, min(each.host for each in group), max(each.host + each.size for each in group))
            for group in groups
        ]
        self._pages = sum(len(extent.pages) for extent in self._extents)
        self._stamps = self._copies = self._stamp = 0

    def start(self, workspace: Workspace, first_stamp: int, *, sparse: bool) -> None:
        self._stamp = first_stamp
        self._stamps, self._copies = workspace.undo_log(self._pages, sparse=sparse)
        index = 0
        for extent in self._extents:
            shift = index - extent.pages.start
            for each in extent.allocations:
                each.page_stamps, each.copy_offset = self._stamps + 8 * shift, self._copies + (shift << PAGE_SHIFT)
                each.saved_start, each.saved_end = extent.start, extent.end
            index += len(extent.pages)

    def undo(self) -> None:
        for first, end, copy_offset in self._runs(lambda stamps: stamps == self._stamp):
            ctypes.memmove(first, first + copy_offset, end - first)
        for first, end, _ in self._runs(lambda stamps: stamps > self._stamp):
            ctypes.memset(first, 0, end - first)

    def written(self) -> list[tuple[int, int]]:
        """The start and the end of each run of pages that the launch has written."""
        return [(first, end) for first, end, _ in self._runs(lambda stamps: stamps >= self._stamp)]

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Afterwards, memory has the launch's results again."""
        results = {first: ctypes.string_at(first, end - first) for first, end in self.written()}
        self.undo()
        try:
            yield
        finally:
            for first, data in results.items():
                ctypes.memmove(first, data, len(data))

    def _runs(self, is_wanted: Callable[[Any], Any]) -> Iterator[tuple[int, int, int]]:
        """The start and the end of each run of pages whose stamps are wanted, and how far on its copy lies."""
        index = 0
        for extent in self._extents:
            stamps = (ctypes.c_int64 * len(extent.pages)).from_address(self._stamps + 8 * index)
            is_saved = is_wanted(np.asarray(stamps))
            runs = np.flatnonzero(np.diff(is_saved, prepend=False, append=False)).reshape(-1, 2)
            copy_offset = self._copies + (index - extent.pages.start << PAGE_SHIFT)
            for first, end in ((runs + extent.pages.start) << PAGE_SHIFT).clip(extent.start, extent.end).tolist():
                yield first, end, copy_offset
            index += len(extent.pages)

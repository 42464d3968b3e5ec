"""The arrays that a cell passes, grouped into the regions that an engine stages."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cudamagic.arguments import usage
from cudamagic.arguments.views import View, array_at, is_tensor, view_of
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Span, refuse
from cudamagic.model.job import Array, Copy, DeviceRegion, Fill, HostRegion, Region, Step, Write
from cudamagic.model.launch import Launch

_BYTE = np.dtype(np.uint8)


class Sealed(NamedTuple):
    arrays: tuple[Array, ...]  # one that no step uses keeps its index, but has no bytes
    regions: tuple[Region, ...]
    diagnostics: list[Diagnostic]
    used: tuple[int, ...]
    outputs: tuple[int, ...]  # those that a step may write


class Memory:
    """Collects arrays while a cell is planned. Nothing is copied here."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.views: list[View] = []
        self.values: list[object] = []

    def add(self, name: str, value: object) -> int:
        for index, known in enumerate(self.values):
            if known is value:
                return index
        try:
            view = view_of(value)
        except Exception as error:  # each library refuses in its own way
            raise CudaMagicError(usage.unusable_array(name, str(error))) from error
        if view.data.dtype.hasobject:
            raise CudaMagicError(usage.unusable_array(name, "it holds Python objects"))
        data = view.data
        self.arrays.append(Array(name, data.dtype, data.shape, data.nbytes, data.flags.writeable))
        self.views.append(view)
        self.values.append(value)
        return len(self.arrays) - 1

    def overlapping(self) -> Iterator[tuple[list[int], Region]]:
        """Each set of arrays that share memory, lowest address first, and the region that holds it."""
        for group in self._groups(list(range(len(self.views)))):
            if len(group) > 1:
                yield group, _region([self.views[index] for index in group], writable=True)

    def region_of(self, index: int) -> Region:
        """One array alone."""
        return _region([self.views[index]], self.arrays[index].writable)

    def seal(self, steps: Sequence[Step]) -> Sealed:
        """Lays out the arrays that `steps` use, or refuses those that cannot be used as the steps would."""
        uses: dict[int, usage.Use] = {}
        for target, writes, span in _accesses(steps):
            if isinstance(target, int) and (target not in uses or writes > uses[target].writes):
                name, tensor = self.arrays[target].name, is_tensor(self.values[target])
                uses[target] = usage.Use(name, self.views[target], writes, span, tensor)
        diagnostics = [found for use in uses.values() for found in usage.read_only(use) or usage.column_major(use)]
        refuse(diagnostics)
        tangled: set[int] = set()  # they cannot be written back, so they are for reading only
        for pair in itertools.combinations_with_replacement(sorted(uses), 2):
            first, second = uses[pair[0]], uses[pair[1]]
            if usage.overlap_is_lost(first.view, second.view):
                diagnostics += usage.overlapping_views(first, second)
                tangled.update(pair)
        refuse(diagnostics)

        arrays = [replace(a, writable=False) if i in tangled else a for i, a in enumerate(self.arrays)]
        regions: list[Region] = []
        for group in self._groups(sorted(uses)):
            views = [self.views[index] for index in group]
            regions.append(_region(views, any(arrays[index].writable for index in group)))
            for index, view in zip(group, views, strict=True):
                arrays[index] = replace(arrays[index], region=len(regions) - 1, offset=view.pointer - views[0].pointer)
        if unused := set(range(len(arrays))) - set(uses):
            for index in unused:
                arrays[index] = Array(arrays[index].name, _BYTE, (0,), 0, writable=False, region=len(regions))
            regions.append(HostRegion(np.empty(0, _BYTE), writable=False))
        outputs = tuple(index for index in sorted(uses) if uses[index].writes)
        return Sealed(tuple(arrays), tuple(regions), diagnostics, tuple(sorted(uses)), outputs)

    def _groups(self, indices: list[int]) -> Iterator[list[int]]:
        """Arrays without gaps share a group if they overlap, lowest address first; each other array has its own."""
        group: list[int] = []
        end = (False, 0)
        for index in sorted(indices, key=lambda i: (self.views[i].on_device, self.views[i].pointer)):
            view = self.views[index]
            if not view.data.flags.c_contiguous or not view.data.nbytes:
                yield [index]
                continue
            if group and (view.on_device, view.pointer) >= end:
                yield group
                group = []
            group.append(index)
            end = max(end, (view.on_device, view.pointer + view.data.nbytes))
        if group:
            yield group


def _accesses(steps: Sequence[Step]) -> Iterator[tuple[int | str, bool, Span | None]]:
    """Each pointer's target, whether it may be written through it, and where the user passed it."""
    seen = set()
    for step in steps:
        if type(step) is Launch:
            if id(step.relocations) not in seen:  # the many launches of a loop share theirs
                seen.add(id(step.relocations))
                for at, address, const in step.relocations:
                    yield address.target, not const, _argument_span(step, at)
        elif isinstance(step, Fill | Copy | Write):
            yield step.destination.target, True, step.span
            if isinstance(step, Copy):
                yield step.source.target, False, step.span
            elif isinstance(step, Write):
                yield from ((each.address.target, not each.const, step.span) for each in step.relocations)


def _argument_span(launch: Launch, at: int) -> Span | None:
    site = launch.configuration.site
    for parameter, written in zip(launch.configuration.kernel.parameters, site.arguments, strict=False):
        if 0 <= at - parameter.offset < parameter.type.size:
            return written.span or site.span
    return site.span


def _region(views: list[View], writable: bool) -> Region:
    first = views[0]
    data: np.ndarray[Any, Any] = first.data
    if len(views) > 1:
        size = max(view.pointer + view.data.nbytes for view in views) - first.pointer
        data = array_at(first.pointer, _BYTE, (size,), None, writable, views)
    streams = tuple(sorted({stream for view in views for stream in view.streams})) if data.nbytes else ()
    if not first.on_device or not data.nbytes:
        return HostRegion(data, writable, streams)
    strides = None if data.flags.c_contiguous else data.strides
    return DeviceRegion(first.pointer, data.shape, strides, data.itemsize, data.nbytes, writable, streams, tuple(views))

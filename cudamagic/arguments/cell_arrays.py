"""The arrays that a cell passes, grouped into the regions that an engine stages."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cudamagic.arguments import array_rules, autograd
from cudamagic.arguments.textures import texture_over
from cudamagic.arguments.views import View, array_at, is_masked, is_tensor, view_of
from cudamagic.arguments.written_pointers import writes_of
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Span, refuse
from cudamagic.model.job import (
    Allocate,
    Array,
    Copy,
    DeviceRegion,
    Fill,
    HostRegion,
    Outcome,
    Read,
    Region,
    Step,
    Write,
)
from cudamagic.model.launch import Launch

_BYTE = np.dtype(np.uint8)
_NO_VIEW = view_of(np.empty(0, _BYTE))


class Sealed(NamedTuple):
    arrays: tuple[Array, ...]  # one that no step uses keeps its index, but has no bytes
    regions: tuple[Region, ...]
    diagnostics: list[Diagnostic]
    used: tuple[int, ...]
    outputs: tuple[int, ...]  # those that a step may write
    stored_to: frozenset[int] = frozenset()  # the outputs for which there is code that writes them


class Memory:
    """Collects arrays while a cell is planned. Nothing is copied here."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.views: list[View] = []
        self.values: list[object] = []

    def add(self, name: str, value: object) -> int:
        for index, known in enumerate(self.values):
            if known is value and not self.arrays[index].texture:
                return index
        try:
            view = view_of(value)
        except Exception as error:  # each library refuses in its own way
            remedy = f"give the masked elements a value, as with {name}.filled(0); the mask can be a second argument"
            raise CudaMagicError(array_rules.unusable_array(name, str(error), remedy * is_masked(value))) from error
        if view.data.dtype.hasobject:
            raise CudaMagicError(array_rules.unusable_array(name, "it holds Python objects"))
        data = view.data
        self.arrays.append(Array(name, data.dtype, data.shape, data.nbytes, data.flags.writeable))
        self.views.append(view)
        self.values.append(value)
        return len(self.arrays) - 1

    def add_texture(self, name: str, value: object) -> int:
        """The array once more, to be read through a texture object. Raises as `texture_over` does."""
        plain = self.add(name, value)
        array = replace(self.arrays[plain], writable=False, texture=texture_over(self.arrays[plain]))
        if array not in self.arrays or self.values[self.arrays.index(array)] is not value:
            self.arrays.append(array)
            self.views.append(self.views[plain])
            self.values.append(value)
            return len(self.arrays) - 1
        return self.arrays.index(array)

    def add_allocation(self, array: Array) -> int:
        """One that the statements made. It has no region, and nothing in the notebook stands for it."""
        self.arrays.append(array)
        self.views.append(_NO_VIEW)
        self.values.append(None)
        return len(self.arrays) - 1

    def overlapping(self) -> Iterator[tuple[list[int], Region]]:
        """Each set of arrays that share memory, lowest address first, and the region that holds it."""
        for group in self._groups(list(range(len(self.views)))):
            if len(group) > 1:
                yield group, _region([self.views[index] for index in group], writable=True)

    def region_of(self, index: int, writable: bool = True) -> Region:
        """One array alone."""
        return _region([self.views[index]], writable and self.arrays[index].writable)

    def seal(self, steps: Sequence[Step], optimised_ptx: str = "", *, is_open: bool = False) -> Sealed:
        """Lays out the arrays that `steps` use, or refuses those that cannot be used as the steps would.

        A region is writable, and so written back, unless the kernels' PTX shows that it is only read. If more
        steps may follow, which `is_open` says, every array is laid out, and may be written if it can be.
        """
        uses: dict[int, array_rules.Use] = {}
        own = {index for index, array in enumerate(self.arrays) if array.region is None}
        accesses = [each for each in _accesses(steps, optimised_ptx) if type(each.target) is int]
        accesses = [each for each in accesses if each.target not in own]
        for target, writes, _, _, span in accesses:
            assert isinstance(target, int)
            if target not in uses or writes > uses[target].writes:
                name, tensor = self.arrays[target].name, is_tensor(self.values[target])
                uses[target] = array_rules.Use(name, self.views[target], writes, span, tensor)
        rules = (array_rules.foreign_byte_order, array_rules.read_only, array_rules.column_major)
        diagnostics = [found for use in uses.values() for found in next(filter(None, (f(use) for f in rules)), [])]
        refuse(diagnostics)
        unforeseen = {index for index in range(len(self.arrays)) if index not in own} if is_open else set()
        # Whether these clash with a view of the same memory is judged with all the steps, before any write-back.
        undecided = {index for index in unforeseen - uses.keys() if not self.views[index].on_device}
        for index in unforeseen - uses.keys():
            uses[index] = array_rules.Use(self.arrays[index].name, self.views[index], False, None, False)
        tangled: set[int] = set()  # they cannot be written back, so they are for reading only
        for pair in itertools.combinations_with_replacement(sorted(uses.keys() - undecided), 2):
            first, second = uses[pair[0]], uses[pair[1]]
            if array_rules.overlap_is_lost(first.view, second.view):
                diagnostics += array_rules.overlapping_views(first, second)
                tangled.update(pair)
        refuse(diagnostics)

        arrays = [replace(a, writable=False) if i in tangled else a for i, a in enumerate(self.arrays)]
        likely = {each.target for each in accesses if each.likely}
        stored_to = frozenset(index for index in uses if index in likely and arrays[index].writable)
        exposed = {each.target for each in accesses if each.possible} | unforeseen
        exposed |= {index for index, use in uses.items() if use.writes and not use.view.on_device}
        regions: list[Region] = []
        for group in self._groups(sorted(uses)):
            views = [self.views[index] for index in group]
            regions.append(_region(views, any(arrays[index].writable and index in exposed for index in group)))
            for index, view in zip(group, views, strict=True):
                arrays[index] = replace(arrays[index], region=len(regions) - 1, offset=view.pointer - views[0].pointer)
        if unused := set(range(len(arrays))) - set(uses) - own:
            for index in unused:
                arrays[index] = Array(arrays[index].name, _BYTE, (0,), 0, writable=False, region=len(regions))
            regions.append(HostRegion(np.empty(0, _BYTE), writable=False))
        may_change = stored_to | {index for index in unforeseen if arrays[index].writable}
        outputs = tuple(index for index in sorted(uses) if uses[index].writes or index in may_change)
        return Sealed(tuple(arrays), tuple(regions), diagnostics, tuple(sorted(uses)), outputs, stored_to)

    def tell_autograd(self, sealed: Sealed, outcome: Outcome) -> None:
        """Notes a write to each host array that changed, and to each device array that a kernel may have written."""
        for index in {*outcome.changed, *sealed.stored_to.intersection(outcome.maybe_changed)}:
            autograd.note_write(self.values[index])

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


class _Access(NamedTuple):
    """One pointer of one step."""

    target: int | str
    declared: bool  # whether its type allows writes
    possible: bool  # these two are as in `Writes`
    likely: bool
    span: Span | None  # where the user passed it


def written_by(steps: Sequence[Step], optimised_ptx: str) -> set[int | str]:
    """The arrays and device variables that the steps may write."""
    return {each.target for each in _accesses(steps, optimised_ptx) if each.possible}


def _accesses(steps: Sequence[Step], optimised_ptx: str) -> Iterator[_Access]:
    seen: set[object] = set()
    configuration = relocations = read = None  # the latest, which the many steps of a loop mostly share
    for step in steps:
        if type(step) is Launch:
            if step[2] is relocations and step[0] is configuration:
                continue
            configuration, _, relocations = step
            key = id(relocations), configuration.kernel.symbol
            if relocations and key not in seen:
                seen.add(key)
                possible, likely, _ = writes_of(step, optimised_ptx)
                for at, address, const in step.relocations:
                    yield _Access(address.target, not const, at in possible, at in likely, _argument_span(step, at))
        elif type(step) is Read:
            if step is not read and step[0] not in seen:
                seen.add((read := step)[0])
                yield _Access(step.source.target, False, False, False, step.span)
        elif type(step) is Allocate and step.array.under:
            yield _Access(step.array.under.target, False, False, False, None)
        elif isinstance(step, Fill | Copy | Write):
            yield _Access(step.destination.target, True, True, True, step.span)
            if isinstance(step, Copy):
                yield _Access(step.source.target, False, False, False, step.span)
            elif isinstance(step, Write):
                for _, address, const in step.relocations:
                    yield _Access(address.target, not const, True, not const, step.span)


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

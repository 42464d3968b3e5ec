"""Lets the launches of a module's kernel skip the steps whose result an earlier launch already has."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cudamagic.arguments import numbers, packing
from cudamagic.arguments.cell_arrays import Memory, Sealed
from cudamagic.arguments.library_streams import Finder, stream_finders
from cudamagic.arguments.quick_readers import READERS
from cudamagic.arguments.views import View, array_at
from cudamagic.diagnostics import CudaMagicError, Diagnostic
from cudamagic.model.ctype import Pointer, Scalar
from cudamagic.model.frozen import replaced
from cudamagic.model.job import ALIGNMENT, DeviceRegion, Job
from cudamagic.model.launch import Configuration, Launch
from cudamagic.pipeline import steps
from cudamagic.pipeline.state import CellState
from cudamagic.runtime.process.passed_jobs import sizes_among

_COMPILED = ("device", "build", "cells", "sources", "listings")  # the fields of a `CellState` that compiling sets
_MOST_REMEMBERED = 64
_FLOATS = frozenset({float, np.float16, np.float32, np.float64})
_series = itertools.count(1)


class _Checked(NamedTuple):
    job: Job
    sealed: Sealed  # without its regions, which would keep the caller's arrays alive
    regions: list[tuple[int, bool]]  # the one array in each, and whether it is writable
    diagnostics: list[Diagnostic]


class _Plan(NamedTuple):
    compiled: dict[str, Any]
    diagnostics: list[Diagnostic]
    configuration: Configuration
    dtypes: list[object]
    checked: dict[object, _Checked]  # by all that the checks depend on


class _SameMemory(NamedTuple):
    """A checked launch on device arrays, for later ones on those very arrays. It does not keep them alive."""

    job: Job
    fields: dict[str, Any]  # of the `CellState`
    arrays: list[int]  # the places of its memory's arrays among the arguments
    floats: list[tuple[int, int, Scalar]]  # the place of each floating argument, and its parameter's offset and type
    streams: list[tuple[Finder, int]]  # each library's current one

    @classmethod
    def of(cls, state: CellState, job: Job) -> Self | None:
        """None unless each argument is a device array for a pointer, None or a plain number."""
        arguments, floats, memory = _arguments(state), [], state.memory
        for place, parameter in enumerate(job.launches[0].configuration.kernel.parameters):
            value, kind = arguments[place], parameter.type
            if type(value) in _FLOATS and isinstance(kind, Scalar) and numbers.is_floating(kind):
                floats.append((place, parameter.offset, kind))
            elif not (READERS[type(value)] if isinstance(kind, Pointer) else isinstance(value, int | np.integer)):
                return None
        if not all(isinstance(each, DeviceRegion) for each in state.sealed.regions):
            return None
        views = [
            View(array_at(view.pointer, array.dtype, array.shape, None, array.writable, None), True, view.streams)
            for array, view in zip(memory.arrays, memory.views, strict=True)
        ]
        fields = {name: getattr(state, name) for name in _COMPILED} | {
            "memory": replaced(memory, views=views, values=None),
            "sealed": state.sealed._replace(regions=tuple(replaced(each, owners=()) for each in state.sealed.regions)),
            "diagnostics": tuple(state.diagnostics),
        }
        places = {id(value): place for place, value in enumerate(arguments)}
        streams = [(find, find()) for find in stream_finders(memory.values, job.device.ordinal or 0)]
        return cls(job, fields, [places[id(value)] for value in memory.values], floats, streams)

    def repeated(self, state: CellState) -> Job | None:
        """As `Relaunch.job`."""
        arguments, parameters = _arguments(state), bytearray(self.job.launches[0].parameters)
        for place, offset, kind in self.floats:
            if (encoded := numbers.encode(float(arguments[place]), kind)) is None:
                return None
            parameters[offset : offset + kind.size] = encoded
        if any(find() != stream for find, stream in self.streams):
            return None
        job = self.job.with_parameters(bytes(parameters))
        vars(state).update(self.fields, steps=job.steps, diagnostics=list(self.fields["diagnostics"]))
        state.memory = replaced(state.memory, values=[arguments[place] for place in self.arrays])
        return job


class Relaunch:
    """For one kernel with one configuration, whose `Options.args` is a tuple of values.

    Arguments of the same types need no compiling. If they also have the same layouts and whole numbers, they need no
    checks but those of packing, and if they are the same device arrays, only their floating numbers are packed.
    Everything that is checked while a kernel runs is still checked.
    """

    def __init__(self) -> None:
        self._plans: dict[object, _Plan] = {}
        self._same: dict[object, _SameMemory] = {}

    def remember(self, state: CellState) -> None:
        """After a launch has been compiled and planned."""
        (launch,) = state.steps
        assert isinstance(launch, Launch)
        compiled, dtypes = {name: getattr(state, name) for name in _COMPILED}, _dtypes(state.memory)
        self._plans[_types(state)] = _Plan(compiled, list(state.diagnostics), launch.configuration, dtypes, {})

    def job(self, state: CellState) -> Job | None:
        """The checked job, as `steps.check` gives it. None, and `state` unchanged, if all the steps are needed."""
        identity = _identity(_arguments(state))
        if (same := self._same.get(identity)) and (job := same.repeated(state)):
            return job
        memory = Memory()
        if not (plan := self._plans.get(_types(state))):
            return None
        try:
            launch = packing.pack(plan.configuration, _arguments(state), memory)
        except CudaMagicError:  # another instance of a template may suit them
            return None
        if _dtypes(memory) != plan.dtypes:
            return None
        vars(state).update(plan.compiled, memory=memory, steps=(launch,), diagnostics=list(plan.diagnostics))
        layout = _layout(memory, launch)
        if known := plan.checked.get(layout):
            regions = tuple([memory.region_of(*each) for each in known.regions])
            state.sealed, state.diagnostics = known.sealed._replace(regions=regions), list(known.diagnostics)
            job = known.job.with_parameters(launch.parameters)
            if identity and job.device.is_gpu and (same := _SameMemory.of(state, job)):
                if len(self._same) >= _MOST_REMEMBERED:
                    self._same.clear()
                self._same[identity] = same
            return job
        job, options = steps.check(state, plan.compiled["build"], plan.compiled["device"]), state.options
        if layout and not (state.loan or options.show or job.why):
            if len(plan.checked) >= _MOST_REMEMBERED:
                plan.checked.clear()
            holders = {array.region: index for index, array in enumerate(job.arrays)}
            held = [(holders[at], region.writable) for at, region in enumerate(state.sealed.regions)]
            job = replaced(job, series=next(_series))
            plan.checked[layout] = _Checked(job, state.sealed._replace(regions=()), held, list(state.diagnostics))
        return job


def _arguments(state: CellState) -> Sequence[Any]:
    assert isinstance(state.options.args, tuple)
    return state.options.args


def _identity(arguments: Sequence[Any]) -> object:
    """Equal for arguments that differ only in their floating numbers. None unless they are of the plainest kinds."""
    facts: list[object] = []
    for value in arguments:
        if read := READERS[kind := type(value)]:
            try:
                hash(found := read(value))
                facts.append((kind, found))
            except Exception:  # noqa: BLE001 - each library refuses in its own way, and packing says why
                return None
        elif kind in _FLOATS:
            facts.append(kind)
        elif kind is int or kind is bool or isinstance(value, np.integer):
            facts.append((kind, value))
        else:
            return None
    return tuple(facts)


def _types(state: CellState) -> object:
    """With `_dtypes`, all that a template's types are deduced from."""
    return tuple([numbers.integer_type(each) if type(each) is int else type(each) for each in _arguments(state)])


def _dtypes(memory: Memory) -> list[object]:
    return [array.dtype for array in memory.arrays]


def _layout(memory: Memory, launch: Launch) -> object:
    """None unless each array is without gaps and apart from the others."""
    if not all(view.data.flags.c_contiguous for view in memory.views) or any(memory.overlapping()):
        return None
    places = [(view.on_device, view.pointer % ALIGNMENT) for view in memory.views]
    return *memory.arrays, *places, sizes_among(launch), launch.relocations

"""Lets the launches of a module's kernel skip the steps whose result an earlier launch already has."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from cudamagic.arguments import numbers, packing
from cudamagic.arguments.cell_arrays import Memory, Sealed
from cudamagic.diagnostics import CudaMagicError, Diagnostic
from cudamagic.model.frozen import replaced
from cudamagic.model.job import ALIGNMENT, Job
from cudamagic.model.launch import Configuration, Launch
from cudamagic.pipeline import steps
from cudamagic.pipeline.state import CellState
from cudamagic.runtime.process.passed_jobs import sizes_among

_COMPILED = ("device", "build", "cells", "sources", "listings")  # the fields of a `CellState` that compiling sets
_MOST_REMEMBERED = 64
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


class Relaunch:
    """For one kernel with one configuration, whose `Options.args` is a tuple of values.

    Arguments of the same types need no compiling. If they also have the same layouts and whole numbers, they need no
    checks but those of packing. Everything that is checked while a kernel runs is still checked.
    """

    def __init__(self) -> None:
        self._plans: dict[object, _Plan] = {}

    def remember(self, state: CellState) -> None:
        """After a launch has been compiled and planned."""
        (launch,) = state.steps
        assert isinstance(launch, Launch)
        compiled, dtypes = {name: getattr(state, name) for name in _COMPILED}, _dtypes(state.memory)
        self._plans[_types(state)] = _Plan(compiled, list(state.diagnostics), launch.configuration, dtypes, {})

    def job(self, state: CellState) -> Job | None:
        """The checked job, as `steps.check` gives it. None, and `state` unchanged, if all the steps are needed."""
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
            return known.job.with_parameters(launch.parameters)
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

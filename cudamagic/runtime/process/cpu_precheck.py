"""Runs some blocks of a launch on the CPU engine just before a GPU runs it, on a mirror of the card's memory.

That finds what a GPU cannot: races, divergent barriers and unset shared memory.
`--profile`, `--map`, `--trace` and `--why` come from it too.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cudamagic import phrases
from cudamagic.backends.cpu.child_grids import CheckChild
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.machine import Machine
from cudamagic.children import CORES
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.model.build import Build
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Launch
from cudamagic.model.observations import Profiling
from cudamagic.model.traces import ThreadChoice
from cudamagic.model.waivers import Waivers
from cudamagic.runtime.cpu_backend import parameters_on
from cudamagic.runtime.process.launch_history import LaunchHistory
from cudamagic.runtime.process.mirror import Mirror
from cudamagic.runtime.process.playback import Placed

SECONDS = 0.03
"""Shared among all the launches of a cell or a program."""
THOROUGH_SECONDS = 2.0
"""The same, with `--sanitize`, `--profile`, `--map` or `--trace`."""
PATIENCE_SECONDS = 0.5
"""For the blocks at the corners of a grid, which each new shape of launch gets even when the time above is spent."""
_IN_ORDER_SECONDS = 0.1
"""For a second run from the first block on, once the sample has shown an error."""
_MOST_SECONDS = 3.0
"""After so long in all, only new kernels get that."""
_SAMPLED_THREADS = {False: 1 << 20, True: 1 << 25}
"""The most of one launch, by whether the run is thorough."""
_COPIED_WHOLE_BYTES = 256 << 20
"""A thorough run copies so much at once, and can then use every core."""

_UNSURE = {
    "bad-pointer": "it met a pointer that only the GPU can follow",
    "bad-call": "it met a pointer that only the GPU can follow",
    "bad-texture": "it met a texture or a surface, which only the GPU can follow",
    "stack-overflow": "its stack is too small",
    "assertion-failed": "it met an assertion that fails there",  # which last bits can decide
    "deadlock": "the threads wait for something outside the launch",
    "unsupported-instruction": "",
}
"""Findings that a correct launch can have on the CPU engine alone, and why the run then ended."""


class Wanted(NamedTuple):
    """The flags that bear on it."""

    sanitize: bool | None
    profile: Profiling
    map: bool
    waivers: Waivers
    traces: tuple[ThreadChoice, ...] = ()

    @property
    def observes(self) -> bool:
        return bool(self.profile or self.map or self.traces)


class DeviceMemory(NamedTuple):
    """What a launch can reach. Its relocations have the keys of `arrays`; a plain pointer may be into any."""

    arrays: Mapping[int, Placed]
    variables: Mapping[str, int]  # the addresses of those in global and constant memory, by symbol
    fetch: Callable[[int, int, int], None]  # as for a `Mirror`
    is_private: bool = True  # whether nothing but the launch can change it meanwhile


class Verdict(NamedTuple):
    execution: Execution = Execution()
    suspicions: tuple[Diagnostic, ...] = ()  # findings that count only if the GPU then faults too


class Precheck:
    """Shares out the time of one cell or program, and keeps count of what was covered."""

    def __init__(
        self,
        device: Device,
        wanted: Wanted,
        history: LaunchHistory | None = None,
        check_child: CheckChild | None = None,
    ) -> None:
        """`history` is shown the memory before every launch. With `check_child`, a whole grid's children run too."""
        self._check_child = check_child
        self.seconds, self.history = 0.0, history
        self._device, self._wanted = replace(device, ordinal=None), wanted
        # A comparison counts the totals of each of its rows unasked, so it must not spend seconds on each.
        self._is_thorough = bool(wanted.sanitize or (wanted.observes and wanted.profile != "totals"))
        self._left = THOROUGH_SECONDS if self._is_thorough else SECONDS
        self._kernels: set[str] = set()
        self._shapes: set[object] = set()
        self._blocks = self._blocks_run = 0
        self._obstacle = ""
        self._missed_children = False

    def wants(self, configuration: Configuration, sizes: object = None) -> bool:
        """`sizes` are whatever else makes a launch one of a new shape."""
        return self.history is not None or self._has_time_for(configuration, sizes)

    def _has_time_for(self, configuration: Configuration, sizes: object) -> bool:
        if self._left > 0 or configuration.kernel.symbol not in self._kernels:
            return True
        return self.seconds < _MOST_SECONDS and _shape(configuration, sizes) not in self._shapes

    def count(self, blocks: int, obstacle: str = "") -> None:
        """Note launches that it is meant to cover, and why it could not, if not for want of time."""
        self._blocks += blocks
        self._obstacle = obstacle or self._obstacle

    def run(
        self,
        build: Build,
        launch: Launch,
        memory: DeviceMemory,
        sizes: object = None,
        explain: Callable[[Execution], Sequence[Diagnostic]] = lambda execution: execution.diagnostics,
    ) -> Verdict:
        """`explain` may put a failed run's diagnostics in better words."""
        if self.history:
            self.history.before_launch(memory.arrays, memory.variables, memory.fetch)
            if not self._has_time_for(launch.configuration, sizes):
                return Verdict()
        configuration, began = launch.configuration, time.monotonic()
        is_new = _shape(configuration, sizes) not in self._shapes
        self._shapes.add(_shape(configuration, sizes))
        self._kernels.add(configuration.kernel.symbol)
        try:
            execution = self._execute(build, launch, memory, is_new=is_new)
            if errors(execution.diagnostics):  # in the grid's own order, the lowest thread that is wrong is named
                in_order = self._execute(build, launch, memory, is_new=is_new, in_order=True)
                execution = in_order if errors(in_order.diagnostics) else execution
        except Exception as error:  # noqa: BLE001 - a gap in the CPU engine must not keep a kernel off the GPU
            self._obstacle = f"it failed ({type(error).__name__}: {error})"
            return Verdict()
        finally:
            self.seconds += time.monotonic() - began
        self._left -= execution.seconds if is_new else time.monotonic() - began
        self._blocks_run += execution.blocks_run
        self._missed_children |= execution.children_left
        found = tuple(explain(execution)) if errors(execution.diagnostics) else execution.diagnostics
        unsure = [each for each in found if _is_unsure(each, build, memory)]
        self._blocks_run -= bool(unsure and execution.blocks_run)  # the block that met it was cut short
        for each in unsure:
            self._obstacle = _UNSURE[each.code] or each.message
        suspicions = tuple(each for each in unsure if _UNSURE[each.code] and each.span and each.code != "bad-texture")
        return Verdict(replace(execution, diagnostics=tuple(each for each in found if each not in unsure)), suspicions)

    def coverage(self) -> str:
        """Words to follow what was looked for."""
        if self._blocks_run >= self._blocks:
            return "in every block on the CPU engine" + ", but for grids that kernels launched" * self._missed_children
        share = f"in {self._blocks_run:,} of {phrases.count(self._blocks, 'block')} on the CPU engine"
        return f"{share}, as {self._obstacle}" if self._obstacle else share

    def _execute(
        self, build: Build, launch: Launch, memory: DeviceMemory, *, is_new: bool, in_order: bool = False
    ) -> Execution:
        wanted, configuration, groups = self._wanted, launch.configuration, _overlapping(memory.arrays)
        is_observed = is_new and wanted.observes
        corners = configuration.grid.corners
        sample = None
        if not (is_observed or in_order or configuration.cooperative):
            most = max(_SAMPLED_THREADS[self._is_thorough] // configuration.block.size, len(corners))
            sample = list(dict.fromkeys([*corners, *range(min(configuration.grid.size, most))]))
        ranges = [(start, end - start) for start, end, _ in groups]
        is_whole = bool(wanted.sanitize) and sum(nbytes for _, nbytes in ranges) <= _COPIED_WHOLE_BYTES
        machine = Machine(
            build,
            self._device,
            sanitize=wanted.sanitize is not False,
            profile=is_observed and wanted.profile,
            map=wanted.map and is_observed,
            traces=wanted.traces * is_observed,
            waivers=wanted.waivers,
            cores=CORES if is_whole else 1,
        )
        with Mirror(ranges, memory.fetch) as mirror, closing(machine):
            if is_whole:
                mirror.fetch_all()
            pointers = _attach(machine, mirror, memory, groups)
            pointers = {index: machine.argument_for(at, memory.arrays[index][1]) for index, at in pointers.items()}
            _copy_variables(machine, build, memory)
            execution = machine.launch(
                configuration,
                parameters_on(machine, launch, pointers),
                budget=max(self._left, PATIENCE_SECONDS * is_observed, _IN_ORDER_SECONDS * in_order, 0.001),
                blocks=sample,
                at_least=len(corners) * is_new,
                patience=PATIENCE_SECONDS,
                check_child=self._check_child if sample is None or len(sample) == configuration.grid.size else None,
            )
        if mirror.failure:
            raise mirror.failure
        return execution


def _is_unsure(finding: Diagnostic, build: Build, memory: DeviceMemory) -> bool:
    """An assertion is left to the GPU only if that has it too, which it has not of the checks of Numba's indices."""
    if asserted := re.match(r"assert\((.*)\) failed", finding.message):
        return ", ".join(map(str, asserted[1].encode())) in build.ptx
    if finding.code == "bad-texture":  # it knows only those that are arrays of the notebook
        return "which it is not" in finding.message
    return finding.code in _UNSURE and not (finding.code == "deadlock" and memory.is_private)


def _shape(configuration: Configuration, sizes: object) -> object:
    return configuration.kernel.symbol, configuration.grid, configuration.block, configuration.shared, sizes


def _overlapping(arrays: Mapping[int, Placed]) -> list[tuple[int, int, list[int]]]:
    """The start and end of each set of arrays that overlap, and their indices."""
    groups: list[tuple[int, int, list[int]]] = []
    for index in sorted(arrays, key=lambda index: arrays[index][0]):
        start, end = arrays[index][0], arrays[index][0] + arrays[index][1].nbytes
        if groups and (start < groups[-1][1] or start == groups[-1][0]):
            groups[-1] = groups[-1][0], max(end, groups[-1][1]), [*groups[-1][2], index]
        else:
            groups.append((start, end, [index]))
    return groups


def _attach(
    machine: Machine, mirror: Mirror, memory: DeviceMemory, groups: Sequence[tuple[int, int, list[int]]]
) -> dict[int, int]:
    """The engine's pointer to each array. A plain pointer into arrays that overlap is held to all of them together."""
    pointers = {}
    for start, end, members in groups:
        for index in members:
            address, array = memory.arrays[index]
            pointers[index] = machine.attach(mirror.place(address), array, alias=None if members[1:] else address)
        if members[1:]:
            name = memory.arrays[members[0]][1].name
            machine.attach(mirror.place(start), _bytes(name, end - start), alias=start)
    return pointers


def _copy_variables(machine: Machine, build: Build, memory: DeviceMemory) -> None:
    for variable in build.variables:
        if address := memory.variables.get(variable.symbol):
            place = machine.mirror_variable(variable.symbol, _bytes(variable.name, variable.type.size), address)
            memory.fetch(place, address, variable.type.size)


def _bytes(name: str, nbytes: int) -> Array:
    return Array(name, np.dtype(np.uint8), (nbytes,), nbytes)

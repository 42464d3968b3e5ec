"""The CPU engine as a `Backend`: a `Machine` for each build, all of which see all of the memory."""

import ctypes
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.faults.race_rules import RACES_NOT_CHECKED
from cudamagic.backends.cpu.machine import Machine
from cudamagic.backends.cpu.runtime.records import NUMBER_SHIFT
from cudamagic.backends.cpu.textures import FIRST_HANDLE, MOST_TEXTURES
from cudamagic.diagnostics import Diagnostic, errors, refuse
from cudamagic.model.job import ALIGNMENT
from cudamagic.model.launch import Address, Launch, relocated
from cudamagic.model.poison import poison
from cudamagic.model.textures import Texture
from cudamagic.model.waivers import Waivers
from cudamagic.phrases import count
from cudamagic.rounding import round_up
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import Box, Extent, pieces
from cudamagic.runtime.events import Covered, Emit, Timed, observations
from cudamagic.runtime.modules import DeviceVariable
from cudamagic.system import available_memory

_SURELY_FITS_BYTES = 8 << 20


class CpuBackend:
    """Everything is done by the time that its method returns. `new_machine` is given the number of a build.

    `limits` are more arguments for each `Machine.launch`.
    """

    def __init__(self, new_machine: Callable[[int], Machine], emit: Emit, **limits: Any) -> None:
        self.launches = 0
        self.children = 0  # the grids that kernels have launched
        self._new_machine, self._emit, self._limits = new_machine, emit, limits
        self._machines: dict[int, Machine] = {}
        self._places: dict[Allocation, int] = {}  # the host address of each one's bytes
        self._attached: dict[Machine, dict[Allocation, int]] = {}  # each machine's own pointer to each
        self._storage: dict[Allocation, np.ndarray[Any, Any]] = {}
        self._textures: dict[int, tuple[int, Texture, int]] = {}  # by place in the table: the handle, and a pointer
        self._handles = itertools.count(FIRST_HANDLE)
        self._seconds_compiling = 0.0
        self._races_unchecked = False
        self._skipped = 0

    def allocate(self, cause: Any, allocation: Allocation) -> None:
        if allocation.nbytes > _SURELY_FITS_BYTES and allocation.nbytes > self.free_memory():
            raise MemoryError
        storage = self._storage[allocation] = np.zeros(allocation.nbytes + ALIGNMENT, np.uint8)
        place = round_up(storage.ctypes.data, ALIGNMENT)
        poison(place, allocation.nbytes)
        self.attach(allocation, place)
        allocation.address = self._attached[self.machine()][allocation]

    def release(self, cause: Any, allocation: Allocation | None) -> None:
        if allocation and self._places.pop(allocation, None):
            for machine, pointers in self._attached.items():
                machine.detach(pointers.pop(allocation))
            self._storage.pop(allocation, None)

    def locate(self, variable: DeviceVariable) -> int:
        return self.machine(variable.build).symbol(variable.symbol)

    def copy(self, cause: Any, destination: Box, source: Box, extent: Extent) -> None:
        for to, start, nbytes in pieces(destination, source, extent):
            ctypes.memmove(self._bytes_at(to), self._bytes_at(start), nbytes)

    def fill(self, cause: Any, destination: Box, byte: int, extent: Extent) -> None:
        for to, _, nbytes in pieces(destination, destination, extent):
            ctypes.memset(self._bytes_at(to), byte, nbytes)

    def launch(self, cause: Any, launch: Launch) -> None:
        self.launches += 1
        found = self.execute(0, launch, self.launches - 1).diagnostics
        for each in found:
            self._emit(each)
        refuse(found)

    def create_texture(self, cause: Any, texture: Texture, pointer: int) -> int:
        if len(self._textures) == MOST_TEXTURES:
            raise MemoryError(f"the CPU engine holds at most {MOST_TEXTURES:,} textures and surfaces at once")
        handle = next(each for each in self._handles if each % MOST_TEXTURES not in self._textures)
        self._textures[handle % MOST_TEXTURES] = handle, texture, pointer
        for machine in self._machines.values():
            machine.add_texture(handle, texture, pointer)
        return handle

    def destroy_texture(self, cause: Any, handle: int) -> None:
        self._textures.pop(handle % MOST_TEXTURES, None)
        for machine in self._machines.values():
            machine.destroy_texture(handle)

    def refresh_textures(self) -> None:
        """They read their memory itself."""

    def mark(self) -> float:
        return time.perf_counter() - self._seconds_compiling

    def seconds_between(self, start: float, end: float) -> float:
        return end - start

    def free_memory(self) -> int:
        return available_memory()

    def synchronize(self) -> None:
        """There is never anything to wait for."""

    def execute(self, build: int, launch: Launch, place: int, budget: float | None = None) -> Execution:
        """Runs the launch that has that `place` among all, and emits everything about it but its diagnostics."""
        machine, began = self.machine(build), time.perf_counter()
        execution = machine.launch(launch.configuration, launch.parameters, budget=budget, **self._limits)
        self._seconds_compiling += time.perf_counter() - began - execution.seconds
        self._skipped += execution.was_skipped
        self.children += execution.children
        self._races_unchecked |= any(each.code == RACES_NOT_CHECKED for each in execution.diagnostics)
        for event in (Timed(place, execution.seconds), *observations(execution, place)):
            self._emit(event)
        return execution

    def coverage(self, sanitize: bool, waivers: Waivers) -> Covered:
        """What was checked in the launches so far."""
        remarks = f" {count(self._skipped, 'repeated launch')} that could change nothing did not run again." * bool(
            self._skipped
        )
        if self.children:
            remarks += f" Kernels launched {count(self.children, 'grid')}; races between grids were not checked."
        if sanitize and not self._races_unchecked:
            everything = "Bounds, alignment, races, barriers and unwritten shared memory"
            return Covered(f"{everything} were checked in every thread{waivers.exceptions}.{remarks}")
        return Covered(f"Bounds and alignment were checked in every thread.{remarks}")

    def machine(self, build: int = 0) -> Machine:
        if build not in self._machines:
            machine = self._machines[build] = self._new_machine(build)
            self._attached[machine] = {}
            for allocation in self._places:
                self._attach(machine, allocation)
            for texture in self._textures.values():
                machine.add_texture(*texture)
        return self._machines[build]

    def attach(self, allocation: Allocation, place: int) -> None:
        """Let kernels reach the bytes at the host address `place`, through the allocation's address if it has one."""
        self._places[allocation] = place
        for machine in self._machines.values():
            self._attach(machine, allocation)

    @contextmanager
    def holding(self, places: Mapping[Allocation, int]) -> Iterator[None]:
        for allocation, place in places.items():
            self.attach(allocation, place)
        try:
            yield
        finally:
            for allocation in places:
                self.release(None, allocation)

    def place_of(self, variable: DeviceVariable) -> int:
        """The host address of its bytes."""
        machine = self.machine(variable.build)
        return machine.locate(machine.symbol(variable.symbol))

    def unload(self) -> None:
        """Variables get their first values again."""
        for machine in self._machines.values():
            machine.close()
        self._machines.clear()
        self._attached.clear()

    def _attach(self, machine: Machine, allocation: Allocation) -> None:
        pointer = machine.attach(self._places[allocation], allocation.as_array(), alias=allocation.address or None)
        self._attached[machine][allocation] = pointer

    def _bytes_at(self, pointer: int) -> int:
        return self.machine().locate(pointer) if pointer >> NUMBER_SHIFT else pointer


def explain_fault(execution: Execution, launch: Launch, allocations: Allocations) -> Sequence[Diagnostic]:
    """A launch's diagnostics, improved if the runtime knows a pointer that the engine does not, as in a struct."""
    fault, kernel = errors(execution.diagnostics)[-1], launch.configuration.kernel.name
    if fault.code == "bad-pointer" and execution.address:
        if freed := allocations.find_freed(execution.address):
            return memory_rules.used_after_free(kernel, freed, fault.span)
        if not allocations.kernels_reach_host and allocations.is_host_memory(execution.address):
            return memory_rules.host_pointer(kernel, fault.span)
    return execution.diagnostics


def parameters_on(machine: Machine, launch: Launch, pointers: Mapping[Any, int]) -> bytes:
    """The launch's parameter bytes with the machine's own pointers. An array that is not among `pointers` is null."""

    def resolve(address: Address) -> int:
        target, offset = address
        return offset + (machine.symbol(target) if isinstance(target, str) else pointers.get(target, -offset))

    return relocated(launch.parameters, launch.relocations, resolve)

"""The CPU engine for a whole program: a `Machine` for each of its files, all of which see all of its memory."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from cudamagic.backends.cpu.global_memory import HEAP_BYTES
from cudamagic.backends.cpu.machine import Execution, Machine
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.messages import Mapped, Request
from cudamagic.model.build import Build
from cudamagic.model.interruptions import Pace
from cudamagic.model.launch import Launch
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import pointed_into
from cudamagic.runtime.calls import CallFailedError, Status
from cudamagic.runtime.modules import DeviceVariable

_MOST_PROFILES = 16
_MOST_ALLOCATIONS = 25_000  # leaves some of the engine's numbers for variables and for `malloc` in kernels


class Machines:
    """Kernels use the program's own pointers, wherever the bytes behind them lie."""

    def __init__(
        self, request: Request, allocations: Allocations, sanitize: bool, printed: Callable[[str], None], outbox: Outbox
    ) -> None:
        self.heap_bytes = HEAP_BYTES
        self._request, self._sanitize, self._printed, self._outbox = request, sanitize, printed, outbox
        self._machines: dict[int, Machine] = {}
        self._places: dict[Allocation, int] = {}
        self._attached: dict[Machine, dict[Allocation, int]] = {}
        self._allocations = allocations
        self._profiles = 0
        self._mapping = request.map

    def add(self, allocation: Allocation, place: int) -> None:
        if len(self._places) >= _MOST_ALLOCATIONS:
            reason = f"the CPU engine holds at most {_MOST_ALLOCATIONS:,} allocations at once"
            raise CallFailedError(Status.MEMORY_ALLOCATION, reason, "allocate one array for many elements")
        self._places[allocation] = place
        for machine in self._machines.values():
            self._attach(machine, allocation)

    def remove(self, allocation: Allocation) -> None:
        if self._places.pop(allocation, None):
            for machine, pointers in self._attached.items():
                machine.detach(pointers.pop(allocation))

    @contextmanager
    def holding(self, places: Mapping[Allocation, int]) -> Iterator[None]:
        for allocation, place in places.items():
            self.add(allocation, place)
        try:
            yield
        finally:
            for allocation in places:
                self.remove(allocation)

    def unload(self) -> None:
        """Variables get their first values again."""
        self._machines.clear()
        self._attached.clear()

    def addresses_of(self, places: Collection[int]) -> set[int]:
        """The program's pointers to the allocations whose bytes are at `places`."""
        return {allocation.address for allocation, place in self._places.items() if place in places}

    def place_of(self, variable: DeviceVariable) -> int:
        machine = self._machine(variable.build)
        return machine.locate(machine.symbol(variable.symbol))

    def launch(self, build: int, launch: Launch, budget: float | None = None) -> Execution:
        machine = self._machine(build)
        machine.limit_heap(self.heap_bytes)
        for allocation, array in pointed_into(launch, self._allocations):
            if allocation in self._places and not allocation.is_variable:
                # It may have got its name only from this launch. The map counts elements, not bytes.
                machine.describe(self._attached[machine][allocation], array if self._mapping else allocation.as_array())
        execution = machine.launch(launch.configuration, launch.parameters, budget=budget, paced=self._note_pace)
        if self._mapping and execution.owners and not execution.stopped:
            self._mapping = False
            self._outbox.send(Mapped(launch.configuration.kernel.symbol, execution.owners))
        machine.map = self._mapping
        if execution.profile and self._profiles < _MOST_PROFILES:
            self._profiles += 1
            self._outbox.add(execution.profile)
        return execution

    def _note_pace(self, pace: Pace | None) -> None:
        self._outbox.pace = pace

    def _machine(self, build: int) -> Machine:
        if build not in self._machines:
            request = self._request
            machine = self._machines[build] = Machine(
                request.program.builds[build],
                request.device,
                sanitize=self._sanitize,
                profile=request.profile,
                map=self._mapping,
                printed=self._printed,
                most_printed=request.most_printed,
                waivers=request.waivers,
                keep_going=not request.device.is_gpu,  # on a GPU, the program's results do not come from here
            )
            self._attached[machine] = {}
            for allocation in self._places:
                self._attach(machine, allocation)
        return self._machines[build]

    def _attach(self, machine: Machine, allocation: Allocation) -> None:
        pointer = machine.attach(self._places[allocation], allocation.as_array(), alias=allocation.address)
        self._attached[machine][allocation] = pointer


def uses_the_heap(build: Build) -> bool:
    return bool(re.search(r"\.func .*\b(malloc|free)\b", build.debug_ptx))


def explain_fault(execution: Execution, launch: Launch, allocations: Allocations) -> Sequence[Diagnostic]:
    """Of a pointer that the engine does not know, such as one in a struct, the runtime may know more."""
    fault, kernel = errors(execution.diagnostics)[-1], launch.configuration.kernel.name
    if fault.code == "bad-pointer" and execution.address:
        if freed := allocations.find_freed(execution.address):
            return memory_rules.used_after_free(kernel, freed, fault.span)
        if allocations.is_host_memory(execution.address):
            return memory_rules.host_pointer(kernel, fault.span)
    return execution.diagnostics

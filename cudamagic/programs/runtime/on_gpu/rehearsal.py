"""`--sanitize`, `--profile` and `--map` on a GPU: the CPU engine runs a launch first, on a copy of the memory.

Running the whole program twice would repeat whatever it does to files and to its input.
"""

import ctypes
import time
from collections.abc import Callable

import numpy as np

from cudamagic.diagnostics import errors
from cudamagic.gpu.driver import DriverError, check, cuda
from cudamagic.model.launch import Launch
from cudamagic.programs.messages import Covered, Request
from cudamagic.programs.runtime.allocations import Allocation, Allocations
from cudamagic.programs.runtime.machines import Machines, explain_fault, uses_the_heap
from cudamagic.programs.runtime.modules import DeviceFunction, DeviceVariable, Modules
from cudamagic.programs.runtime.outbox import Outbox
from cudamagic.worker import rehearsals

_FIRST_LAUNCH_SECONDS = 0.5
"""What each kernel's first launch gets even when the budget is spent."""
_MOST_ALLOCATIONS = 10_000


class Rehearsal:
    def __init__(
        self,
        request: Request,
        allocations: Allocations,
        modules: Modules,
        locate: Callable[[DeviceVariable], int],
        outbox: Outbox,
    ) -> None:
        self._allocations, self._modules, self._locate, self._outbox = allocations, modules, locate, outbox
        self._machines = Machines(request, allocations, bool(request.sanitize), lambda text: None, outbox)
        self._request = request
        self._left = rehearsals.SECONDS
        self._seen: set[int] = set()
        self._coverage = rehearsals.Coverage(rehearsals.SECONDS)
        self._uses_the_heap = any(map(uses_the_heap, request.program.builds))

    def before(self, function: DeviceFunction, launch: Launch, *, captured: bool) -> None:
        """Ends the program if the launch is wrong."""
        self._coverage.blocks += launch.configuration.grid.size
        budget = self._left if function.address in self._seen else max(self._left, _FIRST_LAUNCH_SECONDS)
        if budget <= 0:
            return
        live = [each for each in self._allocations.live() if not each.is_variable]
        if self._uses_the_heap:
            self._coverage.obstacle = "it cannot follow memory that kernels allocate"
        elif captured:
            self._coverage.obstacle = "it leaves out the launches of a graph"
        elif len(live) > _MOST_ALLOCATIONS:
            self._coverage.obstacle = f"it copies at most {_MOST_ALLOCATIONS:,} allocations"
        elif self._coverage.admits(sum(each.nbytes for each in live)):
            self._seen.add(function.address)
            try:
                check(cuda.cuCtxSynchronize())
                began = time.monotonic()
                self._run(function, launch, live, budget)
                self._left -= time.monotonic() - began
            except DriverError:  # an earlier kernel has faulted, which the launch itself will bring out
                return

    def finish(self) -> None:
        if self._coverage.blocks:
            request = self._request
            sanitized = "--sanitize" if request.sanitize else ""
            self._outbox.add(Covered(self._coverage.sentence(sanitized, profile=request.profile, map=request.map)))

    def _run(self, function: DeviceFunction, launch: Launch, live: list[Allocation], budget: float) -> None:
        copies = {each: np.empty(each.nbytes, np.uint8) for each in live}
        places = {each: copy.ctypes.data for each, copy in copies.items()}
        for variable in (*self._modules.variables.values(), *self._modules.managed):
            if address := self._locate(variable):
                places[variable.at(address)] = self._machines.place_of(variable)
        for allocation, place in places.items():
            if allocation.on_host:
                ctypes.memmove(place, allocation.address, allocation.nbytes)
            else:
                check(cuda.cuMemcpyDtoH(place, allocation.address, allocation.nbytes))
        with self._machines.holding(places):
            execution = self._machines.launch(function.build, launch, budget)

        if not self._coverage.trusts(execution.diagnostics):
            return
        if errors(execution.diagnostics):
            if execution.address and self._allocations.find(execution.address) not in (None, *live):
                self._coverage.obstacle = "it cannot follow memory that a library allocates"
                return
            self._outbox.halt(explain_fault(execution, launch, self._allocations))
        self._outbox.report(execution.diagnostics)
        self._coverage.blocks_run += execution.blocks_run

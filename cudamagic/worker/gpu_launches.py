"""One run of a job's steps on a card, with the checks and the timing around each launch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from cudamagic.diagnostics import CudaMagicError, Diagnostic, refuse
from cudamagic.gpu.address_map import UNBOUNDED, Bounds
from cudamagic.gpu.checked import CheckedEngine, ViolationError, packed
from cudamagic.gpu.driver import DriverError
from cudamagic.gpu.engine import GpuEngine
from cudamagic.gpu.monitor import Violation
from cudamagic.gpu.rewrite import CheckedModule
from cudamagic.model.job import Job
from cudamagic.model.launch import Configuration, Launch
from cudamagic.model.observations import Owners, Profile
from cudamagic.worker import violations
from cudamagic.worker.cards import Card
from cudamagic.worker.cpu_precheck import DeviceMemory, Precheck
from cudamagic.worker.server import Server, print_text
from cudamagic.worker.steps import carry_out

TIMED_LAUNCHES = 100
"""Timing a launch costs more than making it, so those after so many are not timed."""


class GpuRun:
    """`pointers` has one for each of the job's arrays."""

    def __init__(
        self,
        server: Server,
        card: Card,
        engine: GpuEngine,
        job: Job,
        pointers: Sequence[int],
        precheck: Precheck | None,
    ) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.suspicions: tuple[Diagnostic, ...] = ()  # of the CPU engine, about the latest launch
        self.profiles: list[Profile] = []
        self.owners: list[Owners] = []
        self._server, self._card, self._engine, self._job = server, card, engine, job
        self._pointers, self._precheck = pointers, precheck
        self._settled: set[Configuration] = set()  # those that the CPU engine wants no more of

    def variables(self) -> dict[str, Bounds]:
        """Where the build's variables are, by symbol."""
        found = {}
        for variable in self._job.build.variables:
            with suppress(DriverError):  # the optimiser dropped it
                if variable.space != "shared":
                    start = self._engine.symbol(variable.symbol)
                    found[variable.symbol] = Bounds(start, start + variable.type.size)
        return found

    def carry_out(self, checked: CheckedModule | None) -> None:
        """A kernel's fault raises `DriverError`. Whatever else goes wrong ends up in `diagnostics`."""
        engine, launches, started = self._engine, self._job.launches, self._server.arena.launches_started
        alarm, precheck, settled = self._card.monitor.alarm, self._precheck, self._settled
        told: dict[tuple[int, int], bytes] = {}  # by identity, since the launches of a loop share both parts
        latest: tuple[object, object] = (None, None)

        def launch(configuration: Configuration, parameters: bytes) -> None:
            nonlocal latest
            number = started[0]
            step = launches[number]
            if alarm[0]:
                engine.synchronize()
            is_prechecked = precheck and configuration not in settled and self._run_precheck(precheck, step, number)
            if isinstance(engine, CheckedEngine) and (configuration is not latest[0] or step[2] is not latest[1]):
                latest, key = (configuration, step[2]), (id(configuration), id(step[2]))
                if key not in told:
                    told[key] = packed(self._bounds(step, engine.pointers(configuration.kernel)))
                engine.tell(configuration.kernel, told[key])
            started[0] = number + 1
            if number >= TIMED_LAUNCHES:
                engine.launch(configuration, parameters)
            else:
                engine.prepare(configuration)
                self._card.grow_stack(configuration.kernel.local_bytes)
                with self._card.stopwatch:
                    engine.launch(configuration, parameters)
            if is_prechecked:
                engine.synchronize()
                self.suspicions = ()

        try:
            carry_out(engine, self._job.steps, self._pointers, launch=launch, printed=print_text)
            engine.synchronize()
        except CudaMagicError as error:
            self.diagnostics += error.diagnostics
        except ViolationError as error:
            assert checked
            self._server.spent = error.violation.threads is None
            self.diagnostics += self._diagnose(error.violation, checked, launches[: started[0]])

    def _run_precheck(self, precheck: Precheck, launch: Launch, number: int) -> bool:
        if not precheck.wants(launch.configuration):
            self._settled.add(launch.configuration)
            return False
        self._engine.synchronize()
        variables = {symbol: bounds.start for symbol, bounds in self.variables().items()}
        arrays = list(zip(self._pointers, self._job.arrays, strict=True))
        with self._server.untimed():
            execution, self.suspicions = precheck.run(
                self._job.build, launch, DeviceMemory(arrays, variables, self._card.monitor.download)
            )
        refuse(execution.diagnostics)
        self.diagnostics += [each for each in execution.diagnostics if each not in self.diagnostics]
        self.profiles += [execution.profile] if execution.profile else []
        self.owners += [replace(each, launch=number) for each in execution.owners if not execution.stopped]
        return True

    def _bounds(self, launch: Launch, offsets: Sequence[int]) -> list[Bounds]:
        targets = {at: address.target for at, address, _ in launch.relocations}
        return [self._bounds_of(targets.get(offset)) for offset in offsets]

    def _bounds_of(self, target: int | str | None) -> Bounds:
        if isinstance(target, int):
            return Bounds(self._pointers[target], self._pointers[target] + self._job.arrays[target].nbytes)
        return self.variables().get(target, UNBOUNDED) if target else UNBOUNDED

    def _diagnose(self, violation: Violation, checked: CheckedModule, started: Sequence[Launch]) -> list[Diagnostic]:
        def bounds_of(launch: Launch) -> dict[int, Bounds]:
            return {
                at: self._bounds_of(address.target)
                for at, address, _ in launch.relocations
                if type(address.target) is int
            }

        distinct = {(id(each[0]), id(each[2])): each for each in reversed(started)}
        launch = violations.culprit(violation, [checked], list(reversed(distinct.values())), bounds_of)
        arrays = [(self._bounds_of(index), array) for index, array in enumerate(self._job.arrays)]
        given = {at: self._job.arrays[target] for at, (target, _), _ in launch.relocations if isinstance(target, int)}
        return violations.diagnose(violation, self._job.build, launch, arrays, given)

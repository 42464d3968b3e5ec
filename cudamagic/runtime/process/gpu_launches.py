"""One run of a job's steps on a card, with the checks and the timing around each launch."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from cudamagic.backends.gpu.address_map import UNBOUNDED, Bounds, Extent
from cudamagic.backends.gpu.bulk_launches import GRAPH_NODES, BulkLauncher, Pattern
from cudamagic.backends.gpu.checked_build import CheckedModule
from cudamagic.backends.gpu.checked_run import CheckedEngine, ViolationError, packed
from cudamagic.backends.gpu.child_launch_log import launches_children
from cudamagic.backends.gpu.driver import DriverError, check_status, library_function
from cudamagic.backends.gpu.engine import GpuEngine
from cudamagic.backends.gpu.monitor import Violation
from cudamagic.diagnostics import CudaMagicError, Diagnostic, refuse
from cudamagic.model.job import ALIGNMENT, Answer, Array, Job, Mark, Read, Round, Step
from cudamagic.model.launch import Configuration, Launch
from cudamagic.runtime.events import EventLog, observations
from cudamagic.runtime.gpu_backend import GpuBackend
from cudamagic.runtime.process import violations
from cudamagic.runtime.process.cpu_precheck import DeviceMemory, Precheck
from cudamagic.runtime.process.gpu_children import GpuChildren
from cudamagic.runtime.process.gpu_context import Card
from cudamagic.runtime.process.playback import Placed, Playback
from cudamagic.runtime.process.server import Server, print_text

TIMED_LAUNCHES = 100
"""Timing a launch costs more than making it, so those after so many are not timed."""
_FEWEST_IN_BULK, _MOST_IN_BULK = 2 * GRAPH_NODES, 10 * GRAPH_NODES
_FEWEST_FOR_A_PATTERN = 8


class GpuRun:
    """`extents` are those of the notebook's `arrays`, for the address map."""

    def __init__(
        self,
        server: Server,
        card: Card,
        engine: GpuEngine,
        job: Job,
        arrays: Mapping[int, Placed],
        extents: Sequence[Extent],
        checked: CheckedModule | None,
        precheck: Precheck | None,
    ) -> None:
        self.log = EventLog()
        self.suspicions: tuple[Diagnostic, ...] = ()  # of the CPU engine, about the latest launch
        self.prechecks_repeats = True  # else the CPU engine gets only the first launch of each configuration
        self._launches: list[Launch] = []  # of an open job, but for those among `_latest_steps`
        self._latest_steps: list[Step] = []
        self._server, self._card, self._engine, self._job = server, card, engine, job
        self._extents, self._checked, self._precheck = extents, checked, precheck
        self._settled: set[Configuration] = set()  # those that the CPU engine wants no more of
        self._looks_up = bool(checked and checked.looks_up)
        self._timed = 0 if job.has_passed else TIMED_LAUNCHES  # the stopwatch would add to the statements' own times
        self._told: tuple[object, object] = None, None  # the configuration and relocations whose bounds the engine has
        self._playback = Playback(GpuBackend(engine), job.device, arrays, print_text, self._launcher(), card.landing)
        self.children = GpuChildren(job, engine, card.monitor) if launches_children(job.build.ptx) else None
        self._published = -1  # the version of the arrays in the address map
        # An open job may time its launches, and should then see what they cost in a program.
        self._bulk = BulkLauncher(engine, uses_graphs=not (job.is_open or self.children))

    @property
    def can_start_again(self) -> bool:
        """Its textures end with the run, and it counts the grids that kernels launch."""
        return not (self._playback.handles or self.children)

    def start_again(self, job: Job) -> None:
        """For another job of the same series, on the same memory. Other jobs may have used the engine meanwhile."""
        self.log, self._job, self._published, self._told = EventLog(), job, -1, (None, None)

    @property
    def launches(self) -> list[Launch]:
        """All that it has been given so far."""
        self._launches += [each for each in self._latest_steps if type(each) is Launch]
        self._latest_steps.clear()
        return self._launches if self._job.is_open else self._job.launches

    def variables(self) -> dict[str, Bounds]:
        """Where the build's variables are, by symbol."""
        found = {}
        for variable in self._job.build.variables:
            with suppress(DriverError):  # the optimiser dropped it
                if variable.space != "shared":
                    start = self._engine.symbol(variable.symbol)
                    found[variable.symbol] = Bounds(start, start + variable.type.size)
        return found

    def carry_out(self) -> None:
        """A kernel's fault raises `DriverError`. Whatever else goes wrong ends up in the `log`."""
        try:
            try:
                self._server.carry_out(
                    self._job, self._play_with_children if self.children else self._play, self._shortcut
                )
            except CudaMagicError as error:
                for each in error.diagnostics:
                    self.log.add(each)
            self._engine.synchronize()
        except ViolationError as error:
            self._server.spent = error.violation.threads is None
            started = self.launches[: self._server.arena.launches_started[0]]
            self.log.diagnostics = self._diagnose(error.violation, started)
        if not self._server.spent:
            self._bulk.close()
            self._playback.close()
        if self._precheck:
            self._precheck.count(sum([x * y * z for x, y, z in [launch[0].grid for launch in self.launches]]))

    def _play_with_children(self, steps: Sequence[Step]) -> Answer:
        """A kernel is not told that its launch failed, so that is looked for before any result is used."""
        assert self.children
        answer = self._play(steps)
        self._engine.synchronize()
        refuse(self.children.failure(self.launches))
        return answer

    def _play(self, steps: Sequence[Step]) -> Answer:
        if self._precheck and self._precheck.history:
            self._precheck.history.plan(steps)
        if self._job.is_open:
            self._latest_steps += steps
            if Mark in map(type, steps):  # nothing is to load between two marks
                for configuration in {each[0] for each in steps if type(each) is Launch}:
                    self._engine.prepare(configuration)
        if len(steps) < _FEWEST_IN_BULK:
            return self._playback.play(steps)
        answer = Answer()
        for kind, group in itertools.groupby(steps, type):
            same, start = list(group), 0
            while start < len(same):
                if kind is Launch and self._launched_in_bulk(same[start : start + _MOST_IN_BULK]):
                    start += _MOST_IN_BULK
                else:  # the first are timed, and the CPU engine may want some
                    count = TIMED_LAUNCHES if start == 0 else _FEWEST_IN_BULK
                    answer, start = self._playback.play(same[start : start + count]), start + count
        return answer

    def _shortcut(self, work: Round) -> Callable[[bytes], bytes] | None:
        """See `Shortcut`. There is one once the round's launches need neither timing nor the CPU engine."""
        engine, playback, started = self._engine, self._playback, self._server.arena.launches_started
        first, read = -1 - len(work.numbers), cast(Read, work.steps[-1])
        before, varying = work.steps[:first], cast(Sequence[Launch], work.steps[first:-1])
        if not self._need_only_queueing(varying) or self.children or read.nbytes > len(self._card.landing):
            return None
        launches = []
        for launch, (place, bits) in zip(varying, work.numbers, strict=True):
            kept, filled, _ = playback.overlay(launch.relocations)
            fixed = int.from_bytes(launch.parameters, "little") & ~bits & kept | filled
            trailer = engine.entry(launch.configuration.kernel).trailer
            launches.append((launch[0], place, bits, fixed, len(launch.parameters), trailer, self._trailer(launch)))
        landing = self._card.landing[: read.nbytes]
        copy = landing.ctypes.data, playback.resolve(read.source), len(landing), engine.stream
        queue_copy, results = library_function("cuMemcpyAsync", 4), landing.data

        def repeat(data: bytes) -> bytes:
            self._latest_steps += work.steps  # a failure is explained without the launches' numbers
            if before:
                playback.play(before)
            for configuration, place, bits, fixed, size, trailer, bounds in launches:
                trailer.raw = bounds
                started[0] += 1
                engine.launch(
                    configuration, (int.from_bytes(data[place], "little") & bits | fixed).to_bytes(size, "little")
                )
            check_status(queue_copy(*copy))
            self._told = None, None
            playback.synchronize()
            return results.tobytes()

        return repeat

    def _need_only_queueing(self, launches: Sequence[Launch]) -> bool:
        if self._server.arena.launches_started[0] < self._timed or self._playback.handles:
            return False
        return not self._precheck or (
            not self._precheck.history and self._settled.issuperset(each[0] for each in launches)
        )

    def _launched_in_bulk(self, launches: Sequence[Any]) -> bool:
        """Queues them all, unless one needs more than that or they have too little in common."""
        if len(launches) < TIMED_LAUNCHES or not self._need_only_queueing(launches[:1]):
            return False
        configurations, parameters, relocations = (map(operator.itemgetter(field), launches) for field in range(3))
        firsts: dict[tuple[Configuration, int], int] = {}  # the place of the first launch of each pattern
        keys = zip(configurations, map(id, relocations), strict=True)
        places = list(map(firsts.setdefault, keys, itertools.count()))
        examples = [launches[place] for place in firsts.values()]
        if len(examples) * _FEWEST_FOR_A_PATTERN > len(launches) or not self._need_only_queueing(examples):
            return False
        if self._looks_up and self._published != self._playback.version:
            self._publish()
        patterns = [Pattern(each[0], *self._playback.overlay(each[2])[:2], self._trailer(each)) for each in examples]
        numbers = dict(zip(firsts.values(), itertools.count()))
        self._bulk.launch(patterns, list(map(numbers.__getitem__, places)), list(parameters), self._starting)
        return True

    def _starting(self, launches: int) -> None:
        if self._card.monitor.alarm[0]:
            self._engine.synchronize()
        self._server.arena.launches_started[0] += launches

    def _trailer(self, launch: Launch) -> bytes:
        """The bounds of its pointers, for a checked kernel."""
        if not isinstance(self._engine, CheckedEngine):
            return b""
        return packed(self._bounds(launch, self._engine.pointers(launch.configuration.kernel)))

    def _launcher(self) -> Callable[[Step, Launch], None]:
        """A closure, since it runs for each of up to a million launches."""
        engine, started, alarm = self._engine, self._server.arena.launches_started, self._card.monitor.alarm
        precheck, settled, looks_up, timed = self._precheck, self._settled, self._looks_up, self._timed
        told: dict[tuple[int, int], bytes] = {}  # by identity, since the launches of a loop share both parts

        def launch(cause: Step, step: Launch) -> None:
            configuration, parameters, number, latest = step[0], step[1], started[0], self._told
            if alarm[0]:
                engine.synchronize()
            if looks_up and self._published != self._playback.version:
                self._publish()
            is_prechecked = precheck and configuration not in settled and self._run_precheck(precheck, step, number)
            if isinstance(engine, CheckedEngine) and (configuration is not latest[0] or step[2] is not latest[1]):
                self._told, key = (configuration, step[2]), (id(configuration), id(step[2]))
                if key not in told:
                    told[key] = self._trailer(step)
                engine.tell(configuration.kernel, told[key])
            started[0] = number + 1
            if number >= timed:
                engine.launch(configuration, parameters)
            else:
                engine.prepare(configuration)
                self._card.grow_stack(configuration.kernel.local_bytes)
                with self._card.stopwatch:
                    engine.launch(configuration, parameters)
            if is_prechecked:
                engine.synchronize()
                self.suspicions = ()

        return launch

    def _publish(self) -> None:
        self._published = self._playback.version
        own = (self._bounds_of(index) for index, each in self._playback.arrays.items() if each.array.region is None)
        allocations = (Extent(each, Bounds(each.start, each.end + ALIGNMENT - 1)) for each in own)
        # A string literal may start where a variable ends.
        variables = (Extent(each, Bounds(each.start, each.end - 1)) for each in self.variables().values())
        self._card.monitor.publish([*self._extents, *allocations, *variables])

    def _run_precheck(self, precheck: Precheck, launch: Launch, number: int) -> bool:
        if not precheck.wants(launch.configuration):
            self._settled.add(launch.configuration)
            return False
        if not self.prechecks_repeats:
            self._settled.add(launch.configuration)
        self._engine.synchronize()
        variables = {symbol: bounds.start for symbol, bounds in self.variables().items()}
        arrays = self._playback.arrays
        with self._server.untimed():
            execution, self.suspicions = precheck.run(
                self._job.build, launch, DeviceMemory(arrays, variables, self._card.monitor.download)
            )
        for event in (*execution.diagnostics, *observations(execution, number)):
            self.log.add(event)
        refuse(execution.diagnostics)
        return True

    def _bounds(self, launch: Launch, offsets: Sequence[int]) -> list[Bounds]:
        targets = {at: address.target for at, address, _ in launch.relocations}
        return [self._bounds_of(targets.get(offset)) for offset in offsets]

    def _bounds_of(self, target: int | str | None) -> Bounds:
        if isinstance(target, int):
            placed = self._playback.arrays.get(target)
            return Bounds(placed.pointer, placed.pointer + placed.array.nbytes) if placed else UNBOUNDED
        return self.variables().get(target, UNBOUNDED) if target else UNBOUNDED

    def _diagnose(self, violation: Violation, started: Sequence[Launch]) -> list[Diagnostic]:
        def bounds_of(launch: Launch) -> dict[int, Bounds]:
            return {
                at: self._bounds_of(address.target)
                for at, address, _ in launch.relocations
                if type(address.target) is int
            }

        assert self._checked
        distinct = {(id(each[0]), id(each[2])): each for each in reversed(started)}
        suspects = list(reversed(distinct.values()))
        if self.children and not self._server.spent:
            suspects += self.children.launches(suspects)
        launch = violations.culprit(violation, [self._checked], suspects, bounds_of)
        live: dict[int | str, Array] = {index: each.array for index, each in self._playback.arrays.items()}
        arrays = [(self._bounds_of(index), array) for index, array in live.items()]
        given = {at: live[target] for at, (target, _), _ in launch.relocations if target in live}
        found = violations.diagnose(violation, self._job.build, launch, arrays, given)
        return [self.children.with_parent(each, launch) for each in found] if self.children else found

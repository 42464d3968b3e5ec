"""Runs a prepared launch: as warps or as single threads, under supervision, and again until it can be judged."""

import concurrent.futures
import math
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from cudamagic.backends.cpu import dispatch
from cudamagic.backends.cpu.block_memory import Workspace
from cudamagic.backends.cpu.codegen.executable import Executable
from cudamagic.backends.cpu.device_runtime import DeviceRuntime
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.faults.fault_reader import read_fault
from cudamagic.backends.cpu.faults.race_rules import races_not_checked
from cudamagic.backends.cpu.pacing import Pacer
from cudamagic.backends.cpu.preparation import Preparation, Records
from cudamagic.backends.cpu.reruns import Budget, LateWrites
from cudamagic.backends.cpu.runtime.records import RACE, STUCK
from cudamagic.backends.cpu.services import Locate, Services
from cudamagic.backends.cpu.warps.tier import WarpTier, warp_tier
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.model.build import Build
from cudamagic.model.interruptions import Pace
from cudamagic.model.stop import Stop
from cudamagic.model.waivers import is_fatal

if TYPE_CHECKING:
    from cudamagic.backends.cpu.instrumentation.recorders import Recorder
    from cudamagic.backends.cpu.warps.preparation import WarpPreparation

_MOST_BRIEF = 64
_POLL_SECONDS = 0.02
_SECONDS_AFTER_A_FAULT = 1.0
_SECONDS_UNTOLD = 5.0  # a finding is told before the rest of its launch runs, if that may take longer

Survived = Callable[[Sequence[Diagnostic]], object]


class Callbacks(NamedTuple):
    """See `Machine.launch`."""

    paced: Callable[[Pace | None], None] = lambda pace: None
    paused: Callable[[Locate], None] = lambda locate: None
    meanwhile: Callable[[], None] = lambda: None
    runtime: DeviceRuntime | None = None


class Run(NamedTuple):
    """One launch, in each of the forms that it may have to be run in."""

    prepared: Preparation
    with_taint: Callable[[], Preparation]
    unchecked: Callable[[], Preparation]  # with bounds checks alone
    parameters: bytes
    workspace: Workspace
    budget: Budget | None


class _Attempt(NamedTuple):
    execution: Execution
    may_vary: bool  # whether another run might report something else
    is_outgrown: bool  # whether it was stopped, since warps will end sooner


class Runner:
    def __init__(
        self,
        build: Build,
        cores: int,
        printed: Callable[[str], None] | None,
        most_printed: int,
        survived: Survived | None,
    ) -> None:
        """See `Machine`."""
        self._build, self._cores, self._survived = build, cores, survived
        self._printed, self._most_printed = printed, most_printed
        self.callbacks = Callbacks()
        self._brief: set[object] = set()  # the configurations whose latest launch took less than a moment
        self._for_warps: weakref.WeakKeyDictionary[Preparation, WarpPreparation | None] = weakref.WeakKeyDictionary()
        """None where warps have given up, or cannot run."""

    def make_ready(self, prepared: Preparation, budget: Budget | None) -> None:
        """Compiles the code that the launch will start with."""
        seconds = prepared.estimate
        if tier := self._tier(prepared, budget):
            if tier.is_due_for(prepared.launch.blocks) and self._prepare_warps(prepared, tier):
                return
            seconds = -math.inf if tier.is_possible else seconds  # warps take the place of optimised single threads
        prepared.program.make_ready(seconds)

    def run(self, launch: Run) -> Execution:
        prepared, services = launch.prepared, None
        if "host" in prepared.program.layout.uses:
            services = Services(prepared.memory, self._printed, self._most_printed)
            services.paused, services.runtime = self.callbacks.paused, self.callbacks.runtime
        execution, latest = self._judge(launch, services)
        found, is_unfinished = execution.diagnostics, execution.blocks_run < prepared.launch.blocks
        if self._survived and is_unfinished and prepared.can_be_undone and errors(found) and not is_fatal(found):
            if execution.seconds * prepared.launch.blocks > _SECONDS_UNTOLD * max(execution.blocks_run, 1):
                self._survived(found)
            _undo(latest, services)
            self.make_ready(unchecked := launch.unchecked(), launch.budget)
            execution, _ = self._judge(launch._replace(prepared=unchecked), services)
            execution = replace(execution, diagnostics=(*found, *execution.diagnostics))
        is_brief = execution.seconds < dispatch.ALONE_SECONDS and prepared.sample is None
        if len(self._brief) >= _MOST_BRIEF:
            self._brief.clear()
        (self._brief.add if is_brief else self._brief.discard)(prepared.configuration)
        return execution

    def replay(
        self,
        prepared: Preparation,
        parameters: bytes,
        workspace: Workspace,
        recorder: "Recorder",
        seconds: float | None,
        runtime: DeviceRuntime | None,
    ) -> Execution:
        """Runs single threads on one core for `recorder`, and undoes what they did."""
        prepared.program.make_ready(prepared.estimate)
        services, budget = Services(prepared.memory, None, 0), None if seconds is None else Budget(seconds, 0, 0)
        services.flush_trace, services.runtime = recorder.flush, runtime
        attempt = self._attempt(prepared, parameters, workspace, budget, 1, services, recorder=recorder)
        recorder.flush()
        recorder.finish()
        prepared.rollback.undo()
        return attempt.execution

    def _judge(self, run: Run, services: Services | None) -> tuple[Execution, Preparation]:
        """Runs a launch, and undoes and repeats it for as long as the sanitizer cannot judge it.

        After a bad read it is repeated with labels, and then on one core for any late writes. Several cores meet a
        race or a deadlock in no fixed order, so such a launch is repeated on one too. Also returns what ran last.
        """
        prepared, with_taint, _, parameters, workspace, budget = run
        layout = prepared.program.layout
        is_serial = "heap" in layout.uses or prepared.launch.blocks == 1
        cores = 1 if is_serial or self._is_brief(prepared) else self._cores
        late_writes, failed, is_last = None, None, not prepared.can_be_undone
        tier = self._tier(prepared, budget)
        while True:
            if tier and (warps := self._for_warps.get(prepared)):
                if finished := self._run_warps(warps, parameters, workspace, budget, cores):
                    return finished, prepared
                self._for_warps[prepared] = tier = None
                prepared.program.make_ready(prepared.estimate)
            execution, may_vary, is_outgrown = self._attempt(
                prepared, parameters, workspace, budget, cores, services, late_writes, tier=tier
            )
            launch = prepared.launch
            if is_last or not (launch.rerun_blocks or may_vary or is_outgrown):
                is_unjudged = execution.stopped and not errors(execution.diagnostics)
                return failed if failed and is_unjudged else execution, prepared
            _undo(prepared, services)
            if tier and is_outgrown and not launch.rerun_blocks:
                tier = tier if self._prepare_warps(prepared, tier) else None
                continue
            failed, tier = execution if errors(execution.diagnostics) else failed, None
            if not launch.rerun_blocks:
                cores = 1
            elif not launch.tracks_taint:
                budget = budget and budget.reaching(launch.rerun_blocks, execution.seconds * cores)
                prepared = with_taint()
                threads = launch.rerun_blocks * launch.threads  # a real mistake ends it there
                prepared.program.make_ready(prepared.program.estimate(threads))
            else:
                cores = 1
                is_last = bool(late_writes and budget and execution.seconds >= budget.limit(execution.blocks_run))
            if prepared.launch.tracks_taint and cores == 1:
                late_writes = late_writes or LateWrites()

    def _is_brief(self, prepared: Preparation) -> bool:
        is_small = not prepared.program.loops and prepared.estimate < dispatch.ALONE_SECONDS
        return is_small or prepared.configuration in self._brief

    # Whole warps.

    def _tier(self, prepared: Preparation, budget: Budget | None) -> WarpTier | None:
        """None unless warps may yet run this launch."""
        if prepared.sample is not None or not prepared.can_be_undone or not self._for_warps.get(prepared, True):
            return None
        if prepared.configuration.cooperative and "grid" in prepared.program.layout.uses:  # its blocks wait for others
            return None
        tier = warp_tier(prepared.program, prepared.configuration.block)
        return tier if tier.is_possible and not (budget and budget.seconds < tier.seconds_to_compile) else None

    def _prepare_warps(self, prepared: Preparation, tier: WarpTier) -> bool:
        if prepared not in self._for_warps:
            self._for_warps[prepared] = tier.prepared(prepared)
        return self._for_warps[prepared] is not None

    def _run_warps(
        self, prepared: "WarpPreparation", parameters: bytes, workspace: Workspace, budget: Budget | None, cores: int
    ) -> Execution | None:
        """None if they gave up, and then memory is as it was."""
        prepared.start(parameters, workspace)
        dispatcher = dispatch.Dispatcher(prepared, workspace, cores)
        began = time.perf_counter()
        try:
            if prepared.configuration in self._brief and not (budget and prepared.program.loops):
                dispatcher.run()
            else:
                self._supervise(dispatcher, prepared, budget, lambda seconds, finished: math.inf)
            seconds = time.perf_counter() - began
        finally:
            prepared.finish()
        workspace.keep(dispatcher.memories)
        if prepared.launch.gave_up:
            prepared.rollback.undo()
            return None
        return Execution(seconds, blocks_run=dispatcher.finished, stopped=dispatcher.finished < prepared.launch.blocks)

    # Single threads.

    def _attempt(
        self,
        prepared: Preparation,
        parameters: bytes,
        workspace: Workspace,
        budget: Budget | None,
        cores: int,
        services: Services | None,
        late_writes: LateWrites | None = None,
        *,
        recorder: "Recorder | None" = None,
        tier: WarpTier | None = None,
    ) -> _Attempt:
        """With a `tier`, it is stopped if warps turn out to be worth compiling."""
        launch, program = prepared.launch, prepared.program
        is_supervised = not self._is_brief(prepared) or (budget is not None and program.loops)
        prepared.start(parameters, workspace, may_be_undone=bool(tier) and is_supervised)
        launch.keeps_going = bool(self._survived) and (bool(recorder) or not prepared.can_be_undone)
        dispatcher = dispatch.Dispatcher(prepared, workspace, cores)
        if late_writes:
            late_writes.lend(launch)
        if recorder:
            recorder.start(prepared)
        if services:
            launch.host, services.sites = services.address, program.layout.sites
            services.on_first_request = lambda: setattr(dispatcher, "cores", 1)
        is_outgrown, after_a_fault = False, math.inf

        def seconds_allowed(seconds: float, finished: int) -> float:
            nonlocal is_outgrown, after_a_fault
            if services:
                services.flush()
            if any(each.fault.kind or (each.finding.kind and not launch.keeps_going) for each in dispatcher.memories):
                after_a_fault = min(after_a_fault, seconds + _SECONDS_AFTER_A_FAULT)
            if late_writes and launch.rerun_blocks:
                after_a_fault = min(after_a_fault, seconds + late_writes.seconds_to_collect)
            is_eventful = (services and services.has_printed) or any(each.finding.kind for each in dispatcher.memories)
            if not tier or is_eventful or after_a_fault < math.inf:
                program.consider(seconds)
            else:
                is_outgrown = tier.is_outgrown(seconds, finished / launch.blocks)
            return 0 if is_outgrown else after_a_fault

        began = time.perf_counter()
        try:
            if is_supervised:
                out_of_time = self._supervise(dispatcher, prepared, budget, seconds_allowed)
            else:
                out_of_time = False
                dispatcher.run()
            seconds = time.perf_counter() - began
            # The blocks of a sample may rightly wait for others that are not in it.
            deadlocked = [] if launch.blocks < prepared.configuration.grid.size else dispatcher.deadlocked
            fault = read_fault(self._build, prepared, dispatcher.memories, deadlocked)
        finally:
            prepared.finish()
        program.seconds += seconds
        workspace.keep(dispatcher.memories)
        if late_writes:
            late_writes.take_back(launch)
        if services:
            services.flush()
            if services.failure:
                raise services.failure
        is_cut_short = out_of_time or dispatcher.deadlocked != deadlocked or bool(launch.rerun_blocks)
        execution = Execution(
            seconds,
            (*fault.diagnostics, *races_not_checked(prepared.unwatched)),
            dispatcher.finished,
            fault.address,
            is_cut_short and dispatcher.finished < launch.blocks,
            may_print=services is not None,
            has_printed=bool(services and services.has_printed),
        )
        may_vary = launch.sanitize and any(
            each.finding.kind == RACE or each.fault.kind == STUCK for each in dispatcher.memories
        )
        return _Attempt(
            execution, dispatcher.shared_out and bool(may_vary), is_outgrown and dispatcher.finished < launch.blocks
        )

    def _supervise(
        self,
        dispatcher: dispatch.Dispatcher,
        prepared: Records[Executable],
        budget: Budget | None,
        seconds_allowed: Callable[[float, int], float],
    ) -> bool:
        """Native code cannot be interrupted, so a launch that may be long runs in another thread.

        `seconds_allowed` is asked now and then, with the time so far and the blocks that have finished.
        Returns whether the budget ran out.
        """
        began = time.monotonic()
        deadline = out_of_time = began + budget.limit(0) if budget else math.inf
        pacer = Pacer(prepared.launch.blocks, dispatcher.cores)
        poll = min(_POLL_SECONDS, max(budget.seconds, dispatch.ALONE_SECONDS)) if budget else _POLL_SECONDS
        with Stop() as stop:  # an exception at a bad moment would leave the thread running on freed memory
            future = dispatch.in_background(dispatcher.run)
            try:
                while not stop.pressed and not _ends(future, min(poll, deadline - time.monotonic())):
                    self.callbacks.meanwhile()
                    allowed = seconds_allowed(time.monotonic() - began, dispatcher.finished)
                    self.callbacks.paced(pacer.pace(dispatcher.finished, time.monotonic() - began))
                    out_of_time = began + budget.limit(dispatcher.finished) if budget else math.inf
                    deadline = min(out_of_time, began + allowed)
                    if time.monotonic() >= deadline:
                        break
            finally:
                self.callbacks.paced(None)
                prepared.launch.stop |= not future.done()
                concurrent.futures.wait([future])
        if stop.pressed:
            raise KeyboardInterrupt
        future.result()
        return time.monotonic() >= out_of_time


def _undo(prepared: Preparation, services: Services | None) -> None:
    prepared.rollback.undo()
    if services:
        services.rewind()


def _ends(future: concurrent.futures.Future[None], seconds: float) -> bool:
    return not concurrent.futures.wait([future], max(seconds, 0)).not_done

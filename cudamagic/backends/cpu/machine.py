"""A modelled device with one module loaded: its memory, and launches of its kernels."""

import concurrent.futures
import ctypes
import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cudamagic.backends.cpu import dispatch
from cudamagic.backends.cpu.audits.auditor import Auditor
from cudamagic.backends.cpu.audits.subject import Subject
from cudamagic.backends.cpu.block_memory import Workspace, borrowed_workspace
from cudamagic.backends.cpu.codegen.layout import ALIGNMENT, Recording, Variant, thread_index_masks
from cudamagic.backends.cpu.codegen.program import program_for
from cudamagic.backends.cpu.execution import Execution as Execution
from cudamagic.backends.cpu.faults.reading import read_fault
from cudamagic.backends.cpu.faults.sharing import races_not_checked
from cudamagic.backends.cpu.faults.traps import unsupported
from cudamagic.backends.cpu.global_memory import Memory
from cudamagic.backends.cpu.pacing import Pacer
from cudamagic.backends.cpu.preparation import Preparation, find_pointers
from cudamagic.backends.cpu.reruns import Budget, LateWrites
from cudamagic.backends.cpu.runtime import blocks, native, races, scheduler
from cudamagic.backends.cpu.runtime.records import NUMBER_SHIFT, RACE, STUCK
from cudamagic.backends.cpu.services import Locate, Services
from cudamagic.children import CORES
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.devices.device import Device
from cudamagic.diagnostics import errors
from cudamagic.model.build import Build
from cudamagic.model.interruptions import Pace
from cudamagic.model.job import MAX_PRINTED_CHARACTERS, Array
from cudamagic.model.launch import Configuration
from cudamagic.model.observations import Observations
from cudamagic.model.traces import ThreadChoice
from cudamagic.model.waivers import NO_WAIVERS, SURVIVABLE, Waivers
from cudamagic.ptx import Module, PtxError, parse
from cudamagic.ptx.analysis.vectors import with_vectors

if TYPE_CHECKING:
    from cudamagic.backends.cpu.instrumentation.recorders import Recorder

_POLL_SECONDS = 0.02
_SECONDS_AFTER_A_FAULT = 1.0
_PREPARATIONS = 64
_NOTHING_SEEN = Observations()
_ALL_WAIVED = Waivers(frozenset(SURVIVABLE))


def warm_up() -> None:
    """Compiles the runtime, which the first launch would otherwise wait for."""
    for function in (blocks.run_blocks, scheduler.advance_block, races.watch):
        native.address(function)


class Machine:
    """Launches must have passed the checks. An interrupt ends a launch, and is then raised."""

    def __init__(
        self,
        build: Build,
        device: Device,
        *,
        sanitize: bool = True,
        profile: bool = False,
        map: bool = False,
        traces: Sequence[ThreadChoice] = (),
        printed: Callable[[str], None] | None = None,
        most_printed: int = MAX_PRINTED_CHARACTERS,
        ptx: Module | None = None,
        cores: int = CORES,
        waivers: Waivers = NO_WAIVERS,
        keep_going: bool = False,
    ) -> None:
        """`ptx` runs instead of the build's own. `printed` is called in the thread that launches.

        A launch prints nothing more once it has printed over `most_printed` characters.
        With `keep_going`, a launch runs to its end after a finding that it can survive, and later launches of that
        kernel are no longer checked for such findings.
        """
        self._waivers, self._keep_going = waivers, keep_going
        self._found_wrong: set[str] = set()  # kernels, by symbol
        self._most_printed = most_printed
        self._build, self._device, self._printed = build, device, printed
        self._sanitize, self._profile, self.map, self._threads = sanitize, profile, map, traces
        self._paced: Callable[[Pace | None], None] = lambda pace: None
        self._meanwhile: Callable[[], None] = lambda: None
        self._cores = cores
        self._observed: set[object] = set()
        self._module = ptx or with_vectors(build.debug_ptx, build.ptx)
        self._memory = Memory(self._module)
        self._memory.poisons_heap = sanitize
        self._auditor = Auditor(keep_going=keep_going)
        self._preparations: dict[object, Preparation] = {}
        self._brief: set[Configuration] = set()

    def attach(self, address: int, array: Array, *, alias: int | None = None) -> int:
        """Lets kernels use the host memory at `address`, through the pointer returned or the plain address `alias`."""
        return self._memory.attach(address, array, alias)

    def describe(self, pointer: int, array: Array) -> None:
        """Gives attached memory another name or element type."""
        self._memory.arrays[pointer >> NUMBER_SHIFT] = array

    def detach(self, pointer: int) -> None:
        self._memory.detach(pointer)

    def limit_heap(self, nbytes: int) -> None:
        self._memory.heap_limit = nbytes

    def mirror_variable(self, symbol: str, array: Array, alias: int) -> int:
        """Lets kernels reach a variable by its address on a GPU, beside which string literals may lie.

        Returns the host address of its bytes.
        """
        place = self.locate(self.symbol(symbol))
        self._memory.among_unknown.add(self.attach(place, array, alias=alias) >> NUMBER_SHIFT)
        return place

    def forbid_free(self, pointer: int, *, forbidden: bool) -> None:
        """While it is forbidden, giving that block of the heap to `free` faults."""
        (self._memory.unfreeable.add if forbidden else self._memory.unfreeable.discard)(pointer >> NUMBER_SHIFT)

    def hide(self, pointer: int, *, hidden: bool) -> None:
        """While an allocation is hidden, any access to it faults."""
        number = pointer >> NUMBER_SHIFT
        allocation = self._memory.table[number]
        allocation.size = allocation.writable_size = 0 if hidden else self._memory.arrays[number].nbytes

    def place_of(self, pointer: int) -> tuple[int, int] | None:
        """The number of a pointer's allocation and its offset there; None for shared and local memory."""
        return self._memory.find(pointer)

    def pointer_to(self, number: int) -> int:
        return int(self._memory.table[number].start)

    def symbol(self, name: str) -> int:
        """The pointer to a variable or a function of the PTX."""
        return self._memory.symbol(name)

    def locate(self, pointer: int) -> int:
        """The host address that a pointer stands for. Like `read` and `write`, raises `LookupError` if it has none."""
        return self._memory.locate(pointer)

    def read(self, pointer: int, nbytes: int) -> bytes:
        return ctypes.string_at(self._memory.locate(pointer, nbytes), nbytes)

    def write(self, pointer: int, data: bytes) -> None:
        ctypes.memmove(self._memory.locate(pointer, len(data)), data, len(data))

    def close(self) -> None:
        self._preparations.clear()
        self._memory = Memory(self._module)

    def launch(
        self,
        configuration: Configuration,
        parameters: bytes,
        *,
        budget: float | None = None,
        blocks: Sequence[int] | None = None,
        at_least: int = 0,
        patience: float = 0.0,
        compiled: Callable[[], None] = lambda: None,
        paced: Callable[[Pace | None], None] = lambda pace: None,
        paused: Callable[[Locate], None] = lambda locate: None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Execution:
        """Runs a kernel to its end, to a fault, or for `budget` seconds. A fault is returned, not raised.

        `blocks` are the numbers of the only blocks to run, in that order. The x index varies fastest; with clusters,
        blocks are numbered cluster by cluster, and each brings its whole cluster. Until `at_least` blocks have
        finished, the budget is `patience` seconds if that is more.

        `compiled` is called just before its first thread runs, and `paced` and `meanwhile` now and then while a
        long launch runs. `paused` answers a call of `__cudamagic_host`. What the last two raise ends the launch.
        """
        prepare = functools.partial(self._prepare, configuration, parameters, None if blocks is None else tuple(blocks))
        try:
            prepared = prepare(tracks_taint=False)
            if self._sanitize and not prepared.can_be_undone:
                prepared = prepare(tracks_taint=True)
        except (PtxError, OverflowError) as error:
            kernel = configuration.kernel
            return Execution(diagnostics=tuple(unsupported(f"{kernel.name}: {error}", kernel.span)))
        prepared.program.make_ready(prepared.launch.blocks * configuration.block.size)
        compiled()
        self._paced, self._paused, self._meanwhile = paced, paused, meanwhile
        limits = None if budget is None else Budget(budget, at_least, patience)
        seen = self._observe(configuration, parameters, budget)
        subject = Subject(self._build, prepared, functools.partial(self.replay, configuration, parameters))
        with borrowed_workspace() as workspace:
            run = functools.partial(
                self._run, prepared, lambda: prepare(tracks_taint=True), parameters, workspace, limits
            )
            execution = self._auditor.around(run, subject) if self._sanitize else run()
        if self._keep_going and errors(execution.diagnostics):
            self._found_wrong.add(configuration.kernel.symbol)
        is_brief = execution.seconds < dispatch.ALONE_SECONDS and blocks is None
        (self._brief.add if is_brief else self._brief.discard)(configuration)
        if errors(execution.diagnostics):
            return replace(execution, traces=seen.traces) if seen.traces else execution
        return execution if seen is _NOTHING_SEEN else replace(execution, **seen._asdict())

    def replay(
        self,
        configuration: Configuration,
        parameters: bytes,
        recorder: "Recorder",
        blocks: Sequence[int] | None,
        budget: float | None = None,
    ) -> Execution:
        """Runs these blocks, or all if they depend on each other, for `recorder` alone, and then undoes them.

        Nothing is printed, and only bounds are checked.
        """
        try:
            module = parse(self._build.ptx) if recorder.optimised else self._module
            prepare = functools.partial(self._prepare, configuration, parameters, trace=recorder.kind, module=module)
            prepare = functools.partial(prepare, tracks_taint=recorder.tracks_taint)
            prepared = prepare(None if blocks is None else tuple(blocks))
            prepared = prepare(None) if prepared.blocks_are_linked else prepared
        except (PtxError, OverflowError, KeyError) as error:
            return Execution(diagnostics=tuple(unsupported(str(error), configuration.kernel.span)))
        prepared.program.make_ready(prepared.launch.blocks * configuration.block.size)
        services, limits = Services(self._memory, None, 0), None if budget is None else Budget(budget, 0, 0)
        services.flush_trace = recorder.flush
        with borrowed_workspace() as workspace, self._memory.heap_restored():
            execution, _ = self._attempt(prepared, parameters, workspace, limits, 1, services, None, recorder)
            recorder.flush()
            prepared.rollback.undo()
        return execution

    def _observe(self, configuration: Configuration, parameters: bytes, budget: float | None) -> Observations:
        """Of a loop of launches, only the first is observed."""
        shape = configuration.kernel.symbol, configuration.grid, configuration.block
        if not (self._profile or self.map or self._threads) or shape in self._observed:
            return _NOTHING_SEEN
        from cudamagic.backends.cpu.instrumentation.observer import observe

        self._observed.add(shape)
        replay = functools.partial(self.replay, configuration, parameters, budget=budget)
        return observe(replay, self._build, configuration, self._threads, profile=self._profile, map=self.map)

    def _prepare(
        self,
        configuration: Configuration,
        parameters: bytes,
        sample: tuple[int, ...] | None,
        *,
        tracks_taint: bool = False,
        trace: Recording = "",
        module: Module | None = None,
    ) -> Preparation:
        symbol, block = configuration.kernel.symbol, configuration.block
        pointers = find_pointers(self._memory, parameters)
        waivers = _ALL_WAIVED if symbol in self._found_wrong else self._waivers
        key = configuration, trace, module, sample, waivers, tracks_taint, self._memory.version, *pointers.items()
        if key not in self._preparations:
            if len(self._preparations) >= _PREPARATIONS:
                self._preparations.clear()
                self._brief.clear()
            is_aligned = {
                at: not (self._memory.table[number].host | offset) % ALIGNMENT
                for at, (number, offset) in pointers.items()
            }
            alignments = tuple((at, ALIGNMENT if holds else 1) for at, holds in is_aligned.items())
            whole_warps = block.size % WARP_SIZE == 0
            sanitize = self._sanitize and not trace
            variant = Variant(
                sanitize, trace, whole_warps, thread_index_masks(block), alignments, waivers, tracks_taint
            )
            program = program_for(module or self._module, symbol, variant)
            self._preparations[key] = Preparation(program, configuration, self._device, self._memory, pointers, sample)
        return self._preparations[key]

    def _run(
        self,
        prepared: Preparation,
        with_taint: Callable[[], Preparation],
        parameters: bytes,
        workspace: Workspace,
        budget: Budget | None,
    ) -> Execution:
        """Runs a launch, and undoes and repeats it for as long as the sanitizer cannot judge it.

        After a bad read it is repeated with labels, and then on one core for any late writes. Several cores meet a
        race or a deadlock in no fixed order, so such a launch is repeated on one too.
        """
        layout = prepared.program.layout
        is_serial = "heap" in layout.uses or prepared.launch.blocks == 1
        cores = 1 if is_serial or self._is_brief(prepared) else self._cores
        services = None
        if "host" in layout.uses:
            services = Services(self._memory, self._printed, self._most_printed)
            services.paused = self._paused
        late_writes, failed, is_last = None, None, not prepared.can_be_undone
        while True:
            execution, may_vary = self._attempt(prepared, parameters, workspace, budget, cores, services, late_writes)
            launch = prepared.launch
            if is_last or not (launch.rerun_blocks or may_vary):
                return failed if failed and execution.stopped and not errors(execution.diagnostics) else execution
            prepared.rollback.undo()
            if services:
                services.rewind()
            failed = execution if errors(execution.diagnostics) else failed
            if not launch.rerun_blocks:
                cores = 1
            elif not launch.tracks_taint:
                budget = budget and budget.reaching(launch.rerun_blocks, execution.seconds * cores)
                prepared = with_taint()
                prepared.program.make_ready(launch.rerun_blocks * launch.threads)  # a real mistake ends it there
            else:
                cores, is_last = (
                    1,
                    bool(late_writes and budget and execution.seconds >= budget.limit(execution.blocks_run)),
                )
            if prepared.launch.tracks_taint and cores == 1:
                late_writes = late_writes or LateWrites()

    def _is_brief(self, prepared: Preparation) -> bool:
        program, launch = prepared.program, prepared.launch
        is_small = not program.loops and program.estimate(launch.blocks * launch.threads) < dispatch.ALONE_SECONDS
        return is_small or prepared.configuration in self._brief

    def _attempt(
        self,
        prepared: Preparation,
        parameters: bytes,
        workspace: Workspace,
        budget: Budget | None,
        cores: int,
        services: Services | None,
        late_writes: LateWrites | None,
        recorder: "Recorder | None" = None,
    ) -> tuple[Execution, bool]:
        """Also returns whether another run might report something else."""
        launch = prepared.launch
        prepared.start(parameters, workspace)
        launch.keeps_going = self._keep_going
        dispatcher = dispatch.Dispatcher(prepared, workspace, self._resident_blocks(prepared.configuration), cores)
        if late_writes:
            late_writes.lend(launch)
        if recorder:
            recorder.start(prepared)
        if services:
            launch.host = services.address
            services.on_first_request = lambda: setattr(dispatcher, "cores", 1)
        began = time.perf_counter()
        try:
            out_of_time = self._supervise(dispatcher, prepared, services, budget, late_writes)
            seconds = time.perf_counter() - began
            # The blocks of a sample may rightly wait for others that are not in it.
            deadlocked = [] if launch.blocks < prepared.configuration.grid.size else dispatcher.deadlocked
            fault = read_fault(self._build, prepared, dispatcher.memories, deadlocked)
        finally:
            prepared.finish()
        prepared.program.seconds += seconds
        workspace.keep(dispatcher.memories)
        if late_writes:
            late_writes.take_back(launch)
        if services:
            services.flush()
            if services.failure:
                raise services.failure
        finished = sum(each.block.finished for each in dispatcher.memories)
        is_cut_short = out_of_time or dispatcher.deadlocked != deadlocked or bool(launch.rerun_blocks)
        stopped = is_cut_short and finished < launch.blocks
        execution = Execution(
            seconds,
            (*fault.diagnostics, *races_not_checked(prepared.unwatched)),
            finished,
            fault.address,
            stopped,
            may_print=services is not None,
        )
        may_vary = self._sanitize and any(
            each.finding.kind == RACE or each.fault.kind == STUCK for each in dispatcher.memories
        )
        return execution, dispatcher.shared_out and may_vary

    def _supervise(
        self,
        dispatcher: dispatch.Dispatcher,
        prepared: Preparation,
        services: Services | None,
        budget: Budget | None,
        late_writes: LateWrites | None,
    ) -> bool:
        """Native code cannot be interrupted, so a launch that may be long runs in another thread.

        Returns whether the budget ran out.
        """
        launch = prepared.launch
        if self._is_brief(prepared) and (budget is None or not prepared.program.loops):
            dispatcher.run()
            return False
        began = time.monotonic()
        deadline = out_of_time = began + budget.limit(0) if budget else math.inf
        after_a_fault = math.inf
        future = dispatch.in_background(dispatcher.run)
        pacer = Pacer(launch.blocks)
        try:
            poll = min(_POLL_SECONDS, max(budget.seconds, dispatch.ALONE_SECONDS)) if budget else _POLL_SECONDS
            while not _ends(future, min(poll, deadline - time.monotonic())):
                self._meanwhile()
                prepared.program.consider(time.monotonic() - began)
                finished = sum(each.block.finished for each in dispatcher.memories)
                self._paced(pacer.pace(finished, time.monotonic() - began))
                if services:
                    services.flush()
                if any(
                    each.fault.kind or (each.finding.kind and not launch.keeps_going) for each in dispatcher.memories
                ):
                    after_a_fault = min(after_a_fault, time.monotonic() + _SECONDS_AFTER_A_FAULT)
                if late_writes and launch.rerun_blocks:
                    after_a_fault = min(after_a_fault, time.monotonic() + late_writes.seconds_to_collect)
                out_of_time = began + budget.limit(finished) if budget else math.inf
                deadline = min(out_of_time, after_a_fault)
                if time.monotonic() >= deadline:
                    break
        finally:
            self._paced(None)
            launch.stop |= not future.done()
            concurrent.futures.wait([future])
        future.result()
        return time.monotonic() >= out_of_time

    def _resident_blocks(self, configuration: Configuration) -> int:
        if configuration.cooperative:
            return configuration.grid.size
        device = self._device
        return device.multiprocessors * max(
            1, min(device.blocks_per_sm, device.threads_per_sm // configuration.block.size)
        )


def _ends(future: concurrent.futures.Future[None], seconds: float) -> bool:
    return not concurrent.futures.wait([future], max(seconds, 0)).not_done

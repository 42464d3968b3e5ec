"""A modelled device with one module loaded: its memory, and launches of its kernels."""

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cudamagic.backends.cpu.audits.auditor import Auditor
from cudamagic.backends.cpu.block_memory import borrowed_workspace
from cudamagic.backends.cpu.child_grids import CheckChild, ChildGrids
from cudamagic.backends.cpu.codegen.layout import ALIGNMENT, Recording, Variant, thread_index_masks
from cudamagic.backends.cpu.codegen.program import program_for
from cudamagic.backends.cpu.device_runtime import DeviceRuntime
from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.cpu.faults.traps import unsupported
from cudamagic.backends.cpu.global_memory import Memory
from cudamagic.backends.cpu.preparation import Preparation, find_pointers
from cudamagic.backends.cpu.repeats import Repeats
from cudamagic.backends.cpu.reruns import Budget
from cudamagic.backends.cpu.runner import Callbacks, Run, Runner, Survived
from cudamagic.backends.cpu.runtime import blocks, native, races, scheduler
from cudamagic.backends.cpu.runtime.records import NUMBER_SHIFT
from cudamagic.backends.cpu.services import Locate
from cudamagic.backends.cpu.textures import FIRST_HANDLE
from cudamagic.children import CORES
from cudamagic.compiler.cache import MemoryCache
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.devices.device import Device
from cudamagic.diagnostics import errors
from cudamagic.model.build import Build
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.interruptions import Pace
from cudamagic.model.job import MAX_PRINTED_CHARACTERS, Array
from cudamagic.model.launch import Configuration, Launch
from cudamagic.model.observations import Observations, Profiling
from cudamagic.model.textures import Texture
from cudamagic.model.traces import ThreadChoice
from cudamagic.model.waivers import NO_WAIVERS, Waivers
from cudamagic.ptx import Module, PtxError, parse
from cudamagic.ptx.analysis.vectors import with_vectors

if TYPE_CHECKING:
    from cudamagic.backends.cpu.instrumentation.recorders import Recorder

_PREPARATIONS = 64
_LATEST_CLOCK = 1 << 30  # at a launch's start, so that a timed wait that keeps the clock in an int does not wrap
_NOTHING_SEEN = Observations()
_latest_variants: MemoryCache[Variant] = MemoryCache(max_entries=64)  # by the kernel's symbol


def warm_up() -> None:
    """Compiles the runtime, which the first launch would otherwise wait for."""
    for function in (blocks.run_blocks, scheduler.advance_block, races.watch):
        native.address(function)


def translate_ahead(build: Build, symbols: Sequence[str], *, sanitize: bool) -> None:
    """After an edit, a kernel is most likely launched with the block and the pointers that it last had."""
    for symbol in symbols:
        if variant := _latest_variants.get(symbol):
            module = with_vectors(build.debug_ptx, build.ptx)
            program_for(module, symbol, variant._replace(sanitize=sanitize)).make_ready(0)


class Machine:
    """Launches must have passed the checks. An interrupt ends a launch, and is then raised."""

    def __init__(
        self,
        build: Build,
        device: Device,
        *,
        sanitize: bool = True,
        profile: Profiling = False,
        map: bool = False,
        traces: Sequence[ThreadChoice] = (),
        printed: Callable[[str], None] | None = None,
        most_printed: int = MAX_PRINTED_CHARACTERS,
        ptx: Module | None = None,
        cores: int = CORES,
        waivers: Waivers = NO_WAIVERS,
        survived: Survived | None = None,
        skips_repeats: bool = False,
    ) -> None:
        """`ptx` runs instead of the build's own. `printed` is called in the thread that launches.

        A launch prints nothing more once it has printed over `most_printed` characters.
        With `survived`, a launch runs to its end after a finding that it can survive, and from then on that kernel has
        bounds checks alone. It is called with the findings of a long launch, which may yet be stopped.
        For `skips_repeats`, see `repeats.py`.
        """
        keep_going = survived is not None
        self._waivers, self._keep_going = waivers, keep_going
        self._found_wrong: set[str] = set()  # kernels, by symbol
        self._build, self._device = build, device
        self._sanitize, self._profile, self.map, self._threads = sanitize, profile, map, traces
        self._runner = Runner(build, cores, printed, most_printed, survived)
        self._observed: set[object] = set()
        self._module = ptx or with_vectors(build.debug_ptx, build.ptx)
        self._memory = Memory(self._module)
        self._memory.poisons_heap = sanitize
        self.children = ChildGrids(build, device, self._module, waivers, sanitize=sanitize, keep_going=keep_going)
        self._repeats = Repeats() if skips_repeats else None
        self._auditor = Auditor(build, keep_going=keep_going)
        self._preparations: dict[object, Preparation] = {}

    def attach(self, address: int, array: Array, *, alias: int | None = None) -> int:
        """Lets kernels use the host memory at `address`, through the pointer returned or the plain address `alias`."""
        return self._memory.attach(address, array, alias)

    def describe(self, pointer: int, array: Array) -> None:
        """Gives attached memory another name or element type."""
        self._memory.arrays[pointer >> NUMBER_SHIFT] = array

    def detach(self, pointer: int) -> None:
        self._memory.detach(pointer)

    def add_texture(self, handle: int, texture: Texture, pointer: int) -> None:
        """Lets kernels use `handle`, unless the memory at `pointer` has been freed."""
        memory = self._memory
        if place := memory.find(pointer):
            memory.textures.add(handle, texture, memory.table[place.number], place.offset)
            memory.version += 1

    def argument_for(self, pointer: int, array: Array) -> int:
        """What a kernel is given for an attached array: its pointer, or the handle of a new texture over it."""
        if not array.texture:
            return pointer
        handle = FIRST_HANDLE + len(self._memory.textures.entries)
        self.add_texture(handle, array.texture, pointer)
        return handle

    def destroy_texture(self, handle: int) -> None:
        self._memory.textures.end(handle, "destroyed")
        self._memory.version += 1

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

    def hide_parts(self, pointer: int, parts: ByteRanges) -> None:
        """From now on, a thread that uses just these bytes of a block of the heap faults."""
        self._memory.hide_parts(pointer >> NUMBER_SHIFT, parts)

    def place_of(self, pointer: int) -> tuple[int, int] | None:
        """The number of a pointer's allocation and its offset there; None for shared and local memory."""
        return self._memory.find(pointer)

    def local_at(self, pointer: int) -> str:
        """The part of a frame that starts at a pointer of the latest launch, as "function+offset"; else empty."""
        prepared, number = next(reversed(self._preparations.values())), pointer >> NUMBER_SHIFT
        parts = (each.name for each in prepared.program.layout.locals if each.number == number)
        return next((name for name in parts if pointer == self._memory.table[number].start), "")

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

    def may_write(self, configuration: Configuration, parameters: bytes) -> set[int]:
        """The host address of each allocation that a launch may write, by any pointer."""
        try:
            written = self._prepare(configuration, parameters, None).written
        except (PtxError, OverflowError):  # the launch reports it
            return set()
        return {self._memory.table[number].host for number in written}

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
        check_child: CheckChild | None = None,
    ) -> Execution:
        """Runs a kernel to its end, to a fault, or for `budget` seconds. A fault is returned, not raised.

        `blocks` are the numbers of the only blocks to run, in that order. The x index varies fastest; with clusters,
        blocks are numbered cluster by cluster, and each brings its whole cluster. Until `at_least` blocks have
        finished, the budget is `patience` seconds if that is more.

        `compiled` is called just before its first thread runs, and `paced` and `meanwhile` now and then while a
        long launch runs. `paused` answers a call of `__cudamagic_host`. What the last two raise ends the launch.

        The grids that it launches are part of it. They run only if there is a `check_child` for them to pass.
        """
        callbacks = Callbacks(paced, paused, meanwhile)
        if not self.children.are_possible:
            return self._run_grid(configuration, parameters, callbacks, budget, blocks, at_least, patience, compiled)
        root = Launch(configuration, parameters)

        def run_grid(grid: Launch, runtime: DeviceRuntime, seconds: float | None) -> Execution:
            served = callbacks._replace(runtime=runtime)
            if grid is root:
                return self._run_grid(configuration, parameters, served, seconds, blocks, at_least, patience, compiled)
            return self._run_grid(grid.configuration, grid.parameters, served, seconds, is_child=True)

        return self.children.run(root, self._memory, run_grid, check_child, budget)

    def _run_grid(
        self,
        configuration: Configuration,
        parameters: bytes,
        callbacks: Callbacks,
        budget: float | None,
        blocks: Sequence[int] | None = None,
        at_least: int = 0,
        patience: float = 0.0,
        compiled: Callable[[], None] = lambda: None,
        *,
        is_child: bool = False,
    ) -> Execution:
        prepare = functools.partial(self._prepare, configuration, parameters, None if blocks is None else tuple(blocks))
        sanitize = self._sanitize and configuration.kernel.symbol not in self._found_wrong
        try:
            prepared = prepare(sanitize=sanitize)
            if sanitize and not prepared.can_be_undone:
                prepared = prepare(sanitize=True, tracks_taint=True)
        except (PtxError, OverflowError) as error:
            kernel = configuration.kernel
            return Execution(diagnostics=tuple(unsupported(f"{kernel.name}: {error}", kernel.span)))
        self._memory.clock = time.perf_counter_ns() % _LATEST_CLOCK
        limits = None if budget is None else Budget(budget, at_least, patience)
        self._runner.make_ready(prepared, limits)
        compiled()
        self._runner.callbacks = callbacks
        seen = _NOTHING_SEEN if is_child else self._observe(configuration, parameters, budget)
        replay = functools.partial(self.replay, configuration, parameters)
        with borrowed_workspace() as workspace:
            with_taint = functools.cache(lambda: prepare(sanitize=True, tracks_taint=True))
            run = functools.partial(self._runner.run, Run(prepared, with_taint, prepare, parameters, workspace, limits))
            audited = functools.partial(self._auditor.around, run, prepared, with_taint, replay) if sanitize else run
            repeats = None if limits else self._repeats
            execution = repeats.around(audited, prepared, parameters) if repeats else audited()
        if self._keep_going and errors(execution.diagnostics):
            self._found_wrong.add(configuration.kernel.symbol)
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
        with borrowed_workspace() as workspace, self._memory.heap_restored():
            runtime = self.children.runtime(configuration, self._memory, module)
            execution = self._runner.replay(prepared, parameters, workspace, recorder, budget, runtime)
            runtime.finish()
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
        sanitize: bool = False,
        tracks_taint: bool = False,
        trace: Recording = "",
        module: Module | None = None,
    ) -> Preparation:
        symbol, block = configuration.kernel.symbol, configuration.block
        pointers = find_pointers(self._memory, parameters)
        key = configuration, trace, module, sample, sanitize, tracks_taint, self._memory.version, *pointers.items()
        if key not in self._preparations:
            if len(self._preparations) >= _PREPARATIONS:
                self._preparations.clear()
            is_aligned = {
                at: not (self._memory.table[number].host | offset) % ALIGNMENT
                for at, (number, offset) in pointers.items()
            }
            alignments = tuple((at, ALIGNMENT if holds else 1) for at, holds in is_aligned.items())
            whole_warps = block.size % WARP_SIZE == 0
            variant = Variant(
                sanitize,
                trace,
                whole_warps,
                thread_index_masks(block),
                alignments,
                self._waivers,
                tracks_taint,
                block.size > 1,
            )
            if not (trace or tracks_taint):
                _latest_variants.put(symbol, variant)
            program = program_for(module or self._module, symbol, variant)
            self._preparations[key] = Preparation(program, configuration, self._device, self._memory, pointers, sample)
        return self._preparations[key]

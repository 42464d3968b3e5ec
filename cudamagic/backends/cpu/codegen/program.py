"""The passes from a kernel's PTX to native code, in order."""

import ctypes
import functools
import threading
from typing import NamedTuple

from cudamagic.backends.cpu import jit
from cudamagic.backends.cpu.codegen.accesses import RoutineWriter
from cudamagic.backends.cpu.codegen.assembly import Assembler
from cudamagic.backends.cpu.codegen.clients import writer_for
from cudamagic.backends.cpu.codegen.control import CALLEE_FRAME, Walker, routine_symbol
from cudamagic.backends.cpu.codegen.depots import part_starts
from cudamagic.backends.cpu.codegen.executable import Executable
from cudamagic.backends.cpu.codegen.fusion import fuse
from cudamagic.backends.cpu.codegen.in_step import is_taken_together
from cudamagic.backends.cpu.codegen.layout import Layout, Site, Variant
from cudamagic.backends.cpu.codegen.loops import guard_loops, require_running
from cudamagic.backends.cpu.codegen.rounds import count_rounds
from cudamagic.backends.cpu.codegen.writer import METADATA
from cudamagic.backends.cpu.runtime import records
from cudamagic.model.waivers import Waivers
from cudamagic.ptx.analysis.constant_branches import without_dead_branches
from cudamagic.ptx.analysis.inlining import MOST_COPIED, Flattener
from cudamagic.ptx.analysis.promotion import flattened
from cudamagic.ptx.syntax import Function, Module

RECURSION_STACK_BYTES = 64 << 10
_FULLY_OPTIMISED = 3000  # instructions
_LIGHTLY_OPTIMISED = 30_000
_SECONDS_TO_OPTIMISE = 0.0003  # for each instruction
_SECONDS_TO_RUN = 1e-9  # each instruction, unoptimised
_LOOP_TRIPS = 16
_TAINT_COST = 6  # labels make optimising take so many times as long


class Translation(NamedTuple):
    layout: Layout
    text: str
    stack_bytes: int  # of one thread
    loops: bool  # whether a thread might run for ever


class Program(Executable):
    """A kernel as native code. It is optimised only once that would have paid, which may be while it runs."""

    def __init__(self, module: Module, kernel: str, variant: Variant) -> None:
        self._flat = routines_of(module, module.functions[kernel], whole_calls=variant.trace == "not finite")
        self.routines, self._variant = self._flat.routines, variant
        self.size = sum(len(routine.instructions) for routine in self._flat.routines)
        self._seconds_to_optimise = (
            _SECONDS_TO_OPTIMISE * (self.size + 30) * (_TAINT_COST if variant.tracks_taint else 1)
        )
        self._code: list[jit.Code] = []  # all of it stays, as threads may be inside the older
        self._lock = threading.Lock()
        self._is_final = False
        self._plain = _translate(self._flat, variant, optimised=False)
        self.layout, _, self.stack_bytes, self.loops = self._plain

        sites = self.layout.sites
        self.waits = _wait_records(sites)
        self.site_flags = (ctypes.c_int64 * len(sites))(*(_flags(site, variant.waivers) for site in sites))
        self.threads_wait = any(site.wait != records.NOTHING for site in sites)
        self.waits_on_memory = any(site.wait == records.MEMORY for site in sites)
        # Code that keeps a warp in step by `volatile` may read what the next warp writes at the same point.
        in_step = any(site.how & records.IN_STEP and not site.in_library for site in sites)
        self.warp_by_warp = variant.sanitize and not in_step and any(site.wait >= records.ARRIVAL for site in sites)

    def estimate(self, threads: int) -> float:
        """Roughly how many seconds a launch takes on one core, unoptimised."""
        return threads * self.size * _SECONDS_TO_RUN * (_LOOP_TRIPS if self.loops else 1)

    def make_ready(self, seconds: float) -> None:
        """For a launch that is expected to take so long."""
        self.consider(seconds)
        with self._lock:
            if not self._code:
                self._install(self._plain, jit.Effort.NONE)

    def consider(self, seconds_more: float) -> None:
        """Optimises if that takes less time than the kernel would then have run for."""
        is_worth_it = self.seconds + seconds_more > self._seconds_to_optimise
        with self._lock:
            if self._is_final or not is_worth_it or self.size > _LIGHTLY_OPTIMISED:
                return
            self._is_final = True
            if self.size > _FULLY_OPTIMISED:
                self._install(self._plain, jit.Effort.LIGHT)
            elif self._variant.sanitize:
                self._install(_translate(self._flat, self._variant, optimised=True), jit.Effort.FULL)
            else:
                self._install(self._plain, jit.Effort.FULL)

    def _install(self, translation: Translation, effort: jit.Effort) -> None:
        """Translations of one kernel have the same sites and frames, so a waiting thread can resume in another."""
        self._code.append(_compile(translation.text, effort))
        for wait, site in zip(self.waits, translation.layout.sites, strict=True):
            if site.resume:
                wait.resume = self._code[-1].address(site.resume)


program_for = functools.lru_cache(maxsize=64)(Program)


def routines_of(
    module: Module, kernel: Function, most_copied: int = MOST_COPIED, *, whole_calls: bool = False
) -> Flattener:
    """The PTX that the engine runs, as single threads or as warps. See `fuse` for `whole_calls`."""
    flat = flattened(module, kernel, part_starts, most_copied)
    for routine in flat.routines:
        routine.statements = without_dead_branches(routine.statements)
        fuse(module, kernel, routine, whole_calls=whole_calls)
    return flat


def _flags(site: Site, waivers: Waivers) -> int:
    waived = sum(1 << kind for kind, code in records.FINDING_CODES.items() if waivers.allow(code, site.span))
    only_reads = site.how & (records.READS | records.WRITES) == records.READS
    kind = records.ONLY_READS * only_reads | records.LATER_FIELD * site.later_field
    kind |= records.BLOCK_SCOPED * ("cta" in site.source.modifiers)
    return waived | kind | (0 if site.span else records.LACKS_A_LINE)


def _wait_records(sites: list[Site]) -> "ctypes.Array[records.Wait]":
    forms = {name: number for number, name in enumerate({site.instruction for site in sites})}
    waits = (
        records.Wait(each.wait, each.operand, each.words, forms[each.instruction], each.offers_absence, each.loops)
        for each in sites
    )
    return (records.Wait * len(sites))(*waits)


def _translate(flat: Flattener, variant: Variant, *, optimised: bool) -> Translation:
    functions = [routine.function for routine in flat.routines]
    layout = Layout(flat.module, functions[0], flat.variables, variant)
    writers = [writer_for(layout, routine, optimised=optimised) for routine in flat.routines]
    layout.polls = any(writer.flow.polls for writer in writers)
    layout.signals = any(writer.flow.signals for writer in writers)
    layout.fences = any(writer.flow.fences for writer in writers)
    layout.in_step = any(is_taken_together(each, step) for each in writers for step in each.routine.instructions)

    for writer in writers:
        if not writer.routine.function.is_kernel:
            _check_stack(writer)
        Walker(writer, functions, flat.indirect_targets).walk()
    calls_poll = any(each.flow.polls for each in writers[1:])
    loops = sum(guard_loops(writer, calls_poll) for writer in writers) > 0 or flat.recursive
    if variant.sanitize:
        count_rounds(writers[0])

    threads_wait = any(site.wait != records.NOTHING for site in layout.sites)
    calls_wait = any(chunk.waits_at and not chunk.calls for writer in writers[1:] for chunk in writer.chunks)
    assemblers = [Assembler(writer, threads_wait, calls_wait) for writer in writers]
    pieces = [assemblers[0].kernel()]
    pieces += [
        each.routine(routine_symbol(functions, function))
        for each, function in zip(assemblers[1:], functions[1:], strict=True)
    ]
    stack_bytes = sum(each.frame_bytes for each in assemblers) + (RECURSION_STACK_BYTES if flat.recursive else 0)
    return Translation(layout, "\n".join([*pieces, *layout.definitions.values(), METADATA]), stack_bytes, loops)


@functools.lru_cache(maxsize=64)
def _compile(text: str, effort: jit.Effort) -> jit.Code:
    """The IR holds no line numbers and no other kernel, so an edit elsewhere in the cell finds it here."""
    return jit.Code(text, effort)


def _check_stack(writer: RoutineWriter) -> None:
    """Recursion can exhaust the thread's stack or the native one, and can also go on for ever."""
    require_running(writer)
    end = writer.value(f"add i64 {writer.thread_stack()}, {writer.launch_field('stack_bytes')}")
    native = writer.value(f"ptrtoint i8* {writer.hoister.value('alloca i8')} to i64")
    fits = writer.value(f"icmp ule i64 {CALLEE_FRAME}, {end}")
    native_fits = writer.value(f"icmp ugt i64 {native}, {writer.block_field('native_stack_limit')}")
    writer.require(writer.value(f"and i1 {fits}, {native_fits}"), writer.site("stack")[0])

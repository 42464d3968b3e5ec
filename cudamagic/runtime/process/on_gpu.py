"""A job's memory on a card, inside the worker, and the outcome of running the job on it."""

import functools
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np

from cudamagic.backends.gpu import ipc
from cudamagic.backends.gpu.address_map import Bounds, Extent
from cudamagic.backends.gpu.checked_build import READS_AND_WRITES, WRITES
from cudamagic.backends.gpu.checked_run import CheckedEngine
from cudamagic.backends.gpu.child_launch_log import launches_children
from cudamagic.backends.gpu.driver import DriverError, check, cuda
from cudamagic.backends.gpu.engine import GpuEngine
from cudamagic.backends.gpu.guarded_memory import Slot
from cudamagic.backends.gpu.printf_buffer import MAX_PRINTF_CALLS, PRINTF_COUNTER, prints
from cudamagic.checks.job import check_child
from cudamagic.compiler.cache import MemoryCache
from cudamagic.diagnostics import CudaMagicError, Diagnostic, errors
from cudamagic.model.frozen import replaced
from cudamagic.model.job import Array, Job, Outcome
from cudamagic.model.launch import Launch
from cudamagic.runtime.events import Covered, Timed
from cudamagic.runtime.gpu_backend import free_memory
from cudamagic.runtime.process import coverage, gpu_faults, violations
from cudamagic.runtime.process.cpu_precheck import Precheck, Wanted
from cudamagic.runtime.process.failures import allocation_failed
from cudamagic.runtime.process.gpu_builds import gpu_build
from cudamagic.runtime.process.gpu_context import Card, using
from cudamagic.runtime.process.gpu_launches import GpuRun
from cudamagic.runtime.process.kept_variables import KeptVariables
from cudamagic.runtime.process.launch_history import LaunchHistory
from cudamagic.runtime.process.messages import Placement, SharingRefused
from cudamagic.runtime.process.passed_jobs import JobRecord
from cudamagic.runtime.process.playback import Placed, placed_arrays
from cudamagic.runtime.process.server import Server
from cudamagic.runtime.process.watch import output_truncated, suspects

KEPT_ENGINES = 8
KEPT_MAPPED_BYTES = 256 << 20
"""So much of the notebook's memory stays mapped for a moment after a job of a series, for the next."""

_workspaces: MemoryCache["GpuWorkspace"] = MemoryCache(max_entries=64)  # the latest of each series


def in_gpu_workspace(
    server: Server, placements: Sequence[Placement], function: Callable[..., Any], job: Job, *arguments: Any
) -> Any:
    """See `tasks.in_workspace`."""
    assert job.device.ordinal is not None
    if not job.series:
        server.release_lingering()
    try:
        with using(server, job.device.ordinal) as card:
            workspace = _workspaces.get(str(job.series)) if job.series else None
            with (workspace or GpuWorkspace(server, card, job)).holding(placements) as held:
                value = function(held, job, *arguments)
            if held.serves_series and not workspace:
                _workspaces.put(str(job.series), held)
            return value
    except ipc.RefusedError:
        return SharingRefused()


class GpuWorkspace:
    """The regions on the card, each in a slot with guard zones unless it is used in place."""

    def __init__(self, server: Server, card: Card, job: Job) -> None:
        self.card = card
        self._server, self._is_in_series = server, bool(job.series)
        self._placements: Sequence[Placement] = ()
        self._sources: list[int] = []
        self._surroundings: list[Bounds] = []  # of each source: the whole allocation that it lies in
        self._slots: dict[int, Slot] = {}
        self._latest: tuple[object, GpuRun] | None = None  # with all that it was made for
        self._record = None if job.sanitize is False else JobRecord(job)
        self._tests_reads = bool(job.sanitize or (self._record and self._record.is_new))
        is_observed = job.profile or job.map or job.traces or job.why
        self.serves_series = bool(job.series) and not (self._tests_reads or is_observed)
        """Whether the rest of the job's series can have this workspace, as they need nothing of the CPU engine."""
        with server.untimed():  # the assembler works while the arrays are copied
            variant = READS_AND_WRITES if self._tests_reads else WRITES
            self._build = gpu_build(job, variant if self._record else None)

    @contextmanager
    def holding(self, placements: Sequence[Placement]) -> Iterator[Self]:
        self._placements, self._slots, card = placements, {}, self.card
        try:
            self._open()
            self._allocate()
            self.restore()
            yield self
        finally:
            if not self._server.spent:  # else a kernel may still be running, and the process is about to end
                cuda.cuStreamSynchronize(card.stream)
                card.slots.release()
                if self._is_in_series and 0 < card.mappings.nbytes <= KEPT_MAPPED_BYTES:
                    self._server.lingering.add(card.mappings.close)
                else:
                    card.mappings.close()

    def arrays(self, job: Job) -> dict[int, Placed]:
        return placed_arrays(job.arrays, self._regions)

    @property
    def _regions(self) -> list[int]:
        return [self._slots[i].pointer if i in self._slots else source for i, source in enumerate(self._sources)]

    def restore(self) -> None:
        """Give each copied region the contents that it has in the notebook, and fresh guard zones."""
        if self._slots:
            self.card.guards.paint(list(self._slots.values()))
        for index, slot in self._slots.items():
            self._copy(slot.pointer, self._sources[index], slot.nbytes)

    def read(self, array: Array) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]]:
        """A copy of what an array holds now."""
        data = np.empty(array.shape, array.dtype)
        self._copy(data.ctypes.data, placed_arrays([array], self._regions)[0].pointer, array.nbytes)
        self._synchronize()
        return data

    def load(self, job: Job) -> GpuEngine:
        """The job's kernels, with their variables fresh. The caller closes it."""
        build = self._build
        if launches_children(job.build.ptx):
            self.card.allow_children()

        def image() -> bytes:
            with self._server.untimed():
                return build.image()

        if build.checked:
            return CheckedEngine(image, self.card.stream, build.checked, build.variant, self.card.monitor)
        return GpuEngine(image, self.card.stream)

    def restore_variables(self, engine: GpuEngine, job: Job) -> KeptVariables:
        """Give those of a newly loaded `engine` what earlier cells left in them."""
        addresses = {}
        for variable, *_ in job.kept:
            with suppress(DriverError):  # the optimiser dropped it
                addresses[variable.symbol] = engine.symbol(variable.symbol)
        return KeptVariables(engine, job, self.arrays(job), addresses)

    def execute(self, job: Job) -> Outcome:
        """`job` is the one that the workspace was made for, or another of its series."""
        started, checked = self._server.arena.launches_started, self._build.checked
        started[0] = 0
        wanted, precheck = Wanted(job.sanitize, job.profile, job.map, job.waivers, job.traces), None
        history = LaunchHistory(job, job.why) if job.why else None
        if job.sanitize or wanted.observes or history or (self._record and self._record.needs_precheck):
            precheck = Precheck(job.device, wanted, history, check_child)
        engine = self.card.idle_engines.pop(self._build.key, None) or self.load(job)
        extents = list(self._extents()) if checked and checked.looks_up else []
        setting = engine, self._regions, extents
        if self._latest and self._latest[0] == setting:
            (run := self._latest[1]).start_again(job)
        else:
            run = GpuRun(self._server, self.card, engine, job, self.arrays(job), extents, checked, precheck)
            self._latest = (setting, run) if self.serves_series and run.can_start_again else None
        if self._record and self._record.has_run and not (job.sanitize or wanted.observes or history):
            run.prechecks_repeats = False
        kept, changes, log = self.restore_variables(engine, job) if job.kept else None, {}, run.log
        try:
            run.carry_out()
            if not errors(log.diagnostics):
                log.diagnostics += [*self._damaged_guards(job, run.launches), *_dropped_printing(engine, job)]
                changes = kept.changes() if kept else {}
        except DriverError as error:
            if error.name not in gpu_faults.KERNEL_FAULTS:
                raise
            self._server.spent = True
            fault = run.suspicions or gpu_faults.gpu_fault(error.name, *suspects(run.launches[: started[0]]))
            return Outcome(tuple(fault), (None,) * started[0])
        if not self._server.spent:
            self._synchronize()
            for lap in enumerate(self.card.stopwatch.laps()):
                log.add(Timed(*lap))
            self._put_away(engine, job)
        # Blocks that kernels allocated and never freed would fill the context's heap for the cells that follow.
        self._server.spent |= "malloc_param" in job.build.ptx
        if history and not errors(log.diagnostics):
            with self._server.untimed():
                if why := history.explain():
                    log.add(why)
        if run.launches and not errors(log.diagnostics):
            warnings = (each for each in log.diagnostics if each.severity == "warning")
            if self._record and all(map(job.waivers.cover, warnings)):  # else a second run would look clean
                self._record.passed(precheck.seconds if precheck else 0)
            log.add(Covered(coverage.sentence(wanted, precheck, reads="every read" * self._tests_reads)))
            if run.children and run.children.total:
                log.add(Covered(coverage.children(run.children.total)))
        return replaced(log.outcome(started[0]), timed_with_checks=bool(checked), variables=changes)

    def write_back(self) -> None:
        written = [index for index in self._slots if self._placements[index].writable]
        if any(self._placements[index].handle for index in written):
            self._server.await_write_back()
        for index in written:
            self._copy(self._sources[index], self._slots[index].pointer, self._slots[index].nbytes)
        if written:
            self._synchronize()

    def _open(self) -> None:
        placements, arena = self._placements, self._server.arena
        mapped = self.card.mappings.open([each.handle for each in placements if each.handle])
        self._surroundings = [mapped[each.handle] if each.handle else Bounds(arena.address, 0) for each in placements]
        self._sources = [at.start + each.offset for at, each in zip(self._surroundings, placements, strict=True)]

    def _allocate(self) -> None:
        """A pointer that is looked up belongs to the nearest array, so arrays that it may write are set far apart."""
        copied = {index: each for index, each in enumerate(self._placements) if not each.in_place}
        kernels = self._build.checked.kernels.values() if self._build.checked else ()
        if len(self._placements) - len(copied) > 1 and any(each.writes_through_lookups for each in kernels):
            with suppress(CudaMagicError):  # they do not fit
                return self._place(
                    {index: each for index, each in enumerate(self._placements) if each.writable} | copied
                )
        return self._place(copied) if copied else None

    def _place(self, copied: dict[int, Placement]) -> None:
        sizes = [each.nbytes for each in copied.values()]
        try:
            slots = self.card.slots.place(sizes, [each.skew for each in copied.values()])
        except DriverError as error:
            if error.name != "OUT_OF_MEMORY":
                raise
            self.card.slots.release(keep=0)  # one may be mapped, but not yet accessible
            raise CudaMagicError(allocation_failed("GPU", sum(sizes), free_memory())) from error
        self._slots = dict(zip(copied, slots, strict=True))

    def _extents(self) -> Iterator[Extent]:
        for index, placement in enumerate(self._placements):
            slot = self._slots.get(index) or Slot(self._sources[index], placement.nbytes, 0, self._surroundings[index])
            yield Extent(Bounds(slot.pointer, slot.pointer + slot.nbytes), slot.surroundings)

    def _damaged_guards(self, job: Job, launches: Sequence[Launch]) -> list[Diagnostic]:
        if not (self._slots and (damage := self.card.guards.damage(list(self._slots.values())))):
            return []
        place = violations.nearest_array(job, list(self._slots)[damage[0]], damage[1])
        return gpu_faults.stray_write(*place, *suspects(launches))

    def _put_away(self, engine: GpuEngine, job: Job) -> None:
        """A module without variables is as good as new, and loading takes longer than a small kernel."""
        idle = self.card.idle_engines
        if _has_variables(job.build.ptx):
            engine.close()
            return
        idle[self._build.key] = engine
        if len(idle) > KEPT_ENGINES:
            idle.pop(next(iter(idle))).close()

    def _copy(self, destination: int, source: int, nbytes: int) -> None:
        if nbytes:
            check(cuda.cuMemcpyAsync(destination, source, nbytes, self.card.stream))

    def _synchronize(self) -> None:
        check(cuda.cuStreamSynchronize(self.card.stream))


@functools.lru_cache(maxsize=KEPT_ENGINES)
def _has_variables(ptx: str) -> bool:
    return bool(re.search(r"(?m)^\s*(\.\w+\s+)?\.(global|const)\s", ptx))


def _dropped_printing(engine: GpuEngine, job: Job) -> list[Diagnostic]:
    if not prints(job.build.ptx):
        return []
    (calls,) = struct.unpack("Q", engine.read(engine.symbol(PRINTF_COUNTER), 8))
    return output_truncated(f"{MAX_PRINTF_CALLS:,} times from the GPU") if calls > MAX_PRINTF_CALLS else []

"""A job on a card, inside the worker."""

import functools
import re
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Self

import numpy as np

from cudamagic.diagnostics import CudaMagicError, Diagnostic
from cudamagic.gpu import ipc
from cudamagic.gpu.assembler import assemble, register_limit, with_features_of
from cudamagic.gpu.checked import CheckedEngine, ViolationError
from cudamagic.gpu.driver import DriverError, check, cuda
from cudamagic.gpu.engine import GpuEngine
from cudamagic.gpu.printing import MAX_PRINTF_CALLS, PRINTF_COUNTER, limit_printing, prints
from cudamagic.gpu.rewrite import add_bounds_checks
from cudamagic.gpu.slots import Slot
from cudamagic.model.job import Array, Job, Outcome
from cudamagic.model.launch import Configuration
from cudamagic.worker import gpu_faults, violations
from cudamagic.worker.cards import Card
from cudamagic.worker.failures import allocation_failed
from cudamagic.worker.messages import Placement
from cudamagic.worker.server import Server, print_text
from cudamagic.worker.steps import array_pointers, carry_out
from cudamagic.worker.watch import output_truncated, suspects

TIMED_LAUNCHES = 100
"""Timing a launch costs more than making it, so those after so many are not timed."""
KEPT_ENGINES = 8


class GpuWorkspace:
    """The regions on the card, each in a slot with guard zones unless it is used in place."""

    def __init__(self, server: Server, card: Card, placements: Sequence[Placement]) -> None:
        self.card = card
        self._server, self._placements = server, placements
        self._sources: list[int] = []
        self._slots: dict[int, Slot] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with self._cleanup:
            self._open()
            self._allocate()
            self.restore()
            self._cleanup = self._cleanup.pop_all()  # from here on, `__exit__` cleans up
        return self

    def __exit__(self, *_: object) -> None:
        if not self._server.spent:  # else a kernel may still be running, and the process is about to end
            self._cleanup.close()

    def pointers(self, job: Job) -> list[int]:
        """One for each of the job's arrays."""
        regions = [self._slots[i].pointer if i in self._slots else source for i, source in enumerate(self._sources)]
        return array_pointers(job.arrays, regions)

    def restore(self) -> None:
        """Give each copied region the contents that it has in the notebook, and fresh guard zones."""
        self.card.guards.paint(list(self._slots.values()))
        for index, slot in self._slots.items():
            self._copy(slot.pointer, self._sources[index], slot.nbytes)

    def read(self, array: Array) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]]:
        """A copy of what an array holds now."""
        data = np.empty(array.shape, array.dtype)
        start = self._slots[array.region].pointer if array.region in self._slots else self._sources[array.region]
        self._copy(data.ctypes.data, start + array.offset, array.nbytes)
        self._synchronize()
        return data

    def load(self, job: Job) -> GpuEngine:
        """The job's build, with its variables fresh. The caller closes it."""
        if job.sanitize:
            window = self.card.slots.window
            ptx, sites = add_bounds_checks(with_features_of(job.build.ptx, job.build.debug_ptx), window)
            return CheckedEngine(self._assemble(ptx, job), self.card.stream, sites, window, list(self._slots.values()))
        image = job.build.cubin
        if prints(job.build.ptx):
            with suppress(DriverError):  # a driver too old for this PTX still runs the cubin, printing without a limit
                image = self._assemble(job.build.ptx, job)
        return GpuEngine(image, self.card.stream)

    def execute(self, job: Job) -> Outcome:
        started = self._server.arena.launches_started
        started[0] = 0
        try:
            idle = None if job.sanitize else self.card.idle_engines.pop(job.build.key, None)
            engine = idle or self.load(job)
            diagnostics = self._run(engine, job)
        except DriverError as error:
            if error.name not in gpu_faults.KERNEL_FAULTS:
                raise
            self._server.spent = True
            fault = gpu_faults.gpu_fault(error.name, *suspects(job.launches[: started[0]]))
            return Outcome(tuple(fault), (None,) * started[0])
        laps = []
        if not self._server.spent:
            laps = self.card.stopwatch.laps()
            self._put_away(engine, job)
        # Blocks that kernels allocated and never freed would fill the context's heap for the cells that follow.
        self._server.spent |= "malloc_param" in job.build.ptx
        return Outcome(tuple(diagnostics), (*laps, *(None,) * (started[0] - len(laps))))

    def write_back(self) -> None:
        written = [index for index in self._slots if self._placements[index].writable]
        if any(self._placements[index].handle for index in written):
            self._server.await_write_back()
        for index in written:
            self._copy(self._sources[index], self._slots[index].pointer, self._slots[index].nbytes)
        self._synchronize()

    def _open(self) -> None:
        bases: dict[bytes | None, int] = {None: self._server.arena.address}
        for placement in self._placements:
            if placement.handle and placement.handle not in bases:
                bases[placement.handle] = self._cleanup.enter_context(ipc.opened(placement.handle))
            self._sources.append(bases[placement.handle] + placement.offset)

    def _allocate(self) -> None:
        copied = {index: each for index, each in enumerate(self._placements) if not each.in_place}
        sizes = [each.nbytes for each in copied.values()]
        self._cleanup.callback(self.card.slots.release)
        self._cleanup.callback(cuda.cuStreamSynchronize, self.card.stream)
        try:
            slots = self.card.slots.place(sizes, [each.skew for each in copied.values()])
        except DriverError as error:
            if error.name != "OUT_OF_MEMORY":
                raise
            self.card.slots.release(keep=0)  # one may be mapped, but not yet accessible
            raise CudaMagicError(allocation_failed("GPU", sum(sizes), self.card.free_memory())) from error
        self._slots = dict(zip(copied, slots, strict=True))

    def _assemble(self, ptx: str, job: Job) -> bytes:
        registers = register_limit({launch.configuration for launch in job.launches}, job.device)
        self._server.arena.compiling[0] = True
        try:
            return assemble(limit_printing(ptx), registers, job.device)
        finally:
            self._server.arena.compiling[0] = False

    def _run(self, engine: GpuEngine, job: Job) -> list[Diagnostic]:
        started, stopwatch = self._server.arena.launches_started, self.card.stopwatch
        inspect = engine.inspect if isinstance(engine, CheckedEngine) else None

        def launch(configuration: Configuration, parameters: bytes) -> None:
            started[0] = count = started[0] + 1
            if count > TIMED_LAUNCHES:
                engine.launch(configuration, parameters)
            else:
                engine.prepare(configuration)
                self.card.grow_stack(configuration.kernel.local_bytes)
                with stopwatch:
                    engine.launch(configuration, parameters)
            if inspect:
                inspect()

        try:
            carry_out(engine, job.steps, self.pointers(job), launch=launch, printed=print_text)
        except ViolationError as error:
            self._server.spent = error.violation.threads is None
            regions = dict(enumerate(self._slots))
            region = regions.get(self.card.slots.window.slot_of(error.violation.address))
            return violations.diagnose(error.violation, job, job.launches[started[0] - 1], region)
        engine.synchronize()
        return [*self._damaged_guards(job), *_dropped_printing(engine, job)]

    def _damaged_guards(self, job: Job) -> list[Diagnostic]:
        if not (damage := self.card.guards.damage(list(self._slots.values()))):
            return []
        place = violations.nearest_array(job, list(self._slots)[damage[0]], damage[1], ())
        return gpu_faults.stray_write(*place, *suspects(job.launches))

    def _put_away(self, engine: GpuEngine, job: Job) -> None:
        """A module without variables is as good as new, and loading takes longer than a small kernel."""
        idle = self.card.idle_engines
        if job.sanitize or _has_variables(job.build.ptx):
            engine.close()
            return
        idle[job.build.key] = engine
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
    if not prints(job.build.debug_ptx if job.sanitize else job.build.ptx):
        return []
    try:
        counter = engine.symbol(PRINTF_COUNTER)
    except DriverError:  # `load` could not add it
        return []
    (calls,) = struct.unpack("Q", engine.read(counter, 8))
    return output_truncated(f"{MAX_PRINTF_CALLS:,} times from the GPU") if calls > MAX_PRINTF_CALLS else []

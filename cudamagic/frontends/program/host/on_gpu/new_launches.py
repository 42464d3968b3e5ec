"""What a launch gets on a GPU if its kernel, shape or sizes are new: the CPU precheck, and tests of its reads."""

import functools
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from cudamagic import phrases
from cudamagic.backends.gpu.address_map import UNBOUNDED, Bounds
from cudamagic.backends.gpu.checked_build import READS_AND_WRITES
from cudamagic.backends.gpu.driver import DriverError, check, cuda, current
from cudamagic.frontends.program.host.bridge import NativeCall
from cudamagic.frontends.program.host.launches import LaunchCall
from cudamagic.frontends.program.host.on_gpu.checked_kernels import CheckedKernels
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.host.unset_results import UnsetResults
from cudamagic.frontends.program.messages import Request
from cudamagic.model.job import ALIGNMENT
from cudamagic.model.launch import Launch
from cudamagic.model.waivers import is_fatal
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import pointed_into
from cudamagic.runtime.cpu_backend import explain_fault
from cudamagic.runtime.events import observations
from cudamagic.runtime.modules import DeviceFunction, DeviceVariable, Modules
from cudamagic.runtime.process import coverage
from cudamagic.runtime.process.cpu_precheck import DeviceMemory, Precheck, Wanted
from cudamagic.runtime.process.passed_jobs import sizes_among
from cudamagic.runtime.process.playback import Placed

_ARGUMENTS_FOR_A_SHAPE = 16
"""So many sets of whole-number arguments count as new. A loop that passes its counter has any number."""
_MOST_ALLOCATIONS = 1000
"""With more, the CPU engine sees only those that the arguments point into."""
_MAY_HANG_OR_FAULT = ("divergent-barrier", "bad-warp-mask")


class NewLaunches:
    def __init__(
        self,
        request: Request,
        allocations: Allocations,
        modules: Modules,
        locate: Callable[[DeviceVariable], int],
        outbox: Outbox,
        kernels: CheckedKernels | None,
    ) -> None:
        self.may_not_end = False
        """Whether the launch that was just checked has a finding that a GPU may not survive."""
        self.unset = UnsetResults(allocations, outbox)
        self.allows_repeats = not request.sanitize
        self._program, self._allocations, self._modules = request.program, allocations, modules
        self._locate, self._outbox, self._kernels = locate, outbox, kernels
        self._wanted = Wanted(request.sanitize, request.profile, request.map, request.waivers, request.traces)
        self._precheck = Precheck(request.device, self._wanted) if kernels or self._wanted.observes else None
        self._seen: set[object] = set()
        self._arguments: Counter[object] = Counter()
        self._unread = self._new = 0
        self._seconds = 0.0

    def is_new(self, function: DeviceFunction, launch: Launch) -> bool:
        """A library's kernels, which are slow to translate, count only with `--sanitize`, `--profile` or `--map`."""
        if self._wanted.sanitize:
            return True
        if not self._precheck or not (self._program.wrote(function.kernel) or self._wanted.profile or self._wanted.map):
            return False
        configuration = launch.configuration
        shape = function.address, configuration.grid, configuration.block, configuration.shared, self._sizes(launch)
        arguments = shape, sizes_among(launch)
        if arguments in self._seen or self._arguments[shape] == _ARGUMENTS_FOR_A_SHAPE:
            return False
        self._seen.add(arguments)
        self._arguments[shape] += 1
        return True

    def before(self, cause: LaunchCall, launch: Launch, obstacle: str, *, is_timed: bool) -> bool:
        """Whether the launch itself is to test its reads. Without an `obstacle`, the device is idle.

        Ends the program if the launch is wrong in a way that it cannot survive.
        """
        assert self._precheck
        call, function, began = cause.call, cause.function, time.monotonic()
        self._new += 1
        self._precheck.count(launch.configuration.grid.size, obstacle)
        if not obstacle and self._precheck.wants(launch.configuration, self._sizes(launch)):
            self._run_precheck(self._precheck, function, launch, cause.place)
        reads = bool(self._kernels and self._kernels.described(function, READS_AND_WRITES))
        if reads and is_timed:
            self._unread += bool(obstacle) or self.may_not_end or not self._run_on_copies(call, function, launch)
        self._seconds += time.monotonic() - began
        return reads and not is_timed

    def sentence(self) -> str:
        if not self._new:
            return "Checked every write on the GPU." if self._kernels else coverage.sentence(self._wanted, None)
        launches = phrases.count(self._new, "new launch")
        share = f"{self._new - self._unread:,} of " * bool(self._unread)
        said = coverage.sentence(self._wanted, self._precheck, reads=f"every read of {share}{launches}")
        return f"{said} That took {phrases.duration(self._seconds)}, which host clocks include and events do not."

    def _pointed_into(self, launch: Launch) -> list[Allocation]:
        words = struct.unpack_from(f"{len(launch.parameters) // 8}Q", launch.parameters)
        return [found for word in words if word >> 24 and (found := self._allocations.overlapping(word, 1))]

    def _sizes(self, launch: Launch) -> tuple[int, ...]:
        return tuple(each.nbytes for each in self._pointed_into(launch))

    def _run_precheck(self, precheck: Precheck, function: DeviceFunction, launch: Launch, place: int) -> None:
        live = self._allocations.live()
        arrays = {
            each: each.as_array() for each in (live if len(live) <= _MOST_ALLOCATIONS else self._pointed_into(launch))
        }
        if self._wanted.map:  # it counts elements, not bytes
            arrays |= {each: array for each, array in pointed_into(launch, self._allocations) if each in arrays}
        variables = (*self._modules.variables.values(), *self._modules.managed)
        memory = DeviceMemory(
            {each.address: Placed(each.address, array) for each, array in arrays.items() if not each.is_variable},
            {each.symbol: self._locate(each) for each in variables if each.build == function.build},
            functools.partial(_download, check(cuda.cuCtxGetCurrent())),
            is_private=False,
        )
        execution, _ = precheck.run(
            self._program.builds[function.build],
            launch,
            memory,
            self._sizes(launch),
            lambda failed: explain_fault(failed, launch, self._allocations),
        )
        self._outbox.send(*observations(execution, place))
        if is_fatal(execution.diagnostics):
            self._outbox.halt(execution.diagnostics)
        self._outbox.report(self.unset.launched(launch, execution))
        self.may_not_end = any(each.code in _MAY_HANG_OR_FAULT for each in execution.diagnostics)

    def _run_on_copies(self, call: NativeCall, function: DeviceFunction, launch: Launch) -> bool:
        """Test the reads in a run of their own, which the program's events leave out. False if that cannot be done."""
        assert self._kernels
        trial = self._kernels.substitute(call, function, launch, reads=True, captured=False)
        assert trial
        arrays = dict(zip(trial.kernel.pointers, trial.bounds, strict=True))
        written = {arrays[offset] for offset in trial.kernel.written}
        if not trial.kernel.is_self_contained or UNBOUNDED in written:
            return False
        with ExitStack() as cleanup:
            try:
                copies = {each: cleanup.enter_context(_copy_of(each)) for each in written}
            except DriverError:  # they do not fit
                return False
            parameters = bytearray(launch.parameters)
            for offset, bounds in arrays.items():
                (pointer,) = struct.unpack_from("Q", parameters, offset)
                struct.pack_into("Q", parameters, offset, pointer + copies.get(bounds, bounds).start - bounds.start)
            trial.bounds = [copies.get(each, each) for each in trial.bounds]
            trial.put_in(call, launch._replace(parameters=bytes(parameters)))
            self._kernels.stand_ins = {copy: original for original, copy in copies.items()}
            cuda.cuCtxSynchronize()
            failed = call.forward() & 0xFFFF_FFFF  # as the launch itself then will
            self._kernels.await_launch()
            self._kernels.stand_ins = {}
        return not failed


def _download(context: object, destination: int, source: int, nbytes: int) -> None:
    with current(context):
        check(cuda.cuMemcpy(destination, source, nbytes))


@contextmanager
def _copy_of(array: Bounds) -> Iterator[Bounds]:
    nbytes = array.end - array.start
    allocation = int(check(cuda.cuMemAlloc(nbytes + ALIGNMENT)))
    try:
        start = allocation + array.start % ALIGNMENT
        check(cuda.cuMemcpy(start, array.start, nbytes))
        yield Bounds(start, start + nbytes)
    finally:
        cuda.cuMemFree(allocation)

"""The GPU under a program: every call goes on to NVIDIA's runtime.

Our own needs are met by the driver where it can, since its errors do not disturb the runtime's last error.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from cudamagic.backends.cpu.execution import Execution
from cudamagic.backends.gpu.driver import DriverError, check, cuda
from cudamagic.backends.gpu.stream_order import is_capturing, wait_for_device
from cudamagic.diagnostics import Span
from cudamagic.frontends.program.host.bridge import Bridge, NativeCall, read_bytes
from cudamagic.frontends.program.host.launches import LaunchCall
from cudamagic.frontends.program.host.on_gpu.checked_kernels import CheckedKernels
from cudamagic.frontends.program.host.on_gpu.fault_search import Search, Suspect
from cudamagic.frontends.program.host.on_gpu.guards import SLACK_BYTES, GuardedAllocations, wrote_past_end
from cudamagic.frontends.program.host.on_gpu.new_launches import NewLaunches
from cudamagic.frontends.program.host.on_gpu.pauses import Pauses
from cudamagic.frontends.program.host.on_gpu.repeats import Repeats
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.host.registration import RegisteredModules
from cudamagic.frontends.program.messages import Request
from cudamagic.model.launch import Configuration, Launch
from cudamagic.model.poison import poison
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import Box, Extent
from cudamagic.runtime.calls import LEGACY_STREAM, CallFailedError, Status
from cudamagic.runtime.events import Covered, Timed
from cudamagic.runtime.gpu_backend import GpuEvent, free_memory, poison_on_device
from cudamagic.runtime.modules import DeviceVariable
from cudamagic.runtime.process.failures import FREE_GPU_MEMORY
from cudamagic.runtime.process.gpu_faults import FIND_THE_LINE, KERNEL_FAULTS, gpu_fault
from cudamagic.runtime.process.watch import suspects

TIMED_LAUNCHES = 1000
"""The events that time a launch cost a few microseconds, which later launches are spared."""

# The runtime numbers them as the driver does.
_STATUSES = {int(status): status.name.removeprefix("CUDA_ERROR_") for status in cuda.CUresult}
_KERNEL_FAULTS = {number: name for number, name in _STATUSES.items() if name in KERNEL_FAULTS}
_WAITS_FOR_ALL = ("cudaDeviceSynchronize", "cudaThreadSynchronize")
_LAUNCHES = ("__cudaLaunchKernel", "cudaLaunchKernel", "cudaLaunchCooperativeKernel", "cudaLaunchKernelExC")
_QUEUES_HOST_CODE = ("cudaLaunchHostFunc", "cudaStreamAddCallback")
_MOST_POISONED_MANAGED_BYTES = 1 << 20
_BLOCKED_SECONDS = 3.0
_AT_ONCE_SECONDS = 100e-6
_FUNCTION_ATTRIBUTES_BYTES = 1024  # ample for cudaFuncAttributes, which grows with each toolkit

_Attribute = cuda.CUpointer_attribute
_POINTER_FACTS = (
    _Attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    _Attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED,
    _Attribute.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    _Attribute.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
)


class _Recorded(NamedTuple):
    event: int
    stream: int
    when: float


class ForwardingBackend:
    def __init__(
        self,
        request: Request,
        bridge: Bridge,
        allocations: Allocations,
        modules: RegisteredModules,
        outbox: Outbox,
        lock: threading.RLock,
    ) -> None:
        device = request.device
        if device.ordinal:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[device.ordinal] if visible else str(device.ordinal)
        self._bridge = bridge
        self._lock = lock
        self._outbox = outbox
        self._has_unseen_calls = bool(request.program.library_calls)
        self._loaded: set[int] = set()
        self._unfinished: dict[Configuration, Launch] = {}  # launches that a fault could have come from
        self._launched: dict[Configuration, Suspect] = {}  # the latest of each
        self._guards = GuardedAllocations()
        self._search = Search(request, allocations, modules, outbox)
        self._repeats = Repeats(bridge, outbox)
        self._modules = modules
        self._kernels = None
        if request.program.checked:
            self._kernels = modules.replacement = CheckedKernels(request.program, bridge, allocations, outbox, lock)
        self._checks = NewLaunches(request, allocations, modules, self._address_of, outbox, self._kernels)
        self._pauses = Pauses(b"cudaEventElapsedTime" in request.program.library)
        self._sites: set[object] = set()  # of the launches so far, each with its sizes
        self._may_block = False  # whether work is queued that could be waiting for what the program does next
        self._is_blocked = False  # whether a wait for such work has been given up
        self._captures = 0  # under way; any wait of ours would spoil them
        self._laps: list[tuple[int, GpuEvent, GpuEvent]] = []
        self._just_recorded: _Recorded | None = None

    def prepare(self, call: NativeCall) -> None:
        """Comes before the session answers a call."""
        if call.name != "cudaMalloc" and not self._captures:
            self._guards.finish_painting()
        for launch in self._repeats.catch_up(call):
            self._unfinished[launch.configuration] = launch
            self._just_recorded = None
        if call.name in _LAUNCHES and (site := (call.caller, call.name, _sizes(call))) not in self._sites:
            self._sites.add(site)  # the rules are about to be applied to it, which takes a while
            if self._pauses.matter and not self._captures and self._drain():
                self._pauses.begin()
        elif call.name == "cudaGraphLaunch" and self._kernels:
            self._kernels.make_ready(captured=self._captures > 0)
            self._may_block = True
            self._unfinished |= {each: suspect.launch for each, suspect in self._launched.items()}

    def allocate(self, call: NativeCall, allocation: Allocation) -> None:
        is_pitched = call.name == "cudaMallocPitch"
        allocation.has_slack = not (is_pitched or allocation.address) and 0 < allocation.nbytes < 1 << 63
        if allocation.has_slack:
            call.change_word(1, allocation.nbytes + SLACK_BYTES)
        try:
            self._perform(call)
        except CallFailedError as error:
            if error.status != Status.MEMORY_ALLOCATION or allocation.address:
                raise
            raise MemoryError("" if allocation.on_host else f"use smaller arrays, or {FREE_GPU_MEMORY}") from None
        allocation.address = allocation.address or call.load(call.word(0), "Q")[0]
        if is_pitched:
            allocation.nbytes = call.load(call.word(1), "Q")[0] * call.word(3)
        may_wait = self._may_block or self._captures  # as the kernel that fills it then might, for ever
        if (allocation.has_slack and call.name == "cudaMalloc") or (is_pitched and not may_wait):
            self._guards.add(allocation, poisons=self._kernels is not None and not may_wait)
            if self._has_unseen_calls:  # one may write the memory before we are next called
                self._guards.finish_painting()
        # Filling managed memory moves its pages, and some systems forbid it while a kernel runs.
        is_cheap_to_fill = allocation.nbytes <= _MOST_POISONED_MANAGED_BYTES and not self._outbox.launches
        if self._kernels and (allocation.kind == "pinned" or (allocation.kind == "managed" and is_cheap_to_fill)):
            poison(allocation.address, allocation.nbytes)

    def release(self, call: NativeCall, allocation: Allocation | None) -> None:
        if allocation and allocation in self._guards.allocations:
            if call.name == "cudaFree" and not self._captures:  # which waits for the device in any case
                self._check_guards([allocation])
            self._guards.allocations.pop(allocation, None)
        self._perform(call)

    def reset(self, call: NativeCall) -> None:
        self._settle()
        self._loaded.clear()
        self._guards.close()
        self._pauses.forget()
        if self._kernels:
            self._kernels.reset()
        self._captures = 0
        self._perform(call)

    def discover(self, pointer: int) -> Allocation | None:
        """Memory at `pointer` that kernels can reach, though no call that we saw gave it out."""
        status, facts = cuda.cuPointerGetAttributes(len(_POINTER_FACTS), _POINTER_FACTS, pointer)
        if status or not facts[0]:
            return None
        memory_type, managed, start, nbytes = map(int, facts)
        on_host = memory_type == cuda.CUmemorytype.CU_MEMORYTYPE_HOST
        return Allocation(start, nbytes, "managed" if managed else "pinned" if on_host else "device")

    def locate(self, variable: DeviceVariable) -> int:
        address = ctypes.c_void_p()
        self._check(
            self._bridge.runtime.cudaGetSymbolAddress(ctypes.byref(address), ctypes.c_void_p(variable.placeholder))
        )
        return address.value or 0

    def copy(self, call: NativeCall, destination: Box, source: Box, extent: Extent) -> None:
        self._checks.unset.copied(destination.address, source, extent)
        if not call.name.endswith("Async"):
            self._outbox.send()
        may_poison = self._kernels and not (self._may_block or self._captures)
        is_unset = may_poison and self._checks.unset.copies_unset_memory(call, destination.address, source.address)
        self._perform(call)
        if self._kernels:
            self._checks.unset.arrived(call, destination.address, source.address, extent.width)
        if is_unset:
            with suppress(DriverError):
                poison_on_device(destination.address, extent.width, stream := call.stream(0))
                check(cuda.cuStreamSynchronize(stream))

    def fill(self, call: NativeCall, destination: Box, byte: int, extent: Extent) -> None:
        self._checks.unset.filled(destination.address)
        self._perform(call)

    def launch(self, cause: LaunchCall, launch: Launch) -> None:
        (call, function, stream, number, place), captured = cause, self._captures > 0
        self._load(function.address)
        if self._kernels:
            self._kernels.make_ready(captured=captured)
        self._checks.unset.launched(launch, Execution())  # first, lest its own warning count as passed on
        reads = False
        if self._checks.is_new(function, launch):
            obstacle = "it leaves out the launches of a graph" if captured else ""
            if not obstacle and not self._drain():
                obstacle = "an earlier kernel was still running"
            if not obstacle:
                self._pauses.begin()
            is_timed = self._pauses.matter or (captured and self._pauses.may_matter)
            reads = self._checks.before(cause, launch, obstacle, is_timed=is_timed)
        checked = None
        if self._kernels:
            checked = self._kernels.substitute(call, function, launch, reads=reads, captured=captured)
        if checked:
            self._load(checked.address)
            self._may_block |= checked.kernel.may_wait
        self._unfinished[launch.configuration] = launch
        self._launched[launch.configuration] = Suspect(launch, function.build, call.began)
        if checked:
            checked.put_in(call, launch)
        self._pauses.end()
        recorded = self._just_recorded
        start = self.mark(stream) if place < TIMED_LAUNCHES and not is_capturing(stream) else None
        # A program that times a kernel records an event just before it. Even our quick checks must not count then.
        if recorded and call.began - recorded.when < _AT_ONCE_SECONDS and not is_capturing(recorded.stream):
            cuda.cuEventRecord(recorded.event, recorded.stream)
            self._pauses.recorded(recorded.event)
        self._perform(call)
        if start and (end := self.mark(stream)):
            self._laps.append((place, start, end))
        if self._checks.may_not_end:
            self._checks.may_not_end = False
            if wait_for_device(_BLOCKED_SECONDS) != 0:  # the finding has been reported, and is the cause
                self._outbox.halt()
        if not reads and self._checks.allows_repeats:
            self._repeats.allow(call, number, launch, checked)

    def mark(self, stream: int = LEGACY_STREAM) -> GpuEvent | None:
        """None if the driver refuses, for a reason that the program's next call will meet."""
        with suppress(DriverError):
            return GpuEvent(stream)
        return None

    seconds_between, free_memory = staticmethod(GpuEvent.seconds_until), staticmethod(free_memory)

    def synchronize(self) -> None:
        self._outbox.send()
        if self._unfinished:
            with self._unlocked():
                (status,) = cuda.cuCtxSynchronize()
            self._check(status if status in _KERNEL_FAULTS else 0)
            if not status:
                self._unfinished.clear()

    def last_error(self, call: NativeCall) -> int:
        status = ctypes.c_int(call.forward()).value
        if status in _KERNEL_FAULTS:
            self._check(status)
        return status

    def other(self, call: NativeCall) -> int | None:
        if call.name == "__cudaInitModule":  # it returns a truth value, not a status
            return call.forward()
        if call.name.endswith("Synchronize"):
            self._outbox.send()
        elif call.name == "cudaStreamEndCapture":  # it ends even one that was spoilt
            self._captures = max(self._captures - 1, 0)
        recorded = self._just_recorded
        self._perform(call)
        if recorded and call.name.endswith("cudaGetKernel"):  # that is part of the launch that follows
            self._just_recorded = recorded._replace(when=recorded.when + time.perf_counter() - call.began)
        elif call.name.startswith("cudaStreamBeginCapture"):
            self._captures += 1
        elif call.name.startswith("cudaEventRecord"):
            self._pauses.recorded(call.word(0))
            if call.name == "cudaEventRecord":
                self._just_recorded = _Recorded(call.word(0), call.stream(call.word(1)), time.perf_counter())
        elif call.name == "cudaEventElapsedTime":
            (whole,) = call.load(call.word(0), "f")
            call.store(call.word(0), "f", whole - self._pauses.between(call.word(1), call.word(2), whole))
        elif call.name in _WAITS_FOR_ALL:
            self._unfinished.clear()
        elif call.name in _QUEUES_HOST_CODE:
            self._may_block = True
        elif call.name.startswith("cudaFuncSet") and self._kernels and call.word(0) in self._modules.functions:
            self._kernels.apply_to_copies(call, self._modules.functions[call.word(0)])
        return None

    def forgive(self, address: int, span: Span | None) -> bool:
        return False

    def finish(self) -> None:
        self._settle()
        if self._launched:
            self._outbox.add(Covered(self._checks.sentence()))

    def _address_of(self, variable: DeviceVariable) -> int:
        """0 for a variable that the optimised build has dropped."""
        try:
            return (
                ctypes.c_uint64.from_address(variable.placeholder).value if variable.managed else self.locate(variable)
            )
        except CallFailedError:
            self._bridge.runtime.cudaGetLastError()
            return 0

    def _drain(self) -> bool:
        """Wait until the device is idle. False if that might never be."""
        with self._unlocked():
            status = wait_for_device(_BLOCKED_SECONDS / (1 + 100 * self._is_blocked) if self._may_block else None)
        self._check(status if status in _KERNEL_FAULTS else 0)
        self._may_block = self._is_blocked = status is None
        return status == 0

    def _check_guards(self, allocations: Sequence[Allocation]) -> None:
        self.synchronize()
        if self._launched and (damage := self._guards.damage(allocations)):
            launched = self._launched.values()
            pointer = damage[0].address.to_bytes(8, "little")
            given_it = [each for each in launched if pointer in each.launch.parameters]
            (fault,) = wrote_past_end(*damage, [each.launch for each in given_it])
            self._search.report(fault, given_it or launched)

    def _settle(self) -> None:
        """Waiting brings out a fault, and what kernels printed, even if the program never waited."""
        self._check_guards(list(self._guards.allocations))
        for place, start, end in self._laps:
            with suppress(DriverError):
                self._outbox.add(Timed(place, self.seconds_between(start, end)))
        self._laps.clear()

    def _load(self, function: int) -> None:
        """The runtime loads a kernel when it is first needed, which must not be between its events."""
        if function not in self._loaded or not int(cuda.cuCtxGetCurrent()[1] or 0):
            self._loaded.add(function)
            attributes = ctypes.create_string_buffer(_FUNCTION_ATTRIBUTES_BYTES)
            self._bridge.runtime.cudaFuncGetAttributes(attributes, ctypes.c_void_p(function))

    def _perform(self, call: NativeCall) -> None:
        self._just_recorded = None
        with self._unlocked():
            status = call.forward() & 0xFFFF_FFFF
        self._check(status)

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        """For what may block, so that the program's other threads get their turn meanwhile."""
        self._lock.release()
        try:
            with self._outbox.waiting_for(self._unfinished.values()):
                yield
        finally:
            self._lock.acquire()

    def _check(self, status: int) -> None:
        if self._kernels:
            self._kernels.halt_on_violation()
        if status in _KERNEL_FAULTS:
            (fault,) = gpu_fault(_KERNEL_FAULTS[status], *suspects(list(self._unfinished.values())))
            searched = self._unfinished if fault.help == FIND_THE_LINE else ()
            self._search.report(fault, [self._launched[each] for each in searched])
            self._outbox.halt()
        if status:
            raise CallFailedError(status)


def _sizes(call: NativeCall) -> object:
    """The kernel, the grid and the block of a launch call, without their padding."""
    if call.name == "cudaLaunchKernelExC":
        return call.word(1), read_bytes(call.word(0), 24)
    return call.word(0), call.word(1), call.word(2) & 0xFFFF_FFFF, call.word(3), call.word(4) & 0xFFFF_FFFF

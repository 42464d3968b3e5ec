"""Registers a program's checked device code, launches it in place of the bare kernels, and reports what it finds."""

import ctypes
import struct
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from cudamagic.backends.gpu.address_map import UNBOUNDED, Bounds, Extent
from cudamagic.backends.gpu.checked_build import IN_PLACE, READS_AND_WRITES, WRITES, CheckedKernel, Variant
from cudamagic.backends.gpu.checked_run import GRACE_SECONDS, packed
from cudamagic.backends.gpu.driver import check, cuda, current
from cudamagic.backends.gpu.monitor import MONITOR_VARIABLE, Monitor, Violation
from cudamagic.backends.gpu.stream_order import despite_capture, wait_for_device
from cudamagic.frontends.program.host.bridge import Bridge, NativeCall
from cudamagic.frontends.program.host.on_gpu.guards import SLACK_BYTES
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.program import Program
from cudamagic.model.launch import Configuration, Launch
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.modules import DeviceFunction
from cudamagic.runtime.process import violations

_FAT_BINARY_WRAPPER = struct.Struct("iiQQ")  # a magic number, a version, the image, and nothing
_FAT_BINARY_MAGIC = 0x466243B1
_WATCH_SECONDS = 0.2
_REMEMBERED_LAUNCHES = 256


@dataclass
class Substitute:
    """A checked copy of a kernel, ready for one launch."""

    kernel: CheckedKernel
    address: int  # that stands for it in host code
    handle: int  # as the launch call wants it
    bounds: list[Bounds]
    _buffers: list[object] = field(default_factory=list)

    def put_in(self, call: NativeCall, launch: Launch) -> None:
        """Make `call` launch this, with the parameters of `launch`."""
        data = ctypes.create_string_buffer(launch.parameters + packed(self.bounds))
        offsets = [*(each.offset for each in launch.configuration.kernel.parameters), len(launch.parameters)]
        arguments = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(data) + offset for offset in offsets))
        self._buffers = [data, arguments]
        function_at, arguments_at = (1, 2) if call.name == "cudaLaunchKernelExC" else (0, 5)
        call.change_word(function_at, self.handle)
        call.change_word(arguments_at, ctypes.addressof(arguments))


class CheckedKernels:
    def __init__(
        self, program: Program, bridge: Bridge, allocations: Allocations, outbox: Outbox, lock: threading.RLock
    ) -> None:
        assert program.checked
        self.stand_ins: dict[Bounds, Bounds] = {}
        """The arrays that a launch works on copies of, by the bounds of each copy."""
        self._program, self._code = program, program.checked
        self._runtime, self._allocations, self._outbox, self._lock = bridge.runtime, allocations, outbox, lock
        self._registered: list[ctypes.Array[ctypes.c_char]] = []  # the runtime keeps pointers to these
        self._monitor_variables: list[int] = []
        self._copies: dict[tuple[int, Variant], int] = {}  # the address that stands for each, by the kernel's
        self._handles: dict[int, int] = {}
        self._monitors: dict[int, Monitor] = {}  # by context
        self._published: dict[Monitor, int] = {}  # the version of the allocations in its address map
        self._launches: dict[object, tuple[int, Launch, dict[int, Bounds]]] = {}  # the latest last
        threading.Thread(target=self._watch, daemon=True).start()

    def open(self, call: NativeCall, position: int) -> int:
        if position >= len(self._code.images):  # that of an object file, or of a static library
            return call.forward()
        image = self._keep(self._code.images[position])
        call.change_word(0, self._keep(_FAT_BINARY_WRAPPER.pack(_FAT_BINARY_MAGIC, 1, image, 0)))
        handle, name = call.forward(), self._keep(MONITOR_VARIABLE.encode())
        words = map(ctypes.c_void_p, (handle, name, name, name, 0, 8, 0, 0))
        getattr(self._runtime, "__cudaRegisterVar")(*words)
        self._monitor_variables.append(name)
        return handle

    def add_function(self, call: NativeCall, function: DeviceFunction) -> None:
        for variant in (WRITES, READS_AND_WRITES):
            if kernel := self.described(function, variant):
                name = self._copies[function.address, variant] = self._keep(kernel.symbol.encode())
                for word in (1, 2, 3):
                    call.change_word(word, name)
                call.forward()

    def described(self, function: DeviceFunction, variant: Variant) -> CheckedKernel | None:
        return self._code.modules[function.build].kernels.get((function.kernel.symbol, variant))

    def apply_to_copies(self, call: NativeCall, function: DeviceFunction) -> None:
        """Make a call that has set something for `function` once more for each of its copies."""
        for variant in (WRITES, READS_AND_WRITES):
            if address := self._copies.get((function.address, variant)):
                call.change_word(0, address)
                call.forward()

    def make_ready(self, *, captured: bool) -> None:
        """Before any kernel starts in the current context."""
        context = int(check(cuda.cuCtxGetCurrent()))
        if not context:
            return
        if context not in self._monitors:
            with despite_capture():
                monitor = self._monitors[context] = Monitor()
                for variable in self._monitor_variables:
                    address = ctypes.c_void_p()
                    self._runtime.cudaGetSymbolAddress(ctypes.byref(address), ctypes.c_void_p(variable))
                    monitor.serve(address.value or 0)
        monitor, version = self._monitors[context], self._allocations.version
        if self._published.get(monitor) != version and any(each.looks_up for each in self._code.modules):
            self._published[monitor] = version
            with despite_capture():
                monitor.publish(self._extents(), may_wait=not captured)

    def reset(self) -> None:
        """The current context is about to be destroyed."""
        self._monitors.pop(int(cuda.cuCtxGetCurrent()[1] or 0), None)

    def substitute(
        self, call: NativeCall, function: DeviceFunction, launch: Launch, *, reads: bool, captured: bool
    ) -> Substitute | None:
        """None if the kernel is to be launched as it is, which it then has been checked in."""
        variant = READS_AND_WRITES if reads and self.described(function, READS_AND_WRITES) else WRITES
        kernel = self.described(function, variant)
        assert kernel
        bounds = {at: self._bounds(struct.unpack_from("Q", launch.parameters, at)[0]) for at in kernel.pointers}
        key = launch.configuration, *bounds.values()
        self._launches.pop(key, None)
        self._launches[key] = function.build, launch, bounds
        if len(self._launches) > _REMEMBERED_LAUNCHES:
            del self._launches[next(iter(self._launches))]
        if captured and self.described(function, IN_PLACE):  # the program may give the graph's node other arguments
            return None
        address = self._copies[function.address, variant]
        handle = self._handle(address) if call.name == "__cudaLaunchKernel" else address
        return Substitute(kernel, address, handle, list(bounds.values()))

    def await_launch(self) -> None:
        """Wait for the device, with the lock held, and end the program if a test has failed."""
        while wait_for_device(_WATCH_SECONDS) is None:
            self.halt_on_violation()
        self.halt_on_violation()

    def halt_on_violation(self) -> None:
        for monitor in self._monitors.values():
            if monitor.alarm[0]:
                with current(monitor.context):
                    ended = wait_for_device(GRACE_SECONDS) == 0
                sites = {number: site for module in self._code.modules for number, site in module.sites.items()}
                self._report(monitor.violation(sites, ended=ended))

    def _report(self, violation: Violation) -> None:
        if original := self.stand_ins.get(violation.bounds):
            violation = violation._replace(
                bounds=original, address=violation.address - violation.bounds.start + original.start
            )
        known = {launch: (build, bounds) for build, launch, bounds in reversed(self._launches.values())}
        for build, module in enumerate(self._code.modules):  # for a kernel that another, or a graph, has launched
            for kernel in self._program.builds[build].kernels:
                if violation.site.function in module.kernels[kernel.symbol, WRITES].functions:
                    parameters = b"\xff" * kernel.parameter_bytes
                    known[Launch(Configuration(kernel, violation.grid, violation.block), parameters)] = build, {}
        launch = violations.culprit(violation, self._code.modules, list(known), lambda each: known[each][1])
        arrays = {_whole(each): each.as_array() for each in self._allocations.live()}
        given = {at: arrays[bounds] for at, bounds in known[launch][1].items() if bounds in arrays}
        owner = next(index for index, each in enumerate(self._code.modules) if violation.site in each.sites.values())
        found = violations.diagnose(violation, self._program.builds[owner], launch, list(arrays.items()), given)
        self._outbox.halt(found)

    def _watch(self) -> None:
        """The threads that passed their tests may wait for ever for one that exited, and the program for them."""
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                self.halt_on_violation()

    def _bounds(self, pointer: int) -> Bounds:
        """Those of the allocation that it is in, or else just outside, as that of an array that counts from 1 is.

        Without slack, a pointer may be both the end of one allocation and the start of the next.
        """
        before, after = (self._allocations.overlapping(at, 1) for at in (pointer - 1, pointer))
        first, last = before or after, after or before
        if first and last:
            return Bounds(first.address, last.end)
        nearby = self._allocations.overlapping(pointer - SLACK_BYTES // 2, SLACK_BYTES)
        return _whole(nearby) if nearby and nearby.has_slack else UNBOUNDED

    def _extents(self) -> Iterator[Extent]:
        """Memory from a pool is left out: it is handed out again while kernels that use it still run."""
        for each in self._allocations.live():
            if not (each.outlives_reset or each.is_variable):
                slack = SLACK_BYTES // 2 if each.has_slack else 0
                yield Extent(_whole(each), Bounds(each.address, each.end + slack))

    def _handle(self, address: int) -> int:
        if address not in self._handles:
            handle = ctypes.c_void_p()
            getattr(self._runtime, "__cudaGetKernel")(ctypes.byref(handle), ctypes.c_void_p(address))
            self._handles[address] = handle.value or 0
        return self._handles[address]

    def _keep(self, data: bytes) -> int:
        self._registered.append(ctypes.create_string_buffer(data, len(data) + 16))
        return ctypes.addressof(self._registered[-1])


def _whole(allocation: Allocation) -> Bounds:
    return Bounds(allocation.address, allocation.end)

"""Memory and launches on the CPU engine."""

import ctypes
import re

from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.frontends.program.host.bridge import Bridge, NativeCall
from cudamagic.frontends.program.host.machines import Machines, explain_fault
from cudamagic.frontends.program.host.on_cpu.missing_waits import Unawaited, Writer, may_signal_host
from cudamagic.frontends.program.host.on_cpu.pages import Pages
from cudamagic.frontends.program.host.on_cpu.uninitialized import Unset
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.messages import Covered, Request, Timed
from cudamagic.model.launch import Launch
from cudamagic.model.waivers import is_fatal
from cudamagic.rounding import round_up
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import PITCH_ALIGNMENT, Box, Extent, memory_of, pointed_into, require_device
from cudamagic.runtime.call_flags import check_flags
from cudamagic.runtime.call_rules import needs_gpu
from cudamagic.runtime.calls import CallFailedError, Int, Status, handlers, handles
from cudamagic.runtime.modules import DeviceFunction, DeviceVariable, Modules
from cudamagic.runtime.pointer_calls import Pointers
from cudamagic.runtime.process.on_cpu import checks_made
from cudamagic.runtime.queries import Queries
from cudamagic.runtime.streams import Streams

_WORD = 4
"""The size that a copy's elements are taken to have."""
_WAITS = re.compile(r".*(Synchronize|Query|Callback|HostFunc|Free|FreeHost|Reset|Exit)|cudaMemcpy(?!.*Async).*")


class CpuEngine:
    def __init__(
        self, request: Request, bridge: Bridge, allocations: Allocations, modules: Modules, outbox: Outbox
    ) -> None:
        self._allocations = allocations
        self._modules = modules
        self._outbox = outbox
        self._waivers = request.waivers
        self._sanitize = request.sanitize is not False
        self._machines = Machines(request, allocations, self._sanitize, outbox.hold, outbox)
        self._pages = Pages()
        self._streams = Streams()
        self._unawaited, self._unset = Unawaited(), Unset(self._pages, outbox)
        self._must_wait = self._sanitize and request.environment.get("CUDA_LAUNCH_BLOCKING") != "1"
        self._builds = request.program.builds
        self._total = memory_of(request.device)
        self._used = 0
        self._variables: dict[DeviceVariable, Allocation] = {}
        self._launched = False
        self._remarks: set[Diagnostic] = set()
        self._bridge, self._device, version = bridge, request.device, ctypes.c_int()
        bridge.runtime.cudaRuntimeGetVersion(ctypes.byref(version))
        self._queries = Queries(request.device, request.program.builds, modules, version.value)
        pointers = Pointers(allocations, self._streams, self._queries.version)
        self._handlers = handlers(self, self._streams, self._queries, pointers)

    def prepare(self, call: NativeCall) -> None:
        if self._must_wait:
            self._unawaited.prepare(call.name)
        if _WAITS.fullmatch(call.name):
            self._outbox.release()
        check_flags(call)
        self._streams.check(call)

    def allocate(
        self, call: NativeCall, result: int, allocation: Allocation, rows: tuple[int, int] | None = None
    ) -> None:
        call.store(result, "Q", 0)
        if rows:
            pitch = round_up(allocation.nbytes, PITCH_ALIGNMENT) if rows[1] else 0
            call.store(rows[0], "Q", pitch)
            allocation.nbytes = pitch * rows[1]
        if not allocation.nbytes:
            return
        hidden = allocation.kind == "device"
        fits = not hidden or self._used + allocation.nbytes <= self._total
        address = self._pages.take(allocation.nbytes, hidden=hidden) if fits else None
        if address is None:
            raise CallFailedError(Status.MEMORY_ALLOCATION)
        allocation.address = address
        self._allocations.reserved = self._pages.addresses
        self._machines.add(allocation, self._pages.bytes_at(address) if hidden else address)
        self._unset.allocated(allocation)
        self._used += allocation.nbytes * hidden
        call.store(result, "Q", address)

    def register(self, call: NativeCall, allocation: Allocation) -> None:
        self._machines.add(allocation, allocation.address)

    def release(self, call: NativeCall, allocation: Allocation | None) -> None:
        if allocation is None or allocation.is_variable:
            return
        if call.name == "cudaFreeAsync" and allocation.kind == "managed":
            raise CallFailedError(Status.NOT_SUPPORTED, f"{allocation} is managed memory", "use cudaFree")
        if call.name == "cudaFreeAsync" and self._streams.is_capturing(call.own_stream):
            return  # each launch of the graph will use it
        self._machines.remove(allocation)
        self._unset.freed(allocation)
        if allocation.kind != "registered":
            self._used -= allocation.nbytes * (allocation.kind == "device")
            self._pages.give_back(allocation.address, allocation.nbytes, hidden=allocation.kind == "device")

    def reset(self, call: NativeCall) -> None:
        for allocation in self._allocations.live():
            if not allocation.outlives_reset:
                self.release(call, allocation)
        self._streams.reset()
        self._queries.reset()
        if not self._modules.managed:  # whose addresses the host keeps
            for variable in self._variables.values():
                self._machines.remove(variable)
            self._variables.clear()
            self._machines.unload()

    def discover(self, pointer: int) -> Allocation | None:
        return next((each for each in self._variables.values() if each.address <= pointer < each.end), None)

    def locate(self, variable: DeviceVariable) -> int:
        return self._variable(variable).address

    def copy(self, call: NativeCall, destination: Box, source: Box, extent: Extent) -> None:
        def work() -> None:
            with self._unawaited.written_by(writer, [(target, _WORD)] if target else []):
                for to, start in zip(to_rows.rows(extent), from_rows.rows(extent), strict=True) if all(extent) else ():
                    ctypes.memmove(to, start, extent.width)

        target, origin = self._allocations.find(destination.address), self._allocations.find(source.address)
        if call.name.startswith("cudaMemcpyPeer") and extent.width:
            for position in (1, 3):
                require_device(call.word(position) & 0xFFFF_FFFF)
            if not (target and origin):
                raise CallFailedError(Status.INVALID_VALUE, "one of its pointers is to host memory", "use cudaMemcpy")
        if not (target and origin) or "device" not in (target.kind, origin.kind):
            self._unawaited.give_up()  # with pageable memory, or between two host arrays, even this copy may wait
        writer = Writer(call.name, call.text.span if call.name.endswith("Async") else None)
        self._unset.filled(target)
        self._unset.fetched(origin)
        to_rows, from_rows = self._reachable(destination), self._reachable(source)
        self._streams.submit(call.own_stream, work)

    def fill(self, call: NativeCall, destination: Box, byte: int, extent: Extent) -> None:
        def work() -> None:
            for row in rows.rows(extent):
                ctypes.memset(row, byte, extent.width)

        self._unset.filled(self._allocations.find(destination.address))
        rows = self._reachable(destination)
        self._streams.submit(call.own_stream, work)

    def launch(self, call: NativeCall, function: DeviceFunction, launch: Launch, stream: int, number: int) -> None:
        def work() -> None:
            self._machines.heap_bytes = self._queries.heap_bytes
            given = [(each, array.dtype.itemsize) for each, array in pointed_into(launch, self._allocations)]
            writer = Writer(function.kernel.name, launch.configuration.site.span)
            with self._outbox.waiting_for([launch]), self._unawaited.written_by(writer, given):
                execution = self._machines.launch(function.build, launch)
            self._launched = True
            self._outbox.add(Timed(place, execution.seconds))
            if is_fatal(execution.diagnostics):
                self._outbox.halt(explain_fault(execution, launch, self._allocations))
            self._outbox.report(execution.diagnostics)
            self._remarks.update(execution.diagnostics)
            if self._sanitize and self._unset.has_doubts:
                read, written = map(self._machines.addresses_of, (execution.read, execution.written))
                self._unset.launched(launch, (each for each, _ in given), read, written)

        stream = call.stream(stream)
        self._streams.require(stream)
        if may_signal_host(self._builds[function.build].ptx, function.kernel.symbol):
            self._unawaited.give_up()
        place = self._outbox.launched(number, ran=True)
        self._streams.submit(stream, work)

    def find_kernel(self, call: NativeCall, result: int, function: int) -> None:
        call.store(result, "Q", self._kernel(call, function).address)

    def last_error(self, call: NativeCall) -> int:
        return Status.SUCCESS

    def other(self, call: NativeCall) -> int | None:
        if call.name.startswith(("cudaLaunchKernel", "cudaLaunchCooperativeKernel")):  # of no kernel that we know
            self._kernel(call, call.word(1 if call.name.endswith("ExC") else 0))
        if call.name not in self._handlers:
            self._outbox.halt(needs_gpu(f"calls {call.text.name}", call.text.span))
        return self._handlers[call.name](call)

    def forgive(self, address: int, span: Span | None) -> bool:
        allocation = self._allocations.find(address)
        if allocation is None or allocation.kind not in ("managed", "pinned") or allocation.is_variable:
            return False
        found = self._unawaited.touched(allocation, address, span)
        self._outbox.report(each for each in found if not self._waivers.cover(each))
        return True

    def finish(self) -> None:
        if self._launched:
            self._outbox.add(Covered(checks_made(self._sanitize, self._remarks, self._waivers)))

    @handles("__cudaInitModule")
    def place_managed_variables(self, call: NativeCall) -> int:
        for variable in self._modules.managed:
            call.store(variable.placeholder, "Q", self._variable(variable).address)
        return 1

    @handles("cudaGetDeviceProperties")
    def properties(self, call: NativeCall, result: int, device: Int) -> None:
        require_device(device)
        call.store(result, "x")
        attribute = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda number: self._queries.attributes.get(number, 0))
        memory = ctypes.c_size_t(memory_of(self._device))
        self._bridge.library.cudamagic_fill_properties(
            ctypes.c_void_p(result), self._device.name.encode(), memory, attribute
        )

    @handles("cudaMemGetInfo")
    def memory_left(self, call: NativeCall, free: int, total: int) -> None:
        for result, nbytes in ((free, self._total - self._used), (total, self._total)):
            if result:
                call.store(result, "Q", nbytes)

    def _kernel(self, call: NativeCall, address: int) -> DeviceFunction:
        if address in self._modules.foreign:
            self._outbox.halt(needs_gpu("launches a kernel from an object file or a library", call.text.span))
        return self._modules.function(address)

    def _variable(self, variable: DeviceVariable) -> Allocation:
        """A variable's address, for the host and for kernels that are handed it, is that of its bytes."""
        if variable not in self._variables:
            place = self._machines.place_of(variable)
            self._variables[variable] = variable.at(place)
            self._machines.add(self._variables[variable], place)
        return self._variables[variable]

    def _reachable(self, box: Box) -> Box:
        allocation = self._allocations.find(box.address)
        hidden = allocation and allocation.kind == "device" and not allocation.is_variable
        return box._replace(address=self._pages.bytes_at(box.address)) if hidden else box

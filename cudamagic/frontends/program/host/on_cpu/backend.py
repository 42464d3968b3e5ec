"""The CPU engine under a program, whose native code needs real addresses that fault when it misuses them."""

import ctypes
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cudamagic.backends.cpu.faults.sync_rules import is_spin_wait
from cudamagic.backends.cpu.machine import Machine
from cudamagic.checks.job import check_child
from cudamagic.diagnostics import Span
from cudamagic.frontends.program.host.bridge import Bridge, NativeCall
from cudamagic.frontends.program.host.launches import LaunchCall
from cudamagic.frontends.program.host.on_cpu.missing_waits import SHARED_WITH_HOST, Unawaited
from cudamagic.frontends.program.host.on_cpu.pages import Pages, is_written_after
from cudamagic.frontends.program.host.outbox import Outbox
from cudamagic.frontends.program.host.unset_results import UnsetResults
from cudamagic.frontends.program.messages import Request
from cudamagic.model.launch import MAX_DYNAMIC_SHARED, Launch
from cudamagic.model.poison import poison
from cudamagic.model.waivers import is_fatal
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import Box, Extent, memory_of, pointed_into, require_device
from cudamagic.runtime.call_rules import needs_gpu
from cudamagic.runtime.calls import CallFailedError, Int, Status, handlers, handles
from cudamagic.runtime.cpu_backend import CpuBackend, explain_fault
from cudamagic.runtime.memory_rules import written_past_end
from cudamagic.runtime.modules import DeviceFunction, DeviceVariable, Modules
from cudamagic.runtime.ordering.order import Order
from cudamagic.runtime.queries import Queries
from cudamagic.runtime.spinning_kernel import PATIENCE_SECONDS, SpinningKernel, waits_in_program

_MOST_ALLOCATIONS = 25_000  # leaves some of the engine's numbers for variables and for `malloc` in kernels
_WAITS = re.compile(r".*(Synchronize|Query|Callback|HostFunc|Free|FreeHost|Reset|Exit)|cudaMemcpy(?!.*Async).*")


class NativeCpuBackend(CpuBackend):
    def __init__(
        self,
        request: Request,
        bridge: Bridge,
        allocations: Allocations,
        modules: Modules,
        order: Order,
        outbox: Outbox,
        version: int,
    ) -> None:
        super().__init__(self._load, outbox.add, paced=outbox.note_pace, check_child=check_child)
        self._request, self._bridge, self._outbox = request, bridge, outbox
        self._allocations, self._modules = allocations, modules
        self._sanitize, self._mapping = request.sanitize is not False, request.map
        self._pages = Pages()
        self._unawaited, self._unset = Unawaited(order), UnsetResults(allocations, outbox)
        self._spinning: SpinningKernel | None = None  # no work is done after it
        self._variables: dict[DeviceVariable, Allocation] = {}
        self._queries = Queries(request.device, request.program.builds, modules, version)
        self._handlers = handlers(self, self._queries)

    def prepare(self, call: NativeCall) -> None:
        """Comes before the session answers a call."""
        self._unawaited.prepare(call.name)
        if self._spinning:
            self._spinning.before(call)
        if _WAITS.fullmatch(call.name):
            self._outbox.release()

    def allocate(self, cause: NativeCall, allocation: Allocation) -> None:
        if not allocation.nbytes:
            return
        if len(self._places) >= _MOST_ALLOCATIONS:
            reason = f"the CPU engine holds at most {_MOST_ALLOCATIONS:,} allocations at once"
            raise CallFailedError(Status.MEMORY_ALLOCATION, reason, "allocate one array for many elements")
        hidden = allocation.kind == "device"
        address = allocation.address or self._pages.take(allocation.nbytes, hidden=hidden)
        if address is None:
            raise MemoryError
        allocation.address = address
        self._allocations.reserved = self._pages.addresses
        self.attach(allocation, self._pages.bytes_at(address) if hidden else address)
        if self._sanitize and allocation.kind != "registered":
            poison(self._places[allocation], allocation.nbytes)

    def release(self, cause: NativeCall | None, allocation: Allocation | None) -> None:
        if allocation is None or allocation.is_variable:
            return
        self._check_end(allocation)
        super().release(cause, allocation)
        if allocation.kind != "registered":
            self._pages.give_back(allocation.address, allocation.nbytes, hidden=allocation.kind == "device")

    def reset(self, call: NativeCall) -> None:
        for allocation in self._allocations.live():
            if not allocation.outlives_reset:
                self.release(call, allocation)
        self._queries.reset()
        if not self._modules.managed:  # whose addresses the host keeps
            for variable in self._variables.values():
                super().release(call, variable)
            self._variables.clear()
            self.unload()

    def discover(self, pointer: int) -> Allocation | None:
        """Memory at `pointer` that kernels can reach, though no call that we saw gave it out."""
        return next((each for each in self._variables.values() if each.address <= pointer < each.end), None)

    def locate(self, variable: DeviceVariable) -> int:
        return self._variable(variable).address

    def copy(self, cause: NativeCall, destination: Box, source: Box, extent: Extent) -> None:
        if self._spinning:
            return self._spinning.is_given_work(cause.own_stream)
        target, origin = self._allocations.find(destination.address), self._allocations.find(source.address)
        if cause.name.startswith("cudaMemcpyPeer") and extent.width:
            for position in (1, 3):
                require_device(cause.word(position) & 0xFFFF_FFFF)
            if not (target and origin):
                raise CallFailedError(Status.INVALID_VALUE, "one of its pointers is to host memory", "use cudaMemcpy")
        self._unset.copied(destination.address, source, extent)
        is_unset = self._sanitize and self._unset.copies_unset_memory(cause, destination.address, source.address)
        super().copy(cause, destination, source, extent)
        if is_unset:
            poison(self._bytes_at(destination.address), extent.width)
        self._unset.arrived(cause, destination.address, source.address, extent.width)
        self._unawaited.copied(target)

    def fill(self, cause: NativeCall, destination: Box, byte: int, extent: Extent) -> None:
        if self._spinning:
            return self._spinning.is_given_work(cause.own_stream)
        self._unset.filled(destination.address)
        super().fill(cause, destination, byte, extent)

    @contextmanager
    def access(self, cause: object, pointer: int, nbytes: int, reads: bool, writes: bool) -> Iterator[object]:
        """See `Access`. The buffer is the memory itself."""
        yield (ctypes.c_uint8 * nbytes).from_address(self._bytes_at(pointer))
        if writes:
            self._unset.filled(pointer)
            self._unawaited.copied(self._allocations.find(pointer))

    def launch(self, cause: LaunchCall, launch: Launch) -> None:
        if self._spinning:
            return self._spinning.is_given_work(cause.stream)
        build = cause.function.build
        machine, given = self.machine(build), list(pointed_into(launch, self._allocations))
        machine.limit_heap(self._queries.heap_bytes)
        machine.map = self._mapping
        for each in self._modules.functions.values() if machine.children.are_possible else ():
            if MAX_DYNAMIC_SHARED in each.attributes:
                machine.children.shared_limits[each.kernel.symbol] = each.attributes[MAX_DYNAMIC_SHARED]
        for allocation, array in given:
            if allocation in self._places and not allocation.is_variable:
                # It may have got its name only from this launch. The map counts elements, not bytes.
                machine.describe(self._attached[machine][allocation], array if self._mapping else allocation.as_array())
        element_sizes = {allocation: array.dtype.itemsize for allocation, array in given}
        watching = self._unawaited.launching(self._shared_outputs(machine, launch), element_sizes)
        with self._outbox.waiting_for([launch]), watching:
            execution = self.execute(build, launch, cause.place)
        self.launches += 1
        self._mapping &= not execution.owners
        if execution.diagnostics and is_spin_wait(execution.diagnostics[-1]):
            name, found = launch.configuration.kernel.name, execution.diagnostics
            self._spinning = SpinningKernel(
                name, cause.stream, found, self._places, self._outbox.halt, waits_in_program
            )
            timer = threading.Timer(PATIENCE_SECONDS, self._spinning.is_not_waited_for)
            timer.daemon = True
            timer.start()
        elif is_fatal(execution.diagnostics):
            self._outbox.halt(explain_fault(execution, launch, self._allocations))
        else:
            self._outbox.report(self._unset.launched(launch, execution))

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
        if allocation is None or allocation.kind not in SHARED_WITH_HOST:
            return False
        found = self._unawaited.touched(allocation, address, span)
        self._outbox.report(each for each in found if not self._request.waivers.cover(each))
        return True

    def finish(self) -> None:
        for allocation in self._allocations.live():
            self._check_end(allocation)
        if self.launches:
            self._outbox.add(self.coverage(self._sanitize, self._request.waivers))

    @handles("__cudaGetKernel", "cudaGetKernel")
    def find_kernel(self, call: NativeCall, result: int, function: int) -> None:
        call.store(result, "Q", self._kernel(call, function).address)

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
        name, memory = self._request.device.name.encode(), ctypes.c_size_t(memory_of(self._request.device))
        self._bridge.library.cudamagic_fill_properties(ctypes.c_void_p(result), name, memory, attribute)

    def _check_end(self, allocation: Allocation) -> None:
        is_ours = allocation in self._places and not allocation.is_variable
        if self._sanitize and is_ours and allocation.kind in SHARED_WITH_HOST and is_written_after(allocation.end):
            self._outbox.report(written_past_end(allocation))

    def _load(self, build: int) -> Machine:
        request = self._request
        return Machine(
            request.program.builds[build],
            request.device,
            sanitize=self._sanitize,
            profile=request.profile,
            traces=request.traces,
            printed=self._outbox.hold,
            most_printed=request.most_printed,
            waivers=request.waivers,
            survived=self._outbox.report,
            skips_repeats=True,
        )

    def _shared_outputs(self, machine: Machine, launch: Launch) -> Iterator[Allocation]:
        """The managed and pinned memory that a launch may write, also by name or through a pointer that it loads."""
        for variable in self._modules.managed:
            self._variable(variable)
        if shared := [each for each in self._places if each.kind in SHARED_WITH_HOST]:
            written = machine.may_write(launch.configuration, launch.parameters)
            yield from (each for each in shared if self._places[each] in written or machine.children.are_possible)

    def _kernel(self, call: NativeCall, address: int) -> DeviceFunction:
        if address in self._modules.foreign:
            self._outbox.halt(needs_gpu("launches a kernel from an object file or a library", call.text.span))
        return self._modules.function(address)

    def _variable(self, variable: DeviceVariable) -> Allocation:
        """A variable's address, for the host and for kernels that are handed it, is that of its bytes."""
        if variable not in self._variables:
            place = self.place_of(variable)
            self._variables[variable] = variable.at(place)
            self.attach(self._variables[variable], place)
        return self._variables[variable]

    def _bytes_at(self, pointer: int) -> int:
        allocation = self._allocations.latest_at(pointer)  # a graph may use what its capture has freed
        return self._pages.bytes_at(pointer) if allocation and allocation.device_bytes else pointer

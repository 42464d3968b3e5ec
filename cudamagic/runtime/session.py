"""Where every call of the runtime arrives, whichever kind of host code made it."""

import functools
from typing import Any, Generic, cast

from cudamagic.devices.device import Device
from cudamagic.model.build import Build
from cudamagic.model.launch import Launch
from cudamagic.runtime.allocations import Allocations
from cudamagic.runtime.array_calls import ArrayCalls
from cudamagic.runtime.array_copies import ArrayCopies
from cudamagic.runtime.backend import Backend, Textures
from cudamagic.runtime.call_flags import check_flags
from cudamagic.runtime.calls import NODE_STREAM, C, Handler, Refuse, Status, handlers
from cudamagic.runtime.copy_calls import CopyCalls
from cudamagic.runtime.graphs.building import GraphBuilding
from cudamagic.runtime.graphs.executables import Executables
from cudamagic.runtime.graphs.graph import NodeType, Task, Work
from cudamagic.runtime.graphs.mirror import GraphMirror
from cudamagic.runtime.graphs.node_tasks import Launcher, NodeTasks
from cudamagic.runtime.launch_checks import LaunchChecks
from cudamagic.runtime.libraries.handlers import library_handlers
from cudamagic.runtime.libraries.library_call import Access, Services
from cudamagic.runtime.memory_calls import MemoryCalls
from cudamagic.runtime.modules import Modules
from cudamagic.runtime.ordering.operations import Operation, Transfer
from cudamagic.runtime.ordering.order import Order
from cudamagic.runtime.pointer_calls import Pointers
from cudamagic.runtime.streams import Streams
from cudamagic.runtime.texture_calls import TextureCalls


class Session(Generic[C]):
    """Checks each call against the allocations and the `order`, and has the `backend` carry out its work in its stream.

    `otherwise` answers the calls that have no handler. `version` is the runtime's, as in 13000. With `is_forwarded`,
    the backend hands each call on to NVIDIA's runtime, which then keeps the streams and answers the queries. With
    `access` to the backend's memory, the session also answers the calls of cuBLAS, cuFFT and cuRAND.
    """

    launch_node: Launcher
    """Each kind of host code reads a launch in its own way, and sets this."""

    def __init__(
        self,
        device: Device,
        backend: Backend[C],
        allocations: Allocations,
        modules: Modules,
        order: Order,
        refuse: Refuse,
        otherwise: Handler,
        *,
        version: int = 0,
        is_forwarded: bool = False,
        access: Access | None = None,
    ) -> None:
        self.streams = None if is_forwarded else Streams(backend.mark, backend.seconds_between)
        self._backend, self._allocations, self._otherwise = backend, allocations, otherwise
        self._order = order
        self._launch_checks = LaunchChecks(allocations, modules, refuse)
        memory = MemoryCalls(device, backend, allocations, self.streams)
        self.release = memory.release
        new_copies = functools.partial(CopyCalls, backend, allocations, modules, order, refuse, self._submit)
        copies = new_copies(otherwise)
        self._handlers = handlers(memory, copies)
        if self.streams:
            self._node_stream = self.streams
            tasks = NodeTasks(self.streams, copies, memory.nodes, modules, self._launch_node, otherwise)
            self.add_handlers(self.streams, Pointers(allocations, self.streams, version), memory.nodes)
            self.add_handlers(
                GraphBuilding(self.streams.graphs, tasks, version),
                Executables(self.streams, tasks, memory.nodes, order, refuse),
            )
            array_copies = ArrayCopies(allocations, copies.copy_boxes, refuse)
            copies.copy_3d_with_array = array_copies.copy_3d
            self.add_handlers(
                ArrayCalls(device, allocations, memory.allocate_array),
                array_copies,
                TextureCalls(device, cast(Textures[C], backend), allocations, refuse),
            )
        else:
            del self._handlers["cudaMemGetInfo"], self._handlers["cudaFreeArray"]
            mirror = GraphMirror(otherwise, new_copies, allocations, modules, order, self._launch_node, refuse, version)
            self._node_stream = mirror.streams
            self._handlers |= mirror.handlers
        if access:
            self._handlers |= library_handlers(Services(allocations, access, refuse, self._perform, copies.copy_2d))

    def add_handlers(self, *owners: object) -> None:
        """For the calls that only one kind of host code makes. See `handles`."""
        self._handlers |= handlers(*owners)

    def answer(self, call: C) -> int:
        """What the call returns. Raises `CallFailedError`, `NotModelledError`, or whatever `refuse` raises."""
        if self.streams:
            check_flags(call)
            self.streams.check(call)
        if call.passed and call.passed[0] == self._allocations.version:
            call.passed[1]()
            self._order.notify()
            return Status.SUCCESS
        self._order.before(call)
        result = self._handlers.get(call.name, self._otherwise)(call) or Status.SUCCESS
        self._order.after(call)
        return result

    def launch(self, cause: object, launch: Launch, build: Build, stream: int) -> None:
        """Raises as `answer` does. `cause` is for the backend, and `stream` is what `Call.stream` gives."""
        self._launch_checks.check_pointers(launch)
        self._order.launch(launch, build, stream)
        self._submit(stream, lambda: self._backend.launch(cause, launch))

    def _launch_node(self, *given: Any) -> None:
        self.launch_node(*given)

    def _perform(self, operation: Operation, stream: int, work: Work, waits: bool) -> None:
        self._order.perform(operation, stream, waits=waits)
        self._submit(stream, work)

    def _submit(self, stream: int, work: Work) -> None:
        """Comes after the order has been told of the work."""
        operation, kind = self._order.take_node_operation(), NodeType.KERNEL
        if isinstance(operation, Transfer):
            kind = NodeType.MEMCPY if operation.source else NodeType.MEMSET
        if self.streams or stream == NODE_STREAM:
            self._node_stream.submit(stream, Task(kind if operation else NodeType.EMPTY, work, operation))
        else:
            work()

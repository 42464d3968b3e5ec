"""Reads a node's parameters, and checks them as those of the same work in a stream are checked."""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

from cudamagic.runtime.backend import Box, Extent
from cudamagic.runtime.calls import NODE_STREAM, Call, CallFailedError, DerivedCall, Status
from cudamagic.runtime.copy_calls import CopyCalls
from cudamagic.runtime.graphs.graph import Graph, NodeType, Task
from cudamagic.runtime.graphs.memory_nodes import MemoryNodes
from cudamagic.runtime.modules import Modules
from cudamagic.runtime.ordering.operations import KernelRun
from cudamagic.runtime.streams import Streams, host_task

Launcher = Callable[[Any, int, bytes, bytes, int, int], None]
"""Makes a launch in `NODE_STREAM`, given the call, the kernel, two packed dim3, the arguments and the shared bytes."""

# cudaKernelNodeParams, cudaMemsetParams, and the size of cudaMemcpy3DParms.
_KERNEL, _MEMSET, _MEMCPY_BYTES = "Q12s12sI4xQQ", "QQIIQQ", 160
# Where a cudaGraphNodeParams has those of each type, and whether the calls for that type take them by value.
_UNION, _COPY_IN_UNION = 16, 16
_BY_VALUE = (NodeType.CHILD_GRAPH, NodeType.EVENT_WAIT, NodeType.EVENT_RECORD, NodeType.MEM_FREE)

FORMS = {
    "KernelNode": NodeType.KERNEL,
    "MemcpyNode": NodeType.MEMCPY,
    "MemsetNode": NodeType.MEMSET,
    "HostNode": NodeType.HOST,
    "ChildGraphNode": NodeType.CHILD_GRAPH,
    "EmptyNode": NodeType.EMPTY,
    "EventWaitNode": NodeType.EVENT_WAIT,
    "EventRecordNode": NodeType.EVENT_RECORD,
    "MemAllocNode": NodeType.MEM_ALLOC,
    "MemFreeNode": NodeType.MEM_FREE,
}
"""How the names of calls spell each type."""
COPY_FORMS = ("1D", "ToSymbol", "FromSymbol")


class NodeTasks:
    def __init__(
        self,
        streams: Streams,
        copies: CopyCalls[Any],
        memory: MemoryNodes,
        modules: Modules,
        launch: Launcher,
        unsupported: Callable[[Call], object],
    ) -> None:
        self._streams, self._copies, self._memory = streams, copies, memory
        self._modules, self._launch, self._unsupported = modules, launch, unsupported
        self._arguments: dict[KernelRun, tuple[ctypes.Array[Any], ...]] = {}  # what `parameters_of` has handed out

    def read(self, call: Call, first: int, graph: Graph) -> Task:
        """The task for a node of `graph` that the call's arguments describe, from the one at index `first` on."""
        arguments = call.text.arguments[first:] if call.name.endswith(COPY_FORMS) else ()
        given, own = call.word(first), DerivedCall(call, call.words[8 * first :], arguments, NODE_STREAM)
        kind = next((each for form, each in FORMS.items() if form in call.name), None)
        if kind is None:
            (number,) = call.load(given, "i")
            if number not in FORMS.values():
                self._unsupported(call)
            kind = NodeType(number)
            given += _UNION + _COPY_IN_UNION * (kind == NodeType.MEMCPY)
            given = call.load(given, "Q")[0] if kind in _BY_VALUE else given
        match kind:
            case NodeType.KERNEL:
                return self._submitted(kind, lambda: self._kernel(call, given))
            case NodeType.MEMCPY:
                return self._submitted(kind, lambda: self._copy(own, given))
            case NodeType.MEMSET:
                return self._submitted(kind, lambda: self._set(own, given))
            case NodeType.HOST:
                return host_task(*call.load(given, "QQ"))
            case NodeType.CHILD_GRAPH:
                child = self._streams.graphs.find(given, Graph)
                if child.has_memory_nodes:
                    raise CallFailedError(Status.NOT_SUPPORTED, "a child graph cannot have memory nodes")
                return Task(kind, child=child.clone())
            case NodeType.EVENT_WAIT | NodeType.EVENT_RECORD:
                return self._streams.event_task(kind, given)
            case NodeType.MEM_ALLOC:
                return self._memory.allocating_node(own, given)
            case NodeType.MEM_FREE:
                return self._memory.freeing_node(own, given, graph)
        return Task(kind)

    def parameters_of(self, call: Call, task: Task) -> bytes:
        """A kernel's point to copies of its arguments in this process, so only a program can ask for them."""
        if not isinstance(run := task.operation, KernelRun):
            if not task.parameters:
                self._unsupported(call)
            return task.parameters
        configuration, data = run.launch.configuration, run.launch.parameters
        if run not in self._arguments:
            values = ctypes.create_string_buffer(data)
            places = [ctypes.addressof(values) + each.offset for each in configuration.kernel.parameters]
            self._arguments[run] = (ctypes.c_void_p * len(places))(*places), values
        function = next(each for each in self._modules.functions.values() if each.kernel == configuration.kernel)
        sizes = (struct.pack("3I", *each) for each in (configuration.grid, configuration.block))
        arguments = ctypes.addressof(self._arguments[run][0])
        return struct.pack(_KERNEL, function.address, *sizes, configuration.shared, arguments, 0)

    def _submitted(self, kind: NodeType, submit: Callable[[], bytes]) -> Task:
        """`submit` gives work to `NODE_STREAM`, and returns the node's parameters."""
        with self._memory.all_allocated():
            parameters = submit()
        return self._streams.take_node_task()._replace(type=kind, parameters=parameters)

    def _kernel(self, call: Call, given: int) -> bytes:
        function, grid, block, shared, arguments, extra = call.load(given, _KERNEL)
        if function in self._modules.foreign or (extra and not arguments):
            self._unsupported(call)
        if self._modules.function(function).kernel.parameters and not arguments:
            help = "point it to an array with the address of each argument"
            raise CallFailedError(Status.INVALID_VALUE, "kernelParams is null, but the kernel has parameters", help)
        self._launch(call, function, grid, block, arguments, shared)
        return b""

    def _copy(self, call: Call, given: int) -> bytes:
        if call.name.endswith("1D"):
            self._copies.copy(call, *struct.unpack_from("3Qi", call.words))
        elif call.name.endswith("Symbol"):
            copy = self._copies.copy_to_symbol if call.name.endswith("ToSymbol") else self._copies.copy_from_symbol
            copy(call, *struct.unpack_from("4Qi", call.words))
        else:
            self._copies.copy_3d(call, given)
            return call.read(given, _MEMCPY_BYTES)
        return b""

    def _set(self, call: Call, given: int) -> bytes:
        fields = pointer, pitch, value, size, width, height = call.load(given, _MEMSET)
        if size not in (1, 2, 4):
            raise CallFailedError(Status.INVALID_VALUE, f"its elementSize is {size}", "it must be 1, 2 or 4")
        if not (width and height):
            reason = f"its {'height' if width else 'width'} is 0"
            raise CallFailedError(Status.INVALID_VALUE, reason, "the width is in elements, and one row has height 1")
        if pointer % size:
            raise CallFailedError(Status.INVALID_VALUE, f"its dst is not aligned to its elementSize of {size}")
        element = value.to_bytes(4, "little")[:size]
        self._copies.fill_elements(call, Box(pointer, pitch), element, Extent(width * size, height))
        return struct.pack(_MEMSET, *fields)

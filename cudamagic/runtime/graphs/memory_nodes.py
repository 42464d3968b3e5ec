"""Memory that a graph allocates. Its address is fixed when the node is made, and each launch brings it to life."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import Box, Extent, require_device
from cudamagic.runtime.calls import Call, CallFailedError, Int, Status, handles
from cudamagic.runtime.graphs.graph import Graph, NodeType, Task
from cudamagic.runtime.ordering.operations import End, Transfer

# cudaMemAllocNodeParams: the type of the allocation and of its place, the device, the size; then comes the address.
_PARAMETERS = struct.Struct("i4xii88xQ")
_PINNED = _ON_DEVICE = 1
_USED, _USED_HIGH, _RESERVED, _RESERVED_HIGH = range(4)  # cudaGraphMemAttributeType


class MemoryNodes:
    def __init__(self, allocations: Allocations, allocate: Callable[[Any, int, int], Allocation]) -> None:
        """`allocate` takes a call, where to store the address, and the size of device memory."""
        self._allocations, self._allocate = allocations, allocate
        self._owned: list[Allocation] = []
        self._launched: set[Allocation] = set()
        self._reserved = self._most = 0  # bytes

    def allocating_node(self, call: Call, parameters: int) -> Task:
        kind, place, device, nbytes = call.load(parameters, _PARAMETERS.format)
        if (kind, place) != (_PINNED, _ON_DEVICE):
            help = "set allocType to cudaMemAllocationTypePinned, and location.type to cudaMemLocationTypeDevice"
            raise CallFailedError(Status.INVALID_VALUE, "its poolProps do not ask for memory of a device", help)
        require_device(device)
        if not nbytes:
            raise CallFailedError(Status.INVALID_VALUE, "its bytesize is 0")
        task = self.allocating(call, self._allocate(call, parameters + _PARAMETERS.size, nbytes))
        return task._replace(parameters=call.read(parameters, _PARAMETERS.size + 8))

    def freeing_node(self, call: Call, pointer: int, graph: Graph) -> Task:
        allocation = next((each for each in reversed(self._owned) if each.address == pointer), None)
        if allocation is None:
            raise CallFailedError(Status.INVALID_VALUE, "no node of a graph allocates that memory", "use cudaFree")
        if any(node.task.type == NodeType.MEM_FREE and node.task.allocation is allocation for node in graph.nodes):
            raise CallFailedError(Status.INVALID_VALUE, f"another node of the graph frees {allocation} already")
        return self.freeing(call, allocation, graph)

    def allocating(self, call: Call, allocation: Allocation) -> Task:
        def work() -> None:
            if allocation.freed_by:
                self._allocations.restore(allocation)
            self._launched.add(allocation)
            self._reserved = max(self._reserved, self._used)
            self._most = max(self._most, self._reserved)

        allocation.is_held_by_graph = True
        self._owned.append(allocation)
        return Task(NodeType.MEM_ALLOC, work, whole_of(call, allocation), allocation=allocation)

    def freeing(self, call: Call, allocation: Allocation, graph: Graph) -> Task:
        name, span = call.name, call.text.span

        def work() -> None:
            if not allocation.freed_by:
                self._allocations.remove(allocation, name, span)

        allocation.is_held_by_graph = True
        if any(node.task.allocation is allocation for node in graph.nodes):  # it then never lives outside the graph
            work()
        return Task(
            NodeType.MEM_FREE, work, whole_of(call, allocation), struct.pack("Q", allocation.address), None, allocation
        )

    @contextmanager
    def all_allocated(self) -> Iterator[None]:
        """For describing a node, which may use memory that is freed now and will be allocated when it runs."""
        freed = [(each, each.freed_by, each.freed_at) for each in self._owned if each.freed_by]
        for allocation, _, _ in freed:
            self._allocations.restore(allocation)
        try:
            yield
        finally:
            for each in freed:
                self._allocations.remove(*each)

    def require_freed(self, tasks: Sequence[Task]) -> None:
        """Before a launch: an earlier one must have left nothing allocated."""
        for task in tasks:
            if task.type == NodeType.MEM_ALLOC and (left := task.allocation) in self._launched and not left.freed_by:
                help = "free it first, or instantiate with cudaGraphInstantiateFlagAutoFreeOnLaunch"
                raise CallFailedError(Status.INVALID_VALUE, f"its last launch left {left} allocated", help)

    @handles("cudaDeviceGetGraphMemAttribute")
    def footprint(self, call: Call, device: Int, attribute: Int, result: int) -> None:
        require_device(device)
        if attribute not in (_USED, _USED_HIGH, _RESERVED, _RESERVED_HIGH):
            raise CallFailedError(Status.INVALID_VALUE, f"there is no attribute {attribute}")
        call.store(result, "Q", self._reserved if attribute in (_USED, _RESERVED) else self._most)

    @handles("cudaDeviceGraphMemTrim")
    def trim(self, call: Call, device: Int) -> None:
        require_device(device)
        self._reserved = self._used

    @property
    def _used(self) -> int:
        return sum(each.nbytes for each in self._launched if not each.freed_by)


def whole_of(call: Call, allocation: Allocation) -> Transfer:
    """What a memory node counts as in the search for races: a write of all of its memory."""
    return Transfer(
        call.name, call.text.span, End(allocation, Box(allocation.address)), None, Extent(allocation.nbytes)
    )

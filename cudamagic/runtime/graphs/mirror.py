"""A copy of the graphs that NVIDIA's runtime keeps for a program, in which nodes are checked and missing edges found.

Each call goes to the runtime first, and then to the usual handlers, whose work is never done.
"""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.calls import Call, CallFailedError, Handler, NotModelledError, Refuse, handlers
from cudamagic.runtime.copy_calls import CopyCalls
from cudamagic.runtime.graphs.building import GraphBuilding
from cudamagic.runtime.graphs.executables import Executables
from cudamagic.runtime.graphs.graph import Graph, Handles, Named, NodeType, Task
from cudamagic.runtime.graphs.memory_nodes import MemoryNodes, whole_of
from cudamagic.runtime.graphs.node_tasks import Launcher, NodeTasks
from cudamagic.runtime.modules import Modules
from cudamagic.runtime.ordering.order import EDITS_A_GRAPH, Order
from cudamagic.runtime.streams import Streams

_GIVES_HANDLE = re.compile(r"cudaGraph(Create|Clone|NodeFindInClone|Add\w*Node|Instantiate|ChildGraphNodeGetGraph)")
_DESTROYS = ("cudaGraphDestroy", "cudaGraphExecDestroy")


class GraphMirror:
    """`forward` hands a call to NVIDIA's runtime. `copies` makes the copy calls, given what to do for a CUDA array.

    It knows the graphs that were built node by node. An edit that it cannot follow, such as one of a captured graph,
    makes it forget them all.
    """

    def __init__(
        self,
        forward: Handler,
        copies: Callable[[Handler], CopyCalls[Any]],
        allocations: Allocations,
        modules: Modules,
        order: Order,
        launch: Launcher,
        refuse: Refuse,
        version: int,
    ) -> None:
        self._forward, self._known, self.streams = forward, _NvidiasHandles(), _NodeStream()
        self.streams.graphs = self._known
        memory = _NvidiasMemoryNodes(allocations)
        tasks = NodeTasks(self.streams, copies(_not_followed), memory, modules, launch, _not_followed)
        executables = Executables(self.streams, tasks, memory, order, refuse)
        own = {
            name: handler
            for name, handler in handlers(GraphBuilding(self._known, tasks, version), executables).items()
            if _GIVES_HANDLE.match(name) or EDITS_A_GRAPH.match(name) or name in _DESTROYS
        }
        own["cudaGraphLaunch"] = lambda call: executables.check(call.word(0))
        self.handlers: dict[str, Handler] = {name: functools.partial(self._answer, each) for name, each in own.items()}

    def _answer(self, handler: Handler, call: Call) -> None:
        """The handler sees the result as it was before the call, since a new node may replace its own dependency."""
        result = call.word(call.name.endswith("GetGraph")) if _GIVES_HANDLE.match(call.name) else 0
        before = call.read(result, 8) if result else b""
        self._forward(call)
        if result:
            (self._known.latest,) = call.load(result, "Q")
            call.write(result, before)
        try:
            handler(call)
        except (CallFailedError, NotModelledError):
            if EDITS_A_GRAPH.match(call.name):
                self._known.clear()
        finally:
            if result:
                call.store(result, "Q", self._known.latest)


def _not_followed(call: Call) -> NoReturn:
    raise NotModelledError(f"calls {call.name}")


class _NvidiasHandles(Handles):
    latest = 0  # the handle that the runtime has just given

    def give(self, call: Call, result: int, *things: Named) -> None:
        if _GIVES_HANDLE.match(call.name):
            things[0].handle = self.latest
            super().give(call, result, things[0])


class _NodeStream(Streams):
    """It is given only the work of nodes."""

    def __init__(self) -> None:
        super().__init__(lambda: None, lambda start, end: 0.0)

    def event_task(self, kind: NodeType, handle: int) -> Task:
        return Task(kind)


class _NvidiasMemoryNodes(MemoryNodes):
    """Their memory is among the allocations only while a node is read, since the runtime uses an address again."""

    def __init__(self, allocations: Allocations) -> None:
        super().__init__(allocations, _allocated_by_runtime)

    def freeing(self, call: Call, allocation: Allocation, graph: Graph) -> Task:
        return Task(NodeType.MEM_FREE, operation=whole_of(call, allocation), allocation=allocation)

    @contextmanager
    def all_allocated(self) -> Iterator[None]:
        shown: list[Allocation] = []
        for each in reversed(self._owned):
            if not self._allocations.overlapping(each.address, each.nbytes):
                self._allocations.add(each)
                shown.append(each)
        try:
            yield
        finally:
            for each in shown:
                self._allocations.discard(each)


def _allocated_by_runtime(call: Call, result: int, nbytes: int) -> Allocation:
    return Allocation(call.load(result, "Q")[0], nbytes, "device", span=call.text.span)

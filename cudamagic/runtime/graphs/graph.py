"""A graph's nodes and edges, and the handles by which host code names them."""

import enum
import functools
import heapq
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.calls import Call, CallFailedError, Status
from cudamagic.runtime.ordering.operations import Operation

Work = Callable[[], None]
_handles = itertools.count(0x5800_0000, 16)


class NodeType(enum.IntEnum):
    """The values of `cudaGraphNodeType`."""

    KERNEL = 0
    MEMCPY = 1
    MEMSET = 2
    HOST = 3
    CHILD_GRAPH = 4
    EMPTY = 5
    EVENT_WAIT = 6
    EVENT_RECORD = 7
    MEM_ALLOC = 10
    MEM_FREE = 11


class Task(NamedTuple):
    """What a node does."""

    type: NodeType
    work: Work = lambda: None
    operation: Operation | None = None  # the memory that it uses
    parameters: bytes = b""  # what the call that asks for them returns, if they are known
    child: "Graph | None" = None
    allocation: Allocation | None = None  # of a memory node
    is_captured: bool = False


@dataclass(eq=False)
class Named:
    handle: int = field(default_factory=_handles.__next__, kw_only=True)


@dataclass(eq=False)
class Node(Named):
    graph: "Graph"
    task: Task
    dependencies: list["Node"]
    is_enabled: bool = True


@dataclass(eq=False)
class Graph(Named):
    nodes: list[Node] = field(default_factory=list)
    copies: dict[Node, Node] = field(default_factory=dict)  # in a clone, its node for each of the original's

    def add(self, task: Task, dependencies: Iterable[Node]) -> Node:
        self.nodes.append(Node(self, task, list(dependencies)))
        return self.nodes[-1]

    @property
    def edges(self) -> list[tuple[Node, Node]]:
        return [(start, end) for end in self.nodes for start in end.dependencies]

    @property
    def has_memory_nodes(self) -> bool:
        return any(node.task.allocation for node in self.nodes)

    def clone(self) -> "Graph":
        clone = Graph()
        for node in self.nodes:
            child = node.task.child and node.task.child.clone()
            clone.copies[node] = clone.add(node.task._replace(child=child), ())
        for node in self.nodes:
            clone.copies[node].dependencies = [clone.copies[each] for each in node.dependencies]
        return clone

    def schedule(self) -> list[tuple[Task, int]]:
        """The enabled tasks, its children's too, in an order that the edges allow.

        Each comes with a mask, whose bit `i` is set if edges lead to it from the task at index `i`.
        """
        tasks: list[tuple[Task, int]] = []
        self._schedule(0, tasks)
        return tasks

    def _schedule(self, start: int, tasks: list[tuple[Task, int]]) -> int:
        done: dict[Node, int] = {}
        for node in self._sorted():
            mask = functools.reduce(operator.or_, map(done.__getitem__, node.dependencies), start)
            if node.task.child:
                mask = node.task.child._schedule(mask, tasks)
            elif node.is_enabled:
                tasks.append((node.task, mask))
                mask |= 1 << len(tasks) - 1
            done[node] = mask
        return functools.reduce(operator.or_, done.values(), start)

    def _sorted(self) -> list[Node]:
        """Memory is allocated as early and freed as late as may be, so that a missing edge is reported only once."""
        urgency = {NodeType.MEM_ALLOC: -1, NodeType.MEM_FREE: 1}
        keys = {node: (urgency.get(node.task.type, 0), index) for index, node in enumerate(self.nodes)}
        waiting = {node: len(node.dependencies) for node in self.nodes}
        dependents = defaultdict(list)
        for start, end in self.edges:
            dependents[start].append(end)
        ready, found = sorted(keys[node] for node in self.nodes if not node.dependencies), []
        while ready:
            found.append(self.nodes[heapq.heappop(ready)[1]])
            for node in dependents[found[-1]]:
                waiting[node] -= 1
                if not waiting[node]:
                    heapq.heappush(ready, keys[node])
        if len(found) < len(self.nodes):
            raise CallFailedError(Status.INVALID_VALUE, "the graph's edges form a cycle", "remove one of its edges")
        return found


@dataclass(eq=False)
class Executable(Named):
    graph: Graph  # a clone of the one that was instantiated
    flags: int
    tasks: list[Task] | None = None  # in order, once it has been checked as it is now


N = TypeVar("N", bound=Named)
_CREATORS: dict[type, tuple[str, str]] = {
    Graph: ("graph", "create it with cudaGraphCreate or cudaStreamEndCapture first"),
    Node: ("node", "add it to a graph first, and do not destroy that graph while its nodes are needed"),
    Executable: ("executable graph", "create it with cudaGraphInstantiate first"),
}


class Handles:
    """The graphs, nodes and executable graphs that host code has been given, and has not destroyed."""

    def __init__(self) -> None:
        self._known: dict[int, Named] = {}

    def give(self, call: Call, result: int, *things: Named) -> None:
        call.store(result, f"{len(things)}Q", *(each.handle for each in things))
        self._known.update((each.handle, each) for each in things)

    def find(self, handle: int, kind: type[N]) -> N:
        if isinstance(found := self._known.get(handle), kind):
            return found
        what, help = _CREATORS[kind]
        raise CallFailedError(Status.INVALID_VALUE, f"its {what} was never created, or has been destroyed", help)

    def drop(self, thing: Named) -> None:
        self._known.pop(thing.handle, None)
        if isinstance(thing, Graph):
            for node in thing.nodes:
                self.drop(node)
        elif isinstance(thing, Node) and thing.task.child:
            self.drop(thing.task.child)

    def clear(self) -> None:
        self._known.clear()

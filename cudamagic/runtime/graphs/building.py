"""The calls that build a graph, change it and ask about it."""

from collections.abc import Sequence

from cudamagic.runtime.calls import Call, CallFailedError, Int, Status, handles
from cudamagic.runtime.graphs.graph import Graph, Handles, Node, NodeType
from cudamagic.runtime.graphs.node_tasks import COPY_FORMS, FORMS, NodeTasks

SETTERS = (
    *(f"{kind}NodeSetParams" for kind in ("", "Kernel", "Memcpy", "Memset", "Host")),
    *(f"MemcpyNodeSetParams{form}" for form in COPY_FORMS),
    "EventWaitNodeSetEvent",
    "EventRecordNodeSetEvent",
)
"""The names of the calls that change a node, after `cudaGraph` or `cudaGraphExec`."""
_GETTERS = (
    *(f"{kind}NodeGetParams" for kind in ("Kernel", "Memcpy", "Memset", "Host", "MemAlloc", "MemFree")),
    "EventWaitNodeGetEvent",
    "EventRecordNodeGetEvent",
)
_EDGE_DATA_BYTES = 8


class GraphBuilding:
    def __init__(self, known: Handles, tasks: NodeTasks, version: int) -> None:
        self._known, self._tasks = known, tasks
        self._edge_words = int(not 0 < version < 13000)  # CUDA 13 put a pointer to edges' data before their count

    @handles("cudaGraphCreate")
    def create(self, call: Call, result: int, flags: Int) -> None:
        if flags:
            raise CallFailedError(Status.INVALID_VALUE, "its flags must be 0")
        self._known.give(call, result, Graph())

    @handles("cudaGraphDestroy")
    def destroy(self, call: Call, graph: int) -> None:
        self._known.drop(self._known.find(graph, Graph))

    @handles("cudaGraphClone")
    def clone(self, call: Call, result: int, graph: int) -> None:
        self._known.give(call, result, self._without_memory_nodes(self._known.find(graph, Graph)).clone())

    @handles("cudaGraphNodeFindInClone")
    def find_in_clone(self, call: Call, result: int, node: int, clone: int) -> None:
        graph = self._known.find(clone, Graph)
        found = graph.copies.get(self._known.find(node, Node))
        if found is None or found not in graph.nodes:
            raise CallFailedError(Status.INVALID_VALUE, "the graph has no clone of that node")
        self._known.give(call, result, found)

    @handles(*(f"cudaGraphAdd{form}" for form in ("Node", *FORMS, *(f"MemcpyNode{each}" for each in COPY_FORMS))))
    def add_node(self, call: Call, result: int, handle: int, first: int) -> None:
        graph, count_at = self._known.find(handle, Graph), 3 + self._edge_words * (call.name == "cudaGraphAddNode")
        dependencies = self._nodes(call, graph, first, call.word(count_at))
        if len(set(dependencies)) < len(dependencies):
            raise CallFailedError(Status.INVALID_VALUE, "a node is among its dependencies twice")
        call.load(result, "Q")  # a call that fails must add nothing
        self._known.give(call, result, graph.add(self._tasks.read(call, count_at + 1, graph), dependencies))

    @handles("cudaGraphDestroyNode")
    def destroy_node(self, call: Call, handle: int) -> None:
        node = self._known.find(handle, Node)
        self._without_memory_nodes(node.graph).nodes.remove(node)
        for other in node.graph.nodes:
            other.dependencies = [each for each in other.dependencies if each is not node]
        self._known.drop(node)

    @handles("cudaGraphAddDependencies")
    def add_edges(self, call: Call) -> None:
        edges = self._edges(call)
        if any(start is end for start, end in edges):
            raise CallFailedError(Status.INVALID_VALUE, "a node cannot depend on itself")
        if len(set(edges)) < len(edges) or any(start in end.dependencies for start, end in edges):
            raise CallFailedError(Status.INVALID_VALUE, "the graph has one of these edges already")
        for start, end in edges:
            end.dependencies.append(start)

    @handles("cudaGraphRemoveDependencies")
    def remove_edges(self, call: Call, graph: int) -> None:
        self._without_memory_nodes(self._known.find(graph, Graph))
        edges = self._edges(call)
        if any(start not in end.dependencies for start, end in edges):
            raise CallFailedError(Status.INVALID_VALUE, "one of these edges is not in the graph")
        for start, end in set(edges):
            end.dependencies.remove(start)

    @handles(*(f"cudaGraph{each}" for each in SETTERS))
    def change_node(self, call: Call, handle: int) -> None:
        change(self._tasks, call, 1, self._known.find(handle, Node))

    @handles(*(f"cudaGraph{each}" for each in _GETTERS))
    def parameters(self, call: Call, handle: int, result: int) -> None:
        data = self._tasks.parameters_of(call, _of_named_type(call, self._known.find(handle, Node)).task)
        call.store(result, f"{len(data)}s", data)

    @handles("cudaGraphChildGraphNodeGetGraph")
    def child(self, call: Call, handle: int, result: int) -> None:
        child = _of_named_type(call, self._known.find(handle, Node)).task.child
        assert child
        self._known.give(call, result, child)

    @handles("cudaGraphNodeGetType")
    def node_type(self, call: Call, node: int, result: int) -> None:
        call.store(result, "i", self._known.find(node, Node).task.type)

    @handles("cudaGraphGetNodes", "cudaGraphGetRootNodes")
    def list_nodes(self, call: Call, graph: int, result: int, count: int) -> None:
        nodes = self._known.find(graph, Graph).nodes
        self._list(call, count, (result, [each for each in nodes if "Root" not in call.name or not each.dependencies]))

    @handles("cudaGraphGetEdges")
    def list_edges(self, call: Call, graph: int, starts: int, ends: int, data: int) -> None:
        edges, count = self._known.find(graph, Graph).edges, call.word(3 + self._edge_words)
        self._list(call, count, (starts, [each[0] for each in edges]), (ends, [each[1] for each in edges]))
        self._clear_edge_data(call, data, count)

    @handles("cudaGraphNodeGetDependencies", "cudaGraphNodeGetDependentNodes")
    def list_neighbours(self, call: Call, handle: int, result: int, data: int) -> None:
        node, count = self._known.find(handle, Node), call.word(2 + self._edge_words)
        dependents = [each for each in node.graph.nodes if node in each.dependencies]
        self._list(call, count, (result, dependents if call.name.endswith("Nodes") else node.dependencies))
        self._clear_edge_data(call, data, count)

    def _list(self, call: Call, count: int, *arrays: tuple[int, Sequence[Node]]) -> None:
        """With null arrays, only counts. Otherwise `count` points to their length, and spare entries become null."""
        (room,), found = call.load(count, "Q"), len(arrays[0][1])
        for address, nodes in arrays:
            if address:
                found = min(found, room)
                call.write(address, bytes(8 * room))
                self._known.give(call, address, *nodes[:found])
        call.store(count, "Q", found)

    def _clear_edge_data(self, call: Call, data: int, count: int) -> None:
        if self._edge_words and data:
            call.write(data, bytes(_EDGE_DATA_BYTES * call.load(count, "Q")[0]))

    def _edges(self, call: Call) -> list[tuple[Node, Node]]:
        graph, count = self._known.find(call.word(0), Graph), call.word(3 + self._edge_words)
        return list(zip(*(self._nodes(call, graph, call.word(each), count) for each in (1, 2)), strict=True))

    def _nodes(self, call: Call, graph: Graph, first: int, count: int) -> list[Node]:
        """One at a time, so that a count which is far too large ends at the first word that is no node."""
        places = range(first, first + 8 * count, 8)
        nodes = [self._known.find(call.load(each, "Q")[0], Node) for each in places]
        if any(node.graph is not graph for node in nodes):
            raise CallFailedError(Status.INVALID_VALUE, "one of the nodes belongs to another graph")
        return nodes

    @staticmethod
    def _without_memory_nodes(graph: Graph) -> Graph:
        if graph.has_memory_nodes:
            raise CallFailedError(Status.NOT_SUPPORTED, "the graph has nodes that allocate or free memory")
        return graph


def change(tasks: NodeTasks, call: Call, first: int, node: Node) -> None:
    """Gives `node` the parameters that the call has from its argument at index `first` on."""
    if node.task.allocation:
        raise CallFailedError(Status.INVALID_VALUE, "a node that allocates or frees memory cannot be changed")
    task = tasks.read(call, first, _of_named_type(call, node).graph)
    _require_type(node, task.type)
    node.task = task


def _of_named_type(call: Call, node: Node) -> Node:
    _require_type(node, next((each for form, each in FORMS.items() if form in call.name), node.task.type))
    return node


def _require_type(node: Node, wanted: NodeType) -> None:
    if node.task.type != wanted:
        found, needed = (each.name.lower().replace("_", " ") for each in (node.task.type, wanted))
        raise CallFailedError(Status.INVALID_VALUE, f"the node's type is {found}, and not {needed}")

"""The calls that instantiate a graph, update the result and launch it."""

from collections.abc import Iterator

from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.calls import Call, CallFailedError, Refuse, Status, handles
from cudamagic.runtime.graphs.building import SETTERS, change
from cudamagic.runtime.graphs.graph import Executable, Graph, Node, NodeType, Task
from cudamagic.runtime.graphs.memory_nodes import MemoryNodes
from cudamagic.runtime.graphs.node_tasks import NodeTasks
from cudamagic.runtime.ordering.graph_races import GraphOperation
from cudamagic.runtime.ordering.operations import KernelRun
from cudamagic.runtime.ordering.order import Order
from cudamagic.runtime.streams import Streams

_AUTO_FREE, _UPLOAD, _ALL_FLAGS = 1, 2, 15  # cudaGraphInstantiateFlags
_TOPOLOGY_CHANGED, _TYPE_CHANGED = 2, 3  # cudaGraphExecUpdateResult
_UPDATE_RESULT = "i4xQQ"
_CAN_BE_DISABLED = (NodeType.KERNEL, NodeType.MEMCPY, NodeType.MEMSET)
_MEETS_OTHER_WORK = (NodeType.HOST, NodeType.EVENT_WAIT, NodeType.EVENT_RECORD)


class Executables:
    def __init__(self, streams: Streams, tasks: NodeTasks, memory: MemoryNodes, order: Order, refuse: Refuse) -> None:
        self._streams, self._known, self._tasks = streams, streams.graphs, tasks
        self._memory, self._order, self._refuse = memory, order, refuse
        self._unfinished: Iterator[Task] = iter(())

    @handles("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
    def instantiate(self, call: Call, result: int, graph: int, flags: int) -> None:
        if flags & (_UPLOAD | ~_ALL_FLAGS):
            raise CallFailedError(Status.INVALID_VALUE, f"it does not accept {flags} as its flags")
        executable = Executable(self._known.find(graph, Graph).clone(), flags)
        executable.graph.schedule()
        self._known.give(call, result, executable)

    @handles("cudaGraphInstantiateWithParams")
    def instantiate_with_parameters(self, call: Call, result: int, graph: int, parameters: int) -> None:
        flags, stream = call.load(parameters, "QQ")
        self.instantiate(call, result, graph, flags & ~_UPLOAD)
        call.store(parameters, "QQQi", flags, stream, 0, 0)

    @handles("cudaGraphExecDestroy")
    def destroy(self, call: Call, executable: int) -> None:
        self._known.drop(self._known.find(executable, Executable))

    @handles("cudaGraphExecGetFlags")
    def flags(self, call: Call, executable: int, result: int) -> None:
        call.store(result, "Q", self._known.find(executable, Executable).flags)

    @handles("cudaGraphUpload")
    def upload(self, call: Call, executable: int, stream: int) -> None:
        self._known.find(executable, Executable)
        self._streams.require(call.stream(stream))

    @handles("cudaGraphLaunch")
    def launch(self, call: Call, handle: int, stream: int) -> None:
        for host_node in self._run(call, handle, stream):
            host_node.work()

    @handles("cudaGraphLaunchInSteps")
    def launch_in_steps(self, call: Call, handle: int, stream: int, result: int) -> None:
        """For statements, which must call their host functions themselves. With a null `handle`, the launch goes on.

        It stores the next host node's cudaHostNodeParams, or zeros at the graph's end.
        """
        if handle or not call.load(result, "Q")[0]:
            self._unfinished = self._run(call, handle, stream)
        host_node = next(self._unfinished, None)
        call.store(result, "16s", host_node.parameters if host_node else b"")

    def check(self, handle: int) -> None:
        """Looks for missing edges, unless the executable graph is as it was at its last launch."""
        executable = self._known.find(handle, Executable)
        executable.tasks = executable.tasks or self._checked(executable.graph)

    def _run(self, call: Call, handle: int, stream: int) -> Iterator[Task]:
        """Does the graph's work, but yields each host node in place of doing it."""
        self._streams.forbid_capture(call.stream(stream))
        self.check(handle)
        executable = self._known.find(handle, Executable)
        tasks = executable.tasks or []
        if not executable.flags & _AUTO_FREE:
            self._memory.require_freed(tasks)
        is_followed = not any(each.type in _MEETS_OTHER_WORK or _signals_host(each) for each in tasks)
        if not is_followed:
            self._order.give_up()
        for task in tasks:
            if task.operation and task.type != NodeType.MEM_ALLOC:
                self._refuse_freed(task)
                if is_followed:
                    self._order.perform(task.operation, call.stream(stream))
            if task.type == NodeType.HOST:
                yield task
            else:
                task.work()

    @handles(*(f"cudaGraphExec{each}" for each in (*SETTERS, "ChildGraphNodeSetParams")))
    def change_node(self, call: Call, executable: int, node: int) -> None:
        change(self._tasks, call, 2, self._node_to_change(executable, node))

    @handles("cudaGraphNodeSetEnabled", "cudaGraphNodeGetEnabled")
    def enable(self, call: Call, executable: int, handle: int, given: int) -> None:
        node = self._node_to_change(executable, handle)
        if node.task.type not in _CAN_BE_DISABLED:
            raise CallFailedError(Status.INVALID_VALUE, "only a kernel, a copy or a set can be disabled")
        if call.name == "cudaGraphNodeSetEnabled":
            node.is_enabled = bool(given & 0xFFFF_FFFF)
        else:
            call.store(given, "I", node.is_enabled)

    @handles("cudaGraphExecUpdate")
    def update(self, call: Call, handle: int, graph: int, result: int) -> None:
        """Nodes are paired in the order in which they were added."""
        executable, new = self._known.find(handle, Executable), self._known.find(graph, Graph)
        problem, node = _difference(executable.graph, new)
        call.store(result, _UPDATE_RESULT, problem, 0, 0)
        if node:
            self._known.give(call, result + 8, node)
        if problem:
            reason = "a node's type has changed" if problem == _TYPE_CHANGED else "the nodes or the edges have changed"
            raise CallFailedError(Status.GRAPH_UPDATE_FAILURE, reason, "instantiate the new graph instead")
        for own, given in zip(executable.graph.nodes, new.clone().nodes, strict=True):
            own.task = given.task
        executable.tasks = None

    def _node_to_change(self, handle: int, node: int) -> Node:
        executable = self._known.find(handle, Executable)
        if (own := executable.graph.copies.get(self._known.find(node, Node))) is None:
            raise CallFailedError(Status.INVALID_VALUE, "the node was not in the graph when that was instantiated")
        executable.tasks = None
        return own

    def _checked(self, graph: Graph) -> list[Task]:
        """Races are sought at a launch, since until then the nodes may hold arguments that will be replaced."""
        schedule = graph.schedule()
        if not any(task.type == NodeType.EVENT_WAIT for task, _ in schedule):  # which may order any two nodes
            self._order.check_graph(
                GraphOperation(task.operation, 1 << index, before, task.is_captured)
                for index, (task, before) in enumerate(schedule)
                if task.operation and not _signals_host(task)
            )
        return [task for task, _ in schedule]

    def _refuse_freed(self, task: Task) -> None:
        assert task.operation
        user = "the launch of " * isinstance(task.operation, KernelRun) + task.operation.name
        for memory in task.operation.may_write:
            if isinstance(memory, Allocation) and memory.freed_by:
                self._refuse(memory_rules.used_after_free(user, memory, task.operation.span))


def _signals_host(task: Task) -> bool:
    return isinstance(task.operation, KernelRun) and task.operation.facts.signals_host


def _difference(old: Graph, new: Graph) -> tuple[int, Node | None]:
    """Why `old` cannot be updated to `new`, or 0; and the node of `new` that is the cause, if one is."""
    if len(old.nodes) != len(new.nodes):
        return _TOPOLOGY_CHANGED, None
    pairs = dict(zip(old.nodes, new.nodes, strict=True))
    for before, after in pairs.items():
        if {pairs[each] for each in before.dependencies} != set(after.dependencies):
            return _TOPOLOGY_CHANGED, after
        if before.task.type != after.task.type:
            return _TYPE_CHANGED, after
        if before.task.child and after.task.child and (problem := _difference(before.task.child, after.task.child)[0]):
            return problem, after
    return 0, None

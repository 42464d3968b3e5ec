"""Follows the calls of the runtime, on either engine, and keeps the order that they promise.

Wherever CUDA's promise is in doubt, or a call is not understood, the host is taken to have waited. That can hide a
mistake, but raises no false alarm. https://docs.nvidia.com/cuda/cuda-runtime-api/api-sync-behavior.html
"""

import copy
import functools
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cudamagic.diagnostics import Diagnostic, Finding, also
from cudamagic.model.build import Build
from cudamagic.model.launch import Configuration, Launch
from cudamagic.model.source import Source
from cudamagic.runtime.allocations import Allocations
from cudamagic.runtime.backend import Box, Extent
from cudamagic.runtime.calls import LEGACY_STREAM, NODE_STREAM, PER_THREAD_STREAM, Call, Handler, Int, handlers, handles
from cudamagic.runtime.ordering.graph_races import GraphOperation, graph_races
from cudamagic.runtime.ordering.happens_before import Clock, HappensBefore, Position, Stream
from cudamagic.runtime.ordering.host_clocks import HostClocks
from cudamagic.runtime.ordering.idle_graphs import IdleGraphs
from cudamagic.runtime.ordering.operations import End, KernelFacts, KernelRun, Operation, Transfer
from cudamagic.runtime.ordering.rewritten_inputs import Read, RewrittenInputs
from cudamagic.runtime.ordering.stream_races import StreamRaces
from cudamagic.runtime.pitches import Pitches
from cudamagic.runtime.unread_results import UnreadResults
from cudamagic.runtime.unset_operands import UnsetOperands

CLOCK_CALL = "cudamagicClock"
_NON_BLOCKING = 1
_WAITS_FOR_ALL = re.compile(r"cuda((Device|Thread)Synchronize|Free(Host|Array)?|HostUnregister|DeviceReset|ThreadExit)")
_GIVES_WORK = re.compile(r"Memcpy|Memset|Launch|Semaphore|Ipc|Texture|Surface|CaptureDependencies|CaptureToGraph")
EDITS_A_GRAPH = re.compile(r"cudaGraph.*(Set|Update|Add|Remove|DestroyNode)")
_ENDS_SIMPLICITY = ("cudaMallocHost", "cudaMallocManaged", "cudaHost", "cudaStreamCreate", "__cudaRegisterManaged")
_ROUNDS_FOLLOWED = 4
_MOST_UNJUDGED_GRAPHS = 64
_NOTED_BYTES, _NOTED_BYTES_ON_GPU = 1 << 20, 1 << 14


@dataclass(eq=False)
class _Graph:
    """Work with an order of its own, which is checked as it is captured."""

    relation: HappensBefore = field(default_factory=HappensBefore)
    races: StreamRaces = field(default_factory=StreamRaces)
    operations: list[Operation] = field(default_factory=list)
    is_understood: bool = True  # else it has nodes that may wait for anything, or tell the host of their progress


class _Event(NamedTuple):
    """Its latest record."""

    position: Position
    follows: Clock
    work: Position  # of the latest operation by then
    graph: _Graph | None


class Order:
    """`report` is given what is found. Without `checks`, all work counts as waited for as soon as it is given.

    With `is_live`, the work is on its way to a GPU and the caller may be timing it, so what is slow to judge is left
    until it frees memory or ends.
    """

    def __init__(
        self,
        allocations: Allocations,
        read: Read,
        report: Callable[[list[Diagnostic]], object],
        *,
        checks: bool,
        is_live: bool = False,
    ) -> None:
        self.observers: list[Callable[[], None]] = []  # called after each call that succeeds
        self._allocations, self._report, self._checks, self._is_live = allocations, report, checks, is_live
        self._relation, self._races, self._clocks = HappensBefore(), StreamRaces(), HostClocks()
        self.latest = Operation("", None, {})  # the last that was given, outside any capture
        self.latest.position = Position(self._relation.legacy, 0)
        kinds = ("pinned", "registered") + ("managed",) * (not is_live)  # reading it would take it from the GPU
        self._inputs = RewrittenInputs(read, kinds, _NOTED_BYTES_ON_GPU if is_live else _NOTED_BYTES)
        self._results, self._pitches = UnreadResults(), Pitches()
        self._unset_operands, self._idle_graphs = UnsetOperands(), IdleGraphs()
        self._streams: dict[object, Stream] = {LEGACY_STREAM: self._relation.legacy}
        self._first_streams: dict[object, tuple[int, Stream]] = {}  # made by each call, with its variable's address
        self._captured: dict[Stream, tuple[_Graph, Stream]] = {}  # with the branch that stands for the stream
        self._events: dict[int, _Event] = {}
        self._graphs: dict[int, _Graph] = {}
        self._unjudged_graphs: list[list[GraphOperation]] = []
        self._node_operation: Operation | None = None
        self._facts: dict[tuple[str, str], KernelFacts] = {}
        self._has_unknown_work = False  # that counts as waited for, but on a GPU may still write the host's memory
        self._unfinished_calls = 0  # those under way, and those that failed
        self._is_explained = False  # whether the work of the present call is known
        # While there is one stream, and no memory that the host shares, a long loop is followed only by its end.
        self.is_simple = True
        self._rounds: Counter[Configuration] = Counter()
        self._put_off: tuple[Launch, Build] | None = None
        self._has_skipped = self._has_skipped_wait = False

    def before(self, call: Call) -> None:
        """For what must be known before the call is carried out, or even if it fails."""
        name = call.name
        self._unfinished_calls += 1
        self._node_operation = None
        self._catch_up()
        self.is_simple &= not name.startswith(_ENDS_SIMPLICITY)
        self._is_explained = True
        if name == CLOCK_CALL and call.word(2):
            self._clocks.read(call)
        elif name == "cudaEventElapsedTime":
            self._check_events(call)
        elif name == "cudaGraphLaunch":
            if self._is_live:  # otherwise the session has the graph, and calls `perform` for each node
                self._launch_graph(call)
        elif name in ("cudaLaunchHostFunc", "cudaStreamAddCallback"):  # which may tell other threads that it has run
            self._has_unknown_work = self._is_live
            self._wait_for_stream(call.stream(call.word(0)), on_purpose=True)
        elif name == "cudaStreamEndCapture":
            self._end_capture(call)
        elif name == "cudaFreeAsync" and (freed := self._allocations.find(call.word(0))):
            whole = End(freed, Box(freed.address))
            self._submit(Transfer(name, call.text.span, whole, None, Extent(freed.nbytes)), call.own_stream)
        elif _WAITS_FOR_ALL.fullmatch(name):
            self._wait_for_all(on_purpose=name.endswith("Synchronize"))
            self._has_unknown_work &= not name.endswith("Synchronize")
            if not name.endswith("Synchronize"):
                self._judge(self._races)
        else:
            self._is_explained = False

    def after(self, call: Call) -> None:
        """The call has succeeded."""
        self._unfinished_calls -= 1
        self._idle_graphs.succeeded(call)
        if handler := self._handlers.get(call.name):
            handler(call)
        elif EDITS_A_GRAPH.match(call.name):
            self._graphs.clear()
        elif not self._is_explained and _GIVES_WORK.search(call.name):
            self.give_up()
        self.notify()

    def notify(self) -> None:
        for observer in self.observers:
            observer()

    def launch(self, launch: Launch, build: Build, stream: int) -> None:
        self._is_explained = True
        self.is_simple &= stream == LEGACY_STREAM
        if self.is_simple and self._rounds[launch.configuration] >= _ROUNDS_FOLLOWED:
            self._has_skipped |= self._put_off is not None
            self._put_off = launch, build
        else:
            self._rounds[launch.configuration] += 1
            self._catch_up()
            self._follow(launch, build, stream)

    def transfer(self, call: Call, destination: End, source: End | None, extent: Extent, waits: bool) -> None:
        """A copy or a set. It `waits` if the call returns only once it is done."""
        self._is_explained = True
        if waits and call.passed and self.is_simple:
            self.skip_to_wait()
        elif source is None and call.passed and self.is_simple:
            self._has_skipped = True
        elif all(extent):
            self._catch_up()
            self.is_simple &= call.own_stream == LEGACY_STREAM
            operation = Transfer(call.name, call.text.span, destination, source, extent)
            self._submit(operation, call.own_stream, waits=waits)

    def skips_rounds_of(self, launched: Iterable[Configuration]) -> bool:
        """Whether the latest copy was taken for a `skip_to_wait`, and these launches before it were not followed."""
        return self._has_skipped_wait and all(self._rounds[each] >= _ROUNDS_FOLLOWED for each in launched)

    def skip_to_wait(self) -> None:
        """While it `is_simple`: a loop has repeated some launches, and then a copy that waits for them."""
        self._put_off, self._has_skipped, self._has_skipped_wait = None, True, True

    def take_node_operation(self) -> Operation | None:
        """The work that was given last, if it is for a graph."""
        operation, self._node_operation = self._node_operation, None
        return operation

    def check_graph(self, nodes: Iterable[GraphOperation]) -> None:
        if self._checks:
            self._unjudged_graphs.append(list(nodes))
        if not self._is_live or len(self._unjudged_graphs) > _MOST_UNJUDGED_GRAPHS:
            self._judge(self._races)

    def perform(self, operation: Operation, stream: int, *, waits: bool = False) -> None:
        """For a library's work, or a node's each time that its graph is launched."""
        self.is_simple &= stream == LEGACY_STREAM
        self._submit(copy.copy(operation), stream, waits=waits)

    def give_up(self) -> None:
        """For work that may wait for anything, or tell the host of its progress."""
        self.launches_unseen()
        self._wait_for_all(on_purpose=True)

    def launches_unseen(self) -> None:
        """Some kernels have been launched again with no call of `launch`."""
        self._has_unknown_work = self._is_live
        self._relation.join_all()
        self._races.forget()
        self._inputs.forget()
        self._results.forget()
        self._unset_operands.forget()
        for graph, _ in self._captured.values():
            graph.is_understood = False
            graph.races.forget()

    def finish(self, sources: Sequence[Source]) -> None:
        """Host code has ended. `sources` are its texts."""
        self._catch_up()
        self._report(self._inputs.settle(lambda watched: watched.allocation.kind != "registered"))  # it may be gone
        self._judge(self._races)
        if self._checks:
            self._report(self._clocks.findings() + self._pitches.findings() + self._unset_operands.findings())
        # A call that failed explains a missing result. A program's exit is itself a call.
        if self._checks and self._unfinished_calls <= 1:
            self._report(self._results.findings(sources, is_timed=self._clocks.has_timed))
            self._report(self._idle_graphs.findings())

    @functools.cached_property
    def _handlers(self) -> dict[str, Handler]:
        return handlers(self)

    @handles("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
    def _create_stream(self, call: Call, result: int, flags: Int) -> None:
        is_blocking = call.name == "cudaStreamCreate" or not flags & _NON_BLOCKING
        self._streams[call.load(result, "Q")[0]] = stream = Stream(call.text.pointer_name(), is_blocking)
        variable, first = self._first_streams.setdefault(call.text.span, (result, stream))
        if variable != result and stream.name.isidentifier():  # a reference, as in a loop over an array of streams
            first.name = stream.name = ""

    @handles("cudaStreamSynchronize", "cudaStreamQuery")
    def _synchronize_stream(self, call: Call, handle: int) -> None:
        if _is_a_wait(call):
            self._wait_for_stream(call.stream(handle), on_purpose=True)

    @handles("cudaEventRecord", "cudaEventRecordWithFlags")
    def _record(self, call: Call, event: int, handle: int, external: Int) -> None:
        graph, stream = self._place(call.stream(handle))
        position = (graph.relation if graph else self._relation).issue(stream)
        self._events[event] = _Event(position, dict(stream.follows), self.latest.position, graph)
        self._clocks.event_recorded()
        if graph and external and call.name == "cudaEventRecordWithFlags":
            graph.is_understood = False

    @handles("cudaEventDestroy")
    def _destroy_event(self, call: Call, event: int) -> None:
        self._events.pop(event, None)

    @handles("cudaStreamWaitEvent")
    def _wait_in_stream(self, call: Call, handle: int, awaited: int) -> None:
        if (event := self._events.get(awaited)) is None:
            return
        graph, stream = self._place(call.stream(handle))
        if not graph and any(event.graph is each for each, _ in self._captured.values()):
            assert event.graph
            graph, stream = self._capture(stream, event.graph)
        if graph is event.graph:
            relation = graph.relation if graph else self._relation
            relation.issue(stream)
            relation.stream_waits(stream, event.follows)
        elif graph:
            graph.is_understood = False

    @handles("cudaEventSynchronize", "cudaEventQuery")
    def _synchronize_event(self, call: Call, awaited: int) -> None:
        if (event := self._events.get(awaited)) and not event.graph and _is_a_wait(call):
            self._host_waits(event.follows, on_purpose=True)

    @handles("cudaStreamBeginCapture")
    def _begin_capture(self, call: Call, handle: int) -> None:
        self._capture(self._stream(call.stream(handle)), _Graph())

    @handles("cudaStreamEndCapture")
    def _name_graph(self, call: Call, _: int, result: int) -> None:
        if (graph := self._graphs.pop(0, None)) and result:
            self._graphs[call.load(result, "Q")[0]] = graph

    @handles("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
    def _instantiate(self, call: Call, result: int, graph: int) -> None:
        self._graphs[call.load(result, "Q")[0]] = self._graphs.get(graph) or _Graph(is_understood=False)

    @handles("cudaGraphDestroy", "cudaGraphExecDestroy")
    def _destroy_graph(self, call: Call, graph: int) -> None:
        self._graphs.pop(graph, None)

    @handles("cudaMallocManaged")
    def _allocate_managed(self, call: Call) -> None:
        self._results.allocated(call.text.pointer_name())

    @handles("cudaMallocPitch")
    def _allocate_pitched(self, call: Call, result: int, pitch: int, width: int, height: int) -> None:
        if allocation := self._allocations.find(call.load(result, "Q")[0]):
            self._pitches.allocated(allocation, call.text.argument(1).text, width, height)

    def _follow(self, launch: Launch, build: Build, stream: int) -> None:
        kernel = launch.configuration.kernel
        if (facts := self._facts.get((build.key, kernel.symbol))) is None:
            facts = self._facts[build.key, kernel.symbol] = KernelFacts(build, kernel)
        self._submit(KernelRun(launch, facts, self._allocations), stream, waits=facts.signals_host)

    def _catch_up(self) -> None:
        if self._has_skipped:
            self._results.forget()
            self._unset_operands.forget()
        if self._has_skipped_wait:
            self._wait_for_all(on_purpose=False)
        put_off, self._put_off, self._has_skipped, self._has_skipped_wait = self._put_off, None, False, False
        if put_off:
            self._follow(*put_off, LEGACY_STREAM)

    def _stream(self, handle: int) -> Stream:
        key = (handle, threading.get_native_id()) if handle == PER_THREAD_STREAM else handle
        if key not in self._streams:
            self._streams[key] = Stream("cudaStreamPerThread" * (handle == PER_THREAD_STREAM))
        return self._streams[key]

    def _place(self, handle: int) -> tuple[_Graph | None, Stream]:
        stream = self._stream(handle)
        return self._captured.get(stream) or (None, stream)

    def _capture(self, stream: Stream, graph: _Graph) -> tuple[_Graph, Stream]:
        self._captured[stream] = graph, Stream(stream.name, is_blocking=False, is_captured=True)
        return self._captured[stream]

    def _end_capture(self, call: Call) -> None:
        """Until the call has given the graph a handle, it has the handle 0."""
        if graph := self._place(call.stream(call.word(0)))[0]:
            self._captured = {stream: place for stream, place in self._captured.items() if place[0] is not graph}
            self._graphs[0] = graph
            if graph.is_understood and self._checks:
                self._judge(graph.races)

    def _launch_graph(self, call: Call) -> None:
        graph = self._graphs.get(call.word(0))
        if graph is None or not graph.is_understood:
            self.give_up()
            return
        for operation in graph.operations:
            self.perform(operation, call.stream(call.word(1)))

    def _submit(self, operation: Operation, handle: int, *, waits: bool = False) -> None:
        self._is_explained = True
        graph, stream = self._place(handle)
        self._node_operation = operation if graph or handle == NODE_STREAM else None
        if handle == NODE_STREAM:
            return
        operation.position = (graph.relation if graph else self._relation).issue(stream)
        (graph.races if graph else self._races).issued(operation)
        if graph:
            graph.operations.append(operation)
            graph.is_understood &= not waits
            return
        self.latest = operation
        if not self._checks:
            self._relation.host_waits(self._relation.everything())
            return
        may_overlap = operation.name == "cudaMemcpyAsync" or not isinstance(operation, Transfer)
        is_asynchronous = isinstance(operation, KernelRun) or (may_overlap and not waits)
        self._clocks.issued(operation, is_asynchronous=is_asynchronous)
        self._results.issued(operation)
        self._pitches.issued(operation)
        self._unset_operands.issued(operation)
        if found := self._inputs.issued(operation, watch=not (waits or self._has_unknown_work)):
            self._report(found)
        if waits:
            self._host_waits(stream.follows, on_purpose=False)
            may_return_early = isinstance(operation, KernelRun) or operation.name.endswith("Async")
            self._has_unknown_work |= self._is_live and may_return_early
        if not self._is_live:
            self._judge(self._races)

    def _judge(self, races: StreamRaces) -> None:
        graphs, self._unjudged_graphs = self._unjudged_graphs, []
        if found := [*races.findings(), *(each for nodes in graphs for each in graph_races(nodes))]:
            self._report(found)

    def _wait_for_stream(self, handle: int, *, on_purpose: bool) -> None:
        graph, stream = self._place(handle)
        if graph:
            graph.is_understood = False
        else:
            self._relation.issue(stream)
            self._host_waits(stream.follows, on_purpose=on_purpose)

    def _wait_for_all(self, *, on_purpose: bool) -> None:
        self._host_waits(self._relation.everything(), on_purpose=on_purpose)
        self._races.forget()

    def _host_waits(self, clock: Clock, *, on_purpose: bool) -> None:
        self._relation.host_waits(clock)
        self._clocks.waited(on_purpose=on_purpose)
        if found := self._inputs.settle(lambda watched: watched.operation.position.is_awaited):
            self._report(found)

    def _check_events(self, call: Call) -> None:
        """The first event is let through if no work that may still be running comes before it."""
        events = [self._events.get(call.word(position)) for position in (1, 2)]
        for position, event in reversed(list(enumerate(events, start=1))):
            if not (event and all(events) and self._checks) or event.graph or event.position.is_awaited:
                continue
            work = event.work
            is_behind_work = not work.is_awaited and work.number <= event.follows.get(work.stream, 0)
            if position == 2 or is_behind_work:
                self._relation.host_waits(event.follows)
                self._report(_event_not_done(call, position))


def _is_a_wait(call: Call) -> bool:
    """A query returns at once, so only host code that looks at its answer learns that the work is done."""
    return not (call.name.endswith("Query") and call.text.ignored)


@also("missing-synchronize")
def _event_not_done(call: Call, position: int) -> Iterator[Finding]:
    given = call.text.argument(position)
    name = given.text or ("start", "stop")[position - 1]
    yield Finding(
        f"cudaEventElapsedTime is called without waiting for the event {name}; on a GPU it then returns "
        "cudaErrorNotReady, and leaves the time unset",
        f"call cudaEventSynchronize({name}); before it",
        given.span or call.text.span,
    )

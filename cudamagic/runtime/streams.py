"""Streams, events and captures. Work is done in the order in which it is given, which every stream allows."""

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from cudamagic.runtime.calls import (
    LEGACY_STREAM,
    NODE_STREAM,
    PER_THREAD_STREAM,
    Call,
    CallFailedError,
    Int,
    Status,
    handles,
)
from cudamagic.runtime.captures import Capture
from cudamagic.runtime.graphs.graph import Graph, Handles, Node, NodeType, Task

T = TypeVar("T")

_LOWEST_PRIORITY, _HIGHEST_PRIORITY = 0, -5
_NON_BLOCKING, _DISABLE_TIMING = 1, 2
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_StreamCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
OWN_HANDLES = range(0x5700_0000, 0x7000_0000)  # of streams and events


@dataclass
class _Stream:
    flags: int = 0
    priority: int = 0
    capture: Capture | None = None
    follows: tuple[Node, ...] = ()  # the captured work that comes before its next


@dataclass
class _Event:
    flags: int
    when: object = None
    # If it was last recorded in a capture, where it is only a mark for other streams to wait for:
    capture: Capture | None = None
    follows: tuple[Node, ...] = ()


class Streams:
    """Its own methods take what `Call.stream` gives."""

    def __init__(self, now: Callable[[], Any], between: Callable[[Any, Any], float]) -> None:
        """`now` and `between` are a backend's `mark` and `seconds_between`."""
        self._now, self._between = now, between
        self._handles = itertools.count(OWN_HANDLES.start, 16)
        self.graphs = Handles()
        self._node_task = Task(NodeType.EMPTY)
        self.reset()

    def reset(self) -> None:
        self._streams = {LEGACY_STREAM: _Stream()}
        self._per_thread: dict[int, _Stream] = {}
        self._events: dict[int, _Event] = {}
        self.graphs.clear()
        self._captures: dict[Capture, _Stream] = {}  # those under way, and the stream that began each

    def check(self, call: Call) -> None:
        if call.name.startswith("cudaStream") and call.name.endswith(("Synchronize", "Query")):
            self._use(call.stream(call.word(0)))
        for capture in self._captures:
            capture.check(call.name)

    def require(self, stream: int) -> None:
        if capture := self._use(stream).capture:
            capture.require_sound()

    def captured_graph(self, stream: int) -> Graph | None:
        capture = self._stream(stream).capture
        return capture.graph if capture else None

    def forbid_capture(self, stream: int) -> None:
        if capture := self._use(stream).capture:
            capture.spoil()

    def submit(self, handle: int, task: Task) -> None:
        if handle == NODE_STREAM:
            self._node_task = task
        elif capture := (stream := self._use(handle)).capture:
            stream.follows = (capture.add(task, stream.follows),)
        else:
            task.work()

    def take_node_task(self) -> Task:
        """What `NODE_STREAM` was last given."""
        task, self._node_task = self._node_task, Task(NodeType.EMPTY)
        return task

    def event_task(self, kind: NodeType, handle: int) -> Task:
        """Records the event, or waits for it, which takes no time."""
        event = self._event(handle)

        def work() -> None:
            if kind == NodeType.EVENT_RECORD:
                event.when, event.capture = self._now(), None

        return Task(kind, work, parameters=struct.pack("Q", handle))

    @handles("cudaDeviceSynchronize", "cudaThreadSynchronize")
    def wait_for_all(self, call: Call) -> None:
        pass

    @handles("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
    def create_stream(self, call: Call, result: int, flags: Int, priority: Int) -> None:
        stream = _Stream(0 if call.name == "cudaStreamCreate" else flags)
        if call.name == "cudaStreamCreateWithPriority":
            stream.priority = max(_HIGHEST_PRIORITY, min(priority, _LOWEST_PRIORITY))
        self._create(call, result, self._streams, stream)

    @handles("cudaStreamDestroy")
    def destroy_stream(self, call: Call, stream: int) -> None:
        if stream <= PER_THREAD_STREAM:
            raise CallFailedError(Status.INVALID_HANDLE, "the default stream cannot be destroyed")
        self._stream(stream)
        del self._streams[stream]

    @handles("cudaStreamSynchronize", "cudaStreamQuery")
    def wait_for_stream(self, call: Call, stream: int) -> None:
        if capture := self._stream(call.stream(stream)).capture:
            capture.spoil()

    @handles("cudaStreamSetAttribute")
    def hint(self, call: Call, stream: int) -> None:
        self._stream(call.stream(stream))

    @handles("cudaStreamWaitEvent")
    def wait_in_stream(self, call: Call, handle: int, awaited: int, external: Int) -> None:
        stream, event = self._use(call.stream(handle)), self._event(awaited)
        _require_capture_if(external, stream)
        if stream.capture and not external and not event.capture and event.when is not None:
            help = "record the event inside the capture; or wait for it before the capture begins"
            stream.capture.spoil(Status.CAPTURE_ISOLATION, help)
        if event.capture in self._captures:
            if stream.capture and stream.capture is not event.capture:
                stream.capture.spoil(Status.CAPTURE_MERGE, "a capture can wait only for events of its own")
            stream.capture = event.capture
            stream.follows = tuple(dict.fromkeys(stream.follows + event.follows))
        elif external:
            self.submit(call.stream(handle), self.event_task(NodeType.EVENT_WAIT, awaited))

    @handles("cudaStreamGetFlags", "cudaStreamGetPriority", "cudaStreamGetDevice")
    def describe_stream(self, call: Call, handle: int, result: int) -> None:
        stream = self._stream(call.stream(handle))
        facts = {"Flags": stream.flags, "Priority": stream.priority, "Device": 0}
        call.store(result, "i", facts[call.name.removeprefix("cudaStreamGet")])

    @handles("cudaStreamIsCapturing")
    def capture_status(self, call: Call, handle: int, result: int) -> None:
        if self._blocked_by(call.stream(handle)):
            raise CallFailedError(Status.CAPTURE_IMPLICIT)
        capture = self._stream(call.stream(handle)).capture
        call.store(result, "i", 1 + capture.spoilt if capture else 0)

    @handles("cudaDeviceGetStreamPriorityRange")
    def priorities(self, call: Call, lowest: int, highest: int) -> None:
        for result, priority in ((lowest, _LOWEST_PRIORITY), (highest, _HIGHEST_PRIORITY)):
            if result:
                call.store(result, "i", priority)

    @handles("cudaLaunchHostFunc", "cudaStreamAddCallback")
    def call_back(self, call: Call, handle: int, function: int, data: int) -> None:
        stream, task = call.stream(handle), host_task(function, data)
        if call.name == "cudaLaunchHostFunc":
            self.submit(stream, task)
        elif capture := self._stream(stream).capture:
            capture.spoil(help="use cudaLaunchHostFunc")
        else:
            self.submit(stream, task._replace(work=lambda: _StreamCallback(function)(handle, Status.SUCCESS, data)))

    @handles("cudaEventCreate", "cudaEventCreateWithFlags")
    def create_event(self, call: Call, result: int, flags: Int) -> None:
        self._create(call, result, self._events, _Event(0 if call.name == "cudaEventCreate" else flags))

    @handles("cudaEventDestroy")
    def destroy_event(self, call: Call, event: int) -> None:
        self._event(event)
        del self._events[event]

    @handles("cudaEventRecord", "cudaEventRecordWithFlags")
    def record(self, call: Call, recorded: int, handle: int, flags: Int) -> None:
        event, stream = self._event(recorded), self._use(call.stream(handle))
        external = flags if call.name == "cudaEventRecordWithFlags" else 0
        _require_capture_if(external, stream)
        event.capture, event.follows = None if external else stream.capture, stream.follows
        if not event.capture:
            self.submit(call.stream(handle), self.event_task(NodeType.EVENT_RECORD, recorded))

    @handles("cudaEventSynchronize", "cudaEventQuery")
    def wait_for_event(self, call: Call, event: int) -> None:
        self._real_event(event)

    @handles("cudaEventElapsedTime")
    def elapsed(self, call: Call, result: int, start: int, end: int) -> None:
        first, second = self._real_event(start), self._real_event(end)
        if first.when is None or second.when is None:
            reason = f"its {'first' if first.when is None else 'second'} event was never recorded"
            raise CallFailedError(Status.INVALID_HANDLE, reason, "call cudaEventRecord for both")
        if (first.flags | second.flags) & _DISABLE_TIMING:
            raise CallFailedError(Status.INVALID_HANDLE, "an event was created with cudaEventDisableTiming")
        call.store(result, "f", 1000 * self._between(first.when, second.when))

    @handles("cudaStreamBeginCapture")
    def begin_capture(self, call: Call, handle: int, mode: Int) -> None:
        if call.stream(handle) == LEGACY_STREAM:
            raise CallFailedError(Status.CAPTURE_UNSUPPORTED, "the default stream cannot be captured")
        stream = self._stream(call.stream(handle))
        if stream.capture:
            raise CallFailedError(Status.ILLEGAL_STATE, "the stream is being captured already")
        stream.capture = Capture(mode)
        self._captures[stream.capture] = stream

    @handles("cudaStreamEndCapture")
    def end_capture(self, call: Call, handle: int, result: int) -> None:
        stream = self._stream(call.stream(handle))
        if result:
            call.store(result, "Q", 0)
        if (capture := stream.capture) is None:
            raise CallFailedError(Status.ILLEGAL_STATE, "the stream is not being captured")
        if self._captures[capture] is not stream:
            capture.spoil(Status.CAPTURE_UNMATCHED, "end it in the stream that began it")
        is_joined = capture.ends_with(stream.follows)
        del self._captures[capture]
        for member in (*self._streams.values(), *self._per_thread.values()):
            if member.capture is capture:
                member.capture, member.follows = None, ()
        capture.require_sound()
        if not is_joined:
            help = "record an event at the end of each other stream, and wait for it with cudaStreamWaitEvent"
            raise CallFailedError(Status.CAPTURE_UNJOINED, help=help)
        self.graphs.give(call, result, capture.graph)

    def _create(self, call: Call, result: int, known: dict[int, T], created: T) -> None:
        handle = next(self._handles)
        call.store(result, "Q", handle)
        known[handle] = created

    def _stream(self, handle: int) -> _Stream:
        if handle == PER_THREAD_STREAM:
            return self._per_thread.setdefault(threading.get_native_id(), _Stream())
        return _look_up(self._streams, handle, "stream", "cudaStreamCreate")

    def _use(self, handle: int) -> _Stream:
        if self._captures and (capture := self._blocked_by(handle)):
            capture.spoil(Status.CAPTURE_IMPLICIT, "give it the captured stream; a copy or a set needs its Async form")
        return self._stream(handle)

    def _blocked_by(self, handle: int) -> Capture | None:
        """The default stream waits for all blocking streams, and work that is being captured cannot be waited for."""
        captures = self._captures.items() if handle == LEGACY_STREAM else ()
        return next((each for each, origin in captures if each.is_ours and not origin.flags & _NON_BLOCKING), None)

    def _event(self, handle: int) -> _Event:
        return _look_up(self._events, handle, "event", "cudaEventCreate")

    def _real_event(self, handle: int) -> _Event:
        event = self._event(handle)
        if event.capture:
            help = "record it outside the capture, around cudaGraphLaunch"
            if event.capture in self._captures:
                event.capture.spoil(Status.CAPTURED_EVENT, help)
            raise CallFailedError(Status.INVALID_VALUE, "its event was last recorded in a capture", help)
        return event


def host_task(function: int, data: int) -> Task:
    if not function:
        raise CallFailedError(Status.INVALID_VALUE, "its function is null")
    return Task(NodeType.HOST, lambda: _HostFunction(function)(data), parameters=struct.pack("QQ", function, data))


def _require_capture_if(external: int, stream: _Stream) -> None:
    if external and not stream.capture:
        raise CallFailedError(Status.ILLEGAL_STATE, "its External flag is only for a stream that is being captured")


def _look_up(known: dict[int, T], handle: int, what: str, creator: str) -> T:
    if handle not in known:
        reason = f"its {what} was never created, or has been destroyed"
        raise CallFailedError(Status.INVALID_HANDLE, reason, f"create it with {creator} first")
    return known[handle]

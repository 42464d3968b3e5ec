"""Streams, events and captured graphs. Work is done in the order in which it is given, which every stream allows."""

import ctypes
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from cudamagic.runtime.calls import LEGACY_STREAM, PER_THREAD_STREAM, Call, CallFailedError, Int, Status, handles
from cudamagic.runtime.captures import Capture, Work

T = TypeVar("T")

_LOWEST_PRIORITY, _HIGHEST_PRIORITY = 0, -5
_NON_BLOCKING, _DISABLE_TIMING = 1, 2
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_StreamCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)


@dataclass
class _Stream:
    flags: int = 0
    priority: int = 0
    capture: Capture | None = None
    follows: int = 0  # the bits of the captured work that comes before its next


@dataclass
class _Event:
    flags: int
    when: object = None
    # If it was last recorded in a capture, where it is only a mark for other streams to wait for:
    capture: Capture | None = None
    follows: int = 0


class Streams:
    """Its own methods take what `Call.stream` gives."""

    def __init__(self, now: Callable[[], Any], between: Callable[[Any, Any], float]) -> None:
        """`now` and `between` are a backend's `mark` and `seconds_between`."""
        self._now, self._between = now, between
        self._handles = itertools.count(0x5700_0000, 16)
        self.reset()

    def reset(self) -> None:
        self._streams = {LEGACY_STREAM: _Stream()}
        self._per_thread: dict[int, _Stream] = {}
        self._events: dict[int, _Event] = {}
        self._graphs: dict[int, list[Work]] = {}
        self._captures: dict[Capture, _Stream] = {}  # those under way, and the stream that began each

    def check(self, call: Call) -> None:
        if call.name.startswith("cudaStream") and call.name.endswith(("Synchronize", "Query")):
            self._use(call.stream(call.word(0)))
        for capture in self._captures:
            capture.check(call.name)

    def require(self, stream: int) -> None:
        if capture := self._use(stream).capture:
            capture.require_sound()

    def is_capturing(self, stream: int) -> bool:
        return self._stream(stream).capture is not None

    def submit(self, handle: int, work: Work) -> None:
        stream = self._use(handle)
        if stream.capture:
            stream.follows |= stream.capture.add(work)
        else:
            work()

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
            stream.follows |= event.follows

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
        stream = call.stream(handle)
        if not function:
            raise CallFailedError(Status.INVALID_VALUE, "its function is null")
        if call.name == "cudaLaunchHostFunc":
            self.submit(stream, lambda: _HostFunction(function)(data))
        elif capture := self._stream(stream).capture:
            capture.spoil(help="use cudaLaunchHostFunc")
        else:
            self.submit(stream, lambda: _StreamCallback(function)(handle, Status.SUCCESS, data))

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
            self.submit(call.stream(handle), lambda: setattr(event, "when", self._now()))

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
        is_joined = stream.follows.bit_count() == len(capture.work)
        del self._captures[capture]
        for member in (*self._streams.values(), *self._per_thread.values()):
            if member.capture is capture:
                member.capture, member.follows = None, 0
        capture.require_sound()
        if not is_joined:
            help = "record an event at the end of each other stream, and wait for it with cudaStreamWaitEvent"
            raise CallFailedError(Status.CAPTURE_UNJOINED, help=help)
        self._create(call, result, self._graphs, capture.work)

    @handles("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
    def instantiate(self, call: Call, result: int, graph: int) -> None:
        self._create(call, result, self._graphs, self._graph(graph))

    @handles("cudaGraphLaunch")
    def launch_graph(self, call: Call, graph: int, stream: int) -> None:
        if capture := self._stream(call.stream(stream)).capture:
            capture.spoil()
        for work in self._graph(graph):
            self.submit(call.stream(stream), work)

    @handles("cudaGraphDestroy", "cudaGraphExecDestroy")
    def destroy_graph(self, call: Call, graph: int) -> None:
        self._graph(graph)
        del self._graphs[graph]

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

    def _graph(self, handle: int) -> list[Work]:
        return _look_up(self._graphs, handle, "graph", "cudaStreamEndCapture", Status.INVALID_VALUE)


def _require_capture_if(external: int, stream: _Stream) -> None:
    if external and not stream.capture:
        raise CallFailedError(Status.ILLEGAL_STATE, "its External flag is only for a stream that is being captured")


def _look_up(known: dict[int, T], handle: int, what: str, creator: str, status: Status = Status.INVALID_HANDLE) -> T:
    if handle not in known:
        reason = f"its {what} was never created, or has been destroyed"
        raise CallFailedError(status, reason, f"create it with {creator} first")
    return known[handle]

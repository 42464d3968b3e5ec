"""CUDA's device runtime, as one grid sees it. The work that its threads ask for is queued: see `child_grids.py`."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cudamagic.backends.cpu.codegen.layout import function_pointer
from cudamagic.backends.cpu.faults.naming import line_of
from cudamagic.backends.cpu.global_memory import Memory, Pages
from cudamagic.backends.cpu.runtime.records import FUNCTIONS, NUMBER_SHIFT
from cudamagic.diagnostics import Diagnostic, Finding, Span, also, errors
from cudamagic.model.build import Kernel
from cudamagic.model.ctype import Pointer
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Dim3, Launch, Site
from cudamagic.ptx.analysis.device_calls import OUTPUT
from cudamagic.ptx.syntax import Module

_PER_THREAD_STREAM, _TAIL_STREAM, _FIRE_AND_FORGET_STREAM = 2, 3, 4
_BUILT_IN_STREAMS = range(5)  # the null, legacy, per-thread, tail and fire-and-forget ones
_INVALID_VALUE, _NO_MEMORY, _INVALID_CONFIGURATION, _INVALID_FUNCTION, _INVALID_HANDLE = 1, 2, 9, 98, 400
_ERRORS = {
    0: ("cudaSuccess", "no error"),
    _INVALID_VALUE: ("cudaErrorInvalidValue", "invalid argument"),
    _NO_MEMORY: ("cudaErrorMemoryAllocation", "out of memory"),
    _INVALID_CONFIGURATION: ("cudaErrorInvalidConfiguration", "invalid configuration argument"),
    _INVALID_FUNCTION: ("cudaErrorInvalidDeviceFunction", "invalid device function"),
    _INVALID_HANDLE: ("cudaErrorInvalidResourceHandle", "invalid resource handle"),
}
_UNKNOWN_ERROR = ("unrecognized error code",) * 2
_handles = itertools.count(0x5D << 24)


class Caller(NamedTuple):
    block: int
    thread: int
    span: Span | None


class Transfer(NamedTuple):
    """A copy or a set of `height` rows. Each end is a pointer and a pitch."""

    destination: tuple[int, int]
    source: tuple[int, int] | int  # or the byte to set
    width: int
    height: int


class Queued(NamedTuple):
    work: Launch | Transfer
    parent: Configuration
    caller: Caller
    stream: object  # equal for work of one grid that may have an order


class _Shape(NamedTuple):
    function: int
    grid: Dim3
    block: Dim3
    shared: int


class _CallError(Exception):
    def __init__(self, status: int, diagnostics: Sequence[Diagnostic] = ()) -> None:
        self.status, self.diagnostics = status, diagnostics


@also("bad-call")
def _bad_call(problem: str, help: str, span: Span | None) -> Iterator[Finding]:
    yield Finding(f"{line_of(span)} {problem}", help, span)


@also("bad-pointer")
def _private_pointer(kernel: Kernel, parameter: str, span: Span | None) -> Iterator[Finding]:
    yield Finding(
        f"{parameter} of {kernel.name} is given a pointer to local or shared memory, which a child grid cannot reach",
        "pass the value itself, or keep it in global memory: a __device__ variable, or memory from malloc",
        span,
    )


class DeviceRuntime:
    """`check` applies the launch rules. Every stream but the tail stream keeps its order if all are one queue."""

    def __init__(
        self,
        parent: Configuration,
        kernels: Sequence[Kernel],
        module: Module,
        memory: Memory,
        check: Callable[[Launch], Sequence[Diagnostic]] = lambda launch: (),
    ) -> None:
        self.found: list[tuple[Diagnostic, Caller]] = []
        self._parent, self._kernels, self._module, self._memory, self._check = parent, kernels, module, memory, check
        self.queue: list[Queued] = []  # all but the tail stream's work
        self._tail: list[Queued] = []
        self._buffers: dict[int, tuple[Pages, _Shape | None]] = {}  # for parameters, by their pointers
        self._handles: set[int] = set()  # of the streams and events that this grid has
        self.has_waited = False  # whether a stream has waited for an event
        self._last_errors: dict[tuple[int, int], int] = {}
        self._caller, self._output = Caller(0, 0, None), 0

    def answer(self, name: str, words: Sequence[int], caller: Caller) -> int:
        self._caller = caller
        try:
            return CALLS[name](self, *words) or 0
        except _CallError as error:
            self.found += ((each, caller) for each in error.diagnostics)
            self._last_errors[caller[:2]] = error.status
            return error.status

    def finish(self) -> list[Queued]:
        """The work that the grid asked for, in an order in which it may be done."""
        for pointer in self._buffers:
            self._memory.detach(pointer)
        return self.queue + self._tail

    # Launches.

    def _buffer(self, alignment: int, nbytes: int, shape: _Shape | None = None) -> int:
        pages = Pages(nbytes)
        pointer = self._memory.attach(
            pages.address, Array("the parameters", np.dtype(np.uint8), (nbytes,), nbytes, True)
        )
        self._buffers[pointer] = pages, shape
        return pointer

    def _buffer_for(self, function: int, *sizes: int) -> int:
        kernel = self._by_pointer.get(function)
        if kernel is None:
            self.answer("LaunchDevice", (function, 0, *sizes, 0), self._caller)  # which fails
            return 0
        return self._buffer(0, kernel.parameter_bytes, _shape(function, sizes))

    def _launch_buffer(self, buffer: int, stream: int) -> None:
        shape = self._buffers[buffer][1] if buffer in self._buffers else None
        if shape is None:
            raise _CallError(_INVALID_VALUE)
        self._launch(shape.function, buffer, *shape.grid, *shape.block, shape.shared, stream)

    def _launch(self, function: int, buffer: int, *sizes_and_stream: int) -> None:
        *sizes, stream = sizes_and_stream
        span, kernel, parameters = self._caller.span, self._by_pointer.get(function), b""
        if buffer in self._buffers:
            pages, _ = self._buffers.pop(buffer)
            parameters = pages.mapping[: pages.nbytes]
            self._memory.detach(buffer)
        if kernel is None:
            help = "take the kernel's address in device code"
            raise _CallError(_INVALID_FUNCTION, _bad_call("launches through a pointer that is no kernel's", help, span))
        _, grid, block, shared = _shape(function, sizes)
        configuration = Configuration(kernel, grid, block, shared, site=Site("program", span))
        launch = Launch(configuration, parameters.ljust(kernel.parameter_bytes, b"\0"))
        found = [*self._check(launch), *self._private_pointers(launch)]
        if errors(found):
            raise _CallError(_INVALID_CONFIGURATION, found)
        self.found += ((each, self._caller) for each in found)
        self._submit(launch, stream)

    @functools.cached_property
    def _by_pointer(self) -> dict[int, Kernel]:
        return {function_pointer(self._module, each.symbol): each for each in self._kernels}

    def _private_pointers(self, launch: Launch) -> Iterator[Diagnostic]:
        kernel = launch.configuration.kernel
        for position, each in enumerate(kernel.parameters, 1):
            number = int.from_bytes(launch.parameters[each.offset : each.offset + 8], "little") >> NUMBER_SHIFT
            if isinstance(each.type, Pointer) and 0 < number < FUNCTIONS:
                yield from _private_pointer(kernel, f"the parameter {each.name or position}", self._caller.span)

    # Streams and events.

    def _submit(self, work: Launch | Transfer, stream: int) -> None:
        self._require_stream(stream)
        # Each block has streams of its own, and in the fire-and-forget stream nothing waits for anything.
        own = {_PER_THREAD_STREAM: ("thread", self._caller.thread), _FIRE_AND_FORGET_STREAM: object()}
        name = own.get(stream, stream if stream in self._handles else None)
        queued = Queued(work, self._parent, self._caller, (self._caller.block, name))
        (self._tail if stream == _TAIL_STREAM else self.queue).append(queued)

    def _create(self, result: int, flags: int) -> None:
        self._output = next(_handles)
        self._handles.add(self._output)

    def _destroy(self, handle: int) -> None:
        self._require_own(handle)
        self._handles.remove(handle)

    def _use_event(self, event: int, stream: int, flags: int = 0) -> None:
        self._require_own(event)
        self._require_stream(stream)

    def _wait_for_event(self, stream: int, event: int, flags: int) -> None:
        self._use_event(event, stream)
        self.has_waited = True

    def _require_stream(self, stream: int) -> None:
        if stream not in _BUILT_IN_STREAMS:
            self._require_own(stream)

    def _require_own(self, handle: int) -> None:
        if handle not in self._handles:
            problem = "uses a stream or an event that was destroyed, or that this grid did not create"
            help = "create it in the kernel that uses it: those of the host, or of a parent grid, cannot be used there"
            raise _CallError(_INVALID_HANDLE, _bad_call(problem, help, self._caller.span))

    # Memory.

    def _allocate(self, result: int, nbytes: int) -> None:
        self._output = self._memory.malloc(nbytes)
        if nbytes and not self._output:
            raise _CallError(_NO_MEMORY)

    def _free(self, pointer: int) -> None:
        if not self._memory.free(pointer):
            problem = "frees memory that was freed already, or that no kernel allocated"
            raise _CallError(_INVALID_VALUE, _bad_call(problem, "free each pointer once", self._caller.span))

    def _copy(self, to: int, start: int, nbytes: int, kind: int, stream: int) -> None:
        self._copy_rows(to, nbytes, start, nbytes, nbytes, 1, kind, stream)

    def _copy_rows(
        self, to: int, to_pitch: int, start: int, pitch: int, width: int, height: int, kind: int, stream: int
    ) -> None:
        self._submit(Transfer((to, to_pitch), (start, pitch), width, height), stream)

    def _set(self, to: int, byte: int, nbytes: int, stream: int) -> None:
        self._set_rows(to, nbytes, byte, nbytes, 1, stream)

    def _set_rows(self, to: int, pitch: int, byte: int, width: int, height: int, stream: int) -> None:
        self._submit(Transfer((to, pitch), byte & 0xFF, width, height), stream)

    # Questions.

    def _give(self, result: int, *, value: int) -> None:
        self._output = value

    def _error_text(self, status: int, *, part: int) -> int:
        text = _ERRORS.get(status, _UNKNOWN_ERROR)[part].encode()
        pointer = self._memory.scratch(f"$str {text.decode()}", len(text) + 1)
        ctypes.memmove(self._memory.locate(pointer), text, len(text))
        return pointer


def _shape(function: int, sizes: Sequence[int]) -> _Shape:
    return _Shape(function, Dim3(*sizes[:3]), Dim3(*sizes[3:6]), sizes[6])


CALLS: dict[str, Callable[..., int | None]] = {
    OUTPUT: lambda runtime: runtime._output,
    "GetParameterBuffer": DeviceRuntime._buffer,
    "GetParameterBufferV2": DeviceRuntime._buffer_for,
    "LaunchDevice": DeviceRuntime._launch,
    "LaunchDeviceV2": DeviceRuntime._launch_buffer,
    "StreamCreateWithFlags": DeviceRuntime._create,
    "StreamDestroy": DeviceRuntime._destroy,
    "StreamWaitEvent": DeviceRuntime._wait_for_event,
    "EventCreateWithFlags": DeviceRuntime._create,
    "EventDestroy": DeviceRuntime._destroy,
    "EventRecord": DeviceRuntime._use_event,
    "EventRecordWithFlags": DeviceRuntime._use_event,
    "Malloc": DeviceRuntime._allocate,
    "Free": DeviceRuntime._free,
    "MemcpyAsync": DeviceRuntime._copy,
    "Memcpy2DAsync": DeviceRuntime._copy_rows,
    "MemsetAsync": DeviceRuntime._set,
    "Memset2DAsync": DeviceRuntime._set_rows,
    "GetLastError": lambda runtime: runtime._last_errors.pop(runtime._caller[:2], 0),
    "PeekAtLastError": lambda runtime: runtime._last_errors.get(runtime._caller[:2], 0),
    "GetErrorName": functools.partial(DeviceRuntime._error_text, part=0),
    "GetErrorString": functools.partial(DeviceRuntime._error_text, part=1),
    "GetDevice": functools.partial(DeviceRuntime._give, value=0),
    "GetDeviceCount": functools.partial(DeviceRuntime._give, value=1),
}
"""By their names without "cuda". None, as a result, means cudaSuccess."""

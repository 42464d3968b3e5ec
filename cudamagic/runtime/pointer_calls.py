"""What a program can ask about its memory, and the advice that it can give on it, which changes nothing here."""

from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import require_device
from cudamagic.runtime.calls import LEGACY_STREAM, Call, CallFailedError, Int, Status, handles
from cudamagic.runtime.streams import Streams

_MEMORY_TYPES = {"pinned": 1, "registered": 1, "device": 2, "managed": 3, "notebook": 3}  # cudaMemoryType
_NO_DEVICE = -2
_ATTACH_SINGLE = 4
_ON_DEVICE = 1  # cudaMemLocationType


class Pointers:
    def __init__(self, allocations: Allocations, streams: Streams, version: int) -> None:
        self._allocations, self._streams, self._version = allocations, streams, version

    @handles("cudaHostGetDevicePointer")
    def map_pinned(self, call: Call, result: int, pointer: int) -> None:
        allocation = self._allocations.find(pointer)
        if allocation is None or not allocation.on_host:
            raise CallFailedError(Status.INVALID_VALUE, "that memory is not pinned", "allocate it with cudaHostAlloc")
        call.store(result, "Q", pointer)

    @handles("cudaPointerGetAttributes")
    def describe_pointer(self, call: Call, result: int, pointer: int) -> None:
        if allocation := self._allocations.find(pointer):
            kind = allocation.kind
            call.store(result, "iiQQ", _MEMORY_TYPES[kind], 0, pointer, 0 if kind == "device" else pointer)
        else:
            call.store(result, "iiQQ", 0, _NO_DEVICE, 0, pointer)

    @handles("cudaMemPrefetchAsync", "cudaMemAdvise")
    def advise(self, call: Call, pointer: int, nbytes: int, location: int) -> None:
        allocation = self._managed(pointer)
        # Before CUDA 13 this word is a bare device number, whose upper half is not set.
        if call.name == "cudaMemPrefetchAsync" and self._version >= 13000 and location & 0xFF == _ON_DEVICE:
            require_device(location >> 32)
        if not nbytes:
            raise CallFailedError(Status.INVALID_VALUE, "its size is 0")
        if pointer + nbytes > allocation.end:
            raise CallFailedError(Status.INVALID_VALUE, f"{nbytes:,} bytes go past the end of {allocation}")

    @handles("cudaStreamAttachMemAsync")
    def attach(self, call: Call, stream: int, pointer: int, nbytes: int, flags: Int) -> None:
        self._streams.require(call.stream(stream))
        if nbytes not in (0, (allocation := self._managed(pointer)).nbytes):
            raise CallFailedError(Status.INVALID_VALUE, f"only the whole of {allocation} can be attached")
        if flags == _ATTACH_SINGLE and call.stream(stream) == LEGACY_STREAM:
            raise CallFailedError(Status.INVALID_VALUE, "memory cannot be attached to the default stream alone")

    def _managed(self, pointer: int) -> Allocation:
        allocation = self._allocations.find(pointer)
        if allocation is None or allocation.kind not in ("managed", "notebook"):
            raise CallFailedError(Status.INVALID_VALUE, "its memory is not managed", "use cudaMallocManaged for it")
        return allocation

"""Allocating and freeing."""

import functools
import re
from typing import Generic

from cudamagic.devices.device import Device
from cudamagic.diagnostics import on_line
from cudamagic.model.textures import Texels
from cudamagic.rounding import round_up
from cudamagic.runtime.allocations import Allocation, Allocations, Kind
from cudamagic.runtime.backend import PITCH_ALIGNMENT, Backend, memory_of
from cudamagic.runtime.calls import C, CallFailedError, Status, handles
from cudamagic.runtime.graphs.memory_nodes import MemoryNodes
from cudamagic.runtime.streams import Streams

_KINDS: dict[str, Kind] = {
    "cudaMalloc": "device",
    "cudaMallocAsync": "device",
    "cudaMallocFromPoolAsync": "device",
    "cudaMallocManaged": "managed",
    "cudaMallocHost": "pinned",
    "cudaHostAlloc": "pinned",
}


class MemoryCalls(Generic[C]):
    """Without `streams`, NVIDIA's runtime is behind the backend, and judges what fits and what a capture frees."""

    def __init__(self, device: Device, backend: Backend[C], allocations: Allocations, streams: Streams | None) -> None:
        self._device, self._backend, self._allocations, self._streams = device, backend, allocations, streams
        self.nodes = MemoryNodes(allocations, functools.partial(self._allocate, kind="device"))

    @handles(*_KINDS)
    def allocate(self, call: C, result: int, nbytes: int) -> None:
        allocation = self._allocate(call, result, nbytes, _KINDS[call.name])
        if self._streams and nbytes and call.name.endswith("Async") and self._streams.captured_graph(call.own_stream):
            self._streams.submit(call.own_stream, self.nodes.allocating(call, allocation))

    @handles("cudaMallocPitch")
    def allocate_pitched(self, call: C, result: int, pitch: int, width: int, height: int) -> None:
        row = round_up(width, PITCH_ALIGNMENT) if height else 0
        call.store(pitch, "Q", row)
        self._allocate(call, result, row * height, "device")

    def allocate_array(self, call: C, result: int, texels: Texels) -> None:
        self._allocate(call, result, texels.nbytes, "device", texels)

    @handles("cudaMemGetInfo")
    def memory_left(self, call: C, left: int, total: int) -> None:
        whole = memory_of(self._device)
        if left:
            used = self._allocations.device_bytes
            call.store(left, "Q", self._backend.free_memory() if self._device.is_gpu else whole - used)
        if total:
            call.store(total, "Q", whole)

    @handles("cudaFree", "cudaFreeAsync", "cudaFreeHost", "cudaFreeArray")
    def free(self, call: C, pointer: int) -> None:
        allocation = self._to_free(call.name.removesuffix("Async"), pointer) if pointer else None
        self.release(call, allocation)

    def release(self, call: C, allocation: Allocation | None) -> None:
        if allocation and self._streams and call.name == "cudaFreeAsync":
            if allocation.kind == "managed":
                raise CallFailedError(Status.NOT_SUPPORTED, f"{allocation} is managed memory", "use cudaFree")
            if graph := self._streams.captured_graph(call.own_stream):
                self._streams.submit(call.own_stream, self.nodes.freeing(call, allocation, graph))
                return
        if allocation:
            # First, since another thread may be given the same address as soon as it is free.
            self._allocations.remove(allocation, call.name, call.text.span)
        try:
            self._backend.release(call, None if allocation and allocation.is_held_by_graph else allocation)
        except CallFailedError:
            if allocation:
                self._allocations.restore(allocation)
            raise

    def _require_variable(self, call: C, result: int) -> None:
        allocation = self._allocations.find(result)
        if allocation and allocation.kind == "device":
            reason = f"the pointer that it must set lies in {allocation}, which is device memory"
            raise CallFailedError(Status.INVALID_VALUE, reason, "allocate into a host variable, then copy that pointer")
        cast = re.fullmatch(r"\(\s*void\s*\*\s*\*\s*\)\s*(\w+)", call.text.argument(0).text)
        if cast and not allocation and not self._allocations.is_host_memory(result):
            reason = f"it is given the value of {cast[1]}, where it needs the address of the pointer to set"
            raise CallFailedError(Status.INVALID_VALUE, reason, f"write (void**)&{cast[1]}")

    def _allocate(self, call: C, result: int, nbytes: int, kind: Kind, texels: Texels | None = None) -> Allocation:
        self._require_variable(call, result)
        call.store(result, "Q", 0)
        text = call.text
        allocation = Allocation(
            0, nbytes, kind, text.pointer_name(), text.span, outlives_reset=call.name.endswith("Async"), texels=texels
        )
        allocation.size_text = " ".join(each.text for each in text.arguments[1:])
        try:
            if self._streams and self._allocations.device_bytes + allocation.device_bytes > memory_of(self._device):
                raise MemoryError
            self._backend.allocate(call, allocation)
        except MemoryError as error:
            help = str(error) or "use smaller arrays"
            if nbytes >= 1 << 63:
                help = "the size is negative, or overflowed an int: compute it as size_t"
            raise CallFailedError(Status.MEMORY_ALLOCATION, f"it asked for {nbytes:,} bytes", help) from None
        call.store(result, "Q", allocation.address)
        if allocation.address:
            self._allocations.add(allocation)
        return allocation

    def _to_free(self, call: str, pointer: int) -> Allocation:
        allocation = self._allocations.find(pointer)
        if allocation is None and (freed := self._allocations.find_freed(pointer)):
            reason = f"{freed} was already freed by {freed.freed_by}{on_line(freed.freed_at)}"
            help = "free it only once, and before any reset"
        elif allocation is None or allocation.is_variable:
            reason = "CUDA did not allocate that memory"
            help = "release memory from malloc with free, from new with delete"
        elif allocation.kind == "notebook":
            reason, help = f"{allocation} is an array of the notebook", "leave the call out: Python frees it"
        elif allocation.address != pointer:
            reason, help = f"the pointer is {pointer - allocation.address:,} bytes into {allocation}", "pass its start"
        elif allocation.freed_with != call:
            what = "a CUDA array" if allocation.texels else f"{allocation.kind} memory"
            reason, help = f"{allocation} is {what}", f"use {allocation.freed_with}"
        else:
            return allocation
        raise CallFailedError(Status.INVALID_VALUE, reason, help)

"""Pinning a program's own memory, and resetting the device."""

from cudamagic.frontends.program.host.bridge import NativeCall
from cudamagic.frontends.program.host.engine import Engine
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.calls import CallFailedError, Status, handles
from cudamagic.runtime.memory_calls import MemoryCalls


class HostMemoryCalls:
    def __init__(self, engine: Engine, allocations: Allocations) -> None:
        self._engine, self._allocations = engine, allocations
        self._release = MemoryCalls(engine, allocations).release

    @handles("cudaHostRegister")
    def register(self, call: NativeCall, pointer: int, nbytes: int) -> None:
        if not pointer or not nbytes:
            raise CallFailedError(Status.INVALID_VALUE)
        if known := self._allocations.find(pointer) or self._allocations.overlapping(pointer, nbytes):
            status = Status.ALREADY_REGISTERED if known.kind == "registered" else Status.INVALID_VALUE
            raise CallFailedError(status, f"{known} is {known.kind} memory already")
        text = call.text
        allocation = Allocation(pointer, nbytes, "registered", text.argument(0).text, text.span)
        self._engine.register(call, allocation)
        self._allocations.add(allocation)

    @handles("cudaHostUnregister")
    def unregister(self, call: NativeCall, pointer: int) -> None:
        allocation = self._allocations.find(pointer)
        if pointer and allocation is None:
            raise CallFailedError(Status.NOT_REGISTERED)
        if allocation is None or allocation.kind != "registered" or allocation.address != pointer:
            raise CallFailedError(Status.INVALID_VALUE, "its pointer is not one that cudaHostRegister was given")
        self._release(call, allocation)

    @handles("cudaDeviceReset", "cudaThreadExit")
    def reset(self, call: NativeCall) -> None:
        self._engine.reset(call)
        span = call.text.span
        for allocation in self._allocations.live():
            if not allocation.outlives_reset:
                self._allocations.remove(allocation, call.name, span)

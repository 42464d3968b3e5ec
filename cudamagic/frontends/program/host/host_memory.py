"""Pinning a program's own memory, and resetting the device."""

from collections.abc import Callable

from cudamagic.frontends.program.host.bridge import NativeCall
from cudamagic.runtime.allocations import Allocation, Allocations
from cudamagic.runtime.backend import Backend
from cudamagic.runtime.calls import CallFailedError, Status, handles
from cudamagic.runtime.session import Session


class HostMemoryCalls:
    def __init__(
        self,
        session: Session[NativeCall],
        backend: Backend[NativeCall],
        reset: Callable[[NativeCall], None],
        allocations: Allocations,
    ) -> None:
        self._session, self._backend, self._reset, self._allocations = session, backend, reset, allocations

    @handles("cudaHostRegister")
    def register(self, call: NativeCall, pointer: int, nbytes: int) -> None:
        if not pointer or not nbytes:
            raise CallFailedError(Status.INVALID_VALUE)
        if known := self._allocations.find(pointer) or self._allocations.overlapping(pointer, nbytes):
            status = Status.ALREADY_REGISTERED if known.kind == "registered" else Status.INVALID_VALUE
            raise CallFailedError(status, f"{known} is {known.kind} memory already")
        text = call.text
        allocation = Allocation(pointer, nbytes, "registered", text.argument(0).text, text.span)
        self._backend.allocate(call, allocation)
        self._allocations.add(allocation)

    @handles("cudaHostUnregister")
    def unregister(self, call: NativeCall, pointer: int) -> None:
        allocation = self._allocations.find(pointer)
        if pointer and allocation is None:
            raise CallFailedError(Status.NOT_REGISTERED)
        if allocation is None or allocation.kind != "registered" or allocation.address != pointer:
            raise CallFailedError(Status.INVALID_VALUE, "its pointer is not one that cudaHostRegister was given")
        self._session.release(call, allocation)

    @handles("cudaDeviceReset", "cudaThreadExit")
    def reset(self, call: NativeCall) -> None:
        self._reset(call)
        if self._session.streams:
            self._session.streams.reset()
        span = call.text.span
        for allocation in self._allocations.live():
            if not allocation.outlives_reset:
                self._allocations.remove(allocation, call.name, span)

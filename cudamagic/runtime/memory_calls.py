"""Allocating and freeing."""

import re
from typing import Generic

from cudamagic.runtime.allocations import Allocation, Allocations, Kind
from cudamagic.runtime.backend import Backend
from cudamagic.runtime.calls import C, CallFailedError, Status, handles

_KINDS: dict[str, Kind] = {
    "cudaMalloc": "device",
    "cudaMallocAsync": "device",
    "cudaMallocFromPoolAsync": "device",
    "cudaMallocManaged": "managed",
    "cudaMallocHost": "pinned",
    "cudaHostAlloc": "pinned",
}


class MemoryCalls(Generic[C]):
    def __init__(self, backend: Backend[C], allocations: Allocations) -> None:
        self._backend = backend
        self._allocations = allocations

    @handles(*_KINDS)
    def allocate(self, call: C, result: int, nbytes: int) -> None:
        self._allocate(call, result, nbytes, _KINDS[call.name])

    @handles("cudaMallocPitch")
    def allocate_pitched(self, call: C, result: int, pitch: int, width: int, height: int) -> None:
        self._allocate(call, result, width, "device", (pitch, height))

    @handles("cudaFree", "cudaFreeAsync", "cudaFreeHost")
    def free(self, call: C, pointer: int) -> None:
        allocation = self._to_free(call.name.removesuffix("Async"), pointer) if pointer else None
        self.release(call, allocation)

    def release(self, call: C, allocation: Allocation | None) -> None:
        if allocation:
            # First, since another thread may be given the same address as soon as it is free.
            self._allocations.remove(allocation, call.name, call.text.span)
        try:
            self._backend.release(call, allocation)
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

    def _allocate(self, call: C, result: int, nbytes: int, kind: Kind, rows: tuple[int, int] | None = None) -> None:
        self._require_variable(call, result)
        text = call.text
        allocation = Allocation(
            0, nbytes, kind, text.pointer_name(), text.span, outlives_reset=call.name.endswith("Async")
        )
        try:
            self._backend.allocate(call, result, allocation, rows)
        except CallFailedError as error:
            if error.status == Status.MEMORY_ALLOCATION and not error.reason:
                error.reason, error.help = (
                    f"it asked for {allocation.nbytes:,} bytes",
                    error.help or "use smaller arrays",
                )
                if nbytes >= 1 << 63:
                    error.help = "the size is negative, or overflowed an int: compute it as size_t"
            raise
        if allocation.address:
            self._allocations.add(allocation)

    def _to_free(self, call: str, pointer: int) -> Allocation:
        allocation = self._allocations.find(pointer)
        if allocation is None and (freed := self._allocations.find_freed(pointer)):
            where = f" on line {freed.freed_at.line}" if freed.freed_at else ""
            reason, help = (
                f"{freed} was already freed by {freed.freed_by}{where}",
                "free it only once, and before any reset",
            )
        elif allocation is None or allocation.is_variable:
            reason, help = (
                "CUDA did not allocate that memory",
                "release memory from malloc with free, from new with delete",
            )
        elif allocation.kind == "notebook":
            reason, help = f"{allocation} is an array of the notebook", "leave the call out: Python frees it"
        elif allocation.address != pointer:
            reason, help = f"the pointer is {pointer - allocation.address:,} bytes into {allocation}", "pass its start"
        elif allocation.freed_with != call:
            reason, help = f"{allocation} is {allocation.kind} memory", f"use {allocation.freed_with}"
        else:
            return allocation
        raise CallFailedError(Status.INVALID_VALUE, reason, help)

"""The `Backend` of statements: it records their work as steps, which go to a worker when a result is needed."""

import struct
import time
from collections.abc import Callable, Iterable

import numpy as np

from cudamagic.arguments.writes import writes_of
from cudamagic.diagnostics import Span, refuse
from cudamagic.frontends.statements import pointers
from cudamagic.frontends.statements.copy_checks import CopyChecks
from cudamagic.frontends.statements.host_thread import HostThread
from cudamagic.frontends.statements.log import MOST_REMEMBERED_CALLS
from cudamagic.frontends.statements.managed import ManagedMemory
from cudamagic.frontends.statements.pointer_types import check_copy_types
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.targets import Targets
from cudamagic.model.job import Allocate, Answer, Array, Copy, Fill, Free, Mark, Query, Read, Step
from cudamagic.model.launch import Address, Launch
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocation, Allocations, Kind
from cudamagic.runtime.backend import Box, Extent, pieces
from cudamagic.runtime.calls import CallFailedError, Status, handles
from cudamagic.runtime.modules import DeviceVariable

MAX_WRITTEN_BYTES = 2 << 30
_ELEMENT_WORD, _BLOCK_WORD = 4, 5  # see `allocate` in runtime.cuh
_WAITS = frozenset(
    {"cudaMemcpy", "cudaMemcpy2D", "cudaMemcpyToSymbol", "cudaMemcpyFromSymbol", "cudaFree", "cudaFreeHost"}
    | {f"cuda{what}{how}" for what in ("Device", "Stream", "Event") for how in ("Synchronize", "Query")}
)


class StepBackend:
    """`ask` has the `steps` carried out that have not been yet, the last of which is a `Read` or a `Query`.

    With `is_blocking`, managed memory comes back after each launch, so that no wait can be missing.
    """

    def __init__(self, thread: HostThread, targets: Targets, ask: Callable[[], Answer], *, is_blocking: bool) -> None:
        self.steps: list[Step] = []
        self.allocations = Allocations(self.discover, lambda pointer: targets.address(pointer) is None)
        self.copy_checks = CopyChecks(targets)
        self.managed = ManagedMemory(thread, targets, self.steps, self.answer_to)
        self.is_plain = True
        """Whether a launch in the default stream can just be added to `steps`."""
        self._targets, self._ask, self._is_blocking = targets, ask, is_blocking
        self._ptx = thread.code.build.ptx
        self._has_pointer_variables = any(pointers.holds_pointers(each.type) for each in thread.code.build.variables)
        self._own: dict[int | str, Allocation] = {}  # by index, freed or not
        self._borrowed: dict[int | str, Allocation] = {}
        self._reads: dict[StatementCall, tuple[int, Read]] = {}  # the plain ones, with the allocations' version
        self._started = time.monotonic_ns()
        self._marks = self._written = 0

    def launch(self, cause: object, launch: Launch) -> None:
        given = [each.address.target for each in launch.relocations]
        self._refuse_freed(f"the launch of {launch.configuration.kernel.name}", given, launch.configuration.site.span)
        self._note_pointers(launch)
        if self.managed.live:
            self._share(launch, given)
        self.steps.append(launch)
        if self._is_blocking:
            self.managed.download()

    def allocated(self, target: int | str) -> Allocation | None:
        """The statements' own allocation of that index, freed or not."""
        return self._own.get(target)

    def answer_to(self, step: Read | Query) -> bytes:
        """Has the steps so far carried out, and this one. Its bytes have the statements' own pointers in them."""
        self.steps.append(step)
        data, relocations = self._ask()
        if not relocations:
            return data
        filled = bytearray(data)
        for at, address, _ in relocations:
            struct.pack_into("<Q", filled, at, self._targets.pointer(address))
        return bytes(filled)

    def prepare(self, call: StatementCall) -> None:
        """Comes before the session answers a call."""
        if not call.passed:
            self.is_plain = self.is_plain and not call.name.startswith(("cudaMalloc", "cudaHost", "cudaStreamBegin"))
            self.copy_checks.check(call)
            check_copy_types(call)
        if self.managed.live and call.name in _WAITS:
            self.managed.download()

    def allocate(self, call: StatementCall, allocation: Allocation) -> None:
        if not allocation.nbytes:
            return
        block, on_device = call.word(_BLOCK_WORD), allocation.kind == "device"
        if not (on_device or block):
            raise MemoryError
        size, kind = divmod(call.word(_ELEMENT_WORD), 256)
        dtype = np.dtype("u1" if size == 1 else f"{chr(kind).replace('P', 'u')}{size}")
        array = Array(str(allocation), dtype, (allocation.nbytes // size,), allocation.nbytes, region=None)
        index, allocation.address = self._targets.add_allocation(array, block)
        self._own[index] = allocation
        if chr(kind) == "P":
            self._targets.pointing.add(index)
        if on_device:
            self.steps.append(Allocate(index, array))
        else:
            self.managed.add(index, allocation)

    def release(self, call: StatementCall, allocation: Allocation | None) -> None:
        if allocation is None:
            return
        address = self._targets.address(allocation.address)
        assert address and isinstance(address.target, int)
        if allocation.kind == "device" or self.managed.remove(address.target):
            self.steps.append(Free(address.target))

    def discover(self, pointer: int) -> Allocation | None:
        """A pointer names its array however far outside it lies."""
        if (address := self._targets.address(pointer)) is None:
            return None
        target, start = address.target, pointer - address.offset
        if own := self._own.get(target):
            return None if own.freed_by else own
        if target not in self._borrowed:
            name, nbytes, is_variable = self._targets.name(address), self._targets.size(address), type(target) is str
            kind: Kind = "device" if is_variable else "notebook"
            self._borrowed[target] = Allocation(start, nbytes, kind, name, is_variable=is_variable)
        return self._borrowed[target]

    def locate(self, variable: DeviceVariable) -> int:
        return variable.placeholder ^ pointers.PLACEHOLDER_BIT

    def copy(self, call: StatementCall, destination: Box, source: Box, extent: Extent) -> None:
        version, read = self._reads.get(call, (None, None))
        if read and version == self.allocations.version and not (self.managed.live or self._targets.pointing):
            call.write(destination.address, self.answer_to(read))
            return
        if not all(extent):
            return
        to, start = self._on_device(destination, call), self._on_device(source, call)
        parts = list(pieces(destination._replace(address=0), source._replace(address=0), extent))
        if to and start:
            self._targets.pointing.update([to.target] * (start.target in self._targets.pointing))
            self.steps += [Copy(to.moved(at), start.moved(offset), size, call.text.span) for at, offset, size in parts]
            return
        if start:
            read = Read(start, source.reach(extent), start.target in self._targets.pointing, call.text.span)
            if len(parts) == 1 and len(self._reads) < MOST_REMEMBERED_CALLS:
                self._reads[call] = self.allocations.version, read
            data = self.answer_to(read)
        else:
            data = call.read(source.address, source.reach(extent))
        for at, offset, nbytes in parts:
            if to:
                self._write(to.moved(at), data[offset : offset + nbytes], call)
            else:
                call.write(destination.address + at, data[offset : offset + nbytes])

    def fill(self, call: StatementCall, destination: Box, byte: int, extent: Extent) -> None:
        to = self._on_device(destination, call) if all(extent) else None
        for at, _, nbytes in pieces(destination, destination, extent):
            if to:
                self.steps.append(Fill(to.moved(at - destination.address), byte, nbytes, call.text.span))
            else:
                call.write(at, bytes([byte]) * nbytes)

    def mark(self) -> int:
        self._marks += 1
        self.steps.append(Mark(self._marks))
        return self._marks

    def seconds_between(self, start: int, end: int) -> float:
        return float(*struct.unpack("d", self.answer_to(Query("seconds between", (start, end)))))

    def free_memory(self) -> int:
        return int.from_bytes(self.answer_to(Query("free memory")), "little")

    def synchronize(self) -> None:
        if self.steps and not isinstance(self.steps[-1], Read | Query):
            self.answer_to(Query("wait"))

    @handles("cudamagicClock")
    def read_clock(self, call: StatementCall, result: int, epoch: int, waits: int) -> None:
        """Nanoseconds since an `Epoch` of time.cuh. A clock that times things `waits` for the steps so far."""
        if waits:
            self.synchronize()
        steady = time.monotonic_ns()
        call.store(result, "q", (time.time_ns(), steady, steady - self._started)[epoch])

    def _refuse_freed(self, user: str, targets: Iterable[int | str], span: Span | None) -> None:
        for target in targets:
            if (own := self._own.get(target)) and own.freed_by and not own.is_held_by_graph:
                refuse(memory_rules.used_after_free(user, own, span))

    def _on_device(self, box: Box, call: StatementCall) -> Address | None:
        address = self._targets.address(box.address)
        if address:  # a graph's copy may run long after it was checked
            self._refuse_freed(call.name, [address.target], call.text.span)
        return None if address is None or self.managed.is_with_host(address.target) else address

    def _write(self, to: Address, data: bytes, call: StatementCall) -> None:
        self._written += len(data)
        if self._written > MAX_WRITTEN_BYTES:
            reason = f"the statements have copied over {MAX_WRITTEN_BYTES >> 30} GiB of their own data to the device"
            raise CallFailedError(Status.MEMORY_ALLOCATION, reason, "keep large data in arrays of the notebook")
        write = self._targets.write(to, data)._replace(span=call.text.span)
        self.managed.upload(each.address.target for each in write.relocations)
        self.steps.append(write)

    def _note_pointers(self, launch: Launch) -> None:
        """A kernel may store pointers in an array whose elements have room for them."""
        for parameter in launch.configuration.kernel.parameters:
            for place in pointers.to_pointers(parameter.type, parameter.offset):
                self._targets.pointing.update(to.target for at, to, _ in launch.relocations if at == place)

    def _share(self, launch: Launch, given: list[int | str]) -> None:
        self.managed.upload(given)
        writes = writes_of(launch, self._ptx)
        written = {address.target for at, address, _ in launch.relocations if at in writes.possible}
        pointing, pointed_to = self._targets.pointing, self._targets.pointed_to
        has_variables = self._has_pointer_variables or any(isinstance(each, str) for each in pointing)
        if has_variables or not pointing.isdisjoint(given):
            self.managed.upload(list(pointed_to))
            written |= pointed_to
        # The kernel may store a pointer for a later one, even in memory whose type does not say so.
        escaped = {address.target for at, address, _ in launch.relocations if at in writes.escaped}
        if not escaped.isdisjoint(self.managed.live):
            pointing.update(written - escaped)
            pointed_to.update(escaped if has_variables or not pointing.isdisjoint(written) else ())
        for target in written:
            self.managed.lend(target, launch.configuration)

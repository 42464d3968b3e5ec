"""The `Backend` of statements: it records their work as steps, which go to a worker when a result is needed."""

import struct
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from cudamagic.arguments.written_pointers import writes_of
from cudamagic.backends.cpu.faults.sync_rules import is_spin_wait
from cudamagic.backends.cpu.faults.texture_rules import given_destroyed
from cudamagic.diagnostics import Diagnostic, Span, refuse
from cudamagic.frontends.statements import pointers
from cudamagic.frontends.statements.copy_checks import CopyChecks, check_copy_types, pointer_for_numbers
from cudamagic.frontends.statements.host_thread import HostThread
from cudamagic.frontends.statements.log import MOST_REMEMBERED_CALLS
from cudamagic.frontends.statements.managed import ManagedMemory
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.targets import Targets
from cudamagic.model.ctype import Pointer, contains
from cudamagic.model.job import Allocate, Answer, Array, Copy, Fill, Free, JobEndedError, Mark, Query, Read, Step, Write
from cudamagic.model.launch import Address, Launch, relocated
from cudamagic.model.textures import Texture
from cudamagic.model.waivers import Waivers
from cudamagic.runtime import memory_rules
from cudamagic.runtime.allocations import Allocation, Allocations, Kind
from cudamagic.runtime.backend import Box, Extent, pieces
from cudamagic.runtime.calls import LEGACY_STREAM, CallFailedError, Status, handles
from cudamagic.runtime.modules import DeviceVariable
from cudamagic.runtime.ordering.operations import KernelRun
from cudamagic.runtime.ordering.order import Order

MAX_WRITTEN_BYTES = 2 << 30
_ELEMENT_WORD, _BLOCK_WORD = 4, 5  # see `allocate` in runtime.cuh
_PLAIN_STEPS_FOLLOWED = 16


class SpinsError(Exception):
    """The `kernel` that has just been launched spins, perhaps on memory that it shares with the statements."""

    def __init__(self, kernel: str, ended: JobEndedError) -> None:
        self.kernel, self.ended = kernel, ended


class StepBackend:
    """`ask` has the `steps` carried out that have not been yet, the last of which is a `Read` or a `Query`.

    Without `checks`, or if the `waivers` allow a missing wait, managed memory comes back after each launch.
    """

    def __init__(
        self, thread: HostThread, targets: Targets, ask: Callable[[], Answer], waivers: Waivers, *, checks: bool
    ) -> None:
        self.steps: list[Step] = []
        self.allocations = Allocations(self.discover, lambda pointer: targets.address(pointer) is None)
        self.copy_checks = CopyChecks(targets)
        self.managed = ManagedMemory(thread, targets, self.steps, self.answer_to)
        self.is_plain = True
        """Whether a launch in the default stream can just be added to `steps`."""
        self.order = Order(self.allocations, self._read_on_host, self._report, checks=checks)
        self.order.observers.append(self._after_call)
        self._targets, self._ask, self._thread, self._waivers = targets, ask, thread, waivers
        self._is_blocking = not checks or "missing-synchronize" in waivers.codes
        self._followed = 0  # the steps that the order has been told of
        self._ptx = thread.code.build.ptx
        self._has_pointer_variables = any(contains(each.type, Pointer) for each in thread.code.build.variables)
        self._own: dict[int | str, Allocation] = {}  # by index, freed or not
        self._borrowed: dict[int | str, Allocation] = {}
        self._textures: dict[int | str, Array] = {}  # by index, destroyed or not
        self._destroyed: set[int | str] = set()
        self._repeats: dict[StatementCall, tuple[int, Step]] = {}  # with the allocations' version
        self._latest_read: tuple[object, object, int] = None, None, 0  # a call, its one `Read`, and the destination
        self._pointer_places: dict[str, list[int]] = {}  # of those to pointers, in each kernel's parameters
        self._started = time.monotonic_ns()
        self._marks = self._written = 0

    def launch(self, cause: object, launch: Launch) -> None:
        given = [each.address.target for each in launch.relocations]
        given += self._under_textures(launch, given) if self._textures else ()
        self._refuse_freed(f"the launch of {launch.configuration.kernel.name}", given, launch.configuration.site.span)
        self._note_pointers(launch)
        may_wait_for_host = self._may_wait_for_host(given)
        if may_wait_for_host:  # it runs alone and at once, so that the statements learn if it spins
            self.synchronize()
        if self.managed.live:
            self._share(launch, given)
        self.steps.append(launch)
        try:
            self._after_call()
            if may_wait_for_host:
                self.synchronize()
        except JobEndedError as ended:
            if not (may_wait_for_host and ended.diagnostics and is_spin_wait(ended.diagnostics[-1])):
                raise
            raise SpinsError(launch.configuration.kernel.name, ended) from None

    def catch_up(self) -> None:
        """Tells the order of the latest plain launches."""
        start, self._followed = self._followed, len(self.steps)
        if self._followed - start > _PLAIN_STEPS_FOLLOWED:
            start = self._followed - _PLAIN_STEPS_FOLLOWED
            self.order.launches_unseen()
        for step in self.steps[start:]:
            if type(step) is Launch:
                self.order.launch(step, self._thread.code.build, LEGACY_STREAM)

    def allocated(self, target: int | str) -> Allocation | None:
        """The statements' own allocation of that index, freed or not."""
        return self._own.get(target)

    def answer_to(self, step: Read | Query) -> bytes:
        """Has the steps so far carried out, and this one. Its bytes have the statements' own pointers in them."""
        self.steps.append(step)
        data, relocations = self._ask()
        return relocated(data, relocations, self._targets.pointer) if relocations else data

    @property
    def can_skip_checks(self) -> bool:
        """Whether `add_round` can be used: there is one stream, and no memory holds pointers or is the host's."""
        return self.order.is_simple and not self._targets.pointing

    def destination_of_round(self, call: StatementCall, steps: Sequence[Step]) -> int:
        """Where the read goes that ends `steps`, if it was all the work of `call` and `add_round` can repeat them."""
        latest, read, destination = self._latest_read
        launched = (step.configuration for step in steps if type(step) is Launch)
        is_whole = latest is call and read is steps[-1]
        return destination if is_whole and self.can_skip_checks and self.order.skips_rounds_of(launched) else 0

    def add_round(self, steps: Iterable[Step]) -> None:
        """For launches and a read like some that have passed the session's checks."""
        self.steps += steps
        self.order.skip_to_wait()
        self._followed = len(self.steps)

    def prepare(self, call: StatementCall) -> None:
        """Comes before the session answers a call."""
        if not call.passed:
            self.is_plain = self.is_plain and not call.name.startswith(("cudaMalloc", "cudaHost", "cudaStream"))
            refuse(pointer_for_numbers(call))
            self.copy_checks.check(call)
            check_copy_types(call)
        self.catch_up()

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
        self._own[index], allocation.array = allocation, array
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
            array = self._targets.memory.arrays[target] if isinstance(target, int) else None
            self._borrowed[target] = Allocation(start, nbytes, kind, name, is_variable=is_variable, array=array)
        return self._borrowed[target]

    def locate(self, variable: DeviceVariable) -> int:
        return variable.placeholder ^ pointers.PLACEHOLDER_BIT

    def copy(self, call: StatementCall, destination: Box, source: Box, extent: Extent) -> None:
        if not all(extent):
            return
        if self.managed.live:
            self._lend_to_copy(destination, source, extent)
        to, start = self._on_device(destination, call), self._on_device(source, call)
        parts = list(pieces(destination._replace(address=0), source._replace(address=0), extent))
        if to and start:
            self._targets.pointing.update([to.target] * (start.target in self._targets.pointing))
            self.steps += [Copy(to.moved(at), start.moved(offset), size, call.text.span) for at, offset, size in parts]
            return
        if start:
            read = Read(start, source.reach(extent), start.target in self._targets.pointing, call.text.span)
            if len(parts) == 1:
                self._latest_read = call, read, destination.address
            data = self.answer_to(read)
        else:
            data = call.read(source.address, source.reach(extent))
        for at, offset, nbytes in parts:
            if to:
                self._write(to.moved(at), data[offset : offset + nbytes], call)
            else:
                call.write(destination.address + at, data[offset : offset + nbytes])

    def fill(self, call: StatementCall, destination: Box, byte: int, extent: Extent) -> None:
        if step := self._repeated(call):
            self.steps.append(step)
            return
        to = self._on_device(destination, call) if all(extent) else None
        for at, _, nbytes in pieces(destination, destination, extent):
            if to:
                self.steps.append(Fill(to.moved(at - destination.address), byte, nbytes, call.text.span))
            else:
                call.write(at, bytes([byte]) * nbytes)
        if to and extent.height == extent.depth == 1:
            self._remember(call, self.steps[-1])

    def create_texture(self, call: StatementCall, texture: Texture, pointer: int) -> int:
        """Its handle is the pointer to an array of no bytes, and so is relocated wherever it is stored."""
        under = self._targets.address(pointer)
        assert under
        self.is_plain = False
        self.managed.upload([under.target])
        array = Array(texture.name, np.dtype("u1"), (0,), 0, region=None, texture=texture, under=under)
        index, handle = self._targets.add_allocation(array, 0)
        self._textures[index] = array
        self.steps.append(Allocate(index, array))
        return handle

    def destroy_texture(self, call: StatementCall, handle: int) -> None:
        address = self._targets.address(handle)
        assert address and isinstance(address.target, int)
        self._destroyed.add(address.target)
        self.steps.append(Free(address.target))

    @contextmanager
    def access(self, call: StatementCall, pointer: int, nbytes: int, reads: bool, writes: bool) -> Iterator[bytearray]:
        """See `Access`. The buffer is a copy, which is written back."""
        address, data = self._on_device(Box(pointer), call), bytearray(nbytes)
        if reads and address:
            data[:] = self.answer_to(Read(address, nbytes, address.target in self._targets.pointing, call.text.span))
        elif reads:
            data[:] = call.read(pointer, nbytes)
        yield data
        if writes and address:
            self.steps.append(Write(address, bytes(data), span=call.text.span))
        elif writes:
            call.write(pointer, bytes(data))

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

    def _may_wait_for_host(self, given: list[int | str]) -> bool:
        latest = self.order.latest
        is_shared = not self.managed.live.keys().isdisjoint([*given, *self._targets.pointed_to])
        return is_shared and isinstance(latest, KernelRun) and latest.facts.signals_host

    def _after_call(self) -> None:
        if self.managed.live:
            self.managed.download(everything=self._is_blocking)
        self._followed = len(self.steps)

    def _report(self, found: list[Diagnostic]) -> None:
        self.copy_checks.refuse([each for each in found if not self._waivers.cover(each)])

    def _read_on_host(self, pointer: int, nbytes: int) -> bytes | None:
        address = self._targets.address(pointer)
        return self._thread.read(pointer, nbytes) if address and self.managed.is_with_host(address.target) else None

    def _lend_to_copy(self, destination: Box, source: Box, extent: Extent) -> None:
        to, start, copy = *map(self._targets.address, (destination.address, source.address)), self.order.latest
        if not (to and start) or copy.position.is_awaited or start.target in self.managed.live:
            return
        if to.target in self.managed.live:
            self.managed.copy_into(to.target, copy)

    def _remember(self, call: StatementCall, step: Step) -> None:
        """For a call whose whole work is that one step. A loop that repeats the call then repeats the step."""
        if len(self._repeats) < MOST_REMEMBERED_CALLS:
            self._repeats[call] = self.allocations.version, step

    def _repeated(self, call: StatementCall) -> Step | None:
        version, step = self._repeats.get(call, (None, None))
        return step if version == self.allocations.version and not self.managed.live else None

    def _under_textures(self, launch: Launch, given: list[int | str]) -> list[int | str]:
        """The memory under the textures that it is given, none of which may have been destroyed."""
        for target in self._destroyed.intersection(given):
            if texture := self._textures[target].texture:
                refuse(given_destroyed(launch.configuration.kernel.name, texture, launch.configuration.site.span))
        arrays = (self._textures[each] for each in given if each in self._textures)
        return [each.under.target for each in arrays if each.under]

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
        kernel = launch.configuration.kernel
        if (places := self._pointer_places.get(kernel.symbol)) is None:
            places = [place for each in kernel.parameters for place in pointers.to_pointers(each.type, each.offset)]
            self._pointer_places[kernel.symbol] = places
        if places:
            self._targets.pointing.update(to.target for at, to, _ in launch.relocations if at in places)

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
            self.managed.lend(target, self.order.latest)

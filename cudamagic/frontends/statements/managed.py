"""Managed and pinned memory, which statements and kernels both use.

The statements have it on their own heap. A launch that may reach it is given a copy on the device, which comes back
when the statements wait for that launch. Until then they cannot touch what the kernel may write, nor the bytes
that an asynchronous copy fills.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from cudamagic.frontends.statements.host_thread import HostThread
from cudamagic.frontends.statements.targets import Targets
from cudamagic.model.byte_ranges import ByteRanges
from cudamagic.model.job import Allocate, Read, Step
from cudamagic.model.launch import Address
from cudamagic.model.poison import poison
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.ordering.happens_before import Stream
from cudamagic.runtime.ordering.operations import Operation


@dataclass
class _Shared:
    allocation: Allocation
    on_device: bytes | None = None  # what the device's copy held when both were last alike; None until it has one
    writers: dict[Stream, Operation] = field(default_factory=dict)  # each stream's first to change that copy since
    arriving: dict[Stream, deque[tuple[Operation, ByteRanges]]] = field(default_factory=dict)
    """The work that may not have ended, in order, with the part that each writes."""
    hidden: ByteRanges = field(default_factory=lambda: ByteRanges.union([]))  # all of those parts

    def expect(self, writer: Operation) -> ByteRanges:
        part = writer.bytes_of(self.allocation, writes=True)
        self.arriving.setdefault(writer.position.stream, deque()).append((writer, part))
        return part

    @property
    def parts(self) -> Iterator[tuple[Operation, ByteRanges]]:
        return itertools.chain.from_iterable(self.arriving.values())


class ManagedMemory:
    """`read` carries out the steps so far and a `Read`, and gives its bytes with the statements' pointers in them."""

    def __init__(self, thread: HostThread, targets: Targets, steps: list[Step], read: Callable[[Read], bytes]) -> None:
        self.live: dict[int | str, _Shared] = {}  # by their indices among the cell's arrays
        self._thread, self._targets, self._steps, self._read = thread, targets, steps, read

    def add(self, index: int, allocation: Allocation) -> None:
        self.live[index] = _Shared(allocation)
        poison(self._thread.machine.locate(allocation.address), allocation.nbytes)
        self._thread.machine.forbid_free(allocation.address, forbidden=True)

    def remove(self, index: int) -> bool:
        """Whether the device has a copy."""
        shared = self.live.pop(index)
        self._reveal(shared)
        self._thread.machine.forbid_free(shared.allocation.address, forbidden=False)
        return shared.on_device is not None

    def is_with_host(self, target: int | str) -> bool:
        return target in self.live and not self.live[target].writers

    def writer_of(self, address: Address) -> Operation | None:
        """The work that keeps the host from the element there."""
        if (shared := self.live.get(address.target)) is None:
            return None
        element = ByteRanges.of([address.offset], [self._targets.end(address).element.size])
        arriving = (each for each, part in shared.parts if part.first_in_common(element) is not None)
        return next(arriving, None) or next(iter(shared.writers.values()), None)

    def take_back(self) -> dict[Allocation, int]:
        """Lets the host use all of it as it is, when no more work will be done. Returns where each one's bytes are."""
        for shared in self.live.values():
            self._reveal(shared)
        return {each.allocation: self._thread.machine.locate(each.allocation.address) for each in self.live.values()}

    def upload(self, targets: Iterable[int | str]) -> None:
        """Bring the device's copies up to date, and those of all that they point to."""
        pending, seen, writes = list(targets), set(), []
        for index in pending:  # it grows on the way
            if index in seen or not self.is_with_host(index):
                continue
            assert isinstance(index, int)
            seen.add(index)
            shared = self.live[index]
            if shared.on_device is None:
                self._steps.append(Allocate(index, self._targets.memory.arrays[index]))
            data = self._thread.read(shared.allocation.address, shared.allocation.nbytes)
            if data != shared.on_device:
                shared.on_device = data
                writes.append(self._targets.write(Address(index), data))
                pending += (each.address.target for each in writes[-1].relocations)
        self._steps += writes  # last, since a write needs what it points to allocated

    def lend(self, target: int | str, writer: Operation) -> None:
        """After an `upload`."""
        if shared := self.live.get(target):
            shared.writers.setdefault(writer.position.stream, writer)
            self._thread.machine.hide(shared.allocation.address, hidden=True)

    def copy_into(self, target: int | str, copy: Operation) -> None:
        """For one that has not been waited for. Once such copies fill all of it, the last can wait on the device."""
        shared = self.live[target]
        self._hide_parts(shared, [shared.hidden, shared.expect(copy)])
        if shared.writers or shared.hidden.covers(shared.allocation.nbytes):
            self.upload([target])
            for queue in filter(None, shared.arriving.values()):
                self.lend(target, queue[0][0])

    def download(self, *, everything: bool = False) -> None:
        """An allocation comes back whole once one of its writers has been waited for. The others' parts stay hidden."""
        for index, shared in self.live.items():
            if has_changed := any(everything or each.position.is_awaited for each in shared.writers.values()):
                for stream, writer in shared.writers.items():
                    if not (everything or writer.position.is_awaited or shared.arriving.get(stream)):
                        shared.expect(writer)
                allocation, shared.writers = shared.allocation, {}
                shared.on_device = self._read(Read(Address(index), allocation.nbytes, index in self._targets.pointing))
                self._thread.machine.hide(allocation.address, hidden=False)
                self._thread.write(allocation.address, shared.on_device)
            for queue in shared.arriving.values():
                while queue and (everything or queue[0][0].position.is_awaited):
                    queue.popleft()
                    has_changed = True
            if has_changed and shared.arriving:
                self._hide_parts(shared, [part for _, part in shared.parts])

    def _hide_parts(self, shared: _Shared, parts: list[ByteRanges]) -> None:
        shared.hidden = ByteRanges.union(parts)
        self._thread.machine.hide_parts(shared.allocation.address, shared.hidden)

    def _reveal(self, shared: _Shared) -> None:
        shared.writers, shared.arriving = {}, {}
        self._hide_parts(shared, [])
        self._thread.machine.hide(shared.allocation.address, hidden=False)

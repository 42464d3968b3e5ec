"""Replays a job's recorded steps into a `Backend`."""

import ctypes
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from cudamagic.devices.device import Device
from cudamagic.diagnostics import CudaMagicError
from cudamagic.model.job import (
    Allocate,
    Answer,
    Array,
    Copy,
    Fill,
    Free,
    Mark,
    Print,
    Query,
    Read,
    Step,
    TensorMap,
    Write,
)
from cudamagic.model.launch import Address, Launch, Relocation, relocated
from cudamagic.model.textures import Texture
from cudamagic.runtime.allocations import Allocation
from cudamagic.runtime.backend import Backend, Box, Extent, Textures
from cudamagic.runtime.modules import DeviceVariable
from cudamagic.runtime.process.failures import allocation_failed

_NO_ANSWER = Answer()


class Placed(NamedTuple):
    pointer: int
    array: Array


def placed_arrays(arrays: Sequence[Array], regions: Sequence[int]) -> dict[int, Placed]:
    """The notebook's, by index. `regions` has the address of each region."""
    staged = ((index, array, array.region) for index, array in enumerate(arrays))
    return {index: Placed(regions[at] + array.offset, array) for index, array, at in staged if at is not None}


class Playback:
    """`launch` takes the place of the backend's, for a caller that has checks or timing to put around it.

    `landing` is pinned memory, into which a read that fits is queued behind the kernels, so that one wait is enough.
    """

    def __init__(
        self,
        backend: Backend[Step | None],
        device: Device,
        arrays: Mapping[int, Placed],
        printed: Callable[[str], None],
        launch: Callable[[Step, Launch], None] | None = None,
        landing: np.ndarray[Any, Any] | None = None,
    ) -> None:
        self.arrays = dict(arrays)
        """With those that the steps have allocated and not freed."""
        self.version = 0  # grows whenever `arrays` changes
        self._backend, self._device, self._printed = backend, device, printed
        self._launch = launch or backend.launch
        self._landing = memoryview(b"") if landing is None else landing.data
        self._landing_box = Box(0 if landing is None else landing.ctypes.data)
        self._allocations: dict[int, Allocation] = {}
        self._being_written: list[bytes] = []  # the driver may stage pageable memory at once, but does not promise to
        self._textures = cast(Textures[Step | None], backend)
        self.handles = {
            index: self._textures.create_texture(None, each.array.texture, each.pointer)
            for index, each in arrays.items()
            if each.array.texture
        }
        """Of the live textures and surfaces, by the index of the array that stands for each."""
        self._marks: dict[int, Any] = {}
        self._overlays: dict[int, tuple[int, int, object]] = {}  # by identity, as a loop's launches share relocations

    def play(self, steps: Sequence[Step]) -> Answer:
        """Start each step, without waiting for the last unless that has an answer."""
        launch, overlays, answer = self._launch, self._overlays, _NO_ANSWER
        latest = placed = None
        for step in steps:
            if type(step) is not Launch:
                answer = self._read(step) if type(step) is Read else self._other(step) or answer
                continue
            if step != latest or not placed:
                latest = configuration, data, relocations = step
                kept, filled, _ = overlays.get(id(relocations)) or self.overlay(relocations)
                data = (int.from_bytes(data, "little") & kept | filled).to_bytes(len(data), "little")
                placed = tuple.__new__(Launch, (configuration, data, relocations))  # twice as fast as its constructor
            if self.handles:
                self._textures.refresh_textures()
            launch(step, placed)
        return answer

    def close(self) -> None:
        """Free what the steps have not."""
        while self.handles:
            self._textures.destroy_texture(None, self.handles.popitem()[1])
        while self._allocations:
            number, allocation = self._allocations.popitem()
            self._backend.release(None, allocation)
            del self.arrays[number]

    def _read(self, step: Read) -> Answer:
        source, nbytes = Box(self.resolve(step.source)), step.nbytes
        if nbytes <= len(self._landing):
            self._backend.copy(step, self._landing_box, source, Extent(nbytes))
            self.synchronize()
            data = bytes(self._landing[:nbytes])
        else:
            into = ctypes.create_string_buffer(nbytes)
            self.synchronize()  # the copy would wait without end for a kernel that a failed test has left stuck
            self._backend.copy(step, Box(ctypes.addressof(into)), source, Extent(nbytes))
            self.synchronize()
            data = into.raw
        return Answer(data, tuple(self._pointers_in(data)) if step.has_pointers else ())

    def _other(self, step: Step) -> Answer | None:
        backend, resolve = self._backend, self.resolve
        match step:
            case Query():
                self.synchronize()
                return self._answer(step)
            case Fill(destination, byte, nbytes):
                backend.fill(step, Box(resolve(destination)), byte, Extent(nbytes))
            case Copy(destination, source, nbytes):
                backend.copy(step, Box(resolve(destination)), Box(resolve(source)), Extent(nbytes))
            case Write(destination, data, relocations) if data:
                self._being_written.append(data := relocated(data, relocations, resolve))
                start = np.frombuffer(data, np.uint8).ctypes.data
                backend.copy(step, Box(resolve(destination)), Box(start), Extent(len(data)))
            case Allocate(number, Array(texture=Texture() as texture, under=Address() as under)):
                self.handles[number] = self._textures.create_texture(step, texture, resolve(under))
            case Free(number) if number in self.handles:
                self.synchronize()
                self._textures.destroy_texture(step, self.handles.pop(number))
            case Allocate(number, array):
                allocation = Allocation(0, array.nbytes, "device", array=array)
                try:
                    backend.allocate(step, allocation)
                except MemoryError:
                    where = "GPU" if self._device.is_gpu else "host"
                    raise CudaMagicError(allocation_failed(where, array.nbytes, backend.free_memory())) from None
                self._allocations[number], self.arrays[number] = allocation, Placed(allocation.address, array)
                self.version += 1
            case Free(number):
                self.synchronize()
                backend.release(step, self._allocations.pop(number))
                del self.arrays[number]
                self.version += 1
            case Mark(number):
                self._marks[number] = backend.mark()
            case Print(text):
                self.synchronize()
                self._printed(text)
        return None

    def synchronize(self) -> None:
        self._backend.synchronize()
        self._being_written.clear()

    def _answer(self, query: Query) -> Answer:
        if isinstance(tensor := query.arguments, TensorMap):
            if not self._device.is_gpu:  # only a GPU's driver knows the layout
                return _NO_ANSWER
            from cudamagic.backends.gpu.driver import tiled_tensor_map

            encoded = tiled_tensor_map(tensor, self.resolve(tensor.address))
            return Answer(encoded, (Relocation(0, tensor.address),) if encoded else ())
        if query.what == "seconds between":
            return Answer(struct.pack("d", self._backend.seconds_between(*map(self._marks.get, query.arguments))))
        return Answer(struct.pack("Q", self._backend.free_memory()) if query.what == "free memory" else b"\1")

    def resolve(self, address: Address) -> int:
        """A pointer to an array that has been freed, which a copied struct may still hold, is null."""
        target, offset = address
        if isinstance(target, str):
            return (self._backend.locate(DeviceVariable(0, target)) + offset) % 2**64
        if target in self.handles:
            return self.handles[target]
        return (self.arrays[target].pointer + offset) % 2**64 if target in self.arrays else 0

    def overlay(self, relocations: tuple[Relocation, ...]) -> tuple[int, int, object]:
        """For parameter bytes that are read as one number, which is faster: the bits that stay, and the pointers'."""
        kept, filled = -1, 0
        for at, address, _ in relocations:
            kept &= ~((2**64 - 1) << 8 * at)
            filled |= self.resolve(address) << 8 * at
        self._overlays[id(relocations)] = kept, filled, relocations
        return kept, filled, relocations

    def _pointers_in(self, data: bytes) -> Iterator[Relocation]:
        starts, indices, sizes = zip(
            *sorted((each.pointer, index, each.array.nbytes) for index, each in self.arrays.items()),
            (2**64 - 1, 0, 0),
            strict=True,
        )
        words = np.frombuffer(data, "<u8", len(data) // 8)
        holders = np.searchsorted(np.array(starts[:-1], np.uint64), words, "right") - 1
        offsets = words - np.array(starts, np.uint64)[holders]
        for at in np.flatnonzero((holders >= 0) & (offsets <= np.array(sizes, np.uint64)[holders])).tolist():
            yield Relocation(8 * at, Address(indices[holders[at]], int(offsets[at])))

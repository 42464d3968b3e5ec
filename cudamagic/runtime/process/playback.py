"""Carries out a job's steps, on either engine."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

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
from cudamagic.model.launch import Address, Launch, Relocation
from cudamagic.runtime.process.failures import allocation_failed


class Engine(Protocol):
    """Does each thing in the order asked, though perhaps later. A kernel's fault raises, then or later."""

    memory_name: str  # "GPU" or "host"

    def symbol(self, name: str) -> int: ...

    def allocate(self, array: Array) -> int:
        """Raises `MemoryError` if there is no room."""

    def free(self, pointer: int) -> None: ...

    def free_memory(self) -> int: ...

    def read(self, pointer: int, nbytes: int) -> bytes: ...

    def write(self, pointer: int, data: bytes) -> None: ...

    def fill(self, pointer: int, byte: int, nbytes: int) -> None: ...

    def copy(self, destination: int, source: int, nbytes: int) -> None: ...

    def mark(self) -> Any:
        """Stands for the moment at which the work so far will have ended."""

    def seconds_between(self, start: Any, end: Any) -> float: ...

    def encode_tensor_map(self, tensor: TensorMap, pointer: int) -> bytes:
        """Empty if it refuses to. `pointer` is the tensor's address."""

    def synchronize(self) -> None: ...


class Placed(NamedTuple):
    pointer: int
    array: Array


def placed_arrays(arrays: Sequence[Array], regions: Sequence[int]) -> dict[int, Placed]:
    """The notebook's, by index. `regions` has the address of each region."""
    staged = ((index, array, array.region) for index, array in enumerate(arrays))
    return {index: Placed(regions[at] + array.offset, array) for index, array, at in staged if at is not None}


class Playback:
    """`launch` is the engine's own, with the caller's timing and bookkeeping. It is given the relocated parameters."""

    def __init__(
        self,
        engine: Engine,
        arrays: Mapping[int, Placed],
        launch: Callable[[Launch, bytes], None],
        printed: Callable[[str], None],
    ) -> None:
        self.arrays = dict(arrays)
        """With those that the steps have allocated and not freed."""
        self.version = 0  # grows whenever `arrays` changes
        self._engine, self._launch, self._printed = engine, launch, printed
        self._marks: dict[int, Any] = {}
        self._overlays: dict[int, tuple[int, int, object]] = {}  # by identity, as a loop's launches share relocations

    def play(self, steps: Sequence[Step]) -> Answer:
        """Start each step, without waiting for the last unless that has an answer."""
        launch, overlays, answer = self._launch, self._overlays, Answer()
        latest, parameters = None, b""
        for step in steps:
            if type(step) is not Launch:
                answer = self._other(step) or answer
                continue
            if step != latest:
                latest = _, data, relocations = step
                kept, filled, _ = overlays.get(id(relocations)) or self._overlay(relocations)
                parameters = (int.from_bytes(data, "little") & kept | filled).to_bytes(len(data), "little")
            launch(step, parameters)
        return answer

    def close(self) -> None:
        """Free what the steps have not."""
        for index in [index for index, each in self.arrays.items() if each.array.region is None]:
            self._engine.free(self.arrays.pop(index).pointer)

    def _other(self, step: Step) -> Answer | None:
        engine, resolve = self._engine, self._resolve
        match step:
            case Read(source, nbytes, has_pointers):
                data = engine.read(resolve(source), nbytes)
                return Answer(data, tuple(self._pointers_in(data)) if has_pointers else ())
            case Query():
                engine.synchronize()
                return self._answer(step)
            case Fill(destination, byte, nbytes):
                engine.fill(resolve(destination), byte, nbytes)
            case Copy(destination, source, nbytes):
                engine.copy(resolve(destination), resolve(source), nbytes)
            case Write(destination, data, relocations):
                filled = bytearray(data if relocations else b"")
                for at, address, _ in relocations:
                    struct.pack_into("<Q", filled, at, resolve(address))
                engine.write(resolve(destination), bytes(filled) or data)
            case Allocate(number, array):
                try:
                    self.arrays[number] = Placed(engine.allocate(array), array)
                except MemoryError:
                    raise CudaMagicError(
                        allocation_failed(engine.memory_name, array.nbytes, engine.free_memory())
                    ) from None
                self.version += 1
            case Free(number):
                engine.synchronize()
                engine.free(self.arrays.pop(number).pointer)
                self.version += 1
            case Mark(number):
                self._marks[number] = engine.mark()
            case Print(text):
                engine.synchronize()
                self._printed(text)
        return None

    def _answer(self, query: Query) -> Answer:
        if isinstance(tensor := query.arguments, TensorMap):
            encoded = self._engine.encode_tensor_map(tensor, self._resolve(tensor.address))
            return Answer(encoded, (Relocation(0, tensor.address),) if encoded else ())
        if query.what == "seconds between":
            return Answer(struct.pack("d", self._engine.seconds_between(*map(self._marks.get, query.arguments))))
        return Answer(struct.pack("Q", self._engine.free_memory()) if query.what == "free memory" else b"\1")

    def _resolve(self, address: Address) -> int:
        """A pointer to an array that has been freed, which a copied struct may still hold, is null."""
        target, offset = address
        if isinstance(target, str):
            return (self._engine.symbol(target) + offset) % 2**64
        return (self.arrays[target].pointer + offset) % 2**64 if target in self.arrays else 0

    def _overlay(self, relocations: tuple[Relocation, ...]) -> tuple[int, int, object]:
        """For parameter bytes that are read as one number, which is faster: the bits that stay, and the pointers'."""
        kept, filled = -1, 0
        for at, address, _ in relocations:
            kept &= ~((2**64 - 1) << 8 * at)
            filled |= self._resolve(address) << 8 * at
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

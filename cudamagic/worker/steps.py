"""Carries out a job's steps, on either engine."""

from collections.abc import Callable, Sequence
from typing import Protocol

from cudamagic.model.job import Array, Copy, Fill, Step, Write
from cudamagic.model.launch import Address, Configuration, Launch, Relocation


class Engine(Protocol):
    """Does each thing in the order asked, though perhaps later. A kernel's fault raises, then or later."""

    def symbol(self, name: str) -> int: ...

    def write(self, pointer: int, data: bytes) -> None: ...

    def fill(self, pointer: int, byte: int, nbytes: int) -> None: ...

    def copy(self, destination: int, source: int, nbytes: int) -> None: ...

    def synchronize(self) -> None: ...


def array_pointers(arrays: Sequence[Array], regions: Sequence[int]) -> list[int]:
    return [regions[array.region] + array.offset for array in arrays]


def carry_out(
    engine: Engine,
    steps: Sequence[Step],
    pointers: Sequence[int],
    *,
    launch: Callable[[Configuration, bytes], None],
    printed: Callable[[str], None],
) -> None:
    """Start each step, without waiting for the last. `pointers` has one for each of the job's arrays.

    `launch` is the engine's own, or that with the caller's timing and bookkeeping around it.
    """

    def resolve(address: Address) -> int:
        target, offset = address
        base = engine.symbol(target) if isinstance(target, str) else pointers[target]
        return (base + offset) % 2**64

    def relocated(data: bytes, relocations: tuple[Relocation, ...]) -> bytes:
        filled = bytearray(data)
        for at, address, _ in relocations:
            filled[at : at + 8] = resolve(address).to_bytes(8, "little")
        return bytes(filled)

    def overlay(relocations: tuple[Relocation, ...]) -> tuple[int, int]:
        """For parameter bytes that are read as one number, which is faster: the bits that stay, and the pointers'."""
        kept, filled = -1, 0
        for at, address, _ in relocations:
            kept &= ~((2**64 - 1) << 8 * at)
            filled |= resolve(address) << 8 * at
        return kept, filled

    known: dict[int, tuple[int, int]] = {}  # by identity, since the launches of a loop share their relocations
    latest, parameters = None, b""
    for step in steps:
        if isinstance(step, Launch):
            if step != latest:
                latest = _, data, relocations = step
                kept, filled = known.get(id(relocations)) or known.setdefault(id(relocations), overlay(relocations))
                parameters = (int.from_bytes(data, "little") & kept | filled).to_bytes(len(data), "little")
            launch(step.configuration, parameters)
        elif isinstance(step, Fill):
            engine.fill(resolve(step.destination), step.byte, step.nbytes)
        elif isinstance(step, Copy):
            engine.copy(resolve(step.destination), resolve(step.source), step.nbytes)
        elif isinstance(step, Write):
            engine.write(resolve(step.destination), relocated(step.data, step.relocations))
        else:
            engine.synchronize()
            printed(step.text)

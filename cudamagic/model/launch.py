"""One launch of a kernel, and how the user wrote it."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cudamagic.diagnostics import Span
from cudamagic.model.build import Kernel

MAX_DYNAMIC_SHARED, NON_PORTABLE_CLUSTERS = 8, 14
"""The values of `cudaFuncAttribute` that bear on a `Configuration`."""


class Dim3(NamedTuple):
    """Sizes as the user computed them, before any cut to 32 bits.

    Until the checks have passed, an axis may be negative, huge, or a float with a fraction.
    """

    x: int
    y: int = 1
    z: int = 1

    @property
    def size(self) -> int:
        return self.x * self.y * self.z

    @property
    def axes(self) -> tuple[int, ...]:
        """Without the 1s at the end."""
        return self[: 3 if self.z != 1 else 2 if self.y != 1 else 1]

    @property
    def corners(self) -> list[int]:
        """A grid's first block, the neighbours with which it would race, and its last block, at the data's end."""
        blocks = (0, self.size - 1, 1, self.x, self.x * self.y, self.x - 1)
        return [each for each in dict.fromkeys(blocks) if each < self.size]

    def unravel(self, index: int) -> "Dim3":
        """The place that has this linear index, in which x varies fastest."""
        return Dim3(index % self.x, index // self.x % self.y, index // self.x // self.y)


@dataclass(frozen=True)
class Written:
    """How the user wrote one value of a launch, so that a diagnostic can quote it."""

    text: str = ""  # "blocks"
    span: Span | None = None
    definition: str = ""  # if `text` names a variable of the statements, what it was given: "ceil(n / 256)"
    definition_span: Span | None = None
    values: tuple[tuple[str, object], ...] = ()  # the known names in both texts: (("n", 1000),)


@dataclass(frozen=True)
class Site:
    """Where a launch was written: on the magic line, in statements, in a whole program or in Python."""

    style: Literal["flags", "statement", "program", "python", "chevrons"] = "python"  # the last: Python in <<<>>>
    span: Span | None = None
    kernel: Written = Written()
    grid: Written = Written()
    block: Written = Written()
    shared: Written = Written()
    arguments: tuple[Written, ...] = ()
    size: Written | None = None  # `--size`, if the grid was worked out from it


@dataclass(frozen=True, eq=False)
class Configuration:
    """All of a launch but its arguments. Launches that repeat in a loop share one, so it compares by identity."""

    kernel: Kernel
    grid: Dim3
    block: Dim3
    shared: int = 0
    cluster: Dim3 | None = None  # asked for at the launch; `kernel.cluster` is the one compiled in
    cooperative: bool = False
    shared_limit: int | None = None  # what `cudaFuncSetAttribute` allowed the kernel, if it was called
    site: Site = Site()
    large_clusters: bool = False  # whether `cudaFuncSetAttribute` allowed clusters over the portable size


class Address(NamedTuple):
    """A place in device memory, before an engine has decided where that is."""

    target: int | str  # an index into the cell's arrays, or the PTX symbol of a variable or function
    offset: int = 0

    def moved(self, nbytes: int) -> "Address":
        return Address(self.target, self.offset + nbytes)


class Relocation(NamedTuple):
    """Eight bytes, `at` an offset into some data, that the engine fills with a real pointer."""

    at: int
    address: Address
    const: bool = False  # whether the pointer's type promises only to read


class Launch(NamedTuple):
    configuration: Configuration
    parameters: bytes
    relocations: tuple[Relocation, ...] = ()


def relocated(data: bytes, relocations: Sequence[Relocation], resolve: Callable[[Address], int]) -> bytes:
    """`data` with the pointer that `resolve` gives in each of those places."""
    filled = bytearray(data if relocations else b"")
    for at, address, _ in relocations:
        struct.pack_into("<Q", filled, at, resolve(address) % 2**64)
    return bytes(filled) or data
